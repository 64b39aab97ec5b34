//! Output speed on streams whose answer can be worked out by hand.

use std::sync::Arc;

use serde_json::{Value, json};
use toktach::observe::{CountSource, Ending, Outcome, Rules, Skip};
use toktach::tokenize::Tokenizers;

use crate::exchange::{Exchange, assert_near, delta, finish, ms, rules, stream_of, usage};

/// Texts that an engine may send as one token. Ours makes one, two or three of each.
const TOKENS: [&str; 4] = [" tea", "tea ", " tok17", "w17 "];

#[test]
fn the_wait_for_the_first_token_is_not_in_the_speed() {
    let role = delta(0, json!({"role": "assistant", "content": ""}));
    for usage in [usage(121), Value::Null] {
        let figures = Exchange::chat()
            .event(0.0, role.clone())
            .chunks(121, " tea", 300.0, 20.0)
            .finish("length", usage)
            .figures();
        assert_eq!(figures.time_to_first_token, ms(300));
        assert!((figures.output_speed.unwrap() - 50.0).abs() < 1e-9);
        assert_near(figures.end_to_end_speed, 121.0 / 2.7);
    }
}

#[test]
fn every_token_of_the_first_event_is_left_out() {
    for (reason, usage) in [
        ("length", usage(24)),
        ("stop", usage(24)),
        ("stop", usage(25)),
        ("stop", Value::Null),
    ] {
        let exchange = stream_of(6, " one two three four", 200.0).finish(reason, usage);
        exchange.assert_speed(20.0);
    }
}

#[test]
fn every_event_of_the_first_burst_is_left_out() {
    for spacing in [0.0, 0.1, 0.3] {
        let bursts = (0..4).fold(Exchange::chat(), |exchange, burst| {
            exchange.chunks(8, " tea", 300.0 * f64::from(burst + 1), spacing)
        });
        let observed = bursts.finish("length", usage(32)).observe();
        assert_near(
            observed.figures.output_speed,
            24.0 / (0.9 + 0.007 * spacing),
        );
        assert_eq!(observed.gaps().len(), 3);
        for gap in observed.gaps() {
            assert_near(Some(gap.as_secs_f64()), 0.3);
        }
    }
}

#[test]
fn the_stop_token_counts_in_the_total_but_not_in_the_speed() {
    for token in TOKENS {
        let figures = stream_of(18, token, 50.0)
            .finish("stop", usage(19))
            .figures();
        assert_near(figures.output_speed, 20.0);
        assert_eq!(figures.output.unwrap().tokens, 19);
    }
}

#[test]
fn hidden_reasoning_counts_in_the_totals_but_not_in_the_speed() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 940, "completion_tokens_details": {"reasoning_tokens": 900}});
    for token in TOKENS {
        let figures = Exchange::chat()
            .chunks(40, token, 9000.0, 20.0)
            .finish("stop", usage.clone())
            .figures();
        assert_near(figures.output_speed, 50.0);
        assert_eq!(figures.output.unwrap().tokens, 940);
        assert_eq!(figures.reasoning_tokens, Some(900));
    }
}

#[test]
fn tokens_that_nothing_explains_do_not_inflate_the_speed() {
    let with = |token, count| {
        Exchange::chat()
            .chunks(40, token, 2000.0, 20.0)
            .finish("stop", usage(count))
    };
    for count in [45, 130] {
        with(" tea", count).assert_speed(50.0);
        with("tea ", count).assert_speed(50.0);
    }
    for token in [" tok17", "w17 ", "茶"] {
        with(token, 130).assert_skipped(Skip::HiddenTokens);
    }
}

#[test]
fn streamed_reasoning_is_timed_with_the_answer() {
    let thought = delta(0, json!({"reasoning": " hmm", "reasoning_content": " hmm"}));
    let thinking = Exchange::chat().events(30, thought, 100.0, 20.0);
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 40, "completion_tokens_details": {"reasoning_tokens": 30}});
    let figures = thinking
        .chunks(10, " tea", 700.0, 20.0)
        .finish("length", usage)
        .figures();
    assert_near(figures.output_speed, 50.0);
    assert_eq!(figures.time_to_first_token, ms(100));
    assert_eq!(figures.time_to_first_answer, ms(700));
}

