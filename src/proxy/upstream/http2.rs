//! HTTP/2 connections, each shared by as many requests as the upstream allows and no more.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::connector::{Connector, Protocol};
use super::link::Link;
use crate::proxy::io::wire::Wire;
use crate::proxy::settings::Settings;
use crate::proxy::setup::ALPN_HTTP2;

/// How much the upstream may send on one stream before we have read it.
const STREAM_WINDOW: u32 = 256 << 10;

/// The most streams on one connection, whatever the upstream allows.
const MAX_STREAMS: usize = 1024;

/// Every upload waits a moment for its window. One that has waited this long is being held.
const HELD_AFTER: Duration = Duration::from_millis(50);

pub struct Sessions {
    /// With when each was last seen in use. Each request, waiting or sent, holds one `Arc`.
    open: Mutex<Vec<(Arc<Session>, Instant)>>,
    /// What the upstream last allowed, which a connection that is still opening will too.
    expected_limit: AtomicUsize,
    idle_timeout: Duration,
    max_header_bytes: u32,
}

#[derive(Default)]
struct Session {
    connection: OnceCell<Connection>,
    streams: AtomicUsize,
    /// Uploads that the upstream is not taking. They may hold the connection's whole window.
    held_uploads: AtomicUsize,
}

struct Connection {
    sender: SendRequest<Bytes>,
    wire: Wire,
    _driver: AbortOnDropHandle<()>,
}

/// The right to open one stream.
pub struct Seat {
    pub sender: SendRequest<Bytes>,
    pub wire: Wire,
    session: Arc<Session>,
}

pub enum Offer {
    Http2(Seat),
    /// The upstream prefers HTTP/1.1. The request that found out gets the connection.
    Http1(Option<Link>),
}

impl Sessions {
    pub fn new(settings: &Settings) -> Self {
        Self {
            open: Mutex::default(),
            expected_limit: AtomicUsize::new(MAX_STREAMS),
            idle_timeout: settings.upstream_idle_timeout,
            max_header_bytes: settings.max_header_bytes.try_into().unwrap_or(u32::MAX),
        }
    }

    /// A burst waits for one connection, learns the limit from it, and opens the rest at once.
    pub async fn seat(&self, connector: &Connector, protocol: Protocol) -> io::Result<Offer> {
        loop {
            let session = self.with_room();
            let opening = || Box::pin(self.connect(connector, protocol));
            let connection = match session.connection.get_or_try_init(opening).await {
                Ok(connection) => connection,
                Err(other) => return other.map(Offer::Http1),
            };
            let limit = connection.limit();
            self.expected_limit.store(limit, Relaxed);
            let one_more = |streams| (streams < limit).then_some(streams + 1);
            if session
                .streams
                .fetch_update(Relaxed, Relaxed, one_more)
                .is_ok()
            {
                let (sender, wire) = (connection.sender.clone(), connection.wire.clone());
                return Ok(Offer::Http2(Seat {
                    sender,
                    wire,
                    session,
                }));
            }
        }
    }

    fn with_room(&self) -> Arc<Session> {
        let mut open = self.open.lock();
        self.prune(&mut open);
        let has_room = |session: &Arc<Session>| {
            let limit = session.connection.get().map(Connection::limit);
            Arc::strong_count(session) <= limit.unwrap_or(self.expected_limit.load(Relaxed))
                && session.held_uploads.load(Relaxed) == 0
        };
        let found = open.iter().position(|(session, _)| has_room(session));
        let index = found.unwrap_or_else(|| {
            open.push((Arc::default(), Instant::now()));
            open.len() - 1
        });
        open[index].1 = Instant::now();
        open[index].0.clone()
    }

    async fn connect(
        &self,
        connector: &Connector,
        protocol: Protocol,
    ) -> Result<Connection, io::Result<Option<Link>>> {
        if protocol == Protocol::Either && connector.chose_http1() {
            return Err(Ok(None));
        }
        let link = connector.open(protocol).await.map_err(Err)?;
        if protocol == Protocol::Either && link.io.alpn() != Some(ALPN_HTTP2) {
            return Err(Ok(Some(link)));
        }
        let opened = self.handshake(link).await;
        opened.map_err(|error| Err(io::Error::other(error)))
    }

    async fn handshake(&self, Link { io, mut log }: Link) -> Result<Connection, h2::Error> {
        let wire = Wire::to_upstream(io);
        let (sender, mut connection) = Builder::new()
            .enable_push(false)
            .max_header_list_size(self.max_header_bytes)
            .initial_window_size(STREAM_WINDOW)
            // Room for every stream, so that one slow client cannot stall the others.
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
            .max_send_buffer_size(64 << 10)
            .handshake(wire.clone())
            .await?;
        let pings = connection.ping_pong();
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            log.note("speaks HTTP/2");
            log.fate = "no request needs it";
            let ended = connection.await;
            log.fate = ended.map_or("it broke", |()| "one side sent GOAWAY, or closed");
            drop(log);
        }));
        // The upstream's settings come before its answer to this, and its limit with them.
        if let Some(mut pings) = pings {
            pings.ping(h2::Ping::opaque()).await?;
        }
        Ok(Connection {
            sender,
            wire,
            _driver: driver,
        })
    }

    pub fn expire(&self) {
        self.prune(&mut self.open.lock());
    }

    fn prune(&self, open: &mut Vec<(Arc<Session>, Instant)>) {
        open.retain_mut(|(session, last_used)| {
            let in_use = Arc::strong_count(session) > 1;
            if in_use {
                *last_used = Instant::now();
            }
            match session.connection.get() {
                Some(connection) if !connection.takes_requests() => false,
                Some(_) => in_use || last_used.elapsed() < self.idle_timeout,
                None => in_use,
            }
        });
    }
}

impl Connection {
    fn limit(&self) -> usize {
        self.sender.current_max_send_streams().clamp(1, MAX_STREAMS)
    }

    fn takes_requests(&self) -> bool {
        let mut cx = Context::from_waker(Waker::noop());
        !matches!(self.sender.clone().poll_ready(&mut cx), Poll::Ready(Err(_)))
    }
}

impl Seat {
    /// Soon sends new requests to other connections, until it is dropped.
    pub async fn upload_waits(&self) -> Infallible {
        sleep(HELD_AFTER).await;
        let held = &self.session.held_uploads;
        held.fetch_add(1, Relaxed);
        let _held = scopeguard::guard(held, |held| _ = held.fetch_sub(1, Relaxed));
        pending().await
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.session.streams.fetch_sub(1, Relaxed);
    }
}
