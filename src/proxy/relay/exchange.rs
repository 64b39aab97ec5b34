//! One request and its reply, in the task of the client's connection.
//!
//! The steps follow one another: connect, read the reply's head, pass on its body, deliver what is
//! left. `alongside` runs each with what goes on all the while: the upload, and the look-out for a
//! client that leaves.

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use http::header::TRANSFER_ENCODING;
use http::{HeaderValue, Method, StatusCode, response};
use tokio::task::yield_now;
use tokio::time::timeout;

use super::chunked::{self, Decoder, End};
use super::head::{Framing, ReplyHead, RequestHead};
use super::outbox::Outbox;
use crate::observe::Ending;
use crate::proxy::context::{Client, ProxyContext, UPLOAD_GRACE};
use crate::proxy::io::alarm::Alarm;
use crate::proxy::io::socket::{READ_BYTES, Socket};
use crate::proxy::message::failure::Failure;
use crate::proxy::message::headers;
use crate::proxy::upstream::link::Link;
use crate::proxy::watch::guard::Guard;

/// A body that has moved this much lets the thread's other streams have a turn.
const TURN_BYTES: usize = 32 << 10;

thread_local! {
    static CHUNK: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// What becomes of the client's connection.
pub enum After {
    KeepAlive,
    Close {
        client_may_send: bool,
    },
    Drop,
    /// Nothing has been written to it.
    Refuse(Failure, Method),
}

/// `socket` stands at the first byte after the request's head.
pub async fn exchange(
    context: &ProxyContext,
    client: Client,
    socket: &mut Socket,
    mut request: Box<RequestHead>,
) -> After {
    let is_last = headers::asks_to_close(&request.parts.headers);
    let method = request.parts.method.clone();
    let guard = match context.admit(client, &mut request.parts, request.body_length > 0) {
        Ok(guard) => guard,
        Err(failure) => return After::Refuse(failure, method),
    };
    let mut exchange = Exchange {
        context,
        client: socket,
        engine: None,
        guard,
        upload: None,
        to_client: Outbox::new(&context.reply_budget),
        body: None,
        deadline: context.settings.request_timeout.map(|_| Alarm::default()),
        is_last,
        wants_turn: false,
    };
    exchange.begin_upload(request);
    // The rare and short steps are boxed, so that their memory is not kept through a stream.
    let mut result = Box::pin(exchange.ask(&method)).await;
    if result.is_ok() {
        let ended = exchange.alongside(Exchange::poll_body).await;
        result = ended.map(|at| exchange.complete(at));
    }
    Box::pin(exchange.finish(result, &method)).await
}

struct Exchange<'a> {
    context: &'a ProxyContext,
    client: &'a mut Socket,
    engine: Option<Link>,
    guard: Guard,
    /// `None` once the engine has been sent the whole request.
    upload: Option<Box<Upload>>,
    to_client: Outbox,
    /// `None` until the reply's head has been passed on.
    body: Option<Body>,
    deadline: Option<Alarm>,
    /// The client's connection closes after this reply.
    is_last: bool,
    wants_turn: bool,
}

struct Upload {
    unread_bytes: u64,
    /// `None` once the engine takes no more. The rest is still read, for the watch.
    to_engine: Option<Outbox>,
    silence: Alarm,
}

struct Body {
    framing: Framing,
    decoder: Decoder,
    keeps_alive: bool,
}

type Step<T> = Poll<Result<T, Failure>>;

