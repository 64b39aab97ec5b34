//! The bounded queue between the side that a body is read from and the side it is written to.
//!
//! Bytes count against the bounds until they are written, which is also how a broken body
//! knows that everything before the break is out.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use bytes::Buf;
use http::HeaderMap;
use http_body::Frame;
use parking_lot::Mutex;

use super::outlet::{Outlet, Written};

/// What any pipe may hold however full the others are, so that slow clients cannot starve the rest.
const ALLOWANCE: usize = 4 << 10;

/// The bounds that all pipes share.
pub struct Budget {
    each: usize,
    total: usize,
    used: AtomicUsize,
}

impl Budget {
    pub fn new(each: usize, total: usize) -> Arc<Self> {
        Arc::new(Self {
            each: each.max(1),
            total,
            used: AtomicUsize::new(0),
        })
    }

    fn has_room(&self, unsent: usize) -> bool {
        unsent < self.each && (unsent < ALLOWANCE || self.used.load(Relaxed) < self.total)
    }

    /// A stream that keeps up stays within its allowance and never touches the shared counter.
    fn account(&self, before: usize, after: usize) {
        let [before, after] = [before, after].map(|unsent| unsent.saturating_sub(ALLOWANCE));
        if after > before {
            self.used.fetch_add(after - before, Relaxed);
        } else if before > after {
            self.used.fetch_sub(before - after, Relaxed);
        }
    }
}

#[derive(Default)]
enum End {
    #[default]
    Open,
    Clean(Option<Box<HeaderMap>>),
    /// The sender went away. The body first lets hyper write out the message's head.
    Breaking,
    Broken,
}

#[derive(Default)]
struct State {
    /// Copies, because a slice of hyper's read buffer would keep the whole buffer alive.
    queued: Vec<u8>,
    /// `queued`, and the parcels that are still being written.
    unsent: usize,
    end: End,
    body_dropped: bool,
    /// A [`Claim`] has made a second body, so the first one's drop means nothing.
    claimed: bool,
    sender_wants_room: bool,
    sender: Option<Waker>,
    body: Option<Waker>,
    outlet: Option<Outlet>,
}

struct Pipe {
    state: Mutex<State>,
    budget: Arc<Budget>,
}

impl Pipe {
    fn set_unsent(&self, state: &mut State, unsent: usize) {
        self.budget.account(state.unsent, unsent);
        state.unsent = unsent;
    }
}

fn register(slot: &mut Option<Waker>, cx: &Context<'_>) {
    if !slot.as_ref().is_some_and(|old| old.will_wake(cx.waker())) {
        *slot = Some(cx.waker().clone());
    }
}

fn wake(slot: &Option<Waker>) {
    if let Some(waker) = slot {
        waker.wake_by_ref();
    }
}

pub fn new(budget: &Arc<Budget>) -> (Sender, Body) {
    let pipe = Arc::new(Pipe {
        state: Mutex::default(),
        budget: budget.clone(),
    });
    (Sender(pipe.clone()), Body(pipe))
}

/// Dropping it before [`Sender::finish`] breaks the body.
pub struct Sender(Arc<Pipe>);

impl Sender {
    /// Always takes the bytes: the bounds hold as long as the caller then waits for room.
    /// Returns whether there is room for more.
    pub fn push(&self, bytes: impl AsRef<[u8]> + Into<Vec<u8>>) -> bool {
        let mut state = self.0.state.lock();
        if state.body_dropped || bytes.as_ref().is_empty() {
            return true;
        }
        let unsent = state.unsent + bytes.as_ref().len();
        if state.queued.is_empty() {
            state.queued = bytes.into();
        } else {
            state.queued.extend_from_slice(bytes.as_ref());
        }
        self.0.set_unsent(&mut state, unsent);
        wake(&state.body);
        self.0.budget.has_room(unsent)
    }

    /// Like `push`, but writes to the client at once if nothing is waiting.
    pub fn forward(&self, bytes: &[u8]) -> bool {
        let state = self.0.state.lock();
        let written = match &state.outlet {
            Some(outlet) if state.unsent == 0 => outlet.write_chunk(bytes),
            _ => Written::Declined,
        };
        match written {
            Written::Whole => {}
            Written::Partly => wake(&state.body),
            Written::Declined => {
                drop(state);
                return self.push(bytes);
            }
        }
        true
    }

