//! `toktach demo`: the real sidecar in front of the simulated engine, with traffic.

mod console;

use std::future::pending;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::config::Sources;
use super::sidecar::{self, Sidecar};
use crate::export::request_log::Destination;
use crate::sim::{CALLER_HEADER, Options, Profile, Server, Show};
use console::Console;

/// Far shorter than the sidecar's own defaults, so that the story takes three minutes.
const PACE: [(&str, &str); 2] = [("hung_after", "10s"), ("judge_window", "12s")];
/// The simulated engine has no `/metrics` to show its limits.
const LIMITS: [(&str, &str); 1] = [("max_batch", "32")];

/// See it work: the sidecar in front of a built-in simulated engine, with traffic
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Demo")]
pub struct DemoArgs {
    /// Stop after this long, such as 90s or 5m [default: run until interrupted]
    #[arg(long, value_parser = crate::duration::or_zero)]
    duration: Option<Duration>,
    /// Built-in requests per second; 0 leaves the engine to your own clients, with no faults
    #[arg(long, value_name = "NUMBER", default_value = "2", value_parser = |text: &str| number(text, 0.0, 1000.0), allow_negative_numbers = true)]
    rate: f64,
    /// Leave out the staged load, slowdowns, hang, errors and stalls
    #[arg(long)]
    no_faults: bool,
    /// Make the engine's steps this many times as long; 1.25 loses 20% of its speed
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = |text: &str| number(text, 0.01, 100.0), allow_negative_numbers = true)]
    slowdown: f64,
    /// Seed of the engine and its traffic
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    seed: u64,
}

fn number(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let number = text
        .parse()
        .ok()
        .filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("give a number from {least} to {most}"))
}

pub fn run(args: &DemoArgs, mut sources: Sources) -> anyhow::Result<()> {
    // The engine has a thread of its own, so that it is as independent as a real one.
    let simulation = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let options = Options {
        seed: args.seed,
        slowdown: args.slowdown,
        profile: Profile {
            jitter: 0.02,
            ..Profile::default()
        },
    };
    let engine = simulation
        .block_on(Server::start(options))
        .context("cannot start the simulated engine")?;
    sources.set_flag("upstream", engine.url());
    sources.set_default("caller", format!("header:{CALLER_HEADER}"));
    for (key, value) in PACE.into_iter().chain(LIMITS) {
        sources.set_default(key, value.into());
    }
    let config = sources.load()?;
    ensure!(
        args.rate == 0.0 || config.proxy.listener_tls.is_none(),
        "the demo's own traffic is plain HTTP; leave out --tls-cert, or add --rate 0"
    );
    let log = config.request_log.as_ref();
    let console = Console {
        to_stderr: log.is_some_and(|log| matches!(log.destination, Destination::Stdout)),
    };

    sidecar::block_on(config.values.threads, async {
        let sidecar = Sidecar::start(sources, config, true)?;
        let show = Show {
            url: sidecar.proxy_url.clone(),
            rate: args.rate,
            faults: !args.no_faults && args.rate > 0.0,
            options,
        };
        console.introduce(&show, &sidecar.admin_url);
        let staged = console.summarize(sidecar.admin.clone())?;
        let time_is_up = async {
            match args.duration {
                Some(duration) => tokio::time::sleep(duration).await,
                None => pending().await,
            }
        };
        // Dropping the show hangs its clients up, so the drain does not wait for them.
        let until = async {
            tokio::select! {
                () = show.run(&engine, |caption| _ = staged.try_send(caption)) => {}
                () = time_is_up => {}
            }
        };
        sidecar.run_until(until).await;
        Ok(())
    })
}
