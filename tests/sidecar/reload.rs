//! Settings that change while the sidecar runs.

use std::fs;
use std::path::Path;

use crate::peers::{DONE, Engine, STREAM_HEADERS, chunk};
use crate::support::{Sidecar, Signal, wait_for};

const SPEED_TARGET: &str = "toktach_slo_output_speed_target_tokens_per_second";
const RELOADED: &str = "toktach_config_last_reload_successful";

fn reading(file: &Path, engine: &Engine) -> Sidecar {
    engine.sidecar(&["--tokenizer=none", "--config", file.to_str().unwrap()])
}

#[test]
fn a_changed_file_takes_effect_and_a_bad_one_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("toktach.toml");
    let replace = |text: &str| {
        fs::write(folder.path().join("new"), text).unwrap();
        fs::rename(folder.path().join("new"), &file).unwrap();
    };
    replace("log_level = 'info'");
    let engine = Engine::start();
    let sidecar = reading(&file, &engine);
    let mut open = engine.chat(&sidecar, "before", "tea");
    open.head(STREAM_HEADERS);

    replace(
        "slo_output_speed = 55\nmax_models = 9\nmodels = ['short']\n[aliases]\n'org/long-*' = 'short'",
    );
    sidecar.wait_for_metric(SPEED_TARGET, &[], 55.0);
    sidecar.wait_for_log("setting=\"max_models\"");
    engine.chat(&sidecar, "org/long-7b", "tea").answer("tea");
    engine.chat(&sidecar, "unlisted", "tea").answer("tea");
    sidecar.wait_for_requests(&["model=\"short\""], 1);
    sidecar.wait_for_requests(&["model=\"__other__\""], 1);

    replace("slo_output_speed = 66\nslo_tft = '1s'");
    sidecar.wait_for_metric(RELOADED, &[], 0.0);
    assert_eq!(sidecar.metric(SPEED_TARGET, &[]), 55.0);
    sidecar.wait_for_log("did you mean `slo_ttft`");

    replace("measure = false\nlog_level = 'error'");
    sidecar.signal(Signal::HUP);
    sidecar.wait_for_metric("toktach_measurement_enabled", &[], 0.0);
    sidecar.wait_for_metric(RELOADED, &[], 1.0);
    engine.chat(&sidecar, "unmeasured", "tea").answer("tea");

    let body = chunk("tea") + DONE;
    assert_eq!(open.finish(body.as_bytes()), body.as_bytes());
    sidecar.wait_for_metric("toktach_requests_total", &[], 3.0);
    assert_eq!(
        sidecar.metric("toktach_requests_total", &["model=\"unmeasured\""]),
        0.0
    );
    assert_eq!(sidecar.log().matches("configuration reloaded").count(), 1);
}

#[test]
fn the_request_log_can_be_turned_on_moved_and_turned_off() {
    let folder = tempfile::tempdir().unwrap();
    let (file, engine) = (folder.path().join("toktach.toml"), Engine::start());
    fs::write(&file, "").unwrap();
    let mut sidecar = reading(&file, &engine);
    let reloads = || sidecar.log().matches("reloaded").count();
    for (model, settings) in [
        ("before", ""),
        ("first", "request_log = 'a.log'"),
        ("refused", "request_log = 'no/such/folder'"),
        ("moved", "request_log = 'b.log'"),
        ("after", "request_log = false"),
    ] {
        let (before, served) = (reloads(), sidecar.metric("toktach_requests_total", &[]));
        fs::write(&file, format!("# {model}\n{settings}")).unwrap();
        wait_for("a reload", || (reloads() > before).then_some(()));
        assert_eq!(sidecar.metric(RELOADED, &[]) == 0.0, model == "refused");
        engine.chat(&sidecar, model, "tea").answer("tea");
        sidecar.wait_for_metric("toktach_requests_total", &[], served + 1.0);
    }
    sidecar.stop();
    for (name, expected) in [("a.log", &["first", "refused"][..]), ("b.log", &["moved"])] {
        let text = fs::read_to_string(folder.path().join(name)).unwrap();
        let model = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["model"].take();
        assert_eq!(text.lines().map(model).collect::<Vec<_>>(), expected);
    }
    assert!(!sidecar.log().contains("next start"));
}

#[test]
fn sighup_reloads_a_file_that_has_not_changed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let sidecar = reading(file.path(), &Engine::start());
    sidecar.signal(Signal::HUP);
    sidecar.wait_for_log("configuration reloaded");
}

#[test]
fn a_read_of_the_file_that_hangs_does_not_hold_up_the_exit() {
    let folder = tempfile::tempdir().unwrap();
    let [file, pipe] = ["toktach.toml", "pipe"].map(|name| folder.path().join(name));
    fs::write(&file, "tokenizer = 'none'").unwrap();
    let engine = Engine::start();
    let mut sidecar = engine.sidecar(&["--config", file.to_str().unwrap()]);
    let made = std::process::Command::new("mkfifo").arg(&pipe).status();
    assert!(made.unwrap().success());
    fs::rename(pipe, &file).unwrap();
    // This returns once the sidecar has begun to read.
    let _silent = fs::File::create(&file).unwrap();
    sidecar.stop();
}
