"""Is it the engine, or the load?"""

from layout import dashboard
from panels import NUMBER, SECONDS, SHARE, SPEED, Json, by_concurrency, graph, stat
from promql import MODELS, OVER_TIME, POOLS, SIDECARS, Traffic, ratio, selector, total

ALERT_BELOW = 0.85
INDEX_COLORS = [(0, "red"), (ALERT_BELOW, "orange"), (0.95, "green")]

_POOL = f'{{{POOLS}, model=~"$model"}}'
_NAME = "{{model}} {{namespace}} {{pool}}"
_INDEX = f"pool:toktach_decode_index:ratio{_POOL}"
_COVERAGE = f"pool:toktach_decode_coverage:ratio{_POOL}"
_BASELINE = f"pool_cell:toktach_baseline_speed:ratio{_POOL}"
_TOKENS, _SECONDS = (
    f"sum without (revision) (revision_cell:toktach_decode_{part}:rate10m{_POOL})" for part in ("tokens", "seconds")
)


def _speed(tokens: str, seconds: str) -> str:
    return ratio(total(tokens, "concurrency"), total(seconds, "concurrency"))


def _step_index(phase: str, about: str) -> Json:
    steps, where, by = Traffic("5m"), f'phase="{phase}"', "model, pool, revision"
    index = ratio(*(steps.rate(f"step_{part}_seconds_total", where, by) for part in ("expected", "actual")))
    threshold = f"avg({selector('step_index_threshold_ratio', SIDECARS, where)})"
    about += (
        " Expected over actual time, for each revision, over 5 minutes. The dashed line is the mean threshold that"
        " the engines' own spread allows. Load leaves it near 100%."
    )
    queries = {"{{model}} {{pool}} {{revision}}": index, "target": threshold}
    return graph(f"{phase.capitalize()} steps against the profile", about, SHARE, queries, from_zero=False)


_STEPS = [
    _step_index("decode", "Steps that only generate."),
    _step_index("prefill", "Steps that read a prompt."),
]

_STEP_DETAILS = [
    graph(
        "Steps that it cannot judge",
        "Seconds of such steps for each second, by the reason. The indexes above leave them out.",
        NUMBER,
        {"{{phase}}: {{reason}}": OVER_TIME.rate("step_unjudged_seconds_total", by="phase, reason") + " > 0"},
        stacked=True,
    ),
    graph(
        "What the time to first token was spent on",
        "Waiting is the engine's queue, which more replicas shorten. Prefill is the reading of the prompt.",
        SHARE,
        {
            "{{part}}": f"{OVER_TIME.rate('first_token_part_seconds_total', by='part')}"
            f" / scalar({OVER_TIME.rate('first_token_part_seconds_total')} > 0)"
        },
        stacked=True,
    ),
]

_VERDICT = [
    stat(
        "Speed against baseline",
        "Decode speed as a share of the baseline's at the same concurrency and context length. More load leaves it"
        " near 100%; a slower engine lowers it. The worst of the chosen pools and models, for all their instances.",
        SHARE,
        f"min({_INDEX})",
        INDEX_COLORS,
        absent="no baseline or traffic",
    ),
    stat(
        "Traffic that it sees",
        "The share of decoding time at loads for which there is a baseline. When it is low, the index says little.",
        SHARE,
        f"min({_COVERAGE})",
        [(0, "red"), (0.5, "orange"), (0.8, "green")],
    ),
    stat(
        "Age of the baseline",
        "Since the youngest of the chosen baselines began to learn. It starts again if Prometheus loses its data.",
        SECONDS,
        f"min(pool:toktach_baseline_age:seconds{_POOL})",
        absent="no baseline",
    ),
    stat(
        "Since it last learned",
        "The baseline learns only from healthy traffic, so this grows during a regression and in idle hours.",
        SECONDS,
        f"max(pool:toktach_baseline_paused:seconds{_POOL})",
        absent="no baseline",
    ),
]

