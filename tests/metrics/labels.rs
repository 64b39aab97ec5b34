//! Which model names become labels.

use toktach::export::prometheus::Format;
use toktach::metrics::{CounterId, GaugeId, HistogramId, OTHER_MODELS};
use toktach::observe::{Event, Outcome, Request};

use crate::rig::{Rig, chat, ms, policy, seconds};

fn with_slots(max_models: usize) -> Rig {
    Rig::with(|settings| settings.max_models = max_models)
}

fn with_policy(models: &[&str], aliases: &[(&str, &str)]) -> Rig {
    Rig::with(|settings| settings.policy = policy(models, aliases))
}

/// A request that the engine accepts, in no time at all.
fn accept(rig: &Rig, model: &str) {
    rig.accepted(model).end(Outcome::Ok);
}

fn requests(rig: &Rig, model: &str) -> f64 {
    rig.counter(CounterId::Requests, &[model])
}

fn has(rig: &Rig, model: &str) -> bool {
    rig.models().iter().any(|label| label == model)
}

#[test]
fn a_thousand_accepted_names_leave_the_series_bounded_and_every_request_counted() {
    let rig = Rig::default();
    (0..1000).for_each(|n| accept(&rig, &format!("junk-{n}")));
    assert_eq!(rig.models().len(), 64 + 1);
    assert_eq!(rig.counter(CounterId::Requests, &[]), 1000.0);
    assert_eq!(requests(&rig, OTHER_MODELS), 936.0);
    assert_eq!(rig.counter(CounterId::LabelOverflows, &["no_slot"]), 936.0);
    assert_eq!(rig.counter(CounterId::LabelEvictions, &[]), 0.0);
}

#[test]
fn refused_names_cannot_use_up_the_slots() {
    let rig = Rig::default();
    (0..1000).for_each(|n| rig.refuse(&format!("junk-{n}")));
    assert_eq!(rig.models().len(), 8 + 1);
    assert_eq!(rig.counter(CounterId::Requests, &["rejected"]), 1000.0);

    (0..64).for_each(|n| accept(&rig, &format!("real-{n}")));
    assert!((0..64).all(|n| requests(&rig, &format!("real-{n}")) == 1.0));
    assert_eq!(rig.models().len(), 64 + 1);
}

#[test]
fn a_first_request_that_hangs_or_fails_shows_under_its_own_name() {
    let rig = Rig::default();
    let _hanging = rig.open(chat("hangs"));
    rig.open(chat("down")).end(Outcome::Unreachable);
    rig.wait(seconds(60));
    assert_eq!(rig.gauge(GaugeId::Stalled, &["hangs", "waiting"]), 1.0);
    assert_eq!(
        rig.counter(CounterId::Requests, &["down", "unreachable"]),
        1.0
    );
}

#[test]
fn refused_names_make_way_for_new_ones_after_a_minute() {
    let rig = Rig::default();
    (0..8).for_each(|n| rig.refuse(&format!("junk-{n}")));
    rig.refuse("early");
    rig.wait(seconds(60));
    rig.refuse("late");
    assert!(!has(&rig, "early") && has(&rig, "late"));
    assert_eq!(rig.models().len(), 8 + 1);
}

#[test]
fn an_open_request_whose_slot_is_taken_moves_to_the_overflow() {
    let rig = with_slots(1);
    let hanging = rig.open(chat("hangs"));
    accept(&rig, "real");
    assert_eq!(rig.models(), ["real", OTHER_MODELS]);
    assert_eq!(rig.gauge(GaugeId::InFlight, &[OTHER_MODELS]), 1.0);
    hanging.end(Outcome::ClientAbort);
    assert_eq!(rig.gauge(GaugeId::InFlight, &[]), 0.0);
    assert_eq!(requests(&rig, OTHER_MODELS), 1.0);
}

#[test]
fn a_real_model_gets_a_slot_in_the_middle_of_accepted_junk() {
    let rig = Rig::default();
    for n in 0..3000 {
        accept(&rig, &format!("junk-{n}"));
        if n % 500 == 499 {
            rig.serve("real", 50.0);
        }
    }
    assert_eq!(requests(&rig, "real"), 5.0, "all but its first");
    assert_eq!(rig.histogram(HistogramId::OutputSpeed, &["real"]).count, 5);
    assert_eq!(rig.counter(CounterId::LabelEvictions, &[]), 1.0);
    assert!(!rig.text(Format::Text).contains("\"junk-0\""));
}

#[test]
fn a_busier_name_keeps_its_slot_until_it_is_long_idle() {
    let rig = with_slots(1);
    (0..10).for_each(|_| accept(&rig, "old"));
    (0..5).for_each(|_| accept(&rig, "new"));
    assert!(has(&rig, "old"));
    rig.wait(seconds(3600));
    accept(&rig, "new");
    assert_eq!(rig.models(), ["new", OTHER_MODELS]);
}

#[test]
fn neither_an_open_stream_nor_a_configured_model_loses_its_slot() {
    let rig = Rig::with(|settings| {
        settings.max_models = 2;
        settings.policy = policy(&["configured", "*"], &[]);
    });
    let _open = rig.accepted("streaming");
    rig.wait(seconds(7200));
    (0..50).for_each(|_| accept(&rig, "pushy"));
    assert_eq!(rig.models(), ["configured", "streaming", OTHER_MODELS]);
}

