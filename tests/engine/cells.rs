//! The decode counters give the engine's speed, whatever the text makes of its steps.

use toktach::metrics::CounterId::{DecodeSeconds, DecodeTokens, StepUnjudged};
use toktach::sim::Profile;

use crate::simulated::{Ask, Mix, Replica, Text, Trace};
use crate::{LIMITS, assert_within, setup};

/// Plays the requests together, and returns the tokens and seconds that they add to the cells.
fn play(replica: &mut Replica, asks: &[Ask]) -> (f64, f64) {
    let read = |replica: &Replica| {
        (
            replica.total(DecodeTokens, &[]),
            replica.total(DecodeSeconds, &[]),
        )
    };
    let before = read(replica);
    for ask in asks {
        replica.arrive(*ask);
        replica.run_for(0.107);
    }
    replica.run_for(20.0);
    let after = read(replica);
    (after.0 - before.0, after.1 - before.1)
}

fn with(text: Text) -> Ask {
    Ask {
        text,
        ..Ask::new(300, 240)
    }
}

#[test]
fn plain_text_has_every_gap_counted_but_the_one_after_its_prefill() {
    let (tokens, seconds) = play(&mut Replica::new(&setup(LIMITS), 1), &[with(Text::Plain)]);
    assert_eq!(tokens, 238.0);
    assert_within(0.001, tokens / seconds, 50.0);
}

#[test]
fn tool_calls_and_batched_events_give_the_speed_of_the_steps() {
    for text in [Text::ToolCalls, Text::Interval(4)] {
        for (together, usage) in [(1, true), (1, false), (5, true)] {
            let asks = vec![
                Ask {
                    usage,
                    ..with(text)
                };
                together
            ];
            let (tokens, seconds) = play(&mut Replica::new(&setup(LIMITS), 1), &asks);
            assert!(
                tokens >= 60.0,
                "{text:?}, {together} together: {tokens} tokens"
            );
            assert_within(0.005, tokens / seconds, 50.0);
        }
    }
}

#[test]
fn characters_that_take_several_steps_are_left_out_with_a_reason_and_change_no_other_request() {
    let mut replica = Replica::new(&setup(LIMITS), 1);
    for _ in 0..5 {
        assert_eq!(play(&mut replica, &[with(Text::SpelledOut)]), (0.0, 0.0));
    }
    assert_within(
        0.05,
        replica.total(StepUnjudged, &["steps_not_shown"]),
        5.0 * 4.8,
    );
    for asks in [
        &[with(Text::Plain)][..],
        &[with(Text::SpelledOut), with(Text::Plain)],
    ] {
        let (tokens, seconds) = play(&mut replica, asks);
        assert!(tokens > 200.0);
        assert_within(0.001, tokens / seconds, 50.0);
    }
}

#[test]
fn words_that_our_vocabulary_splits_are_no_speculative_decoding() {
    for usage in [true, false] {
        let ask = Ask {
            usage,
            ..with(Text::OwnVocabulary)
        };
        let (tokens, seconds) = play(&mut Replica::new(&setup(LIMITS), 1), &[ask]);
        assert!(tokens > 100.0, "{tokens}");
        assert_within(0.001, tokens / seconds, 50.0);
    }
}

#[test]
fn speculative_decoding_counts_the_accepted_tokens() {
    let ask = Ask {
        draft_acceptance: 0.6,
        ..Ask::new(300, 2000)
    };
    let (tokens, seconds) = play(&mut Replica::new(&setup(LIMITS), 1), &[ask; 8]);
    assert_within(0.03, tokens / seconds, 50.0 * (1.0 + 0.6 + 0.36 + 0.216));
}

#[test]
fn a_saturated_engine_that_preempts_has_its_true_speed() {
    for (streamed, tool_calls) in [(1.0, 0.0), (0.7, 0.0), (1.0, 0.5)] {
        let mut replica = Replica::new(
            &setup(Profile {
                kv_tokens: 12_000,
                ..LIMITS
            }),
            1,
        );
        let (trace, mix) = (
            Trace::made_up(700.0, 300.0),
            Mix {
                streamed,
                tool_calls,
                ..Mix::default()
            },
        );
        replica.serve(180.0, 4.0, &mut trace.arrivals(1), &mix);
        let tokens = replica.total(DecodeTokens, &[]);
        assert!(
            tokens > 0.25 * replica.tokens as f64,
            "{tokens} of {}",
            replica.tokens
        );
        assert_within(0.005, tokens / replica.total(DecodeSeconds, &[]), 50.0);
    }
}

#[test]
fn each_model_keeps_its_own_tokens() {
    let mut replica = Replica::new(&setup(LIMITS), 1);
    play(
        &mut replica,
        &[
            Ask {
                model: "a",
                ..with(Text::Interval(4))
            },
            Ask {
                model: "b",
                ..with(Text::Plain)
            },
        ],
    );
    for model in ["a", "b"] {
        let tokens = replica.total(DecodeTokens, &[model]);
        assert!((200.0..240.0).contains(&tokens), "{model}: {tokens}");
        assert_within(0.001, tokens / replica.total(DecodeSeconds, &[model]), 50.0);
    }
}
