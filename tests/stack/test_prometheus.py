"""Real Prometheus servers scrape toktach, in each format."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness.mock import MockEngine, chat, chat_stream
from harness.monitoring import Prometheus, Rotel, promtool, scrape_config
from harness.process import run, wait_until
from harness.server import http
from harness.sidecar import Sidecar

SPEED = "toktach_output_tokens_per_second"
RATES = {"slow": 42, "fast": 91}
TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
AWKWARD_NAME = 'q"uo\\te} # {é'


@pytest.fixture(scope="module")
def measured():
    """A sidecar with traces on that has seen one stream at each rate, and a name that needs escaping."""

    def script(request):
        return chat_stream(60, gap=1 / RATES.get(request["model"], 1000))(request)

    with (
        MockEngine(script) as engine,
        Rotel(show="traces") as collector,
        Sidecar(
            "--upstream", engine.url, "--otlp-endpoint", collector.urls["http"], env={"TOKTACH_TRACES": "true"}
        ) as it,
    ):
        for model in [*RATES, AWKWARD_NAME]:
            request = {"model": model, "messages": [], "stream": True}
            headers = {"traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01"}
            http.post(f"{it.url}/v1/chat/completions", json=request, headers=headers).raise_for_status()
        it.settled(3)
        yield it


@pytest.mark.parametrize("major", [2, 3])
@pytest.mark.parametrize("native", [False, True], ids=["classic", "native"])
def test_histogram_quantile_returns_the_speed_and_exemplars_name_the_trace(tmp_path, measured, major, native):
    features = "exemplar-storage,native-histograms" if native else "exemplar-storage"
    version = tuple(map(int, re.findall(r"\d+", run([promtool(major), "--version"]))[:2]))
    job = {"scrape_native_histograms": native} if version >= (3, 8) else {}
    if native and major == 3:
        # Without this, 3.5 stores the exemplars of only the first series of each histogram.
        job["always_scrape_classic_histograms"] = True
    config = scrape_config(measured.admin_address, **job)
    series = SPEED if native else f"{SPEED}_bucket"
    scrape = measured.scrape()
    with Prometheus(tmp_path, config, major=major, flags=[f"--enable-feature={features}"]) as prometheus:
        wait_until(lambda: prometheus.value("up") == 1, "a scrape")
        for model, rate in RATES.items():
            # Against the sample itself, since a busy machine cannot keep the mock's pace.
            sample = scrape.mean(SPEED, model=model)
            median = prometheus.value(f'histogram_quantile(0.5, {series}{{model="{model}"}})')
            print(f"sent at {rate} tok/s, measured {sample:.2f}, read back as {median:.2f}")
            assert median == pytest.approx(sample, rel=0.025 if native else 0.072)

        assert prometheus.value("sum(toktach_output_tokens_total)") == 180
        gaps = "toktach_inter_token_latency_seconds"
        counted = prometheus.value(f"sum(histogram_count({gaps}))" if native else f"sum({gaps}_count)")
        assert counted == scrape.count(gaps)
        assert AWKWARD_NAME in prometheus.api("label/model/values")

        exemplars = prometheus.api("query_exemplars", query=f'{series}{{model="slow"}}')
        assert [each["labels"]["trace_id"] for found in exemplars for each in found["exemplars"]] == [TRACE_ID]


@pytest.mark.parametrize("major", [2, 3])
def test_promtool_finds_nothing_to_fault(measured, major):
    assert run([promtool(major), "check", "metrics"], stdin=measured.scrape().text) == ""


def test_a_strict_parser_accepts_the_openmetrics(measured):
    reply = http.get(f"{measured.admin_url}/metrics", headers={"accept": "application/openmetrics-text"})
    samples = [sample for family in text_string_to_metric_families(reply.text) for sample in family.samples]
    assert len(samples) == len(measured.scrape().samples)
    assert {sample.exemplar.labels["trace_id"] for sample in samples if sample.exemplar} == {TRACE_ID}


def test_a_thousand_model_names_leave_the_scrape_bounded_and_valid(mock_engine, sidecar):
    mock_engine.play(chat_stream(2, ttft=0, gap=0))
    with ThreadPoolExecutor(4) as clients:
        list(clients.map(lambda number: chat(sidecar.url, f'junk "{number}"\n\\'), range(1000)))
    scrape = sidecar.settled(1000)
    assert scrape.total("requests_total", outcome="ok") == 1000
    assert len(scrape.values("streamed_tokens_total")) == 64 + 1
    assert len(scrape.samples) < 65 * 600
    assert run([promtool(), "check", "metrics"], stdin=scrape.text) == ""
