//! One client's connection: TLS, the wait for each request's head, and the choice of its path.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;

use crate::proxy::context::{CLOSING_GRACE, Client, ProxyContext};
use crate::proxy::general::{General, Version};
use crate::proxy::io::descriptors::Descriptor;
use crate::proxy::io::socket::{self, LINGER, Socket, Stream};
use crate::proxy::message::failure::Failure;
use crate::proxy::message::headers;
use crate::proxy::relay::head::{Arrival, ReplyHead, RequestHead};
use crate::proxy::relay::{self, After};
use crate::proxy::upstream::connector::Protocol;
use crate::proxy::watch::tap::Refusal;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

/// What comes with a head is kept until a path takes it, so a large body is not read with it.
const HEAD_READ_BYTES: usize = 16 << 10;

/// How long a connection past the bound may take to ask for its 503.
const OVERFLOW_PATIENCE: Duration = Duration::from_secs(2);

pub struct Paths {
    pub context: Arc<ProxyContext>,
    pub acceptor: Option<TlsAcceptor>,
    pub uses_relay: bool,
    pub general: Arc<General>,
}

/// Who goes on with a connection.
enum Next {
    Relay(Box<RequestHead>),
    /// It gets every byte of the request, the head too.
    General(Version),
    Refuse(Failure),
}

impl Paths {
    pub async fn serve(self: Arc<Self>, client: Client, tcp: TcpStream, descriptor: Descriptor) {
        let mut patience = self.context.settings.header_timeout;
        if client.is_overflow {
            patience = patience.min(OVERFLOW_PATIENCE);
        }
        let first_head_due = sleep(patience).deadline();
        // Boxing the short or rare stages keeps a streaming connection's task small.
        let Some(stream) = Box::pin(self.secure(tcp, first_head_due)).await else {
            return;
        };
        let mut socket = Socket::new(stream, descriptor);
        let mut due = Some(first_head_due);
        while let Some(next) = Box::pin(self.next_request(&mut socket, due.take())).await {
            let after = match next {
                Next::Relay(head) => {
                    relay::exchange(&self.context, client, &mut socket, head).await
                }
                Next::General(version) => {
                    return Box::pin(self.general.serve(client, socket, version)).await;
                }
                Next::Refuse(failure) => {
                    self.context.refused(failure.as_refusal());
                    let is_head = socket.unread().starts_with(b"HEAD ");
                    After::Refuse(failure, if is_head { Method::HEAD } else { Method::GET })
                }
            };
            match after {
                After::KeepAlive => {}
                After::Drop => return,
                After::Close { client_may_send } => {
                    return Box::pin(socket::close(socket, client_may_send)).await;
                }
                After::Refuse(failure, method) => {
                    return Box::pin(refuse(socket, failure, method)).await;
                }
            }
        }
    }

    async fn secure(&self, tcp: TcpStream, due: Instant) -> Option<Stream> {
        let Some(acceptor) = &self.acceptor else {
            return Some(Stream::Plain(tcp));
        };
        let accepted = tokio::select! {
            biased;
            accepted = Box::pin(acceptor.accept(tcp)) => accepted,
            () = sleep_until(due) => return None,
            () = self.context.drain.closed_for(CLOSING_GRACE) => return None,
        };
        let logged = accepted.inspect_err(|error| {
            // A TCP health check connects and leaves, which is no refusal.
            if error.kind() == io::ErrorKind::InvalidData {
                self.context.refused(Refusal::TlsHandshake);
            }
            tracing::debug!(%error, "a client's TLS handshake failed");
        });
        logged.ok().map(Stream::tls)
    }

    /// `None` if the connection is over. `due` is set for the first request only.
    async fn next_request(&self, socket: &mut Socket, due: Option<Instant>) -> Option<Next> {
        let settings = &self.context.settings;
        let idle_until = || due.map_or_else(|| sleep(settings.idle_timeout), sleep_until);
        let begun = async {
            loop {
                // Some clients send a line end after a request's body.
                let blank = socket.unread().iter().take_while(|b| b"\r\n".contains(b));
                socket.consume(blank.count());
                if !socket.unread().is_empty() {
                    return Some(());
                }
                read_more(socket).await?;
            }
        };
        tokio::select! {
            biased;
            begun = begun => begun?,
            () = idle_until() => return None,
            () = self.context.drain.closed_for(CLOSING_GRACE) => return None,
        }
        let mut too_late = pin!(due.map_or_else(|| sleep(settings.header_timeout), sleep_until));
        let mut is_news = true;
        loop {
            if is_news && let Some(next) = self.choose(socket, due.is_some()) {
                return Some(next);
            }
            let known = socket.unread().len();
            tokio::select! {
                biased;
                () = &mut too_late => {
                    self.context.refused(Refusal::HeaderTimeout);
                    return None;
                }
                read = read_more(socket) => read?,
            }
            // Only at a line's end, so that a head that trickles in is not parsed once per byte.
            let unread = socket.unread();
            is_news = unread[known..].contains(&b'\n') || unread.len() >= settings.max_header_bytes;
        }
    }

    /// `None` until enough has arrived to tell.
    fn choose(&self, socket: &mut Socket, is_first: bool) -> Option<Next> {
        let (bytes, context) = (socket.unread(), &self.context);
        if is_first && bytes.starts_with(HTTP2_PREFACE) {
            return Some(Next::General(Version::Http2));
        } else if is_first && HTTP2_PREFACE.starts_with(bytes) {
            return None;
        }
        let arrival = RequestHead::parse(bytes, context.settings.max_header_bytes);
        Some(match arrival {
            Arrival::Partial => return None,
            Arrival::Refused(failure) => Next::Refuse(failure),
            Arrival::Ordinary(head, size)
                if self.uses_relay
                    && context.connector.protocol_for(&head.parts) == Protocol::Http1 =>
            {
                socket.consume(size);
                Next::Relay(head)
            }
            Arrival::Ordinary(..) | Arrival::Special => Next::General(Version::Http1),
        })
    }

    /// Runs until it is dropped.
    pub async fn expire_idle_connections(&self) -> std::convert::Infallible {
        let period = self.context.settings.upstream_idle_timeout / 4;
        loop {
            sleep(period.max(Duration::from_millis(50))).await;
            self.context.pool.expire();
            self.general.expire_idle_connections();
        }
    }
}

async fn read_more(socket: &mut Socket) -> Option<()> {
    let read = poll_fn(|cx| socket.poll_fill(cx, HEAD_READ_BYTES)).await;
    read.ok().filter(|&count| count > 0).map(drop)
}

async fn refuse(mut socket: Socket, failure: Failure, method: Method) {
    let (mut head, body) = failure.reply(&method);
    headers::ask_to_close(&mut head.headers);
    let mut reply = ReplyHead::new(head).to_bytes();
    reply.extend(body.bytes());
    let _ = timeout(LINGER, socket.write_all(&reply)).await;
    socket::close(socket, true).await;
}
