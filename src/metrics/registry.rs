//! The process's metrics: what recordings write to, and what exporters read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, RwLock};
use strum::VariantArray;

use super::store::callers::{CALLER_COUNTERS, Callers};
use super::store::model::Model;
use super::store::process;
use super::store::recent::Recent;
use super::store::series::{Layout, Table};
use super::store::slots::{Overflow, Slots};
use super::store::streams::Streams;
use super::{
    Activity, Counter, CounterId, Deployment, Distribution, Finished, GaugeId, HistogramId, Mirror,
    Numbered, Ongoing, Phase, Policy, Series, Settings, SloTargets,
};
use crate::engine::capacity::{self, Limits, Outlook, Targets, Unknown};
use crate::engine::hang::{Hang, Watchdog};
use crate::engine::{self, Cause, Circumstances, Diagnosis, Hardware, Monitor, Verdict};

/// A tick this soon after the last, as when a timer catches up, would sample mostly noise.
const SHORTEST_TICK: Duration = Duration::from_millis(500);

pub struct Metrics {
    pub(super) slots: Mutex<Slots>,
    pub(super) callers: Mutex<Callers>,
    pub(super) streams: Streams,
    monitor: Arc<Monitor>,
    watchdog: Arc<Watchdog>,
    pub(super) layout: Arc<Layout>,
    process_wide: Table,
    slo: RwLock<SloTargets>,
    pub deployment: Deployment,
    limits: Limits,
    gpu_hour_price: Option<f64>,
    outlook: Mutex<Outlook>,
    pub max_models: usize,
    measuring: AtomicBool,
    reload_succeeded: AtomicBool,
    loaded_at: Mutex<Option<SystemTime>>,
    last_tick: Mutex<Instant>,
    recent: Mutex<Recent>,
}

impl Metrics {
    pub fn new(settings: Settings, now: Instant) -> Arc<Self> {
        let layout = Arc::new(Layout::new(&settings.buckets));
        let process_wide = Table::new(None, layout.clone());
        for reason in Overflow::VARIANTS {
            process_wide.counter(CounterId::LabelOverflows, &[reason.into()]);
        }
        let evictions = process_wide.counter(CounterId::LabelEvictions, &[]);
        let mut slots = Slots::new(settings.max_models, layout.clone(), evictions);
        slots.apply(&settings.policy, now);
        Arc::new(Self {
            slots: Mutex::new(slots),
            callers: Mutex::new(Callers::new(now)),
            streams: Streams::new(&settings, now),
            watchdog: Watchdog::new(settings.hung_after, now),
            monitor: Monitor::new(settings.judge_window, now),
            layout,
            process_wide,
            slo: RwLock::new(settings.policy.slo),
            deployment: settings.deployment,
            limits: settings.limits,
            gpu_hour_price: settings.gpu_hour_price,
            outlook: Mutex::new(Outlook::unknown(Unknown::TooLittleTraffic)),
            max_models: settings.max_models,
            measuring: AtomicBool::new(true),
            reload_succeeded: AtomicBool::new(true),
            loaded_at: Mutex::new(None),
            last_tick: Mutex::new(now),
            recent: Mutex::default(),
        })
    }

    /// To be called once a second.
    pub fn tick(&self, now: Instant) {
        let mut last_tick = self.last_tick.lock();
        let elapsed = now.saturating_duration_since(*last_tick);
        if elapsed < SHORTEST_TICK {
            return;
        }
        *last_tick = now;
        for (model, activity) in self.activity_by_model(now) {
            let total = model.streamed_tokens.get();
            let tokens = total.wrapping_sub(model.tokens_at_tick.swap(total, Relaxed));
            if tokens > 0 || activity.awaiting_output {
                let aggregate = model.table.histogram(HistogramId::AggregateSpeed, &[]);
                aggregate.observe(tokens as f64 / elapsed.as_secs_f64(), None);
            }
        }
        self.slots.lock().sweep(now);
        self.monitor.tick(now, self.circumstances(now));
    }

    /// Slow: not for a thread that carries traffic. The operator's limits beat those `shown`.
    pub fn estimate_capacity(&self, shown: Limits, now: Instant) -> Outlook {
        let slo = self.slo();
        let targets = Targets {
            first_token_seconds: slo.time_to_first_token.as_secs_f64(),
            output_speed: slo.output_speed,
        };
        let outlook = capacity::estimate(&self.monitor.recent(now), self.limits.or(shown), targets);
        *self.outlook.lock() = outlook;
        outlook
    }

    pub fn reload(&self, policy: &Policy, now: Instant) {
        self.slots.lock().apply(policy, now);
        *self.slo.write() = policy.slo;
    }

    /// At start-up and after each successful reload.
    pub fn config_loaded(&self, at: SystemTime) {
        self.reload_succeeded.store(true, Relaxed);
        *self.loaded_at.lock() = Some(at);
    }

