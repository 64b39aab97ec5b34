//! Streams whose whole shape is that of one public bug report or document, which each test names.

use serde_json::{Value, json};
use toktach::observe::Outcome;

use crate::exchange::{assert_near, usage};
use crate::wire::{CHAT, words};

/// microsoft/foundry-local#263
#[test]
fn a_token_in_both_delta_and_message_under_a_rising_index_counts_once() {
    let chunk = |(index, word): (usize, String)| {
        let text = json!({"role": "assistant", "content": word, "tool_calls": []});
        let choice = json!({"index": index, "delta": text, "message": text, "finish_reason": null});
        json!({"choices": [choice], "usage": null, "error": null, "IsDelta": false})
    };
    let exchange = CHAT.start().paced(words(30).enumerate().map(chunk));
    let observed = exchange.finish("stop", Value::Null).observe();
    let figures = &observed.figures;
    assert_eq!((figures.outcome, figures.request.choices), (Outcome::Ok, 1));
    assert_eq!(observed.live_tokens(), 30);
    assert_near(figures.output_speed, 50.0);
}

/// DashScope puts the error's words where the model's would be.
#[test]
fn the_text_of_a_chunk_that_finishes_with_an_error_is_not_output() {
    let error = json!({"choices": [{"delta": {"content": "Throttling: too many tokens"}, "finish_reason": "error_finish"}]});
    for tokens in [0, 20] {
        let exchange = CHAT.sent(tokens);
        let observed = exchange.after(500.0, error.clone()).observe();
        assert_eq!(observed.figures.outcome, Outcome::UpstreamError);
        assert_eq!(observed.live_tokens(), tokens as u64);
        assert_eq!(observed.first_output_at.is_some(), tokens > 0);
    }
}

/// DeepSeek's API reference
#[test]
fn a_reply_that_ends_for_want_of_resources_has_failed() {
    let exchange = CHAT.sent(20);
    let ended = exchange.finish("insufficient_system_resource", usage(20));
    assert_eq!(ended.figures().outcome, Outcome::UpstreamError);
}