#[test]
fn reasoning_that_streams_inside_the_answer_is_not_taken_for_hidden() {
    let usage = |output, reasoning| json!({"prompt_tokens": 9, "completion_tokens": output, "completion_tokens_details": {"reasoning_tokens": reasoning}});
    let one = TOKENS.map(|token| (100, token, 20.0));
    for (events, text, gap) in one.into_iter().chain([(25, " tea tea tea tea", 80.0)]) {
        let with = |usage| {
            stream_of(events, text, gap)
                .finish("length", usage)
                .figures()
        };
        for reasoning in [25, 40, 90] {
            let inline = with(usage(100, reasoning));
            assert_near(inline.output_speed, 50.0);
            assert_eq!(inline.reasoning_tokens, Some(reasoning));
            assert_eq!(inline.estimate_ratio, with(usage(100, 0)).estimate_ratio);
        }
        for reasoning in [5, 40, 100, 200] {
            assert_near(with(usage(100 + reasoning, reasoning)).output_speed, 50.0);
        }
    }
}

#[test]
fn after_summarised_reasoning_only_the_answer_is_timed() {
    let summary = json!({"type": "response.reasoning_summary_text.delta", "delta": " plan"});
    let answer = json!({"type": "response.output_text.delta", "delta": " tea"});
    let usage = json!({"input_tokens": 9, "output_tokens": 940, "output_tokens_details": {"reasoning_tokens": 900}});
    let response = json!({"status": "completed", "usage": usage});
    let mut exchange = Exchange::stream("/v1/responses")
        .events(20, summary, 1000.0, 1.0)
        .events(40, answer, 9000.0, 20.0)
        .then(json!({"type": "response.completed", "response": response}));
    for count in [CountSource::Engine, CountSource::Tokenizer] {
        exchange.rules = rules(count);
        exchange.assert_speed(50.0);
    }
}

#[test]
fn a_larger_vocabulary_gap_is_trusted_only_where_nothing_can_be_hidden() {
    let reply = |first_block: Value| {
        let start = json!({"type": "content_block_start", "content_block": first_block});
        let text = json!({"type": "text_delta", "text": " one two three four"});
        let more = json!({"type": "content_block_delta", "delta": text});
        let end = json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 60}});
        Exchange::stream("/v1/messages")
            .event(50.0, start)
            .events(10, more, 100.0, 100.0)
            .then(end)
    };
    reply(json!({"type": "text", "text": ""})).assert_speed(60.0);
    reply(json!({"type": "redacted_thinking", "data": "abc"})).assert_skipped(Skip::HiddenTokens);
}

#[test]
fn running_counts_give_the_speed_whatever_the_vocabulary() {
    let exchange = (1..=20).fold(Exchange::chat(), |exchange, n| {
        let mut chunk = delta(0, json!({"content": "茶"}));
        chunk["usage"] = usage(3 * n);
        exchange.event(100.0 * n as f64, chunk)
    });
    exchange.finish("length", usage(60)).assert_speed(30.0);
}

#[test]
fn several_choices_give_the_speed_of_one() {
    let tea = |choice| delta(choice, json!({"content": " tea"}));
    let mut exchange = Exchange::chat();
    for step in 0..80 {
        exchange = exchange.event(100.0 + 10.0 * step as f64, tea(step % 2));
    }
    let observed = exchange
        .then(finish(1, "stop"))
        .finish("stop", usage(82))
        .observe();
    assert_near(observed.figures.output_speed, 50.0);
    observed.outputs[2..]
        .iter()
        .for_each(|(_, output)| assert_near(output.gap.map(|gap| gap.as_secs_f64()), 0.02));
}

