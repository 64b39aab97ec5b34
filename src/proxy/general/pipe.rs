//! The bounded queue between the side that a body is read from and the side it is written to.
//!
//! Bytes count against the bounds until whoever writes them drops them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use parking_lot::Mutex;

use crate::proxy::io::backlog::{Backlog, Budget};

enum End {
    Open,
    Clean(Option<Box<HeaderMap>>),
    Broken,
}

struct State {
    /// Copies, because a slice of a library's read buffer would keep the whole buffer alive.
    backlog: Backlog,
    blocks_written: usize,
    end: End,
    body_dropped: bool,
    sender_waits: bool,
    sender: Option<Waker>,
    body: Option<Waker>,
}

type Pipe = Arc<Mutex<State>>;

fn register(slot: &mut Option<Waker>, cx: &Context<'_>) {
    if !slot.as_ref().is_some_and(|old| old.will_wake(cx.waker())) {
        *slot = Some(cx.waker().clone());
    }
}

fn wake(slot: &Option<Waker>) {
    slot.iter().for_each(Waker::wake_by_ref);
}

pub fn new(budget: &Arc<Budget>) -> (Sender, Body) {
    let pipe = Arc::new(Mutex::new(State {
        backlog: Backlog::new(budget),
        blocks_written: 0,
        end: End::Open,
        body_dropped: false,
        sender_waits: false,
        sender: None,
        body: None,
    }));
    (Sender(pipe.clone()), Body(pipe))
}

/// Dropping it before [`Sender::finish`] breaks the body, and what is unwritten may then be lost.
pub struct Sender(Pipe);

impl Sender {
    /// Always takes the bytes: the bounds hold as long as the caller then waits for room.
    pub fn push(&self, bytes: &[u8]) {
        let mut state = self.0.lock();
        if !state.body_dropped {
            state.backlog.push(bytes);
            wake(&state.body);
        }
    }

    pub fn finish(&self, trailers: Option<HeaderMap>) {
        let mut state = self.0.lock();
        state.end = End::Clean(trailers.map(Box::new));
        wake(&state.body);
    }

    /// While there is none, each block that is written wakes the caller.
    pub fn has_room(&self, cx: &Context<'_>) -> bool {
        let mut state = self.0.lock();
        state.sender_waits = !state.body_dropped && state.backlog.room() == 0;
        register(&mut state.sender, cx);
        !state.sender_waits
    }

    /// Whether all has been written, and the body asked for more. Until then, each step wakes the
    /// caller. By the time that it is asked for more, its head has had a turn to be written.
    pub fn is_delivered(&self, cx: &Context<'_>) -> bool {
        let mut state = self.0.lock();
        let was_asked = state.body_dropped || state.body.is_some();
        state.sender_waits = !(was_asked && state.backlog.is_all_written());
        register(&mut state.sender, cx);
        !state.sender_waits
    }

    pub fn blocks_written(&self) -> usize {
        self.0.lock().blocks_written
    }

    /// Ready once nobody will read the body.
    pub fn poll_abandoned(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        if state.body_dropped {
            return Poll::Ready(());
        }
        register(&mut state.sender, cx);
        Poll::Pending
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.sender = None;
        if matches!(state.end, End::Open) {
            state.end = End::Broken;
            state.backlog.discard();
            wake(&state.body);
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the other side broke off")]
pub struct Broken;

/// It gives no length: a message's `Content-Length` header passes through instead.
pub struct Body(Pipe);

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        let state = &mut *self.0.lock();
        if let Some(bytes) = state.backlog.pop() {
            let pipe = self.0.clone();
            let block = Bytes::from_owner(Block { bytes, pipe });
            return Poll::Ready(Some(Ok(Frame::data(block))));
        }
        match &mut state.end {
            End::Clean(trailers) => {
                return Poll::Ready(trailers.take().map(|map| Ok(Frame::trailers(*map))));
            }
            End::Broken => return Poll::Ready(Some(Err(Broken))),
            // Only the first time: both ends of an upload are in one task, which would never rest.
            End::Open if state.sender_waits && state.body.is_none() => wake(&state.sender),
            End::Open => {}
        }
        register(&mut state.body, cx);
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        let state = self.0.lock();
        !state.backlog.has_blocks() && matches!(state.end, End::Clean(None))
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.backlog.discard();
        (state.body_dropped, state.body) = (true, None);
        wake(&state.sender);
    }
}

/// Bytes on their way out.
struct Block {
    bytes: Vec<u8>,
    pipe: Pipe,
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut state = self.pipe.lock();
        state.backlog.written(&self.bytes);
        state.blocks_written += 1;
        if state.sender_waits {
            wake(&state.sender);
        }
    }
}
