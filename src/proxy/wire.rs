//! A socket as hyper should see it.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

/// The most that one system call reads.
const READ_BYTES: usize = 64 << 10;

/// The most that hyper gets at a time. A read that fills its 8 KiB buffer doubles the buffer, and
/// a stream would then keep the memory that its prompt needed.
const PIECE_BYTES: usize = MIN_HYPER_BUFFER - 1;

pub const MIN_HYPER_BUFFER: usize = 8 << 10;

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
}

/// Sends every write at once, and finds out within a minute if a remote peer has vanished: with no
/// deadline on a silent request, nothing else would.
pub fn tune(stream: &TcpStream, peer: SocketAddr) {
    // These fail only on a connection that is already gone, which its first read reports.
    let _ = stream.set_nodelay(true);
    if !peer.ip().is_loopback() {
        let probes = TcpKeepalive::new().with_time(Duration::from_secs(30));
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        let probes = probes
            .with_interval(Duration::from_secs(10))
            .with_retries(3);
        let _ = SockRef::from(stream).set_tcp_keepalive(&probes);
    }
}

pub enum Socket {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

trait Io: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

impl Socket {
    fn io(&mut self) -> Pin<&mut dyn Io> {
        Pin::new(match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => stream.as_mut(),
        })
    }

    fn poll_read_with<T>(
        &mut self,
        cx: &mut Context<'_>,
        take: impl FnOnce(io::Result<&mut [u8]>) -> T,
    ) -> Poll<T> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut read = ReadBuf::new(scratch);
            Poll::Ready(take(match ready!(self.io().poll_read(cx, &mut read)) {
                // Many TLS peers close without saying so. HTTP's framing shows a real truncation.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
                _ => Ok(read.filled_mut()),
            }))
        })
    }

    fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => stream.get_ref().0,
        }
    }
}

/// What a [`Wire`] does besides carrying bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// Notices that the client has left even while hyper is not reading, as when a stray CRLF or
    /// a pipelined request waits in its buffer.
    Http1Client,
    /// Leaves a failed write for the reading side to report: an engine that refuses an upload
    /// and hangs up has still sent a reply.
    Http1Upstream,
}

/// How far a reader may read. It stops hyper at the end of a reply's head.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    Open,
    /// Shuts after the next blank line.
    ToBlankLine,
    /// Reads are pending, and nobody is woken: whoever opens the gate polls again.
    Shut,
}

/// A wire's traffic, for those who have handed the wire to hyper.
pub struct Activity {
    last_read: Mutex<Instant>,
    reads: AtomicUsize,
    writes: AtomicUsize,
    write_blocked: AtomicBool,
    gate: Mutex<Gate>,
}

impl Activity {
    /// Returns the gate as it was.
    pub fn set_gate(&self, gate: Gate) -> Gate {
        std::mem::replace(&mut self.gate.lock(), gate)
    }

    /// Whether the last write or flush is still waiting, or failed.
    pub fn is_write_blocked(&self) -> bool {
        self.write_blocked.load(Relaxed)
    }

    pub fn last_read(&self) -> Instant {
        *self.last_read.lock()
    }

    pub fn reads(&self) -> usize {
        self.reads.load(Relaxed)
    }

    pub fn writes(&self) -> usize {
        self.writes.load(Relaxed)
    }
}

pub struct Wire {
    socket: Socket,
    role: Role,
    /// Read from the socket and not yet handed over. It holds no memory while empty.
    staged: BytesMut,
    reader_waits: bool,
    /// Nothing but CR has been handed over since the last LF.
    line_is_blank: bool,
    activity: Arc<Activity>,
}

