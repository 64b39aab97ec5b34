//! A stream on a route that no dialect reads.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::metrics::store::naming::UNKNOWN_MODEL;
use crate::metrics::{CounterId, Metrics};
use crate::observe::Skip;

impl Metrics {
    /// It may not be inference, so it touches no other series.
    pub fn count_unknown_route(&self, now: Instant) {
        let placement = self.slots.lock().place(Some(UNKNOWN_MODEL), true, now);
        let model = &placement.model;
        model.used.store(true, Relaxed);
        let reason = [Skip::UnknownRoute.into()];
        model
            .table
            .counter(CounterId::SkippedMeasurements, &reason)
            .add(1);
    }
}
