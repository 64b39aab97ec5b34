//! The latest requests and steps, in bounded memory. All times are in seconds.

use std::collections::VecDeque;

use crate::engine::finding::Unjudged;
use crate::engine::steps::{Counts, Sighting, Step};
use crate::observe::Outcome;

const MOST_REQUESTS: usize = 4096;
const MOST_DECODING: usize = 2048;
const MOST_MIXED: usize = 4096;
/// Clean steps of one batch size are kept as one, up to this many.
const MERGED: f32 = 32.0;
/// A longer pause is an incident, and says nothing of the steps to come.
const LONGEST_PAUSE: f64 = 0.5;
/// Larger counts are no engine's, and would make a replay endless.
const MOST_INPUT: u64 = 1 << 21;
const MOST_OUTPUT: u64 = 1 << 17;
const MOST_CHOICES: u32 = 16;

#[derive(Clone, Default)]
pub struct Recent {
    pub(super) now: f64,
    pub(super) window: f64,
    /// In order of arrival.
    pub(super) requests: VecDeque<Seen>,
    /// Apart from the mixed steps, which in overload would crowd them out.
    pub(super) decoding: VecDeque<Steps>,
    pub(super) mixed: VecDeque<Mixed>,
    in_run: bool,
    /// The last mixed step whose prompt had no counts, and why.
    pub(super) uncounted: Option<(f64, Unjudged)>,
}

#[derive(Clone, Copy)]
pub(super) struct Seen {
    id: u64,
    pub arrived: f64,
    pub first_token: Option<f64>,
    pub ended: Option<f64>,
    pub streamed: bool,
    pub choices: u32,
    pub estimated_input: u32,
    /// A request that is open or has failed has none, though it is demand.
    pub size: Option<Size>,
}

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub input: u32,
    pub cached: u32,
    /// Over all choices.
    pub output: u32,
}

impl Size {
    /// A like request with another prompt, of which the same share is cached.
    pub fn with_input(self, tokens: f64) -> Self {
        let input = tokens.clamp(1.0, MOST_INPUT as f64);
        Self {
            input: input as u32,
            cached: (input * f64::from(self.cached) / f64::from(self.input)) as u32,
            ..self
        }
    }
}

/// Steps in a row with one batch size.
#[derive(Clone, Copy, Default)]
pub(super) struct Steps {
    pub end: f64,
    pub sequences: f32,
    /// The rest are sums over the steps.
    pub count: f32,
    pub seconds: f32,
    pub context: f32,
    pub gaps: f32,
    pub tokens: f32,
}

/// A step that may hold prefill, with the prompts whose first token it gave.
#[derive(Clone, Copy)]
pub(super) struct Mixed {
    pub step: Steps,
    pub uncached: f32,
    /// Each uncached token's position, summed.
    pub positions: f32,
    pub begins_run: bool,
    /// It holds work of unknown size.
    pub flawed: bool,
}

impl Recent {
    pub(in crate::engine) fn see(&mut self, id: u64, sighting: &Sighting, at: f64) {
        match sighting {
            Sighting::Arrived(arrival) if arrival.choices > 0 => {
                let seen = Seen {
                    id,
                    arrived: at,
                    first_token: None,
                    ended: None,
                    streamed: arrival.streamed,
                    choices: arrival.choices.min(MOST_CHOICES),
                    estimated_input: arrival.estimated_prompt_tokens.clamp(1, MOST_INPUT) as u32,
                    size: None,
                };
                push(&mut self.requests, seen, MOST_REQUESTS);
            }
            Sighting::Counted(counts) => self.end(id, counts.as_deref(), at),
            _ => {}
        }
    }

    pub(in crate::engine) fn first_token(&mut self, id: u64, at: f64) {
        if let Some(place) = self.place_of(id) {
            self.requests[place].first_token = Some(at);
        }
    }

