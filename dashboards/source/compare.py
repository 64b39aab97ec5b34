"""Two models, engines, precisions, revisions or replicas, like for like."""

from collections.abc import Callable
from dataclasses import replace

from layout import dashboard, label_variable
from panels import NUMBER, SECONDS, SHARE, SPEED, Column, Queries, by_concurrency, graph, stat, table
from promql import FAILED, POOLS, SIDECARS, Traffic, ratio, selector, total

_KINDS = ("model", "revision", "instance", "pool", "engine", "precision", "hardware")
_CELL = "concurrency, context_tokens"
_FACTS = "job, instance, engine, hardware, precision"


def _side(variable: str) -> Traffic:
    """Traffic whose own labels match, or whose sidecar's deployment facts do."""
    # A variable with nothing to offer is empty, and would match all that lacks the label. B is never A.
    chosen = f'$by="${variable}", $by!=""' + (', $by!="$a"' if variable == "b" else "")

    def narrow(rates: Callable[[str], str], window: str) -> str:
        facts = f"last_over_time({selector('deployment_info', POOLS, chosen)}[{window}])"
        return f"{rates(chosen)} or {rates('')} and on (job, instance) {facts}"

    return Traffic("$__range", narrow=narrow)


_A, _B = _side("a"), _side("b")


def _both(query: Callable[[Traffic], str]) -> Queries:
    return {"A": query(_A), "B": query(_B)}


def _medians(histogram: str, by: str = "") -> Queries:
    """Of both sides over time, with a line for each value of the label `by`."""
    queries = _both(lambda side: replace(side, window="$__rate_interval").quantile(0.5, histogram, by=by))
    return {name + (" {{" + by + "}}" if by else ""): query for name, query in queries.items()}


def _tokens(side: Traffic, by: str = _CELL) -> str:
    return side.rate("decode_tokens_total", by=by)


def _seconds(side: Traffic, by: str = _CELL) -> str:
    return side.rate("decode_seconds_total", by=by)


def _facts(side: Traffic) -> str:
    facts = f"group by ({_FACTS}) (last_over_time({selector('deployment_info', SIDECARS)}[$__range]))"
    served = f"({side.rate('output_tokens_total', by='job, instance, model, pool, revision')} > 0)"
    # A replica that changed its facts within the range has two sets; the join needs one.
    joined = (
        f"{served} * on (job, instance) group_left (engine, hardware, precision) topk by (job, instance) (1, {facts})"
    )
    return f"count by (model, engine, hardware, precision, pool, revision) ({joined})"


_PACE_OF_A = f"({ratio(_seconds(_A), _tokens(_A))})"
_SHARED_SECONDS_OF_B = total(f"{_seconds(_B)} and {_PACE_OF_A}")

_VERDICT = [
    stat(
        "B's speed as a share of A's, at like load",
        "How long A would have taken for B's tokens at the same concurrency and context length, over how long B took."
        " Above 100%, B is faster. Models with different vocabularies put different amounts of text in a token.",
        SHARE,
        ratio(total(f"{_tokens(_B)} * {_PACE_OF_A}"), _SHARED_SECONDS_OF_B),
        absent="no load in common",
    ),
    stat(
        "B's traffic that could be compared",
        "The share of B's decoding time at loads that A also met. When it is low, widen the time range.",
        SHARE,
        ratio(_SHARED_SECONDS_OF_B, _seconds(_B, by="")),
        [(0, "red"), (0.5, "orange"), (0.8, "green")],
        absent="no load in common",
    ),
]

_DEPLOYMENTS = [
    table(
        f"{name}: ${name.lower()}",
        "What served this side, by the sidecars' --engine, --hardware and --precision.",
        {"replicas": Column(NUMBER, _facts(side))},
    )
    for name, side in (("A", _A), ("B", _B))
]

_CURVES = [
    by_concurrency(
        "Speed of one stream, by concurrency",
        "Over the whole time range, at all context lengths. Each band is named by its upper bound.",
        SPEED,
        _both(lambda side: ratio(_tokens(side, "concurrency"), _seconds(side, "concurrency"))),
    ),
    by_concurrency(
        "Where each side spent its time",
        "The share of decoding time in each band of concurrency. Where these differ, the plain figures below mislead.",
        SHARE,
        _both(lambda side: f"{_seconds(side, 'concurrency')} / scalar({_seconds(side, by='')} > 0)"),
    ),
]

_PLAIN = [
    stat(
        "Per request: median",
        "The output speed that one user saw, over the whole time range.",
        SPEED,
        _both(lambda side: side.quantile(0.5, "output_tokens_per_second")),
    ),
    stat(
        "Per request: slowest 5%",
        "p5 of the same requests.",
        SPEED,
        _both(lambda side: side.quantile(0.05, "output_tokens_per_second")),
    ),
    stat(
        "All requests, per GPU",
        "Mean output for each GPU of this side's sidecars, while they ran. It is demand, not their limit.",
        SPEED,
        _both(Traffic.per_gpu_while_serving),
        [(0, "blue")],
        absent="needs --gpus",
    ),
    stat(
        "Failed requests",
        "Engine errors, truncated replies, an unreachable engine and 429s.",
        SHARE,
        _both(lambda side: side.share("requests_total", FAILED)),
    ),
]

_PLAIN_OVER_TIME = [
    graph(
        "Per request: median speed", "The output speed that one user saw.", SPEED, _medians("output_tokens_per_second")
    ),
    graph(
        "Time to first token, by prompt size",
        "Medians. Compare the sides within one band of estimated prompt tokens.",
        SECONDS,
        _medians("time_to_first_token_seconds", by="prompt_size"),
    ),
    graph(
        "Prompt length, in tokens",
        "Medians. The side with the longer prompts has more work for each token.",
        NUMBER,
        _medians("request_input_tokens"),
    ),
]

_CANDIDATES = f'{{__name__=~"toktach_deployment_info|toktach_streamed_tokens_total", {SIDECARS}}}'

DASHBOARD = dashboard(
    "Compare",
    __doc__,
    {
        "Like for like, over the whole time range": [_VERDICT, _DEPLOYMENTS, _CURVES],
        "As users saw it, at whatever load each side had": [_PLAIN, _PLAIN_OVER_TIME],
    },
    variables=[
        {
            "type": "custom",
            "name": "by",
            "label": "compare by",
            "query": ",".join(_KINDS),
            "current": {"text": _KINDS[0], "value": _KINDS[0]},
            "options": [{"text": kind, "value": kind, "selected": kind == _KINDS[0]} for kind in _KINDS],
        },
        label_variable("a", "$by", _CANDIDATES) | {"label": "A"},
        # Sorted the other way, so that the two sides differ from the start.
        label_variable("b", "$by", _CANDIDATES) | {"label": "B", "sort": 2},
    ],
)
