//! The series by caller, and their bound.

use toktach::metrics::CounterId;
use toktach::observe::Outcome;

use crate::rig::{Rig, chat, ms, seconds};

fn call(rig: &Rig, caller: Option<&str>, model: &str, outcome: Outcome) {
    let mut exchange = rig.open(chat(model));
    exchange.recording.attribute_to(caller.map(Into::into));
    if outcome == Outcome::Ok {
        exchange.accept();
        exchange.tokens(3, ms(1));
    }
    exchange.end(outcome);
}

fn callers(rig: &Rig) -> Vec<String> {
    let all = rig.metrics.counter(CounterId::CallerRequests);
    all.iter().map(|one| one.label("caller").into()).collect()
}

#[test]
fn a_caller_has_its_requests_and_tokens_by_model() {
    let rig = Rig::default();
    rig.serve("m", 50.0);
    assert_eq!(callers(&rig), [""; 0], "there are none unless asked for");
    call(&rig, Some("search"), "m", Outcome::Ok);
    call(&rig, Some("search"), "m", Outcome::Ok);
    call(&rig, Some("search"), "n", Outcome::Throttled);
    call(&rig, None, "m", Outcome::Ok);
    for (id, labels, expected) in [
        (CounterId::CallerRequests, ["search", "m"], 2.0),
        (CounterId::CallerInputTokens, ["search", "m"], 200.0),
        (CounterId::CallerOutputTokens, ["search", "m"], 6.0),
        (CounterId::CallerRequests, ["search", "n"], 1.0),
        (CounterId::CallerRequests, ["unknown", "m"], 1.0),
    ] {
        assert_eq!(rig.counter(id, &labels), expected, "{id:?} {labels:?}");
    }
}

#[test]
fn open_and_finished_requests_name_their_caller() {
    let rig = Rig::default();
    let mut exchange = rig.open(chat("m"));
    exchange.recording.attribute_to(Some("search".into()));
    let open = rig.metrics.open_requests(rig.now());
    assert_eq!(open[0].caller.as_deref(), Some("search"));
    exchange.end(Outcome::Ok);
    let finished = rig.metrics.recent_requests(0);
    assert_eq!(finished[0].1.caller.as_deref(), Some("search"));
}

#[test]
fn a_busy_caller_gets_a_label_among_thousands_who_come_once() {
    for outcome in [Outcome::Ok, Outcome::Rejected] {
        let rig = Rig::default();
        for number in 0..10_000 {
            call(&rig, Some(&format!("once-{number}")), "m", outcome);
            if number >= 5000 && number % 50 == 0 {
                call(&rig, Some("busy"), "m", Outcome::Ok);
            }
        }
        assert_eq!(callers(&rig).len(), 101);
        assert!(rig.counter(CounterId::CallerRequests, &["busy"]) >= 97.0);
        let total = rig.counter(CounterId::CallerRequests, &[]);
        assert_eq!(total, 10_099.0, "all but the evicted caller's one request");
    }
}

#[test]
fn labels_change_slowly_and_go_to_those_who_are_busy_now() {
    let rig = Rig::default();
    let crowd = |name: &str, rounds: usize| {
        for number in (0..100).cycle().take(100 * rounds) {
            call(&rig, Some(&format!("{name}-{number}")), "m", Outcome::Ok);
        }
        callers(&rig).iter().filter(|c| c.starts_with(name)).count()
    };
    assert_eq!(crowd("old", 10), 100);
    assert_eq!(crowd("new", 10), 0);
    rig.wait(seconds(3600));
    assert_eq!(crowd("new", 10), 16);
}

#[test]
fn a_model_that_loses_its_label_takes_its_callers_series_along() {
    let rig = Rig::with(|settings| settings.max_models = 1);
    call(&rig, Some("early"), "refused", Outcome::Rejected);
    call(&rig, Some("late"), "m", Outcome::Ok);
    assert_eq!(callers(&rig), ["late"]);
}
