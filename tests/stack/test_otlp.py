"""An independent receiver gets the scrape's figures over OTLP, and the span under the caller's trace."""

import contextlib
import functools
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from short_rules import shortened

from harness import REPOSITORY, install
from harness.mock import chat
from harness.monitoring import Rotel, VictoriaMetrics, Vmalert
from harness.process import free_port, run, wait_until
from harness.server import LocalServer, Server, http
from harness.sidecar import Sidecar

PROTOCOLS = ["http", "grpc"]
SECRET = "s3cret-t0ken"
TRACE_ID, CALLER_SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACES = {"TOKTACH_TRACES": "true"}


def exporting(engine, url, protocol, *flags, env=None):
    return Sidecar("--upstream", engine.url, "--otlp-endpoint", url, "--otlp-protocol", protocol, *flags, env=env)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_last_export_has_the_scrape_s_names_and_counts(tmp_path, mock_engine, protocol):
    with VictoriaMetrics(tmp_path) as store, Rotel(store.otlp_url) as collector:
        with exporting(mock_engine, collector.urls[protocol], protocol, "--otlp-interval", "1h") as sidecar:
            for model in ("a", "a", "b"):
                chat(sidecar.url, model)
            scrape = sidecar.settled(3)
            assert sidecar.stop() == 0

        def stored(query):
            store.flush()
            return store.query(query)

        for name in ("toktach_requests_total", "gen_ai_server_request_duration_seconds_sum"):
            wait_until(functools.partial(stored, name), f"{name} from the export at shutdown")
        everything = stored('{__name__!=""}')

    def total(name, **wanted):
        matches = [value for labels, value in everything if {"__name__": name, **wanted}.items() <= labels.items()]
        assert matches, f"OTLP has no {name} {wanted}"
        return sum(matches)

    compared = 0
    for sample in scrape.samples:
        labels = {key: value for key, value in sample.labels.items() if value}
        if sample.value and not sample.name.endswith("_bucket"):
            received = total(sample.name, **labels)
            # These go on moving after the scrape.
            if not sample.name.startswith(("process_", "toktach_aggregate_")):
                assert received == pytest.approx(sample.value), sample
                compared += 1
    assert compared > 50
    assert total("toktach_output_tokens_total", model="a") == 80

    conventional = {"gen_ai_request_model": "a", "gen_ai_operation_name": "chat", "gen_ai_provider_name": "openai"}
    for name in ("time_to_first_token", "request_duration"):
        own = scrape.total(f"{name}_seconds_sum", model="a")
        assert total(f"gen_ai_server_{name}_seconds_sum", **conventional) == pytest.approx(own)
    per_token = total("gen_ai_server_time_per_output_token_seconds_sum", gen_ai_request_model="b")
    assert 1 / per_token == pytest.approx(scrape.mean("output_tokens_per_second", model="b"))


def test_the_standard_variables_alone_turn_it_on(mock_engine):
    with Rotel() as collector:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.urls["grpc"],
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
            "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta",
            "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION": "base2_exponential_bucket_histogram",
            "OTEL_METRIC_EXPORT_INTERVAL": "300",
            "OTEL_SERVICE_NAME": "named-by-variable",
            "OTEL_RESOURCE_ATTRIBUTES": "service.instance.id=pod-7",
        }
        with Sidecar("--upstream", mock_engine.url, env=variables) as sidecar:
            chat(sidecar.url)
            wait_until(lambda: "toktach.output_tokens_per_second" in collector.log(), "a periodic export")
        for expected in ("named-by-variable", "pod-7", "exponential", "delta"):
            assert expected in collector.log().lower()


def certificate(folder, name, *options):
    paths = folder / f"{name}.crt", folder / f"{name}.key"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", paths[1]]
    run(["openssl", "req", "-x509", *key, "-out", paths[0], "-subj", f"/CN={name}", "-days", "2", *options])
    return paths


