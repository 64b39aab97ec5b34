//! One request while it is open: the figures that move live.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::slo::Objective;
use crate::engine::FollowedRequest;
use crate::engine::hang::Debt;
use crate::metrics::store::model::prompt_size;
use crate::metrics::store::naming::UNKNOWN_MODEL;
use crate::metrics::store::series::Histogram;
use crate::metrics::store::slots::{Overflow, Placement};
use crate::metrics::store::streams::Stream;
use crate::metrics::{ClosedRequest, CounterId, HistogramId, Metrics, TraceLink};
use crate::observe::{Api, Event, Request};
use crate::prefetch::prefetch;

/// Only the first requests to an engine that names its model late keep any.
const MAX_UNNAMED_SAMPLES: usize = 4096;

/// Takes one request's events, then [`close`](Self::close). Dropping it releases the gauges.
pub struct OpenRequest {
    metrics: Arc<Metrics>,
    trace: Option<TraceLink>,
    /// Whether it counts in the series by caller, even if it names none.
    attributed: bool,
    caller: Option<Arc<str>>,
    open: Option<Open>,
}

struct Open {
    metrics: Arc<Metrics>,
    api: Api,
    name: Option<String>,
    prompt_size: &'static str,
    accepted: bool,
    placement: Placement,
    stream: Arc<Stream>,
    followed: FollowedRequest,
    debt: Debt,
    gaps: Option<Arc<Histogram>>,
    longest_gap: Duration,
    /// What has gone into series that will be dropped if the reply goes on to name its model.
    unnamed: Option<Vec<Sample>>,
}

/// What a stream adds to its model's series while it is open.
#[derive(Clone, Copy)]
enum Sample {
    FirstOutput(Duration),
    FirstAnswer(Duration),
    /// Tokens, and the gap before them.
    Output(u64, Option<Duration>),
}

impl Metrics {
    /// One for each request that may be inference. It costs nothing until its first event.
    pub fn recording(self: &Arc<Self>) -> OpenRequest {
        OpenRequest {
            metrics: self.clone(),
            trace: None,
            attributed: false,
            caller: None,
            open: None,
        }
    }

    fn place(&self, name: Option<&str>, api: Api, accepted: bool, now: Instant) -> Placement {
        let placement = self.slots.lock().place(name, accepted, now);
        placement.model.expect_outcomes(api);
        if !placement.provisional {
            placement.model.expect_samples(api);
        }
        placement
    }
}

impl OpenRequest {
    pub fn link_trace(&mut self, trace: TraceLink) {
        self.trace = Some(trace);
    }

    /// Says who the request is from. The name must already be bounded, and no secret.
    pub fn attribute_to(&mut self, caller: Option<Arc<str>>) {
        (self.attributed, self.caller) = (true, caller);
        if let Some(open) = &self.open {
            open.show_caller(&self.caller);
        }
    }

    pub fn prefetch(&self) {
        self.open.iter().for_each(|open| prefetch(&*open.stream));
    }

    pub fn record(&mut self, event: Event<'_>, now: Instant) {
        let metrics = &self.metrics;
        let open = match (&mut self.open, event) {
            (Some(open), _) => open,
            (vacant, Event::Opened(request)) => vacant.insert(Open::new(metrics, request, now)),
            (None, _) => return,
        };
        open.followed.record(&event, now);
        open.debt.record(&event, now);
        let trace = self.trace.as_ref();
        match event {
            Event::Output(output) => {
                open.stream.output(&output, now);
                open.sample(Sample::Output(output.tokens, output.gap), trace, now);
            }
            Event::FirstOutput(wait) => open.sample(Sample::FirstOutput(wait), trace, now),
            Event::FirstAnswer(wait) => open.sample(Sample::FirstAnswer(wait), trace, now),
            Event::Accepted { streamed } => {
                open.stream.set_timed(streamed);
                if !std::mem::replace(&mut open.accepted, true) {
                    open.place_again(now);
                }
            }
            Event::ModelNamed(name) => open.rename(name, now),
            Event::TimingEnded => open.stream.end_timing(now),
            Event::Opened(_) => open.show_caller(&self.caller),
            // The output that ends a pause, or resumes a choice, starts the clock again.
            Event::Paused | Event::ChoiceResumed(_) => open.stream.pause(now),
            Event::ChoiceFinished(_) | Event::UnknownField(_) => {}
        }
    }

