//! What moves once, when a request ends.

use std::time::Duration;

use toktach::metrics::{CounterId, GaugeId, HistogramId, Policy, SloTargets};
use toktach::observe::{Count, CountSource, Outcome, Request, Skip};

use crate::rig::{Rig, chat, ms, seconds, unstreamed};

/// Whether the only request met the first-token target, the speed target and all of them.
fn verdicts(rig: &Rig) -> [Option<bool>; 3] {
    ["time_to_first_token", "output_speed", "all"].map(|objective| {
        let count = |met| rig.counter(CounterId::SloRequests, &[objective, met]);
        assert!(count("true") + count("false") <= 1.0);
        (count("true") + count("false") > 0.0).then_some(count("true") > 0.0)
    })
}

fn judge(wait: Duration, tokens: usize, gap: Duration, outcome: Outcome) -> [Option<bool>; 3] {
    let rig = Rig::default();
    let mut exchange = rig.open(chat("m"));
    rig.wait(wait);
    exchange.tokens(tokens.min(1), ms(0));
    exchange.tokens(tokens.saturating_sub(1), gap);
    exchange.end(outcome);
    verdicts(&rig)
}

#[test]
fn streams_are_judged_by_what_was_measured() {
    use Outcome::*;
    let (met, missed) = (Some(true), Some(false));
    for (wait, tokens, gap, outcome, expected) in [
        (1000, 21, 50, Ok, [met, met, met]),
        (1001, 21, 50, Ok, [missed, met, missed]),
        (100, 21, 51, Ok, [met, missed, missed]),
        (100, 3, 500, Ok, [met, None, met]),
        (100, 21, 10, Truncated, [met, None, missed]),
        (100, 21, 10, ClientAbort, [met, None, None]),
        (100, 0, 0, ClientAbort, [None, None, None]),
        (5000, 0, 0, ClientAbort, [missed, None, missed]),
        (5000, 0, 0, UpstreamError, [missed, None, missed]),
        (1, 0, 0, Throttled, [None, None, missed]),
        (5000, 0, 0, Rejected, [None, None, None]),
    ] {
        let verdicts = judge(ms(wait), tokens, ms(gap), outcome);
        assert_eq!(verdicts, expected, "{wait} {tokens} {gap} {outcome:?}");
    }
}

#[test]
fn a_whole_reply_misses_if_it_took_longer_than_both_targets_allow() {
    for (duration, met) in [(6000, true), (6001, false)] {
        let rig = Rig::default();
        let exchange = rig.open(unstreamed("m"));
        rig.wait(ms(duration));
        exchange.end_with(Outcome::Ok, |figures| {
            figures.output = Some(Count {
                tokens: 100,
                source: CountSource::Engine,
            });
        });
        assert_eq!(verdicts(&rig), [None, None, Some(met)]);
    }
}

#[test]
fn a_client_that_gives_up_misses_if_it_waited_past_the_targets() {
    for (streamed, tokens, wait, skip, missed) in [
        (false, 0, 30_000, None, true),
        (false, 0, 1001, None, true),
        (false, 0, 1000, None, false),
        (true, 20, 30_000, None, true),
        (true, 20, 1500, None, false),
        (true, 20, 30_000, Some(Skip::SlowClient), false),
    ] {
        let rig = Rig::default();
        let mut exchange = rig.open(Request {
            streamed,
            ..chat("m")
        });
        exchange.tokens(tokens, ms(10));
        rig.wait(ms(wait));
        exchange.end_with(Outcome::ClientAbort, |figures| figures.skips.extend(skip));
        let [_, _, all] = verdicts(&rig);
        assert_eq!(all, missed.then_some(false), "{streamed} {tokens} {wait}");
    }
}

#[test]
fn reloaded_targets_apply_and_show() {
    let rig = Rig::default();
    let slo = SloTargets {
        output_speed: 80.0,
        time_to_first_token: ms(100),
    };
    let policy = Policy {
        slo,
        ..Policy::default()
    };
    rig.metrics.reload(&policy, rig.now());
    rig.serve("m", 50.0);
    assert_eq!(verdicts(&rig), [Some(false); 3]);
    assert_eq!(rig.gauge(GaugeId::OutputSpeedTarget, &[]), 80.0);

    rig.metrics.config_refused();
    assert_eq!(rig.gauge(GaugeId::ReloadSuccessful, &[]), 0.0);
}

#[test]
fn a_failed_request_counts_its_tokens_but_not_its_shape() {
    let rig = Rig::default();
    let mut exchange = rig.accepted("m");
    exchange.tokens(5, ms(10));
    exchange.end_with(Outcome::Truncated, |figures| {
        figures.skips.push(Skip::Incomplete)
    });
    assert_eq!(rig.counter(CounterId::OutputTokens, &[]), 5.0);
    assert_eq!(
        rig.counter(CounterId::SkippedMeasurements, &["incomplete"]),
        1.0
    );
    assert_eq!(rig.histogram(HistogramId::RequestDuration, &[]).count, 0);
}

#[test]
fn a_request_without_a_summary_is_still_counted() {
    let rig = Rig::default();
    let closed = rig.open(chat("m")).recording.close(rig.now()).unwrap();
    closed.settle_unmeasured(Outcome::Ok, Skip::Panic);
    assert_eq!(rig.counter(CounterId::Requests, &["ok"]), 1.0);
    assert_eq!(rig.counter(CounterId::SkippedMeasurements, &["panic"]), 1.0);
}

#[test]
fn absurd_figures_leave_a_histogram_sound_and_small() {
    let rig = Rig::default();
    for speed in [f64::NAN, f64::INFINITY, -1.0, 0.0, 1e-300, 1e-5, 1e30] {
        let exchange = rig.open(chat("m"));
        rig.wait(seconds(1));
        exchange.end_with(Outcome::Ok, |figures| {
            figures.engine.output_speed = Some(speed)
        });
    }
    let speeds = rig.histogram(HistogramId::EngineOutputSpeed, &[]);
    assert_eq!(speeds.count, 4);
    assert_eq!(speeds.sum, 1e30);
    assert_eq!(speeds.native.zero_count, 2);
    assert_eq!(
        speeds.native.filled().collect::<Vec<_>>(),
        [(-132, 1), (192, 1)]
    );
}
