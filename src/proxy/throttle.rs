//! Keeps a fault that hits every request from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const QUIET_PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub fn allows(&self) -> bool {
        let mut last = self.0.lock();
        let due = last.is_none_or(|last| last.elapsed() >= QUIET_PERIOD);
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}
