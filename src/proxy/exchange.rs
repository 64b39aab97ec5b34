//! One request and its reply, from first byte to last.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use http::header::UPGRADE;
use http::{Request, StatusCode, response};
use http_body::Body as _;
use hyper::body::Incoming;
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::{Sleep, sleep, timeout};

use super::failure::Failure;
use super::guard::Guard;
use super::headers;
use super::pipe;
use super::shared::Shared;
use super::upload::upload;
use super::upstream::{Download, End, Piece, Replied, SendError};
use super::wire::Wire;
use crate::cause::describe;
use crate::observe::Ending;

/// How long a 502 waits for the rest of its request, so that it is counted under the right model.
const UPLOAD_GRACE: Duration = Duration::from_secs(1);

/// The head of a reply, as handed to the client's connection.
pub struct Answer {
    pub head: response::Parts,
    /// The request has not been read to its end, so its connection cannot be used again.
    pub early: bool,
    pub tunnel: Option<Box<Wire>>,
}

/// The way back to the client. Dropping it with the body unfinished breaks the transfer.
pub struct Reply {
    head: Option<oneshot::Sender<Box<Answer>>>,
    body: pipe::Sender,
}

impl Reply {
    pub fn new(head: oneshot::Sender<Box<Answer>>, body: pipe::Sender) -> Self {
        let head = Some(head);
        Self { head, body }
    }

    pub fn refuse(mut self, failure: &Failure) {
        self.fail(failure, true);
    }

    fn begin(&mut self, head: response::Parts, early: bool, tunnel: Option<Box<Wire>>) {
        if let Some(client) = self.head.take() {
            let _ = client.send(Box::new(Answer {
                head,
                early,
                tunnel,
            }));
        }
    }

    /// Once a reply has begun, breaking it is the only way left to report a failure.
    fn fail(&mut self, failure: &Failure, early: bool) {
        if self.head.is_some() {
            let head = failure.write_to(&self.body);
            self.begin(head, early, None);
        }
    }
}

/// Why an exchange ended before its reply did.
enum Stop {
    Unreachable(Failure),
    UpstreamBroke(Failure),
    ClientFault(Failure),
    ClientLeft,
}

type Upload<'a> = Pin<Box<dyn Future<Output = Result<(), Failure>> + Send + 'a>>;

struct Exchange<'a> {
    shared: &'a Shared,
    guard: &'a Guard,
    reply: Reply,
    /// `None` once the whole request has been read.
    upload: Option<Upload<'a>>,
    deadline: Option<Pin<Box<Sleep>>>,
    upstream_will_close: bool,
}

pub async fn run(shared: &Shared, request: Box<Request<Incoming>>, guard: &Guard, reply: Reply) {
    let deadline = shared.settings.request_timeout;
    let mut exchange = Exchange {
        shared,
        guard,
        reply,
        upload: None,
        deadline: deadline.map(|limit| Box::pin(sleep(limit))),
        upstream_will_close: false,
    };
    // Boxed, so that its memory is not kept for the life of the stream.
    let result = match Box::pin(exchange.ask(*request)).await {
        Ok(Some(body)) => exchange.relay(body).await,
        Ok(None) => Ok(()),
        Err(stop) => Err(stop),
    };
    if let Err(stop) = result {
        exchange.stop(stop);
    }
}