@contextlib.contextmanager
def guarded(folder, collector, protocol):
    """HAProxy before the collector, wanting TLS, a client certificate and a token. Gives its URL and the variables."""
    install.apt("haproxy", "openssl")
    ca, ca_key = certificate(folder, "ca")
    leaf = ["-CA", ca, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"]
    server = certificate(folder, "server", *leaf, "-addext", "subjectAltName=IP:127.0.0.1")
    client, client_key = certificate(folder, "client", *leaf)
    (folder / "server.pem").write_text("".join(path.read_text() for path in server))
    port, health = free_port(), free_port()
    (folder / "haproxy.cfg").write_text(f"""
        defaults
          mode http
          timeout connect 30s
          timeout client 60s
          timeout server 60s
        listen otlp
          bind 127.0.0.1:{port} ssl crt {folder}/server.pem ca-file {ca} verify required alpn h2,http/1.1
          http-request deny unless {{ req.fhdr(authorization) -m str "Bearer {SECRET}" }}
          server collector {collector.urls[protocol].removeprefix("http://")} {"proto h2" * (protocol == "grpc")}
        frontend health
          bind 127.0.0.1:{health}
          monitor-uri /\n""")
    variables = {"CERTIFICATE": ca, "CLIENT_CERTIFICATE": client, "CLIENT_KEY": client_key}
    with Server(["/usr/sbin/haproxy", "-db", "-f", folder / "haproxy.cfg"], health, "/"):
        yield f"https://127.0.0.1:{port}", {f"OTEL_EXPORTER_OTLP_{key}": str(path) for key, path in variables.items()}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_mutual_tls_and_headers_reach_a_guarded_collector(tmp_path, mock_engine, protocol):
    flags = ["--otlp-interval", "300ms", "--otlp-headers", f"authorization=Bearer%20{SECRET}", "--log-level", "trace"]
    with Rotel() as collector, guarded(tmp_path, collector, protocol) as (url, variables):
        stranger, _ = certificate(tmp_path, "stranger")
        with exporting(mock_engine, url, protocol, *flags, "--otlp-ca", stranger, env=variables) as distrustful:
            wait_until(lambda: "UnknownIssuer" in distrustful.log(), "the certificate to be refused")
        assert "toktach.build_info" not in collector.log()

        variables["OTEL_EXPORTER_OTLP_HEADERS"] = "authorization=loses-to-the-flag"
        with exporting(mock_engine, url, protocol, *flags, env=variables) as sidecar:
            wait_until(lambda: "toktach.build_info" in collector.log(), "an export")
        assert SECRET not in distrustful.log() + sidecar.log()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_dead_collector_is_counted_and_logged_once(mock_engine, protocol):
    nobody = f"http://127.0.0.1:{free_port()}"
    hurried = {"OTEL_EXPORTER_OTLP_TIMEOUT": "500", "OTEL_BSP_SCHEDULE_DELAY": "100", **TRACES}
    with exporting(mock_engine, nobody, protocol, "--otlp-interval", "100ms", env=hurried) as sidecar:

        def has_failed_often():
            assert chat(sidecar.url).endswith(b"data: [DONE]\n\n")
            return min(sidecar.scrape().values("otlp_export_failures_total")) >= 3

        wait_until(has_failed_often, "three failures of each signal")
        complaints = [line for line in sidecar.log().splitlines() if re.search("WARN|ERROR", line)]
        assert sidecar.stop(grace=60) == 0
    assert len(complaints) == 2, complaints
    assert all(nobody in line for line in complaints)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_collector_that_never_answers_holds_up_neither_traffic_nor_shutdown(mock_engine, protocol):
    patient = {"OTEL_EXPORTER_OTLP_TIMEOUT": "600000", "OTEL_BSP_SCHEDULE_DELAY": "100", **TRACES}
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}"
        with exporting(mock_engine, url, protocol, "--otlp-interval", "100ms", env=patient) as sidecar:
            for _ in range(3):
                chat(sidecar.url)
            assert sidecar.settled(3).total("requests_total", outcome="ok") == 3
            assert sidecar.stop(grace=60) == 0


def protobuf(number, value):
    """One short field: a small number, or bytes."""
    return bytes([number << 3, value]) if isinstance(value, int) else bytes([number << 3 | 2, len(value)]) + value