impl Exchange<'_> {
    /// The head and as much of the body as came with it leave in one write.
    fn begin_upload(&mut self, request: Box<RequestHead>) {
        let at_hand = request.body_length.min(self.client.unread().len() as u64);
        let body = &self.client.unread()[..at_hand as usize];
        let mut first = Vec::with_capacity(1024 + body.len());
        request.write(&mut first);
        first.extend_from_slice(body);
        self.guard.request_bytes(body);
        self.client.consume(at_hand as usize);
        if at_hand == request.body_length {
            self.guard.request_end();
        }
        let mut to_engine = Outbox::new(&self.context.upload_budget);
        to_engine.queue(first);
        self.upload = Some(Box::new(Upload {
            unread_bytes: request.body_length - at_hand,
            to_engine: Some(to_engine),
            silence: Alarm::default(),
        }));
    }

    /// Sends the request, and passes on the head of its reply.
    async fn ask(&mut self, method: &Method) -> Result<(), Failure> {
        self.engine = self.context.pool.take();
        if self.engine.is_none() {
            let mut connecting = Box::pin(self.context.connector.connect_http1());
            let connected = self.alongside(|_, cx| connecting.as_mut().poll(cx));
            self.engine = Some(connected.await?);
        }
        let mut head = self.alongside(Self::poll_head).await?;
        headers::check_reply(&head.parts, false)?;
        let framing = head.framing(method)?;
        self.guard.reply_head(&head.parts, Instant::now());
        self.body = Some(Body {
            framing,
            decoder: Decoder::default(),
            keeps_alive: headers::keeps_alive(&head.parts) && framing != Framing::Close,
        });
        headers::prepare_reply(&mut head.parts);
        if !matches!(framing, Framing::Length(_)) {
            let chunked = HeaderValue::from_static("chunked");
            head.parts.headers.insert(TRANSFER_ENCODING, chunked);
        }
        self.note_close(&mut head.parts);
        self.to_client.queue(head.to_bytes());
        Ok(())
    }

    fn note_close(&mut self, head: &mut response::Parts) {
        self.is_last |= !self.guard.request_has_ended() || self.context.drain.begun.load(Relaxed);
        if self.is_last {
            headers::ask_to_close(&mut head.headers);
        }
    }

    async fn alongside<T>(
        &mut self,
        mut step: impl FnMut(&mut Self, &mut Context<'_>) -> Step<T>,
    ) -> Result<T, Failure> {
        loop {
            let turn = poll_fn(|cx| {
                self.guard.expect_read();
                let reads_client = self.upload.is_some() && self.poll_upload(cx)?;
                let has_left = !reads_client && self.client.poll_hang_up(cx).is_ready();
                // What has already arrived counts, even if the client has just left.
                if let Poll::Ready(done) = step(self, cx) {
                    return Poll::Ready(done.map(Some));
                }
                if has_left {
                    return Poll::Ready(Err(Failure::client_left()));
                }
                if let Some(deadline) = &mut self.deadline
                    && let Some(limit) = self.context.settings.request_timeout
                    && deadline.is_due(limit, cx)
                {
                    return Poll::Ready(Err(Failure::deadline()));
                }
                match std::mem::take(&mut self.wants_turn) {
                    true => Poll::Ready(Ok(None)),
                    false => Poll::Pending,
                }
            });
            match turn.await? {
                Some(done) => return Ok(done),
                None => yield_now().await,
            }
        }
    }

    /// Moves the request's body. Returns whether it is reading from the client.
    fn poll_upload(&mut self, cx: &mut Context<'_>) -> Result<bool, Failure> {
        let mut moved = 0;
        while let Some(upload) = self.upload.as_deref_mut() {
            let mut engine = self.engine.as_mut().map(|link| &mut link.io);
            if let (Some(outbox), Some(engine)) = (&mut upload.to_engine, &mut engine) {
                match outbox.poll_flush(engine, cx) {
                    Poll::Ready(Ok(())) if upload.unread_bytes == 0 => {
                        self.upload = None;
                        break;
                    }
                    // An engine that refuses an upload and hangs up has still sent a reply.
                    Poll::Ready(Err(_)) => upload.to_engine = None,
                    _ => {}
                }
            }
            if upload.unread_bytes == 0 {
                break;
            }
            let room = upload.to_engine.as_ref().map_or(READ_BYTES, Outbox::room);
            if room == 0 {
                self.guard.upload_waits(cx);
                break;
            }
            self.guard.upload_has_room();
            if moved >= TURN_BYTES {
                self.wants_turn = true;
                return Ok(true);
            }
            let limit = upload.unread_bytes.min(room as u64) as usize;
            let read = self.client.poll_lend(cx, limit, |bytes| {
                match (&mut upload.to_engine, engine) {
                    (Some(outbox), Some(engine)) => outbox.send(engine, bytes),
                    (Some(outbox), None) => outbox.queue(&*bytes),
                    (None, _) => {}
                }
                self.guard.request_bytes(bytes);
                bytes.len()
            });
            let patience = self.context.settings.idle_timeout;
            match read {
                Poll::Pending if upload.silence.is_due(patience, cx) => {
                    return Err(Failure::stalled_upload());
                }
                Poll::Pending => return Ok(true),
                Poll::Ready(Ok(0) | Err(_)) => return Err(Failure::broken_upload()),
                Poll::Ready(Ok(count)) => {
                    upload.silence.clear();
                    upload.unread_bytes -= count as u64;
                    moved += count;
                }
            }
            if upload.unread_bytes == 0 {
                self.guard.request_end();
            }
        }
        Ok(false)
    }

    fn poll_head(&mut self, cx: &mut Context<'_>) -> Step<ReplyHead> {
        let Some(Link { io: engine, .. }) = &mut self.engine else {
            return Poll::Pending;
        };
        loop {
            if !engine.unread().is_empty()
                && let Some((head, size)) =
                    ReplyHead::parse(engine.unread(), self.context.settings.max_header_bytes)?
            {
                engine.consume(size);
                let status = head.parts.status;
                if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
                    return Poll::Ready(Ok(head));
                }
            } else if ready!(engine.poll_fill(cx, READ_BYTES)).map_err(Failure::broke)? == 0 {
                return Poll::Ready(Err(Failure::no_reply("it closed the connection")));
            }
        }
    }

    /// The path of every chunk. Ready with the instant at which the body ended.
    fn poll_body(&mut self, cx: &mut Context<'_>) -> Step<Instant> {
        let mut moved = 0;
        loop {
            let (Some(Link { io: engine, .. }), Some(body)) = (&mut self.engine, &mut self.body)
            else {
                return Poll::Pending;
            };
            // Bytes that came with the head leave with it.
            if self.to_client.is_behind()
                && (engine.unread().is_empty() || self.to_client.room() == 0)
            {
                let _ = poll_delivery(self.context, &mut self.to_client, self.client, cx)?;
            }
            let room = self.to_client.room();
            let limit = match body.framing {
                Framing::Length(0) => return Poll::Ready(Ok(Instant::now())),
                Framing::Length(left) => left.min(room as u64) as usize,
                Framing::Chunks | Framing::Close => room,
            };
            if room == 0 {
                self.guard.reply_waits(cx);
                return Poll::Pending;
            }
            self.guard.reply_has_room(cx);
            if moved >= TURN_BYTES {
                self.wants_turn = true;
                return Poll::Pending;
            }
            let read = engine.poll_lend(cx, limit, |bytes| {
                let at = Instant::now();
                self.guard.expect_bytes();
                moved += bytes.len();
                let (payload, end) = body.decode(bytes);
                if let Framing::Length(_) = body.framing {
                    self.to_client.send(self.client, payload);
                } else {
                    CHUNK.with_borrow_mut(|chunk| {
                        chunk.clear();
                        chunked::encode(payload, end == Some(Ok(())), chunk);
                        self.to_client.send(self.client, chunk);
                    });
                }
                // After the write, so that the client does not wait for it.
                if !payload.is_empty() {
                    self.guard.reply_bytes(payload, at);
                }
                end.map(|end| end.map(|()| at))
            });
            if let Some(end) = ready!(read).map_err(Failure::broke)? {
                return Poll::Ready(end.map_err(Failure::no_reply));
            }
        }
    }

    fn complete(&mut self, at: Instant) {
        if let (Some(link), Some(body)) = (self.engine.take(), &self.body) {
            let pool = &self.context.pool;
            pool.offer(link, body.keeps_alive, self.upload.is_none(), &self.guard);
        }
        self.guard.end(Ending::Complete, at);
    }

    /// Delivers what is left, which after a failure is an error reply or the bytes before the break.
    async fn finish(&mut self, result: Result<(), Failure>, method: &Method) -> After {
        (self.engine, self.deadline) = (None, None);
        if let Some(upload) = &mut self.upload {
            upload.to_engine = None;
        }
        if let Err(failure) = &result {
            if failure.ending == Ending::Unreachable {
                let rest = self.alongside(|exchange, _| match exchange.guard.request_has_ended() {
                    true => Poll::Ready(Ok(())),
                    false => Poll::Pending,
                });
                let _ = timeout(UPLOAD_GRACE, rest).await;
            }
            self.context.fail(&mut self.guard, failure);
            if failure.is_unheard() {
                return After::Drop;
            } else if self.body.is_some() {
                // Once a reply has begun, breaking it is the only way left to report a failure.
                self.is_last = true;
            } else {
                let (mut head, body) = failure.reply(method);
                self.note_close(&mut head);
                self.to_client.queue(ReplyHead::new(head).to_bytes());
                self.to_client.queue(body);
            }
        }
        let delivered = poll_fn(|cx| {
            // Most clients read nothing until they have sent everything.
            if self.poll_upload(cx).is_err() {
                self.upload = None;
            }
            if std::mem::take(&mut self.wants_turn) {
                cx.waker().wake_by_ref();
            }
            poll_delivery(self.context, &mut self.to_client, self.client, cx)
        });
        match delivered.await {
            Err(_) => After::Drop,
            Ok(()) if !self.is_last => After::KeepAlive,
            Ok(()) => After::Close {
                client_may_send: !self.guard.request_has_ended() || !self.client.is_quiet(),
            },
        }
    }
}

