"""A scripted engine that speaks OpenAI's streamed chat API, and a client for it."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from harness.server import Exchange, LocalServer, http

Json = dict[str, Any]
Write = tuple[float, bytes]
"""Seconds after the request arrived, and the bytes to send then."""
Script = Callable[[Json], Iterable[Write]]
"""Makes the reply to a request's body."""


def _event(choices: list[Json], **more: object) -> bytes:
    chunk = {"id": "chatcmpl-0", "object": "chat.completion.chunk", "created": 0, "choices": choices, **more}
    return b"data: " + json.dumps(chunk, ensure_ascii=False).encode() + b"\n\n"


def _delta(delta: Json, finish_reason: str | None = None) -> bytes:
    return _event([{"index": 0, "delta": delta, "finish_reason": finish_reason}])


def chat_stream(
    tokens: int | Sequence[str] = 40, *, ttft: float = 0.05, gap: float = 0.01, usage: bool = True
) -> Script:
    """A role chunk at once, then one event per token (or per given text), and usage with 10 prompt tokens."""
    texts = [" word"] * tokens if isinstance(tokens, int) else tokens

    def script(_request: Json) -> Iterator[Write]:
        yield 0, _delta({"role": "assistant", "content": ""})
        for index, text in enumerate(texts):
            yield ttft + index * gap, _delta({"content": text})
        end = ttft + (len(texts) - 1) * gap
        yield end, _delta({}, "length")
        if usage:
            counts = {"prompt_tokens": 10, "completion_tokens": len(texts), "total_tokens": 10 + len(texts)}
            yield end, _event([], usage=counts)
        yield end, b"data: [DONE]\n\n"

    return script


class MockEngine(LocalServer):
    """Answers every POST by its script, and every GET with 200. It keeps each POST's `traceparent`."""

    def __init__(self, script: Script | None = None) -> None:
        super().__init__(self._answer)
        self.play(script or chat_stream())
        self.traceparents: list[str] = []

    def play(self, script: Script) -> None:
        """Answers later requests by `script`."""
        self._script = script

    def _answer(self, exchange: Exchange) -> None:
        if exchange.command == "GET":
            return exchange.reply(200)
        self.traceparents.append(exchange.headers["traceparent"])
        request, arrived = json.loads(exchange.body), time.monotonic()

        def on_time() -> Iterator[bytes]:
            for offset, data in self._script(request):
                # Deadlines count from the arrival, so that late wake-ups do not add up.
                time.sleep(max(0, arrived + offset - time.monotonic()))
                yield data

        exchange.stream("text/event-stream", on_time())


def chat(url: str, model: str = "mock", prompt: str = "Hello", **more: object) -> bytes:
    """Sends one streamed chat request to the server at `url`, and returns the whole reply."""
    request = {"model": model, "messages": [{"role": "user", "content": prompt}], "stream": True, **more}
    return http.post(f"{url}/v1/chat/completions", json=request).raise_for_status().content


@contextlib.contextmanager
def open_streams(
    engine: MockEngine, url: str, models: Sequence[str], tokens: int = 3, gap: float = 0.01
) -> Iterator[None]:
    """Streams by way of `url` that fall silent after `tokens`, and finish when the block ends."""
    release, arrived = threading.Event(), threading.Semaphore(0)

    def hang(request: Json) -> Iterator[Write]:
        writes = list(chat_stream(tokens + 1, gap=gap)(request))
        arrived.release()
        yield from writes[: tokens + 1]
        release.wait(110)
        yield from writes[tokens + 1 :]

    engine.play(hang)
    clients = [threading.Thread(target=chat, args=[url, model]) for model in models]
    try:
        for client in clients:
            client.start()
            assert arrived.acquire(timeout=60)
        engine.play(chat_stream())
        yield
    finally:
        release.set()
        for client in clients:
            client.join()
