//! Figures move while a stream is open.

use crate::peers::{DONE, Engine, STREAM_HEADERS, chunk, request};
use crate::support::{Ran, Sidecar, toktach};

#[test]
fn a_stream_shows_while_it_waits_decodes_and_hangs() {
    let engine = Engine::start();
    let sidecar = Sidecar::start(&[
        "--upstream",
        &engine.url(),
        "--stall-after",
        "50ms",
        "--stall-waiting-after",
        "50ms",
    ]);
    let (waiting, decoding) = (
        ["model=\"m\"", "phase=\"waiting\""],
        ["model=\"m\"", "phase=\"decoding\""],
    );

    let mut call = engine.chat(&sidecar, "m", "Name a drink.");
    call.head(STREAM_HEADERS);
    call.send("data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n");
    sidecar.wait_for_metric("toktach_stalled_streams", &waiting, 1.0);
    assert_eq!(
        sidecar.metric("toktach_time_to_first_token_seconds_count", &[]),
        0.0
    );

    call.send(chunk(" tea").repeat(60));
    sidecar.wait_for_metric("toktach_streamed_tokens_total", &[], 60.0);
    sidecar.wait_for_metric("toktach_stalled_streams", &decoding, 1.0);
    assert_eq!(
        sidecar.metric("toktach_time_to_first_token_seconds_count", &[]),
        1.0
    );
    assert_eq!(sidecar.metric("toktach_output_tokens_total", &[]), 0.0);

    call.finish((chunk(" tea").repeat(60) + DONE).as_bytes());
    sidecar.wait_for_metric(
        "toktach_requests_total",
        &["api=\"openai_chat\"", "outcome=\"ok\""],
        1.0,
    );
    assert_eq!(
        sidecar.metric(
            "toktach_output_tokens_total",
            &["count_source=\"tokenizer\""]
        ),
        120.0
    );
    assert_eq!(
        sidecar.metric(
            "toktach_input_tokens_total",
            &["count_source=\"tokenizer\""]
        ),
        4.0
    );
    assert_eq!(
        sidecar.metric("toktach_requests_in_flight", &[])
            + sidecar.metric("toktach_stalled_streams", &[]),
        0.0
    );
}

#[test]
fn only_inference_is_counted() {
    let engine = Engine::start();
    let sidecar = Sidecar::start(&[
        "--upstream",
        &engine.url(),
        "--routes",
        "/invocations=openai_chat",
    ]);
    for target in [
        "GET /v1/chat/completions",
        "POST /api/pull",
        "POST /",
        "POST /invocations",
    ] {
        engine
            .call(&sidecar, target, "", &request("m", "tea"))
            .answer("tea");
    }
    sidecar.wait_for_metric("toktach_requests_total", &["outcome=\"ok\""], 1.0);
    assert_eq!(sidecar.metric("toktach_streamed_tokens_total", &[]), 1.0);
}

#[test]
fn the_health_command_follows_the_sidecar() {
    let sidecar = Sidecar::start(&["--upstream", &Engine::start().url(), "--tokenizer", "none"]);
    let address = sidecar.admin.to_string();
    let mut health = toktach();
    health
        .args(["health", "--ready"])
        .env("TOKTACH_ADMIN_LISTEN", &address);
    let mut healthy = || Ran::of(&mut health).code == 0;
    assert!(healthy());
    drop(sidecar);
    assert!(!healthy());
}