_INDEX_OVER_TIME = [
    graph(
        "Speed against baseline, at like load",
        "If this holds while per-request speed falls, it is the load. The dashed line is the alert threshold.",
        SHARE,
        {_NAME: _INDEX},
        line_at=ALERT_BELOW,
    ),
    graph(
        "Per request: median speed, at any load",
        "What users see, for comparison. It moves with the load and with the engine alike.",
        SPEED,
        {"{{model}}": OVER_TIME.quantile(0.5, "output_tokens_per_second", by="model")},
    ),
]

_CURVE = [
    by_concurrency(
        "Speed of one stream, by concurrency",
        "The last 10 minutes beside the baseline at the same context lengths; each band is named by its upper bound."
        " Lower bars everywhere mean a slower engine. Equal bars further right mean a busier one.",
        SPEED,
        {
            "now": f"{_speed(f'{_TOKENS} and {_BASELINE}', f'{_SECONDS} and {_BASELINE}')}"
            f" or {_speed(_TOKENS, _SECONDS)}",
            "baseline": _speed(f"{_TOKENS} and {_BASELINE}", f"{_TOKENS} / {_BASELINE}"),
        },
    ),
    graph(
        "Traffic that the index sees",
        "It falls when the load is of a kind not met before, to which a regression can also lead.",
        SHARE,
        {_NAME: _COVERAGE},
    ),
]

_WHERE = [
    graph(
        "By revision",
        "Each revision against its pool's baseline. A slow canary shows here long before it moves the pool.",
        SHARE,
        {_NAME + " {{revision}}": f"revision:toktach_decode_index:ratio{_POOL}"},
        line_at=ALERT_BELOW,
    ),
    graph(
        "The slowest replicas",
        "The five lowest at each moment, against their pool's baseline.",
        SHARE,
        {"{{model}} {{instance}}": f"bottomk(5, instance:toktach_decode_index:ratio{{{MODELS}}})"},
        line_at=ALERT_BELOW,
    ),
]


def _lengths(title: str, about: str, histogram: str) -> Json:
    ranks, generating = {"median": 0.5, "p95": 0.95}, 'operation!~"embeddings|rerank"'
    queries = {name: OVER_TIME.quantile(rank, histogram, generating) for name, rank in ranks.items()}
    return graph(title, about, NUMBER, queries)


_LOAD = [
    graph(
        "Open requests per replica",
        "More requests in a batch make each one slower.",
        NUMBER,
        {
            name: f"{function}({total(selector('requests_in_flight', MODELS), 'job, instance')})"
            for name, function in (("mean", "avg"), ("busiest", "max"))
        },
    ),
    _lengths(
        "Prompt length, in tokens",
        "Longer prompts take longer to read, and slow every token that follows. Embeddings are left out.",
        "request_input_tokens",
    ),
    _lengths(
        "Reply length, in tokens",
        "Longer replies hold their place in the batch for longer. Reasoning is included.",
        "request_output_tokens",
    ),
]

_PREFILL = [
    graph(
        "Time to first token, by prompt size",
        "Medians, by estimated prompt tokens. If each band holds while the total rises, prompts only grew longer.",
        SECONDS,
        {"{{prompt_size}}": OVER_TIME.quantile(0.5, "time_to_first_token_seconds", by="prompt_size")},
    ),
    graph(
        "Prompt tokens served from cache",
        "As the engine reports them. It also reads zero for an engine that reports none.",
        SHARE,
        {
            "{{model}}": ratio(
                OVER_TIME.rate("cached_input_tokens_total", by="model"),
                OVER_TIME.rate("input_tokens_total", by="model"),
            )
        },
    ),
    graph(
        "Waiting for a model to load",
        "p99 of what Ollama reports for each request. A spike is a model that had been unloaded.",
        SECONDS,
        {"{{model}}": OVER_TIME.quantile(0.99, "engine_load_seconds", by="model")},
    ),
]

DASHBOARD = dashboard(
    "Regression",
    __doc__,
    {
        "The engine against its profile": [_STEPS, _STEP_DETAILS],
        "The engine against its baseline (needs the recording rules)": [_VERDICT, _INDEX_OVER_TIME, _CURVE, _WHERE],
        "The load": [_LOAD, _PREFILL],
    },
    since="6h",
)
