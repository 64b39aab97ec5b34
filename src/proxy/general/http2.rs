//! One request over an HTTP/2 connection to the upstream.
//!
//! It uses h2, the library under hyper, which says whether a stream was refused unprocessed. Only
//! then is a request sent again.

use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use http::header::HOST;
use http::uri::{Authority, Scheme};
use http::{HeaderMap, Request, Uri, Version, request};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};

use super::pipe;
use super::reply::Reply;
use crate::proxy::io::backlog::{Budget, Share};
use crate::proxy::message::failure::Failure;
use crate::proxy::settings::Settings;
use crate::proxy::upstream::connector::{Connector, Protocol};
use crate::proxy::upstream::http2::{Offer, Seat, Sessions};
use crate::proxy::upstream::link::Link;

/// How much of a request is kept for sending again. An upstream that ignores a stream opens no
/// window for it, so this need only cover a first window.
const REPLAY_BYTES: usize = 4 << 20;

pub struct Upstream {
    pub sessions: Sessions,
    replay_budget: Arc<Budget>,
}

/// The request's body, and any new connection, when the upstream turns out to prefer HTTP/1.1.
type Declined = (pipe::Body, Option<Link>);

enum Attempt {
    Unprocessed(h2::Error),
    Failed(Failure),
}

impl Upstream {
    pub fn new(sessions: Sessions, settings: &Settings) -> Self {
        let replay_budget = Budget::new(REPLAY_BYTES, settings.total_read_ahead_bytes / 4);
        Self {
            sessions,
            replay_budget,
        }
    }

    pub async fn exchange(
        &self,
        connector: &Connector,
        mut protocol: Protocol,
        head: &request::Parts,
        body: pipe::Body,
        reply: &mut Reply<'_>,
    ) -> Result<Option<Declined>, Failure> {
        let mut upload = Upload {
            body,
            unsent: VecDeque::new(),
            trailers: None,
            sent: Some((Vec::new(), self.replay_budget.share())),
            is_over: false,
        };
        let (mut first_refusal, mut refusals) = (None, 0u64);
        loop {
            let seated = connector.in_time(self.sessions.seat(connector, protocol));
            let seat = match Box::pin(seated).await? {
                Offer::Http2(seat) => seat,
                Offer::Http1(opened) => return Ok(Some((upload.body, opened))),
            };
            protocol = Protocol::Http2;
            let request = adapt(head, connector.is_tls());
            let refusal = match attempt(seat, request, &mut upload, reply).await {
                Ok(()) => return Ok(None),
                Err(Attempt::Failed(failure)) => return Err(failure),
                Err(Attempt::Unprocessed(refusal)) => refusal,
            };
            tracing::debug!(%refusal, "the upstream refused a stream unprocessed");
            let refused_for = first_refusal.get_or_insert_with(Instant::now).elapsed();
            if refused_for >= connector.timeout || !upload.rewind(&self.replay_budget) {
                return Err(Failure::unreachable(&refusal));
            }
            if refusals > 0 {
                sleep(Duration::from_millis(refusals.pow(2).min(250))).await;
            }
            refusals += 1;
        }
    }
}

async fn attempt(
    seat: Seat,
    request: Request<()>,
    upload: &mut Upload,
    reply: &mut Reply<'_>,
) -> Result<(), Attempt> {
    let mut sender = seat
        .sender
        .clone()
        .ready()
        .await
        .map_err(Attempt::Unprocessed)?;
    upload.is_over = upload.is_drained();
    let opened = sender.send_request(request, upload.is_over);
    let (response, stream) = opened.map_err(Attempt::Unprocessed)?;
    // This frees the engine of a request that is given up.
    let mut stream = scopeguard::guard(stream, |mut stream| stream.send_reset(Reason::CANCEL));
    let response = tokio::select! {
        biased;
        never = upload.send(&mut stream, &seat) => never,
        response = response => response,
    };
    let (mut head, body) = response.map_err(judge)?.into_parts();
    upload.sent = None;
    let at = seat.wire.last_read();
    reply.prepare(&mut head, at).map_err(Attempt::Failed)?;
    if body.is_end_stream() {
        reply.finish(None, at);
    }
    reply.begin(Ok(head));
    tokio::select! {
        biased;
        never = upload.send(&mut stream, &seat) => never,
        ended = download(body, &seat, reply) => ended.map_err(Attempt::Failed)?,
    }
    if upload.is_over {
        scopeguard::ScopeGuard::into_inner(stream);
    }
    Ok(())
}