    pub(in crate::engine) fn take(&mut self, step: &Step) {
        let mut steps = Steps {
            end: step.end,
            sequences: step.load.sequences.max(0) as f32,
            count: 1.0,
            seconds: step.seconds as f32,
            context: step.load.context.max(0) as f32,
            ..Steps::default()
        };
        let in_run = std::mem::replace(&mut self.in_run, step.mixed);
        if step.mixed {
            return self.add_mixed(step, steps, step.from_idle || !in_run);
        }
        let Some(seconds) = step
            .decode_seconds
            .filter(|_| step.pause < Some(LONGEST_PAUSE))
        else {
            return;
        };
        steps.seconds = seconds as f32;
        for gaps in step.gaps.iter().filter(|gaps| gaps.span == 1) {
            steps.gaps += gaps.count as f32;
            steps.tokens += gaps.tokens as f32;
        }
        match self.decoding.back_mut() {
            Some(last) if last.sequences == steps.sequences && last.count < MERGED => {
                last.end = steps.end;
                last.count += 1.0;
                last.seconds += steps.seconds;
                last.context += steps.context;
                last.gaps += steps.gaps;
                last.tokens += steps.tokens;
            }
            _ => push(&mut self.decoding, steps, MOST_DECODING),
        }
    }

    /// A copy to estimate from. `window` is that of the step indexes.
    pub(in crate::engine) fn snapshot(&self, now: f64, window: f64) -> Self {
        Self {
            now,
            window,
            ..self.clone()
        }
    }

    /// Of the last half window, or of as much of it as is remembered.
    pub(in crate::engine) fn requests_per_second(&self, now: f64, window: f64) -> f64 {
        let since = self.remembered_since(now - window / 2.0);
        let before = self.requests.partition_point(|seen| seen.arrived < since);
        (self.requests.len() - before) as f64 / (now - since).max(f64::EPSILON)
    }

    pub(super) fn remembered_since(&self, wanted: f64) -> f64 {
        match self.requests.front() {
            Some(first) if self.requests.len() + 1 >= MOST_REQUESTS => wanted.max(first.arrived),
            _ => wanted.max(0.0),
        }
    }

    fn end(&mut self, id: u64, counts: Option<&Counts>, at: f64) {
        let Some(place) = self.place_of(id) else {
            return;
        };
        if counts.is_some_and(|counts| counts.outcome == Outcome::Rejected) {
            self.requests.remove(place);
            return;
        }
        let size = |counts: &Counts| {
            let input = counts.input?.tokens.clamp(1, MOST_INPUT);
            Some(Size {
                input: input as u32,
                cached: counts.cached.unwrap_or(0).min(input) as u32,
                output: counts.output?.tokens.clamp(1, MOST_OUTPUT) as u32,
            })
        };
        let seen = &mut self.requests[place];
        seen.ended = Some(at);
        seen.size = counts
            .filter(|counts| counts.outcome == Outcome::Ok)
            .and_then(size);
    }

    fn add_mixed(&mut self, step: &Step, steps: Steps, begins_run: bool) {
        let mut mixed = Mixed {
            step: steps,
            uncached: 0.0,
            positions: 0.0,
            begins_run,
            flawed: step.shared,
        };
        for prompt in &step.prompts {
            match prompt.count {
                Ok(count) => {
                    mixed.uncached += count.uncached as f32;
                    mixed.positions +=
                        (count.uncached * (count.cached + count.uncached / 2.0)) as f32;
                }
                Err(reason) => (mixed.flawed, self.uncounted) = (true, Some((step.end, reason))),
            }
        }
        push(&mut self.mixed, mixed, MOST_MIXED);
    }

    fn place_of(&self, id: u64) -> Option<usize> {
        self.requests.iter().rposition(|seen| seen.id == id)
    }
}

fn push<T>(ring: &mut VecDeque<T>, item: T, most: usize) {
    if ring.len() == most {
        ring.pop_front();
    }
    ring.push_back(item);
}
