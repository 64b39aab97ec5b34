//! Serves a client's connection with hyper, and applies the time-outs and the drain to it.
//!
//! hyper has one time-out for both a head and the idle time before it, and none for HTTP/2.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::time::{sleep, timeout};

use super::exchange::General;
use super::http1::MIN_BUFFER;
use super::requests::Requests;
use super::{service, streams};
use crate::proxy::context::{CLOSING_GRACE, Client, ProxyContext};
use crate::proxy::io::alarm::Alarm;
use crate::proxy::io::socket::{self, LINGER, Socket};
use crate::proxy::io::wire::Wire;
use crate::proxy::watch::tap::Refusal;

const HTTP2_STREAMS: u32 = 1024;

/// What an upload that is held keeps in memory, beyond its pipe.
const HTTP2_STREAM_WINDOW: u32 = 32 << 10;

/// How long the last bytes get to leave before a deliberate reset discards them.
const BEFORE_RESET: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    Http1,
    Http2,
}

impl General {
    pub async fn serve(self: &Arc<Self>, client: Client, socket: Socket, version: Version) {
        // hyper's HTTP/1 buffers grow to fit its reads, and an upload that is held keeps several.
        let read_limit = match version {
            Version::Http1 => 7 << 10,
            Version::Http2 => 12 << 10,
        };
        let connection = Connection {
            context: &self.context,
            is_overflow: client.is_overflow,
            wire: Wire::to_client(socket, read_limit),
            requests: Requests::new(version == Version::Http1),
        };
        let service = service::stack(self.clone(), client, connection.requests.clone());
        let io = TokioIo::new(connection.wire.clone());
        let max_head = self.context.settings.max_header_bytes;
        if version == Version::Http2 {
            let hyper = http2::Builder::new(streams::Executor)
                .max_concurrent_streams(HTTP2_STREAMS)
                .max_header_list_size(max_head.try_into().unwrap_or(u32::MAX))
                .initial_stream_window_size(HTTP2_STREAM_WINDOW)
                // Room for every stream, so that uploads that are held cannot stall the others.
                .initial_connection_window_size(HTTP2_STREAM_WINDOW * 2 * HTTP2_STREAMS)
                .max_send_buf_size(32 << 10)
                .auto_date_header(false)
                .serve_connection(io, service);
            let ended = connection.drive(hyper, |hyper| hyper.graceful_shutdown());
            if let Some(Ok(())) = ended.await {
                // A client sends window updates for as long as it is reading.
                socket::close(connection.wire.clone(), true).await;
            }
        } else {
            let hyper = http1::Builder::new()
                .keep_alive(true)
                .half_close(false)
                .header_read_timeout(None)
                .max_header_size(max_head)
                .max_buf_size(max_head.max(MIN_BUFFER))
                .preserve_header_case(true)
                .auto_date_header(false)
                // The queued strategy, which writes from our bytes and not from a copy.
                .writev(true)
                .serve_connection(io, service)
                .with_upgrades();
            if let Some(result) = connection
                .drive(hyper, |hyper| hyper.graceful_shutdown())
                .await
            {
                connection.finish_http1(result).await;
            }
        }
    }
}

struct Connection<'a> {
    context: &'a ProxyContext,
    is_overflow: bool,
    wire: Wire,
    requests: Arc<Requests>,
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

