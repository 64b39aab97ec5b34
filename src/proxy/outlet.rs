//! An HTTP/1.1 client's wire while a reply streams to it, shared by two writers.
//!
//! The exchange writes each chunk itself for as long as the client keeps up, which spares waking
//! the connection's task. That task writes whatever had to wait: see `stream`.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::AsyncWrite;

use super::chunked;
use super::wire::Wire;

/// Room for a few events. More is a burst, which can afford the way through the pipe.
const CHUNK_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Outlet(Arc<Mutex<State>>);

struct State {
    wire: Wire,
    /// The part of a chunk that the socket did not take. It goes out before anything else.
    spill: Vec<u8>,
}

pub enum Written {
    /// Nothing was written: the bytes must wait in the pipe.
    Declined,
    Whole,
    /// The connection's task must be woken to write the rest.
    Partly,
}

impl Outlet {
    pub fn new(wire: Wire) -> Self {
        let spill = Vec::new();
        Self(Arc::new(Mutex::new(State { wire, spill })))
    }

    /// Call it once the body that shared this outlet is dropped.
    pub fn into_wire(self) -> Option<Wire> {
        let state = Arc::into_inner(self.0);
        debug_assert!(state.is_some(), "the outlet is still shared");
        state.map(|state| state.into_inner().wire)
    }

    /// Writes a chunk without waiting. The other writer must be between two chunks.
    pub fn write_chunk(&self, payload: &[u8]) -> Written {
        let state = &mut *self.0.lock();
        let mut buffer = [0; CHUNK_BYTES];
        let Some(chunk) = chunked::encode(payload, &mut buffer).filter(|_| state.spill.is_empty())
        else {
            return Written::Declined;
        };
        let (count, flushed) = state.wire.write_now(chunk);
        if count == chunk.len() && flushed {
            return Written::Whole;
        }
        // After an error too: the connection's task then meets it for itself.
        state.spill.extend_from_slice(&chunk[count..]);
        Written::Partly
    }

    /// Fails once the client has left. Until then, its leaving wakes the caller.
    pub fn check_client_is_there(&self, cx: &mut Context<'_>) -> io::Result<()> {
        self.0.lock().wire.check_peer_is_there(cx)
    }

    fn after_spill<T>(
        &self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut Wire>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let state = &mut *self.0.lock();
        let mut wire = Pin::new(&mut state.wire);
        while !state.spill.is_empty() {
            let count = ready!(wire.as_mut().poll_write(cx, &state.spill))?;
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            state.spill.drain(..count);
        }
        write(wire, cx)
    }
}

impl AsyncWrite for &Outlet {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.after_spill(cx, |wire, cx| wire.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.after_spill(cx, |wire, cx| wire.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.after_spill(cx, |wire, cx| wire.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.after_spill(cx, |wire, cx| wire.poll_shutdown(cx))
    }
}
