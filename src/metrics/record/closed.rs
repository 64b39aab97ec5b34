//! One request after it has ended: the figures that move once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::engine::FollowedRequest;
use crate::engine::hang::Debt;
use crate::metrics::store::slots::Placement;
use crate::metrics::{CounterId, Finished, HistogramId, Metrics, TraceLink};
use crate::observe::{Api, Count, Outcome, RequestFigures, Skip};

/// A request that waits for its figures, which may come later and from another thread.
#[must_use = "a request is counted only when it is settled"]
pub struct ClosedRequest {
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) api: Api,
    pub(crate) placement: Placement,
    pub(crate) followed: FollowedRequest,
    pub(crate) debt: Debt,
    pub(crate) attributed: bool,
    pub(crate) caller: Option<Arc<str>>,
    pub(crate) trace: Option<TraceLink>,
    /// The mean number of inference requests that were open during its life, itself included.
    pub concurrency: f64,
    pub(crate) stalled: bool,
    pub(crate) at: Instant,
}

impl ClosedRequest {
    pub fn record(mut self, figures: &RequestFigures) {
        self.followed.count(figures);
        self.debt.count(figures);
        self.debt.end(figures.outcome, figures.status, self.at);
        self.count_tokens(figures);
        self.count_caller(figures.outcome, [figures.input, figures.output]);
        self.observe_samples(figures);
        let mut missed_target = false;
        for (objective, met) in self.metrics.slo().verdicts(figures) {
            missed_target |= !met;
            self.add(CounterId::SloRequests, &objective.labels(met), 1);
        }
        if let Some(mirror) = self.metrics.layout.mirror.get() {
            mirror.settled(&self.placement.model.label, figures);
        }
        self.metrics.remember(Finished {
            model: self.placement.model.label.clone(),
            caller: self.caller.clone(),
            at: self.at,
            concurrency: self.concurrency,
            figures: figures.clone(),
            missed_target,
            stalled: self.stalled,
        });
        self.count_request(figures.outcome, &figures.skips);
    }

    /// Counts a request that has no figures, and why.
    pub fn settle_unmeasured(self, outcome: Outcome, reason: Skip) {
        self.debt.end(outcome, None, self.at);
        self.count_caller(outcome, [None; 2]);
        self.count_request(outcome, &[reason]);
    }

    /// Comes last, so that whoever sees a request counted also sees its figures.
    fn count_request(&self, outcome: Outcome, skips: &[Skip]) {
        for reason in skips {
            self.add(CounterId::SkippedMeasurements, &[reason.into()], 1);
        }
        if let Some(reason) = self.placement.overflow {
            let key = [reason.into()];
            let overflows = self
                .metrics
                .process_counter(CounterId::LabelOverflows, &key);
            overflows.add(1);
        }
        self.placement.model.used.store(true, Relaxed);
        self.add(CounterId::Requests, &[self.api.into(), outcome.into()], 1);
    }

    fn count_caller(&self, outcome: Outcome, counts: [Option<Count>; 2]) {
        if self.attributed {
            let [input, output] = counts.map(|count| count.map_or(0, |count| count.tokens));
            let (model, accepted) = (&self.placement.model, outcome != Outcome::Rejected);
            let caller = self.caller.as_deref();
            let mut callers = self.metrics.callers.lock();
            callers.add(caller, accepted, model, [1, input, output], self.at);
        }
    }

    fn count_tokens(&self, figures: &RequestFigures) {
        for (id, count) in [
            (CounterId::InputTokens, figures.input),
            (CounterId::OutputTokens, figures.output),
        ] {
            if let Some(count) = count {
                self.add(id, &[count.source.into()], count.tokens);
            }
        }
        for (id, tokens) in [
            (CounterId::CachedInputTokens, figures.cached_input_tokens),
            (CounterId::ReasoningTokens, figures.reasoning_tokens),
        ] {
            if let Some(tokens) = tokens {
                self.add(id, &[], tokens);
            }
        }
    }

    fn observe_samples(&self, figures: &RequestFigures) {
        use HistogramId::*;

        let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
        for (id, value) in [
            (OutputSpeed, figures.output_speed),
            (EndToEndSpeed, figures.end_to_end_speed),
            (PromptSpeed, figures.prompt_speed),
            (AbandonedWait, seconds(figures.abandoned_wait)),
            (EngineOutputSpeed, figures.engine.output_speed),
            (EnginePromptSpeed, figures.engine.prompt_speed),
            (EngineLoad, seconds(figures.engine.load)),
            (TokenEstimateRatio, figures.estimate_ratio),
        ] {
            self.observe(id, &[], value);
        }
        // Quick failures and cut replies would distort the workload's shape.
        if figures.outcome != Outcome::Ok {
            return;
        }
        let operation = [self.api.operation().into()];
        let input = figures.input.map(|count| count.tokens as f64);
        let output = figures.output.map(|count| count.tokens as f64);
        self.observe(
            RequestDuration,
            &operation,
            seconds(figures.engines_duration()),
        );
        self.observe(RequestInputTokens, &operation, input);
        self.observe(RequestOutputTokens, &operation, output);
        if figures.output_events > 0 {
            let per_event = output.map(|tokens| tokens / figures.output_events as f64);
            self.observe(TokensPerEvent, &[], per_event);
        }
    }

    fn add(&self, id: CounterId, key: &[&'static str], amount: u64) {
        self.placement.model.table.counter(id, key).add(amount);
    }

    fn observe(&self, id: HistogramId, key: &[&'static str], value: Option<f64>) {
        if let Some(value) = value {
            let exemplar = self.trace.map(|trace| trace.exemplar(value, self.at));
            let histogram = self.placement.model.table.histogram(id, key);
            histogram.observe(value, exemplar);
        }
    }
}
