"""The toktach binary, and its scrapes."""

import functools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from harness import REPOSITORY
from harness.process import Process, run, wait_until
from harness.server import http


@functools.cache
def binary() -> Path:
    """The binary that TOKTACH_BIN names, else a fresh release build."""
    if named := os.environ.get("TOKTACH_BIN"):
        return Path(named).resolve(strict=True)
    build = ["cargo", "build", "--release", "--locked", "--bin", "toktach", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, run(build, cwd=REPOSITORY, timeout=1800).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


class Scrape:
    """One reading of /metrics. Names may leave out the `toktach_` prefix."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def values(self, name: str, /, **labels: str) -> list[float]:
        """The value of each series of that name that has these labels."""
        return [
            sample.value
            for sample in self.samples
            if sample.name in (name, f"toktach_{name}") and labels.items() <= sample.labels.items()
        ]

    def total(self, name: str, /, **labels: str) -> float:
        """The sum of `values`: zero if there is no such series."""
        return sum(self.values(name, **labels))

    def count(self, histogram: str, /, **labels: str) -> float:
        return self.total(f"{histogram}_count", **labels)

    def mean(self, histogram: str, /, **labels: str) -> float:
        count = self.count(histogram, **labels)
        if count == 0:
            raise LookupError(f"{histogram} has no sample; skipped measurements: {self.skipped()}")
        return self.total(f"{histogram}_sum", **labels) / count

    def skipped(self) -> dict[str, float]:
        """The measurements that were skipped, by reason."""
        name = "toktach_skipped_measurements_total"
        reasons = {sample.labels["reason"] for sample in self.samples if sample.name == name and sample.value}
        return {reason: self.total(name, reason=reason) for reason in reasons}


class Sidecar(Process):
    """toktach on free ports: `Sidecar("--upstream", url)` or `Sidecar("demo")`."""

    def __init__(self, *arguments: str | Path, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> None:
        ports = [
            word for flag in ("--listen", "--admin-listen") if flag not in arguments for word in (flag, "127.0.0.1:0")
        ]
        super().__init__([binary(), *arguments, *ports], env=env, cwd=cwd)
        self.address = self._logged_address("proxy")
        self.admin_address = self._logged_address("admin")
        self.url = f"http://{self.address}"
        self.admin_url = f"http://{self.admin_address}"

    def _logged_address(self, field: str) -> str:
        pattern = re.compile(rf'\b{field}(?:=|":")(\S+?:\d+)[\s"]')
        return self.wait_until(lambda: pattern.search(self.log()), f"the {field} address")[1]

    def scrape(self) -> Scrape:
        return Scrape(http.get(f"{self.admin_url}/metrics").raise_for_status().text)

    def settled(self, requests: int) -> Scrape:
        """A scrape that holds all of `requests` ended requests, which are recorded just after their last byte."""
        wait_until(lambda: self.scrape().total("requests_total") >= requests, f"{requests} requests to be counted")
        # The scrape that first shows a request may have read other series before they moved.
        return self.scrape()
