//! Streams on routes that toktach does not know, and requests that are compressed.

use std::io::Write;

use serde_json::json;

use crate::peers::{Engine, chunk, request};

#[test]
fn a_stream_on_an_unknown_route_is_counted_and_the_log_says_how_to_add_it() {
    let engine = Engine::start();
    let mut sidecar = engine.sidecar(&[]);
    let answer = |target: &str, content_type: &str| {
        let mut call = engine.call(&sidecar, target, "", &json!({}));
        call.head(&format!("Content-Type: {content_type}\r\n"));
        assert_eq!(
            call.finish(chunk("tea").as_bytes()),
            chunk("tea").as_bytes()
        );
    };
    answer("POST /tokenize", "application/json");
    answer("POST /api/pull", "application/x-ndjson");
    answer("GET /events", "text/event-stream");
    assert_eq!(
        sidecar.metric("toktach_skipped_measurements_total", &[]),
        0.0
    );

    answer("POST /sk-sesame/v3/talk?key=sesame", "text/event-stream");
    answer("POST /v3/talk", "application/x-ndjson");
    // TGI's route, without TGI's body.
    answer("POST /", "text/event-stream; charset=utf-8");
    for letter in 'a'..='t' {
        answer(&format!("POST /{letter}"), "text/event-stream");
    }
    sidecar.wait_for_skips("unknown_route", 23);
    assert_eq!(sidecar.metric("toktach_requests_total", &[]), 0.0);

    sidecar.stop();
    let log = sidecar.log();
    assert_eq!(log.matches("\"/v3/talk\" = \"openai_chat\"").count(), 1);
    assert_eq!(log.matches("[routes]").count(), 8);
    assert!(!log.contains("sesame"));
}

#[test]
fn a_compressed_request_passes_as_it_is_and_is_timed_in_its_true_band() {
    let engine = Engine::start();
    let sidecar = engine.sidecar(&[]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(gzip, "{}", request("m", &" tea".repeat(8_000))).unwrap();
    let (target, headers) = ("POST /v1/chat/completions", "Content-Encoding: gzip\r\n");
    engine
        .call_with(&sidecar, target, headers, &gzip.finish().unwrap())
        .answer("tea");
    let band = ["model=\"m\"", "prompt_size=\"4k-16k\""];
    sidecar.wait_for_metric("toktach_time_to_first_token_seconds_count", &band, 1.0);
    sidecar.wait_for_metric("toktach_input_tokens_total", &[], 8_000.0);
}