    /// Takes the request off the live gauges. `None` if it never opened.
    pub fn close(mut self, now: Instant) -> Option<ClosedRequest> {
        let mut open = self.open.take()?;
        open.stream.end_timing(now);
        let concurrency = self.metrics.streams.close(&open.stream, now);
        open.followed.close(now);
        let mut slots = self.metrics.slots.lock();
        if open.placement.model.evicted.load(Relaxed) {
            open.placement = slots.overflow(Overflow::NoSlot);
            open.placement.model.expect_outcomes(open.api);
        }
        slots.touch(&open.placement.model.label, now);
        drop(slots);
        Some(ClosedRequest {
            metrics: open.metrics,
            api: open.api,
            placement: open.placement,
            followed: open.followed,
            debt: open.debt,
            attributed: self.attributed,
            caller: self.caller.take(),
            trace: self.trace,
            concurrency,
            stalled: self.metrics.streams.ever_stalled(&open.stream),
            at: now,
        })
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        if let Some(open) = &self.open {
            self.metrics.streams.abandon(&open.stream);
        }
    }
}

impl Open {
    fn new(metrics: &Arc<Metrics>, request: &Request, now: Instant) -> Self {
        let name = request.model.clone().filter(|name| is_name(name));
        let placement = metrics.place(name.as_deref(), request.api, false, now);
        Self {
            metrics: metrics.clone(),
            unnamed: is_stopgap(&placement).then(Vec::new),
            api: request.api,
            name,
            prompt_size: prompt_size(request.estimated_prompt_tokens),
            accepted: false,
            followed: (metrics.monitor()).follow(request, placement.model.clone(), now),
            stream: metrics.streams.open(&placement.model, request, now),
            placement,
            debt: metrics.watchdog().owe(request, now),
            gaps: None,
            longest_gap: Duration::ZERO,
        }
    }

    fn show_caller(&self, caller: &Option<Arc<str>>) {
        if let Some(caller) = caller {
            self.stream.caller.get_or_init(|| caller.clone());
        }
    }

    fn sample(&mut self, sample: Sample, trace: Option<&TraceLink>, now: Instant) {
        if let Some(kept) = self
            .unnamed
            .as_mut()
            .filter(|kept| kept.len() < MAX_UNNAMED_SAMPLES)
        {
            kept.push(sample);
        }
        let table = &self.placement.model.table;
        let observe_wait = |id, key: &[&'static str], wait: Duration| {
            let seconds = wait.as_secs_f64();
            let exemplar = trace.map(|trace| trace.exemplar(seconds, now));
            table.histogram(id, key).observe(seconds, exemplar);
        };
        match sample {
            Sample::FirstOutput(wait) => {
                observe_wait(HistogramId::TimeToFirstToken, &[self.prompt_size], wait);
                let met = self.metrics.slo().first_token_met(wait);
                let key = Objective::TimeToFirstToken.labels(met);
                table.counter(CounterId::SloRequests, &key).add(1);
            }
            Sample::FirstAnswer(wait) => observe_wait(HistogramId::TimeToFirstAnswer, &[], wait),
            Sample::Output(tokens, gap) => {
                self.placement.model.streamed_tokens.add(tokens);
                let Some(gap) = gap else { return };
                let seconds = gap.as_secs_f64();
                // Only a request's longest gaps are worth following to its trace.
                let trace = trace.filter(|_| gap > self.longest_gap);
                self.longest_gap = self.longest_gap.max(gap);
                self.gaps
                    .get_or_insert_with(|| table.histogram(HistogramId::InterTokenLatency, &[]))
                    .observe(seconds, trace.map(|trace| trace.exemplar(seconds, now)));
            }
        }
    }

    fn rename(&mut self, name: &str, now: Instant) {
        if self.name.is_some() || !is_name(name) {
            return;
        }
        self.name = Some(name.to_owned());
        let samples = self.unnamed.take().filter(|_| is_stopgap(&self.placement));
        self.place_again(now);
        for sample in samples.into_iter().flatten() {
            self.sample(sample, None, now);
        }
        if self.accepted {
            self.metrics.slots.lock().learn_default_name(name);
        }
    }

    fn place_again(&mut self, now: Instant) {
        let metrics = &self.metrics;
        let placement = metrics.place(self.name.as_deref(), self.api, self.accepted, now);
        if !Arc::ptr_eq(&placement.model, &self.placement.model) {
            metrics.streams.reassign(&self.stream, &placement.model);
            self.followed.rename(placement.model.clone());
            self.gaps = None;
        }
        self.placement = placement;
    }
}

/// Whether this is `unknown`, and no request has yet ended there.
fn is_stopgap(placement: &Placement) -> bool {
    &*placement.model.label == UNKNOWN_MODEL && !placement.model.used.load(Relaxed)
}

/// Prometheus takes an empty label for a missing one.
fn is_name(name: &str) -> bool {
    !name.trim().is_empty()
}
