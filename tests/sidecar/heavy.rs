//! Input that is costly to observe passes through whole, in bounded memory.

use std::io::{Read, Write};

use crate::peers::{Engine, STREAM_HEADERS};
use crate::support::Sidecar;

const MEGABYTE: usize = 1 << 20;

/// Linux keeps a process's peak; elsewhere only the figures of the test are checked.
fn assert_peak_memory_under_200_mib(_sidecar: &Sidecar) {
    #[cfg(target_os = "linux")]
    {
        let status = std::fs::read_to_string(format!("/proc/{}/status", _sidecar.pid())).unwrap();
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap();
        let kibibytes: usize = peak.trim_end_matches("kB").trim().parse().unwrap();
        println!("peak memory: {} MiB", kibibytes >> 10);
        assert!(kibibytes < 200 << 10);
    }
}

#[test]
fn texts_that_are_slow_to_tokenize_pass_and_hold_up_no_other_stream() {
    let engine = Engine::start();
    let sidecar = engine.sidecar(&["--threads", "1"]);
    let texts = [
        " ".repeat(MEGABYTE),
        "a".repeat(MEGABYTE),
        "<|endoftext|>".repeat(MEGABYTE / 13),
    ];
    let calls = texts
        .each_ref()
        .map(|text| engine.chat(&sidecar, "heavy", text));
    let light = engine.chat(&sidecar, "light", "tea");
    std::iter::zip(calls, &texts).for_each(|(call, text)| call.answer(text));

    // The one thread that forwards is free while six megabytes are still being counted.
    light.answer("tea");
    sidecar.wait_for_requests(&["model=\"light\"", "outcome=\"ok\""], 1);
    assert!(sidecar.metric("toktach_requests_total", &["model=\"heavy\""]) < 3.0);

    sidecar.wait_for_requests(&["model=\"heavy\"", "outcome=\"ok\""], 3);
    let tokens = ["toktach_input_tokens_total", "toktach_output_tokens_total"]
        .map(|name| sidecar.metric(name, &["model=\"heavy\""]));
    assert!(
        tokens[0] == tokens[1] && tokens[0] > 500_000.0,
        "{tokens:?}"
    );
}

#[test]
fn an_event_that_never_ends_passes_in_bounded_memory() {
    let engine = Engine::start();
    let sidecar = engine.sidecar(&[]);
    let mut call = engine.chat(&sidecar, "m", "tea");
    call.head(STREAM_HEADERS);
    call.send("data: {\"choices\":[{\"delta\":{\"content\":\"");
    let (mut client, mut upstream) = (call.client, call.engine);
    std::thread::spawn(move || {
        (0..200).for_each(|_| upstream.write_all(&vec![b'~'; MEGABYTE]).unwrap())
    });

    let mut head = Vec::new();
    (&mut client).take(1024).read_to_end(&mut head).unwrap();
    let rest = std::io::copy(&mut client, &mut std::io::sink()).unwrap() as usize;
    assert_eq!(
        head.iter().filter(|&&byte| byte == b'~').count() + rest,
        200 * MEGABYTE
    );
    sidecar.wait_for_skips("too_large", 1);
    assert_peak_memory_under_200_mib(&sidecar);
}

#[test]
fn a_gzip_bomb_passes_in_bounded_memory() {
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    member.write_all(&vec![b'a'; 4 * MEGABYTE]).unwrap();
    let two_gigabytes = member.finish().unwrap().repeat(512);

    let engine = Engine::start();
    let sidecar = engine.sidecar(&[]);
    let mut call = engine.chat(&sidecar, "m", "tea");
    call.head(&format!("{STREAM_HEADERS}Content-Encoding: gzip\r\n"));
    assert!(call.finish(&two_gigabytes) == two_gigabytes);
    sidecar.wait_for_skips("too_large", 1);
    assert_peak_memory_under_200_mib(&sidecar);
}
