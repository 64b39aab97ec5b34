"""The shipped alerts on real schedulers, with real Prometheus and Alertmanager. Every span of time is a twelfth."""

import contextlib
import time

import pytest
from short_rules import shortened

from harness.monitoring import Alertmanager, Prometheus, scrape_config
from harness.paced import GPU_TABLES, Dynamo, Vllm
from harness.process import free_port, run, wait_until
from harness.server import http
from harness.sidecar import Sidecar, binary
from harness.traffic import Load, Traffic

MINUTE = 5
SPEED_ALERTS = "ToktachSlower.*|ToktachDecodeRegression"
# Two cores cannot keep up with the whole pace of an H200. Its KV cache holds 24,000 tokens here.
GPU = {"PACED_GPU": str(GPU_TABLES / "h200_qwen32b.csv"), "PACED_SCALE": "1.5"}
FLAGS = ["--block-size", "16", "--num-gpu-blocks-override", "1500", "--max-model-len", "8000"]
USUAL = Load(2.5, answer=40)


class Stack(contextlib.ExitStack):
    """The sidecar can be restarted on the same ports, as a pod's is."""

    def __init__(self, folder, upstream):
        super().__init__()
        admin = self.admin = f"127.0.0.1:{free_port()}"
        self._flags = ["--upstream", upstream, "--admin-listen", admin, "--profile", folder / "profile.json"]
        self.start_sidecar()
        self.callback(lambda: self.sidecar.stop())
        routes = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
        self._alertmanager = self.enter_context(Alertmanager(folder / "alertmanager", routes))
        (folder / "rules.yml").write_text(shortened(60 // MINUTE))
        config = scrape_config(admin) | {
            "rule_files": [str(folder / "rules.yml")],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [self._alertmanager.address]}]}]},
        }
        self.prometheus = self.enter_context(Prometheus(folder / "prometheus", config))
        wait_until(lambda: self.prometheus.value("up"), "the first scrape")

    def start_sidecar(self):
        self.sidecar = Sidecar(*self._flags, f"--judge-window={4 * MINUTE}s")

    def fired(self, since):
        seconds = round(time.monotonic() - since)
        firing = f'last_over_time(ALERTS{{alertname=~"{SPEED_ALERTS}", alertstate="firing"}}[{seconds}s])'
        return {labels["alertname"] for labels, _ in self.prometheus.query(firing)}

    def stays_quiet(self, traffic, name, load, minutes):
        """Returns the lowest index of each phase."""
        traffic.load, began = load, time.monotonic()
        time.sleep(minutes * MINUTE)
        lowest = f"min_over_time(revision:toktach_step_index:ratio[{(minutes - 4) * MINUTE}s])"
        indexes = {labels["phase"]: round(value, 3) for labels, value in self.prometheus.query(lowest)}
        cells = self.prometheus.value("pool:toktach_decode_index:ratio")
        print(f"{name}: lowest step indexes {indexes}, the cells' index {cells}")
        assert not self.fired(began), name
        return indexes

    def fires(self, alert, minutes=12):
        """Waits for the alert to reach Alertmanager, and checks that it is alone."""
        began = time.monotonic()

        def delivered():
            found = http.get(f"{self._alertmanager.url}/api/v2/alerts", params={"filter": f'alertname="{alert}"'})
            return alert in self.fired(time.monotonic() - 1) and found.json()

        (found,) = wait_until(delivered, f"{alert} to reach Alertmanager", timeout=minutes * MINUTE, interval=1)
        print(f"after {(time.monotonic() - began) / MINUTE:.1f} minutes: {found['annotations']['summary']}")
        return self.fired(began)

    def clears(self):
        pending = f'ALERTS{{alertname=~"{SPEED_ALERTS}"}}'
        wait_until(lambda: not self.prometheus.query(pending), "the alerts to clear", 12 * MINUTE, interval=1)


@pytest.mark.full
def test_on_vllm_load_is_quiet_and_each_slowdown_fires_its_own_alert(tmp_path):
    port = free_port()
    with contextlib.ExitStack() as engines:
        engine = engines.enter_context(Vllm(*FLAGS, env=GPU, port=port))
        stack = engines.enter_context(Stack(tmp_path, engine.url))
        with Traffic(stack.sidecar.url, USUAL) as traffic:
            assert stack.stays_quiet(traffic, "usual load", USUAL, 20).keys() == {"decode", "prefill"}
            stack.stays_quiet(traffic, "tripled load", Load(7.5, answer=40), 10)
            assert "decode" in stack.stays_quiet(traffic, "tool calls", Load(1.5, answer=40, tool_calls=True), 10)
            stack.stays_quiet(traffic, "a full KV cache", Load(2.5, answer=500), 10)
            assert (
                'vllm:num_preemptions_total{engine="0",model_name="smol"} 0.0'
                not in http.get(f"{engine.url}/metrics").text
            )
            stack.stays_quiet(traffic, "the queue drains", Load(0.5, answer=40), 12)
            stack.stays_quiet(traffic, "usual load again", USUAL, 6)

            engine.slow_down(decode=1.07)
            assert stack.fires("ToktachSlowerDecode") == {"ToktachSlowerDecode"}
            engine.slow_down()
            stack.clears()
            engine.slow_down(prefill=1.15)
            assert stack.fires("ToktachSlowerPrefill") == {"ToktachSlowerPrefill"}

        for change, alert in [({"decode": 1.07}, "ToktachSlowerDecode"), ({"prefill": 1.15}, "ToktachSlowerPrefill")]:
            stack.sidecar.stop()
            engine.stop(grace=0)
            engine = engines.enter_context(Vllm(*FLAGS, env=GPU, port=port))
            engine.slow_down(**change)
            stack.start_sidecar()
            stack.clears()
            with Traffic(stack.sidecar.url, USUAL, seed=1):
                assert stack.fires(alert) == {alert}

        with Traffic(stack.sidecar.url, USUAL, seed=2):
            run([binary(), "accept", "--admin-listen", stack.admin])
            stack.clears()
            engine.slow_down(decode=1.4, prefill=1.15)
            stack.fires("ToktachDecodeRegression", minutes=32)


@pytest.mark.full
def test_on_dynamos_mocker_load_is_quiet(tmp_path):
    with (
        Dynamo("--num-gpu-blocks-override", "400", "--block-size", "64") as engine,
        Stack(tmp_path, engine.url) as stack,
        Traffic(stack.sidecar.url, USUAL) as traffic,
    ):
        assert "decode" in stack.stays_quiet(traffic, "usual load", USUAL, 14)
        assert "decode" in stack.stays_quiet(traffic, "tripled load", Load(7.5, answer=40), 10)
        assert "decode" in stack.stays_quiet(traffic, "a full KV cache", Load(1.7, answer=500), 26)