#[test]
fn a_buffered_reply_has_no_speed() {
    let buffered = |exchange: Exchange| {
        exchange
            .finish("length", usage(200))
            .assert_skipped(Skip::SingleBurst)
    };
    buffered(Exchange::chat().chunks(200, " tea", 4000.0, 0.0));
    buffered(Exchange::chat().chunks(200, " tea", 4000.0, 0.1));
    buffered(stream_of(1, " tea", 0.0).chunks(199, " tea", 4000.0, 0.0));
    buffered((0..4).fold(Exchange::chat(), |exchange, write| {
        exchange.chunks(50, " tea", 4000.0 + f64::from(write) * 3.0, 0.0)
    }));
}

#[test]
fn the_fastest_engines_still_get_a_speed() {
    for speed in [1_000.0, 2_500.0, 3_000.0] {
        let exchange = stream_of(2_000, " tea", 1e3 / speed).finish("length", usage(2_000));
        assert!((exchange.figures().output_speed.unwrap() / speed - 1.0).abs() < 0.01);
    }
}

#[test]
fn a_slow_client_is_not_measured() {
    let mut exchange = stream_of(100, " tea", 5.0)
        .chunks(100, " tea", 3600.0, 5.0)
        .finish("length", usage(200));
    exchange.held_up_at = Some(100);
    exchange.assert_skipped(Skip::SlowClient);
    let figures = exchange.figures();
    assert_near(figures.longest_gap.map(|gap| gap.as_secs_f64()), 0.005);
    assert_eq!(figures.outcome, Outcome::Ok);
    assert_eq!(figures.output.unwrap().tokens, 200);
    assert_eq!(figures.end_to_end_speed, None);
    assert_eq!(figures.engines_duration(), None);
}

#[test]
fn short_failed_and_abandoned_replies_have_no_speed() {
    stream_of(15, " tea", 20.0)
        .finish("stop", usage(16))
        .assert_skipped(Skip::TooFewTokens);
    for (ending, outcome) in [
        (Ending::Complete, Outcome::Truncated),
        (Ending::UpstreamBroke, Outcome::Truncated),
        (Ending::Cut, Outcome::Truncated),
        (Ending::ClientLeft, Outcome::ClientAbort),
    ] {
        let exchange = stream_of(40, " tea", 20.0).ending(ending);
        exchange.assert_skipped(Skip::Incomplete);
        let figures = exchange.figures();
        assert_eq!(figures.outcome, outcome);
        assert_eq!(figures.output.unwrap().tokens, 40);
        assert_eq!(figures.abandoned_wait, None);
    }
}

#[test]
fn a_client_that_leaves_after_the_terminator_succeeded() {
    let exchange = stream_of(40, " tea", 20.0)
        .finish("length", usage(40))
        .ending(Ending::ClientLeft);
    assert_eq!(exchange.figures().outcome, Outcome::Ok);
    exchange.assert_speed(50.0);
}

#[test]
fn counting_by_tokenizer_changes_the_speeds_unit() {
    let exchange = stream_of(40, " green tea", 20.0).finish("length", usage(40));
    let figures = exchange.under(rules(CountSource::Tokenizer)).figures();
    assert_near(figures.output_speed, 100.0);
    assert_near(figures.estimate_ratio, 2.0);
    assert_eq!(figures.output.unwrap().tokens, 80);
    assert_eq!(figures.input.unwrap().tokens, 4);
}

#[test]
fn without_a_tokenizer_only_the_engine_counts() {
    let rules = Arc::new(Rules::new(Tokenizers::single(None), CountSource::Engine));
    let with = |text, events, usage| {
        let exchange = stream_of(events, text, 200.0).finish("length", usage);
        exchange.under(rules.clone())
    };
    with(" tea", 40, usage(40)).assert_speed(5.0);
    with(" one two three four", 6, usage(24)).assert_speed(20.0);
    with("x=1;", 40, usage(160)).assert_skipped(Skip::HiddenTokens);
    with(" tea", 40, Value::Null).assert_skipped(Skip::NoCount);
    assert_eq!(with(" tea", 40, Value::Null).figures().output, None);
}

