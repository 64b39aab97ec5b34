//! `toktach demo`, as a newcomer runs it.

use std::process::Stdio;

use crate::support::{AssertText, Ran, Sidecar, ask, toktach, wait_for};

/// Runs the demo to its end.
fn run(flags: &[&str]) -> Ran {
    let any_ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"];
    Ran::of(toktach().arg("demo").args(flags).args(any_ports))
}

fn start(arguments: &[&str]) -> Sidecar {
    Sidecar::spawn(toktach().args(arguments).stdout(Stdio::null()))
}

/// The status and body of the reply.
fn post(demo: &Sidecar, path: &str, body: &str) -> (u16, String) {
    let head = format!("POST {path} HTTP/1.0\r\nHost: localhost\r\nContent-Length");
    ask(demo.proxy, &format!("{head}: {}\r\n\r\n{body}", body.len()))
}

#[test]
fn it_says_what_is_simulated_and_where_to_look_then_ends_by_itself() {
    let ran = run(&["--duration", "5s"]);
    ran.exited(0);
    for expected in [
        "are simulated",
        "/metrics",
        "curl -N http://127.0.0.1:",
        " tok/s",
    ] {
        ran.out.assert_contains(expected);
    }
}

#[test]
fn a_request_log_on_standard_output_has_it_to_itself() {
    let printed = run(&["--duration", "3", "--request-log", "-"]).out;
    assert!(
        printed.lines().count() > 0 && printed.lines().all(|line| line.starts_with('{')),
        "{printed}"
    );
}

#[test]
fn its_traffic_shows_what_can_go_wrong() {
    let demo = start(&["demo", "--stall-after", "1s"]);
    for (name, label) in [
        ("requests_total", r#"outcome="ok""#),
        ("requests_total", r#"outcome="upstream_error""#),
        ("requests_total", r#"outcome="throttled""#),
        ("requests_total", r#"outcome="rejected""#),
        ("requests_total", r#"outcome="client_abort""#),
        ("stalled_streams", r#"phase="decoding""#),
        ("abandoned_wait_seconds_count", ""),
        ("engine_load_seconds_sum", ""),
        ("cached_input_tokens_total", ""),
        ("reasoning_tokens_total", ""),
        ("decode_tokens_total", ""),
    ] {
        let name = format!("toktach_{name}");
        wait_for(&format!("{name} {label}"), || {
            (demo.metric(&name, &[label]) > 0.0).then_some(())
        });
    }
}

#[test]
fn own_requests_are_answered_and_counted_in_every_dialect() {
    let demo = start(&["demo", "--rate", "0", "--slowdown", "0.1"]);
    let mut sent = 0.0;
    for path in ["/v1/chat/completions", "/v1/completions", "/api/chat"] {
        for model in [
            "sim-chat",
            "sim-reasoner",
            "sim-speculative",
            "a \"quoted\" name",
        ] {
            for stream in [true, false] {
                let body = serde_json::json!({
                    "model": model, "stream": stream, "stream_options": {"include_usage": true},
                    "prompt": "one two three", "messages": [{"role": "user", "content": "one two three"}],
                    "max_tokens": 20,
                });
                assert_eq!(post(&demo, path, &body.to_string()).0, 200);
                sent += 1.0;
            }
        }
    }
    demo.wait_for_metric("toktach_requests_total", &[r#"outcome="ok""#], sent);
    let by_engine = [r#"count_source="engine""#];
    demo.wait_for_metric("toktach_output_tokens_total", &by_engine, sent * 20.0);
    demo.wait_for_metric("toktach_input_tokens_total", &by_engine, sent * 3.0);
    assert_eq!(
        demo.metric("toktach_skipped_measurements_total", &["unreadable"]),
        0.0
    );

    let (status, body) = post(&demo, "/v1/chat/completions", "{");
    assert!(status == 400 && body.contains("not JSON"), "{body}");
}

#[test]
fn a_bad_value_names_its_flag_and_range() {
    for value in ["0", "-1", "NaN", "fast"] {
        let ran = run(&["--slowdown", value]);
        ran.exited(2).assert_contains("--slowdown");
        ran.err.assert_contains("from 0.01 to 100");
    }
}
