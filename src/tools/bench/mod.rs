//! `toktach bench`: measures endpoints with requests of a known shape.
//!
//! ```text
//! args → plan (endpoint/ × workload/) → run/ → send/
//! ```

mod args;
mod endpoint;
mod plan;
mod run;
mod send;
mod workload;

use std::future;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};

pub use args::BenchArgs;
pub use send::transport::{Reply, Transport, TransportError};

use super::conclude::{conclude, prepare};
use super::exit::Exit;
use super::result::Source;
use plan::Plan;
use send::transport::Http;

/// Measures endpoints and prints the result.
pub fn run(args: BenchArgs) -> Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let exit = runtime.block_on(async {
        let http = Http::new(&args)?;
        bench_over(
            &args,
            http,
            interrupted(),
            &mut io::stdout(),
            &mut io::stderr(),
        )
        .await
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(ExitCode::from(exit? as u8))
}

/// [`run()`] over any transport and on tokio's clock, until it is done or `stop` resolves.
pub async fn bench_over(
    args: &BenchArgs,
    transport: impl Transport,
    stop: impl Future<Output = ()>,
    out: &mut dyn Write,
    err: &mut dyn Write,
) -> Result<Exit> {
    let gate = prepare(&args.result, Source::Bench)?;
    let plan = Plan::new(args, gate.as_ref().and_then(|gate| gate.output_tokens()))?;
    if let Some(gate) = &gate {
        gate.check_plan(&Vec::from_iter(plan.cases().map(|case| &case.subject)))?;
    }
    let document = run::run(plan, transport, stop, err).await?;
    conclude(document, gate, &args.result, out, err)
}

/// Resolves on Ctrl-C, or on the SIGTERM with which a pipeline cancels a job.
async fn interrupted() {
    let terminated = async {
        use tokio::signal::unix::{SignalKind, signal};
        signal(SignalKind::terminate()).ok()?.recv().await
    };
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = terminated => {}
        else => future::pending().await,
    }
}
