//! Any body, of any type and encoding. Where its reads end must not matter.

#![no_main]

use std::time::Duration;

use toktach_fuzz::{PATHS, observe, pick};

const TYPES: [&str; 2] = ["text/event-stream", "application/json"];
const ENCODINGS: [&str; 8] = [
    "identity", "identity", "identity", "identity", "gzip", "deflate", "br", "zstd",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [route, form, body @ ..] = input else {
        return;
    };
    let encoding = pick(&ENCODINGS, form >> 1);
    let headers = [
        ("content-type", pick(&TYPES, *form)),
        ("content-encoding", encoding),
    ];
    let in_reads_of = |size| {
        observe(
            pick(&PATHS, *route),
            [&b"{}"[..]],
            &headers,
            body.chunks(size),
            Duration::ZERO,
        )
    };
    let (whole, split) = (
        in_reads_of(usize::MAX),
        in_reads_of(usize::from(form >> 4) + 1),
    );
    // How much a decoder gives up before it meets corruption depends on its reads.
    if encoding == "identity" {
        assert_eq!(whole, split);
    }
});
