//! Stages each cause of the diagnosis, and reads the answer ten minutes later.

use std::collections::BTreeMap;

use strum::VariantArray;
use toktach::engine::{Cause, Profile};

use crate::Case;
use crate::simulated::{Mix, Replica};

/// By the staged cause, what was answered.
#[derive(Default)]
pub struct Answers(BTreeMap<usize, Vec<Cause>>);

pub fn stage(case: &Case<'_>, profile: &Profile, each: u64) -> Answers {
    let mut answers = Answers::default();
    if each == 0 {
        return answers;
    }
    let case = &Case {
        trace: &case.trace.without_drift(),
        ..case.clone()
    };
    let capacity = case.capacity(&Mix::default());
    let has_cache = case.capacity(&Mix {
        cache_hits: 0.0,
        ..Mix::default()
    }) < capacity;
    for &cause in Cause::VARIANTS {
        if cause != Cause::LostCacheHits || has_cache {
            let play = |number| {
                answer(
                    case,
                    profile,
                    capacity,
                    cause,
                    case.seed_for((cause as usize, number)),
                )
            };
            answers
                .0
                .insert(cause as usize, (0..each).map(play).collect());
        }
    }
    answers
}

fn answer(case: &Case<'_>, profile: &Profile, capacity: f64, cause: Cause, seed: u64) -> Cause {
    let (mut replica, mut arrivals) = (Replica::new(&case.setup, seed), case.trace.arrivals(!seed));
    replica.metrics.monitor().adopt(profile.clone());
    let (mut rate, mut mix) = (0.2 * capacity, Mix::default());
    replica.serve(1200.0, rate, &mut arrivals, &mix);
    match cause {
        Cause::Hung => replica.frozen = true,
        Cause::Failing => replica.failing = 0.4,
        Cause::SlowerDecoding => replica.slowdown[0] = 1.1,
        Cause::SlowerPrefill => replica.slowdown[1] = 1.15,
        Cause::LongerPrompts => mix.input = 3.0,
        Cause::LostCacheHits => mix.cache_hits = 0.0,
        Cause::Queueing => rate = 1.4 * capacity,
        Cause::Busier => rate *= 2.5,
        Cause::Healthy => {}
        Cause::Unknown => mix.streamed = 0.0,
    }
    replica.serve(600.0, rate, &mut arrivals, &mix);
    replica.diagnosis().cause
}

impl Answers {
    pub fn merge(&mut self, other: Self) {
        for (cause, answers) in other.0 {
            self.0.entry(cause).or_default().extend(answers);
        }
    }

    /// Prints the table, and returns whether each cause was named in nine runs of ten, and no other.
    pub fn report(&self) -> bool {
        if !self.0.is_empty() {
            println!("\n| Staged | Runs | Right | Wrong answers |\n|---|--:|--:|---|");
        }
        let mut met = true;
        for (&cause, answers) in &self.0 {
            let cause = Cause::VARIANTS[cause];
            let right = answers.iter().filter(|answer| **answer == cause).count();
            let wrong: Vec<_> = answers
                .iter()
                .filter(|answer| ![cause, Cause::Unknown].contains(answer))
                .collect();
            println!("| {cause:?} | {} | {right} | {wrong:?} |", answers.len());
            met &= right * 10 >= answers.len() * 9 && wrong.is_empty();
        }
        met
    }
}
