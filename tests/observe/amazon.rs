//! Amazon's binary event stream, and the APIs of Bedrock and SageMaker that come in it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use toktach::observe::{Api, CountSource, Limits, Outcome, Rules, Skip};
use toktach::tokenize::Tokenizers;

use crate::exchange::{Exchange, assert_near, stream_of, usage};
use crate::routes::{assert_measured, assert_tool_time_is_not_decoding, paced};

const CONVERSE: &str = "/model/us.amazon.nova-pro-v1%3A0/converse-stream";
const INVOKE: &str = "/model/m/invoke-with-response-stream";
const METRICS: &str = "amazon-bedrock-invocationMetrics";

fn message(headers: &[u8], payload: &[u8]) -> Vec<u8> {
    let checked = |mut bytes: Vec<u8>| {
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        bytes.extend(crc.sum().to_be_bytes());
        bytes
    };
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let prelude = checked(lengths.map(|length| (length as u32).to_be_bytes()).concat());
    checked([&prelude, headers, payload].concat())
}

fn header(name: &str, value: &str) -> Vec<u8> {
    [
        &[name.len() as u8],
        name.as_bytes(),
        &[7, 0, value.len() as u8],
        value.as_bytes(),
    ]
    .concat()
}

fn event(kind: &str, payload: impl ToString) -> Vec<u8> {
    let headers = [
        header(":event-type", kind),
        header(":message-type", "event"),
    ];
    message(&headers.concat(), payload.to_string().as_bytes())
}

fn chunk(json: Value) -> Vec<u8> {
    event(
        "chunk",
        json!({"bytes": BASE64_STANDARD.encode(json.to_string()), "p": "abcdefghijk"}),
    )
}

fn block(index: u64, delta: Value) -> Vec<u8> {
    event(
        "contentBlockDelta",
        json!({"contentBlockIndex": index, "delta": delta, "p": "abcdefghijklmnopqrstuvw"}),
    )
}

fn stream(path: &str) -> Exchange {
    let request = json!({"messages": [{"role": "user", "content": [{"text": "Name a drink."}]}]});
    Exchange::new(path, request, "application/vnd.amazon.eventstream")
}

/// Forty tokens from 0.1 s to 0.88 s.
fn converse() -> Exchange {
    let begun = stream(CONVERSE).read(
        10.0,
        event("messageStart", json!({"role": "assistant", "p": "abc"})),
    );
    paced(begun, 100.0, |_| block(0, json!({"text": " tea"})))
}

fn stop(exchange: Exchange, at: f64, output: u64) -> Exchange {
    let usage = json!({"inputTokens": 2, "cacheReadInputTokens": 4, "cacheWriteInputTokens": 3, "outputTokens": output});
    exchange
        .read(
            at,
            event("contentBlockStop", json!({"contentBlockIndex": 0})),
        )
        .read(
            at,
            event("messageStop", json!({"stopReason": "max_tokens"})),
        )
        .read(
            at,
            event(
                "metadata",
                json!({"usage": usage, "metrics": {"latencyMs": 880}}),
            ),
        )
}

#[test]
fn converse_is_measured_with_the_cache_in_its_input() {
    let exchange = stop(converse(), 880.0, 40);
    assert_measured(&exchange, Api::BedrockConverse);
    let figures = exchange.figures();
    assert_eq!(
        figures.request.model.as_deref(),
        Some("us.amazon.nova-pro-v1:0")
    );
    assert_eq!(figures.cached_input_tokens, Some(4));
    assert_measured(&exchange.compressed("gzip"), Api::BedrockConverse);
}

#[test]
fn converse_counts_reasoning_and_calls_but_no_signature_citation_or_image() {
    let bulk = "QUJD".repeat(500);
    let start =
        json!({"contentBlockIndex": 2, "start": {"toolUse": {"toolUseId": "t", "name": "brew"}}});
    let exchange = stream(CONVERSE)
        .read(
            100.0,
            block(0, json!({"reasoningContent": {"text": "hot"}})),
        )
        .read(
            120.0,
            block(0, json!({"reasoningContent": {"signature": bulk}})),
        )
        .read(140.0, block(1, json!({"text": " tea"})))
        .read(
            160.0,
            block(
                1,
                json!({"citation": {"sourceContent": [{"text": "green tea"}]}}),
            ),
        )
        .read(
            180.0,
            block(1, json!({"image": {"source": {"bytes": bulk}}})),
        )
        .read(200.0, event("contentBlockStart", start))
        .read(220.0, block(2, json!({"toolUse": {"input": "{}"}})));
    let observed = stop(exchange, 220.0, 4).observe();
    let outputs: Vec<_> = observed
        .outputs
        .iter()
        .map(|(at, output)| (*at, output.tokens))
        .collect();
    assert_eq!(outputs, [(100.0, 1), (140.0, 1), (200.0, 1), (220.0, 1)]);
    assert_near(
        observed
            .figures
            .time_to_first_answer
            .map(|time| time.as_secs_f64()),
        0.14,
    );
}

