//! Is the capacity that the sidecar states the true one?
//!
//! `cargo bench --bench capacity -- [TRACE...]` plays ten minutes of traffic on the simulated engine
//! with measured GPU timings, through the real observer, on virtual time. See `docs/capacity.md`.

mod pool;
#[path = "../simulated/mod.rs"]
mod simulated;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use toktach::engine::capacity::{Capacity, Limits};
use toktach::metrics::{Policy, SloTargets};

use simulated::{Arrivals, Ask, Gpu, Mix, Replica, Setup, Trace};

const SECONDS: f64 = 600.0;
/// A fast engine gets through most of a trace in that time. The truth is that of its last requests.
const PRESENT_MIX: usize = 2500;

#[derive(Parser)]
struct Arguments {
    /// CSV files with the columns seconds,input_tokens,output_tokens,cached_tokens. The default is a made-up one.
    traces: Vec<PathBuf>,
    #[arg(long, value_delimiter = ',', default_value = "h100,h200")]
    gpu: Vec<Gpu>,
    /// As shares of the capacity.
    #[arg(long, value_delimiter = ',', default_value = "0.3,0.5,0.7,0.9")]
    load: Vec<f64>,
    /// The most prompt tokens in a step. The sidecar is told only the KV memory, as vLLM shows it.
    #[arg(long, default_value_t = 2048)]
    chunk: u32,
    /// Places in each trace, for each GPU and load.
    #[arg(long, default_value_t = 3)]
    runs: u64,
    /// Play a day of a pool that scales on the shipped rule, for each trace and GPU, instead.
    #[arg(long)]
    pool: bool,
    /// The method was tuned on seeds up to 300.
    #[arg(long, default_value_t = 301)]
    seed: u64,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Case {
    stated: Option<Capacity>,
    /// For the last requests that the sidecar saw, and for as many that follow them.
    truths: [Option<f64>; 2],
    took: Duration,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let traces = Trace::read_all(&arguments.traces)?;
    if arguments.pool {
        return pools(&traces, &arguments);
    }
    let (mut cases, mut seeds) = (Vec::new(), arguments.seed..);
    for _ in 0..arguments.runs {
        for (trace, &gpu) in traces
            .iter()
            .flat_map(|trace| arguments.gpu.iter().map(move |gpu| (trace, gpu)))
        {
            let mut setup = Setup::on(gpu);
            setup.limits.prefill_chunk = arguments.chunk;
            let targets = targets_for(trace, &setup);
            println!("{targets:?}");
            for (&load, seed) in arguments.load.iter().zip(&mut seeds) {
                print!("{}, {gpu:?}, load {load}: ", trace.name);
                cases.extend(play(trace, &setup, targets, load, seed));
            }
        }
    }
    let (close, held) = report(&cases, 0, "the same requests");
    report(&cases, 1, "the requests that follow");
    let longest = cases.iter().map(|case| case.took).max().unwrap_or_default();
    println!("The longest estimate took {longest:.2?}.");
    ensure!(close >= 0.9, "too few estimates were within 15%");
    ensure!(held >= 0.9, "too few ranges held the truth");
    Ok(())
}

fn pools(traces: &[Trace], arguments: &Arguments) -> Result<()> {
    let mut followed = true;
    for trace in traces {
        for &gpu in &arguments.gpu {
            let setup = Setup::on(gpu);
            let slo = targets_for(trace, &setup);
            let capacity = setup.highest_rate(&next(&mut trace.arrivals(0), 3000), slo);
            let capacity = capacity.context("no rate meets the targets")?;
            print!("{}, {gpu:?}: ", trace.name);
            followed &= pool::follow_a_day(trace, &setup, slo, capacity, arguments.seed);
        }
    }
    ensure!(followed, "a pool missed its targets, or flapped");
    Ok(())
}

/// The default targets, each eased by factors of two until 99% of a trickle of the trace meets it.
/// Some traces have very long prompts, which arrive in bunches.
fn targets_for(trace: &Trace, setup: &Setup) -> SloTargets {
    let requests = next(&mut trace.arrivals(0), 1000);
    let mut targets = SloTargets::default();
    let is_hard = |targets| setup.good_share(&requests, targets, 0.001) < 0.99;
    while is_hard(SloTargets {
        output_speed: 0.0,
        ..targets
    }) {
        targets.time_to_first_token *= 2;
    }
    while is_hard(SloTargets {
        time_to_first_token: Duration::MAX,
        ..targets
    }) {
        targets.output_speed /= 2.0;
    }
    targets
}

fn next(arrivals: &mut Arrivals<'_>, count: usize) -> Vec<(f64, Ask)> {
    (0..count)
        .map(|_| arrivals.next(1.0, &Mix::default()))
        .collect()
}

fn play(trace: &Trace, setup: &Setup, slo: SloTargets, load: f64, seed: u64) -> Option<Case> {
    let Some(rough) = setup.highest_rate(&next(&mut trace.arrivals(seed), 1000), slo) else {
        println!("no rate meets the targets");
        return None;
    };
    let (mut arrivals, mut replica) = (trace.arrivals(seed), Replica::new(setup, seed));
    let policy = Policy {
        slo,
        ..Policy::default()
    };
    replica.metrics.reload(&policy, replica.instant());
    let mut seen = Vec::new();
    while replica.now < SECONDS {
        let (wait, ask) = arrivals.next(load * rough, &Mix::default());
        replica.run_for(wait);
        replica.arrive(ask);
        seen.push((wait, ask));
    }
    let shown = Limits {
        kv_tokens: Some(setup.limits.kv_tokens),
        ..Limits::default()
    };
    let began = Instant::now();
    let stated = replica
        .metrics
        .estimate_capacity(shown, replica.instant())
        .capacity;
    let took = began.elapsed();
    let seen = seen.split_off(seen.len().saturating_sub(PRESENT_MIX));
    let later = next(&mut arrivals, seen.len());
    let truths = [&seen, &later].map(|requests| setup.highest_rate(requests, slo));
    let [truth, later] = truths.map(Option::unwrap_or_default);
    print!(
        "{} requests, true {truth:.2} and then {later:.2}, ",
        seen.len()
    );
    match stated {
        Ok(Capacity {
            requests_per_second: rate,
            low,
            high,
            bottleneck,
            ..
        }) => {
            let error = 100.0 * (rate / truth - 1.0);
            println!("stated {rate:.2} ({low:.2} to {high:.2}), {error:+.0}%, {bottleneck:?}");
        }
        Err(reason) => println!("{reason:?}"),
    }
    Some(Case {
        stated: stated.ok(),
        truths,
        took,
    })
}

/// The shares of the cases within 15%, and within the range. An absent figure is a miss.
fn report(cases: &[Case], truth: usize, name: &str) -> (f64, f64) {
    let pairs = || {
        cases
            .iter()
            .filter_map(|case| case.stated.zip(case.truths[truth]))
    };
    let close = pairs()
        .filter(|(stated, truth)| (stated.requests_per_second / truth - 1.0).abs() <= 0.15)
        .count();
    let held = pairs()
        .filter(|(stated, truth)| (stated.low..=stated.high).contains(truth))
        .count();
    let all = cases.len();
    println!("Against {name}: {close} of {all} within 15%, and {held} within the range.");
    (close as f64 / all as f64, held as f64 / all as f64)
}
