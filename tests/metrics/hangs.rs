//! What is a hang and what is not, with the default of one minute.

use std::collections::VecDeque;
use std::time::Duration;

use toktach::metrics::GaugeId;
use toktach::observe::{Event, Outcome, Request};

use crate::rig::{Exchange, Rig, chat, ms, seconds, unstreamed};

fn whole() -> Request {
    unstreamed("m")
}

fn long_prompt(estimated_prompt_tokens: u64) -> Request {
    Request {
        estimated_prompt_tokens,
        ..chat("m")
    }
}

/// An engine that has answered ten streams, and ten whole replies in five seconds each.
fn warm() -> Rig {
    let rig = Rig::default();
    for _ in 0..10 {
        rig.serve("m", 50.0);
        let exchange = rig.open(whole());
        rig.wait(seconds(5));
        exchange.end(Outcome::Ok);
    }
    rig
}

fn is_hung(rig: &Rig) -> bool {
    let hung = rig.metrics.hang(rig.now()).is_some();
    assert_eq!(rig.gauge(GaugeId::EngineHung, &[]), f64::from(hung));
    hung
}

fn silence(rig: &Rig) -> f64 {
    rig.gauge(GaugeId::EngineSilence, &[]).round()
}

/// The seconds until the verdict, if it comes within `limit`.
fn hangs_after(rig: &Rig, limit: u64) -> Option<u64> {
    (1..=limit).find(|_| {
        rig.wait(seconds(1));
        is_hung(rig)
    })
}

/// Sends a frozen engine a request `every` so many seconds, from clients that wait `patience`.
fn frozen_for(rig: &Rig, request: &Request, every: u64, patience: u64) -> Option<u64> {
    let mut open = VecDeque::<(u64, Exchange)>::new();
    let found = (0..900).find(|&second| {
        while let Some((_, exchange)) = open.pop_front_if(|(at, _)| *at + patience <= second) {
            exchange.end(Outcome::ClientAbort);
        }
        if second % every == 0 {
            open.push_back((second, rig.open(request.clone())));
        }
        rig.wait(seconds(1));
        is_hung(rig)
    });
    for (_, exchange) in open {
        exchange.end(Outcome::ClientAbort);
    }
    found.map(|second| second + 1)
}

#[test]
fn a_stream_that_stops_is_a_hang_until_any_output_comes() {
    let rig = Rig::default();
    let mut stream = rig.open(chat("m"));
    stream.tokens(5, ms(20));
    let stopped = rig.now();
    assert_eq!(hangs_after(&rig, 100), Some(60));
    let hang = rig.metrics.hang(rig.now()).unwrap();
    assert_eq!((hang.since, hang.unanswered), (stopped, 1));
    stream.tokens(1, ms(20));
    assert_eq!((is_hung(&rig), silence(&rig)), (false, 0.0));
    assert_eq!(hangs_after(&rig, 100), Some(60), "a hang teaches nothing");
}

#[test]
fn clients_that_leave_do_not_reset_the_silence() {
    for (request, every, patience, found_after) in [
        (chat("m"), 1, 30, 60),
        (chat("m"), 1, 2, 60),
        (chat("m"), 1, 10_000, 60),
        (chat("m"), 100, 30, 130),
        (long_prompt(50_000), 1, 30, 60),
        (whole(), 1, 30, 60),
        (whole(), 1, 10_000, 60),
        (whole(), 30, 30, 68),
    ] {
        let rig = warm();
        let found = frozen_for(&rig, &request, every, patience);
        assert_eq!(found, Some(found_after), "{request:?} {every} {patience}");
        let so_far = silence(&rig);
        rig.wait(seconds(120));
        assert_eq!((is_hung(&rig), silence(&rig)), (true, so_far));
        rig.serve("m", 50.0);
        assert_eq!((is_hung(&rig), silence(&rig)), (false, 0.0));
    }
}

#[test]
fn workers_that_all_wait_for_whole_replies_show_a_hang() {
    let rig = warm();
    let _workers: Vec<_> = (0..4).map(|_| rig.open(whole())).collect();
    assert_eq!(hangs_after(&rig, 900), Some(60));
}

#[test]
fn an_idle_engine_owes_nothing() {
    let rig = warm();
    let impatient = rig.open(chat("m"));
    rig.wait(seconds(20));
    impatient.end(Outcome::ClientAbort);
    assert_eq!(hangs_after(&rig, 500), None);
    assert_eq!(silence(&rig), 20.0);
    assert_eq!(hangs_after(&rig, 500), None);
    assert_eq!(silence(&rig), 0.0, "and an old silence is forgotten");
}

