//! What is reported while a stream is open.

use std::time::Duration;

use serde_json::{Value, json};
use toktach::observe::{Ending, Outcome};

use crate::exchange::{Exchange, Observed, delta, stream_of, usage};

fn live_tokens(observed: &Observed) -> Vec<u64> {
    observed
        .outputs
        .iter()
        .map(|(_, output)| output.tokens)
        .collect()
}

#[test]
fn halfway_through_ttft_is_known_and_half_the_tokens_are_counted() {
    let observed = Exchange::chat()
        .chunks(120, " tea", 300.0, 20.0)
        .finish("length", usage(120))
        .observe();
    assert_eq!(observed.first_output_at, Some(300.0));
    let outputs = || observed.outputs.iter();
    let so_far = outputs().filter(|(at, _)| *at < 1500.0);
    assert_eq!(so_far.map(|(_, output)| output.tokens).sum::<u64>(), 60);
    assert_eq!(outputs().filter(|(_, output)| output.decoded).count(), 119);
}

#[test]
fn a_late_count_never_tops_the_live_one_up() {
    let mut last = json!({"choices": [{"delta": {"content": " tea"}, "finish_reason": "stop"}]});
    last["usage"] = usage(30);
    let observed = stream_of(2, " tea", 20.0).event(140.0, last).observe();
    assert_eq!(live_tokens(&observed), [1, 1, 1]);
    assert_eq!(observed.figures.output.unwrap().tokens, 30);
}

#[test]
fn running_counts_are_live_but_not_the_hidden_tokens_before_them() {
    let exchange = [901, 903, 906]
        .into_iter()
        .fold(Exchange::chat(), |exchange, so_far| {
            let mut chunk = delta(0, json!({"content": " tea"}));
            chunk["usage"] = usage(so_far);
            exchange.event(so_far as f64, chunk)
        });
    assert_eq!(live_tokens(&exchange.observe()), [1, 2, 3]);
}

#[test]
fn timing_ends_with_the_reply_and_not_with_the_connection() {
    let observed = stream_of(2, " tea", 20.0)
        .finish("stop", Value::Null)
        .read(60_000.0, ": ping\n\n")
        .observe();
    assert_eq!(observed.timing_ended_at, Some(120.0));
    assert_eq!(observed.figures.duration, Duration::from_millis(120));
}

#[test]
fn a_client_that_gives_up_waiting_leaves_its_wait() {
    let waiting = Exchange::chat().read(8000.0, ": ping\n\n");
    let figures = waiting.ending(Ending::ClientLeft).figures();
    assert_eq!(figures.outcome, Outcome::ClientAbort);
    assert_eq!(figures.abandoned_wait, Some(Duration::from_secs(8)));
    assert_eq!(figures.time_to_first_token, None);
    assert_eq!(figures.output, None);
    assert_eq!(figures.skips, vec![]);
}
