//! An HTTP/2 connection to the upstream, which many requests share.

use std::sync::Arc;

use http::header::{CONNECTION, HOST, TRANSFER_ENCODING};
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri, Version};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::proxy::pipe;
use crate::proxy::wire::{Activity, Wire};

/// How much an HTTP/2 peer may send on one stream before we have read it.
pub const STREAM_WINDOW: u32 = 256 << 10;

/// What servers commonly allow on one connection. Past its limit, requests would queue unseen.
pub const STREAMS: u32 = 100;

/// Each exchange holds one `Arc` of it, which is how the pool counts them.
pub struct Session {
    sender: SendRequest<pipe::Body>,
    tls: bool,
    pub activity: Arc<Activity>,
}

impl Session {
    pub async fn new(wire: Wire, tls: bool, max_header_bytes: usize) -> hyper::Result<Self> {
        let activity = wire.activity();
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .max_header_list_size(max_header_bytes.try_into().unwrap_or(u32::MAX))
            .initial_stream_window_size(STREAM_WINDOW)
            // Room for every stream, so that one slow client cannot stall the others.
            .initial_connection_window_size(STREAM_WINDOW * STREAMS)
            .handshake(TokioIo::new(wire))
            .await?;
        // It ends when the session is dropped.
        tokio::spawn(connection);
        Ok(Self {
            sender,
            tls,
            activity,
        })
    }

    pub async fn send(
        &self,
        mut request: Request<pipe::Body>,
    ) -> Result<Response<Incoming>, TrySendError<Request<pipe::Body>>> {
        adapt(&mut request, self.tls);
        self.sender.clone().try_send_request(request).await
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

fn adapt(request: &mut Request<pipe::Body>, tls: bool) {
    *request.version_mut() = Version::HTTP_2;
    let headers = request.headers_mut();
    headers.remove(CONNECTION);
    headers.remove(TRANSFER_ENCODING);
    let Some(host) = headers.remove(HOST) else {
        return;
    };
    let mut parts = request.uri().clone().into_parts();
    parts.scheme = Some(if tls { Scheme::HTTPS } else { Scheme::HTTP });
    parts.authority = Authority::try_from(host.as_bytes()).ok();
    if let Ok(uri) = Uri::from_parts(parts) {
        *request.uri_mut() = uri;
    }
}
