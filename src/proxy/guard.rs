//! Stands between an exchange and its [`Watch`]: ends it exactly once, and contains its panics.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use http::request;
use parking_lot::Mutex;

use super::tap::{Tap, Watch};
use crate::observe::Ending;

/// Runs measuring code. `None` means that it panicked.
pub fn contained<T>(call: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(call)).ok()
}

/// The lock is never contended: it lets the two directions of one exchange share the watch.
pub struct Guard(Mutex<State>);

struct State {
    watch: Option<Box<dyn Watch>>,
    panicked: bool,
}

impl Guard {
    pub fn new(tap: &dyn Tap, request: &mut request::Parts) -> Self {
        Self(Mutex::new(State {
            watch: contained(|| tap.watch(request)).flatten(),
            panicked: false,
        }))
    }

    pub fn show(&self, call: impl FnOnce(&mut dyn Watch)) {
        let state = &mut *self.0.lock();
        if let Some(watch) = state.watch.as_deref_mut()
            && !state.panicked
            && contained(|| call(watch)).is_none()
        {
            state.panicked = true;
            contained(|| watch.panicked());
        }
    }

    /// Only the first call counts.
    pub fn end(&self, ending: Ending, now: Instant) {
        if let Some(watch) = self.0.lock().watch.take() {
            contained(|| watch.end(ending, now));
        }
    }
}

impl Drop for Guard {
    /// An exchange that never reached its end was dropped with the runtime.
    fn drop(&mut self) {
        self.end(Ending::Cut, Instant::now());
    }
}
