//! What the sidecar says about replies that bend the rules.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::peers::{Engine, STREAM_HEADERS, chunk};
use crate::support::{Sidecar, toktach, wait_for};

#[test]
fn the_log_follows_a_request_and_names_an_unknown_field_once_with_no_content() {
    let engine = Engine::start();
    let mut command = toktach();
    command.args(["--upstream", &engine.url()]);
    let mut sidecar = Sidecar::spawn(command.env("RUST_LOG", "toktach=debug"));
    for _ in 0..2 {
        let mut call = engine.chat(&sidecar, "m", "sesame");
        call.head(STREAM_HEADERS);
        let unknown = chunk("sesame").replace("\"content\"", "\"inner_thoughts\"");
        call.finish(format!("{unknown}data: [DONE]\n\n").as_bytes());
    }
    sidecar.wait_for_skips("unknown_field", 2);

    sidecar.stop();
    let log = sidecar.log();
    for line in [
        "watching request=2 route=\"/v1/chat/completions\"",
        "opened request=2 api=\"openai_chat\" streamed=true choices=1",
        "ended request=2 outcome=\"ok\" status=200",
        "skipped request=2 reason=\"unknown_field\"",
        "field=\"inner_thoughts\"",
    ] {
        assert_eq!(log.matches(line).count(), 1, "{line} in {log}");
    }
    assert!(!log.contains("sesame"));
}

#[test]
fn a_logged_time_less_its_duration_is_the_start_though_the_body_stays_open() {
    let (engine, folder) = (Engine::start(), tempfile::tempdir().unwrap());
    let path = folder.path().join("requests.jsonl");
    let log = path.to_str().unwrap();
    let sidecar = engine.sidecar(&["--request-log", log]);
    let before = SystemTime::now();
    let mut call = engine.chat(&sidecar, "m", "Name a drink.");
    let arrived = SystemTime::now();
    call.head(STREAM_HEADERS);
    call.send(chunk("tea") + "data: [DONE]\n\n");
    sidecar.wait_for_metric("toktach_streamed_tokens_total", &[], 1.0);
    let held_open = Duration::from_millis(1100);
    std::thread::sleep(held_open);
    call.finish(b"");

    let line: Value = wait_for("a line", || {
        serde_json::from_slice(&std::fs::read(&path).ok()?).ok()
    });
    let time = toktach::export::request_log::parse_time(line["time"].as_str().unwrap()).unwrap();
    let start = time - Duration::from_secs_f64(line["duration_seconds"].as_f64().unwrap());
    assert!((before..arrived + held_open / 2).contains(&start), "{line}");
}
