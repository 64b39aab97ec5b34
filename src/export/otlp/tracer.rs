//! One span per inference request, between the caller's and the engine's.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use http::{HeaderMap, HeaderValue};
use itertools::Itertools;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanKind, Status, TraceContextExt, Tracer as _};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;

use super::conventions::{self, known};
use crate::metrics::{Deployment, TraceLink};
use crate::observe::{Outcome, RequestFigures};

#[derive(Clone)]
pub struct Tracer {
    pub(super) sdk: SdkTracer,
    pub(super) deployment: Arc<Deployment>,
}

/// Dropped without figures, it is exported bare, since the engine's spans may hang from it.
pub struct Span {
    sdk: Box<opentelemetry_sdk::trace::Span>,
    link: TraceLink,
    deployment: Arc<Deployment>,
}

impl Tracer {
    /// Joins the trace in a request's headers, or begins one, and rewrites them for the engine.
    pub fn start(&self, headers: &mut HeaderMap, now: Instant) -> Span {
        let caller = TraceContextPropagator::new()
            .extract_with_context(&Context::new(), &HeaderExtractor(headers));
        let clocks = (now, SystemTime::now());
        let span = self
            .sdk
            .span_builder("request")
            .with_kind(SpanKind::Client)
            .with_start_time(clocks.1)
            .start_with_context(&self.sdk, &caller);

        let own = span.span_context();
        let (trace_id, span_id) = (own.trace_id(), own.span_id());
        let traceparent = format!("00-{trace_id}-{span_id}-{:02x}", u8::from(own.is_sampled()));
        if let (true, Ok(traceparent)) = (own.is_valid(), HeaderValue::try_from(traceparent)) {
            headers.insert("traceparent", traceparent);
            if !caller.span().span_context().is_valid() {
                headers.remove("tracestate");
            }
        }
        Span {
            link: TraceLink {
                trace_id: u128::from_be_bytes(trace_id.to_bytes()),
                span_id: u64::from_be_bytes(span_id.to_bytes()),
                clocks,
            },
            sdk: Box::new(span),
            deployment: self.deployment.clone(),
        }
    }
}

impl Span {
    /// `None` if the span is not sampled: an exemplar would lead nowhere.
    pub fn link(&self) -> Option<TraceLink> {
        self.sdk.span_context().is_sampled().then_some(self.link)
    }

    /// In hexadecimal.
    pub fn trace_id(&self) -> String {
        self.sdk.span_context().trace_id().to_string()
    }

    /// `at` is when the exchange ended.
    pub fn end(mut self, figures: &RequestFigures, at: Instant) {
        if !self.sdk.is_recording() {
            return;
        }
        let span = &mut *self.sdk;
        let model = figures.request.model.as_deref();
        span.update_name(conventions::span_name(figures));
        span.set_attributes(conventions::attributes(&self.deployment, model, figures));
        span.set_attributes(conventions::span_attributes(figures));
        span.set_attributes(measurements(figures));

        let arrived = at.checked_sub(figures.duration).unwrap_or(at);
        for (name, wait) in [
            (conventions::FIRST_TOKEN_EVENT, figures.time_to_first_token),
            ("toktach.first_answer_token", figures.time_to_first_answer),
        ] {
            if let Some(wait) = wait {
                let time = self.link.wall_time(arrived + wait);
                span.add_event_with_timestamp(name, time, Vec::new());
            }
        }
        if figures.outcome != Outcome::Ok {
            span.set_status(Status::error(<&str>::from(figures.outcome)));
        }
        span.end_with_timestamp(self.link.wall_time(at));
    }
}

/// What the conventions have no name for.
fn measurements(figures: &RequestFigures) -> impl Iterator<Item = KeyValue> {
    let [first_token, longest_gap] = [figures.time_to_first_token, figures.longest_gap]
        .map(|time| time.map(|time| time.as_secs_f64()));
    let (speed, end_to_end) = (figures.output_speed, figures.end_to_end_speed);
    let source = figures.output.map(|count| <&str>::from(count.source));
    let skips = figures.skips.iter().map(<&str>::from).join(",");
    let all = [
        known("toktach.output_tokens_per_second", speed),
        known("toktach.end_to_end_tokens_per_second", end_to_end),
        known("toktach.time_to_first_token_seconds", first_token),
        known("toktach.longest_gap_seconds", longest_gap),
        known("toktach.api", Some(<&str>::from(figures.request.api))),
        known("toktach.outcome", Some(<&str>::from(figures.outcome))),
        known("toktach.count_source", source),
        known("toktach.skipped", (!skips.is_empty()).then_some(skips)),
    ];
    all.into_iter().flatten()
}
