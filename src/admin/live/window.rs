//! Recent quantiles of a histogram that only ever grows.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use crate::metrics::Distribution;

/// How many steps a window remembers.
pub(super) const STEPS: usize = 60;
/// Stands for the zero bucket, below every native index.
const ZERO: i32 = i32::MIN;

/// Quantiles are as fine as native buckets: within 4.4% for speeds and gaps, and 9% otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Spread {
    pub samples: u64,
    pub mean: f32,
    pub p10: f32,
    pub p50: f32,
    pub p90: f32,
}

/// Samples by native bucket.
#[derive(Default)]
struct Counts {
    sum: f64,
    buckets: BTreeMap<i32, u64>,
}

#[derive(Default)]
pub(super) struct Window {
    schema: i32,
    total: Counts,
    /// What each step added, the latest first.
    steps: VecDeque<(f64, Vec<(i32, u64)>)>,
}

impl Window {
    /// Takes one step, to the sum of these series.
    pub fn advance<'a>(&mut self, series: impl Iterator<Item = &'a Distribution>) {
        let mut total = Counts::default();
        for distribution in series {
            let native = &distribution.native;
            self.schema = native.schema;
            let zero = [(ZERO, native.zero_count)];
            total.add(distribution.sum, native.filled().chain(zero));
        }
        if total.sum < self.total.sum {
            // The model lost its label and got it back.
            self.total = Counts::default();
        }
        let added = total.buckets.iter().filter_map(|(&index, &count)| {
            let before = self.total.buckets.get(&index).copied().unwrap_or(0);
            (count > before).then(|| (index, count - before))
        });
        self.steps.truncate(STEPS - 1);
        self.steps
            .push_front((total.sum - self.total.sum, added.collect()));
        self.total = total;
    }

    /// `None` if the last `steps` brought no sample.
    pub fn spread(&self, steps: usize) -> Option<Spread> {
        let mut counts = Counts::default();
        for (sum, added) in self.steps.iter().take(steps) {
            counts.add(*sum, added.iter().copied());
        }
        let samples: u64 = counts.buckets.values().sum();
        if samples == 0 {
            return None;
        }
        let mean = counts.sum / samples as f64;
        // Within one bucket the mean is the better guess, and for a lone request it is exact.
        let quantile = |share: f64| match counts.buckets.len() {
            1 => mean as f32,
            _ => counts.value_at(share * samples as f64, self.schema) as f32,
        };
        Some(Spread {
            samples,
            mean: mean as f32,
            p10: quantile(0.1),
            p50: quantile(0.5),
            p90: quantile(0.9),
        })
    }
}

impl Counts {
    fn add(&mut self, sum: f64, buckets: impl Iterator<Item = (i32, u64)>) {
        self.sum += sum;
        for (index, count) in buckets {
            *self.buckets.entry(index).or_default() += count;
        }
    }

    /// Interpolates as Prometheus 3 does.
    fn value_at(&self, mut rank: f64, schema: i32) -> f64 {
        for (&index, &count) in &self.buckets {
            let count = count as f64;
            if rank <= count {
                let position = f64::from(index) - 1.0 + rank / count;
                return (position / f64::from(1 << schema)).exp2();
            }
            rank -= count;
        }
        0.0
    }
}