impl Wire {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            role: Role::Plain,
            staged: BytesMut::new(),
            reader_waits: false,
            line_is_blank: false,
            activity: Arc::new(Activity {
                last_read: Mutex::new(Instant::now()),
                reads: AtomicUsize::new(0),
                writes: AtomicUsize::new(0),
                write_blocked: AtomicBool::new(false),
                gate: Mutex::new(Gate::Open),
            }),
        }
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn activity(&self) -> Arc<Activity> {
        self.activity.clone()
    }

    pub fn staged(&self) -> &[u8] {
        &self.staged
    }

    /// Takes the wire back from hyper, with the bytes that hyper read too far.
    pub fn taken_back(mut self, unread: &[u8]) -> Self {
        if !unread.is_empty() {
            self.staged = [unread, &self.staged].concat().as_slice().into();
        }
        self.with_role(Role::Plain)
    }

    /// Discards the staged line ends that some clients send after a request's body.
    pub fn skip_blank_lines(&mut self) {
        let blank = self.staged.iter().take_while(|byte| b"\r\n".contains(byte));
        self.staged.advance(blank.count());
    }

    /// Makes the close a TCP reset.
    pub fn reset_when_dropped(&self) {
        let _ = SockRef::from(self.socket.tcp()).set_linger(Some(Duration::ZERO));
    }

    /// Reads more without handing it over. Zero means that the peer has closed.
    pub fn poll_stage(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.poll_socket(cx, &mut ReadBuf::new(&mut []))
    }

    /// Whether the peer has neither closed nor sent anything, as far as the runtime has heard.
    pub fn is_quiet(&mut self) -> bool {
        let mut cx = Context::from_waker(Waker::noop());
        self.staged.is_empty() && self.poll_stage(&mut cx).is_pending()
    }

    /// Lends the next bytes, and the time they were read, without a copy. None means closed.
    pub fn poll_read_with<T>(
        &mut self,
        cx: &mut Context<'_>,
        take: impl FnOnce(io::Result<&mut [u8]>, Instant) -> T,
    ) -> Poll<T> {
        if self.staged.is_empty() {
            return self
                .socket
                .poll_read_with(cx, |read| take(read, Instant::now()));
        }
        let mut staged = std::mem::take(&mut self.staged);
        Poll::Ready(take(Ok(&mut staged), self.activity.last_read()))
    }

    /// Writes without waiting. Returns how much was taken, and whether that has left.
    pub fn write_now(&mut self, bytes: &[u8]) -> (usize, bool) {
        if let Socket::Plain(stream) = &self.socket {
            // Asking the runtime first whether the socket has room would cost a cache miss.
            return (SockRef::from(stream).send(bytes).unwrap_or(0), true);
        }
        let mut cx = Context::from_waker(Waker::noop());
        let Poll::Ready(Ok(count)) = self.socket.io().poll_write(&mut cx, bytes) else {
            return (0, false);
        };
        let flushed = self.socket.io().poll_flush(&mut cx);
        (count, matches!(flushed, Poll::Ready(Ok(()))))
    }

    /// Reads once, hands a piece to `out` and stages the rest.
    fn poll_socket(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<usize>> {
        self.socket.poll_read_with(cx, |read| {
            let bytes = read?;
            *self.activity.last_read.lock() = Instant::now();
            self.activity.reads.fetch_add(1, Relaxed);
            let handed = hand_over(bytes, out, &self.activity, &mut self.line_is_blank);
            self.staged.extend_from_slice(&bytes[handed..]);
            Ok(bytes.len())
        })
    }

    /// Fails once the peer has closed. What it sends meanwhile is staged, up to one read's worth.
    pub fn check_peer_is_there(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while self.staged.len() < READ_BYTES {
            match self.poll_stage(cx)? {
                Poll::Ready(0) => return Err(io::ErrorKind::ConnectionAborted.into()),
                Poll::Ready(_) => {}
                Poll::Pending => break,
            }
        }
        Ok(())
    }

    fn written<T>(&self, result: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        let blocked = !matches!(result, Poll::Ready(Ok(_)));
        self.activity.write_blocked.store(blocked, Relaxed);
        match result {
            Poll::Ready(Err(_)) if self.role == Role::Http1Upstream => Poll::Pending,
            result => result,
        }
    }
}

fn hand_over(
    bytes: &[u8],
    out: &mut ReadBuf<'_>,
    activity: &Activity,
    line_is_blank: &mut bool,
) -> usize {
    let mut count = bytes.len().min(out.remaining()).min(PIECE_BYTES);
    let mut gate = activity.gate.lock();
    if *gate == Gate::ToBlankLine {
        let ends_blank_line = |&byte: &u8| match byte {
            b'\r' => false,
            _ => std::mem::replace(line_is_blank, byte == b'\n') && byte == b'\n',
        };
        if let Some(end) = bytes[..count].iter().position(ends_blank_line) {
            (count, *gate) = (end + 1, Gate::Shut);
        }
    }
    out.put_slice(&bytes[..count]);
    count
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let wire = self.get_mut();
        if *wire.activity.gate.lock() == Gate::Shut {
            return Poll::Pending;
        }
        if wire.staged.is_empty() {
            let read = wire.poll_socket(cx, out);
            wire.reader_waits = read.is_pending();
            return read.map_ok(drop);
        }
        wire.reader_waits = false;
        let handed = hand_over(&wire.staged, out, &wire.activity, &mut wire.line_is_blank);
        wire.staged.advance(handed);
        if wire.staged.is_empty() {
            wire.staged = BytesMut::new();
        }
        Poll::Ready(Ok(()))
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
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = self.socket.io().poll_write_vectored(cx, slices);
        if result.is_ready() {
            self.activity.writes.fetch_add(1, Relaxed);
        }
        self.written(result)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = self.socket.io().poll_flush(cx);
        ready!(self.written(result))?;
        // hyper flushes whenever it is polled, which makes this the place to look.
        if self.role == Role::Http1Client && !self.reader_waits {
            self.check_peer_is_there(cx)?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.io().poll_shutdown(cx)
    }
}
