"""Pieces of PromQL. Metric names come without `toktach_`, and histograms may be classic or native."""

from collections.abc import Callable
from dataclasses import dataclass

POOLS = 'job=~"$job", namespace=~"$namespace", pool=~"$pool"'
SIDECARS = f'{POOLS}, instance=~"$instance"'
MODELS = f'{SIDECARS}, model=~"$model"'
FAILED = 'outcome=~"upstream_error|truncated|unreachable|throttled"'


def selector(metric: str, *matchers: str) -> str:
    return f"toktach_{metric}{{{', '.join(filter(None, matchers))}}}"


def total(vector: str, by: str = "") -> str:
    return f"sum by ({by}) ({vector})" if by else f"sum({vector})"


def ratio(part: str, whole: str) -> str:
    """Absent, not NaN, when there was nothing to divide by."""
    return f"{part} / ({whole} > 0)"


def of_sidecars(metric: str) -> str:
    """A metric such as `up`, which every other program has too."""
    return f"{metric} and on (job, instance) last_over_time({selector('build_info', SIDECARS)}[15m])"


@dataclass(frozen=True)
class Traffic:
    """The requests that a query looks at, and over how long."""

    window: str = "$__rate_interval"
    matchers: str = MODELS
    narrow: Callable[[Callable[[str], str]], str] = lambda rates: rates("")
    """Makes one vector out of a metric's rates under any further matchers."""

    def rate(self, counter: str, where: str = "", by: str = "") -> str:
        def rates(more: str) -> str:
            return f"rate({selector(counter, self.matchers, where, more)}[{self.window}])"

        return total(self.narrow(rates), by)

    def share(self, counter: str, part: str, whole: str = "", by: str = "") -> str:
        return ratio(self.rate(counter, ", ".join(filter(None, [whole, part])), by), self.rate(counter, whole, by))

    def quantile(self, rank: float, histogram: str, where: str = "", by: str = "") -> str:
        native = self.rate(histogram, where, by)
        classic = self.rate(f"{histogram}_bucket", where, f"le, {by}" if by else "le")
        # The comparison drops the NaN of a window without requests.
        return f"(histogram_quantile({rank}, {native}) or histogram_quantile({rank}, {classic})) >= 0"

    def count(self, histogram: str, by: str = "") -> str:
        return self._field("count", histogram, by)

    def sum(self, histogram: str, by: str = "") -> str:
        return self._field("sum", histogram, by)

    def mean(self, histogram: str, by: str = "") -> str:
        return ratio(self.sum(histogram, by), self.count(histogram, by))

    def buckets(self, histogram: str) -> str:
        """For a heatmap, which must get one form even where both are stored."""
        return f"{self.rate(f'{histogram}_bucket', by='le')} or on () {self.rate(histogram)}"

    def per_gpu(self) -> str:
        """Only sidecars that know their GPUs count, on both sides of the division."""
        gpus = selector("gpus", POOLS)
        tokens = self.rate("output_tokens_total", by="job, instance")
        return ratio(total(f"{tokens} and on (job, instance) {gpus}"), total(f"{gpus} and on (job, instance) {tokens}"))

    def _field(self, field: str, histogram: str, by: str) -> str:
        return f"(histogram_{field}({self.rate(histogram, by=by)}) or {self.rate(f'{histogram}_{field}', by=by)})"


OVER_TIME = Traffic()
RECENT = Traffic("5m")
