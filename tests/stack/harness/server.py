"""HTTP servers on loopback: background programs, and functions of a test's own."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from harness.process import Command, Process

http = httpx.Client(timeout=120, trust_env=False, headers={"Connection": "close"})
"""One client for all, since making one costs a noticeable part of a second. It reuses no connection, since
llama.cpp closes its own, unannounced, after each stream."""


def answers(url: str) -> bool:
    """Whether a GET of `url` succeeds."""
    try:
        return http.get(url, timeout=5).is_success
    except httpx.TransportError:
        return False


class Server(Process):
    """Starts `command`, which listens on `port`, and waits until the path `ready` answers."""

    def __init__(
        self,
        command: Command,
        port: int,
        ready: str,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        timeout: float = 120,
    ) -> None:
        super().__init__(command, env=env, cwd=cwd)
        self.address = f"127.0.0.1:{port}"
        self.url = f"http://{self.address}"
        self.wait_until(lambda: answers(self.url + ready), f"an answer at {ready}", timeout)


class Exchange(BaseHTTPRequestHandler):
    """A request to a `LocalServer`, with its `body`, and the ways to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "LocalServer"

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.answer(self)

    do_POST = do_GET

    def reply(self, status: int, body: bytes = b"", headers: Mapping[str, str] | None = None) -> None:
        self._head(status, {"Content-Length": str(len(body)), **(headers or {})})
        self.wfile.write(body)

    def stream(self, content_type: str, chunks: Iterable[bytes]) -> None:
        self._head(200, {"Content-Type": content_type, "Transfer-Encoding": "chunked"})
        for data in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _head(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Keeps the access log out of the tests' output."""


class LocalServer(ThreadingHTTPServer):
    """Gives each request to `answer`, on a thread of its own. Use it in a `with` block."""

    request_queue_size = 256

    def __init__(self, answer: Callable[[Exchange], None]) -> None:
        super().__init__(("127.0.0.1", 0), Exchange)
        self.answer = answer
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
