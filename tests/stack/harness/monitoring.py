"""Prometheus 2 and 3, Alertmanager, VictoriaMetrics with vmalert, and an OTLP receiver (Rotel)."""

import contextlib
import gzip
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import yaml

from harness import install
from harness.process import Process, free_port, run
from harness.server import LocalServer, Server, http

Major = Literal[2, 3]
Series = tuple[dict[str, str], float]


def _programs(major: Major) -> Path:
    """Debian 12 has Prometheus 2.42. Debian 14 is the first with 3, and its exact version still moves."""
    if major == 2:
        return install.debian("bookworm", "prometheus") / "usr/bin"
    return install.debian("forky", "prometheus", "promtool", "victoria-metrics") / "usr/bin"


def promtool(major: Major = 3) -> Path:
    return _programs(major) / "promtool"


def vmalert_tool() -> Path:
    return _programs(3) / "vmalert-tool"


def versions() -> str:
    """Of the stores. Debian's build of VictoriaMetrics tells its version only in its change log."""
    prometheus = [run([promtool(major), "--version"]).split()[2] for major in (2, 3)]
    log = gzip.decompress((_programs(3).parent / "share/doc/victoria-metrics/changelog.Debian.gz").read_bytes())
    return f"Prometheus {' and '.join(prometheus)}, VictoriaMetrics {log.split()[1].decode().strip('()')}"


def _alertmanager_programs() -> Path:
    """Installed for the whole system, since Debian's build reads its templates from /usr/share."""
    install.apt("prometheus-alertmanager")
    return Path("/usr/bin")


def amtool() -> Path:
    return _alertmanager_programs() / "amtool"


def _write_config(folder: Path, config: Mapping[str, Any]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "config.yml"
    path.write_text(yaml.safe_dump(dict(config)))
    return path


def scrape_config(*targets: str, job: str = "toktach", interval: str = "1s", **more: object) -> dict[str, Any]:
    """A Prometheus configuration that scrapes these addresses; `more` goes into the job."""
    return {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "scrape_configs": [{"job_name": job, "static_configs": [{"targets": list(targets)}], **more}],
    }


@contextlib.contextmanager
def exporter(text: Callable[[], str]) -> Iterator[str]:
    """Answers each scrape with `text()`. Gives its address."""
    headers = {"Content-Type": "text/plain; version=0.0.4"}
    with LocalServer(lambda scrape: scrape.reply(200, text().encode(), headers)) as server:
        yield server.address


class _Store(Server):
    """A server with Prometheus's query API."""

    def api(self, path: str, **parameters: str | float) -> Any:
        """The `data` of a GET under /api/v1/."""
        reply = http.get(f"{self.url}/api/v1/{path}", params=parameters)
        if not reply.is_success:
            raise RuntimeError(f"{self.name} refused {path} {parameters}: {reply.text}")
        return reply.json()["data"]

    def query(self, expression: str, **parameters: str | float) -> list[Series]:
        """The labels and value of each series of an instant query."""
        result = self.api("query", query=expression, **parameters)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def value(self, expression: str, **parameters: str | float) -> float | None:
        """The value of a query that gives one series, or None if it gives none."""
        result = self.query(expression, **parameters)
        if len(result) > 1:
            raise LookupError(f"{expression} gives {len(result)} series")
        return result[0][1] if result else None


class Prometheus(_Store):
    """Keeps its configuration and, under `data`, its samples in `folder`."""

    def __init__(self, folder: Path, config: Mapping[str, Any], *, major: Major = 3, flags: Sequence[str] = ()) -> None:
        port = free_port()
        command = [
            str(_programs(major) / "prometheus"),
            f"--config.file={_write_config(folder, config)}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address=127.0.0.1:{port}",
            *flags,
        ]
        super().__init__(command, port, "/-/ready")


class Alertmanager(Server):
    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        port = free_port()
        command = [
            str(_alertmanager_programs() / "prometheus-alertmanager"),
            f"--config.file={_write_config(folder, config)}",
            f"--storage.path={folder / 'data'}",
            f"--web.listen-address=127.0.0.1:{port}",
            "--cluster.listen-address=",
        ]
        super().__init__(command, port, "/-/ready")


class VictoriaMetrics(_Store):
    """Takes OTLP/HTTP at `otlp_url` and stores it under Prometheus's names. It scrapes what `scraping` says."""

    def __init__(self, folder: Path, scraping: Mapping[str, Any] | None = None, *, flags: Sequence[str] = ()) -> None:
        port = free_port()
        command = [
            str(_programs(3) / "victoria-metrics"),
            f"-httpListenAddr=127.0.0.1:{port}",
            f"-storageDataPath={folder / 'data'}",
            "-opentelemetry.usePrometheusNaming",
            "-search.latencyOffset=1ms",
            "-search.disableCache",
            *flags,
        ]
        if scraping:
            command += [f"-promscrape.config={_write_config(folder, scraping)}", "-promscrape.config.strictParse=false"]
        super().__init__(command, port, "/health")
        self.otlp_url = f"{self.url}/opentelemetry"

    def flush(self) -> None:
        """Makes what it has received visible to queries."""
        http.get(f"{self.url}/internal/force_flush").raise_for_status()


class Vmalert(Server):
    """Runs `rules` on `store`. Its own delays are divided by `factor`, as the rules' durations are."""

    def __init__(self, rules: Path, store: VictoriaMetrics, labels: Mapping[str, str], *, factor: int) -> None:
        port = free_port()
        command = [
            str(_programs(3) / "vmalert"),
            f"-httpListenAddr=127.0.0.1:{port}",
            f"-rule={rules}",
            f"-datasource.url={store.url}",
            f"-remoteWrite.url={store.url}",
            "-notifier.blackhole",
            f"-datasource.queryStep={300_000 // factor}ms",
            f"-rule.evalDelay={30_000 // factor}ms",
            f"-remoteWrite.flushInterval={2_000 // factor}ms",
            *(f"-external.label={name}={value}" for name, value in labels.items()),
        ]
        super().__init__(command, port, "/health")


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Rotel(Process):
    """Takes OTLP at `urls["grpc"]` and `urls["http"]`, prints the signals in `show`, and forwards to `forward_to`."""

    def __init__(self, forward_to: str | None = None, *, show: str = "metrics", flags: Sequence[str] = ()) -> None:
        agent = next(install.pip("rotel").glob("lib/*/site-packages/rotel/rotel-agent"))
        ports = {"grpc": free_port(), "http": free_port()}
        command = [
            str(agent),
            "start",
            *(f"--otlp-{protocol}-endpoint=127.0.0.1:{port}" for protocol, port in ports.items()),
            f"--debug-log={show}",
            "--debug-log-verbosity=detailed",
        ]
        if forward_to is None:
            command.append("--exporter=blackhole")
        else:
            command += [f"--otlp-exporter-endpoint={forward_to}", "--otlp-exporter-protocol=http"]
        super().__init__([*command, *flags])
        self.urls = {protocol: f"http://127.0.0.1:{port}" for protocol, port in ports.items()}
        self.wait_until(lambda: all(map(_accepts, ports.values())), "open ports")
