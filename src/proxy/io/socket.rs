//! A connection to a client or to the upstream, with or without TLS. It has no buffer of its own
//! while it is silent: reads go through one that the thread's sockets share.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::FutureExt;
use rustix::net::{SendFlags, send};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest, ReadBuf, copy, sink};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsStream;

use super::alarm::Alarm;
use super::descriptors::Descriptor;

/// The most that one system call reads.
pub const READ_BYTES: usize = 64 << 10;

/// How much is read from a peer only to learn whether it has closed.
const STRAY_BYTES: usize = 4 << 10;

/// How often the kernel is asked instead, when more than that is in the way.
const HANG_UP_CHECK: Duration = Duration::from_millis(100);

/// How long to keep discarding a peer's bytes after the last reply. Closing on unread bytes
/// sends a reset, which can destroy that reply.
pub const LINGER: Duration = Duration::from_secs(5);

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
}

/// These fail only on a connection that is already gone, which its first read reports.
pub fn tune(stream: &TcpStream, peer: std::net::SocketAddr) {
    let socket = SockRef::from(stream);
    let _ = socket.set_tcp_nodelay(true);
    // Otherwise the kernel queues megabytes for a slow peer, at the container's expense, and
    // reports progress so seldom that a steady reader looks stopped.
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_notsent_lowat(256 << 10);
    // With no deadline on a silent request, nothing else would find a peer that has vanished.
    if !peer.ip().is_loopback() {
        let probes = TcpKeepalive::new()
            .with_time(Duration::from_secs(30))
            .with_interval(Duration::from_secs(10))
            .with_retries(3);
        let _ = socket.set_tcp_keepalive(&probes);
    }
}

pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Stream {
    pub fn tls(stream: impl Into<TlsStream<TcpStream>>) -> Self {
        let mut stream = Box::new(stream.into());
        // One record, where the default of four would be outside every budget.
        match &mut *stream {
            TlsStream::Client(stream) => stream.get_mut().1.set_buffer_limit(Some(16 << 10)),
            TlsStream::Server(stream) => stream.get_mut().1.set_buffer_limit(Some(16 << 10)),
        }
        Self::Tls(stream)
    }

    fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => stream.get_ref().0,
        }
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        Pin::new(match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => stream.as_mut(),
        })
    }

    #[inline]
    fn poll_lend<T>(
        &mut self,
        cx: &mut Context<'_>,
        limit: usize,
        take: impl FnOnce(&mut [u8]) -> T,
    ) -> Poll<io::Result<T>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut read = ReadBuf::new(&mut scratch[..limit.min(READ_BYTES)]);
            Poll::Ready(
                match ready!(match self {
                    Self::Plain(stream) => Pin::new(stream).poll_read(cx, &mut read),
                    Self::Tls(stream) => Pin::new(stream).poll_read(cx, &mut read),
                }) {
                    // Many TLS peers close without saying so. HTTP's framing shows a real truncation.
                    Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
                    _ => Ok(take(read.filled_mut())),
                },
            )
        })
    }
}

pub struct Socket {
    stream: Stream,
    /// Read, and not yet consumed.
    unread: Vec<u8>,
    next_check: Alarm,
    _descriptor: Descriptor,
}

impl Socket {
    pub fn new(stream: Stream, descriptor: Descriptor) -> Self {
        Self {
            stream,
            unread: Vec::new(),
            next_check: Alarm::default(),
            _descriptor: descriptor,
        }
    }

    /// The protocol that TLS agreed on.
    pub fn alpn(&self) -> Option<&[u8]> {
        match &self.stream {
            Stream::Plain(_) => None,
            Stream::Tls(stream) => stream.get_ref().1.alpn_protocol(),
        }
    }

    pub fn unread(&self) -> &[u8] {
        &self.unread
    }