fn poll_delivery(
    context: &ProxyContext,
    outbox: &mut Outbox,
    client: &mut Socket,
    cx: &mut Context<'_>,
) -> Step<()> {
    match outbox.poll_flush(client, cx) {
        Poll::Ready(Ok(())) => Poll::Ready(Ok(())),
        Poll::Pending if !outbox.stall.is_due(context.settings.idle_timeout, cx) => Poll::Pending,
        _ => Poll::Ready(Err(Failure::client_left())),
    }
}

impl Body {
    /// The payload in one read, and how the body ended if it did.
    #[inline]
    fn decode<'a>(&mut self, read: &'a mut [u8]) -> (&'a [u8], Option<Result<(), &'static str>>) {
        match &mut self.framing {
            Framing::Close => (read, read.is_empty().then_some(Ok(()))),
            _ if read.is_empty() => (read, Some(Err("it closed mid-reply"))),
            Framing::Length(left) => {
                *left -= read.len() as u64;
                (read, (*left == 0).then_some(Ok(())))
            }
            Framing::Chunks => {
                let (length, end) = self.decoder.decode(read);
                self.keeps_alive &= end != Some(End::Clean { surplus: true });
                let end = end.map(|end| match end {
                    End::Clean { .. } => Ok(()),
                    End::Malformed => Err("its chunks are malformed"),
                });
                (&read[..length], end)
            }
        }
    }
}
