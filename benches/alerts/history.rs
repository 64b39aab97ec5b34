//! The histories: what each replica is asked to do, minute by minute.

use std::f64::consts::TAU;

use fastrand::Rng;
use toktach::sim::{Profile, Workload};

pub const HOUR: usize = 60;

/// What the alerts must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// None of the three speed alerts fires.
    Harmless,
    /// The regression alert fires within 30 minutes and still fires after 12 hours.
    Regression,
    /// This alert fires within 30 minutes, and the regression alert does not.
    Outlier(&'static str),
    /// No verdict: these find where the method ends.
    Probe,
}

/// One minute of one replica.
#[derive(Clone, Copy, Debug)]
pub struct Minute {
    /// Arrivals, as a multiple of a replica's at the daily peak.
    pub load: f64,
    pub workload: Workload,
    pub slowdown: f64,
    /// Whether the replica exists.
    pub up: bool,
}

/// Edits a replica's ordinary minute, given the minutes since the change: negative before it.
type Script = fn(&mut Minute, i64);

pub struct Replica {
    pub pool: &'static str,
    pub revision: &'static str,
    pub script: Script,
}

pub struct Scenario {
    pub name: &'static str,
    pub kind: Kind,
    /// Minutes from the first install to the change, and from there to the end.
    pub before: usize,
    pub after: usize,
    pub replicas: Vec<Replica>,
}

impl Scenario {
    fn span(self, before: usize, after: usize) -> Self {
        Self {
            before,
            after,
            ..self
        }
    }

    fn and(
        mut self,
        count: usize,
        pool: &'static str,
        revision: &'static str,
        script: Script,
    ) -> Self {
        self.replicas.extend((0..count).map(|_| Replica {
            pool,
            revision,
            script,
        }));
        self
    }
}

fn scenario(kind: Kind, name: &'static str, script: Script) -> Scenario {
    let after = match kind {
        Kind::Harmless => 2 * HOUR,
        Kind::Regression => 12 * HOUR + 30,
        Kind::Outlier(_) | Kind::Probe => 40,
    };
    let replicas = Vec::new();
    Scenario {
        name,
        kind,
        before: 6 * HOUR,
        after,
        replicas,
    }
    .and(1, "a", "1", script)
}

impl Minute {
    /// From the change on, the engine loses this much of its speed.
    fn lose(&mut self, share: f64, since: i64) {
        self.slowdown /= step(since, 1.0, 1.0 - share);
    }
}

fn step(since: i64, before: f64, after: f64) -> f64 {
    if since < 0 { before } else { after }
}

fn during(since: i64, minutes: i64, factor: f64) -> f64 {
    if (0..minutes).contains(&since) {
        factor
    } else {
        1.0
    }
}

