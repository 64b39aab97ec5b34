//! Requests that are compressed, or that cannot be read.

use serde_json::{Value, json};
use toktach::observe::{CountSource, Outcome, Skip};

use crate::exchange::{ENCODINGS, Exchange, counted, stream_of, usage};

/// Forty tokens at 50 a second, in reply to a prompt of this many.
fn chat(prompt_tokens: usize, usage: Value) -> Exchange {
    let mut exchange = stream_of(40, " tea", 20.0).finish("length", usage);
    let messages = json!([{"role": "user", "content": " tea".repeat(prompt_tokens)}]);
    exchange.request = json!({"messages": messages, "model": "m", "stream": true})
        .to_string()
        .into();
    exchange
}

fn labelled(mut exchange: Exchange, encoding: &str) -> Exchange {
    exchange
        .request_headers
        .insert("content-encoding", encoding.parse().unwrap());
    exchange
}

fn compressed(mut exchange: Exchange, encoding: &str) -> Exchange {
    let wire = Exchange::chat()
        .read(0.0, exchange.request)
        .compressed(encoding);
    exchange.request = wire
        .reads
        .into_iter()
        .flat_map(|(_, bytes)| bytes)
        .collect();
    labelled(exchange, encoding.trim_start_matches("raw "))
}

#[test]
fn a_compressed_request_has_the_size_and_count_of_the_plain_one() {
    let plain = chat(8_000, Value::Null);
    let figures = plain.figures();
    assert_eq!(figures.request.estimated_prompt_tokens / 100, 80);
    assert_eq!(figures.input, counted(8_000, CountSource::Tokenizer));
    for encoding in ENCODINGS {
        let exchange = compressed(plain.clone(), encoding);
        assert!(exchange.request.len() < 1_000, "{encoding}");
        assert_eq!(exchange.figures(), figures, "{encoding}");
        assert_eq!(exchange.resplit(|| 1).figures(), figures, "{encoding}");
    }
    for name in ["GZIP", "x-gzip", "identity, gzip"] {
        let exchange = labelled(compressed(plain.clone(), "gzip"), name);
        assert_eq!(exchange.figures(), figures, "{name}");
    }
}

#[test]
fn a_plain_request_is_read_whatever_its_encoding_is_called() {
    let plain = chat(8_000, usage(40));
    plain.assert_speed(50.0);
    for name in ["UTF-8", "gzip", "br"] {
        assert_eq!(
            labelled(plain.clone(), name).figures(),
            plain.figures(),
            "{name}"
        );
    }
}

#[test]
fn a_request_of_unknown_size_is_timed_in_no_band_and_says_why() {
    let gzip = compressed(chat(8_000, usage(40)), "gzip");
    let mut unlabelled = gzip.clone();
    unlabelled.request_headers.clear();
    let mut unread = vec![
        (unlabelled, Skip::Unreadable),
        (labelled(gzip.clone(), "snappy"), Skip::Unreadable),
        (labelled(gzip.clone(), "zstd"), Skip::Unreadable),
        (
            labelled(compressed(gzip, "br"), "gzip, br"),
            Skip::Unreadable,
        ),
    ];
    let bomb = chat(1 << 20, usage(40));
    unread.extend(ENCODINGS.map(|encoding| (compressed(bomb.clone(), encoding), Skip::TooLarge)));
    for (exchange, reason) in unread {
        let figures = exchange.figures();
        assert_eq!(
            (figures.outcome, figures.time_to_first_token, figures.skips),
            (Outcome::Ok, None, vec![reason]),
            "{:?}",
            exchange.request_headers
        );
        assert_eq!(figures.output.map(|count| count.tokens), Some(40));
    }
}
