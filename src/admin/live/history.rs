//! Each model's last five minutes, a point a second.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::window::{self, Spread, Window};
use crate::metrics::{CounterId, HistogramId, MODEL, Metrics, Series};

const POINTS: usize = 300;
/// A point's quantiles cover this many seconds, since one second holds few requests.
const SMOOTHING: usize = 10;

const FOLLOWED: [HistogramId; 4] = [
    HistogramId::OutputSpeed,
    HistogramId::EndToEndSpeed,
    HistogramId::TimeToFirstToken,
    HistogramId::InterTokenLatency,
];

/// One for each of [`FOLLOWED`].
pub(super) type Spreads = [Option<Spread>; FOLLOWED.len()];

#[derive(Clone, Copy)]
pub(super) struct Point {
    pub at: Instant,
    pub aggregate_speed: f32,
    pub in_flight: u64,
    pub spreads: Spreads,
}

#[derive(Default)]
pub(super) struct Track {
    /// The oldest first.
    pub points: VecDeque<Point>,
    streamed_tokens: f64,
    windows: [Window; FOLLOWED.len()],
}

impl Track {
    pub fn last_minute(&self) -> Spreads {
        self.spreads(window::STEPS)
    }

    fn spreads(&self, seconds: usize) -> Spreads {
        self.windows.each_ref().map(|window| window.spread(seconds))
    }
}

/// Bounded, as model labels are: a track goes when its label does.
pub struct History {
    sampled: Instant,
    pub(super) tracks: BTreeMap<Arc<str>, Track>,
}

impl History {
    pub fn new(now: Instant) -> Self {
        Self {
            sampled: now,
            tracks: BTreeMap::new(),
        }
    }

    /// To be called once a second.
    pub fn sample(&mut self, metrics: &Metrics, now: Instant) {
        let elapsed = now.saturating_duration_since(self.sampled);
        if elapsed.is_zero() {
            return;
        }
        self.sampled = now;
        let streamed = metrics.counter(CounterId::StreamedTokens);
        let histograms = FOLLOWED.map(|id| metrics.histogram(id));
        let mut earlier = std::mem::take(&mut self.tracks);
        for (label, activity) in metrics.activity(now) {
            let mut track = earlier.remove(&label).unwrap_or_default();
            for (window, all) in track.windows.iter_mut().zip(&histograms) {
                window.advance(of_model(all, &label).map(|series| &series.value));
            }
            let tokens: f64 = of_model(&streamed, &label).map(|series| series.value).sum();
            let new_tokens = (tokens - track.streamed_tokens).max(0.0);
            track.streamed_tokens = tokens;
            if track.points.len() == POINTS {
                track.points.pop_front();
            }
            track.points.push_back(Point {
                at: now,
                aggregate_speed: (new_tokens / elapsed.as_secs_f64()) as f32,
                in_flight: activity.in_flight.iter().sum(),
                spreads: track.spreads(SMOOTHING),
            });
            self.tracks.insert(label, track);
        }
    }
}

pub(super) fn of_model<'a, V>(
    all: &'a [Series<V>],
    label: &'a str,
) -> impl Iterator<Item = &'a Series<V>> {
    all.iter()
        .filter(move |series| series.label(MODEL) == label)
}
