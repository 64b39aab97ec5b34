//! From readings to a verdict on each phase, and to what the profile may learn.
//!
//! `config/prometheus/rules.yml` does the same sums on the exported counters and thresholds.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::reading::Reading;
use crate::engine::finding::{Phase, Unjudged};
use crate::engine::profile::{Profile, Spread};

pub(super) const READINGS_IN_WINDOW: usize = 4;
/// The index must be low in so many readings in a row.
const LOW_READINGS: u32 = 5;
/// A lesson is learned only if this many later readings look healthy too.
const QUARANTINE: usize = 10;
/// By phase, the share of a window that an index needs. A second holds dozens of decoding steps,
/// but may be one prompt's prefill.
const LEAST_SHARE: [f64; 2] = [0.01, 0.02];
/// With more prefill than this in a window, the engine is saturated.
const SATURATED_SHARE: f64 = 0.7;
/// The least distance of the threshold from 1.
const NARROWEST_MARGIN: f64 = 0.03;
/// By [`Spread`], that distance in a healthy index's standard deviations. Prefill needs fewer, since its
/// margin is never less than decoding's, which allows for the engine's wander.
const DEVIATIONS: [f64; 3] = [5.5, 4.5, 4.5];
const WIDEST_MARGIN: f64 = 0.13;
/// With no decode index, the wander of both phases falls on prefill, whose margin grows by this factor.
const WITHOUT_DECODE: f64 = 1.3;
/// An index from fewer timings than this, as from a few long prompts, varies more and gets a wider margin.
const ENOUGH_TIMINGS: f64 = 4.0;
/// Until the engine's own spread is known, it is taken to be this, with the weight of so many readings.
const PRIOR_SPREAD: [(f64, f64); 3] = [(0.009, 60.0), (0.009, 60.0), (0.016, 15.0)];
/// An index this far into the margin stops the learning, though it raises no alarm.
const DOUBTFUL: f64 = 0.75;
/// Pauses that take this much more of the engine's time than usual are load that is not seen.
const UNSEEN_SHARE: f64 = 0.01;
/// With less than this, a phase learns at once: of decoding, in windows, and of prefill, in runs.
const YOUNG_DECODE: f64 = 0.4;
const YOUNG_PREFILL: f64 = 200.0;

/// How one phase of the engine compares with its profile.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// Speed over the profile's speed, in the last window.
    pub index: Option<f64>,
    /// An index below this is a slowdown: one minus the smallest loss that is caught.
    pub threshold: f64,
    /// Why there is no index, or why only a large loss would be caught.
    pub doubt: Option<Unjudged>,
    /// The readings in a row in which the index was below the threshold.
    pub low_readings: u32,
}

impl Verdict {
    pub fn is_low(&self) -> bool {
        self.index.is_some_and(|index| index < self.threshold)
    }

    pub fn is_slow(&self) -> bool {
        self.low_readings >= LOW_READINGS
    }
}

pub(super) struct Verdicts {
    window_seconds: f64,
    readings: VecDeque<Reading>,
    pub by_phase: [Verdict; 2],
    indexes: [[Option<f64>; LOW_READINGS as usize]; 2],
    /// The last index was doubtful. Its absence is no recovery: a slowdown can push all traffic
    /// to loads that the profile has not seen.
    suspect: [bool; 2],
    quarantine: VecDeque<Profile>,
}

impl Verdicts {
    pub fn new(window_seconds: f64, profile: &Profile) -> Self {
        let blank = |spread| Verdict {
            index: None,
            threshold: 1.0 - margin(profile, spread),
            doubt: Some(Unjudged::TooLittleTraffic),
            low_readings: 0,
        };
        Self {
            window_seconds,
            readings: VecDeque::new(),
            by_phase: [blank(Spread::Decode), blank(Spread::Prefill)],
            indexes: Default::default(),
            suspect: [false; 2],
            quarantine: VecDeque::new(),
        }
    }

    /// The decode index of this moment, from as little as will do.
    pub fn latest_decode_index(&self, running: &Reading) -> Option<f64> {
        let least = self.window_seconds / 200.0;
        let with_last = || Reading::sum(self.readings.back().into_iter().chain([running]));
        (running.index(Phase::Decode, least))
            .or_else(|| with_last().index(Phase::Decode, least))
            .or(self.by_phase[Phase::Decode as usize].index)
    }

    pub fn is_young(&self, profile: &Profile, phase: Phase) -> bool {
        match phase {
            Phase::Decode => profile.decode_seconds() < YOUNG_DECODE * self.window_seconds,
            Phase::Prefill => profile.prefill_runs() < YOUNG_PREFILL,
        }
    }

