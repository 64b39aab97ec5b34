//! Percentiles in bounded memory, and the uncertainty of a median.

use std::collections::BTreeMap;

use crate::export::request_log::rounded;
use crate::percentile;
use crate::tools::result::Spread;

/// Up to this many samples are kept, and their percentiles are exact.
const EXACT_SAMPLES: usize = 1000;
/// Beyond that, samples fall into buckets this far apart in logarithm, so that a percentile is
/// within 0.5% of the true one.
const BUCKET_WIDTH: f64 = 0.0099;
/// Buckets end here, which bounds their number at about 3,500.
const SMALLEST: f64 = 1e-6;
const LARGEST: f64 = 1e9;

/// With fewer samples, an interval for the median misses far more often than it claims.
const INTERVAL_SAMPLES: u64 = 5;
const Z_95: f64 = 1.96;

/// Non-negative samples of one figure.
#[derive(Default)]
pub struct Distribution {
    pub(super) samples: u64,
    pub(super) sum: f64,
    min: f64,
    max: f64,
    exact: Vec<f64>,
    buckets: BTreeMap<i32, u64>,
}

impl Distribution {
    pub fn add(&mut self, value: f64) {
        if !(0.0..=LARGEST).contains(&value) {
            return;
        }
        if self.samples == 0 || value < self.min {
            self.min = value;
        }
        self.max = self.max.max(value);
        self.samples += 1;
        self.sum += value;
        if self.samples <= EXACT_SAMPLES as u64 {
            self.exact.push(value);
        } else {
            for value in std::mem::take(&mut self.exact).into_iter().chain([value]) {
                let bucket = (value.max(SMALLEST).ln() / BUCKET_WIDTH).round() as i32;
                *self.buckets.entry(bucket).or_default() += 1;
            }
        }
    }

    pub fn into_spread(mut self) -> Option<Spread> {
        self.exact.sort_by(f64::total_cmp);
        (self.samples > 0).then(|| Spread {
            samples: self.samples,
            median: self.quantile(0.5),
            mean: rounded(self.sum / self.samples as f64),
            min: rounded(self.min),
            p10: self.quantile(0.1),
            p90: self.quantile(0.9),
            p99: self.quantile(0.99),
            max: rounded(self.max),
            median_relative_error: self.median_relative_error().map(rounded),
        })
    }

    /// The sample that has `rank` others below it.
    fn at_rank(&self, rank: u64) -> f64 {
        if self.buckets.is_empty() {
            return self.exact[rank as usize];
        }
        let mut seen = 0;
        let holder = self.buckets.iter().find(|&(_, count)| {
            seen += count;
            seen > rank
        });
        let value = holder.map_or(self.max, |(&at, _)| (f64::from(at) * BUCKET_WIDTH).exp());
        value.clamp(self.min, self.max)
    }

    fn quantile(&self, share: f64) -> f64 {
        rounded(percentile::by_rank(share, self.samples, |rank| {
            self.at_rank(rank)
        }))
    }

    /// How many samples lie below the true median is binomial, whatever their distribution. So two
    /// ranks either side of the middle are a known number of standard errors apart.
    fn median_relative_error(&self) -> Option<f64> {
        if self.samples < INTERVAL_SAMPLES {
            return None;
        }
        let n = self.samples as f64;
        let rank = ((n + 1.0) / 2.0 - n.sqrt()).round().max(1.0);
        let (low, high) = (
            self.at_rank(rank as u64 - 1),
            self.at_rank(self.samples - rank as u64),
        );
        let standard_errors = 2.0 * (n + 1.0 - 2.0 * rank) / n.sqrt();
        let sampling = (high / low).ln() / standard_errors;
        let bucketing = if self.buckets.is_empty() {
            0.0
        } else {
            BUCKET_WIDTH / 12f64.sqrt()
        };
        Some(sampling.hypot(bucketing)).filter(|error| error.is_finite())
    }
}

