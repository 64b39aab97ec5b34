"""What the shipped rules cost a real Prometheus at 200 replicas.

    tests/stack/run exec python benches/rules_cost.py [REPLICAS]

The replicas' counters are made up, and the clock is fifteen times faster. They are scraped every second and the rules'
windows are divided to match, so each query reads as many samples as it does with scrapes 15 seconds apart.
"""

import functools
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

from short_rules import shortened

from harness.monitoring import Prometheus, exporter, scrape_config
from harness.process import wait_until

SPEED_UP = 15
CONCURRENCY = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 32, 40, 50)
CONTEXT_TOKENS = (640, 800, 1024, 1280, 1600, 2048, 2560, 3200, 4096, 5120)
OUTCOMES = ("ok", "throttled", "rejected", "upstream_error", "truncated", "unreachable", "client_abort")
OBJECTIVES = ("output_speed", "time_to_first_token", "all")


@functools.lru_cache(maxsize=1)
def page(second: int) -> str:
    """The series that the rules read, with every cell busy."""
    lines = ['toktach_build_info{version="0"} 1', f'toktach_output_tokens_total{{model="m"}} {second * 50}']
    for concurrency, context in itertools.product(CONCURRENCY, CONTEXT_TOKENS):
        labels = f'{{model="m",concurrency="{concurrency}",context_tokens="{context}"}}'
        lines += [
            f"toktach_decode_seconds_total{labels} {second}",
            f"toktach_decode_tokens_total{labels} {second * 50}",
        ]
    lines += [f'toktach_requests_total{{model="m",outcome="{outcome}"}} {second}' for outcome in OUTCOMES]
    for objective, met in itertools.product(OBJECTIVES, ("true", "false")):
        lines.append(f'toktach_slo_requests_total{{model="m",objective="{objective}",met="{met}"}} {second}')
    return "".join(f"{line}\n" for line in lines)


def report(prometheus: Prometheus, replicas: int) -> None:
    indexed = "count(instance:toktach_decode_index:ratio)"
    wait_until(lambda: prometheus.value(indexed) == replicas, "an index for each replica", timeout=300, interval=5)
    seconds: dict[tuple[str, float], list[float]] = {}
    for _ in range(5):
        time.sleep(120 / SPEED_UP)
        for group in prometheus.api("rules")["groups"]:
            seconds.setdefault((group["name"], group["interval"] * SPEED_UP), []).append(group["evaluationTime"])
    read, recorded = (prometheus.value(f'count({{__name__=~"{name}"}})') for name in ("toktach_.+", ".+:toktach_.+"))
    print(f"{replicas} replicas: {read:.0f} series scraped, {recorded:.0f} recorded\n")
    print("| Group | One evaluation (median of 5) | Share of its interval |\n|---|--:|--:|")
    for (name, interval), times in seconds.items():
        median = statistics.median(times)
        print(f"| `{name}` | {median:.2f} s | {median / interval:.2%} |")


def main() -> None:
    replicas = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    with exporter(lambda: page(int(time.monotonic()))) as address, tempfile.TemporaryDirectory() as folder:
        rules = Path(folder) / "rules.yml"
        rules.write_text(shortened(SPEED_UP))
        targets = [
            {"targets": [address], "labels": {"instance": str(n), "revision": str(n % 2)}} for n in range(replicas)
        ]
        config = scrape_config(static_configs=targets) | {"rule_files": [str(rules)]}
        with Prometheus(Path(folder), config) as prometheus:
            report(prometheus, replicas)


if __name__ == "__main__":
    main()
