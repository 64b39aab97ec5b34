//! Seeded mutations of real traffic, checked as the fuzz targets check theirs.

use toktach::observe::{Ending, PendingFigures};

use crate::cases::cases;

#[path = "../../fuzz/src/invariants.rs"]
mod invariants;

const SPLICES: [&str; 14] = [
    "\"",
    "\\",
    "{",
    "}",
    "[",
    "]",
    "\r",
    "\n\n",
    "null",
    "-1",
    "1e999",
    "18446744073709551615",
    "\"index\":127,",
    "\\ud800",
];

fn mutate(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let at = random.usize(..=bytes.len());
    let end = (at + random.usize(..12)).min(bytes.len());
    match random.u8(..4) {
        0 => drop(bytes.drain(at..end)),
        1 => bytes.insert(at, random.u8(..)),
        2 => drop(bytes.splice(at..end, random.choice(SPLICES).unwrap().bytes())),
        _ => bytes.extend_from_within(at..),
    }
}

#[test]
fn mutated_traffic_never_panics_and_never_depends_on_its_reads() {
    let mut random = fastrand::Rng::with_seed(3);
    let cases = cases();
    for round in 0..4_000 {
        let mut exchange = cases[round % cases.len()].1.clone();
        if random.u8(..4) == 0 {
            exchange
                .path
                .clone_from(&random.choice(&cases).unwrap().1.path);
            mutate(&mut exchange.request, &mut random);
        }
        for _ in 0..random.u8(1..4) {
            let read = random.usize(..exchange.reads.len());
            mutate(&mut exchange.reads[read].1, &mut random);
        }
        exchange.reads.retain(|(_, bytes)| !bytes.is_empty());
        exchange.ending = random
            .choice([Ending::Complete, Ending::ClientLeft, Ending::UpstreamBroke])
            .unwrap();
        let whole = exchange.observe_with(PendingFigures::into_figures);
        match &whole {
            Some(whole) => invariants::check(&whole.figures),
            // The request has lost the keys that showed its API.
            None => assert!(exchange.rules.route(&exchange.path).unwrap().is_doubtful()),
        }
        let exchange = exchange.resplit(|| random.usize(1..40));
        let split = exchange.observe_with(PendingFigures::into_figures);
        assert_eq!(split, whole, "round {round}");
    }
}
