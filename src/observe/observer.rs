//! Follows one exchange from its request to its end.

use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;

use super::count::progress::ReplyProgress;
use super::framing::Framer;
use super::json::model_name;
use super::reply::Reply;
use super::request::route::Streams;
use super::request::{Head, Prompt, RequestReader};
use super::{
    CountSource, Ending, Event, Outcome, PendingFigures, Request, Route, Rules, Sink, Skip,
};

/// Call `request_head`, `request_bytes`, `request_end`, `reply_head` and `reply_bytes` in that order,
/// then `finish`. An exchange may finish at any point, and a reply may begin before the request has
/// ended. The result does not depend on where the bytes are split.
pub struct Observer {
    rules: Arc<Rules>,
    route: Route,
    stage: Stage,
    field: Option<String>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost each chunk a cache miss"
)]
enum Stage {
    Arriving(RequestReader),
    Open(Exchange),
    NotInference,
}

struct Exchange {
    reply: Reply,
    prompt: Prompt,
    streams: Streams,
    /// Why the request could not be read.
    unread: Option<Skip>,
    status: Option<u16>,
    /// Only for a 2xx status.
    framer: Option<Framer>,
}

impl Observer {
    pub fn new(route: Route, rules: Arc<Rules>) -> Self {
        Self {
            stage: Stage::Arriving(RequestReader::new(&rules)),
            rules,
            route,
            field: None,
        }
    }

    /// Needed only if the body may be compressed.
    pub fn request_head(&mut self, headers: &HeaderMap) {
        if let Stage::Arriving(reader) = &mut self.stage {
            reader.read_headers(headers, &self.rules);
        }
    }

    /// False once the request's body has shown that it is not.
    pub fn is_inference(&self) -> bool {
        !matches!(self.stage, Stage::NotInference)
    }

    /// The value of [`Rules::wanted_field`], once the request has ended.
    pub fn take_field(&mut self) -> Option<String> {
        self.field.take()
    }

    pub fn request_bytes(&mut self, bytes: &[u8]) {
        if let Stage::Arriving(reader) = &mut self.stage {
            reader.push(bytes, &self.rules);
        }
    }

