//! Do the step indexes stay quiet on a healthy engine, and name a small slowdown soon?
//!
//! `cargo bench --bench steps -- [TRACE...]` plays traffic on the simulated engine with measured GPU
//! timings, through the real observer, on virtual time. See `docs/alerts.md`.

mod causes;
mod days;
#[path = "../simulated/mod.rs"]
mod simulated;
mod slowdowns;

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Parser;
use toktach::sim::GpuTable;

use simulated::{Gpu, Mix, Setup, Trace};

#[derive(Parser)]
struct Arguments {
    /// CSV files with the columns seconds,input_tokens,output_tokens,cached_tokens. The default is a made-up one.
    traces: Vec<PathBuf>,
    #[arg(long, value_delimiter = ',', default_value = "h100,h200")]
    gpu: Vec<Gpu>,
    /// Step times in the form of tests/data/gpu, in place of those GPUs'.
    #[arg(long)]
    gpu_table: Option<PathBuf>,
    /// The most prompt tokens in a step.
    #[arg(long, value_delimiter = ',', default_value = "2048")]
    chunk: Vec<u32>,
    /// Healthy days for each trace, GPU and chunk.
    #[arg(long, default_value_t = 1.0)]
    days: f64,
    /// Slowdowns of each kind at each load, for each of those.
    #[arg(long, default_value_t = 5)]
    slowdowns: u64,
    /// Stagings of each cause of the diagnosis, for each of those.
    #[arg(long, default_value_t = 0)]
    causes: u64,
    /// The standard deviation of a healthy engine's speed. Past 0.005, missed slowdowns are no failure.
    #[arg(long, default_value_t = 0.005)]
    wander: f64,
    /// The method was tuned on seeds up to 124.
    #[arg(long, default_value_t = 125)]
    seed: u64,
    #[arg(long, default_value_t = 2)]
    jobs: usize,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// One trace on one engine.
#[derive(Clone)]
pub struct Case<'a> {
    pub name: String,
    pub trace: &'a Trace,
    pub setup: Setup,
    pub seed: u64,
}

impl Case<'_> {
    pub fn capacity(&self, mix: &Mix) -> f64 {
        self.setup.capacity(self.trace.arrivals(0), mix)
    }

    /// Another seed for each purpose.
    pub fn seed_for(&self, purpose: impl std::hash::Hash) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((self.seed, &self.name, purpose))
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let traces = Trace::read_all(&arguments.traces)?;
    let mut cases = Vec::new();
    for trace in &traces {
        for (&gpu, &chunk) in arguments
            .gpu
            .iter()
            .flat_map(|gpu| arguments.chunk.iter().map(move |chunk| (gpu, chunk)))
        {
            let mut setup = Setup {
                wander: arguments.wander,
                ..Setup::on(gpu)
            };
            setup.limits.prefill_chunk = chunk;
            if let Some(path) = &arguments.gpu_table {
                setup.timing = Arc::new(GpuTable::read(File::open(path)?)?);
            }
            let name = format!("{}, {gpu:?}, chunks of {chunk}", trace.name);
            cases.push(Case {
                name,
                trace,
                setup,
                seed: arguments.seed,
            });
        }
    }

    let results = simulated::in_parallel(arguments.jobs, cases.iter(), |case| {
        let (alarms, profile) = days::play(case, arguments.days);
        let caught = slowdowns::stage(case, &profile, arguments.slowdowns);
        (
            alarms,
            caught,
            causes::stage(case, &profile, arguments.causes),
        )
    });
    let mut alarms = 0;
    let (mut caught, mut answers) = (slowdowns::Caught::default(), causes::Answers::default());
    for result in results {
        alarms += result.0;
        caught.merge(result.1);
        answers.merge(result.2);
    }
    println!(
        "\nFalse alarms in {} days: {alarms}",
        arguments.days * cases.len() as f64
    );
    let (detects, diagnoses) = (caught.report(), answers.report());
    ensure!(alarms == 0, "a healthy engine raised an alarm");
    ensure!(
        detects || arguments.wander > 0.005,
        "too few slowdowns were caught"
    );
    ensure!(diagnoses, "too few diagnoses were right");
    Ok(())
}
