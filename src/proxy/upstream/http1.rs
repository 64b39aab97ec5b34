//! One request over an HTTP/1 connection to the upstream.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, HOST, TE, TRANSFER_ENCODING};
use http::{HeaderValue, Request, Response, Uri, Version};
use http_body::{Body as _, Frame};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::task::unconstrained;

use crate::proxy::pipe;
use crate::proxy::wire::{Activity, Gate, MIN_HYPER_BUFFER, Role, Wire};

/// hyper's client, set up for one request, so that neither the pool nor a stream keeps its
/// buffers. The exchange polls it: a task of its own would read on when nobody is looking.
pub struct Session {
    sender: SendRequest<pipe::Body>,
    connection: Option<Connection<TokioIo<Wire>, pipe::Body>>,
    /// The wire, once hyper has finished with it.
    released: Option<Wire>,
    pub activity: Arc<Activity>,
}

impl Session {
    pub async fn new(wire: Wire, max_header_bytes: usize) -> hyper::Result<Self> {
        let activity = wire.activity();
        let (sender, connection) = Builder::new()
            .max_buf_size(max_header_bytes.max(MIN_HYPER_BUFFER))
            .preserve_header_case(true)
            .writev(true)
            .handshake(TokioIo::new(wire.with_role(Role::Http1Upstream)))
            .await?;
        Ok(Self {
            sender,
            connection: Some(connection),
            released: None,
            activity,
        })
    }

    /// When this returns, hyper has seen nothing past the reply's head.
    pub async fn send(
        &mut self,
        mut request: Request<pipe::Body>,
    ) -> Result<Response<Incoming>, TrySendError<Request<pipe::Body>>> {
        adapt(&mut request);
        // A reply that is pending only for the task's budget would be taken for an interim one.
        let mut reply = pin!(unconstrained(self.sender.try_send_request(request)));
        poll_fn(|cx| {
            loop {
                self.activity.set_gate(Gate::ToBlankLine);
                self.drive(cx);
                let reply = reply.as_mut().poll(cx);
                // A blank line that brought no reply ended an interim one.
                if self.activity.set_gate(Gate::Open) != Gate::Shut || reply.is_ready() {
                    return reply;
                }
            }
        })
        .await
    }

    pub fn poll_frame(
        &mut self,
        body: &mut Incoming,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.drive(cx);
        // Only `drive` fills the body, so the body has no need to wake anyone.
        Pin::new(body).poll_frame(&mut Context::from_waker(Waker::noop()))
    }

    /// Whether the request and its reply are both complete, and the connection may be kept.
    pub fn is_reusable(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.connection.is_some() && self.sender.is_ready() && !self.activity.is_write_blocked()
    }

    pub fn take_wire(&mut self) -> Option<Wire> {
        self.connection.take().map(release).or(self.released.take())
    }

    fn drive(&mut self, cx: &mut Context<'_>) {
        // Errors reach the exchange through the reply or its body.
        let finished = self
            .connection
            .take_if(|connection| connection.poll_without_shutdown(cx).is_ready());
        if let Some(connection) = finished {
            self.released = Some(release(connection));
        }
    }
}

fn release(connection: Connection<TokioIo<Wire>, pipe::Body>) -> Wire {
    let parts = connection.into_parts();
    parts.io.into_inner().taken_back(&parts.read_buf)
}

/// The request may have been adapted to HTTP/2 before, for a connection that had closed.
fn adapt(request: &mut Request<pipe::Body>) {
    *request.version_mut() = Version::HTTP_11;
    let has_body = !request.body().is_end_stream();
    let parts = std::mem::take(request.uri_mut()).into_parts();
    *request.uri_mut() = parts.path_and_query.map(Uri::from).unwrap_or_default();
    let headers = request.headers_mut();
    if let Some(host) = parts.authority.and_then(|host| host.as_str().parse().ok()) {
        headers.insert(HOST, host);
    }
    // Left to itself, hyper drops the body of a GET that gives no length.
    if has_body && !headers.contains_key(CONTENT_LENGTH) {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if headers.contains_key(TE) && !headers.contains_key(CONNECTION) {
        headers.insert(CONNECTION, HeaderValue::from_static("te"));
    }
    // HTTP/2 may split cookies over several fields (RFC 9113 section 8.2.3).
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        let crumbs: Vec<_> = headers
            .get_all(COOKIE)
            .iter()
            .map(|v| v.as_bytes())
            .collect();
        if let Ok(joined) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])) {
            headers.insert(COOKIE, joined);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};
    use tokio::task::{coop, yield_now};

    use super::*;
    use crate::proxy::wire::Socket;

    #[tokio::test]
    async fn hyper_stops_at_the_head_however_little_of_the_tasks_budget_is_left() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        // tokio gives a task 128 operations a turn.
        for spent in 120..=128 {
            let socket = TcpStream::connect(listener.local_addr().unwrap()).await;
            let (mut engine, _) = listener.accept().await.unwrap();
            let wire = Wire::new(Socket::Plain(socket.unwrap()));
            let mut session = Session::new(wire, 1 << 16).await.unwrap();
            let (sender, body) = pipe::new(&pipe::Budget::new(1, 1));
            sender.finish(None);

            let mut sending = Box::pin(session.send(Request::new(body)));
            assert!((&mut sending).now_or_never().is_none());
            assert!(engine.read(&mut [0; 256]).await.unwrap() > 0);
            let reply = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n";
            engine.write_all(reply).await.unwrap();
            yield_now().await;
            for _ in 0..spent {
                coop::consume_budget().await;
            }
            let reply = sending.await;
            assert!(reply.is_ok());
            let wire = session.take_wire().unwrap();
            assert_eq!(wire.staged(), b"2\r\nhi\r\n", "after {spent} operations");
        }
    }
}