impl<'a> Exchange<'a> {
    /// Sends the request and passes on the reply's head. Returns its body, if it has one.
    async fn ask(&mut self, request: Request<Incoming>) -> Result<Option<Download>, Stop> {
        let shared = self.shared;
        let upgrade_offered = request.headers().contains_key(UPGRADE);
        let request = self.start_upload(request);
        let Replied { mut head, at, body } =
            match self.race(pin!(shared.upstream.send(request))).await? {
                Ok(answered) => answered,
                Err(SendError::NotSent(error)) => {
                    let rest = poll_fn(|cx| self.poll_upload(cx));
                    let _ = timeout(UPLOAD_GRACE, rest).await;
                    return Err(Stop::Unreachable(Failure::unreachable(&error)));
                }
                Err(SendError::NoReply(error)) => return Err(broke(&describe(&error))),
            };
        headers::check_reply(&head, upgrade_offered).map_err(Stop::UpstreamBroke)?;
        self.guard.show(|watch| watch.reply_head(&head, at));
        self.upstream_will_close = headers::closes_unannounced(&head.headers);
        headers::prepare_reply(&mut head);

        let early = self.upload.is_some();
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            let tunnel = body.into_tunnel().map(Box::new);
            self.complete(at, None);
            self.reply.begin(head, early, tunnel);
            return Ok(None);
        }
        // Before the head goes out, so that HTTP/2 can end the stream with it, as gRPC requires.
        if body.is_empty() {
            shared.upstream.put_back(body);
            self.complete(at, None);
            self.reply.begin(head, early, None);
            return Ok(None);
        }
        self.reply.begin(head, early, None);
        Ok(Some(body))
    }

    /// The request is read at once, not when the upstream is ready for it: time spent connecting
    /// belongs to the wait for the first token.
    fn start_upload(&mut self, request: Request<Incoming>) -> Request<pipe::Body> {
        let (head, incoming) = request.into_parts();
        let (sender, body) = pipe::new(&self.shared.budget);
        if incoming.is_end_stream() {
            sender.finish(None);
            self.guard.show(|watch| watch.request_end(Instant::now()));
        } else {
            // A gRPC stream may rightly be silent for as long as it likes.
            let patience = (!headers::is_grpc(&head)).then_some(self.shared.settings.idle_timeout);
            self.upload = Some(Box::pin(upload(incoming, sender, self.guard, patience)));
        }
        Request::from_parts(head, body)
    }

    /// Moves the reply's body at the upstream's pace, for as long as the pipe has room.
    async fn relay(&mut self, mut body: Download) -> Result<(), Stop> {
        let mut held_up = false;
        let (at, trailers) = loop {
            match poll_fn(|cx| self.poll_relay(&mut body, cx)).await {
                Ok(None) => Box::pin(self.wait_for_client(&mut held_up)).await?,
                Ok(Some((at, End::Clean(trailers)))) => break (at, trailers),
                Ok(Some((_, End::Broken(cause)))) => return Err(broke(&cause)),
                // HTTP/2 may announce its end after a client that counts bytes has gone.
                Err(Stop::ClientLeft) if body.has_its_length() => break (Instant::now(), None),
                Err(stop) => return Err(stop),
            }
        };
        // The engine has been counting idle time since it wrote what a slow client kept waiting.
        if !held_up && !self.upstream_will_close {
            self.shared.upstream.put_back(body);
        }
        self.complete(at, trailers);
        Ok(())
    }

    /// The path of every chunk. Ready with the body's end, or with `None` when the pipe is full.
    fn poll_relay(
        &mut self,
        body: &mut Download,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<(Instant, End)>, Stop>> {
        if let Poll::Ready(Err(stop)) = self.poll_upload(cx) {
            return Poll::Ready(Err(stop));
        }
        let pass_on = |Piece { bytes, at, end }: Piece<'_>| {
            // The last bytes are queued, to leave in one write with the end.
            let has_room = match end {
                None => self.reply.body.forward(bytes),
                Some(_) => self.reply.body.push(bytes),
            };
            // After the write, so that the client does not wait for it. A read may be all framing.
            if !bytes.is_empty() {
                self.guard.show(|watch| watch.reply_bytes(bytes, at));
            }
            (has_room, end.map(|end| (at, end)))
        };
        // The runtime's budget for a task ends this loop, however fast the upstream is.
        while let Poll::Ready((has_room, end)) = body.poll_piece(cx, pass_on) {
            if end.is_some() || !has_room {
                return Poll::Ready(Ok(end));
            }
        }
        self.poll_interruption(cx).map(Err)
    }

    async fn wait_for_client(&mut self, held_up: &mut bool) -> Result<(), Stop> {
        // One large read can fill the pipe before the client's side has had a turn to write.
        yield_now().await;
        let body = &self.reply.body;
        if poll_fn(|cx| Poll::Ready(body.poll_room(cx).is_ready())).await {
            return Ok(());
        }
        if !std::mem::replace(held_up, true) {
            self.guard.show(|watch| watch.held_up(Instant::now()));
        }
        let patience = self.shared.settings.idle_timeout;
        let room = poll_fn(|cx| match self.reply.body.poll_room(cx) {
            Poll::Ready(()) => Poll::Ready(Ok(())),
            Poll::Pending => self.poll_stop(cx).map(Err),
        });
        let waited = timeout(patience, room).await;
        waited.unwrap_or(Err(Stop::ClientLeft))
    }

    /// Runs `work` and the upload together, until `work` is done or the exchange must stop.
    fn race<T>(
        &mut self,
        mut work: Pin<&mut impl Future<Output = T>>,
    ) -> impl Future<Output = Result<T, Stop>> {
        poll_fn(move |cx| {
            if let Poll::Ready(Err(stop)) = self.poll_upload(cx) {
                return Poll::Ready(Err(stop));
            }
            // What has already arrived counts, even if the client has just left.
            match work.as_mut().poll(cx) {
                Poll::Ready(done) => Poll::Ready(Ok(done)),
                Poll::Pending => self.poll_interruption(cx).map(Err),
            }
        })
    }

    fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Stop>> {
        if let Some(upload) = &mut self.upload {
            let result = std::task::ready!(upload.as_mut().poll(cx));
            self.upload = None;
            return Poll::Ready(result.map_err(Stop::ClientFault));
        }
        Poll::Ready(Ok(()))
    }

    fn poll_stop(&mut self, cx: &mut Context<'_>) -> Poll<Stop> {
        match self.poll_upload(cx) {
            Poll::Ready(Err(stop)) => Poll::Ready(stop),
            _ => self.poll_interruption(cx),
        }
    }

    fn poll_interruption(&mut self, cx: &mut Context<'_>) -> Poll<Stop> {
        if self.reply.body.poll_abandoned(cx).is_ready() {
            return Poll::Ready(Stop::ClientLeft);
        }
        let Some(deadline) = &mut self.deadline else {
            return Poll::Pending;
        };
        deadline.as_mut().poll(cx).map(|()| {
            let message = "the request did not finish within the sidecar's request_timeout";
            let status = StatusCode::GATEWAY_TIMEOUT;
            Stop::UpstreamBroke(Failure::new(status, "upstream_timeout", message))
        })
    }

    fn complete(&self, now: Instant, trailers: Option<Box<http::HeaderMap>>) {
        self.reply.body.finish(trailers);
        self.guard.end(Ending::Complete, now);
    }

    fn stop(&mut self, stop: Stop) {
        let shared = self.shared;
        let early = self.upload.is_some() || matches!(stop, Stop::ClientFault(_));
        let (ending, failure) = match stop {
            _ if shared.drain.cut.load(Relaxed) => (Ending::Cut, None),
            Stop::Unreachable(failure) => (Ending::Unreachable, Some(failure)),
            Stop::UpstreamBroke(failure) => (Ending::UpstreamBroke, Some(failure)),
            Stop::ClientFault(failure) => (Ending::ClientLeft, Some(failure)),
            Stop::ClientLeft => (Ending::ClientLeft, None),
        };
        self.guard.end(ending, Instant::now());
        let Some(failure) = failure else { return };
        if ending != Ending::ClientLeft && shared.upstream_log.allows() {
            tracing::warn!(upstream = %shared.target.authority, "{}", failure.message);
        }
        self.reply.fail(&failure, early);
    }
}

fn broke(cause: &str) -> Stop {
    Stop::UpstreamBroke(Failure::no_reply(cause))
}
