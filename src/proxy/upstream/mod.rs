//! The client side: sends a request to the one configured upstream, at most once.

mod dial;
mod download;
mod http1;
mod http2;
mod pool;

use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use http::header::UPGRADE;
use http::{Request, Response, StatusCode, response};
use http_body::Body as _;
use hyper::body::Incoming;

use self::dial::{Connection, Dialer, Protocol};
use self::download::Session;
pub use self::download::{Download, End, Piece};
pub use self::http2::STREAM_WINDOW;
use self::pool::Pool;
use super::settings::{Settings, UpstreamProtocol};
use super::setup::SetupError;
use super::target::Target;
use super::{chunked, headers, pipe};

pub enum SendError {
    /// The upstream has seen nothing of the request.
    NotSent(io::Error),
    /// The request may have reached the engine, so it must not be sent again.
    NoReply(hyper::Error),
}

pub struct Replied {
    pub head: response::Parts,
    /// When the head was read from the socket.
    pub at: Instant,
    pub body: Download,
}

pub struct Upstream {
    dialer: Dialer,
    pool: Pool,
    protocol: UpstreamProtocol,
    tls: bool,
    idle_timeout: Duration,
    max_header_bytes: usize,
}

impl Upstream {
    pub fn new(settings: &Settings, target: &Target) -> Result<Self, SetupError> {
        Ok(Self {
            dialer: Dialer::new(settings, target)?,
            pool: Pool::new(settings.upstream_idle_timeout),
            protocol: settings.upstream_protocol,
            tls: target.is_tls(),
            max_header_bytes: settings.max_header_bytes,
            idle_timeout: settings.upstream_idle_timeout,
        })
    }

    /// Takes a request with a path for its target and a `Host` header.
    pub async fn send(&self, request: Request<pipe::Body>) -> Result<Replied, SendError> {
        let (head, body) = request.into_parts();
        let protocol = match self.protocol {
            _ if head.headers.contains_key(UPGRADE) => Protocol::Http1,
            UpstreamProtocol::Http1 => Protocol::Http1,
            UpstreamProtocol::Http2 => Protocol::Http2,
            UpstreamProtocol::Auto if headers::is_grpc(&head) => Protocol::Http2,
            UpstreamProtocol::Auto if self.tls => Protocol::Either,
            UpstreamProtocol::Auto => Protocol::Http1,
        };
        let upload = body.receipt();
        let mut request = Request::from_parts(head, body);
        loop {
            let pooled = self.pool.take(protocol);
            let fresh = pooled.is_none();
            let connection = match pooled {
                Some(connection) => connection,
                None => Box::pin(self.dial(protocol)).await?,
            };
            let (result, session) = match connection {
                Connection::Http1(wire) => {
                    let session = http1::Session::new(wire, self.max_header_bytes).await;
                    let mut session = Box::new(session.map_err(not_sent)?);
                    (session.send(request).await, Session::Http1(session))
                }
                Connection::Http2(session) => (
                    Box::pin(session.send(request)).await,
                    Session::Http2(session),
                ),
            };
            let mut error = match result {
                Ok(response) => return Ok(replied(response, session, &upload)),
                Err(error) => error,
            };
            // hyper hands a request back only if it has written none of it.
            request = match error.take_message() {
                Some(unsent) if !fresh => unsent,
                Some(_) => return Err(not_sent(error.into_error())),
                None => return Err(SendError::NoReply(error.into_error())),
            };
        }
    }

    async fn dial(&self, protocol: Protocol) -> Result<Connection, SendError> {
        let connection = self
            .dialer
            .dial(protocol)
            .await
            .map_err(SendError::NotSent)?;
        if let Connection::Http2(session) = &connection {
            self.pool.share(session.clone());
        }
        Ok(connection)
    }

    /// Offers the connection of a complete reply to later requests.
    pub fn put_back(&self, finished: Download) {
        if let Some(wire) = finished.into_reusable() {
            self.pool.put_back(wire);
        }
    }

    /// Frees the sockets of expired connections. The pool never hands one out in any case.
    pub async fn expire_idle_connections(&self) -> Infallible {
        let period = (self.idle_timeout / 4).max(Duration::from_millis(50));
        loop {
            tokio::time::sleep(period).await;
            self.pool.expire();
        }
    }
}

fn not_sent(error: hyper::Error) -> SendError {
    SendError::NotSent(io::Error::other(error))
}

/// Takes a chunked reply away from hyper, unless hyper is still sending the request.
fn replied(response: Response<Incoming>, mut session: Session, upload: &pipe::Receipt) -> Replied {
    let (head, body) = response.into_parts();
    let at = session.last_read();
    let body = if let Session::Http1(http1) = &mut session
        && headers::is_chunked(&head.headers)
        && head.status != StatusCode::SWITCHING_PROTOCOLS
        && !body.is_end_stream()
        && upload.is_written()
        && !http1.activity.is_write_blocked()
        && let Some(wire) = http1.take_wire()
    {
        Download::Direct {
            wire,
            decoder: chunked::Decoder::default(),
            keep_alive: headers::keeps_alive(&head),
        }
    } else {
        Download::Framed { body, session }
    };
    Replied { head, at, body }
}
