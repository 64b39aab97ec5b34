//! Tells a hung engine from one that is slow, loading, or at work on something long.
//!
//! Every request holds a [`Debt`] until the engine has answered it. A silence is the time for
//! which some debt was open since the last output of any request, and `backlog` judges it.
//! `docs/runbooks.md` gives the rules. No clock is read here.

mod backlog;
mod report;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use self::backlog::{Backlog, End};
pub use self::report::Hang;
use crate::observe::{Event, Outcome, Request, RequestFigures};

/// An exchange that breaks sooner than this was refused. One that breaks later timed out.
const REFUSED_WITHIN: Duration = Duration::from_secs(2);

/// What one upstream owes. Shared by all of its requests.
#[derive(Debug)]
pub struct Watchdog {
    started: Instant,
    /// Milliseconds from `started` to the last output, plus one. It is all that a chunk touches.
    last_output: AtomicU64,
    backlog: Mutex<Backlog>,
}

impl Watchdog {
    pub fn new(hung_after: Duration, now: Instant) -> Arc<Self> {
        Arc::new(Self {
            started: now,
            last_output: AtomicU64::new(0),
            backlog: Mutex::new(Backlog::new(hung_after, now)),
        })
    }

    /// A request has arrived whole.
    pub fn owe(self: &Arc<Self>, request: &Request, now: Instant) -> Debt {
        self.debt(self.backlog(now).open(request, false, now), now)
    }

    /// The sidecar has asked for one token, which no healthy engine with room takes long over.
    pub fn owe_probe(self: &Arc<Self>, request: &Request, now: Instant) -> Debt {
        self.debt(self.backlog(now).open(request, true, now), now)
    }

    fn debt(self: &Arc<Self>, id: u64, now: Instant) -> Debt {
        Debt {
            watchdog: self.clone(),
            id,
            opened: now,
            decoding: false,
        }
    }

    pub fn hung_after(&self) -> Duration {
        self.backlog.lock().hung_after
    }

    /// Whether any request is waiting for output.
    pub fn is_owed(&self) -> bool {
        self.backlog.lock().is_owed()
    }

    /// How long the engine has owed output and given none.
    pub fn silence(&self, now: Instant) -> Duration {
        self.backlog(now).silence(now)
    }

    pub fn hang(&self, now: Instant) -> Option<Hang> {
        self.backlog(now).hang(now)
    }

    /// A silence that is long enough for a hang, whether or not something explains it.
    pub fn long_silence(&self, now: Instant) -> Option<Duration> {
        let backlog = self.backlog(now);
        Some(backlog.silence(now)).filter(|silence| *silence >= backlog.hung_after)
    }

    /// How long ago the last output came, whether or not any is owed.
    pub fn quiet_for(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.last_output().unwrap_or(self.started))
    }

    /// Whether a probe would be answered at once by a healthy engine, as far as is known.
    pub fn has_room(&self, now: Instant) -> bool {
        self.backlog(now).has_room()
    }

    /// The engine's own counters show work that no reply has shown yet.
    pub fn seen_working(&self, now: Instant) {
        if self.backlog(now).could_hide_work(now) {
            self.stamp(now);
        }
    }

    /// The engine's own counters, which move with every step, stand still.
    pub fn seen_stuck(&self, now: Instant) {
        self.backlog(now).stuck();
    }

    /// Nothing listens at the upstream's address, so the process that hung is gone.
    pub fn seen_gone(&self, now: Instant) {
        self.backlog(now).restart(now);
    }

    fn stamp(&self, now: Instant) {
        let stamp = now.saturating_duration_since(self.started).as_millis() as u64 + 1;
        // The chunks of one step share a millisecond, so most only read.
        if self.last_output.load(Relaxed) < stamp {
            self.last_output.fetch_max(stamp, Relaxed);
        }
    }

    fn last_output(&self) -> Option<Instant> {
        let millis = self.last_output.load(Relaxed).checked_sub(1)?;
        Some(self.started + Duration::from_millis(millis))
    }

    fn backlog(&self, now: Instant) -> MappedMutexGuard<'_, Backlog> {
        MutexGuard::map(self.backlog.lock(), |backlog| {
            backlog.catch_up(self.last_output(), now);
            backlog
        })
    }
}

/// The output that one request waits for. Dropping it says nothing about the engine.
#[derive(Debug)]
pub struct Debt {
    watchdog: Arc<Watchdog>,
    id: u64,
    opened: Instant,
    decoding: bool,
}

impl Debt {
    pub fn record(&mut self, event: &Event<'_>, now: Instant) {
        let watchdog = &self.watchdog;
        match *event {
            Event::Output(_) => {
                if !std::mem::replace(&mut self.decoding, true) {
                    watchdog.backlog(now).first_output(self.id, now);
                }
                watchdog.stamp(now);
            }
            Event::Accepted { streamed } => watchdog.backlog(now).accept(self.id, streamed),
            Event::TimingEnded | Event::Paused => watchdog.backlog(now).untime(self.id, now),
            _ => {}
        }
    }

    /// Without the engine's cached count, a prompt that came from its cache would pass for a fast one.
    pub fn count(&self, figures: &RequestFigures) {
        if let Some(speed) = figures.cached_input_tokens.and(figures.prompt_speed) {
            self.watchdog
                .backlog
                .lock()
                .read_prompt(&figures.request, speed);
        }
    }

    /// The exchange ended at `at`. `status` is the engine's, if it sent one.
    pub fn end(&self, outcome: Outcome, status: Option<u16>, at: Instant) {
        let mut backlog = self.watchdog.backlog(at);
        let waited = at.saturating_duration_since(self.opened);
        let end = match (outcome, status) {
            (Outcome::Ok, _) => End::Answered,
            // A gateway's time-out is a client that left.
            (Outcome::ClientAbort, _) | (_, Some(408 | 504)) => End::GaveUp,
            (Outcome::Rejected | Outcome::Throttled, _) => End::TurnedAway,
            (Outcome::UpstreamError, Some(_)) => End::Failed,
            _ if waited < REFUSED_WITHIN.min(backlog.moment()) => End::Failed,
            // The engine broke off, or the sidecar's own time limit passed.
            (Outcome::UpstreamError | Outcome::Truncated | Outcome::Unreachable, _) => End::GaveUp,
        };
        backlog.close(self.id, end, at);
        // A stream has shown its output already.
        if end == End::Answered && !self.decoding {
            self.watchdog.stamp(at);
        }
    }
}

impl Drop for Debt {
    fn drop(&mut self) {
        self.watchdog.backlog.lock().forget(self.id);
    }
}
