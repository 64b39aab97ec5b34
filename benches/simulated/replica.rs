//! One engine and its sidecar.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use toktach::engine::{Diagnosis, Phase, Verdict};
use toktach::metrics::{CounterId, Metrics, Settings};
use toktach::sim::{Engine, GpuTable, Job, Profile, StepTime};

use super::exchange::{Ask, Exchange};
use super::normal;
use super::trace::{Arrivals, Mix};

/// Real sidecars tick each second. Nothing here depends on that, and fewer ticks are faster.
const TICK: f64 = 5.0;
/// The time over which a healthy engine's speed drifts.
const WANDER_SECONDS: f64 = 1800.0;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Gpu {
    H100,
    H200,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub limits: Profile,
    pub timing: Arc<dyn StepTime>,
    /// The standard deviation of a healthy engine's speed.
    pub wander: f64,
}

impl Setup {
    /// With vLLM's usual limits, and the KV memory that the model leaves on that GPU.
    pub fn on(gpu: Gpu) -> Self {
        let (table, kv_tokens) = match gpu {
            Gpu::H100 => (
                include_str!("../../tests/data/gpu/h100_llama8b.csv"),
                420_000,
            ),
            Gpu::H200 => (
                include_str!("../../tests/data/gpu/h200_qwen32b.csv"),
                230_000,
            ),
        };
        let limits = Profile {
            max_batch: 256,
            max_queue: 256,
            kv_tokens,
            jitter: 0.03,
            ..Profile::default()
        };
        Self {
            limits,
            timing: Arc::new(GpuTable::read(table.as_bytes()).unwrap()),
            wander: 0.005,
        }
    }

    /// The requests a second that the engine finishes when it is never short of work.
    pub fn capacity(&self, mut arrivals: Arrivals<'_>, mix: &Mix) -> f64 {
        const REQUESTS: u32 = 3000;
        let mut engine = Engine::with_timing(self.limits, self.timing.clone(), 0);
        for _ in 0..REQUESTS {
            let (_, ask) = arrivals.next(1.0, mix);
            engine.submit_cached(job(&ask), ask.cached, ());
        }
        let mut seconds = 0.0;
        while let Some(length) = engine.begin_step() {
            seconds += length.as_secs_f64();
            engine.end_step(|(), _| true);
        }
        f64::from(REQUESTS) / seconds
    }
}

pub(super) fn job(ask: &Ask) -> Job {
    Job {
        prompt_tokens: ask.input,
        prefix: None,
        output_tokens: ask.output,
        draft_acceptance: ask.draft_acceptance,
    }
}

/// Times are in seconds from its start.
pub struct Replica {
    pub metrics: Arc<Metrics>,
    /// An exchange is taken out as it ends. One that bypasses the sidecar has none.
    pub engine: Engine<Option<Box<Exchange>>>,
    pub now: f64,
    /// How many times as long each phase takes, apart from the wander.
    pub slowdown: [f64; 2],
    /// The share of requests that the engine answers with 500.
    pub failing: f64,
    /// It takes requests and ends no step.
    pub frozen: bool,
    pub tokens: u64,
    start: Instant,
    step_ends: Option<f64>,
    next_tick: f64,
    wander: f64,
    drift: f64,
    rng: Rng,
}

impl Replica {
    pub fn new(setup: &Setup, seed: u64) -> Self {
        let (start, mut rng) = (Instant::now(), Rng::with_seed(seed));
        Self {
            metrics: Metrics::new(Settings::default(), start),
            engine: Engine::with_timing(setup.limits, setup.timing.clone(), rng.u64(..)),
            now: 0.0,
            slowdown: [1.0; 2],
            failing: 0.0,
            frozen: false,
            tokens: 0,
            start,
            step_ends: None,
            next_tick: TICK,
            wander: setup.wander,
            drift: setup.wander * normal(&mut rng),
            rng,
        }
    }

    pub fn instant(&self) -> Instant {
        self.start + Duration::from_secs_f64(self.now)
    }

    /// Lets requests arrive at this rate for so long.
    pub fn serve(&mut self, seconds: f64, rate: f64, arrivals: &mut Arrivals<'_>, mix: &Mix) {
        let end = self.now + seconds;
        while let Some((wait, ask)) = arrivals.within(end - self.now, rate, mix) {
            self.run_for(wait);
            self.arrive(ask);
        }
        self.run_for(end - self.now);
    }

    pub fn arrive(&mut self, ask: Ask) {
        let now = self.instant();
        let mut exchange =
            (!ask.bypasses).then(|| Box::new(Exchange::open(ask, &self.metrics, now)));
        let failed = (self.rng.f64() < self.failing).then_some(500);
        if let Some(status) = failed.or(self.engine.is_full().then_some(429)) {
            return exchange
                .into_iter()
                .for_each(|exchange| exchange.wire.refuse(status, now));
        }
        if let Some(exchange) = &mut exchange {
            exchange.accept(now);
        }
        self.engine.submit_cached(job(&ask), ask.cached, exchange);
        if self.step_ends.is_none() {
            self.begin_step();
        }
    }

    pub fn run_for(&mut self, seconds: f64) {
        let until = self.now + seconds.max(0.0);
        loop {
            let step_ends = self.step_ends.filter(|_| !self.frozen).unwrap_or(f64::MAX);
            self.now = step_ends.min(self.next_tick).min(until).max(self.now);
            if self.now >= step_ends {
                self.end_step();
            } else if self.now >= self.next_tick {
                self.tick();
            } else {
                return;
            }
        }
    }

    pub fn verdict(&self, phase: Phase) -> Verdict {
        self.metrics.monitor().verdict(phase)
    }

    pub fn diagnosis(&self) -> Diagnosis {
        self.metrics.diagnosis(self.instant())
    }

    /// The sum of the series that have all these label values.
    pub fn total(&self, id: CounterId, values: &[&str]) -> f64 {
        self.metrics.monitor().flush();
        let has =
            |labels: &[(&str, String)], value: &&str| labels.iter().any(|label| label.1 == *value);
        let series = self.metrics.counter(id).into_iter();
        let chosen = series.filter(|series| values.iter().all(|value| has(&series.labels, value)));
        chosen.map(|series| series.value).sum()
    }

    fn begin_step(&mut self) {
        let [decode, prefill] = self.slowdown.map(|factor| factor * (1.0 + self.drift));
        self.engine.set_slowdown_by_phase(decode, prefill);
        self.step_ends = self
            .engine
            .begin_step()
            .map(|length| self.now + length.as_secs_f64());
    }

    /// A server writes a step's events one after another, and a little late.
    fn end_step(&mut self) {
        let mut at = self.instant() + Duration::from_nanos(self.rng.u64(..300_000));
        self.engine.end_step(|slot, progress| {
            at += Duration::from_micros(10);
            self.tokens += u64::from(progress.new_tokens);
            if let Some(exchange) = slot {
                exchange.deliver(progress, at);
            }
            if let Some(exchange) = slot.take_if(|_| progress.finished) {
                exchange.finish(progress.cached_tokens, at);
            }
            true
        });
        self.begin_step();
    }

    fn tick(&mut self) {
        self.next_tick += TICK;
        let kept = (-TICK / WANDER_SECONDS).exp();
        self.drift =
            self.drift * kept + self.wander * (1.0 - kept * kept).sqrt() * normal(&mut self.rng);
        self.metrics.tick(self.instant());
    }
}