    /// The whole request has arrived: `now` is t0.
    pub fn request_end(&mut self, now: Instant, sink: &mut Sink<'_>) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::NotInference) {
            Stage::Arriving(reader) => self
                .open(reader, now, sink)
                .map_or(Stage::NotInference, Stage::Open),
            stage => stage,
        };
    }

    pub fn reply_head(
        &mut self,
        status: u16,
        headers: &HeaderMap,
        now: Instant,
        sink: &mut Sink<'_>,
    ) {
        self.request_end(now, sink);
        let Stage::Open(exchange) = &mut self.stage else {
            return;
        };
        exchange.status = Some(status);
        if (200..300).contains(&status) {
            let reply = &mut exchange.reply;
            let now = now.saturating_duration_since(reply.progress.opened);
            exchange.framer = Some(reply.begin(headers, exchange.streams, now, &self.rules, sink));
            // Its timings would be filed under a prompt size that is a guess.
            if let Some(reason) = exchange.unread {
                reply.progress.distrust(reason, sink);
            }
        }
    }

    /// Fetches what the next chunk will touch outside the observer itself.
    pub fn prefetch(&self) {
        if let Stage::Open(exchange) = &self.stage {
            exchange.reply.prefetch();
        }
    }

    /// `now` is when the bytes arrived from the upstream.
    pub fn reply_bytes(&mut self, bytes: &[u8], now: Instant, sink: &mut Sink<'_>) {
        let Stage::Open(exchange) = &mut self.stage else {
            return;
        };
        if let Some(framer) = &mut exchange.framer {
            let (reply, rules) = (&mut exchange.reply, &*self.rules);
            let now = now.saturating_duration_since(reply.progress.opened);
            framer.push(bytes, rules, &mut |frame| {
                reply.take(frame, now, rules, sink)
            });
            if exchange.prompt.bytes() > 0
                && rules.count == CountSource::Engine
                && reply.progress.input_tokens().is_some()
            {
                exchange.prompt = Prompt::NOT_NEEDED;
            }
        }
    }

    /// Whether the reply has said its last word, though its body may stay open.
    pub fn is_done(&self) -> bool {
        matches!(&self.stage, Stage::Open(exchange) if exchange.reply.progress.done.is_some())
    }

    /// A slow client has kept the reply waiting since then, so later instants say nothing of the
    /// engine.
    pub fn held_up(&mut self, since: Instant, sink: &mut Sink<'_>) {
        if let Stage::Open(exchange) = &mut self.stage {
            let progress = &mut exchange.reply.progress;
            if progress.request.streamed && !progress.is_over() {
                progress.mistime(Skip::SlowClient, sink);
            } else {
                progress.ready = Some(since.saturating_duration_since(progress.opened));
            }
        }
    }

    /// The sidecar itself was paused, so the next instant may be late by any amount.
    pub fn read_late(&mut self, sink: &mut Sink<'_>) {
        if let Stage::Open(Exchange { reply, .. }) = &mut self.stage
            && reply.progress.done.or(reply.progress.ready).is_none()
        {
            reply.progress.mistime(Skip::SidecarPaused, sink);
        }
    }

    /// What a request that has not all arrived says of itself so far.
    pub fn request_so_far(&self) -> Option<Request> {
        match &self.stage {
            Stage::Arriving(reader) => Some(self.describe(&reader.head())?.0),
            _ => None,
        }
    }

    /// `None` if the request turned out not to be inference.
    pub fn finish(
        mut self,
        ending: Ending,
        now: Instant,
        sink: &mut Sink<'_>,
    ) -> Option<PendingFigures> {
        self.request_end(now, sink);
        let Stage::Open(exchange) = self.stage else {
            return None;
        };
        let (mut reply, prompt, status) = (exchange.reply, exchange.prompt, exchange.status);
        let elapsed = now.saturating_duration_since(reply.progress.opened);
        let outcome = match exchange.framer {
            Some(framer) => {
                framer.finish(&mut |frame| reply.take(frame, elapsed, &self.rules, sink));
                reply.finish(ending, sink)
            }
            None => Outcome::of_transport(status, ending),
        };
        let progress = reply.progress;
        Some(PendingFigures::new(
            progress, prompt, status, outcome, elapsed, self.rules,
        ))
    }

    fn describe(&self, head: &Head) -> Option<(Request, Streams)> {
        let (api, streams) = self.route.api(head)?;
        let request = Request {
            api,
            streamed: match streams {
                Streams::IfAsked => head.stream == Some(true),
                Streams::UnlessRefused => head.stream != Some(false),
                Streams::Always => true,
                Streams::Never => false,
            },
            choices: if api.generates() { head.choices() } else { 1 },
            estimated_prompt_tokens: head.estimated_prompt_tokens(),
            model: head
                .model
                .clone()
                .or_else(|| model_name(self.route.model.as_deref()?)),
        };
        Some((request, streams))
    }

    fn open(
        &mut self,
        reader: RequestReader,
        now: Instant,
        sink: &mut Sink<'_>,
    ) -> Option<Exchange> {
        self.field = reader.wanted_field(&self.rules);
        let (head, mut prompt) = reader.finish();
        let (request, streams) = self.describe(&head)?;
        sink(Event::Opened(&request));
        let unread = head.unread;
        let progress = ReplyProgress::new(request, head, &self.rules, now);
        if progress.vocabulary.is_none() {
            prompt = Prompt::NOT_NEEDED;
        }
        Some(Exchange {
            reply: Reply::new(progress),
            prompt,
            streams,
            unread,
            status: None,
            framer: None,
        })
    }
}
