//! One client's connection: TLS, the choice of protocol, and how it closes.

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use scopeguard::ScopeGuard;
use tokio::io::{AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::outlet::Outlet;
use super::service::{Admission, Client, Service};
use super::shared::Shared;
use super::stream::{self, Stream};
use super::supervisor::{CLOSING_GRACE, Supervisor, closing};
use super::tap::Refusal;
use super::upstream::STREAM_WINDOW;
use super::wire::{MIN_HYPER_BUFFER, Role, Socket, Wire};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
const HTTP2_STREAMS: u32 = 1024;
const HTTP2_CONNECTION_WINDOW: u32 = 4 << 20;

/// How long a connection past the bound may take to ask for its 503.
const OVERFLOW_PATIENCE: Duration = Duration::from_secs(2);

/// How long to keep discarding a client's bytes after the last reply. Closing on unread bytes
/// sends a reset, which can destroy that reply.
const LINGER: Duration = Duration::from_secs(5);

/// How long the last bytes get to leave before a deliberate reset discards them.
const BEFORE_RESET: Duration = Duration::from_millis(250);

pub async fn serve(shared: Arc<Shared>, stream: TcpStream, peer: IpAddr, admission: Admission) {
    let service = Service::new(shared.clone(), peer, admission);
    let patience = match admission {
        Admission::Served => shared.settings.header_timeout,
        Admission::Overflow => shared.settings.header_timeout.min(OVERFLOW_PATIENCE),
    };
    let first_head_due = Instant::now() + patience;
    // Boxing the short or rare stages keeps a streaming connection's task small.
    let Some(wire) = Box::pin(open(&shared, stream, first_head_due)).await else {
        return;
    };
    let supervisor = Supervisor {
        shared: &shared,
        client: service.client(),
        activity: wire.activity(),
        first_head_due,
        http1: !wire.staged().starts_with(HTTP2_PREFACE),
    };
    if supervisor.http1 {
        serve_http1(&supervisor, wire, service).await;
    } else {
        Box::pin(serve_http2(&supervisor, wire, service)).await;
    }
}

/// Does the TLS handshake and reads enough to tell the protocol.
async fn open(shared: &Shared, stream: TcpStream, due: Instant) -> Option<Wire> {
    let opening = async {
        let socket = match &shared.acceptor {
            None => Socket::Plain(stream),
            Some(acceptor) => match acceptor.accept(stream).await {
                Ok(stream) => Socket::Tls(Box::new(stream.into())),
                Err(error) => {
                    // A TCP health check connects and leaves, which is no refusal.
                    if error.kind() == io::ErrorKind::InvalidData {
                        shared.refused(Refusal::TlsHandshake);
                    }
                    tracing::debug!(%error, "a client's TLS handshake failed");
                    return None;
                }
            },
        };
        let mut wire = Wire::new(socket);
        while wire.staged().len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(wire.staged())
        {
            let read = poll_fn(|cx| wire.poll_stage(cx)).await;
            read.ok().filter(|&count| count > 0)?;
        }
        Some(wire)
    };
    tokio::select! {
        biased;
        wire = opening => wire,
        () = tokio::time::sleep_until(due) => None,
        () = closing(shared, CLOSING_GRACE) => None,
    }
}

/// `None` means that the connection was dropped at once, as after a time-out.
async fn serve_http1(supervisor: &Supervisor<'_>, mut wire: Wire, service: Service) -> Option<()> {
    let failed = loop {
        let next;
        (wire, next) = Box::pin(serve_until_stream(supervisor, wire, service.clone())).await?;
        let Ok(Some(Stream { body, keep_alive })) = next else {
            break next.is_err();
        };
        let outlet = Outlet::new(wire);
        let sent = {
            let mut sending = pin!(stream::send(body, &outlet));
            let sent = supervisor.drive(
                &mut sending,
                false,
                |sending, cx| sending.as_mut().poll(cx),
                |_| {},
            );
            sent.await?
        };
        wire = outlet.into_wire()?;
        if sent.is_err() || !keep_alive {
            break sent.is_err();
        }
        // A new hyper would take them for the start of a request, and sit out a drain.
        wire.skip_blank_lines();
    };
    Box::pin(finish_http1(&supervisor.client, wire, failed)).await;
    Some(())
}

/// Lets hyper serve requests until the connection ends, or a reply can go on without hyper.
async fn serve_until_stream(
    supervisor: &Supervisor<'_>,
    wire: Wire,
    service: Service,
) -> Option<(Wire, hyper::Result<Option<Stream>>)> {
    let shared = supervisor.shared;
    let max_head = shared.settings.max_header_bytes;
    let head_begun = !wire.staged().is_empty();
    let connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_header_size(max_head)
        .max_buf_size(max_head.max(MIN_HYPER_BUFFER))
        .preserve_header_case(true)
        .auto_date_header(false)
        // Otherwise hyper copies each parcel and drops it before it is written.
        .writev(true)
        .serve_connection(TokioIo::new(wire.with_role(Role::Http1Client)), service);
    // A time-out or the drain's deadline drops it. To HTTP/1.0, a close would end the reply cleanly.
    let mut connection = scopeguard::guard(connection, |connection| {
        let unfinished = supervisor.client.is_busy() || supervisor.activity.is_write_blocked();
        if unfinished && supervisor.client.speaks_http10() {
            connection.into_parts().io.inner().reset_when_dropped();
        }
    });
    let result = supervisor
        .drive(
            &mut *connection,
            head_begun,
            |connection, cx| match connection.poll_without_shutdown(cx) {
                Poll::Ready(Err(error)) => Poll::Ready(Err(error)),
                // With the socket full, hyper holds unwritten bytes, even once it says that it is done.
                _ if supervisor.activity.is_write_blocked() => Poll::Pending,
                Poll::Ready(Ok(())) => Poll::Ready(Ok(None)),
                Poll::Pending => match supervisor.client.take_stream() {
                    Some(stream) => Poll::Ready(Ok(Some(stream))),
                    None => Poll::Pending,
                },
            },
            |connection| Pin::new(connection).graceful_shutdown(),
        )
        .await?;
    match &result {
        Err(error) if error.is_parse_too_large() => shared.refused(Refusal::HeadersTooLarge),
        Err(error) if error.is_parse() => shared.refused(Refusal::BadRequest),
        _ => {}
    }
    // If the connection has ended, so does an open exchange, before the slow business of closing.
    let parts = ScopeGuard::into_inner(connection).into_parts();
    Some((parts.io.into_inner().taken_back(&parts.read_buf), result))
}

async fn finish_http1(client: &Client, mut wire: Wire, failed: bool) {
    if let Some(mut upstream) = client.take_tunnel() {
        let _ = copy_bidirectional(&mut wire, &mut upstream).await;
    } else if failed && client.speaks_http10() {
        // Its reply ends where the connection does, so only a reset can say that it broke.
        wire.reset_when_dropped();
        let _ = timeout(LINGER, wire.flush()).await;
        sleep(BEFORE_RESET).await;
    } else {
        close(wire, failed || client.may_be_sending()).await;
    }
}

async fn close(mut wire: Wire, client_may_send: bool) {
    let closing = async {
        wire.shutdown().await?;
        if client_may_send {
            copy(&mut wire, &mut sink()).await?;
        }
        io::Result::Ok(())
    };
    let _ = timeout(LINGER, closing).await;
}

async fn serve_http2(supervisor: &Supervisor<'_>, mut wire: Wire, service: Service) {
    let max_head = supervisor.shared.settings.max_header_bytes;
    let mut connection = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(HTTP2_STREAMS)
        .max_header_list_size(max_head.try_into().unwrap_or(u32::MAX))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(HTTP2_CONNECTION_WINDOW)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(&mut wire), service);
    let ended = supervisor
        .drive(
            &mut connection,
            false,
            |connection, cx| Pin::new(connection).poll(cx),
            |connection| Pin::new(connection).graceful_shutdown(),
        )
        .await;
    drop(connection);
    if let Some(Ok(())) = ended {
        // A client sends window updates for as long as it is reading.
        close(wire, true).await;
    }
}