#[test]
fn repeated_junk_churns_few_series_a_minute() {
    let rig = Rig::default();
    (0..64).for_each(|n| accept(&rig, &format!("once-{n}")));
    for minute in 1..=2 {
        (0..1000).for_each(|n| accept(&rig, &format!("twice-{}", n / 2)));
        assert_eq!(
            rig.counter(CounterId::LabelEvictions, &[]),
            f64::from(8 * minute)
        );
        rig.wait(seconds(60));
    }
}

#[test]
fn aliases_apply_before_the_allowlist_and_the_most_specific_wins() {
    let aliases = [
        ("llama*", "llama"),
        ("llama-70b*", "big"),
        ("llama-70b-x", "x"),
    ];
    let rig = with_policy(&["llama", "big", "qwen?-*"], &aliases);
    assert_eq!(
        rig.models(),
        ["big", "llama"],
        "configured models start at zero"
    );
    assert_eq!(rig.counter(CounterId::Requests, &["big", "truncated"]), 0.0);

    for name in [
        "llama-8b",
        "llama-70b-q4",
        "llama-70b-x",
        "qwen?-7b",
        "qwen3-7b",
    ] {
        accept(&rig, name);
    }
    let counts = ["llama", "big", "qwen?-7b", OTHER_MODELS].map(|label| requests(&rig, label));
    assert_eq!(counts, [1.0, 1.0, 1.0, 2.0]);
    assert_eq!(
        rig.counter(CounterId::LabelOverflows, &["not_allowed"]),
        2.0
    );
}

#[test]
fn a_reload_applies_at_once_and_drops_old_labels_after_their_last_scrape() {
    let rig = with_policy(&["unused", "*"], &[]);
    let accept_each = || ["renamed", "banned", "kept"].map(|name| accept(&rig, name));
    accept_each();
    rig.metrics
        .reload(&policy(&["k*", "new"], &[("renamed", "new")]), rig.now());
    accept_each();
    let counts = ["renamed", "new", "banned", "kept"].map(|label| requests(&rig, label));
    assert_eq!(counts, [1.0, 1.0, 1.0, 2.0]);

    rig.wait(seconds(60));
    rig.metrics.tick(rig.now());
    assert_eq!(rig.models(), ["kept", "new", OTHER_MODELS]);
}

fn nameless() -> Request {
    Request {
        model: None,
        ..chat("")
    }
}

#[test]
fn nameless_requests_take_the_name_that_replies_give() {
    let rig = Rig::default();
    let mut first = rig.open(nameless());
    first.accept();
    assert_eq!(rig.gauge(GaugeId::InFlight, &["unknown"]), 1.0);
    first.event(Event::ModelNamed("served.gguf"));
    first.tokens(3, ms(10));
    first.end(Outcome::Ok);

    let mut second = rig.open(nameless());
    assert_eq!(rig.gauge(GaugeId::InFlight, &["served.gguf"]), 1.0);
    second.accept();
    second.tokens(2, ms(10));
    second.end(Outcome::Ok);
    assert_eq!(rig.models(), ["served.gguf"]);
    assert_eq!(rig.counter(CounterId::StreamedTokens, &[]), 5.0);
}

#[test]
fn the_first_replies_keep_their_timings_when_they_name_their_model_last() {
    let rig = Rig::default();
    let mut replies = [rig.open(nameless()), rig.open(nameless())];
    for reply in &mut replies {
        reply.accept();
        reply.tokens(3, ms(10));
    }
    for mut reply in replies {
        reply.event(Event::ModelNamed("served.gguf"));
        reply.end(Outcome::Ok);
    }
    assert_eq!(rig.models(), ["served.gguf"]);
    assert_eq!(rig.counter(CounterId::StreamedTokens, &[]), 6.0);
    let samples = |id, key| rig.histogram(id, key).count;
    assert_eq!(samples(HistogramId::TimeToFirstToken, &["0-1k"]), 2);
    assert_eq!(samples(HistogramId::TimeToFirstAnswer, &[]), 2);
    assert_eq!(samples(HistogramId::InterTokenLatency, &[]), 4);
}

#[test]
fn a_name_that_nobody_gives_is_unknown_whatever_the_allowlist() {
    let rig = with_policy(&["a*"], &[]);
    rig.open(nameless()).end(Outcome::Rejected);
    accept(&rig, " ");
    assert_eq!(requests(&rig, "unknown"), 2.0);
}

#[test]
fn hostile_names_stay_one_short_label_each() {
    let rig = Rig::default();
    let long = "é".repeat(100);
    for name in [
        "a\"} 1\nup{b=\"\\",
        &format!("{long}1"),
        &format!("{long}2"),
        OTHER_MODELS,
    ] {
        accept(&rig, name);
    }
    let models = rig.models();
    assert_eq!(models.len(), 4);
    assert!(models.iter().all(|label| label.len() <= 128));
    let escaped = "toktach_streamed_tokens_total{model=\"a\\\"} 1\u{fffd}up{b=\\\"\\\\\"} 0";
    for format in [Format::Text, Format::OpenMetrics] {
        assert!(
            rig.text(format)
                .lines()
                .any(|line| line.starts_with(escaped))
        );
    }
}