#[rustfmt::skip]
pub fn scenarios() -> Vec<Scenario> {
    let harmless = |name, script| scenario(Kind::Harmless, name, script);
    let regression = |name, script| scenario(Kind::Regression, name, script);
    let probe = |name, script| scenario(Kind::Probe, name, script);
    let canary = |name, script| scenario(Kind::Outlier("ToktachSlowRevision"), name, script);
    let replica = |name, script| scenario(Kind::Outlier("ToktachSlowReplica"), name, script);
    let steady: Script = |_, _| {};
    // A canary beside two replicas takes a twentieth of what the two had.
    let beside_canary: Script = |m, t| m.load *= step(t, 1.0, 0.95);
    let on_slow_hardware: Script = |m, t| { m.slowdown *= 1.6; m.load *= 0.6; m.up = t >= 0 };
    vec![
        harmless("daily load swings", steady).span(2 * HOUR, 26 * HOUR),
        harmless("tenfold spike", |m, t| m.load *= during(t, 60, 10.0)),
        harmless("prompts 4x longer", |m, t| m.workload.prompt_tokens *= step(t, 1.0, 4.0)),
        harmless("answers 3x longer", |m, t| m.workload.answer_tokens *= step(t, 1.0, 3.0)),
        harmless("non-streamed surge", |m, t| {
            m.load *= step(t, 1.0, 2.0);
            m.workload.streamed = step(t, 0.9, 0.3);
        }),
        harmless("prefix cache collapse", |m, t| {
            m.workload.prompt_tokens *= 2.0;
            m.workload.shared_prefix = step(t, 0.95, 0.0);
        }),
        harmless("shift of language", |m, t| m.workload.chinese = step(t, 1.0, 0.0))
            .span(2 * HOUR, HOUR),
        harmless("shift of language, with no usage in streams", |m, t| {
            m.workload.chinese = step(t, 1.0, 0.0);
            m.workload.with_usage = 0.0;
        }).span(2 * HOUR, HOUR),
        harmless("slower pool grows", |m, t| m.load *= step(t, 1.0, 0.3))
            .and(1, "b", "1", |m, _| { m.slowdown *= 1.6; m.load *= 0.1 })
            .and(2, "b", "1", on_slow_hardware),
        harmless("idle nights", |m, t| m.load *= during(t, 9 * 60, 0.0) * during(t - 9 * 60, 120, 0.03))
            .span(4 * HOUR, 14 * HOUR),
        harmless("healthy rollout", |m, t| m.up = t < 10)
            .and(1, "a", "1", |m, t| m.up = t < 30)
            .and(1, "a", "2", |m, t| m.up = t >= 10)
            .and(1, "a", "2", |m, t| m.up = t >= 30)
            .span(3 * HOUR, 2 * HOUR),
        harmless("three-minute blip", |m, t| m.slowdown *= during(t, 3, 4.0)),

        regression("20% slower", |m, t| m.lose(0.2, t)),
        regression("20% slower, two hours after install", |m, t| m.lose(0.2, t)).span(2 * HOUR, 12 * HOUR + 30),
        regression("20% slower, by a rollout", |m, t| m.up = t < 0)
            .and(1, "a", "2", |m, t| { m.lose(0.2, t); m.up = t >= 0 }),
        regression("20% slower, load up by half", |m, t| { m.lose(0.2, t); m.load *= step(t, 1.0, 1.5) }),
        regression("20% slower, load halves", |m, t| { m.lose(0.2, t); m.load *= step(t, 1.0, 0.5) }),
        regression("20% slower, prompts 1.5x longer", |m, t| {
            m.lose(0.2, t);
            m.workload.prompt_tokens *= step(t, 1.0, 1.5);
        }),
        regression("20% slower, half stop streaming", |m, t| {
            m.lose(0.2, t);
            m.workload.streamed = step(t, 0.9, 0.45);
        }),

        canary("canary 20% slower, with 5% of traffic", beside_canary)
            .and(1, "a", "1", beside_canary)
            .and(1, "a", "2", |m, t| { m.lose(0.2, t); m.load *= 0.1; m.up = t >= 0 })
            .span(16 * HOUR, 40),
        canary("canary 20% slower, one of twenty replicas", |m, t| { m.load *= 0.5; m.up = t < 0 })
            .and(19, "a", "1", |m, _| m.load *= 0.5)
            .and(1, "a", "2", |m, t| { m.lose(0.2, t); m.load *= 0.5; m.up = t >= 0 })
            .span(HOUR, 30),
        replica("one of four replicas 20% slower", |m, t| m.lose(0.2, t))
            .and(3, "a", "1", steady)
            .span(2 * HOUR, 40),

        probe("5% slower", |m, t| m.lose(0.05, t)).span(2 * HOUR, 40),
        probe("10% slower", |m, t| m.lose(0.10, t)).span(2 * HOUR, 40),
        probe("12.5% slower", |m, t| m.lose(0.125, t)).span(2 * HOUR, 40),
        probe("15% slower", |m, t| m.lose(0.15, t)).span(2 * HOUR, 40),
        probe("20% slower, load up tenfold", |m, t| { m.lose(0.2, t); m.load *= step(t, 1.0, 10.0) }),
    ]
}

/// A kind of engine. All are slow, to keep the evaluation short; fewer gaps only add noise.
#[derive(Clone, Copy, Debug)]
pub struct Class {
    pub max_batch: usize,
    /// The mean batch at the daily peak.
    peak_batch: f64,
    per_step: f64,
}

