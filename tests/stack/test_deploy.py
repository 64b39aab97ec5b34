"""The Compose, systemd and release files, each read by the program that it is written for."""

import json
import re
import shutil
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from harness import REPOSITORY, install
from harness.mock import chat
from harness.monitoring import amtool, promtool
from harness.process import run
from harness.sidecar import Sidecar, binary

CONFIG = REPOSITORY / "config"


def compose(*overlays, **variables):
    """The services, as Compose resolves them."""
    files = [f"--file={CONFIG / 'compose' / name}" for name in ("compose.yaml", *overlays)]
    program = install.conda("docker-compose=5.5.1") / "docker-compose"
    return json.loads(run([program, *files, "config", "--format=json"], env=variables))["services"]


def read_yaml(path):
    return yaml.safe_load((CONFIG / path).read_text())


def test_compose_runs_the_demo_by_default():
    services = compose()
    assert set(services) == {"toktach", "prometheus", "alertmanager", "grafana"}
    assert services["toktach"]["command"] == ["demo"]


def test_one_variable_points_compose_at_an_engine(mock_engine):
    with Sidecar(*compose(TOKTACH_UPSTREAM=mock_engine.url)["toktach"]["command"]) as sidecar:
        chat(sidecar.url)
        assert sidecar.settled(1).total("output_tokens_total") == 40


def test_compose_publishes_on_loopback_only_and_mounts_files_that_exist():
    for service in compose("compose.otlp.yaml").values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or Path(volume["source"]).exists()


def test_the_services_address_each_other_as_compose_names_them():
    services = compose("compose.otlp.yaml")
    served = {f"{name}:{port['target']}" for name, service in services.items() for port in service["ports"]}
    prometheus = read_yaml("prometheus/prometheus.yml")
    (source,) = read_yaml("grafana/datasources/prometheus.yaml")["datasources"]
    (provider,) = read_yaml("grafana/dashboards/toktach.yaml")["providers"]
    mounts = {volume["target"]: volume["source"] for volume in services["grafana"]["volumes"]}

    assert prometheus["scrape_configs"][0]["static_configs"][0]["targets"][0] in served
    assert prometheus["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"][0] in served
    assert urlsplit(source["url"]).netloc in served
    assert source["jsonData"]["timeInterval"] == prometheus["global"]["scrape_interval"]
    assert Path(mounts[provider["options"]["path"]]) == REPOSITORY / "dashboards"


def test_the_collector_listens_where_toktach_sends():
    variables = {name: value for name, value in compose("compose.otlp.yaml")["toktach"]["environment"].items() if value}
    collector = read_yaml("otel-collector/collector.yaml")
    port = urlsplit(variables["TOKTACH_OTLP_ENDPOINT"]).port

    assert "traces = true" in run([binary(), "check", "--upstream=http://127.0.0.1:1"], env=variables)
    assert collector["receivers"]["otlp"]["protocols"]["http"]["endpoint"] == f"0.0.0.0:{port}"
    for pipeline in collector["service"]["pipelines"].values():
        for kind, names in pipeline.items():
            assert set(names) <= set(collector[kind])


@pytest.mark.parametrize("major", [2, 3])
def test_promtool_accepts_the_configuration_and_its_rules(major):
    assert "1 rule files found" in run([promtool(major), "check", "config", CONFIG / "prometheus/prometheus.yml"])


def test_amtool_accepts_the_configuration():
    assert "SUCCESS" in run([amtool(), "check-config", CONFIG / "alertmanager/alertmanager.yml"])


def test_systemd_accepts_the_units_and_rates_ours_as_confined(tmp_path):
    install.apt("systemd", "procps")
    # systemd wants the programs to exist, and a unit for the drop-in to belong to.
    unit = tmp_path / "toktach.service"
    unit.write_text((CONFIG / "systemd/toktach.service").read_text().replace("/usr/local/bin/toktach", str(binary())))
    (tmp_path / "ollama.service").write_text("[Service]\nExecStart=/bin/true\n")
    (tmp_path / "ollama.service.d").mkdir()
    shutil.copy(CONFIG / "systemd/ollama.conf", tmp_path / "ollama.service.d")

    # An unknown key is only a warning, so no word about these files may appear.
    verdict = run(["sh", "-c", 'systemd-analyze verify "$@" 2>&1', "sh", unit, tmp_path / "ollama.service"])
    assert "toktach" not in verdict
    assert "ollama" not in verdict
    run(["systemd-analyze", "security", "--offline=true", "--threshold=15", unit])


def test_the_systemd_settings_lead_to_where_ollama_moves():
    settings = CONFIG / "systemd/toktach.toml"
    upstream = urlsplit(tomllib.loads(settings.read_text())["upstream"]).netloc
    assert f"OLLAMA_HOST={upstream}\n" in (CONFIG / "systemd/ollama.conf").read_text()
    assert "127.0.0.1:11434" in run([binary(), "check"], env={"TOKTACH_CONFIG": str(settings)})


def test_actionlint_accepts_the_release_workflow():
    install.apt("shellcheck")
    run([install.conda("actionlint=1.7.12") / "actionlint", REPOSITORY / ".github/workflows/release.yml"])


def test_the_image_and_the_release_use_the_crates_version_of_rust():
    version = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["package"]["rust-version"]
    assert f"rust:{version}-" in (REPOSITORY / "Dockerfile").read_text()
    assert f'RUSTUP_TOOLCHAIN: "{version}"' in (REPOSITORY / ".github/workflows/release.yml").read_text()


def test_the_images_build_context_holds_every_target_and_embedded_file(tmp_path):
    """The image itself is built only by check_artifacts.py."""
    for pattern in re.findall(r"(?m)^!(.+)$", (REPOSITORY / ".dockerignore").read_text()):
        for path in REPOSITORY.glob(pattern):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, tmp_path / path.name)
    (package,) = json.loads(run(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=tmp_path))["packages"]
    assert all(Path(target["src_path"]).exists() for target in package["targets"])
    for source in tmp_path.glob("src/**/*.rs"):
        outside_tests = source.read_text().partition("#[cfg(test)]\nmod tests {")[0]
        for name in re.findall(r'include_(?:str|bytes)!\(\s*"(.+?)"', outside_tests):
            assert source.stem == "tests" or (source.parent / name).exists()


def test_dependencies_have_permissive_licences_and_no_unexplained_duplicates():
    install.download(["cargo", "fetch", "--locked"], cwd=REPOSITORY)
    deny = install.conda("cargo-deny=0.19.0") / "cargo-deny"
    run([deny, "--locked", "--offline", "check", "licenses", "bans", "sources"], cwd=REPOSITORY)
