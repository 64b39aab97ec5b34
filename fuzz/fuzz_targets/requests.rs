//! Any request body. The reply has no usage, so the prompt is counted too.

#![no_main]

use std::time::Duration;

use toktach_fuzz::{PATHS, observe, pick};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [route, form, body @ ..] = input else {
        return;
    };
    let reply = &br#"{"choices":[{"text":"tea"}]}"#[..];
    let in_reads_of = |size| {
        observe(
            pick(&PATHS, *route),
            body.chunks(size),
            &[],
            [reply],
            Duration::from_millis(1),
        )
    };
    assert_eq!(in_reads_of(usize::MAX), in_reads_of(usize::from(*form) + 1));
});