    /// Takes a finished reading and what its steps would teach. The profile learns what it now may.
    pub fn conclude(&mut self, reading: Reading, mut lesson: Profile, profile: &mut Profile) {
        if self.readings.len() == READINGS_IN_WINDOW {
            self.readings.pop_front();
        }
        self.readings.push_back(reading);
        let window = Reading::sum(&self.readings);
        let usual_pauses = profile
            .pauses
            .get()
            .filter(|_| !self.is_young(profile, Phase::Decode));
        let unseen = usual_pauses
            .is_some_and(|usual| window.pauses > (2.0 * usual + UNSEEN_SHARE) * window.busy);
        lesson.pauses.add(reading.pauses.max(0.0), reading.busy);

        // Else a dip that straddles two readings would stay in five windows of an idle engine.
        let active =
            Reading::sum(self.readings.iter().rev().take(READINGS_IN_WINDOW - 1)).busy > 0.0;
        // Steps are released in lumps, so a window's can add up to more than its length.
        let saturated =
            window.seconds(Phase::Prefill) > SATURATED_SHARE * self.window_seconds.max(window.busy);
        for &phase in Phase::VARIANTS {
            let least = LEAST_SHARE[phase as usize] * self.window_seconds;
            let index = window.index(phase, least).filter(|_| active);
            let spread = match phase {
                Phase::Decode => Spread::Decode,
                Phase::Prefill if saturated => Spread::SaturatedPrefill,
                Phase::Prefill => Spread::Prefill,
            };
            let mut margin = if unseen {
                WIDEST_MARGIN
            } else {
                margin(profile, spread)
            };
            // Steps that read a prompt also decode, and that part is only estimated.
            match (phase, self.by_phase[Phase::Decode as usize].index) {
                (Phase::Decode, _) => {}
                (_, Some(decode)) => {
                    margin += (1.0 - NARROWEST_MARGIN / 2.0 - decode).max(0.0) / 2.0
                }
                (_, None) => margin = (WITHOUT_DECODE * margin).min(WIDEST_MARGIN),
            }
            if index.is_some() && window.timings(phase) < ENOUGH_TIMINGS {
                let widened = margin * (ENOUGH_TIMINGS / window.timings(phase)).sqrt();
                margin = widened.min(WIDEST_MARGIN).max(margin);
            }
            let verdict = &mut self.by_phase[phase as usize];
            *verdict = Verdict {
                index,
                threshold: 1.0 - margin,
                doubt: match index {
                    None => Some(window.why_unjudged(phase, least)),
                    Some(_) => unseen.then_some(Unjudged::UnseenLoad),
                },
                low_readings: verdict.low_readings.saturating_add(1),
            };
            if !verdict.is_low() {
                verdict.low_readings = 0;
            }
            if let Some(index) = index {
                self.suspect[phase as usize] = index < 1.0 - DOUBTFUL * margin;
            }
            let indexes = &mut self.indexes[phase as usize];
            indexes.rotate_left(1);
            indexes[LOW_READINGS as usize - 1] = index;
            if let Some(distance) = sustained(indexes) {
                lesson
                    .spread_mut(spread)
                    .add(distance.min(margin).powi(2), 1.0);
            }
        }
        self.learn(lesson, unseen, profile);
    }

    fn learn(&mut self, mut lesson: Profile, unseen: bool, profile: &mut Profile) {
        if unseen || self.suspect.contains(&true) {
            return self.quarantine.clear();
        }
        for &phase in Phase::VARIANTS {
            if self.is_young(profile, phase) {
                profile.take_from(&mut lesson, phase);
            }
        }
        self.quarantine.push_back(lesson);
        if self.quarantine.len() > QUARANTINE
            && let Some(mut lesson) = self.quarantine.pop_front()
        {
            Phase::VARIANTS
                .iter()
                .for_each(|&phase| profile.take_from(&mut lesson, phase));
        }
    }
}

/// How far from 1 the index stayed, on one side, in all these readings. Only that raises an alarm.
fn sustained(indexes: &[Option<f64>]) -> Option<f64> {
    let (mut lowest, mut highest) = (f64::MAX, f64::MIN);
    for index in indexes {
        (lowest, highest) = (lowest.min((*index)?), highest.max((*index)?));
    }
    Some((lowest - 1.0).max(1.0 - highest).max(0.0))
}

/// How far below 1 a healthy index does not go.
fn margin(profile: &Profile, of: Spread) -> f64 {
    let (mut squares, (spread, readings)) = (profile.spread(of), PRIOR_SPREAD[of as usize]);
    squares.add(spread * spread * readings, readings);
    let deviation = squares.get().unwrap_or_default().sqrt();
    let narrowest = match of {
        Spread::Decode => NARROWEST_MARGIN,
        Spread::Prefill | Spread::SaturatedPrefill => margin(profile, Spread::Decode),
    };
    (DEVIATIONS[of as usize] * deviation).clamp(narrowest, WIDEST_MARGIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_from_one_long_prompt_needs_twice_the_loss() {
        let margin_with = |prompts: f64| {
            let mut profile = Profile::default();
            let mut verdicts = Verdicts::new(240.0, &profile);
            let reading = Reading {
                expected: [20.0, 8.0],
                expected_squares: [0.4, 64.0 / prompts],
                actual: [20.0, 8.0],
                busy: 28.0,
                ..Reading::default()
            };
            verdicts.conclude(reading, Profile::default(), &mut profile);
            1.0 - verdicts.by_phase[Phase::Prefill as usize].threshold
        };
        assert_eq!(margin_with(4.0), margin_with(100.0));
        assert!((margin_with(1.0) / margin_with(4.0) - 2.0).abs() < 1e-9);
    }
}
