//! The `bench` and `report` commands.
//!
//! ```text
//! measure (send requests) ┐
//!                         ├→ request lines → stats → document → gate → render
//! log (read a file)       ┘
//! ```
//!
//! Every figure of a single request comes from the observer; nothing here times a token.

mod args;
mod document;
mod gate;
mod log;
mod measure;
mod render;
mod save;
mod stats;

use std::future;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};

pub use args::{BenchArgs, ReportArgs};
pub use measure::{Reply, Transport, TransportError};

use args::ResultArgs;
use document::{Document, Verdict};
use gate::Gate;
use measure::{Http, Plan};
use render::Format;

/// How a command ended. The numbers are its exit codes; 2 is clap's, for a wrong command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Error = 1,
    Regression = 3,
    Inconclusive = 4,
    Interrupted = 130,
}

/// Measures endpoints and prints the result.
pub fn bench(args: BenchArgs) -> Result<ExitCode> {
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

/// [`bench`] over any transport and on tokio's clock, until it is done or `stop` resolves.
pub async fn bench_over(
    args: &BenchArgs,
    transport: impl Transport,
    stop: impl Future<Output = ()>,
    out: &mut dyn Write,
    err: &mut dyn Write,
) -> Result<Exit> {
    let plan = Plan::new(args)?;
    let gate = prepare(&args.result, document::Source::Bench)?;
    if let Some(gate) = &gate {
        gate.check_plan(&plan.subjects())?;
    }
    let document = measure::run(plan, transport, stop, err).await?;
    conclude(document, gate, &args.result, out, err)
}

/// Summarises request logs and prints the result.
pub fn report(args: ReportArgs) -> Result<ExitCode> {
    let gate = prepare(&args.result, document::Source::Report)?;
    let grouping = match &gate {
        Some(gate) => gate.grouping(&args.by)?,
        None => args.by.clone(),
    };
    let document = log::summarise(&args, grouping)?;
    let exit = conclude(
        document,
        gate,
        &args.result,
        &mut io::stdout(),
        &mut io::stderr(),
    )?;
    Ok(ExitCode::from(exit as u8))
}

/// Checks the files that the result will meet, before any work is done.
fn prepare(args: &ResultArgs, source: document::Source) -> Result<Option<Gate>> {
    args.save.as_deref().map_or(Ok(()), save::check)?;
    Gate::open(args, source)
}

fn conclude(
    mut document: Document,
    gate: Option<Gate>,
    args: &ResultArgs,
    out: &mut dyn Write,
    err: &mut dyn Write,
) -> Result<Exit> {
    document.comparison = gate.map(|gate| gate.judge(&document));

    // Both are tried before either can fail the command, so that a long run is not lost.
    let saved = (args.save.as_ref()).map_or(Ok(()), |path| save::write(path, &document));
    match out.write_all(render::render(&document, args.format)?.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            return Err(error).context("cannot print the result");
        }
        _ => saved?,
    }
    if matches!(args.format, Format::Json | Format::Csv) {
        render::remarks(&document)
            .iter()
            .for_each(|remark| render::tell(err, remark));
    }

    let nothing_measured =
        document.source == document::Source::Bench && document.rows.iter().any(|row| row.ok == 0);
    Ok(
        match document.comparison.map(|comparison| comparison.verdict) {
            _ if document.interrupted => Exit::Interrupted,
            Some(Verdict::Regression) => Exit::Regression,
            Some(Verdict::Refused) => Exit::Error,
            _ if nothing_measured => Exit::Error,
            Some(Verdict::Inconclusive) => Exit::Inconclusive,
            Some(Verdict::Pass) | None => Exit::Success,
        },
    )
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
