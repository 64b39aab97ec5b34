//! Joins the proxy's tap to the observer, and the observer's results to every sink.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use http::{Method, request, response};
use parking_lot::RwLock;
use strum::VariantArray;

use super::caller;
use super::trail::Trail;
use super::unknown_routes::{UnknownPost, UnknownRoutes};
use crate::export::otlp::{Span, Tracer};
use crate::export::request_log::{self, RequestLog};
use crate::metrics::{ClosedRequest, CounterId, Metrics, OpenRequest};
use crate::observe::{
    Ending, Event, Observer, Outcome, PendingFigures, RequestFigures, Rules, Sink, Skip,
};
use crate::proxy::{Refusal, Tap, Watch};
use crate::tokenize::Pool;

/// Up to this much text costs less to count at once than to hand to another thread.
const INLINE_BYTES: usize = 1024;

/// Everything that measuring a request needs.
pub struct Meter {
    pub rules: Arc<Rules>,
    pub metrics: Arc<Metrics>,
    pub pool: Pool,
    /// A reload can replace it.
    pub log: RwLock<Option<Arc<RequestLog>>>,
    pub caller: Option<caller::Source>,
    pub tracer: Option<Tracer>,
}

impl Meter {
    pub fn log(&self) -> Option<Arc<RequestLog>> {
        self.log.read().clone()
    }

    /// Opens a changed log before it lets go of the old, which still writes what it has queued.
    pub fn log_to(&self, settings: Option<request_log::Settings>) -> anyhow::Result<()> {
        if settings.as_ref() == self.log().as_ref().map(|log| &log.settings) {
            return Ok(());
        }
        let open = |settings| {
            let dropped = self
                .metrics
                .process_counter(CounterId::DroppedLogLines, &[]);
            RequestLog::open(settings, dropped).map(Arc::new)
        };
        let log = settings.map(open).transpose()?;
        *self.log.write() = log;
        Ok(())
    }

    pub fn tap(self: &Arc<Self>) -> Arc<dyn Tap> {
        // `rate()` would miss the first refusal of a series that did not exist before it.
        for reason in Refusal::VARIANTS {
            self.metrics
                .process_counter(CounterId::RefusedRequests, &[reason.into()]);
        }
        Arc::new(MeterTap {
            meter: Arc::clone(self),
            unknown: UnknownRoutes::new(Arc::clone(&self.metrics)),
        })
    }
}

struct MeterTap {
    meter: Arc<Meter>,
    unknown: Arc<UnknownRoutes>,
}

impl Tap for MeterTap {
    fn watch(&self, request: &mut request::Parts) -> Option<Box<dyn Watch>> {
        let meter = &self.meter;
        if request.method != Method::POST || !meter.metrics.is_measuring() {
            return None;
        }
        let path = request.uri.path();
        let Some(route) = meter.rules.route(path) else {
            return Some(self.unknown.post(path)?);
        };
        let unknown = route
            .is_doubtful()
            .then(|| self.unknown.post(path))
            .flatten();
        let trail = Trail::begin(path);
        let mut recording = meter.metrics.recording();
        if let Some(source) = &meter.caller {
            recording.attribute_to(source.in_head(request));
        }
        let mut line = meter
            .log()
            .map(|log| Box::new(log.context(&request.headers)));
        let span = meter
            .tracer
            .as_ref()
            .map(|tracer| tracer.start(&mut request.headers, Instant::now()));
        if let Some(link) = span.as_ref().and_then(Span::link) {
            recording.link_trace(link);
        }
        if let (Some(line), Some(span)) = (&mut line, &span) {
            line.trace_id = Some(span.trace_id());
        }
        let mut observer = Observer::new(route, Arc::clone(&meter.rules));
        observer.request_head(&request.headers);
        Some(Box::new(Measurement {
            meter: Arc::clone(meter),
            observer: Some(observer),
            unknown,
            recording,
            trail,
            held: None,
            status: None,
            line,
            span,
        }))
    }

    fn refused(&self, reason: Refusal) {
        self.meter
            .metrics
            .process_counter(CounterId::RefusedRequests, &[reason.into()])
            .add(1);
    }
}

/// One request while it is open.
struct Measurement {
    meter: Arc<Meter>,
    /// Gone after a panic.
    observer: Option<Observer>,
    /// Takes over if the body shows the request to be in no known API.
    unknown: Option<Box<UnknownPost>>,
    recording: OpenRequest,
    trail: Trail,
    /// Stands in on the gauges while the engine keeps the upload waiting. The request itself opens
    /// once it is whole, since its model may be named last.
    held: Option<Box<(OpenRequest, Instant)>>,
    status: Option<u16>,
    line: Option<Box<request_log::Context>>,
    span: Option<Span>,
}

impl Measurement {
    /// Takes a step of the observer, if there still is one, and records its events as of `now`.
    fn observe(&mut self, now: Instant, step: impl FnOnce(&mut Observer, &mut Sink<'_>)) {
        if let Some(observer) = &mut self.observer {
            step(observer, &mut sink(&mut self.recording, self.trail, now));
        }
    }

    /// A held upload that is answered or given up has been waiting since it was held.
    fn open_if_held(&mut self) {
        if let Some(&(_, since)) = self.held.as_deref() {
            self.request_end(since);
        }
    }
}

impl Watch for Measurement {
    fn request_bytes(&mut self, bytes: &[u8]) {
        if let Some(observer) = &mut self.observer {
            observer.request_bytes(bytes);
        }
    }

