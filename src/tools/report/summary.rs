//! Reads request logs into a result.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use super::args::ReportArgs;
use super::groups::Groups;
use crate::export::request_log::Line;
use crate::tools::log::{self, Entry, Records};
use crate::tools::render::tell;
use crate::tools::result::{Dimension, Document, Source};

/// A file that is not a log at all must not flood the terminal.
const MAX_WARNINGS: u64 = 20;

struct Summariser<'a> {
    args: &'a ReportArgs,
    groups: Groups,
    span: Option<(SystemTime, SystemTime)>,
    outside_window: u64,
    unread: u64,
}

pub fn summarise(args: &ReportArgs, grouping: Vec<Dimension>) -> Result<Document> {
    let mut summariser = Summariser {
        args,
        groups: Groups::new(grouping, args.result.targets.slo()),
        span: None,
        outside_window: 0,
        unread: 0,
    };
    for path in &args.logs {
        summariser
            .read(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
    }
    let (groups, unread) = (summariser.groups, summariser.unread);
    let outside_window = summariser.outside_window;
    let Some((from, to)) = summariser.span else {
        if outside_window > 0 {
            bail!("none of the {outside_window} requests ended between --since and --until");
        }
        bail!(
            "found no requests; report reads what the sidecar's --request-log writes, a JSON object a line"
        );
    };
    let (grouped_by, mut notes) = (groups.dimensions.clone(), groups.notes());
    if unread > 0 {
        notes.push(format!(
            "Lines that could not be read and are left out: {unread}."
        ));
    }
    let rows = groups.into_rows();
    let mostly_unread = unread > outside_window + rows.iter().map(|row| row.requests).sum::<u64>();
    if mostly_unread {
        notes.push(
            "That is most of the lines, so these figures may not stand for the traffic.".into(),
        );
    }
    Ok(Document {
        grouped_by,
        mostly_unread,
        notes,
        ..Document::new(Source::Report, from, to, rows)
    })
}

impl Summariser<'_> {
    fn read(&mut self, path: &Path) -> Result<()> {
        let mut records = Records::new(log::open(path)?);
        loop {
            match records.next() {
                Ok(None) => break,
                Ok(Some(record)) => match log::entry(record) {
                    Entry::Request(mut line) => {
                        line.instance
                            .get_or_insert_with(|| origin(path, &record.text));
                        self.add(&line);
                    }
                    Entry::Message => {}
                    Entry::Unreadable(reason) => self.warn(path, record.line, &reason),
                },
                // What a compressor had finished before it was cut off is still good.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    self.warn(path, records.line(), "the compressed file is cut short");
                    break;
                }
                Err(error) => {
                    return Err(error).with_context(|| format!("at line {}", records.line()));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, line: &Line) {
        if !self.args.window.holds(line.time) {
            self.outside_window += 1;
            return;
        }
        let (from, to) = self.span.unwrap_or((line.time, line.time));
        self.span = Some((from.min(line.time), to.max(line.time)));
        self.groups.add(line);
    }

    fn warn(&mut self, path: &Path, number: u64, reason: &str) {
        self.unread += 1;
        let name = if path == "-" {
            "standard input".into()
        } else {
            path.display().to_string()
        };
        let warning = match self.unread {
            ..=MAX_WARNINGS => format!("{name}, line {number}: {reason}"),
            next if next == MAX_WARNINGS + 1 => "further unreadable lines are only counted".into(),
            _ => return,
        };
        tell(&mut io::stderr(), &format!("warning: {warning}"));
    }
}

/// Stands for the replica in a line that names none: the prefix of `kubectl logs --prefix` or of
/// Compose, else the file without the endings of rotation.
fn origin(path: &Path, prefix: &[u8]) -> String {
    let (prefix, path) = (String::from_utf8_lossy(prefix), path.to_string_lossy());
    let pod = prefix
        .strip_prefix("[pod/")
        .and_then(|rest| rest.split_once('/'));
    let file = path
        .rfind(".log")
        .map_or(&*path, |at| &path[..at + ".log".len()]);
    pod.or(prefix.split_once('|'))
        .map_or(file, |(name, _)| name.trim())
        .into()
}
