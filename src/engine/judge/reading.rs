//! The sums of one stretch of time.

use strum::VariantArray;

use crate::engine::finding::{Phase, Unjudged};

/// Times are in seconds, and arrays of two are by phase.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub expected: [f64; 2],
    /// The square of what was expected of each step or run, summed.
    pub expected_squares: [f64; 2],
    pub actual: [f64; 2],
    pub unjudged: [[f64; Unjudged::VARIANTS.len()]; 2],
    pub busy: f64,
    /// What steps that no request explains took beyond a usual one.
    pub pauses: f64,
}

impl Reading {
    pub fn sum<'a>(readings: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for reading in readings {
            for phase in 0..2 {
                sum.expected[phase] += reading.expected[phase];
                sum.expected_squares[phase] += reading.expected_squares[phase];
                sum.actual[phase] += reading.actual[phase];
                let reasons = sum.unjudged[phase].iter_mut().zip(reading.unjudged[phase]);
                reasons.for_each(|(sum, seconds)| *sum += seconds);
            }
            sum.busy += reading.busy;
            sum.pauses += reading.pauses;
        }
        sum
    }

    /// Judged or not.
    pub fn seconds(&self, phase: Phase) -> f64 {
        self.actual[phase as usize] + self.unjudged[phase as usize].iter().sum::<f64>()
    }

    /// Speed over the profile's speed, if at least this much was judged.
    pub fn index(&self, phase: Phase, least_seconds: f64) -> Option<f64> {
        let (expected, actual) = (self.expected[phase as usize], self.actual[phase as usize]);
        (actual >= least_seconds).then(|| expected / actual)
    }

    /// How many timings of equal length its judged ones are worth. One long one outweighs many short ones.
    pub fn timings(&self, phase: Phase) -> f64 {
        self.expected[phase as usize].powi(2) / self.expected_squares[phase as usize]
    }

    /// The reason behind most of what was not judged, if that would have been enough for an index.
    pub fn why_unjudged(&self, phase: Phase, least_seconds: f64) -> Unjudged {
        let seconds = self.unjudged[phase as usize];
        let most = Unjudged::VARIANTS
            .iter()
            .zip(seconds)
            .max_by(|a, b| a.1.total_cmp(&b.1));
        match most {
            Some((reason, _)) if seconds.iter().sum::<f64>() >= least_seconds => *reason,
            _ => Unjudged::TooLittleTraffic,
        }
    }
}
