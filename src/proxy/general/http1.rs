//! One request over an HTTP/1 connection to the upstream, with hyper's client.
//!
//! hyper is lent the socket for this one request, so that it remembers nothing of the last.

use std::future::pending;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::maybe_done;
use http::header::{CONNECTION, CONTENT_LENGTH, TE, TRANSFER_ENCODING};
use http::{HeaderValue, Request, StatusCode, Version};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::client::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use tokio::task::unconstrained;

use super::pipe;
use super::reply::Reply;
use crate::proxy::context::ProxyContext;
use crate::proxy::io::wire::Wire;
use crate::proxy::message::failure::Failure;
use crate::proxy::message::headers;
use crate::proxy::upstream::link::Link;

/// The smallest buffer that hyper accepts.
pub const MIN_BUFFER: usize = 8 << 10;

/// `opened` is a new connection, if one was made for this request already.
pub async fn exchange(
    context: &ProxyContext,
    opened: Option<Link>,
    mut request: Request<pipe::Body>,
    reply: &mut Reply<'_>,
) -> Result<(), Failure> {
    adapt(&mut request);
    let Link { io, mut log } = match opened.or_else(|| context.pool.take()) {
        Some(link) => link,
        None => Box::pin(context.connector.connect_http1()).await?,
    };
    let (wire, max_head) = (Wire::to_upstream(io), context.settings.max_header_bytes);
    let handshake = Builder::new()
        .max_header_size(max_head)
        .max_buf_size(max_head.max(MIN_BUFFER))
        .preserve_header_case(true)
        .writev(true)
        .handshake(TokioIo::new(wire.clone()));
    let (mut sender, driver) = handshake.await.map_err(Failure::broke)?;
    // It is polled here, so that dropping the exchange closes the socket at once.
    let mut driver = pin!(maybe_done(driver.without_shutdown()));
    let (mut keeps_alive, mut switches) = (false, false);
    let work = async {
        let ready = sender.ready().await;
        ready.map_err(|error| Failure::unreachable(&error))?;
        let response = sender.send_request(request).await;
        let (mut head, mut body) = response.map_err(Failure::broke)?.into_parts();
        keeps_alive = headers::keeps_alive(&head);
        switches = head.status == StatusCode::SWITCHING_PROTOCOLS;
        reply.prepare(&mut head, wire.last_read())?;
        if switches || body.is_end_stream() {
            return Ok((Some(head), None));
        }
        reply.begin(Ok(head));
        while !body.is_end_stream() {
            reply.room().await?;
            let Some(frame) = body.frame().await else {
                break;
            };
            match frame.map_err(Failure::broke)?.into_data() {
                Ok(bytes) => reply.data(&bytes, wire.last_read()).await,
                Err(frame) => return Ok((None, frame.into_trailers().ok())),
            }
        }
        Ok((None, None))
    };
    // The connection's errors reach `work` through the reply or its body.
    let (bodiless, trailers) = tokio::select! {
        biased;
        never = driver.as_mut().then(|()| pending()) => never,
        ended = work => ended,
    }?;
    let at = wire.last_read();
    // With no request to come, hyper is done unless it is still sending this one.
    drop(sender);
    match switches {
        true => driver.as_mut().await,
        false => _ = unconstrained(driver.as_mut()).now_or_never(),
    }
    let surplus = (driver.take_output()).and_then(|parts| Some(parts.ok()?.read_buf));
    let is_flushed = !wire.state().writer_waits;
    log.fate = "the reply ended before its request";
    if let Some((mut io, surplus)) = wire.into_socket().zip(surplus) {
        io.put_back(&surplus);
        let (link, guard) = (Link { io, log }, reply.guard.lock());
        if let Some(client) = reply.upgrade.take().filter(|_| switches) {
            *reply.requests.tunnel.lock() = Some((client, link));
        } else {
            let keeps_alive = keeps_alive && link.io.is_quiet();
            let is_all_sent = is_flushed && guard.request_has_ended();
            context.pool.offer(link, keeps_alive, is_all_sent, &guard);
        }
    }
    reply.finish(trailers, at);
    if let Some(head) = bodiless {
        reply.begin(Ok(head));
    }
    Ok(())
}

fn adapt(request: &mut Request<pipe::Body>) {
    *request.version_mut() = Version::HTTP_11;
    let has_body = !request.body().is_end_stream();
    let headers = request.headers_mut();
    // Without a framing, a GET's body would not be sent.
    if has_body && !headers.contains_key(CONTENT_LENGTH) {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if headers.contains_key(TE) && !headers.contains_key(CONNECTION) {
        headers.insert(CONNECTION, HeaderValue::from_static("te"));
    }
}
