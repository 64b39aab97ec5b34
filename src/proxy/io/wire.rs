//! A socket that is lent to a protocol library, while its owner keeps an eye on it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::{READ_BYTES, Socket};

/// The lock is one connection's own.
#[derive(Clone)]
pub struct Wire(Arc<Mutex<State>>);

pub struct State {
    pub socket: Socket,
    /// The most that one read from a client gives the library. The upstream has none.
    read_limit: Option<usize>,
    /// When the upstream's latest bytes, or its close, were read from the socket.
    pub last_read: Instant,
    pub reads: usize,
    pub writes: usize,
    /// The library's last read is still waiting, so it will see a close for itself.
    pub reader_waits: bool,
    /// Its last write or flush is still waiting, or failed.
    pub writer_waits: bool,
}

impl Wire {
    pub fn to_client(socket: Socket, read_limit: usize) -> Self {
        Self::new(socket, Some(read_limit))
    }

    pub fn to_upstream(socket: Socket) -> Self {
        Self::new(socket, None)
    }

    fn new(socket: Socket, read_limit: Option<usize>) -> Self {
        Self(Arc::new(Mutex::new(State {
            socket,
            read_limit,
            last_read: Instant::now(),
            reads: 0,
            writes: 0,
            reader_waits: false,
            writer_waits: false,
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// `None` if the library still has it.
    pub fn into_socket(self) -> Option<Socket> {
        Some(Arc::into_inner(self.0)?.into_inner().socket)
    }

    pub fn last_read(&self) -> Instant {
        self.state().last_read
    }
}

impl State {
    fn poll_read(&mut self, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut limit = out.remaining();
        if let Some(most) = self.read_limit {
            limit = limit.min(most);
        } else if self.socket.unread().is_empty() {
            // All that has arrived gets one instant, however little of it the library takes.
            let count = ready!(self.socket.poll_fill(cx, READ_BYTES))?;
            self.last_read = Instant::now();
            if count == 0 {
                return Poll::Ready(Ok(()));
            }
        }
        let lend = |bytes: &mut [u8]| out.put_slice(bytes);
        self.socket.poll_lend(cx, limit, lend)
    }

    fn written<T>(&mut self, result: Poll<io::Result<T>>, as_if: T) -> Poll<io::Result<T>> {
        self.writer_waits = !matches!(result, Poll::Ready(Ok(_)));
        match result {
            // An engine that refuses a request and hangs up has still said why, so the library
            // must go on to read the reason or the close.
            Poll::Ready(Err(_)) if self.read_limit.is_none() => Poll::Ready(Ok(as_if)),
            result => result,
        }
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.state();
        let read = state.poll_read(cx, out);
        state.reader_waits = read.is_pending();
        state.reads += usize::from(read.is_ready());
        read
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.state();
        let result = Pin::new(&mut state.socket).poll_write_vectored(cx, slices);
        state.writes += usize::from(result.is_ready());
        state.written(result, slices.iter().map(|slice| slice.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.state();
        let result = Pin::new(&mut state.socket).poll_flush(cx);
        state.written(result, ())
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.state().socket).poll_shutdown(cx)
    }
}