#[test]
fn a_tool_that_bedrock_runs_is_not_decoding() {
    let call = json!({"toolUseId": "t", "name": "search", "type": "server_tool_use"});
    let result = json!({"toolResult": {"toolUseId": "t", "status": "success"}});
    let exchange = converse()
        .read(
            900.0,
            event(
                "contentBlockStart",
                json!({"contentBlockIndex": 1, "start": {"toolUse": call}}),
            ),
        )
        .read(920.0, block(1, json!({"toolUse": {"input": "{}"}})))
        .read(
            920.0,
            event("contentBlockStop", json!({"contentBlockIndex": 1})),
        )
        .read(
            2400.0,
            event(
                "contentBlockStart",
                json!({"contentBlockIndex": 2, "start": result}),
            ),
        )
        .read(
            2400.0,
            block(2, json!({"toolResult": [{"text": " found".repeat(300)}]})),
        );
    let exchange = paced(exchange, 2420.0, |_| block(3, json!({"text": " tea"})));
    assert_tool_time_is_not_decoding(&stop(exchange, 3200.0, 82), 82);
}

#[test]
fn invoke_is_measured_in_the_format_of_each_maker() {
    let tea = " tea";
    let formats = [
        (
            json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": tea}}),
            json!({"type": "message_stop"}),
        ),
        (
            json!({"type": "completion", "completion": tea, "stop_reason": null}),
            json!({"type": "completion", "completion": "", "stop_reason": "max_tokens"}),
        ),
        (
            json!({"contentBlockDelta": {"delta": {"text": tea}, "contentBlockIndex": 0}}),
            json!({"metadata": {"usage": {"inputTokens": 9, "outputTokens": 40}}}),
        ),
        (
            json!({"generation": tea, "stop_reason": null}),
            json!({"generation": "", "stop_reason": "length"}),
        ),
        (
            json!({"outputs": [{"text": tea, "stop_reason": null}]}),
            json!({"outputs": [{"text": "", "stop_reason": "length"}]}),
        ),
        (
            json!({"choices": [{"index": 0, "message": {"content": tea}}]}),
            json!({"choices": [{"index": 0, "message": {"content": ""}, "stop_reason": "length"}]}),
        ),
        (
            json!({"choices": [{"text": tea, "stop_reason": null}]}),
            json!({"choices": [{"text": "", "stop_reason": "length"}]}),
        ),
        (
            json!({"choices": [{"index": 0, "delta": {"content": tea}}]}),
            json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "length"}]}),
        ),
        (
            json!({"outputText": tea, "index": 0, "completionReason": null}),
            json!({"outputText": "", "index": 0, "completionReason": "LENGTH"}),
        ),
        (
            json!({"event_type": "text-generation", "text": tea}),
            json!({"event_type": "stream-end", "finish_reason": "MAX_TOKENS", "response": {"text": tea.repeat(40)}}),
        ),
    ];
    for (token, mut last) in formats {
        println!("{token}");
        let tokens = paced(stream(INVOKE), 100.0, |_| chunk(token.clone()));
        assert_eq!(tokens.figures().outcome, Outcome::Truncated);
        last[METRICS] =
            json!({"inputTokenCount": 5, "cacheReadInputTokenCount": 4, "outputTokenCount": 40});
        assert_measured(&tokens.read(880.0, chunk(last)), Api::BedrockInvoke);
    }
}

#[test]
fn claudes_count_of_its_cache_outlasts_metrics_that_lack_it() {
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 1995, "output_tokens": 1});
    let exchange = stream(INVOKE)
        .read(10.0, chunk(json!({"type": "message_start", "message": {"usage": usage}})))
        .read(20.0, chunk(json!({"type": "message_stop", METRICS: {"inputTokenCount": 5, "outputTokenCount": 2}})));
    assert_eq!(exchange.counts(), (2000, 2));
}

