"""One call through each API of the official clients, reduced to what the engine said of its reply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anthropic
import ollama
import openai
from openai.types.responses import ResponseCompletedEvent, ResponseIncompleteEvent

from harness.engines import MODEL

PROMPT = "Write a long story about a lighthouse keeper and her cat."
"""The model, without randomness, answers this with more tokens than any test asks for."""
_MESSAGES: Any = [{"role": "user", "content": PROMPT}]


@dataclass
class Reply:
    text: str
    input_tokens: int
    output_tokens: int
    speed: float | None = None
    """The engine's own figure for output tokens per second, where the API carries one."""


def _openai(url: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


def _openai_reply(create: Callable[..., Any], text: Callable[[Any], str], streamed: bool, **request: object) -> Reply:
    """`text` reads a choice: of a chunk, or of the whole reply."""
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if streamed else {}
    answer = create(model=MODEL, temperature=0, **request, **streaming)
    parts = list(answer) if streamed else [answer]
    usage, timings = parts[-1].usage, parts[-1].to_dict().get("timings")
    assert usage is not None
    speed = timings["predicted_per_second"] if isinstance(timings, dict) else None
    whole = "".join(text(choice) for part in parts for choice in part.choices)
    return Reply(whole, usage.prompt_tokens, usage.completion_tokens, speed)


def openai_chat(url: str, tokens: int, streamed: bool) -> Reply:
    def text(choice: Any) -> str:
        return (choice.delta if streamed else choice.message).content or ""

    return _openai_reply(_openai(url).chat.completions.create, text, streamed, messages=_MESSAGES, max_tokens=tokens)


def openai_completions(url: str, tokens: int, streamed: bool) -> Reply:
    create, prompt = _openai(url).completions.create, f"{PROMPT}\n\nOnce upon a time"
    return _openai_reply(create, lambda choice: choice.text, streamed, prompt=prompt, max_tokens=tokens)


def openai_responses(url: str, tokens: int, streamed: bool) -> Reply:
    create = _openai(url).responses.create
    if streamed:
        events = create(model=MODEL, input=PROMPT, max_output_tokens=tokens, temperature=0, stream=True)
        (response,) = [
            event.response for event in events if isinstance(event, ResponseCompletedEvent | ResponseIncompleteEvent)
        ]
    else:
        response = create(model=MODEL, input=PROMPT, max_output_tokens=tokens, temperature=0)
    assert response.usage is not None
    return Reply(response.output_text, response.usage.input_tokens, response.usage.output_tokens)


def anthropic_messages(url: str, tokens: int, streamed: bool) -> Reply:
    api = anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0).messages
    greedy = {"temperature": 0}
    message: anthropic.types.Message
    if streamed:
        with api.stream(model=MODEL, messages=_MESSAGES, max_tokens=tokens, extra_body=greedy) as stream:
            message = stream.get_final_message()
    else:
        message = api.create(model=MODEL, messages=_MESSAGES, max_tokens=tokens, extra_body=greedy)
    text = "".join(block.text for block in message.content if block.type == "text")
    # This API reports cached prompt tokens apart from the others.
    input_tokens = message.usage.input_tokens + (message.usage.cache_read_input_tokens or 0)
    return Reply(text, input_tokens, message.usage.output_tokens)


def _ollama_reply(
    call: Callable[..., Any], text: Callable[[Any], str], prompt: object, tokens: int, streamed: bool
) -> Reply:
    answer = call(MODEL, prompt, stream=streamed, options={"num_predict": tokens, "temperature": 0})
    parts = list(answer) if streamed else [answer]
    last, whole = parts[-1], "".join(text(part) or "" for part in parts)
    assert last.prompt_eval_count and last.eval_count and last.eval_duration
    return Reply(whole, last.prompt_eval_count, last.eval_count, last.eval_count / last.eval_duration * 1e9)


def ollama_chat(url: str, tokens: int, streamed: bool) -> Reply:
    return _ollama_reply(ollama.Client(url).chat, lambda part: part.message.content, _MESSAGES, tokens, streamed)


def ollama_generate(url: str, tokens: int, streamed: bool) -> Reply:
    return _ollama_reply(ollama.Client(url).generate, lambda part: part.response, PROMPT, tokens, streamed)
