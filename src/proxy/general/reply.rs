//! The way back to the client, as either of the upstream's protocols sees it.

use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use http::{HeaderMap, response};
use hyper::upgrade::OnUpgrade;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::pipe;
use super::requests::Requests;
use crate::observe::Ending;
use crate::proxy::io::alarm::Alarm;
use crate::proxy::message::failure::Failure;
use crate::proxy::message::headers;
use crate::proxy::watch::guard::Guard;

/// A body that has moved this much lets the thread's other streams have a turn.
const TURN_BYTES: u64 = 256 << 10;

pub type Answer = oneshot::Sender<Result<response::Parts, Failure>>;

pub struct Reply<'a> {
    /// The lock is never contended: it lets the two directions of one task share the guard.
    pub guard: &'a Mutex<Guard>,
    pub requests: &'a Requests,
    pub body: &'a pipe::Sender,
    /// `None` once the head has been passed on.
    pub answer: Option<Answer>,
    /// The client's side of the tunnel that it has asked for.
    pub upgrade: Option<OnUpgrade>,
    /// How long the client may take nothing.
    pub patience: Duration,
    /// The length that the head gave, and the bytes so far.
    pub length: Option<u64>,
    pub passed: u64,
}

impl Reply<'_> {
    /// Checks the upstream's head, shows it to the watch, and makes it the client's.
    pub fn prepare(&mut self, head: &mut response::Parts, at: Instant) -> Result<(), Failure> {
        headers::check_reply(head, self.upgrade.is_some())?;
        self.guard.lock().reply_head(head, at);
        headers::prepare_reply(head);
        self.length = headers::one_length(&mut head.headers).ok().flatten();
        Ok(())
    }

    /// A reply with no body must be finished first, so that HTTP/2 can end the stream with the
    /// head, as gRPC requires. After the head, a failure can only break the body.
    pub fn begin(&mut self, head: Result<response::Parts, Failure>) {
        if let Some(answer) = self.answer.take() {
            let is_early = !self.guard.lock().request_has_ended();
            self.requests.one_is_unread.fetch_or(is_early, Relaxed);
            let _ = answer.send(head);
        }
    }

    pub async fn room(&mut self) -> Result<(), Failure> {
        let has_room = |cx: &mut Context<'_>| {
            let has_room = self.body.has_room(cx);
            match has_room {
                true => self.guard.lock().reply_has_room(cx),
                false => self.guard.lock().reply_waits(cx),
            }
            has_room
        };
        wait_for_client(self.body, self.patience, has_room).await
    }

    pub async fn data(&mut self, bytes: &[u8], at: Instant) {
        self.body.push(bytes);
        if !bytes.is_empty() {
            self.guard.lock().reply_bytes(bytes, at);
        }
        let turns = self.passed / TURN_BYTES;
        self.passed += bytes.len() as u64;
        if self.passed / TURN_BYTES > turns && self.length != Some(self.passed) {
            // A yield would not do: this path's tasks wake each other, so no socket would be looked at.
            Box::pin(sleep(Duration::ZERO)).await;
        }
    }

    pub fn finish(&self, trailers: Option<HeaderMap>, at: Instant) {
        self.body.finish(trailers);
        self.guard.lock().end(Ending::Complete, at);
    }
}

/// Fails if the client takes nothing for as long as `patience`.
pub async fn wait_for_client(
    body: &pipe::Sender,
    patience: Duration,
    mut is_ready: impl FnMut(&mut Context<'_>) -> bool,
) -> Result<(), Failure> {
    let (mut stall, mut written) = (Alarm::default(), 0);
    poll_fn(|cx| {
        if is_ready(cx) {
            return Poll::Ready(Ok(()));
        }
        if std::mem::replace(&mut written, body.blocks_written()) != written {
            stall.clear();
        }
        match stall.is_due(patience, cx) {
            true => Poll::Ready(Err(Failure::client_left())),
            false => Poll::Pending,
        }
    })
    .await
}