    pub fn config_refused(&self) {
        self.reload_succeeded.store(false, Relaxed);
    }

    /// Only reports the switch. Whoever turns it off stops asking for recordings.
    pub fn set_measuring(&self, on: bool) {
        self.measuring.store(on, Relaxed);
    }

    /// The handle of a process-wide series, which exists from now on.
    pub fn process_counter(&self, id: CounterId, label_values: &[&'static str]) -> Counter {
        self.process_wide.counter(id, label_values)
    }

    /// Only the first call has any effect.
    pub fn mirror_to(&self, mirror: impl Mirror + 'static) {
        self.layout.mirror.get_or_init(|| Box::new(mirror));
    }

    pub(super) fn remember(&self, finished: Finished) {
        let finished = Arc::new(finished);
        self.recent.lock().push(finished);
    }
}

/// Reading. No lock that a request needs is held for longer than one copy takes.
impl Metrics {
    pub fn counter(&self, id: CounterId) -> Vec<Series<f64>> {
        if id == CounterId::ProcessCpu {
            return unlabelled(process::cpu_seconds());
        }
        if let Some(position) = CALLER_COUNTERS.iter().position(|&own| own == id) {
            return self.callers.lock().read(position);
        }
        if !id.definition().is_per_model() {
            return self.process_wide.read_counter(id).collect();
        }
        // Only the first of a pair, so that the second is of the same steps.
        if matches!(id, CounterId::DecodeTokens) {
            self.monitor.flush();
        }
        let models = self.models();
        let series = models.iter().flat_map(|model| model.table.read_counter(id));
        series.collect()
    }

    pub fn histogram(&self, id: HistogramId) -> Vec<Series<Distribution>> {
        let models = self.models();
        let tables = models.iter().map(|model| &model.table);
        tables.flat_map(|table| table.read_histogram(id)).collect()
    }

    pub fn gauge(&self, id: GaugeId, now: Instant) -> Vec<Series<f64>> {
        let series = |labels: &[&str], value| Series::new(id.definition(), labels.to_vec(), value);
        let by_phase = |counts: fn(&Activity) -> [u64; 2]| {
            let mut all = Vec::new();
            for (label, activity) in self.activity(now) {
                for (phase, count) in Phase::VARIANTS.iter().zip(counts(&activity)) {
                    all.push(series(&[&label, phase.into()], count as f64));
                }
            }
            all
        };
        let by_step_phase = |figure: fn(Verdict) -> Option<f64>| {
            let of = |phase: &engine::Phase| {
                Some(series(
                    &[phase.into()],
                    figure(self.monitor.verdict(*phase))?,
                ))
            };
            engine::Phase::VARIANTS.iter().filter_map(of).collect()
        };
        let flag = |on: &AtomicBool| Some(f64::from(on.load(Relaxed)));
        unlabelled(match id {
            GaugeId::InFlight => return by_phase(|activity| activity.in_flight),
            GaugeId::Stalled => return by_phase(|activity| activity.stalled),
            GaugeId::LongestSilence => {
                let all = self.activity(now).into_iter();
                return all
                    .map(|(label, open)| series(&[&label], open.longest_silence.as_secs_f64()))
                    .collect();
            }
            GaugeId::StepIndex => return by_step_phase(|verdict| verdict.index),
            GaugeId::StepThreshold => return by_step_phase(|verdict| Some(verdict.threshold)),
            GaugeId::Diagnosis => {
                let found = self.diagnosis(now).cause;
                let each = |cause: &Cause| series(&[cause.into()], f64::from(*cause == found));
                return Cause::VARIANTS.iter().map(each).collect();
            }
            GaugeId::Capacity
            | GaugeId::CapacityRange
            | GaugeId::CapacityLimit
            | GaugeId::CapacityUnknown
            | GaugeId::Utilization
            | GaugeId::GpuTime
            | GaugeId::TokenCost
            | GaugeId::TokensPerGpu => {
                let (gpus, cost) = (self.deployment.gpus, self.cost_per_hour());
                return super::store::capacity::gauge(id, &self.outlook(now), gpus, cost);
            }
            GaugeId::BatchLimit => self.monitor.batch_limit().map(f64::from),
            GaugeId::HourlyCost => self.cost_per_hour(),
            GaugeId::ProfileLearned => Some(self.monitor.learned_seconds()),
            GaugeId::BuildInfo => return vec![series(&[env!("CARGO_PKG_VERSION")], 1.0)],
            GaugeId::DeploymentInfo => {
                let facts = &self.deployment;
                let facts = [&facts.engine, &facts.hardware, &facts.precision];
                let labels = facts.map(|fact| fact.as_deref().unwrap_or_default());
                return vec![series(&labels, 1.0)];
            }
            GaugeId::EngineSilence => Some(self.watchdog.silence(now).as_secs_f64()),
            GaugeId::EngineHung => Some(f64::from(self.hang(now).is_some())),
            GaugeId::Gpus => self.deployment.gpus.map(f64::from),
            GaugeId::OutputSpeedTarget => Some(self.slo().output_speed),
            GaugeId::FirstTokenTarget => Some(self.slo().time_to_first_token.as_secs_f64()),
            GaugeId::MeasurementEnabled => flag(&self.measuring),
            GaugeId::ReloadSuccessful => flag(&self.reload_succeeded),
            GaugeId::ReloadTime => (*self.loaded_at.lock())
                .and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok())
                .map(|since_epoch| since_epoch.as_secs_f64()),
            GaugeId::ProcessResidentMemory => process::resident_bytes(),
            GaugeId::ProcessVirtualMemory => process::virtual_bytes(),
            GaugeId::ProcessOpenFds => process::open_fds(),
            GaugeId::ProcessMaxFds => process::max_fds(),
            GaugeId::ProcessThreads => process::threads(),
            GaugeId::ProcessStartTime => process::start_time(),
        })
    }

