//! Takes each request from hyper, and either refuses it or starts its exchange.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use http::header::{HOST, TRANSFER_ENCODING};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, request};
use http_body::Body as _;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::exchange::{self, Answer, Reply};
use super::failure::Failure;
use super::guard::Guard;
use super::headers::{self, Origin};
use super::pipe;
use super::shared::Shared;
use super::stream::Stream;
use super::tap::Refusal;
use super::wire::Wire;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    Served,
    /// Past the bound on connections: it gets a 503.
    Overflow,
}

/// What a connection needs to know of the requests on it.
#[derive(Default)]
pub struct Client {
    requests: AtomicUsize,
    open_exchanges: AtomicUsize,
    on_idle: AtomicWaker,
    speaks_http10: AtomicBool,
    may_be_sending: AtomicBool,
    tunnel: Mutex<Option<Box<Wire>>>,
    /// The latest reply that may leave hyper, and whether its connection outlives it.
    stream: Mutex<Option<(pipe::Claim, bool)>>,
}

impl Client {
    pub fn requests(&self) -> usize {
        self.requests.load(Relaxed)
    }

    /// Ready while no exchange is open.
    pub fn poll_idle(&self, cx: &Context<'_>) -> Poll<()> {
        self.on_idle.register(cx.waker());
        if self.is_busy() {
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub fn is_busy(&self) -> bool {
        self.open_exchanges.load(SeqCst) > 0
    }

    pub fn speaks_http10(&self) -> bool {
        self.speaks_http10.load(Relaxed)
    }

    /// Whether a reply began before its request had ended.
    pub fn may_be_sending(&self) -> bool {
        self.may_be_sending.load(Relaxed)
    }

    /// The upstream's end of a connection that has switched protocols.
    pub fn take_tunnel(&self) -> Option<Box<Wire>> {
        self.tunnel.lock().take()
    }

    /// The reply that hyper is sending, if hyper can be dropped now that it has nothing to write.
    pub fn take_stream(&self) -> Option<Stream> {
        let mut offered = self.stream.lock();
        let (claim, keep_alive) = offered.as_mut()?;
        let (body, keep_alive) = (claim.take()?, *keep_alive);
        Some(Stream { body, keep_alive })
    }
}

struct OpenExchange(Arc<Client>);

impl OpenExchange {
    fn new(client: &Arc<Client>) -> Self {
        client.open_exchanges.fetch_add(1, SeqCst);
        Self(client.clone())
    }
}

impl Drop for OpenExchange {
    fn drop(&mut self) {
        if self.0.open_exchanges.fetch_sub(1, SeqCst) == 1 {
            self.0.on_idle.wake();
        }
    }
}

#[derive(Clone)]
pub struct Service {
    shared: Arc<Shared>,
    client: Arc<Client>,
    peer: IpAddr,
    admission: Admission,
}

impl Service {
    pub fn new(shared: Arc<Shared>, peer: IpAddr, admission: Admission) -> Self {
        Self {
            shared,
            client: Arc::default(),
            peer,
            admission,
        }
    }

    pub fn client(&self) -> Arc<Client> {
        self.client.clone()
    }

    fn start(&self, request: Request<Incoming>, reply: Reply) {
        let shared = &self.shared;
        let (mut head, body) = request.into_parts();
        let refuse = |reply: Reply, reason, failure| {
            shared.refused(reason);
            reply.refuse(&failure);
        };
        if self.admission == Admission::Overflow
            || shared.exchanges.len() >= shared.settings.max_connections
        {
            return refuse(reply, Refusal::Overloaded, Failure::overloaded());
        }
        let checked = headers::check_request(&head);
        let path = match checked.and_then(|()| shared.target.path_for(&head.uri)) {
            Ok(path) => path,
            Err(failure) => return refuse(reply, Refusal::BadRequest, failure),
        };
        let asked_host = headers::asked_host(&head);
        headers::prepare_request(&mut head, !body.is_end_stream());
        let guard = Guard::new(&*shared.tap, &mut head);
        head.uri = path.into();
        self.address(&mut head, asked_host);

        let open = OpenExchange::new(&self.client);
        let request = Box::new(Request::from_parts(head, body));
        let owner = shared.clone();
        shared.exchanges.spawn(async move {
            exchange::run(&owner, request, &guard, reply).await;
            drop(open);
        });
    }

    fn address(&self, head: &mut request::Parts, asked_host: Option<HeaderValue>) {
        let shared = &self.shared;
        let setting = &shared.settings.host_header;
        let host = shared
            .target
            .host_for(setting, asked_host.as_ref(), shared.listens_on_loopback);
        head.headers.insert(HOST, host);
        if shared.settings.forwarded_headers {
            let origin = Origin {
                address: self.peer,
                tls: shared.acceptor.is_some(),
                host: asked_host,
            };
            headers::add_forwarding(head, origin);
        }
    }
}

type Answering = dyn Future<Output = Result<Response<pipe::Body>, pipe::Broken>> + Send;

impl hyper::service::Service<Request<Incoming>> for Service {
    type Response = Response<pipe::Body>;
    type Error = pipe::Broken;
    type Future = Pin<Box<Answering>>;

    /// hyper drops the future, or later the body, when the client leaves. The exchange sees that.
    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let (shared, client) = (self.shared.clone(), self.client.clone());
        let version = request.version();
        client.requests.fetch_add(1, Relaxed);
        client
            .speaks_http10
            .store(version == Version::HTTP_10, Relaxed);

        let (sender, body) = pipe::new(&shared.budget);
        // Only hyper knows whether a chunked request also gave a length, which ends its connection.
        let may_leave_hyper = version == Version::HTTP_11
            && request.method() != Method::HEAD
            && !request.headers().contains_key(TRANSFER_ENCODING);
        let is_last = headers::asks_to_close(request.headers());
        let (answer_to, answer) = oneshot::channel();
        self.start(request, Reply::new(answer_to, sender));
        Box::pin(async move {
            let Answer {
                mut head,
                early,
                tunnel,
            } = *answer.await.map_err(|_| pipe::Broken)?;
            client.may_be_sending.fetch_or(early, Relaxed);
            if head.status == StatusCode::SWITCHING_PROTOCOLS {
                *client.tunnel.lock() = tunnel;
            } else if version < Version::HTTP_2 && (early || shared.drain.begun.load(Relaxed)) {
                headers::ask_to_close(&mut head.headers);
            }
            if may_leave_hyper && !early && headers::is_plain_stream(&head) {
                let keep_alive = !is_last && !headers::asks_to_close(&head.headers);
                *client.stream.lock() = Some((body.claim(), keep_alive));
            }
            Ok(Response::from_parts(head, body))
        })
    }
}