impl Extend<f64> for Distribution {
    fn extend<I: IntoIterator<Item = f64>>(&mut self, values: I) {
        values.into_iter().for_each(|value| self.add(value));
    }
}

/// The 95% confidence interval of `current`'s median over `baseline`'s.
pub fn ratio_interval(baseline: &Spread, current: &Spread) -> Option<[f64; 2]> {
    let error = baseline
        .median_relative_error?
        .hypot(current.median_relative_error?);
    let (ratio, margin) = (current.median / baseline.median, (Z_95 * error).exp());
    Some([ratio / margin, ratio * margin])
        .filter(|ends| ends.iter().all(|end| end.is_normal() && *end > 0.0))
}

/// Half the 95% interval of the difference of two shares, each with its number of samples. One more
/// hit and one more miss on each side keep it sound near 0 and 1 (Agresti and Caffo).
pub fn difference_margin(shares: [(f64, u64); 2]) -> f64 {
    let variance = |(share, samples): (f64, u64)| {
        let samples = samples as f64;
        let share = (share * samples + 1.0) / (samples + 2.0);
        share * (1.0 - share) / (samples + 2.0)
    };
    Z_95 * (variance(shares[0]) + variance(shares[1])).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(values: impl IntoIterator<Item = f64>) -> Spread {
        let mut distribution = Distribution::default();
        distribution.extend(values);
        distribution.into_spread().unwrap()
    }

    /// Skewed, as latencies are.
    fn log_normal(random: &mut fastrand::Rng, sigma: f64) -> f64 {
        (sigma * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0)).exp()
    }

    #[test]
    fn few_samples_are_exact() {
        let spread = spread([50.0, 10.0, 40.0, 20.0, 30.0, f64::NAN, -1.0]);
        assert_eq!(
            (spread.samples, spread.min, spread.max, spread.mean),
            (5, 10.0, 50.0, 30.0)
        );
        assert_eq!((spread.p10, spread.median, spread.p90), (14.0, 30.0, 46.0));
        assert_eq!(Distribution::default().into_spread(), None);
    }

    #[test]
    fn many_samples_are_within_half_a_percent() {
        let mut random = fastrand::Rng::with_seed(1);
        for samples in [1001, 20_001] {
            let mut values: Vec<_> = (0..samples)
                .map(|_| 50.0 * log_normal(&mut random, 2.0))
                .collect();
            let spread = spread(values.clone());
            values.sort_by(f64::total_cmp);
            for (percent, found) in [
                (10, spread.p10),
                (50, spread.median),
                (90, spread.p90),
                (99, spread.p99),
            ] {
                let exact = values[(samples - 1) * percent / 100];
                assert!(
                    (found / exact - 1.0).abs() <= 0.005,
                    "p{percent}: {found} for {exact}"
                );
            }
        }
    }

    #[test]
    fn memory_is_bounded_whatever_the_values() {
        let mut distribution = Distribution::default();
        (-2000..2000).for_each(|power| distribution.add(1.1f64.powi(power)));
        let buckets: Vec<_> = distribution.buckets.into_keys().collect();
        assert!(distribution.exact.is_empty() && buckets[buckets.len() - 1] - buckets[0] < 3499);
    }

    #[test]
    fn the_interval_holds_the_true_ratio_about_95_times_in_100() {
        let mut random = fastrand::Rng::with_seed(2);
        // Few samples offer few ranks to choose from, and the interval then errs on the wide side.
        for (samples, most) in [(5, 990), (6, 990), (10, 990), (30, 970), (100, 970)] {
            let mut draw =
                |scale: f64| spread((0..samples).map(|_| scale * log_normal(&mut random, 0.2)));
            let held = (0..1000)
                .map(|_| ratio_interval(&draw(100.0), &draw(85.0)).unwrap())
                .filter(|&[low, high]| (low..=high).contains(&0.85))
                .count();
            assert!(
                (930..=most).contains(&held),
                "{held} of 1000 with {samples} samples"
            );
        }
    }
}
