//! Finds, in hindsight, the steps that held a prefill.

use std::ops::Range;

use super::log::{Load, Step, StepLog};

/// A step this much longer than its clean neighbours is more likely mixed than not.
const LONG: f64 = 1.15;
/// Half the smallest prefill chunk in use, since a prompt's length is only estimated.
const TOKENS_PER_STEP: u64 = 128;
const MOST_STEPS: u64 = 1024;
/// How far back a step is still a neighbour.
const NEAR: u64 = 64;

/// The most steps that reading this many tokens can take.
pub(super) fn reach(tokens: i64) -> u64 {
    (tokens.max(0) as u64 / TOKENS_PER_STEP + 2).min(MOST_STEPS)
}

/// A prefill ended just after these steps. Marks the run at their end that stands out most from
/// clean steps, and returns when that run began.
pub(super) fn mark_run(log: &mut StepLog, steps: Range<u64>, usual: Option<f64>) -> Option<f64> {
    let clean = clean_before(log, steps.start).map(|clean| clean.seconds);
    let clean = clean.or_else(|| between_prompts(log, steps.end));
    let long = LONG * clean.or(usual).unwrap_or(0.0);
    let (mut excess, mut most, mut length) = (0.0, 0.0, 0);
    for (back, step) in log.range_mut(steps.clone()).rev().enumerate() {
        // Another request's prefill is no evidence of this one's.
        if !step.mixed {
            excess += step.seconds - long;
        }
        if excess > most {
            (most, length) = (excess, back + 1);
        }
    }
    let run = log.range_mut(steps).rev().take(length);
    run.fold(None, |_, step| {
        step.mixed = true;
        Some(step.end - step.seconds)
    })
}

/// A prefill of unknown size may lie anywhere in these steps. Marks the long ones.
pub(super) fn mark_long(log: &mut StepLog, steps: Range<u64>, usual: Option<f64>) {
    let clean = clean_before(log, steps.start);
    if clean.is_none() {
        // Where nearly all steps are mixed, length does not tell which of them it was in.
        log.range_mut(steps.clone())
            .for_each(|step| step.shared = true);
    }
    let clean = clean.or_else(|| shortest(log, steps.end));
    let expected = |load: &Load| {
        clean
            .map(|clean| clean.at_most(load))
            .or(usual)
            .unwrap_or(0.0)
    };
    for step in log.range_mut(steps) {
        match step.seconds > LONG * expected(&step.load) {
            true => (step.mixed, step.shared) = (true, true),
            false => step.cleared_by_length = true,
        }
    }
}

/// A step that others are compared with.
#[derive(Clone, Copy, Default)]
struct Reference {
    seconds: f64,
    load: Load,
}

impl Reference {
    fn of(step: &mut Step) -> Self {
        Self {
            seconds: step.seconds,
            load: step.load,
        }
    }

    /// A generous time for a clean step at another load. Small batches all take about as long.
    fn at_most(self, load: &Load) -> f64 {
        let ratio = |now: i64, then: i64, free: f64| (now as f64 + free) / (then as f64 + free);
        let sequences = ratio(load.sequences, self.load.sequences, 8.0);
        self.seconds
            * sequences
                .max(ratio(load.context, self.load.context, 16_000.0))
                .clamp(1.0, 1.6)
    }
}

fn third_shortest(steps: &mut [Reference]) -> Reference {
    *steps
        .select_nth_unstable_by(2, |a, b| a.seconds.total_cmp(&b.seconds))
        .1
}

fn near(number: u64) -> Range<u64> {
    number.saturating_sub(NEAR)..number
}

/// A clean step near this one. Of the last nine it takes the third shortest, since
/// some hold the prefill of a request that is not streamed, and has yet to end.
fn clean_before(log: &mut StepLog, number: u64) -> Option<Reference> {
    let mut clean = log
        .range_mut(near(number))
        .rev()
        .filter(|step| !step.mixed && !step.gaps.is_empty());
    let mut steps = [Reference::default(); 9];
    for slot in &mut steps {
        *slot = Reference::of(clean.next()?);
    }
    Some(third_shortest(&mut steps))
}

/// When a burst has filled the batch, every step is longer than the last clean one, and all would be
/// taken for mixed from then on. But a step that reads a prompt without finishing it reads a full
/// chunk. So steps that lie between first tokens, and are shorter than those, are clean.
fn between_prompts(log: &mut StepLog, number: u64) -> Option<f64> {
    let steps: Vec<_> = log
        .range_mut(near(number))
        .map(|step| (step.prompts.is_empty(), step.seconds))
        .collect();
    let (mut between, mut with_prompt) = (Vec::new(), Vec::new());
    for [(clear, seconds), (next_clear, next_seconds)] in steps.array_windows() {
        match (clear, next_clear) {
            (false, _) => with_prompt.push(seconds.max(*next_seconds)),
            (true, true) => between.push(*next_seconds),
            (true, false) => {}
        }
    }
    let shortest_with_prompt = lower_quartile(with_prompt)?;
    lower_quartile(between).filter(|seconds| seconds * LONG < shortest_with_prompt)
}

/// The third shortest of the near steps, whatever their labels. One or two may only have come late.
fn shortest(log: &mut StepLog, number: u64) -> Option<Reference> {
    let mut steps: Vec<_> = log.range_mut(near(number)).map(Reference::of).collect();
    (steps.len() >= 8).then(|| third_shortest(&mut steps))
}

fn lower_quartile(mut seconds: Vec<f64>) -> Option<f64> {
    let count = seconds.len();
    (count >= 8).then(|| *seconds.select_nth_unstable_by(count / 4, f64::total_cmp).1)
}
