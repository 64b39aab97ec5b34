//! Does the regression alert tell a slower engine from a busier one?
//!
//! `cargo bench --bench alerts` plays histories on the simulated engine, through the real observer
//! and recorder, and has promtool run the shipped rules on the series. See `docs/alerts.md`.

mod history;
mod promtool;
mod replica;
mod report;
#[path = "../simulated/mod.rs"]
mod simulated;
mod threshold;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fastrand::Rng;

use history::{CLASSES, History};
use report::{Run, THRESHOLDS};

#[derive(Parser)]
struct Arguments {
    /// Plays only the histories whose names hold one of these.
    names: Vec<String>,
    /// Plays only on the engine with this batch size: 4, 32 or 128.
    #[arg(long)]
    batch: Option<usize>,
    /// The bands and rules were tuned on seeds up to 101.
    #[arg(long, default_value_t = 102)]
    seed: u64,
    /// Histories at a time. The default is one for each core.
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    #[arg(long, env = "PROMTOOL", default_value = "promtool")]
    promtool: PathBuf,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    Command::new(&arguments.promtool)
        .arg("--version")
        .output()
        .context("cannot run promtool: install Prometheus, or name the program with --promtool")?;
    let mut scenarios = history::scenarios();
    let names = &arguments.names;
    scenarios.retain(|scenario| {
        names.is_empty() || names.iter().any(|name| scenario.name.contains(name))
    });
    let mut histories = Vec::new();
    for scenario in &scenarios {
        for class in CLASSES {
            if arguments.batch.is_none_or(|batch| batch == class.max_batch) {
                let identity = (arguments.seed, scenario.name, class.max_batch);
                let seed = BuildHasherDefault::<DefaultHasher>::new().hash_one(identity);
                histories.push(History::new(scenario, class, seed));
            }
        }
    }
    ensure!(
        !histories.is_empty(),
        "no history has such a name and batch size"
    );

    println!("{}", report::heading());
    let jobs = arguments
        .jobs
        .map_or_else(thread::available_parallelism, Ok)?;
    let play = |history| play(history, &arguments.promtool);
    let runs = simulated::in_parallel(jobs.get(), histories.iter(), play);
    let runs: Vec<Run> = runs.into_iter().collect::<Result<_>>()?;
    ensure!(report::summarize(&runs), "the alerts missed their targets");
    Ok(())
}

fn play<'a>(history: &'a History, promtool: &Path) -> Result<Run<'a>> {
    let scenario = history.scenario;
    let mut rng = Rng::with_seed(!history.seed);
    let fleet: Vec<_> = (scenario.replicas.iter())
        .map(|replica| replica::run(history, &history.minutes(replica, &mut rng), &mut rng))
        .collect();
    // Kept, so that changed rules can be tried on a history without playing it again.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("alerts");
    std::fs::create_dir_all(&folder)?;
    let name = scenario
        .name
        .replace(|letter: char| !letter.is_alphanumeric(), "-");
    let file = folder.join(format!("{name}-{}.json", history.class.max_batch));
    let end = scenario.before + scenario.after;
    let run = Run {
        history,
        findings: promtool::evaluate(promtool, history, &fleet, &file)?,
        threshold_firing: THRESHOLDS
            .map(|share| threshold::first_firing(&fleet, scenario.before, end, share)),
        tokens: fleet.iter().map(|scrapes| scrapes.tokens).sum(),
    };
    println!("{}", run.row());
    Ok(run)
}
