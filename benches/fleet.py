"""What a fleet costs its store: one `toktach demo`, scraped on loopback under many replicas' labels.

tests/stack/run exec python benches/fleet.py [--replicas N]
"""

import argparse
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import yaml

from harness.monitoring import Prometheus, promtool, scrape_config
from harness.process import free_port
from harness.server import Server, http
from harness.sidecar import Sidecar

INTERVAL = 15
WARM_UP, MEASURED = 3 * INTERVAL, 4 * INTERVAL


def victoria_metrics(folder: Path, config: object) -> Server:
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    port = free_port()
    flags = [f"-httpListenAddr=127.0.0.1:{port}", f"-storageDataPath={folder}/data", "-promscrape.config=config.yml"]
    return Server([promtool().with_name("victoria-metrics"), *flags], port, "/health", cwd=folder)


def own_metric(store: Server, name: str) -> float:
    return sum(map(float, re.findall(rf"(?m)^{name} (\S+)$", http.get(f"{store.url}/metrics").text)))


def measure(name: str, store: Server) -> None:
    with store:
        time.sleep(WARM_UP)
        before = own_metric(store, "process_cpu_seconds_total")
        time.sleep(MEASURED)
        cores = (own_metric(store, "process_cpu_seconds_total") - before) / MEASURED
        memory = own_metric(store, "process_resident_memory_bytes") / 2**20
        up, series = (
            http.get(f"{store.url}/api/v1/query", params={"query": query}).json()["data"]["result"]
            for query in ("sum(up)", '{instance="replica-0"}')
        )
    print(f"{name}: {up[0]['value'][1]} replicas up, {len(series)} series each, {memory:.0f} MiB, {cores:.2f} cores")
    kinds = Counter((each["metric"].get("model", "no model"), "concurrency" in each["metric"]) for each in series)
    for (model, in_cells), count in sorted(kinds.items()):
        print(f"  {count:5} {model}{', cells' if in_cells else ''}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, default=100)
    replicas = range(parser.parse_args().replicas)
    with Sidecar("demo") as demo, tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        targets = [{"targets": [demo.admin_address], "labels": {"instance": f"replica-{n}"}} for n in replicas]
        classic = scrape_config(interval=f"{INTERVAL}s", static_configs=targets)
        native = scrape_config(interval=f"{INTERVAL}s", static_configs=targets, scrape_protocols=["PrometheusProto"])
        measure("Prometheus, classic", Prometheus(folder / "classic", classic))
        measure(
            "Prometheus, native", Prometheus(folder / "native", native, flags=["--enable-feature=native-histograms"])
        )
        del classic["global"]["evaluation_interval"]
        measure("VictoriaMetrics, classic", victoria_metrics(folder, classic))


if __name__ == "__main__":
    main()
