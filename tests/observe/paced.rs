//! Recordings of vLLM and SGLang, whose events do not show their steps, against their step logs.

use toktach::observe::{Outcome, Skip};

use crate::cases::recordings;

#[test]
fn a_speed_is_within_three_percent_of_the_engines_steps_or_absent_with_a_reason() {
    let recordings = recordings("paced");
    assert_eq!(recordings.len(), 19);
    for (name, capture, exchange) in recordings {
        let figures = exchange.figures();
        let Some(truth) = capture["truth"]["engine_tokens_per_second"].as_f64() else {
            assert_eq!(figures.outcome, Outcome::Rejected, "{name}");
            assert_eq!(figures.input, None, "{name}");
            assert_eq!(figures.skips, vec![], "{name}");
            continue;
        };
        let skip = match &*name {
            "sglang-three-tools-usage"
            | "vllm-sentence-tools-usage"
            | "vllm-three-tools-interval4-nousage"
            | "vllm-three-tools-interval4-usage" => Some(Skip::HiddenTokens),
            "vllm-chinese-nousage" => Some(Skip::OtherVocabulary),
            _ => None,
        };
        assert_eq!(figures.skips, Vec::from_iter(skip), "{name}");
        let is_right = figures
            .output_speed
            .map(|speed| (speed / truth - 1.0).abs() < 0.03);
        assert_eq!(
            is_right,
            skip.is_none().then_some(true),
            "{name}: {figures:?} against {truth}"
        );
    }
}

#[test]
fn text_that_is_cut_inside_words_is_not_counted_twice_while_it_streams() {
    let held_back = [
        "vllm-stop-nousage",
        "vllm-stop-usage",
        "vllm-stop-long-usage",
        "vllm-stop-interval4-usage",
    ];
    let recordings = recordings("paced")
        .into_iter()
        .filter(|(name, ..)| held_back.contains(&&**name));
    let live: Vec<_> = recordings
        .map(|(.., exchange)| exchange.observe().live_tokens())
        .collect();
    assert_eq!(live, [60; 4]);
}