#[test]
fn a_long_whole_reply_is_no_hang_even_if_its_client_leaves() {
    for outcome in [Outcome::Ok, Outcome::ClientAbort] {
        let rig = warm();
        let long = rig.open(whole());
        assert_eq!(hangs_after(&rig, 900), None);
        long.end(outcome);
        assert_eq!(hangs_after(&rig, 900), None);
    }
    let rig = warm();
    let _endless = rig.open(whole());
    assert_eq!(hangs_after(&rig, 3600), Some(1800));
}

#[test]
fn a_first_batch_of_long_whole_replies_is_no_hang_and_neither_is_the_next() {
    let rig = Rig::default();
    rig.serve("m", 50.0);
    for _ in 0..3 {
        let batch: Vec<_> = (0..32).map(|_| rig.open(whole())).collect();
        assert_eq!(hangs_after(&rig, 400), None);
        batch.into_iter().for_each(|one| one.end(Outcome::Ok));
    }
}

#[test]
fn an_engine_that_has_read_fast_gets_less_time_for_a_long_prompt() {
    for (cached, idle, expected) in [(Some(0), 0, 120), (None, 0, 600), (Some(0), 300, 600)] {
        let rig = warm();
        let mut exchange = rig.open(chat("m"));
        exchange.tokens(5, ms(20));
        exchange.end_with(Outcome::Ok, |figures| {
            (figures.prompt_speed, figures.cached_input_tokens) = (Some(5000.0), cached);
        });
        rig.wait(seconds(idle));
        let _reading = rig.open(long_prompt(60_000));
        assert_eq!(hangs_after(&rig, 900), Some(expected));
    }
}

#[test]
fn a_long_prefill_is_no_hang_though_others_give_up_behind_it() {
    let rig = warm();
    let _reading = rig.open(long_prompt(30_000));
    assert_eq!(frozen_for(&rig, &chat("m"), 1, 30), Some(300));

    let rig = warm();
    let mut paused = rig.open(chat("m"));
    paused.tokens(5, ms(20));
    let _reading = rig.open(long_prompt(100_000));
    assert_eq!(hangs_after(&rig, 900), Some(100));
}

#[test]
fn a_model_has_five_minutes_to_load_unless_the_engine_has_taken_the_request() {
    assert_eq!(frozen_for(&Rig::default(), &chat("m"), 1, 30), Some(300));
    assert_eq!(frozen_for(&warm(), &chat("another"), 1, 30), Some(300));
    let unloaded = warm();
    unloaded.wait(seconds(300));
    assert_eq!(frozen_for(&unloaded, &chat("m"), 1, 30), Some(300));

    let rig = Rig::default();
    let _taken = rig.accepted("m");
    assert_eq!(hangs_after(&rig, 900), Some(60));
}

#[test]
fn an_engine_that_refuses_or_fails_is_not_hung() {
    for (outcome, status, wait) in [
        (Outcome::Unreachable, None, ms(500)),
        (Outcome::UpstreamError, None, ms(500)),
        (Outcome::UpstreamError, Some(503), seconds(10)),
        (Outcome::Throttled, Some(429), seconds(10)),
    ] {
        let rig = warm();
        for _ in 0..1000 {
            let exchange = rig.open(chat("m"));
            rig.wait(wait);
            exchange.end_with(outcome, |figures| figures.status = status);
            assert!(!is_hung(&rig), "{outcome:?}");
        }
    }
}

#[test]
fn quick_refusals_beside_waiting_requests_do_not_hide_a_hang() {
    let rig = warm();
    let _waiting = rig.open(chat("m"));
    for (outcome, status) in [(Outcome::Rejected, 400), (Outcome::UpstreamError, 503)] {
        rig.wait(seconds(30));
        let refused = rig.open(chat("m"));
        refused.end_with(outcome, |figures| figures.status = Some(status));
    }
    assert!(is_hung(&rig));
}

#[test]
fn time_limits_of_gateways_and_of_the_sidecar_do_not_hide_a_hang() {
    for (outcome, status) in [
        (Outcome::UpstreamError, Some(504)),
        (Outcome::UpstreamError, None),
        (Outcome::Unreachable, None),
    ] {
        let rig = warm();
        for _ in 0..3 {
            let exchange = rig.open(chat("m"));
            rig.wait(seconds(20));
            exchange.end_with(outcome, |figures| figures.status = status);
        }
        assert!(is_hung(&rig), "{outcome:?} {status:?}");
    }
}

#[test]
fn a_restart_of_the_engine_ends_the_hang() {
    let rig = warm();
    assert!(frozen_for(&rig, &chat("m"), 1, 30).is_some());
    rig.open(chat("m")).end(Outcome::Unreachable);
    assert!(!is_hung(&rig));
}

