//! What holds of every summary, whatever the traffic was.

use toktach::observe::{Outcome, Summary};

pub fn check(summary: &Summary) {
    let figures = [
        summary.output_speed,
        summary.end_to_end_speed,
        summary.prompt_speed,
        summary.engine.output_speed,
        summary.engine.prompt_speed,
        summary.estimate_ratio,
    ];
    for figure in figures.into_iter().flatten() {
        assert!(figure.is_finite() && figure > 0.0, "{summary:?}");
    }
    assert!(
        summary.output_speed.is_none() || summary.outcome == Outcome::Ok,
        "{summary:?}"
    );
    assert!(
        summary.time_to_first_token.is_none() || summary.request.streamed,
        "{summary:?}"
    );
    assert!(
        summary.cached_input_tokens <= summary.input.map(|count| count.tokens),
        "{summary:?}"
    );
    assert!(
        summary.reasoning_tokens <= summary.output.map(|count| count.tokens),
        "{summary:?}"
    );
    assert!(
        summary
            .request
            .model
            .as_ref()
            .is_none_or(|name| name.len() <= 256),
        "{summary:?}"
    );
}