    /// Keeps no more memory than the rest needs.
    pub fn consume(&mut self, count: usize) {
        if count > 0 {
            self.unread = self.unread[count..].to_vec();
        }
    }

    /// Takes back bytes that were read and not used.
    pub fn put_back(&mut self, bytes: &[u8]) {
        self.unread.splice(..0, bytes.iter().copied());
    }

    /// Reads up to `limit` more into `unread`. Zero means that the peer has closed.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, limit: usize) -> Poll<io::Result<usize>> {
        self.stream.poll_lend(cx, limit, |bytes| {
            self.unread.extend_from_slice(bytes);
            bytes.len()
        })
    }

    /// Lends and consumes up to `limit` bytes, without a copy. None means that the peer has closed.
    #[inline]
    pub fn poll_lend<T>(
        &mut self,
        cx: &mut Context<'_>,
        limit: usize,
        take: impl FnOnce(&mut [u8]) -> T,
    ) -> Poll<io::Result<T>> {
        let count = self.unread.len().min(limit);
        if count == 0 {
            return self.stream.poll_lend(cx, limit, take);
        }
        let taken = take(&mut self.unread[..count]);
        self.consume(count);
        Poll::Ready(Ok(taken))
    }

    /// Ready once the peer has closed, for a caller that is not reading. Nothing is lost.
    pub fn poll_hang_up(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.unread.len() < STRAY_BYTES {
            if let Ok(0) | Err(_) = ready!(self.poll_fill(cx, STRAY_BYTES)) {
                return Poll::Ready(());
            }
        }
        loop {
            let state = self.stream.tcp().ready(Interest::READABLE).now_or_never();
            if state.is_some_and(|state| state.map_or(true, |state| state.is_read_closed())) {
                return Poll::Ready(());
            }
            if !self.next_check.is_due(HANG_UP_CHECK, cx) {
                return Poll::Pending;
            }
            self.next_check.clear();
        }
    }

    /// Whether the peer has neither closed nor sent anything. It asks the kernel, since a busy
    /// runtime hears late.
    pub fn is_quiet(&self) -> bool {
        let decrypted = matches!(&self.stream, Stream::Tls(tls) if !tls.get_ref().1.wants_read());
        let peeked = || SockRef::from(self.stream.tcp()).peek(&mut [MaybeUninit::uninit()]);
        self.unread.is_empty()
            && !decrypted
            && peeked().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Writes without waiting. Returns how much was taken, and whether that has left. An error
    /// counts as nothing taken, so the write that follows meets it.
    #[inline]
    pub fn write_now(&mut self, bytes: &[u8]) -> (usize, bool) {
        if let Stream::Plain(stream) = &self.stream {
            // Asking the runtime first whether the socket has room would cost a cache miss.
            return (send(stream, bytes, SendFlags::empty()).unwrap_or(0), true);
        }
        let mut cx = Context::from_waker(Waker::noop());
        let Poll::Ready(Ok(count)) = self.stream.writer().poll_write(&mut cx, bytes) else {
            return (0, false);
        };
        let flushed = self.stream.writer().poll_flush(&mut cx);
        (count, matches!(flushed, Poll::Ready(Ok(()))))
    }

    /// Makes the close a TCP reset.
    pub fn reset_when_dropped(&self) {
        let _ = SockRef::from(self.stream.tcp()).set_linger(Some(Duration::ZERO));
    }
}

/// Closes so that the peer gets what was written, even if it is still sending.
pub async fn close(mut socket: impl AsyncRead + AsyncWrite + Unpin, peer_may_send: bool) {
    let closing = async {
        socket.shutdown().await?;
        if peer_may_send {
            copy(&mut socket, &mut sink()).await?;
        }
        io::Result::Ok(())
    };
    let _ = timeout(LINGER, closing).await;
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_lend(cx, out.remaining(), |bytes| out.put_slice(bytes))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream.writer().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream.writer().poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.writer().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.writer().poll_shutdown(cx)
    }
}