@contextlib.contextmanager
def receiver(*replies):
    """Answers exports with each status and body in turn, and then with the last. Gives its URL and the bodies."""
    received = []

    def answer(export):
        received.append(export.body)
        export.reply(*replies[min(len(received), len(replies)) - 1])

    with LocalServer(answer) as server:
        yield server.url, received


@pytest.mark.parametrize(
    ("status", "body", "logged", "is_counted"),
    [
        (200, protobuf(1, protobuf(1, 7) + protobuf(2, b"too old")), "7 items were rejected: too old", True),
        (200, protobuf(1, protobuf(2, b"use gzip")), "with a warning: use gzip", False),
        (400, protobuf(1, 3) + protobuf(2, b"bad unit"), "400 Bad Request: bad unit", True),
        (400, b"out of order\nsample " + b"x" * 9000, "400 Bad Request: out of order sample x", True),
        (401, f"token {SECRET} at ?key=in-the-query".encode(), "401 Unauthorized: token <hidden> at ?<hidden>", True),
    ],
    ids=["partial success", "warning", "status", "plain text", "echoed credentials"],
)
def test_what_a_receiver_refuses_is_counted_and_its_message_logged(mock_engine, status, body, logged, is_counted):
    flags = ["--otlp-interval", "100ms", "--otlp-headers", f"authorization=Bearer%20{SECRET}"]
    with (
        receiver((status, body)) as (url, received),
        exporting(mock_engine, f"{url}?key=in-the-query", "http", *flags) as sidecar,
    ):
        wait_until(lambda: len(received) >= 3, "three exports")
        failures = sidecar.scrape().total("otlp_export_failures_total")
        (complaint,) = [line for line in sidecar.log().splitlines() if re.search("WARN|ERROR", line)]
    assert failures >= 2 if is_counted else failures == 0
    assert logged in complaint
    assert len(complaint) < 800


def test_a_busy_receiver_is_tried_again(mock_engine):
    with receiver((503, b""), (429, b""), (200, b"")) as (url, received):
        with exporting(mock_engine, url, "http", "--otlp-interval", "1h") as sidecar:
            assert sidecar.stop() == 0
        assert len(received) == 3
    assert len(set(received)) == 1
    assert "WARN" not in sidecar.log()


@pytest.mark.full
def test_many_models_reasons_stay_apart(mock_engine):
    models = ",".join(f"model-{number}" for number in range(190))
    with receiver((200, b"")) as (url, received):
        with exporting(mock_engine, url, "http", "--models", models, "--max-models", "190") as sidecar:
            scrape = http.get(f"{sidecar.admin_url}/metrics").text
            assert sidecar.stop(grace=60) == 0
        assert scrape.count("\ntoktach_skipped_measurements_total{") > 2000, "past the SDK's own limit"
        assert b"otel.metric.overflow" not in received[-1]
        assert received[-1].count(b"\x06reason") == scrape.count('reason="')


@pytest.mark.full
def test_otlp_alone_gives_the_rules_an_index_for_each_pool_and_revision(tmp_path, mock_engine):
    factor, rules = 120, tmp_path / "rules.yml"
    rules.write_text(shortened(factor))
    fleet = {("h100", "a"): "http", ("h100", "b"): "grpc", ("l4", "a"): "http"}
    # The store is told to drop resource attributes but these, as Prometheus and Mimir do.
    flags = [
        f"-relabelConfig={REPOSITORY / 'config/victoriametrics/relabel.yml'}",
        "-opentelemetry.promoteAllResourceAttributes=false",
        "-opentelemetry.promoteResourceAttributes=service.name,service.instance.id",
    ]
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(VictoriaMetrics(tmp_path, flags=flags))
        collector = stack.enter_context(Rotel(store.otlp_url, show="none"))
        stack.enter_context(Vmalert(rules, store, {"cluster": "eu"}, factor=factor))
        stop = threading.Event()

        def send(sidecar):
            while not stop.is_set():
                chat(sidecar.url)

        sidecars = []
        for (pool, revision), protocol in fleet.items():
            attributes = f"pool={pool},revision={revision},k8s.namespace.name=llm,service.instance.id={pool}-{revision}"
            url = collector.urls["grpc"] if protocol == "grpc" else store.otlp_url
            env = {"OTEL_RESOURCE_ATTRIBUTES": attributes}
            sidecars.append(stack.enter_context(exporting(mock_engine, url, protocol, "--otlp-interval=1s", env=env)))
        clients = stack.enter_context(ThreadPoolExecutor(len(fleet)))
        stack.callback(stop.set)
        for sidecar in sidecars:
            clients.submit(send, sidecar)

        def has_all(series, *labels):
            store.flush()
            found = store.query(f'last_over_time({series}{{job="toktach", namespace="llm"}}[1m])')
            return {tuple(each[label] for label in labels) for each, _ in found}

        def revisions():
            return has_all("revision:toktach_decode_index:ratio", "pool", "revision")

        wait_until(lambda: revisions() == set(fleet), "an index for each pool and revision", timeout=180, interval=0.3)
        assert has_all("pool:toktach_decode_index:ratio", "pool") == {("h100",), ("l4",)}
        assert has_all("instance:toktach_sidecar:up", "instance") == {("h100-a",), ("h100-b",), ("l4-a",)}


