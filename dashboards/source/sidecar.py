"""What does toktach cost, and how far can its figures be trusted?"""

from layout import dashboard
from panels import NUMBER, SHARE, Column, Json, graph, stat, table
from promql import OVER_TIME, SIDECARS, Traffic, of_sidecars, selector

_PROCESS = Traffic(matchers=SIDECARS)
_CPU = of_sidecars(f"rate(process_cpu_seconds_total{{{SIDECARS}}}[$__rate_interval])")
_CORES = "suffix:cores"


def _gauge(name: str) -> str:
    return of_sidecars(f"{name}{{{SIDECARS}}}")


def _mean_and_highest(vector: str) -> dict[str, str]:
    return {"mean": f"avg({vector})", "highest": f"max({vector})"}


def _how_many_at_zero(title: str, about: str, vector: str) -> Json:
    return stat(title, about, NUMBER, f"sum(({vector}) == bool 0)", [(0, "green"), (1, "red")], absent="unknown")


_STATE = [
    stat(
        "Sidecars up",
        "Sidecars that answered their last scrape, or that send OTLP.",
        NUMBER,
        f"count({selector('build_info', SIDECARS)})",
        absent="none",
    ),
    _how_many_at_zero(
        "Sidecars down",
        "Targets that were a sidecar in the last 15 minutes and did not answer their last scrape.",
        _gauge("up"),
    ),
    _how_many_at_zero(
        "Not measuring",
        "Sidecars whose `measure` setting is off. Their traffic flows, and is in no figure.",
        selector("measurement_enabled", SIDECARS),
    ),
    _how_many_at_zero(
        "Failed reloads",
        "Sidecars that refused their changed configuration file and keep the last good settings. Their logs say why.",
        selector("config_last_reload_successful", SIDECARS),
    ),
    table(
        "Versions",
        "The versions of toktach that run now.",
        {"sidecars": Column(NUMBER, f"count by (version) ({selector('build_info', SIDECARS)})")},
    ),
]

_COST = [
    graph(
        "CPU per sidecar",
        "For all of a sidecar's models. The demo's includes its engine.",
        _CORES,
        _mean_and_highest(_CPU),
    ),
    graph(
        "Memory per sidecar",
        "Resident memory. The vocabulary is a fixed part of it; the rest grows with open streams.",
        "bytes",
        _mean_and_highest(_gauge("process_resident_memory_bytes")),
    ),
    graph(
        "File descriptors in use",
        "As a share of the limit. Each open stream takes two.",
        SHARE,
        _mean_and_highest(f"({_gauge('process_open_fds')}) / process_max_fds{{{SIDECARS}}}"),
    ),
    graph(
        "Series per sidecar",
        "What each scrape brings into Prometheus. It grows with models and with the kinds of load that traffic visits.",
        NUMBER,
        _mean_and_highest(_gauge("scrape_samples_scraped")),
    ),
]

_TRUST = [
    graph(
        "Skipped measurements",
        "Figures that were left out rather than guessed, for each request. Short and non-streamed replies are normal.",
        SHARE,
        {
            "{{reason}}": f"({OVER_TIME.rate('skipped_measurements_total', by='reason')} > 0)"
            f" / scalar({OVER_TIME.rate('requests_total')} > 0)"
        },
    ),
    graph(
        "Tokens that the engine counted",
        "The rest were counted by toktach's tokenizer, which is exact only with the model's own vocabulary.",
        SHARE,
        {kind: OVER_TIME.share(f"{kind}_tokens_total", 'count_source="engine"') for kind in ("output", "input")},
    ),
    graph(
        "Tokenizer drift",
        "The tokenizer's count over the engine's, where both exist. Far from 100%, live figures are off by as much:"
        " give --tokenizer the model's own vocabulary. The mean, or of native histograms the median.",
        SHARE,
        {"{{model}}": OVER_TIME.mean("token_estimate_ratio", by="model")},
    ),
    graph(
        "Tokens per event",
        "Above 1, the engine sends several tokens at once, and inter-token latency is the gap between such events."
        " The mean, or of native histograms the median.",
        NUMBER,
        {"{{model}}": OVER_TIME.mean("tokens_per_event", by="model")},
    ),
]

_LOSSES = [
    graph(
        "Requests that toktach refused",
        "Traffic past one of toktach's bounds, or that it could not forward. It never reached the engine.",
        "reqps",
        {"{{reason}}": _PROCESS.rate("refused_requests_total", by="reason")},
    ),
    graph(
        "Requests counted under __other__",
        "Their model's name is not on the allowlist, or found no free slot.",
        "reqps",
        {"{{reason}}": _PROCESS.rate("model_label_overflows_total", by="reason")},
    ),
    graph(
        "Lost exports",
        "OTLP exports that failed, and lines that the request log dropped. Empty while neither is turned on.",
        "ops",
        {
            "OTLP {{signal}}": _PROCESS.rate("otlp_export_failures_total", by="signal"),
            "request log": _PROCESS.rate("request_log_dropped_lines_total"),
        },
    ),
]

DASHBOARD = dashboard(
    "Sidecar", __doc__, {"State": [_STATE], "Cost": [_COST], "Measurement": [_TRUST], "Bounds": [_LOSSES]}
)