#[test]
fn a_stream_that_a_slow_client_holds_up_owes_nothing() {
    let rig = warm();
    let mut stream = rig.open(chat("m"));
    stream.tokens(5, ms(20));
    stream.event(Event::TimingEnded);
    assert_eq!(hangs_after(&rig, 900), None);
    assert_eq!(silence(&rig), 0.0);
}

#[test]
fn an_unanswered_probe_is_a_hang_with_no_traffic_or_beside_one_long_request() {
    let rig = warm();
    let watchdog = rig.metrics.watchdog();
    let probe = watchdog.owe_probe(&chat("m"), rig.now());
    assert_eq!(hangs_after(&rig, 900), Some(60));
    probe.end(Outcome::Ok, Some(200), rig.now());
    assert!(!is_hung(&rig));

    let _long = rig.open(whole());
    assert!(!watchdog.has_room(rig.now()), "it may have only one slot");
    rig.serve("m", 50.0);
    assert!(watchdog.has_room(rig.now()));
    assert_eq!(hangs_after(&rig, 100), None);
    let _probe = watchdog.owe_probe(&chat("m"), rig.now());
    assert_eq!(hangs_after(&rig, 900), Some(30));
}

#[test]
fn the_engine_s_own_counters_settle_what_whole_replies_cannot() {
    let rig = warm();
    let _batch: Vec<_> = (0..32).map(|_| rig.open(whole())).collect();
    for _ in 0..20 {
        assert_eq!(hangs_after(&rig, 40), None);
        rig.metrics.watchdog().seen_working(rig.now());
    }

    let rig = warm();
    let _long = rig.open(whole());
    assert_eq!(hangs_after(&rig, 90), None);
    rig.metrics.watchdog().seen_stuck(rig.now());
    assert!(is_hung(&rig));
}

#[test]
fn steps_whose_output_reaches_no_stream_do_not_hide_a_hang() {
    let rig = warm();
    let _streams: Vec<_> = (0..3).map(|_| rig.open(chat("m"))).collect();
    rig.wait(seconds(40));
    rig.metrics.watchdog().seen_working(rig.now());
    assert_eq!(hangs_after(&rig, 900), Some(20));
}

/// An engine with 16 slots, a queue and 30 tokens a second for each, whose clients wait 30 s.
/// After five minutes at half its capacity it gets `overload` times its capacity for an hour.
/// Returns the longest silence, or `None` for a verdict of a hang.
fn overloaded_hour(streamed_share: f64, overload: f64, fewest_steps: f64) -> Option<f64> {
    const STEP: Duration = Duration::from_millis(200);
    const MEAN_STEPS: f64 = 40.0;
    let (rig, mut random) = (Rig::default(), fastrand::Rng::with_seed(7));
    let (mut jobs, mut due, mut longest) = (Vec::new(), 0.0, 0.0_f64);
    for step in 0..(300 + 3600) * 5 {
        let load = if step < 300 * 5 { 0.5 } else { overload };
        due += 2.0 * random.f64() * load * 16.0 / MEAN_STEPS;
        while due >= 1.0 {
            due -= 1.0;
            let streamed = random.f64() < streamed_share;
            let steps =
                (fewest_steps - random.f64().max(1e-9).ln() * (MEAN_STEPS - fewest_steps)) as u32;
            let exchange = rig.open(if streamed { chat("m") } else { whole() });
            jobs.push((exchange, streamed, steps, step + 30 * 5));
        }
        rig.wait(STEP);
        for (exchange, streamed, steps, _) in jobs.iter_mut().take(16) {
            *steps -= 1;
            exchange.tokens(usize::from(*streamed), Duration::ZERO);
        }
        for (exchange, _, steps, _) in jobs.extract_if(.., |job| job.2 == 0 || job.3 <= step) {
            exchange.end([Outcome::ClientAbort, Outcome::Ok][usize::from(steps == 0)]);
        }
        if step % 5 == 0 {
            if rig.metrics.hang(rig.now()).is_some() {
                return None;
            }
            longest = longest.max(silence(&rig));
        }
    }
    Some(longest)
}

#[test]
fn an_hour_of_healthy_overload_is_no_hang() {
    for (streamed_share, overload) in [(1.0, 3.0), (0.5, 1.5), (0.0, 1.5), (0.0, 4.0)] {
        let longest = overloaded_hour(streamed_share, overload, 5.0);
        assert!(longest.is_some(), "{streamed_share} {overload}");
    }
}

#[test]
fn overload_in_which_every_client_leaves_before_its_whole_reply_is_no_hang() {
    for overload in [1.5, 4.0] {
        let longest = overloaded_hour(0.0, overload, 35.0);
        assert!(longest > Some(300.0), "{overload} {longest:?}");
    }
}