#[rustfmt::skip]
pub const CLASSES: [Class; 3] = [
    Class { max_batch: 4, peak_batch: 2.5, per_step: 0.05 },
    Class { max_batch: 32, peak_batch: 10.0, per_step: 0.1 },
    Class { max_batch: 128, peak_batch: 40.0, per_step: 0.2 },
];

/// A scenario on one engine, with one draw of its costs and traffic.
pub struct History<'a> {
    pub scenario: &'a Scenario,
    pub class: Class,
    pub seed: u64,
    pub profile: Profile,
    /// Requests per second at a `load` of 1.
    pub peak_rate: f64,
    ordinary: Vec<Minute>,
}

impl<'a> History<'a> {
    pub fn new(scenario: &'a Scenario, class: Class, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut between = |low: f64, high: f64| low + (high - low) * rng.f64();
        let workload = Workload {
            prompt_tokens: between(500.0, 1500.0),
            answer_tokens: between(150.0, 300.0),
            ..Workload::default()
        };
        // The traffic's lengths have long tails, so their means are above the typical values.
        let (prompt, answer) = (workload.prompt_tokens * 1.3, workload.answer_tokens * 1.2);
        // At the peak, each of these costs is so many times that of reading the weights.
        let (sequences, contexts, prefill) =
            (between(0.2, 0.6), between(0.2, 0.6), between(0.1, 0.3));
        let per_peak_sequence = class.per_step / class.peak_batch;
        let profile = Profile {
            per_step: class.per_step,
            per_sequence: per_peak_sequence * sequences,
            per_context_token: per_peak_sequence * contexts / (prompt + answer / 2.0),
            per_prompt_token: per_peak_sequence * prefill * answer / (prompt * 0.65),
            prefill_chunk: if between(0.0, 1.0) < 0.5 { 512 } else { 2048 },
            max_batch: class.max_batch,
            max_queue: class.max_batch * 2,
            kv_tokens: u64::MAX,
            jitter: 0.1,
        };
        let peak_step = class.per_step * (1.0 + sequences + contexts + prefill);

        // Load follows the sun, from 15% of the peak at night, and the change comes within four
        // hours of the peak.
        let peak_minute = scenario.before as f64 + between(-4.0, 4.0) * HOUR as f64;
        let mut bursts = wander(0.2, 10.0);
        let ordinary = (0..scenario.before + scenario.after)
            .map(|minute| {
                let angle = TAU * (minute as f64 - peak_minute) / (24 * HOUR) as f64;
                let load = (0.575 + 0.425 * angle.cos()) * bursts(&mut rng);
                Minute {
                    load,
                    workload,
                    slowdown: 1.0,
                    up: true,
                }
            })
            .collect();
        let peak_rate = class.peak_batch / (answer * peak_step);
        Self {
            scenario,
            class,
            seed,
            profile,
            peak_rate,
            ordinary,
        }
    }

    pub fn minutes(&self, replica: &Replica, rng: &mut Rng) -> Vec<Minute> {
        // Even a healthy engine's speed wanders a little.
        let mut weather = wander(0.015, 30.0);
        let since_change = -(self.scenario.before as i64)..;
        let edit = |(mut minute, since): (Minute, i64)| {
            minute.slowdown = weather(rng);
            (replica.script)(&mut minute, since);
            minute
        };
        self.ordinary
            .iter()
            .copied()
            .zip(since_change)
            .map(edit)
            .collect()
    }
}

/// A factor that drifts around 1. It has this standard deviation, and forgets itself in about this
/// many minutes.
fn wander(spread: f64, minutes: f64) -> impl FnMut(&mut Rng) -> f64 {
    let (memory, mut logarithm) = ((-1.0 / minutes).exp(), 0.0);
    move |rng| {
        let unit_noise = (rng.f64() - 0.5) * 12_f64.sqrt();
        let kick = spread * (1.0 - memory.powi(2)).sqrt() * unit_noise;
        logarithm = logarithm * memory + kick;
        logarithm.exp()
    }
}