/// Both of these promise that nothing was done with the request (RFC 9113 section 8.7).
fn judge(error: h2::Error) -> Attempt {
    let unprocessed = match error.reason() {
        Some(Reason::NO_ERROR) => error.is_go_away(),
        Some(Reason::REFUSED_STREAM) => error.is_reset(),
        _ => false,
    };
    match unprocessed && error.is_remote() {
        true => Attempt::Unprocessed(error),
        false => Attempt::Failed(Failure::broke(error)),
    }
}

async fn download(mut body: RecvStream, seat: &Seat, reply: &mut Reply<'_>) -> Result<(), Failure> {
    while !body.is_end_stream() {
        reply.room().await?;
        let Some(bytes) = body.data().await else {
            break;
        };
        let bytes = bytes.map_err(Failure::broke)?;
        // It fails only on a stream that is gone, which the next read reports.
        let _ = body.flow_control().release_capacity(bytes.len());
        reply.data(&bytes, seat.wire.last_read()).await;
    }
    let trailers = body.trailers().await.map_err(Failure::broke)?;
    reply.finish(trailers, seat.wire.last_read());
    Ok(())
}

/// A request's body, which can start again for as long as `sent` is kept.
struct Upload {
    body: pipe::Body,
    unsent: VecDeque<Bytes>,
    trailers: Option<HeaderMap>,
    sent: Option<(Vec<Bytes>, Share)>,
    is_over: bool,
}

impl Upload {
    fn is_drained(&self) -> bool {
        self.unsent.is_empty() && self.trailers.is_none() && self.body.is_end_stream()
    }

    fn rewind(&mut self, budget: &Arc<Budget>) -> bool {
        let Some((sent, _)) = self.sent.replace((Vec::new(), budget.share())) else {
            return false;
        };
        self.unsent = sent.into_iter().chain(self.unsent.drain(..)).collect();
        true
    }

    /// Never returns, and may be dropped and called again. A stream that fails tells its reader.
    async fn send<T>(&mut self, stream: &mut SendStream<Bytes>, seat: &Seat) -> T {
        while !self.is_over {
            self.is_over = self.send_some(stream, seat).await.unwrap_or(true);
        }
        pending().await
    }

    /// Whether that was the end. `None` if the stream or the body broke.
    async fn send_some(&mut self, stream: &mut SendStream<Bytes>, seat: &Seat) -> Option<bool> {
        let Some(block) = self.unsent.front_mut() else {
            let Some(frame) = self.body.frame().await else {
                return match self.trailers.clone() {
                    Some(trailers) => stream.send_trailers(trailers).ok(),
                    None => stream.send_data(Bytes::new(), true).ok(),
                }
                .map(|()| true);
            };
            match frame.ok()?.into_data() {
                Ok(block) => self.unsent.push_back(block),
                Err(frame) => self.trailers = frame.into_trailers().ok(),
            }
            return Some(false);
        };
        stream.reserve_capacity(block.len());
        while stream.capacity() == 0 {
            tokio::select! {
                biased;
                granted = poll_fn(|cx| stream.poll_capacity(cx)) => granted?.ok()?,
                never = seat.upload_waits() => match never {},
            };
        }
        let piece = block.split_to(block.len().min(stream.capacity()));
        if block.is_empty() {
            self.unsent.pop_front();
        }
        match &mut self.sent {
            Some((sent, share)) if share.room() > 0 => {
                share.add(piece.len() + size_of::<Bytes>());
                // A copy, since the piece itself holds room in the pipe.
                sent.push(Bytes::copy_from_slice(&piece));
            }
            _ => self.sent = None,
        }
        let is_last = self.is_drained();
        stream.send_data(piece, is_last).ok().map(|()| is_last)
    }
}

fn adapt(head: &request::Parts, tls: bool) -> Request<()> {
    let mut request = Request::new(());
    *request.version_mut() = Version::HTTP_2;
    *request.method_mut() = head.method.clone();
    *request.headers_mut() = head.headers.clone();
    let host = request.headers_mut().remove(HOST);
    let mut parts = head.uri.clone().into_parts();
    parts.scheme = Some(if tls { Scheme::HTTPS } else { Scheme::HTTP });
    parts.authority = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    *request.uri_mut() = Uri::from_parts(parts).unwrap_or_else(|_| head.uri.clone());
    request
}