    pub fn finish(&self, trailers: Option<Box<HeaderMap>>) {
        let mut state = self.0.state.lock();
        state.end = End::Clean(trailers);
        wake(&state.body);
    }

    pub fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.0.state.lock();
        state.sender_wants_room = !state.body_dropped && !self.0.budget.has_room(state.unsent);
        if state.sender_wants_room {
            register(&mut state.sender, cx);
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Ready once nobody will read the body.
    pub fn poll_abandoned(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.0.state.lock();
        if state.body_dropped {
            return Poll::Ready(());
        }
        register(&mut state.sender, cx);
        Poll::Pending
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.sender = None;
        if matches!(state.end, End::Open) {
            state.end = End::Breaking;
            wake(&state.body);
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the other side broke off")]
pub struct Broken;

/// It gives no length: a message's `Content-Length` header passes through instead.
pub struct Body(Arc<Pipe>);

impl Body {
    /// For a reply that goes out in chunks through this outlet.
    pub fn allow_direct_writes(&self, outlet: Outlet) {
        self.0.state.lock().outlet = Some(outlet);
    }

    pub fn receipt(&self) -> Receipt {
        Receipt(Arc::downgrade(&self.0))
    }

    pub fn claim(&self) -> Claim {
        Claim(Arc::downgrade(&self.0))
    }
}

/// A way to get a body back from hyper, once.
pub struct Claim(Weak<Pipe>);

impl Claim {
    /// The rest of the body, if it is still open and all that came so far is written. The body
    /// that hyper holds must then be dropped unread.
    pub fn take(&mut self) -> Option<Body> {
        let pipe = self.0.upgrade()?;
        let mut state = pipe.state.lock();
        if !matches!(state.end, End::Open) || state.unsent > 0 || state.body_dropped {
            return None;
        }
        (state.claimed, self.0) = (true, Weak::new());
        drop(state);
        Some(Body(pipe))
    }
}

pub struct Receipt(Weak<Pipe>);

impl Receipt {
    /// Whether the sender is done, and hyper with the body and every parcel.
    pub fn is_written(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl http_body::Body for Body {
    type Data = Parcel;
    type Error = Broken;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Parcel>, Broken>>> {
        let state = &mut *self.0.state.lock();
        if !state.queued.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(Parcel {
                bytes: std::mem::take(&mut state.queued),
                written: 0,
                pipe: self.0.clone(),
            }))));
        }
        match &mut state.end {
            End::Clean(trailers) => {
                return Poll::Ready(trailers.take().map(|map| Ok(Frame::trailers(*map))));
            }
            // hyper discards whatever it still holds when a body fails.
            End::Broken if state.unsent == 0 => return Poll::Ready(Some(Err(Broken))),
            End::Breaking => {
                state.end = End::Broken;
                cx.waker().wake_by_ref();
            }
            End::Open | End::Broken => {}
        }
        register(&mut state.body, cx);
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        let state = self.0.state.lock();
        state.queued.is_empty() && matches!(state.end, End::Clean(None))
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        if std::mem::take(&mut state.claimed) {
            return;
        }
        let unsent = state.unsent - std::mem::take(&mut state.queued).len();
        self.0.set_unsent(&mut state, unsent);
        state.body_dropped = true;
        (state.body, state.outlet) = (None, None);
        wake(&state.sender);
    }
}

/// Bytes on their way out. A parcel is dropped once it is written.
pub struct Parcel {
    bytes: Vec<u8>,
    written: usize,
    pipe: Arc<Pipe>,
}

impl Buf for Parcel {
    fn remaining(&self) -> usize {
        self.bytes.len() - self.written
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[self.written..]
    }

    fn advance(&mut self, count: usize) {
        self.written += count;
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        let mut state = self.pipe.state.lock();
        let unsent = state.unsent - self.bytes.len();
        self.pipe.set_unsent(&mut state, unsent);
        if state.sender_wants_room {
            wake(&state.sender);
        }
        if matches!(state.end, End::Broken) {
            wake(&state.body);
        }
    }
}