#[test]
fn a_whole_reply_of_invoke_is_counted_by_its_headers() {
    for (model, reply, api, output) in [
        (
            "mistral.mistral-7b",
            json!({"outputs": [{"text": "Tea", "stop_reason": "stop"}]}),
            Api::BedrockInvoke,
            Some(7),
        ),
        (
            "amazon.titan-embed-text-v2%3A0",
            json!({"embedding": [0.5]}),
            Api::Embeddings,
            None,
        ),
    ] {
        let figures = Exchange::whole(
            &format!("/model/{model}/invoke"),
            json!({"prompt": "a"}),
            reply,
        )
        .header("x-amzn-bedrock-input-token-count", "20")
        .header("x-amzn-bedrock-cache-read-input-token-count", "100")
        .header("x-amzn-bedrock-output-token-count", "7")
        .figures();
        let tokens = [figures.input, figures.output].map(|count| count.map(|count| count.tokens));
        assert_eq!(figures.request.api, api);
        assert_eq!(tokens, [Some(120), output]);
        assert_eq!(figures.skips, vec![]);
    }
}

#[test]
fn a_maker_whose_format_is_unknown_is_counted_as_unreadable() {
    let figures = paced(stream(INVOKE), 100.0, |_| chunk(json!({"words": " tea"}))).figures();
    assert_eq!(figures.output_speed, None);
    assert!(figures.skips.contains(&Skip::Unreadable));
}

#[test]
fn sagemaker_carries_the_engines_stream_cut_anywhere() {
    let chat = stream_of(40, " tea", 20.0).finish("length", usage(40));
    let mut exchange = stream("/endpoints/e/invocations-response-stream");
    for (at, piece) in chat.resplit(|| 37).reads {
        exchange = exchange.read(at, event("PayloadPart", String::from_utf8(piece).unwrap()));
    }
    assert_measured(&exchange, Api::OpenaiChat);
}

#[test]
fn an_exception_fails_the_reply_and_a_cut_truncates_it() {
    let outcome = |last: &[u8]| converse().read(900.0, last).figures().outcome;
    let throttled = [
        header(":exception-type", "throttlingException"),
        header(":message-type", "exception"),
    ];
    assert_eq!(
        outcome(&message(&throttled.concat(), br#"{"message":"Slow down"}"#)),
        Outcome::UpstreamError
    );
    assert_eq!(
        outcome(&message(&header(":message-type", "error"), b"")),
        Outcome::UpstreamError
    );
    let last = event("messageStop", json!({"stopReason": "end_turn"}));
    assert_eq!(outcome(&last), Outcome::Ok);
    for cut in 0..last.len() {
        assert_eq!(outcome(&last[..cut]), Outcome::Truncated, "{cut}");
    }
}

#[test]
fn headers_of_every_type_are_passed_over() {
    let sizes = [
        (0, 0),
        (1, 0),
        (2, 1),
        (3, 2),
        (4, 4),
        (5, 8),
        (6, 2),
        (8, 8),
        (9, 16),
    ];
    let others = sizes.map(|(kind, size)| [vec![1, b'h', kind], vec![0; size]].concat());
    let headers = [others.concat(), header(":message-type", "exception")].concat();
    let figures = converse().read(900.0, message(&headers, b"{}")).figures();
    assert_eq!(figures.outcome, Outcome::UpstreamError);
}

#[test]
fn damage_to_any_byte_costs_the_speed_and_is_counted() {
    let whole = stop(converse(), 880.0, 40);
    let mut damaged: Vec<_> = (0..whole.reads[20].1.len())
        .map(|at| {
            let mut bytes = whole.reads[20].1.clone();
            bytes[at] ^= 0x10;
            bytes
        })
        .collect();
    // These have true checksums.
    damaged.extend([
        message(&[200], b"{}"),
        message(&[1, b'h', 10], b"{}"),
        event("chunk", r#"{"bytes":"?"}"#),
    ]);
    for bytes in damaged {
        let mut exchange = whole.clone();
        exchange.reads[20].1 = bytes;
        let figures = exchange.figures();
        assert_eq!(figures.output_speed, None);
        assert!(figures.skips.contains(&Skip::Unreadable));
        assert_eq!(exchange.resplit(|| 5).figures(), figures);
    }
}

#[test]
fn a_message_past_the_bound_is_passed_over_and_the_rest_is_read() {
    let limits = Limits {
        max_observed_bytes: 2_000,
        ..Limits::default()
    };
    let rules = Rules::custom(
        Tokenizers::single(None),
        CountSource::Engine,
        [].into(),
        limits,
    );
    let huge = converse().read(880.0, block(0, json!({"text": " tea".repeat(1_000)})));
    let exchange = stop(huge, 880.0, 1_040).under(rules);
    let figures = exchange.figures();
    assert_eq!(exchange.counts(), (9, 1_040));
    assert_eq!(&figures.skips[..], &[Skip::TooLarge][..]);
    assert_eq!(exchange.resplit(|| 7).figures(), figures);
}
