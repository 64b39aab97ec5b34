//! Figures move while a stream is open.

use crate::peers::{DONE, Engine, STREAM_HEADERS, chunk, request};
use crate::support::{Ran, toktach};

#[test]
fn a_stream_shows_while_it_waits_decodes_and_hangs() {
    let engine = Engine::start();
    let sidecar = engine.sidecar(&["--stall-after=50ms", "--stall-waiting-after=50ms"]);
    let waiting = ["model=\"m\"", "phase=\"waiting\""];
    let decoding = ["model=\"m\"", "phase=\"decoding\""];
    let first_tokens = || sidecar.metric("toktach_time_to_first_token_seconds_count", &[]);

    let mut call = engine.chat(&sidecar, "m", "Name a drink.");
    call.head(STREAM_HEADERS);
    call.send("data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n");
    sidecar.wait_for_metric("toktach_stalled_streams", &waiting, 1.0);
    assert_eq!(first_tokens(), 0.0);

    call.send(chunk(" tea").repeat(60));
    sidecar.wait_for_metric("toktach_streamed_tokens_total", &[], 60.0);
    sidecar.wait_for_metric("toktach_stalled_streams", &decoding, 1.0);
    assert_eq!(first_tokens(), 1.0);
    assert_eq!(sidecar.metric("toktach_output_tokens_total", &[]), 0.0);

    call.finish((chunk(" tea").repeat(60) + DONE).as_bytes());
    sidecar.wait_for_requests(&["api=\"openai_chat\"", "outcome=\"ok\""], 1);
    let by_tokenizer = |name| sidecar.metric(name, &["count_source=\"tokenizer\""]);
    assert_eq!(by_tokenizer("toktach_output_tokens_total"), 120.0);
    assert_eq!(by_tokenizer("toktach_input_tokens_total"), 4.0);
    assert_eq!(sidecar.metric("toktach_requests_in_flight", &[]), 0.0);
    assert_eq!(sidecar.metric("toktach_stalled_streams", &[]), 0.0);
}

#[test]
fn only_inference_is_counted() {
    let engine = Engine::start();
    let sidecar = engine.sidecar(&["--routes", "/invocations=openai_chat"]);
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
    sidecar.wait_for_requests(&["outcome=\"ok\""], 1);
    assert_eq!(sidecar.metric("toktach_streamed_tokens_total", &[]), 1.0);
}

#[test]
fn the_health_command_follows_the_sidecar() {
    let sidecar = Engine::start().sidecar(&["--tokenizer", "none"]);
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