    fn request_held(&mut self, since: Instant) {
        if let Some(request) = self.observer.as_ref().and_then(Observer::request_so_far) {
            let mut stand_in = self.meter.metrics.recording();
            stand_in.record(Event::Opened(&request), since);
            self.held = Some(Box::new((stand_in, since)));
        }
    }

    fn request_end(&mut self, now: Instant) {
        self.held = None;
        self.observe(now, |observer, sink| observer.request_end(now, sink));
        let value = self.observer.as_mut().and_then(Observer::take_field);
        if let (Some(value), Some(source)) = (value, &self.meter.caller) {
            self.recording.attribute_to(source.in_body(&value));
        }
    }

    fn reply_head(&mut self, head: &response::Parts, now: Instant) {
        self.open_if_held();
        self.status = Some(head.status.as_u16());
        if let Some(line) = &mut self.line {
            line.reply_head(&head.headers);
        }
        self.observe(now, |observer, sink| {
            observer.reply_head(head.status.as_u16(), &head.headers, now, sink);
        });
        if let Some(observer) = &self.observer
            && let Some(mut unknown) = self.unknown.take().filter(|_| !observer.is_inference())
        {
            unknown.reply_head(head, now);
        }
    }

    fn prefetch(&self) {
        self.recording.prefetch();
        self.observer.iter().for_each(Observer::prefetch);
    }

    fn reply_bytes(&mut self, bytes: &[u8], now: Instant) {
        self.observe(now, |observer, sink| observer.reply_bytes(bytes, now, sink));
    }

    fn held_up(&mut self, since: Instant) {
        let now = Instant::now();
        self.observe(now, |observer, sink| observer.held_up(since, sink));
    }

    fn read_late(&mut self, now: Instant) {
        self.observe(now, Observer::read_late);
    }

    fn panicked(&mut self) {
        self.observer = None;
        // Its silence from here on is no stall.
        self.recording.record(Event::TimingEnded, Instant::now());
    }

    fn end(mut self: Box<Self>, ending: Ending, now: Instant) {
        if catch_unwind(AssertUnwindSafe(|| self.open_if_held())).is_err() {
            self.observer = None;
        }
        let observer = self.observer.take();
        let finish = AssertUnwindSafe(|| {
            observer?.finish(ending, now, &mut sink(&mut self.recording, self.trail, now))
        });
        let pending = catch_unwind(finish).ok().flatten();
        let Some(closed) = self.recording.close(now) else {
            return;
        };
        let unmeasured = Outcome::of_transport(self.status, ending);
        let Some(pending) = pending else {
            return closed.settle_unmeasured(unmeasured, Skip::Panic);
        };

        let (bytes, at) = (pending.uncounted_bytes(), pending.ended());
        let ended = EndedRequest {
            meter: Arc::clone(&self.meter),
            pending,
            closed,
            unmeasured,
            trail: self.trail,
            at,
            wall_time: SystemTime::now() - now.saturating_duration_since(at),
            line: self.line,
            span: self.span,
        };
        if bytes <= INLINE_BYTES {
            ended.publish(PendingFigures::into_figures);
        } else if let Err(ended) = self.meter.pool.submit(bytes, ended, |ended| {
            ended.publish(PendingFigures::into_figures)
        }) {
            ended.publish(PendingFigures::settle_in_haste);
        }
    }
}

/// Takes the events that the observer finds at one instant.
fn sink(recording: &mut OpenRequest, trail: Trail, now: Instant) -> impl FnMut(Event<'_>) {
    move |event| {
        trail.event(&event);
        recording.record(event, now);
    }
}

/// One request between its end and its figures.
struct EndedRequest {
    meter: Arc<Meter>,
    pending: PendingFigures,
    closed: ClosedRequest,
    /// The outcome to count if settling panics.
    unmeasured: Outcome,
    trail: Trail,
    /// When the reply was complete, on both clocks.
    at: Instant,
    wall_time: SystemTime,
    line: Option<Box<request_log::Context>>,
    span: Option<Span>,
}

impl EndedRequest {
    fn publish(self, settle: fn(PendingFigures) -> RequestFigures) {
        let vocabulary = self.pending.vocabulary().cloned();
        let Ok(figures) = catch_unwind(AssertUnwindSafe(|| settle(self.pending))) else {
            return self.closed.settle_unmeasured(self.unmeasured, Skip::Panic);
        };
        self.trail.end(&figures);
        if let Some(mut line) = self.line
            && let Some(log) = self.meter.log()
        {
            line.caller = self.closed.caller.as_deref().map(Into::into);
            line.tokenizer = vocabulary.map(|vocabulary| vocabulary.source().to_string());
            line.concurrency = Some(self.closed.concurrency);
            log.write(&figures, self.wall_time, *line);
        }
        if let Some(span) = self.span {
            span.end(&figures, self.at);
        }
        self.closed.record(&figures);
    }
}
