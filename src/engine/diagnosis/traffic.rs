//! The traffic of the last few minutes, and the traffic that is usual.

use std::collections::VecDeque;

use crate::engine::finding::Finding;
use crate::engine::steps::{Counts, Sighting};
use crate::observe::Outcome;

/// The readings that count as recent, beside the running one.
const RECENT: usize = 4;
/// With fewer recent requests than this, so many earlier readings may join them.
const ENOUGH_REQUESTS: f64 = 150.0;
const EARLIER: usize = 5;
/// So many ended requests show the share that fails.
pub(super) const ENOUGH_ENDED: f64 = 20.0;
/// Fewer may be one quiet spell, beside which all later traffic would be busier.
const LEAST_USUAL_REQUESTS: f64 = 60.0;
/// A lasting change becomes usual over about this many readings.
const MEMORY: f64 = 60.0;

/// Samples, as sums that add.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Samples {
    pub count: f64,
    pub sum: f64,
    squares: f64,
}

impl Samples {
    fn add(&mut self, value: f64) {
        self.count += 1.0;
        self.sum += value;
        self.squares += value * value;
    }

    pub fn mean(self) -> Option<f64> {
        (self.count > 0.0).then(|| self.sum / self.count)
    }

    pub fn variance(self) -> f64 {
        self.mean()
            .map_or(0.0, |mean| self.squares / self.count - mean * mean)
            .max(1e-6)
    }

    /// By how many standard errors its mean lies above that of `usual`.
    pub fn deviations_above(self, usual: Self) -> f64 {
        let Some((ours, theirs)) = self
            .mean()
            .zip(usual.mean())
            .filter(|_| self.count.min(usual.count) >= 8.0)
        else {
            return 0.0;
        };
        (ours - theirs) / (usual.variance() * (1.0 / self.count + 1.0 / usual.count)).sqrt()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traffic {
    pub seconds: f64,
    /// The logarithm of each arriving prompt's estimated length, which has a long tail.
    pub log_prompts: Samples,
    /// The requests that arrived in each whole reading. They vary more than chance if they come in bunches.
    pub arrivals: Samples,
    pub log_answers: Samples,
    /// The share of each prompt that was cached, where the engine says.
    pub cached: Samples,
    /// One for each ended request that failed, or was turned away, and zero for the others.
    pub failed: Samples,
    pub throttled: Samples,
    pub waiting: Samples,
    pub prefill: Samples,
}

impl Traffic {
    fn samples(&mut self) -> [&mut Samples; 8] {
        let Self {
            seconds: _,
            log_prompts,
            arrivals,
            log_answers,
            cached,
            failed,
            throttled,
            waiting,
            prefill,
        } = self;
        [
            log_prompts,
            arrivals,
            log_answers,
            cached,
            failed,
            throttled,
            waiting,
            prefill,
        ]
    }

    fn add(&mut self, mut other: Self, weight: f64) {
        self.seconds += other.seconds * weight;
        for (ours, theirs) in self.samples().into_iter().zip(other.samples()) {
            ours.count += theirs.count * weight;
            ours.sum += theirs.sum * weight;
            ours.squares += theirs.squares * weight;
        }
    }

    fn add_ended(&mut self, counts: &Counts) {
        use Outcome::{Ok, Throttled, Truncated, Unreachable, UpstreamError};
        self.failed.add(f64::from(matches!(
            counts.outcome,
            UpstreamError | Truncated | Unreachable
        )));
        self.throttled.add(f64::from(counts.outcome == Throttled));
        if let (Ok, Some(output)) = (counts.outcome, counts.output) {
            self.log_answers.add((output.tokens.max(1) as f64).ln());
        }
        if let (Some(cached), Some(input)) = (counts.cached, counts.input) {
            self.cached
                .add((cached as f64 / input.tokens.max(1) as f64).min(1.0));
        }
    }
}

#[derive(Default)]
pub(in crate::engine) struct TrafficHistory {
    running: Traffic,
    running_since: f64,
    recent: VecDeque<Traffic>,
    /// The readings that last became usual, each with what was usual before it.
    earlier: VecDeque<(Traffic, Traffic)>,
    pub(super) usual: Traffic,
}

impl TrafficHistory {
    pub fn see(&mut self, sighting: &Sighting) {
        match sighting {
            Sighting::Arrived(arrival) if arrival.choices > 0 => {
                self.running
                    .log_prompts
                    .add((arrival.estimated_prompt_tokens.max(1) as f64).ln());
            }
            Sighting::Counted(Some(counts)) => self.running.add_ended(counts),
            _ => {}
        }
    }

    pub fn add(&mut self, finding: Finding) {
        if let Finding::FirstToken { waiting, prefill } = finding {
            self.running.waiting.add(waiting);
            self.running.prefill.add(prefill);
        }
    }

    pub fn end_reading(&mut self, now: f64, as_usual: bool) {
        self.running.seconds = now - std::mem::replace(&mut self.running_since, now);
        self.running.arrivals.add(self.running.log_prompts.count);
        self.recent.push_back(std::mem::take(&mut self.running));
        if self.recent.len() <= RECENT {
            return;
        }
        // Were idle time usual, any traffic would be busier.
        let idle = self
            .recent
            .iter()
            .all(|reading| reading.log_prompts.count == 0.0);
        let Some(past) = self.recent.pop_front().filter(|_| !idle) else {
            self.earlier.clear();
            return;
        };
        let usual = std::mem::take(&mut self.usual);
        self.earlier.truncate(EARLIER - 1);
        self.earlier.push_front((past, usual));
        self.usual.add(usual, 1.0 - 1.0 / MEMORY);
        // A short history must not take a change for usual any sooner than a long one.
        let filled = usual.seconds / (past.seconds * MEMORY);
        let weight = if as_usual || usual.log_prompts.count < LEAST_USUAL_REQUESTS {
            1.0
        } else {
            filled.min(1.0)
        };
        self.usual.add(past, weight);
    }

    pub(super) fn recent(&self, now: f64) -> Traffic {
        self.last(RECENT, now)
    }

    /// The recent and the usual traffic, parted earlier if few requests arrive. A change then
    /// shows later, and also lasts longer in the diagnosis.
    pub(super) fn further_back(&self, now: f64) -> (Traffic, Traffic) {
        let (mut recent, mut usual) = (self.recent(now), self.usual);
        for &(reading, before) in &self.earlier {
            if recent.log_prompts.count >= ENOUGH_REQUESTS || before.seconds < recent.seconds {
                break;
            }
            recent.add(reading, 1.0);
            usual = before;
        }
        (recent, usual)
    }

    /// For what needs few requests to show, and should clear soon.
    pub(super) fn latest(&self, now: f64) -> Traffic {
        let enough = |traffic: &Traffic| traffic.failed.count >= ENOUGH_ENDED;
        (1..RECENT)
            .map(|readings| self.last(readings, now))
            .find(enough)
            .unwrap_or_else(|| self.recent(now))
    }

    fn last(&self, readings: usize, now: f64) -> Traffic {
        let mut sum = Traffic {
            seconds: now - self.running_since,
            ..self.running
        };
        self.recent
            .iter()
            .rev()
            .take(readings)
            .for_each(|past| sum.add(*past, 1.0));
        sum
    }
}
