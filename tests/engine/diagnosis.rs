//! Each cause, staged on an engine that was healthy.

use toktach::engine::Cause;
use toktach::metrics::CounterId::FirstTokenParts;

use crate::judging::Pool;

#[test]
fn each_cause_is_named_with_its_figures() {
    type Stage = fn(&mut Pool);
    let stagings: [(Stage, Cause, &str); 10] = [
        (|_| (), Cause::Healthy, "as fast as usual"),
        (|pool| pool.rate *= 1.8, Cause::Busier, "busier, not slower"),
        (
            |pool| pool.rate *= 6.0,
            Cause::Queueing,
            "before the engine reads",
        ),
        (
            |pool| pool.mix.input = 2.0,
            Cause::LongerPrompts,
            "times as long",
        ),
        (
            |pool| pool.mix.cache_hits = 0.0,
            Cause::LostCacheHits,
            "0% of a prompt is cached",
        ),
        (
            |pool| pool.replica.slowdown[0] = 1.25,
            Cause::SlowerDecoding,
            "decodes 20% slower",
        ),
        (
            |pool| pool.replica.slowdown[1] = 1.25,
            Cause::SlowerPrefill,
            "reads prompts 20% slower",
        ),
        (
            |pool| pool.replica.failing = 0.3,
            Cause::Failing,
            "requests failed",
        ),
        (
            |pool| pool.replica.frozen = true,
            Cause::Hung,
            "no output for",
        ),
        (
            |pool| pool.mix.streamed = 0.0,
            Cause::Unknown,
            "too little streamed traffic",
        ),
    ];
    for (stage, cause, words) in stagings {
        let mut pool = Pool::learned();
        stage(&mut pool);
        pool.serve(9);
        let diagnosis = pool.replica.diagnosis();
        assert!(
            diagnosis.cause == cause && diagnosis.sentence.contains(words),
            "{cause:?}: {diagnosis:#?}"
        );
        if cause != Cause::Healthy {
            assert!(
                (60.0..=545.0).contains(&diagnosis.for_seconds),
                "{diagnosis:#?}"
            );
        }
    }
}

#[test]
fn a_silence_that_a_long_prompt_could_explain_is_no_queue() {
    let mut pool = Pool::learned();
    let rate = std::mem::replace(&mut pool.rate, 1e-9);
    pool.serve(1);
    (pool.replica.frozen, pool.mix.input, pool.rate) = (true, 40.0, rate);
    pool.serve(2);
    let diagnosis = pool.replica.diagnosis();
    assert!(
        diagnosis.cause == Cause::Unknown && diagnosis.sentence.contains("no output for"),
        "{diagnosis:#?}"
    );
}

#[test]
fn with_few_requests_a_change_is_judged_over_more_minutes() {
    let mut pool = Pool::new(Default::default());
    pool.rate = 0.05;
    pool.serve(40);
    pool.mix.input = 1.9;
    pool.serve(9);
    assert_eq!(pool.replica.diagnosis().cause, Cause::LongerPrompts);
}

#[test]
fn a_quiet_start_does_not_make_the_usual_traffic_busier() {
    let mut pool = Pool::new(Default::default());
    pool.rate = 0.1;
    pool.serve(1);
    pool.rate = 0.7;
    pool.serve(8);
    assert_eq!(pool.replica.diagnosis().cause, Cause::Healthy);
}

#[test]
fn a_queue_shows_as_waiting_and_not_as_prefill() {
    let parts = |rate: f64| {
        let mut pool = Pool::new(Default::default());
        pool.rate = rate;
        pool.serve(3);
        ["waiting", "prefill"].map(|part| pool.replica.total(FirstTokenParts, &[part]))
    };
    let ([calm_waiting, calm_prefill], [waiting, prefill]) = (parts(0.2), parts(5.0));
    assert!(calm_waiting < 0.2 * calm_prefill && waiting > 10.0 * prefill);
}
