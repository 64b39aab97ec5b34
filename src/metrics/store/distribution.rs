//! A histogram's contents, in classic and native buckets at once.
//!
//! prometheus-client's own histograms cannot be read back, which the live page needs, and cannot
//! hold exemplars beside native buckets.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::SystemTime;

/// Values up to this, about a microsecond, go to the native zero bucket.
pub const ZERO_THRESHOLD: f64 = 1.0 / (1_u64 << 20) as f64;
/// Larger values share the last native bucket, which bounds their number.
const LARGEST: f64 = (1_u64 << 24) as f64;

/// A sample that leads to its trace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exemplar {
    pub trace_id: u128,
    pub span_id: u64,
    pub value: f64,
    pub time: SystemTime,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Distribution {
    pub count: u64,
    pub sum: f64,
    bounds: Arc<[f64]>,
    /// One more than `bounds`, for infinity. Not cumulative.
    classic: Box<[u64]>,
    /// The latest of each classic bucket; empty until there is one.
    exemplars: Vec<Option<Exemplar>>,
    pub native: NativeBuckets,
}

/// Bucket `i` holds the values above `base^(i-1)` and up to `base^i`, where `base` is
/// `2^(2^-schema)`.
#[derive(Clone, Debug, PartialEq)]
pub struct NativeBuckets {
    pub schema: i32,
    pub zero_count: u64,
    first_index: i32,
    counts: VecDeque<u64>,
}

impl Distribution {
    pub(crate) fn new(bounds: Arc<[f64]>, schema: i32) -> Self {
        Self {
            count: 0,
            sum: 0.0,
            classic: vec![0; bounds.len() + 1].into(),
            bounds,
            exemplars: Vec::new(),
            native: NativeBuckets {
                schema,
                zero_count: 0,
                first_index: 0,
                counts: VecDeque::new(),
            },
        }
    }

    pub(crate) fn add(&mut self, value: f64, exemplar: Option<Exemplar>) {
        let bucket = self.bounds.partition_point(|bound| *bound < value);
        self.count += 1;
        self.sum += value;
        self.classic[bucket] += 1;
        self.native.add(value);
        if exemplar.is_some() {
            self.exemplars.resize(self.classic.len(), None);
            self.exemplars[bucket] = exemplar;
        }
    }

    /// Adds the samples of one with the same buckets.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        for (own, more) in self.classic.iter_mut().zip(&other.classic) {
            *own += more;
        }
        self.native.zero_count += other.native.zero_count;
        for (index, count) in other.native.filled() {
            *self.native.bucket(index) += count;
        }
        let buckets = self.exemplars.len().max(other.exemplars.len());
        self.exemplars.resize(buckets, None);
        for (own, theirs) in self.exemplars.iter_mut().zip(&other.exemplars) {
            *own = own.iter().chain(theirs).max_by_key(|it| it.time).copied();
        }
    }

    /// Each classic bucket's upper bound and its own count, up to infinity.
    pub fn classic(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = self.bounds.iter().copied().chain([f64::INFINITY]);
        bounds.zip(self.classic.iter().copied())
    }

    /// One entry for each classic bucket.
    pub fn exemplars(&self) -> impl Iterator<Item = Option<Exemplar>> {
        (0..self.classic.len()).map(|bucket| self.exemplars.get(bucket).copied().flatten())
    }
}

impl NativeBuckets {
    fn add(&mut self, value: f64) {
        if value <= ZERO_THRESHOLD {
            self.zero_count += 1;
            return;
        }
        let index = (value.min(LARGEST).log2() * f64::from(1 << self.schema)).ceil() as i32;
        *self.bucket(index) += 1;
    }

    fn bucket(&mut self, index: i32) -> &mut u64 {
        if self.counts.is_empty() {
            self.first_index = index;
        }
        while index < self.first_index {
            self.counts.push_front(0);
            self.first_index -= 1;
        }
        let offset = (index - self.first_index) as usize;
        if offset >= self.counts.len() {
            self.counts.resize(offset + 1, 0);
        }
        &mut self.counts[offset]
    }

    /// The index and count of each bucket that is not empty, ascending.
    pub fn filled(&self) -> impl Iterator<Item = (i32, u64)> {
        let counts = self.counts.iter().copied();
        (self.first_index..)
            .zip(counts)
            .filter(|&(_, count)| count > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn merged_parts_equal_the_whole() {
        let empty = || Distribution::new([0.5, 2.0, 64.0].into(), 3);
        let (mut whole, mut parts) = (empty(), [empty(), empty(), empty()]);
        let mut rng = fastrand::Rng::with_seed(1);
        for second in 0..500 {
            // Sums of these are exact in any order.
            let value = f64::from(rng.u8(..)) / f64::from(1 << rng.u8(..8));
            let exemplar = rng.bool().then_some(Exemplar {
                trace_id: 1,
                span_id: second,
                value,
                time: SystemTime::UNIX_EPOCH + Duration::from_secs(second),
            });
            whole.add(value, exemplar);
            parts[rng.usize(..2)].add(value, exemplar);
        }
        let mut merged = empty();
        parts.iter().for_each(|part| merged.merge(part));
        assert!(whole.native.zero_count > 0);
        assert_eq!(merged, whole);
    }
}
