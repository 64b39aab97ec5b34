//! The time during which at least one request was open.

use std::collections::VecDeque;
use std::time::Duration;

/// Spans kept for later requests to join; those beyond are only added up.
const KEPT_SPANS: usize = 1024;
/// A log moves forward in time. A step back by this much, or a leap, starts another stretch.
const STEP_BACK: Duration = Duration::from_secs(10);
const LEAP: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct BusyTime {
    requests: Spans,
    /// Logs of several replicas cover the same hours again, after their spans were let go. That
    /// shows as stretches whose union is shorter than their sum.
    stretches: Spans,
    stretch_sum: Duration,
    stretch: Option<(Duration, Duration)>,
}

impl BusyTime {
    pub fn add(&mut self, start: Duration, end: Duration) {
        self.requests.add(start, end);
        match &mut self.stretch {
            Some((_, last)) if end + STEP_BACK >= *last && end <= *last + LEAP => {
                *last = end.max(*last)
            }
            _ => {
                self.end_stretch();
                self.stretch = Some((end, end));
            }
        }
    }

    fn end_stretch(&mut self) {
        if let Some((first, last)) = self.stretch.take() {
            self.stretches.add(first, last);
            self.stretch_sum += last - first;
        }
    }

    /// `None` if more than 1% of the time may have been counted twice.
    pub fn total(mut self) -> Option<Duration> {
        self.end_stretch();
        let repeated = self.stretch_sum - self.stretches.total();
        let total = self.requests.total();
        let is_sound =
            repeated <= self.stretch_sum / 100 && self.requests.covered_again <= total / 100;
        (self.requests.let_go.is_zero() || is_sound).then_some(total)
    }
}

/// A union of spans of time.
#[derive(Default)]
struct Spans {
    /// Disjoint and in order.
    kept: VecDeque<(Duration, Duration)>,
    let_go: Duration,
    last_let_go: Option<(Duration, Duration)>,
    /// At most this much of `let_go` lies under long spans that came later.
    covered_again: Duration,
}

impl Spans {
    fn add(&mut self, mut start: Duration, mut end: Duration) {
        if let Some((from, to)) = self.last_let_go
            && start < to
            && from < end
        {
            self.covered_again += self.let_go.min(to - start);
        }
        let first = self.kept.partition_point(|span| span.1 < start);
        let after = self.kept.partition_point(|span| span.0 <= end);
        for span in self.kept.drain(first..after) {
            start = start.min(span.0);
            end = end.max(span.1);
        }
        self.kept.insert(first, (start, end));
        if self.kept.len() > KEPT_SPANS {
            // Rotated logs come newest first, so the far end can be either one.
            let far = if first < KEPT_SPANS / 2 {
                self.kept.pop_back()
            } else {
                self.kept.pop_front()
            };
            self.last_let_go = far;
            self.let_go += far.map_or(Duration::ZERO, |span| span.1 - span.0);
        }
    }

    fn total(&self) -> Duration {
        let kept: Duration = self.kept.iter().map(|(start, end)| *end - *start).sum();
        self.let_go + kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(spans: impl IntoIterator<Item = (u64, u64)>) -> Option<u64> {
        let mut busy = BusyTime::default();
        for (start, end) in spans {
            busy.add(Duration::from_secs(start), Duration::from_secs(end));
        }
        assert!(busy.requests.kept.len() <= KEPT_SPANS);
        busy.total().map(|total| total.as_secs())
    }

    /// Busy for three seconds in every ten.
    fn log(periods: std::ops::Range<u64>) -> impl Iterator<Item = (u64, u64)> {
        periods.flat_map(|n| [(10 * n + 1, 10 * n + 2), (10 * n, 10 * n + 3)])
    }

    #[test]
    fn overlaps_count_once_and_idle_time_not_at_all() {
        assert_eq!(
            busy([(1, 2), (3, 4), (0, 5), (4, 6), (10, 11), (10, 11)]),
            Some(7)
        );
    }

    #[test]
    fn long_rotated_logs_are_exact_in_any_order() {
        assert_eq!(
            busy(
                [4000..6000, 0..2000, 6000..8000, 2000..4000]
                    .into_iter()
                    .flat_map(log)
            ),
            Some(24_000)
        );
    }

    #[test]
    fn a_request_that_covers_very_many_others_is_exact_or_gives_nothing() {
        assert_eq!(busy(log(0..100).chain([(0, 1000)])), Some(1000));
        assert_eq!(busy(log(0..2000).chain([(0, 20_000)])), None);
    }

    #[test]
    fn logs_of_the_same_hours_are_exact_or_give_nothing() {
        assert_eq!(busy(log(0..100).chain(log(0..100))), Some(300));
        assert_eq!(busy(log(0..2000).chain(log(0..2000))), None);
    }
}
