//! Stands between an exchange and its [`Watch`]: ends it exactly once, contains its panics, and
//! keeps account of the time that one end has made the other wait.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Context;
use std::time::{Duration, Instant};

use http::response;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::pulse::Pulse;
use super::tap::Watch;
use crate::observe::Ending;
use crate::prefetch::prefetch;
use crate::proxy::io::alarm::Alarm;

/// Any large upload waits a moment for its engine. One that has waited this long is being held.
const UPLOAD_HELD_AFTER: Duration = Duration::from_millis(100);

/// Any large reply waits a moment for its client. This much in all would show in its timings.
const REPLY_HELD_AFTER: Duration = Duration::from_millis(10);

/// Runs measuring code. `None` means that it panicked.
pub fn contained<T>(call: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(call)).ok()
}

pub struct Guard {
    watch: Option<Box<dyn Watch>>,
    panicked: bool,
    was_late: bool,
    request_ended: bool,
    pulse: Arc<Pulse>,
    upload_wait: Option<Box<Wait>>,
    reply_wait: Option<Box<Wait>>,
    /// Counts the request as open, for the bound and for the drain.
    _open: TaskTrackerToken,
}

impl Guard {
    pub fn new(watch: Option<Box<dyn Watch>>, pulse: Arc<Pulse>, open: TaskTrackerToken) -> Self {
        Self {
            watch,
            panicked: false,
            was_late: false,
            request_ended: false,
            pulse,
            upload_wait: None,
            reply_wait: None,
            _open: open,
        }
    }

    pub fn request_bytes(&mut self, bytes: &[u8]) {
        self.show(|watch| watch.request_bytes(bytes));
    }

    /// The upload has no room, because the upstream is not taking it. Call it on every poll.
    pub fn upload_waits(&mut self, cx: &mut Context<'_>) {
        let wait = self.upload_wait.get_or_insert_default();
        if wait.becomes_long(UPLOAD_HELD_AFTER, cx) {
            let since = Instant::now() - wait.so_far();
            self.show(|watch| watch.request_held(since));
        }
    }

    pub fn upload_has_room(&mut self) {
        Wait::end(&mut self.upload_wait);
    }

    pub fn request_end(&mut self) {
        let waited = self.upload_wait.take().map(|wait| wait.so_far());
        let arrived = Instant::now() - waited.unwrap_or_default();
        self.request_ended = true;
        self.show(|watch| watch.request_end(arrived));
    }

    pub fn request_has_ended(&self) -> bool {
        self.request_ended
    }

    pub fn reply_head(&mut self, head: &response::Parts, at: Instant) {
        self.show(|watch| watch.reply_head(head, at));
        self.check_pulse(at);
    }

    /// Call it before a read, so that the watch's memory arrives while the kernel works.
    #[inline]
    pub fn expect_read(&self) {
        self.watch.as_deref().into_iter().for_each(prefetch);
    }

    /// Call it between that read and the write, for the memory that the watch points to.
    #[inline]
    pub fn expect_bytes(&mut self) {
        self.show(|watch| watch.prefetch());
    }

    #[inline]
    pub fn reply_bytes(&mut self, bytes: &[u8], at: Instant) {
        self.check_pulse(at);
        self.show(|watch| watch.reply_bytes(bytes, at));
    }

    /// The reply has no room, because the client is not taking it. Call it on every poll.
    pub fn reply_waits(&mut self, cx: &mut Context<'_>) {
        let wait = self.reply_wait.get_or_insert_default();
        if wait.becomes_long(REPLY_HELD_AFTER, cx) {
            let since = Instant::now() - wait.so_far();
            self.show(|watch| watch.held_up(since));
        }
    }

    #[inline]
    pub fn reply_has_room(&mut self, cx: &mut Context<'_>) {
        if self.reply_wait.as_ref().is_some_and(|wait| wait.is_on()) {
            // Room may have come before the timer was heard.
            self.reply_waits(cx);
            Wait::end(&mut self.reply_wait);
        }
    }

    /// Whether the reply waited through a pause of the sidecar, or a second or more for its client.
    /// The engine has then been counting idle time that the pool does not know of.
    pub fn was_held_up(&self) -> bool {
        let wait = self.reply_wait.as_ref();
        self.was_late
            || self.pulse.is_late(Instant::now())
            || wait.is_some_and(|wait| wait.so_far() >= Duration::from_secs(1))
    }

    /// Only the first call counts.
    pub fn end(&mut self, ending: Ending, now: Instant) {
        self.check_pulse(now);
        if let Some(watch) = self.watch.take() {
            contained(|| watch.end(ending, now));
        }
    }

    #[inline]
    fn check_pulse(&mut self, now: Instant) {
        if self.pulse.is_late(now) && !std::mem::replace(&mut self.was_late, true) {
            self.show(|watch| watch.read_late(now));
        }
    }

    #[inline]
    fn show(&mut self, call: impl FnOnce(&mut dyn Watch)) {
        if let Some(watch) = self.watch.as_deref_mut()
            && !self.panicked
            && contained(|| call(watch)).is_none()
        {
            self.panicked = true;
            contained(|| watch.panicked());
        }
    }
}

impl Drop for Guard {
    /// An exchange that never reached its end was dropped at the drain's deadline.
    fn drop(&mut self) {
        if self.watch.is_some() {
            self.end(Ending::Cut, Instant::now());
        }
    }
}

/// All the time that one body has had no room.
#[derive(Default)]
struct Wait {
    earlier: Duration,
    since: Option<Instant>,
    alarm: Alarm,
    is_long: bool,
}

impl Wait {
    /// True once: when the waits together have reached `limit`.
    fn becomes_long(&mut self, limit: Duration, cx: &mut Context<'_>) -> bool {
        self.since.get_or_insert_with(Instant::now);
        let left = limit.saturating_sub(self.so_far());
        let becomes = !self.is_long && (left.is_zero() || self.alarm.is_due(left, cx));
        self.is_long |= becomes;
        becomes
    }

    fn is_on(&self) -> bool {
        self.since.is_some()
    }

    fn so_far(&self) -> Duration {
        self.earlier + self.since.map(|since| since.elapsed()).unwrap_or_default()
    }

    fn end(wait: &mut Option<Box<Self>>) {
        if let Some(wait) = wait {
            (wait.earlier, wait.since) = (wait.so_far(), None);
            wait.alarm.clear();
        }
    }
}