    /// Whether the engine is hung, and since when. Every verdict of a hang comes from here.
    pub fn hang(&self, now: Instant) -> Option<Hang> {
        // Unmeasured traffic could not end a silence.
        self.is_measuring().then(|| self.watchdog.hang(now))?
    }

    /// Why the engine is as fast as it is. Every diagnosis comes from here.
    pub fn diagnosis(&self, now: Instant) -> Diagnosis {
        self.monitor.diagnosis(now, self.circumstances(now))
    }

    fn circumstances(&self, now: Instant) -> Circumstances {
        Circumstances {
            hang: self.hang(now),
            long_silence: (self.watchdog.long_silence(now)).filter(|_| self.is_measuring()),
            first_token_target: self.slo().time_to_first_token,
        }
    }

    /// The last estimate of capacity, beside the present rate. Every such figure comes from here.
    pub fn outlook(&self, now: Instant) -> Outlook {
        let mut outlook = *self.outlook.lock();
        outlook.requests_per_second = self.monitor.requests_per_second(now);
        if self.hang(now).is_some() {
            outlook.capacity = Err(Unknown::Hung);
        }
        // Unmeasured traffic would pass for an idle engine.
        match self.is_measuring() {
            true => outlook,
            false => Outlook::unknown(Unknown::TooLittleTraffic),
        }
    }

    /// Of all the engine's GPUs.
    pub fn cost_per_hour(&self) -> Option<f64> {
        Some(self.gpu_hour_price? * f64::from(self.deployment.gpus?))
    }

    pub fn profile_json(&self) -> String {
        self.monitor.profile().to_json(&self.hardware())
    }

    pub fn hardware(&self) -> Hardware {
        Hardware {
            hardware: self.deployment.hardware.clone(),
            gpus: self.deployment.gpus,
        }
    }

    pub fn monitor(&self) -> &Arc<Monitor> {
        &self.monitor
    }

    pub fn watchdog(&self) -> &Arc<Watchdog> {
        &self.watchdog
    }

    /// Every model label with its open requests.
    pub fn activity(&self, now: Instant) -> Vec<(Arc<str>, Activity)> {
        let all = self.activity_by_model(now).into_iter();
        all.map(|(model, activity)| (model.label.clone(), activity))
            .collect()
    }

    /// The settled requests that are still kept and come after this number, the latest first.
    pub fn recent_requests(&self, after: u64) -> Vec<Numbered> {
        self.recent.lock().after(after)
    }

    /// Every open request, in no order.
    pub fn open_requests(&self, now: Instant) -> Vec<Ongoing> {
        self.streams.list(now)
    }

    /// The classic bounds in force, without infinity.
    pub fn bounds(&self, id: HistogramId) -> &[f64] {
        self.layout.bounds(id)
    }

    pub fn slo(&self) -> SloTargets {
        *self.slo.read()
    }

    pub fn is_measuring(&self) -> bool {
        self.measuring.load(Relaxed)
    }

    fn models(&self) -> Vec<Arc<Model>> {
        self.slots.lock().models()
    }

    fn activity_by_model(&self, now: Instant) -> Vec<(Arc<Model>, Activity)> {
        let by_label = self.streams.activity(now);
        let with_activity = |model: Arc<Model>| {
            let activity = by_label.get(&model.label).copied().unwrap_or_default();
            (model, activity)
        };
        self.models().into_iter().map(with_activity).collect()
    }
}

fn unlabelled(value: Option<f64>) -> Vec<Series<f64>> {
    let labels = Vec::new();
    value.map_or_else(Vec::new, |value| vec![Series { labels, value }])
}
