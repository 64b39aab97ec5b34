//! What becomes of a result: it is compared with a baseline, saved and printed.

mod args;
mod baseline;
mod save;

use std::io::{self, Write};

use anyhow::{Context, Result};

pub use args::{RESULT, ResultArgs, Targets, percent};

use super::exit::Exit;
use super::render::{self, Format};
use super::result::{BaselineVerdict, Document, Source};
use baseline::Gate;

/// Checks the files that the result will meet, before any work is done.
pub fn prepare(args: &ResultArgs, source: Source) -> Result<Option<Gate>> {
    args.save.as_deref().map_or(Ok(()), save::check)?;
    Gate::open(args, source)
}

pub fn conclude(
    mut document: Document,
    gate: Option<Gate>,
    args: &ResultArgs,
    out: &mut dyn Write,
    err: &mut dyn Write,
) -> Result<Exit> {
    document.slo = Some(args.targets.slo().into());
    document.comparison = gate.map(|gate| gate.judge(&document));

    // Both are tried before either can fail the command, so that a long run is not lost.
    let saved = (args.save.as_ref()).map_or(Ok(()), |path| save::write(path, &document));
    match out.write_all(render::render(&document, args.format)?.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            return Err(error).context("cannot print the result");
        }
        _ => saved?,
    }
    if matches!(args.format, Format::Json | Format::Csv | Format::Html) {
        render::remarks(&document)
            .iter()
            .for_each(|remark| render::tell(err, remark));
    }

    // A search overloads the engine on purpose.
    let nothing_measured = match &document.highest_rates[..] {
        [] => document.source == Source::Bench && document.rows.iter().any(|row| row.ok == 0),
        searches => searches
            .iter()
            .any(|found| found.requests_per_second.is_none()),
    };
    Ok(
        match document.comparison.map(|comparison| comparison.verdict) {
            _ if document.interrupted => Exit::Interrupted,
            Some(BaselineVerdict::Regression) => Exit::Regression,
            Some(BaselineVerdict::Refused) => Exit::Error,
            _ if nothing_measured || document.mostly_unread => Exit::Error,
            Some(BaselineVerdict::Inconclusive) => Exit::Inconclusive,
            Some(BaselineVerdict::Pass) | None => Exit::Success,
        },
    )
}
