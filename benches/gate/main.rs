//! Does the gate pass healthy canaries, and stop those that are hung, slower or queueing?
//!
//! `cargo bench --bench gate -- [TRACE...]` plays rollouts on the simulated engine with measured GPU
//! timings, through the real observer, on virtual time. See `docs/deployment.md`.

mod fleet;
mod rollouts;
#[path = "../simulated/mod.rs"]
mod simulated;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use fastrand::Rng;
use parking_lot::Mutex;
use toktach::tools::gate::{Judgement, Verdict};

use fleet::{Canary, Fleet};
use rollouts::Rollout;
use simulated::{Gpu, Mix, Setup, Trace};

/// Stable replicas, and the share of the traffic that the one canary gets.
const LAYOUTS: [(u32, f64); 4] = [(1, 0.5), (19, 0.05), (4, 0.05), (1, 0.05)];
/// The least share of a stable replica's capacity that it runs at, and how much more it may.
const LOAD: (f64, f64) = (0.3, 0.4);
/// A canary that would get fewer requests than this is given more stable replicas' traffic.
const FEWEST_REQUESTS: f64 = 40.0;

#[derive(Parser)]
struct Arguments {
    /// CSV files with the columns seconds,input_tokens,output_tokens,cached_tokens. The default is a made-up one.
    traces: Vec<PathBuf>,
    #[arg(long, value_delimiter = ',', default_value = "h100,h200")]
    gpu: Vec<Gpu>,
    /// Five to a fleet: two healthy, one hung, one 10% slower and one with a cut batch limit.
    #[arg(long, default_value_t = 200)]
    rollouts: usize,
    #[arg(long, default_value_t = 10.0)]
    minutes: f64,
    /// The method was tuned on seeds up to 200.
    #[arg(long, default_value_t = 201)]
    seed: u64,
    #[arg(long, default_value_t = 2)]
    jobs: usize,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Passes, inconclusive verdicts and regressions, by kind of canary and then by layout.
#[derive(Default)]
struct VerdictCounts(BTreeMap<(&'static str, String), [u32; 3]>);

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let traces = Trace::read_all(&arguments.traces)?;
    let mut cases = Vec::new();
    for trace in &traces {
        for &gpu in &arguments.gpu {
            let setup = Setup::on(gpu);
            let capacity = setup.capacity(trace.arrivals(0), &Mix::default());
            cases.push((trace, gpu, setup, capacity));
        }
    }

    let counts = Mutex::new(<[VerdictCounts; 2]>::default());
    let fleets = 0..arguments.rollouts.div_ceil(5);
    simulated::in_parallel(arguments.jobs, fleets, |number| {
        let (trace, gpu, setup, capacity) = &cases[number % cases.len()];
        let (stable_replicas, canary_share) = LAYOUTS[number / cases.len() % LAYOUTS.len()];
        let mut rng = Rng::with_seed(arguments.seed + number as u64);
        let mut fleet = Fleet {
            trace,
            setup,
            stable_replicas,
            stable_rate: capacity * (LOAD.0 + LOAD.1 * rng.f64()),
            canary_share,
            seconds: 60.0 * arguments.minutes,
            seed: rng.u64(..),
        };
        while fleet.rate() * canary_share * fleet.seconds < FEWEST_REQUESTS {
            fleet.stable_replicas += 1;
        }
        let layout = match fleet.stable_replicas {
            1 if canary_share == 0.5 => "half",
            1 => "a twentieth, beside 1 replica",
            19 => "a twentieth, beside 19",
            _ => "a twentieth, beside a few",
        };
        for Rollout {
            canary,
            live,
            from_logs,
        } in rollouts::stage(&fleet)
        {
            let [of_sidecars, of_logs] = &mut *counts.lock();
            let name = format!("{}, {gpu:?}, {layout}", trace.name);
            of_sidecars.add(canary, layout, &live, &name);
            of_logs.add(canary, layout, &from_logs, &format!("{name}, from logs"));
        }
    });

    let [of_sidecars, of_logs] = counts.into_inner();
    of_logs.print("From logs");
    of_sidecars.print("From sidecars");
    let [passed, unclear, failed] = of_sidecars.sum(|kind| kind == "healthy");
    let healthy = passed + unclear + failed;
    ensure!(
        100 * passed >= 95 * healthy,
        "too few healthy canaries passed"
    );
    ensure!(100 * failed <= healthy, "too many healthy canaries failed");
    ensure!(
        of_sidecars.sum(|kind| kind != "healthy")[0] == 0,
        "a faulty canary passed"
    );
    Ok(())
}

impl VerdictCounts {
    /// Prints the judgement if it is a miss.
    fn add(&mut self, canary: Canary, layout: &str, judgement: &Judgement, name: &str) {
        let kind = match canary {
            Canary::Healthy => "healthy",
            Canary::Hung(_) => "hung",
            Canary::Slower => "10% slower",
            Canary::BatchLimit(_) => "batch limit cut",
        };
        self.0.entry((kind, layout.into())).or_default()[judgement.verdict as usize] += 1;
        if (judgement.verdict == Verdict::Pass) != (canary == Canary::Healthy) {
            println!("{name}, {canary:?}:\n{judgement}");
        }
    }

    fn sum(&self, is_chosen: impl Fn(&str) -> bool) -> [u32; 3] {
        let chosen = || self.0.iter().filter(|((kind, _), _)| is_chosen(kind));
        [0, 1, 2].map(|verdict| chosen().map(|(_, counts)| counts[verdict]).sum())
    }

    fn print(&self, title: &str) {
        println!("\n{title:48} pass  inconclusive  regression");
        for ((kind, layout), [passed, unclear, failed]) in &self.0 {
            println!("{kind:16} {layout:31} {passed:4}  {unclear:12}  {failed:10}");
        }
    }
}
