"""The shipped Prometheus rules on a faster clock, for tests that run in real time."""

import re

from harness import REPOSITORY

RULES = REPOSITORY / "config/prometheus/rules.yml"

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\[|offset |for: |interval: )(\d+)([smhd])\b")


def shortened(factor: int) -> str:
    """The rules with every window, offset, hold and interval divided by `factor`, and nothing else changed."""

    def divide(match: re.Match[str]) -> str:
        return f"{match[1]}{int(match[2]) * _SECONDS[match[3]] * 1000 // factor}ms"

    return _DURATION.sub(divide, RULES.read_text())