def traced(sidecar, flags):
    request = {"model": "traced", "messages": [{"role": "user", "content": SECRET}], "stream": True}
    headers = {"traceparent": f"00-{TRACE_ID}-{CALLER_SPAN}-{flags}", "authorization": f"Bearer {SECRET}"}
    http.post(f"{sidecar.url}/v1/chat/completions?key={SECRET}", json=request, headers=headers).raise_for_status()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_span_hangs_between_the_caller_and_the_engine(mock_engine, protocol):
    with Rotel(show="traces") as collector:
        with exporting(mock_engine, collector.urls[protocol], protocol, env=TRACES) as sidecar:
            traced(sidecar, "00")
            traced(sidecar, "01")
            sidecar.settled(2)
        wait_until(lambda: "gen_ai.first_token" in collector.log(), "the span")
        log = collector.log()
    unsampled, sampled = (header.split("-") for header in mock_engine.traceparents)
    assert (unsampled[1::2], sampled[1::2]) == ([TRACE_ID, "00"], [TRACE_ID, "01"])
    assert re.findall(r"Trace ID *: (\w+)", log) == [TRACE_ID]
    assert re.findall(r"Parent ID *: (\w+)", log) == [CALLER_SPAN]
    assert re.findall(r" {2}ID *: (\w+)", log) == [sampled[2]]
    assert "chat traced" in log
    assert re.search(r"gen_ai.usage.output_tokens\D+40\b", log)
    assert SECRET not in log


@pytest.mark.parametrize("aggregation", ["explicit_bucket_histogram", "base2_exponential_bucket_histogram"])
def test_a_histograms_exemplar_leads_to_the_span(mock_engine, aggregation):
    variables = {"OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION": aggregation, **TRACES}
    with Rotel() as collector:
        with exporting(mock_engine, collector.urls["grpc"], "grpc", "--otlp-interval=1h", env=variables) as sidecar:
            traced(sidecar, "01")
            sidecar.settled(1)
        wait_until(lambda: "gen_ai.server.request.duration" in collector.log(), "the export")
        (metric,) = [
            each for each in collector.log().split("Metric #") if "toktach.time_to_first_token_seconds" in each
        ]
    assert TRACE_ID in metric
    assert mock_engine.traceparents[0].split("-")[2] in metric


def test_without_traces_the_caller_s_header_passes_untouched(mock_engine):
    with Rotel(show="traces") as collector, exporting(mock_engine, collector.urls["http"], "http") as sidecar:
        traced(sidecar, "01")
    assert mock_engine.traceparents[0] == f"00-{TRACE_ID}-{CALLER_SPAN}-01"


def test_the_sampler_variables_are_honoured(mock_engine):
    variables = {"OTEL_TRACES_SAMPLER": "always_off", **TRACES}
    with (
        Rotel(show="traces") as collector,
        exporting(mock_engine, collector.urls["http"], "http", env=variables) as sidecar,
    ):
        traced(sidecar, "01")
    assert mock_engine.traceparents[0].endswith("-00")
