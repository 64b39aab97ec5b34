#!/usr/bin/env python3
"""Fills fuzz/corpus from the cases in tests/data, so that fuzzing starts from real formats."""

import gzip
import json
import re
from pathlib import Path

FUZZ = Path(__file__).parent
# The second byte of an input, as fuzz_targets/framers.rs reads it.
JSON_TYPE = 1
GZIP = 8

REQUEST_HEAD = b"POST %s HTTP/1.1\r\nHost: a\r\nX-a: 1\r\nx-A: 2\r\nContent-Length: %d\r\n\r\n"
REPLY_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\n%s\r\n\r\n"
FRAMINGS = [b"Transfer-Encoding: chunked", b"Content-Length: 2, 02", b"Connection: close"]


def route_byte(path: str, routes: list[str]) -> int:
    """The route that shares the longest ending with this path."""
    path = path.partition("?")[0]

    def shared(route: str) -> int:
        return max(size for size in range(len(route) + 1) if path.endswith(route[len(route) - size :]))

    return routes.index(max(routes, key=shared))


def main() -> None:
    routes = re.findall(r'^    "(/.*)",$', (FUZZ / "src/lib.rs").read_text(), re.MULTILINE)
    files = (FUZZ.parent / "tests/data").glob("*cases.jsonl")
    for line in (line for file in files for line in file.read_text().splitlines()):
        case = json.loads(line)
        route = route_byte(case["path"], routes)
        form = JSON_TYPE if case["content_type"] == "application/json" else 0
        reply = "".join(case["writes"]).encode()
        seeds = {
            "framers/plain": bytes([route, form]) + reply,
            "framers/gzip": bytes([route, form | GZIP]) + gzip.compress(reply),
            "dialects/reply": bytes([route, form | 0xF0]) + reply,
            "chunks/reply": bytes([route]) + b"%x;a=b\r\n%s\r\n0\r\nc: d\r\n\r\n" % (len(reply), reply),
            "chunks/request-head": bytes([route]) + REQUEST_HEAD % (case["path"].encode(), len(reply)),
            "chunks/reply-head": bytes([route]) + REPLY_HEAD % (case["content_type"].encode(), FRAMINGS[route % 3]),
            "requests/request": bytes([route, 0]) + json.dumps(case["request"]).encode(),
        }
        for name, seed in seeds.items():
            file = FUZZ / "corpus" / f"{name}-{case['name']}"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(seed)


if __name__ == "__main__":
    main()
