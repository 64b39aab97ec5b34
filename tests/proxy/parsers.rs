//! The relay's parsers alone.

use toktach::proxy::parsers::{Decoder, End, encode};

#[path = "../../fuzz/src/relay.rs"]
mod fuzzed;

fn decode(body: &[u8], read_size: usize) -> (Vec<u8>, Option<End>) {
    let (mut decoder, mut payload) = (Decoder::default(), Vec::new());
    for read in body.to_vec().chunks_mut(read_size) {
        let (length, end) = decoder.decode(read);
        payload.extend(&read[..length]);
        if end.is_some() {
            return (payload, end);
        }
    }
    (payload, None)
}

#[test]
fn a_body_reads_the_same_wherever_reads_end() {
    let body = b"3\r\n0\r\n\r\n00A ;x=\"y\"\r\n0123456789\r\n0\r\nA: 1\r\na:2 \r\n\r\n";
    for size in 1..=body.len() {
        let end = Some(End::Clean { surplus: false });
        assert_eq!(decode(body, size), (b"0\r\n0123456789".to_vec(), end));
        assert_eq!(decode(&body[..size - 1], 7).1, None);
    }
    assert_eq!(
        decode(b"0\r\n\r\nx", 9).1,
        Some(End::Clean { surplus: true })
    );
}

#[test]
fn a_malformed_body_keeps_the_payload_before_the_fault() {
    let endless = ["1;", &"x".repeat(16 << 10)].concat();
    let many_trailers = ["0\r\n", &"a: b\r\n".repeat(16 << 10)].concat();
    for fault in [
        "\r\n",
        "+1\r\n",
        " 1\r\n",
        "0x1\r\n",
        "1 1\r\n",
        "1\n",
        "10000000000000000\r\n",
        "0\r\n\n",
        "0\r\nno colon\r\n\r\n",
        "0\r\nbad name: 1\r\n\r\n",
        &endless,
        &many_trailers,
    ] {
        for size in [1, 2, 5, usize::MAX] {
            let decoded = decode(format!("2\r\nok\r\n{fault}").as_bytes(), size);
            assert_eq!(decoded, (b"ok".to_vec(), Some(End::Malformed)), "{fault:?}");
        }
    }
    assert_eq!(
        decode(b"1\r\nab\r\n", 9),
        (b"a".to_vec(), Some(End::Malformed))
    );
}

#[test]
fn damaged_messages_keep_what_the_fuzzer_checks() {
    let mut rng = fastrand::Rng::with_seed(1);
    for whole in [
        "2\r\nab\r\n1;e\r\nc\r\n0\r\nt: v\r\n\r\n",
        "POST /a?b HTTP/1.1\r\nHost: a\r\nX-a: 1\r\nx-A: 2\r\nContent-Length: 2, 02\r\n\r\n",
        "HTTP/1.1 200 OK\r\nX-a: 1\r\nx-A: 2\r\nContent-Length: 2, 02\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
    ] {
        for _ in 0..20_000 {
            let mut bytes = whole.as_bytes().to_vec();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..bytes.len());
                bytes[at] = rng.choice(*b"\r\n01f;:, \xff").unwrap();
            }
            fuzzed::check(&bytes, rng.usize(1..5));
        }
    }
}

#[test]
fn a_chunk_is_encoded_with_its_size_and_an_empty_one_not_at_all() {
    let encoded = |payload: &str, ends| {
        let mut out = Vec::new();
        encode(payload.as_bytes(), ends, &mut out);
        String::from_utf8(out).unwrap()
    };
    for length in [1, 15, 16, 255, 256, 293, 65_536] {
        let payload = "x".repeat(length);
        assert_eq!(
            encoded(&payload, false),
            format!("{length:X}\r\n{payload}\r\n")
        );
    }
    assert_eq!(encoded("", false), "");
    assert_eq!(encoded("a", true), "1\r\na\r\n0\r\n\r\n");
}