impl Connection<'_> {
    /// Polls hyper to its end. `None` means that the client left, or that a time-out passed.
    async fn drive<C: Future>(&self, hyper: C, say_goodbye: fn(Pin<&mut C>)) -> Option<C::Output> {
        let (settings, http1) = (&self.context.settings, self.requests.are_http1);
        let mut hyper = pin!(hyper);
        scopeguard::defer!(self.requests.are_cut.store(true, SeqCst));
        // To HTTP/1.0, a plain close would pass off a reply that was cut as whole.
        let reset_if_cut = scopeguard::guard((), |()| {
            let wire = self.wire.state();
            if self.requests.speak_http10() && (self.requests.is_busy() || wire.writer_waits) {
                wire.socket.reset_when_dropped();
            }
        });
        // GOAWAY loses no request, so HTTP/2 needs no grace and need not be idle.
        let grace = if http1 { CLOSING_GRACE } else { Duration::ZERO };
        // Every request on a connection past the bound is refused, so its client needs another.
        let turned_away = poll_fn(|_| match self.requests.count.load(Relaxed) {
            1.. if self.is_overflow => Poll::Ready(()),
            _ => Poll::Pending,
        });
        let closed = pin!(self.context.drain.closed_for(grace));
        let mut goodbye = select(closed, turned_away).fuse();
        let (mut phase, mut alarm, mut served) = (Phase::Busy, Alarm::default(), (0, 0));
        let ended = poll_fn(|cx| {
            if let Poll::Ready(result) = hyper.as_mut().poll(cx) {
                return Poll::Ready(Some(result));
            }
            self.requests.wake_when_idle(cx);
            let now = self.phase(&mut served);
            if (!http1 || matches!(now, Phase::Idle { .. })) && goodbye.poll_unpin(cx).is_ready() {
                say_goodbye(hyper.as_mut());
                cx.waker().wake_by_ref();
            }
            if std::mem::replace(&mut phase, now) != now {
                alarm.clear();
            }
            match now {
                Phase::Busy => {
                    let mut wire = self.wire.state();
                    return match http1 && !wire.reader_waits {
                        true => wire.socket.poll_hang_up(cx).map(|()| None),
                        false => Poll::Pending,
                    };
                }
                Phase::Head { .. } if alarm.is_due(settings.header_timeout, cx) => {
                    self.context.refused(Refusal::HeaderTimeout);
                }
                Phase::Idle { .. } if alarm.is_due(settings.idle_timeout, cx) => {}
                _ => return Poll::Pending,
            }
            say_goodbye(hyper.as_mut());
            let _ = hyper.as_mut().poll(cx);
            Poll::Ready(None)
        })
        .await;
        if ended.is_some() {
            scopeguard::ScopeGuard::into_inner(reset_if_cut);
        }
        ended
    }

    /// `served` holds the counts of requests and reads as of the last time that one was served.
    fn phase(&self, served: &mut (usize, usize)) -> Phase {
        let (busy, requests) = (self.requests.is_busy(), self.requests.count.load(Relaxed));
        let wire = self.wire.state();
        if busy || requests != served.0 {
            *served = (requests, wire.reads);
        }
        if busy {
            Phase::Busy
        } else if self.requests.are_http1 && wire.reads != served.1 && !wire.writer_waits {
            Phase::Head { requests }
        } else {
            let writes = wire.writes;
            Phase::Idle { requests, writes }
        }
    }

    async fn finish_http1(&self, result: hyper::Result<()>) {
        match &result {
            Err(error) if error.is_parse_too_large() => {
                self.context.refused(Refusal::HeadersTooLarge)
            }
            Err(error) if error.is_parse() => self.context.refused(Refusal::BadRequest),
            _ => {}
        }
        let (mut wire, tunnel) = (self.wire.clone(), self.requests.tunnel.lock().take());
        if let Some((client, mut upstream)) = tunnel {
            upstream.log.fate = "its tunnel ended";
            if let Ok(client) = client.await {
                let _ = copy_bidirectional(&mut TokioIo::new(client), &mut upstream.io).await;
            }
        } else if result.is_err() && self.requests.speak_http10() {
            // Its reply ends where the connection does, so only a reset can say that it broke.
            wire.state().socket.reset_when_dropped();
            let _ = timeout(LINGER, wire.flush()).await;
            sleep(BEFORE_RESET).await;
        } else {
            let may_send = result.is_err() || self.requests.one_is_unread.load(Relaxed);
            socket::close(wire, may_send).await;
        }
    }
}