#[test]
fn prompt_speed_needs_the_count_of_cached_tokens() {
    let with = |usage| {
        Exchange::chat()
            .chunks(1, " tea", 500.0, 0.0)
            .finish("length", usage)
            .figures()
            .prompt_speed
    };
    let cached = json!({"prompt_tokens": 1000, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 600}});
    assert_near(with(cached), 800.0);
    let untold = json!({"prompt_tokens": 1000, "completion_tokens": 1});
    assert_eq!(with(untold), None);
}

#[test]
fn a_batch_has_no_prompt_speed_since_its_first_token_waits_for_one_prompt() {
    let request = json!({"stream": true, "prompt": ["a", "b"]});
    let usage = json!({"prompt_tokens": 2000, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 0}});
    let text =
        |index| json!({"choices": [{"index": index, "text": "a", "finish_reason": "length"}]});
    let figures = Exchange::new("/v1/completions", request, "text/event-stream")
        .event(500.0, text(0))
        .event(1000.0, text(1))
        .then(json!({"choices": [], "usage": usage}))
        .figures();
    assert_eq!(figures.cached_input_tokens, Some(0));
    assert_eq!(figures.prompt_speed, None);
}

#[test]
fn a_claim_of_no_reasoning_does_not_explain_a_threefold_count() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 130, "completion_tokens_details": {"reasoning_tokens": 0}});
    for token in ["茶", " чай"] {
        stream_of(40, token, 20.0)
            .finish("stop", usage.clone())
            .assert_skipped(Skip::HiddenTokens);
    }
}

#[test]
fn a_silence_that_hidden_tokens_may_have_filled_is_not_slowness() {
    let call = delta(
        0,
        json!({"tool_calls": [{"function": {"name": "get", "arguments": "{}"}}]}),
    );
    for usage in [usage(81), Value::Null] {
        let held_back = stream_of(30, " tea", 50.0).event(4050.0, call.clone());
        held_back
            .finish("tool_calls", usage)
            .assert_skipped(Skip::HiddenTokens);
    }
    let paused = |usage| {
        stream_of(20, " tea", 20.0)
            .chunks(20, " tea", 2500.0, 20.0)
            .finish("stop", usage)
    };
    let reasoning = json!({"prompt_tokens": 9, "completion_tokens": 141, "completion_tokens_details": {"reasoning_tokens": 100}});
    paused(reasoning).assert_skipped(Skip::HiddenTokens);
    paused(usage(141)).assert_skipped(Skip::HiddenTokens);
    // With nothing hidden, the engine really was that slow.
    paused(usage(41)).assert_speed(39.0 / 2.78);
}

#[test]
fn a_count_far_below_the_stream_does_not_slow_it() {
    stream_of(40, " tea", 20.0)
        .finish("stop", usage(1))
        .assert_speed(50.0);

    let thought = delta(0, json!({"reasoning_content": " hmm"}));
    let thinking = Exchange::chat().events(60, thought, 0.0, 20.0);
    let apart = json!({"prompt_tokens": 9, "completion_tokens": 71, "total_tokens": 140, "reasoning_tokens": 60});
    let figures = thinking
        .chunks(70, " tea", 1200.0, 20.0)
        .finish("stop", apart)
        .figures();
    assert_near(figures.output_speed, 50.0);
    assert_eq!(figures.output.unwrap().tokens, 131);
    assert_eq!(figures.reasoning_tokens, Some(60));
}

#[test]
fn a_stop_token_in_a_running_count_is_not_in_the_speed() {
    let exchange = (1..=18).fold(Exchange::chat(), |exchange, n| {
        let (reason, so_far) = if n == 18 { (json!("stop"), 19) } else { (Value::Null, n) };
        exchange.event(50.0 * n as f64, json!({"choices": [{"delta": {"content": " tea"}, "finish_reason": reason}], "usage": usage(so_far)}))
    });
    let figures = exchange.figures();
    assert_near(figures.output_speed, 20.0);
    assert_eq!(figures.output.unwrap().tokens, 19);
}
