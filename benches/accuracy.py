"""Measures how far toktach's figures are from a stream of known timing, over real sockets.

    tests/stack/run exec python benches/accuracy.py

The stream has a role chunk at once, a first token at 300 ms, and then 120 tokens 20 ms apart. The errors
include the scripted engine's own lateness, so they are upper bounds. Exits with 1 if a median misses its limit.
"""

import argparse
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from harness.mock import MockEngine, chat, chat_stream
from harness.sidecar import Sidecar

TTFT, GAP, TOKENS = 0.3, 0.02, 121
HALFWAY = TTFT + GAP * (TOKENS - 1) / 2


@dataclass
class Figure:
    name: str
    expected: float
    limit: float
    """The largest relative error that the median may have."""


FIGURES = [
    Figure("TTFT, ms, read halfway", TTFT * 1000, 0.02),
    Figure("Output speed, tok/s", 1 / GAP, 0.005),
    Figure("Live tokens, halfway", (TOKENS + 1) / 2, 0.05),
]


def measure(engine: MockEngine) -> tuple[float, float, float]:
    """The `FIGURES` of one stream, which is a new sidecar's first."""
    with Sidecar("--upstream", engine.url) as sidecar, ThreadPoolExecutor() as pool:
        reply = pool.submit(chat, sidecar.url)
        time.sleep(HALFWAY + GAP / 2)
        halfway = sidecar.scrape()
        reply.result()
        speed = sidecar.settled(1).mean("output_tokens_per_second")
    return halfway.mean("time_to_first_token_seconds") * 1000, speed, halfway.total("streamed_tokens_total")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=10, help="streams to measure (default: 10)")
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs must be at least 1")
    with MockEngine(chat_stream(TOKENS, ttft=TTFT, gap=GAP)) as engine:
        measured = [measure(engine) for _ in range(runs)]

    print("| Figure | Expected | Median | Its error | Worst error | Limit |\n|---|---|---|---|---|---|")
    missed = []
    for figure, values in zip(FIGURES, zip(*measured, strict=True), strict=True):
        errors = [value / figure.expected - 1 for value in values]
        error, worst = statistics.median(errors), max(errors, key=abs)
        cells = f"{figure.expected:g} | {statistics.median(values):.2f} | {error:+.2%} | {worst:+.2%}"
        print(f"| {figure.name} | {cells} | {figure.limit:.1%} |")
        if abs(error) > figure.limit:
            missed.append(figure.name)
    if missed:
        print(f"past the limit: {'; '.join(missed)}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
