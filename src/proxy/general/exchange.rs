//! One request and its reply, in a task of their own, which reads each at its sender's pace.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, FusedFuture};
use http::header::UPGRADE;
use http::{Request, Response, request};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::reply::{Reply, wait_for_client};
use super::requests::Requests;
use super::{http1, http2, pipe, streams};
use crate::observe::Ending;
use crate::proxy::context::{ProxyContext, UPLOAD_GRACE};
use crate::proxy::message::failure::Failure;
use crate::proxy::message::headers;
use crate::proxy::upstream::connector::Protocol;
use crate::proxy::upstream::http2::Sessions;
use crate::proxy::watch::guard::Guard;

pub struct General {
    pub(super) context: Arc<ProxyContext>,
    http2: http2::Upstream,
}

impl General {
    pub fn new(context: Arc<ProxyContext>) -> Self {
        let settings = &context.settings;
        Self {
            http2: http2::Upstream::new(Sessions::new(settings), settings),
            context,
        }
    }

    pub fn expire_idle_connections(&self) {
        self.http2.sessions.expire();
    }

    /// When the client leaves, this future is dropped, or later the body. The task sees that.
    pub(super) async fn exchange(
        self: &Arc<Self>,
        mut request: Request<Incoming>,
        guard: Guard,
        requests: &Arc<Requests>,
    ) -> Result<Response<pipe::Body>, Failure> {
        let (sender, body) = pipe::new(&self.context.reply_budget);
        let (answer, head) = oneshot::channel();
        let (general, requests, open) = (self.clone(), requests.clone(), requests.open());
        let upgrades = request.headers().contains_key(UPGRADE);
        let upgrade = upgrades.then(|| hyper::upgrade::on(&mut request));
        let stream = streams::current();
        tokio::spawn(async move {
            let (guard, patience) = (Mutex::new(guard), general.context.settings.idle_timeout);
            let reply = Reply {
                guard: &guard,
                requests: &requests,
                body: &sender,
                answer: Some(answer),
                upgrade,
                patience,
                length: None,
                passed: 0,
            };
            let is_heard = general.run(request, reply).await;
            drop((guard, open));
            // A reply that broke does so only now, so that the client gets every byte before it.
            let delivery = wait_for_client(&sender, patience, |cx| sender.is_delivered(cx));
            if !is_heard || delivery.await.is_err() {
                stream.iter().for_each(AbortHandle::abort);
            }
        });
        let head = head.await.map_err(|_| Failure::client_left())??;
        Ok(Response::from_parts(head, body))
    }

    /// Returns whether the client may still take the rest of its reply.
    async fn run(&self, request: Request<Incoming>, mut reply: Reply<'_>) -> bool {
        let (settings, guard, to_client) = (&self.context.settings, reply.guard, reply.body);
        let ((head, incoming), requests) = (request.into_parts(), reply.requests);
        let (to_engine, body) = pipe::new(&self.context.upload_budget);
        // A gRPC stream may rightly be silent for as long as it likes.
        let patience = match headers::is_grpc(&head) {
            true => Duration::MAX,
            false => settings.idle_timeout,
        };
        let mut upload = pin!(upload(incoming, to_engine, guard, requests, patience).fuse());
        let deadline = async {
            match settings.request_timeout {
                Some(limit) => Box::pin(sleep(limit)).await,
                None => pending().await,
            }
        };
        let failure = tokio::select! {
            biased;
            // At once, not when the upstream is ready: connecting belongs to the wait for a token.
            Err(failure) = &mut upload => failure,
            // What has already arrived counts, even if the client has just left.
            result = self.forward(head, body, &mut reply) => match result {
                Ok(()) => return true,
                Err(failure) => failure,
            },
            () = poll_fn(|cx| to_client.poll_abandoned(cx)) => Failure::client_left(),
            () = deadline => Failure::deadline(),
        };
        // HTTP/2 may announce its end after a client that counts bytes has gone.
        if failure.is_unheard() && reply.length == Some(reply.passed) {
            reply.finish(None, Instant::now());
            return true;
        }
        if failure.ending == Ending::Unreachable && !upload.is_terminated() {
            let _ = Box::pin(timeout(UPLOAD_GRACE, upload)).await;
        }
        self.context.fail(&mut guard.lock(), &failure);
        let is_heard = !failure.is_unheard();
        reply.begin(Err(failure));
        is_heard
    }

    async fn forward(
        &self,
        head: request::Parts,
        body: pipe::Body,
        reply: &mut Reply<'_>,
    ) -> Result<(), Failure> {
        let context = &*self.context;
        let (body, opened) = match context.connector.protocol_for(&head) {
            Protocol::Http1 => (body, None),
            protocol => {
                let exchange =
                    self.http2
                        .exchange(&context.connector, protocol, &head, body, reply);
                match Box::pin(exchange).await? {
                    Some(declined) => declined,
                    None => return Ok(()),
                }
            }
        };
        let request = Request::from_parts(head, body);
        Box::pin(http1::exchange(context, opened, request, reply)).await
    }
}

/// If the upstream stops taking the body, the watch still sees the rest.
async fn upload(
    mut incoming: Incoming,
    pipe: pipe::Sender,
    guard: &Mutex<Guard>,
    requests: &Requests,
    patience: Duration,
) -> Result<(), Failure> {
    let mut trailers = None;
    while !incoming.is_end_stream() && trailers.is_none() {
        let room = poll_fn(|cx| {
            if pipe.has_room(cx) {
                return Poll::Ready(());
            }
            guard.lock().upload_waits(cx);
            Poll::Pending
        });
        room.await;
        guard.lock().upload_has_room();
        let next = timeout(patience, incoming.frame()).await;
        let Some(frame) = next.map_err(|_| Failure::stalled_upload())? else {
            if requests.are_cut.load(SeqCst) {
                return Err(Failure::broken_upload());
            }
            break;
        };
        match frame.map_err(|_| Failure::broken_upload())?.into_data() {
            Ok(bytes) => {
                pipe.push(&bytes);
                guard.lock().request_bytes(&bytes);
            }
            Err(frame) => trailers = frame.into_trailers().ok(),
        }
    }
    pipe.finish(trailers);
    guard.lock().request_end();
    Ok(())
}
