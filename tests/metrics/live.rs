//! What moves while a request is open.

use toktach::metrics::{CounterId, GaugeId, HistogramId};
use toktach::observe::{Event, Outcome};

use crate::rig::{Rig, chat, ms, seconds, unstreamed};

/// Stalled while waiting, stalled while decoding, and the longest silence.
fn stalls(rig: &Rig) -> (f64, f64, f64) {
    let stalled = |phase| rig.gauge(GaugeId::Stalled, &[phase]);
    let silence = rig.gauge(GaugeId::LongestSilence, &[]);
    (stalled("waiting"), stalled("decoding"), silence)
}

#[test]
fn halfway_through_a_stream_its_first_token_and_half_its_tokens_are_recorded() {
    let rig = Rig::default();
    let mut exchange = rig.accepted("m");
    assert_eq!(rig.gauge(GaugeId::InFlight, &["waiting"]), 1.0);
    exchange.tokens(1, ms(300));
    exchange.tokens(59, ms(20));

    let first_token = rig.histogram(HistogramId::TimeToFirstToken, &["0-1k"]);
    assert_eq!((first_token.count, first_token.sum), (1, 0.3));
    assert_eq!(rig.histogram(HistogramId::InterTokenLatency, &[]).count, 59);
    assert_eq!(rig.counter(CounterId::StreamedTokens, &[]), 60.0);
    assert_eq!(rig.gauge(GaugeId::InFlight, &["decoding"]), 1.0);
    assert_eq!(rig.counter(CounterId::OutputTokens, &[]), 0.0);
    let decode = [CounterId::DecodeTokens, CounterId::DecodeSeconds].map(|id| rig.counter(id, &[]));
    assert!(
        decode[0] >= 50.0 && (decode[0] / decode[1] - 50.0).abs() < 1e-9,
        "{decode:?}"
    );

    exchange.tokens(60, ms(20));
    exchange.end(Outcome::Ok);
    assert_eq!(rig.counter(CounterId::OutputTokens, &["engine"]), 120.0);
    assert_eq!(rig.counter(CounterId::StreamedTokens, &[]), 120.0);
    assert_eq!(rig.gauge(GaugeId::InFlight, &[]), 0.0);
}

#[test]
fn each_phase_stalls_at_its_own_threshold_and_recovers() {
    let rig = Rig::default();
    let mut exchange = rig.accepted("m");
    rig.wait(seconds(59));
    assert_eq!(stalls(&rig), (0.0, 0.0, 59.0));
    rig.wait(seconds(1));
    assert_eq!(stalls(&rig), (1.0, 0.0, 60.0));

    exchange.tokens(1, ms(0));
    rig.wait(seconds(9));
    assert_eq!(stalls(&rig), (0.0, 0.0, 9.0));
    rig.wait(seconds(591));
    assert_eq!(stalls(&rig), (0.0, 1.0, 600.0));
    exchange.tokens(1, ms(0));
    assert_eq!(stalls(&rig), (0.0, 0.0, 0.0));
}

#[test]
fn silence_that_says_nothing_about_the_engine_is_no_stall() {
    let rig = Rig::default();
    let _unstreamed = rig.open(unstreamed("m"));
    let mut answered_whole = rig.open(chat("m"));
    answered_whole.event(Event::Accepted { streamed: false });
    let mut held_up = rig.accepted("m");
    held_up.tokens(2, ms(10));
    held_up.event(Event::TimingEnded);
    rig.wait(seconds(600));
    assert_eq!(stalls(&rig), (0.0, 0.0, 0.0));
    assert_eq!(rig.gauge(GaugeId::InFlight, &[]), 3.0);
}

#[test]
fn a_stream_is_not_stalled_while_the_server_runs_a_tool_and_can_be_afterwards() {
    for interruption in [
        &[Event::Paused][..],
        &[Event::TimingEnded, Event::ChoiceResumed(0)],
    ] {
        let rig = Rig::default();
        let mut exchange = rig.accepted("m");
        exchange.tokens(2, ms(10));
        interruption.iter().for_each(|&event| exchange.event(event));
        rig.wait(seconds(600));
        assert_eq!(stalls(&rig), (0.0, 0.0, 0.0));
        exchange.tokens(1, ms(0));
        rig.wait(seconds(20));
        assert_eq!(stalls(&rig), (0.0, 1.0, 20.0));
    }
}

#[test]
fn a_dropped_recording_leaves_the_gauges() {
    let rig = Rig::default();
    let exchange = rig.open(chat("m"));
    rig.wait(seconds(600));
    drop(exchange);
    assert_eq!(stalls(&rig), (0.0, 0.0, 0.0));
    assert_eq!(rig.gauge(GaugeId::InFlight, &[]), 0.0);
}

#[test]
fn a_request_that_never_opens_touches_nothing() {
    let rig = Rig::default();
    assert!(rig.metrics.recording().close(rig.now()).is_none());
    assert!(rig.models().is_empty());
}

#[test]
fn the_aggregate_adds_up_streams_and_samples_only_busy_seconds() {
    let rig = Rig::default();
    let tick_after = |time| {
        rig.wait(time);
        rig.metrics.tick(rig.now());
        let aggregate = rig.histogram(HistogramId::AggregateSpeed, &[]);
        (aggregate.count, aggregate.sum)
    };
    let mut streams = [rig.accepted("m"), rig.accepted("m")];
    assert_eq!(tick_after(seconds(1)), (1, 0.0), "prefill is busy too");
    for _ in 0..50 {
        streams[0].tokens(1, ms(20));
        streams[1].tokens(1, ms(0));
    }
    assert_eq!(tick_after(ms(0)), (2, 100.0));
    assert_eq!(tick_after(ms(1)), (2, 100.0), "a timer that catches up");
    assert_eq!(
        tick_after(ms(999)),
        (3, 100.0),
        "a hung second is a sample of zero"
    );
    streams[0].tokens(50, ms(40));
    assert_eq!(
        tick_after(ms(0)),
        (4, 125.0),
        "a late tick divides by its real length"
    );
    drop(streams);
    assert_eq!(tick_after(seconds(1)), (4, 125.0));
}

#[test]
fn concurrency_is_the_mean_over_a_request_s_life() {
    let rig = Rig::default();
    let long = rig.open(chat("m"));
    rig.wait(seconds(3));
    let short = rig.open(chat("n"));
    rig.wait(seconds(1));
    let close = |exchange: crate::rig::Exchange| exchange.recording.close(rig.now()).unwrap();
    assert_eq!(close(short).concurrency, 2.0);
    assert_eq!(close(long).concurrency, 1.25);
}

#[test]
fn nothing_is_lost_between_threads_and_readers() {
    let metrics = Rig::default().metrics;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut rig = Rig::default();
                rig.metrics = metrics.clone();
                for _ in 0..200 {
                    rig.serve("m", 50.0);
                    assert!(rig.gauge(GaugeId::InFlight, &[]) <= 3.0);
                }
            });
        }
    });
    let gaps = &metrics.histogram(HistogramId::InterTokenLatency)[0].value;
    assert_eq!(gaps.count, 4 * 200 * 20);
    assert_eq!(
        metrics.counter(CounterId::StreamedTokens)[0].value,
        4.0 * 200.0 * 21.0
    );
}
