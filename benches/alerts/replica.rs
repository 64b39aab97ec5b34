//! One simulated engine behind the real observer and recorder, on virtual time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use toktach::metrics::{CounterId, GaugeId, HistogramId, Metrics, Settings};
use toktach::observe::Ending;
use toktach::sim::{Ask, Dialect, Engine, MODELS, Reply, poisson_wait};

use crate::history::{History, Minute};
use crate::simulated::Measured;

const MINUTE: Duration = Duration::from_secs(60);

/// What was scraped at the end of each minute.
#[derive(Default)]
pub struct Scrapes {
    /// By name and cell labels: the first minute, and the values from then on.
    pub counters: BTreeMap<(&'static str, String), (usize, Vec<f64>)>,
    /// By minute: each bucket of per-request speed, as its upper bound and its count so far.
    pub speeds: BTreeMap<usize, Vec<(f64, u64)>>,
    pub tokens: u64,
}

struct Replica {
    metrics: Arc<Metrics>,
    /// An exchange is taken out as it ends.
    engine: Engine<Option<(Reply, Measured)>>,
    step_ends: Option<Instant>,
    rng: Rng,
    bytes: String,
    tokens: u64,
}

pub fn run(history: &History, minutes: &[Minute], rng: &mut Rng) -> Scrapes {
    let start = Instant::now();
    let mut replica = Replica {
        metrics: Metrics::new(Settings::default(), start),
        engine: Engine::new(history.profile, rng.u64(..)),
        step_ends: None,
        rng: rng.fork(),
        bytes: String::new(),
        tokens: 0,
    };
    let mut scrapes = Scrapes::default();
    for (index, minute) in minutes.iter().enumerate().filter(|(_, minute)| minute.up) {
        let mut now = start + MINUTE * index as u32;
        let end = now + MINUTE;
        let rate = history.peak_rate * minute.load;
        replica.engine.set_slowdown(minute.slowdown);
        loop {
            now += poisson_wait(rate, rng);
            if now >= end {
                break;
            }
            replica.run_until(now);
            replica.arrive(minute, now);
        }
        replica.run_until(end);
        scrapes.add(index, &replica.metrics, end);
    }
    scrapes.tokens = replica.tokens;
    scrapes
}

impl Replica {
    fn run_until(&mut self, until: Instant) {
        while let Some(now) = self.step_ends.filter(|&end| end <= until) {
            self.engine.end_step(|slot, progress| {
                self.tokens += u64::from(progress.new_tokens);
                if let Some((reply, wire)) = slot {
                    self.bytes.clear();
                    reply.write(progress, &mut self.bytes);
                    if progress.finished && !reply.streamed() {
                        wire.head(200, reply.content_type(), now);
                    }
                    if !self.bytes.is_empty() {
                        wire.body(&self.bytes, now);
                    }
                }
                if let Some((_, wire)) = slot.take_if(|_| progress.finished) {
                    wire.end(Ending::Complete, now);
                }
                true
            });
            self.step_ends = self.engine.begin_step().map(|length| now + length);
        }
    }

    fn arrive(&mut self, minute: &Minute, now: Instant) {
        let dialect = Dialect::OpenaiChat;
        let call = minute.workload.draw(dialect, MODELS[0], &mut self.rng);
        let ask = Ask::parse(dialect, call.body.as_bytes()).expect("a valid request");
        let job = ask.job;
        let reply = Reply::new(ask, self.rng.u64(..), Duration::ZERO);
        let mut wire = Measured::open(&[&call.body], &self.metrics, now);
        if self.engine.is_full() {
            return wire.refuse(429, now);
        }
        if reply.streamed() {
            wire.head(200, reply.content_type(), now);
            self.bytes.clear();
            reply.open(&mut self.bytes);
            wire.body(&self.bytes, now);
        }
        self.engine.submit(job, Some((reply, wire)));
        if self.step_ends.is_none() {
            self.step_ends = self.engine.begin_step().map(|length| now + length);
        }
    }
}

impl Scrapes {
    fn add(&mut self, minute: usize, metrics: &Metrics, now: Instant) {
        let counters = [CounterId::DecodeTokens, CounterId::DecodeSeconds];
        let counters = counters.map(|id| (id.definition().name, metrics.counter(id)));
        // The rules tell an idle engine from a saturated one by its open streams.
        let open = GaugeId::InFlight;
        let open = (open.definition().name, metrics.gauge(open, now));
        for (name, all) in counters.into_iter().chain([open]) {
            for series in all {
                let labels = series
                    .labels
                    .iter()
                    .map(|(key, value)| format!("{key}={value:?}"));
                let key = (name, labels.collect::<Vec<_>>().join(","));
                let (_, values) = self.counters.entry(key).or_insert((minute, Vec::new()));
                values.push(series.value);
            }
        }
        if let Some(series) = metrics.histogram(HistogramId::OutputSpeed).pop() {
            self.speeds.insert(minute, series.value.classic().collect());
        }
    }
}
