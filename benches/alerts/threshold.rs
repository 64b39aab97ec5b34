//! The alert to beat: the median speed of requests, against a fixed number.

use std::ops::Range;

use crate::replica::Scrapes;

/// The same window and hold as the regression alert's, in minutes.
const WINDOW: usize = 10;
const HOLD: usize = 16;

/// The first minute at which it fires, if set to `share` of the median before the change.
/// It is set in hindsight, and is silent until the change, both of which favour it.
pub fn first_firing(fleet: &[Scrapes], change: usize, end: usize, share: f64) -> Option<usize> {
    let limit = share * median(fleet, 0..change)?;
    let is_low =
        |minute: usize| median(fleet, minute - WINDOW..minute).is_some_and(|speed| speed < limit);
    (change + HOLD..end).find(|&minute| (minute - HOLD..=minute).all(is_low))
}

/// As `histogram_quantile(0.5, ...)` gives it, over the requests that ended in these minutes.
fn median(fleet: &[Scrapes], minutes: Range<usize>) -> Option<f64> {
    let mut buckets: Vec<(f64, u64)> = Vec::new();
    for replica in fleet {
        let before = |minute| {
            replica
                .speeds
                .range(..minute)
                .next_back()
                .map(|(_, all)| all)
        };
        let Some(last) = before(minutes.end) else {
            continue;
        };
        let first = before(minutes.start);
        buckets.resize(last.len(), (0.0, 0));
        for (index, &(bound, count)) in last.iter().enumerate() {
            let earlier = first.map_or(0, |first| first[index].1);
            buckets[index] = (bound, buckets[index].1 + count - earlier);
        }
    }
    let mut rank = buckets.iter().map(|bucket| bucket.1).sum::<u64>() as f64 / 2.0;
    let mut lower = 0.0;
    for (upper, count) in buckets {
        if count > 0 && rank <= count as f64 {
            return Some(lower + (upper - lower) * rank / count as f64);
        }
        rank -= count as f64;
        lower = upper;
    }
    None
}
