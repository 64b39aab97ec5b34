//! Any messages in any API, a line each, spread over time so that speeds are worked out.

#![no_main]

use std::time::Duration;

use toktach_fuzz::{PATHS, observe, pick};

const REQUESTS: [&[u8]; 3] = [
    br#"{"stream":true}"#,
    br#"{"n":2}"#,
    br#"{"prompt":["a","b"]}"#,
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [route, form, body @ ..] = input else {
        return;
    };
    let lines: Vec<_> = body.split_inclusive(|&byte| byte == b'\n').collect();
    // A reply needs 16 tokens for a speed, which repeating its start gives cheaply.
    let start = lines
        .iter()
        .take(4)
        .cycle()
        .take(usize::from(form >> 4) * 8);
    let headers = [(
        "content-type",
        pick(&["text/event-stream", "application/json"], *form),
    )];
    observe(
        pick(&PATHS, *route),
        [pick(&REQUESTS, *form)],
        &headers,
        start.chain(&lines).copied(),
        Duration::from_millis(1),
    );
});
