//! The layers that a request passes on its way in, and its reply on the way out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::TryFutureExt;
use http::{Method, Request, Response, StatusCode, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper_util::service::TowerToHyperService;
use tower::ServiceBuilder;
use tower::util::BoxCloneService;

use super::exchange::General;
use super::pipe;
use super::requests::Requests;
use crate::proxy::context::Client;
use crate::proxy::message::failure::Failure;
use crate::proxy::message::headers;

type Reply = Response<pipe::Body>;
type Stack = BoxCloneService<Request<Incoming>, Reply, Failed>;

/// With the method of the request.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failed(Failure, Method);

/// One connection's state, which every layer reads.
struct Layers {
    general: Arc<General>,
    client: Client,
    requests: Arc<Requests>,
}

pub fn stack(
    general: Arc<General>,
    client: Client,
    requests: Arc<Requests>,
) -> TowerToHyperService<Stack> {
    let layers = Arc::new(Layers {
        general,
        client,
        requests,
    });
    let [outer, closer, teller, inner] = [(); 4].map(|()| layers.clone());
    let stack = ServiceBuilder::new()
        // First, so that the connection's time-outs know of requests that are refused too.
        .map_request(move |request| outer.count(request))
        // Outside the next, so that the proxy's own replies can end their connection too.
        .map_response(move |reply| closer.close_if_last(reply))
        .map_result(move |result: Result<Reply, Failed>| {
            Ok(result.unwrap_or_else(|failed| teller.tell(failed)))
        })
        .service_fn(move |request: Request<Incoming>| {
            let method = request.method().clone();
            (inner.clone().admit(request)).map_err(|failure| Failed(failure, method))
        });
    TowerToHyperService::new(BoxCloneService::new(stack))
}

impl Layers {
    fn count(&self, request: Request<Incoming>) -> Request<Incoming> {
        let is_http10 = request.version() == Version::HTTP_10;
        self.requests.count.fetch_add(1, Relaxed);
        self.requests.speak_http10.store(is_http10, Relaxed);
        request
    }

    fn close_if_last(&self, mut reply: Reply) -> Reply {
        let draining = self.general.context.drain.begun.load(Relaxed);
        let is_last = draining || self.requests.one_is_unread.load(Relaxed);
        if is_last && self.requests.are_http1 && reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            headers::ask_to_close(reply.headers_mut());
        }
        reply
    }

    fn tell(&self, Failed(failure, method): Failed) -> Reply {
        let (head, json) = failure.reply(&method);
        let (sender, body) = pipe::new(&self.general.context.reply_budget);
        sender.push(json.as_bytes());
        sender.finish(None);
        Response::from_parts(head, body)
    }

    async fn admit(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply, Failure> {
        let (mut head, body) = request.into_parts();
        let context = &self.general.context;
        let admitted = context.admit(self.client, &mut head, !body.is_end_stream());
        let guard = admitted.inspect_err(|_| self.requests.one_is_unread.store(true, Relaxed))?;
        let request = Request::from_parts(head, body);
        self.general.exchange(request, guard, &self.requests).await
    }
}
