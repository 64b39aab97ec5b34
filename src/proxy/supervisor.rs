//! Applies the time-outs and the drain to one client's connection.
//!
//! hyper has one time-out for both a head and the idle time before it, and none for HTTP/2.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::service::Client;
use super::shared::Shared;
use super::tap::Refusal;
use super::wire::Activity;

/// How long an idle connection outlives the listener: a request may already be on its way.
pub const CLOSING_GRACE: Duration = Duration::from_secs(1);

/// Ready this long after the listener has closed.
pub async fn closing(shared: &Shared, grace: Duration) {
    shared.drain.closing.cancelled().await;
    sleep(grace).await;
}

/// What a connection is waiting for. Each change restarts its time-out.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// An exchange is open, and has time-outs of its own.
    Busy,
    /// Part of a request's head has arrived, after this many requests and all of their replies.
    Head { requests: usize },
    /// It counts writes, because the end of a reply may still be going out to a slow client.
    Idle { requests: usize, writes: usize },
}

/// A connection's counts as of the last time that it served a request.
struct Served {
    requests: usize,
    /// `None` if some of the next request had come by then.
    reads: Option<usize>,
}

pub struct Supervisor<'a> {
    pub shared: &'a Shared,
    pub client: Arc<Client>,
    pub activity: Arc<Activity>,
    pub first_head_due: Instant,
    pub http1: bool,
}

impl Supervisor<'_> {
    /// Polls the connection to its end. `None` means that it timed out. `head_begun` says that
    /// some of an HTTP/1 request has already been read.
    pub async fn drive<C, T>(
        &self,
        connection: &mut C,
        head_begun: bool,
        poll: impl Fn(&mut C, &mut Context<'_>) -> Poll<T>,
        say_goodbye: impl Fn(&mut C),
    ) -> Option<T> {
        // GOAWAY loses no request, so HTTP/2 needs no grace and need not be idle.
        let grace = if self.http1 {
            CLOSING_GRACE
        } else {
            Duration::ZERO
        };
        let mut goodbye = Some(Box::pin(closing(self.shared, grace)));
        let mut timer = pin!(sleep(Duration::ZERO));
        let mut phase = Phase::Busy;
        let mut served = Served {
            requests: self.client.requests(),
            reads: (!head_begun).then(|| self.activity.reads()),
        };
        poll_fn(|cx| {
            if let Poll::Ready(result) = poll(connection, cx) {
                return Poll::Ready(Some(result));
            }
            let now = self.phase(cx, &mut served);
            if (!self.http1 || matches!(now, Phase::Idle { .. }))
                && goodbye
                    .take_if(|due| due.as_mut().poll(cx).is_ready())
                    .is_some()
            {
                say_goodbye(connection);
                cx.waker().wake_by_ref();
            }
            let changed = std::mem::replace(&mut phase, now) != now;
            if now == Phase::Busy {
                return Poll::Pending;
            }
            if changed {
                timer.as_mut().reset(self.deadline(now));
            }
            std::task::ready!(timer.as_mut().poll(cx));
            if matches!(now, Phase::Head { .. }) {
                self.shared.refused(Refusal::HeaderTimeout);
            }
            say_goodbye(connection);
            let _ = poll(connection, cx);
            Poll::Ready(None)
        })
        .await
    }

    fn phase(&self, cx: &Context<'_>, served: &mut Served) -> Phase {
        let busy = self.client.poll_idle(cx).is_pending();
        let (requests, reads) = (self.client.requests(), self.activity.reads());
        if busy || requests != served.requests {
            let reads = Some(reads);
            *served = Served { requests, reads };
        }
        if busy {
            Phase::Busy
        } else if self.http1 && Some(reads) != served.reads && !self.activity.is_write_blocked() {
            Phase::Head { requests }
        } else {
            let writes = self.activity.writes();
            Phase::Idle { requests, writes }
        }
    }

    fn deadline(&self, phase: Phase) -> Instant {
        let settings = &self.shared.settings;
        match phase {
            Phase::Head { requests: 0 } => self.first_head_due,
            Phase::Head { .. } => Instant::now() + settings.header_timeout,
            Phase::Idle { .. } | Phase::Busy => Instant::now() + settings.idle_timeout,
        }
    }
}
