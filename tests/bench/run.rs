//! Runs `bench` in this process, and reads what the commands print.

use std::collections::BTreeMap;
use std::future;
use std::io::{Seek, Write};
use std::process::{self, Stdio};

use clap::Parser;
use serde_json::Value;
use tempfile::TempDir;
use toktach::tools::Exit;
use toktach::tools::bench::{BenchArgs, Transport, bench_over};

use crate::support::Ran;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: BenchArgs,
}

#[derive(Debug)]
pub struct Printed {
    pub exit: Exit,
    pub text: String,
    pub err: String,
}

impl Printed {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }
}

/// `--url` and `--model` have defaults here. No request leaves the process.
pub async fn try_bench(
    flags: &str,
    engine: impl Transport,
    stop: impl Future<Output = ()>,
) -> Result<Printed, String> {
    let mut words = vec!["bench"];
    words.extend(flags.split_whitespace());
    for (flag, default) in [
        ("--url", "engine.test:1"),
        ("--model", "m"),
        ("--tokenizer", "none"),
    ] {
        if !words.contains(&flag) {
            words.extend([flag, default]);
        }
    }
    let args = Command::try_parse_from(words)
        .map_err(|error| error.to_string())?
        .args;
    let (mut out, mut err) = (Vec::new(), Vec::new());
    let exit = bench_over(&args, engine, stop, &mut out, &mut err)
        .await
        .map_err(|error| format!("{}{error:#}", String::from_utf8_lossy(&err)))?;
    Ok(Printed {
        exit,
        text: String::from_utf8(out).unwrap(),
        err: String::from_utf8(err).unwrap(),
    })
}

pub async fn bench(flags: &str, engine: impl Transport) -> Printed {
    try_bench(flags, engine, future::pending()).await.unwrap()
}

pub async fn bench_text(flags: &str, engine: impl Transport) -> String {
    bench(flags, engine).await.text
}

pub async fn bench_json(flags: &str, engine: impl Transport) -> Value {
    let flags = format!("{flags} --format json");
    bench(&flags, engine).await.json()
}

pub async fn assert_exit(flags: &str, engine: impl Transport, exit: Exit) {
    let printed = bench(flags, engine).await;
    assert_eq!(printed.exit, exit, "{flags}: {}", printed.text);
}

pub async fn bench_error(flags: &str, engine: impl Transport) -> String {
    try_bench(flags, engine, future::pending())
        .await
        .unwrap_err()
}

/// Relative, since tests run in the package's folder, whose own path may hold a space.
pub fn fixture(name: &str) -> String {
    format!("tests/bench/data/{name}")
}

/// The path of a file that does not exist yet, in a folder that lasts until it is dropped.
pub fn scratch(name: &str) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name).display().to_string();
    (folder, path)
}

/// These columns of each record, with ` | ` between them.
pub fn csv_rows(text: &str, columns: &[&str]) -> Vec<String> {
    let row = |record: csv::Result<BTreeMap<String, String>>| {
        let record = record.unwrap();
        let cells: Vec<_> = columns.iter().map(|&name| &*record[name]).collect();
        cells.join(" | ")
    };
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    reader.deserialize().map(row).collect()
}

/// The cells of each row of the text table with this title.
pub fn table<'a>(text: &'a str, title: &str) -> Vec<Vec<&'a str>> {
    let lines = text
        .lines()
        .skip_while(|line| !line.starts_with(title))
        .skip(3);
    let cells = |line: &'a str| {
        line.split("  ")
            .map(str::trim)
            .filter(|cell| !cell.is_empty())
            .collect()
    };
    lines
        .take_while(|line| !line.is_empty())
        .map(cells)
        .collect()
}

/// The same rows, with ` | ` between their cells.
pub fn rows(text: &str, title: &str) -> Vec<String> {
    let rows = table(text, title).into_iter();
    rows.map(|cells| cells.join(" | ")).collect()
}

/// Undoes the wrapping of long sentences.
pub fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn toktach(arguments: &str) -> process::Command {
    let mut command = crate::support::toktach();
    command.args(arguments.split_whitespace());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn run(arguments: &str) -> Ran {
    Ran::of(&mut toktach(arguments))
}

/// `report` on a log that comes through standard input.
pub fn report(flags: &str, log: impl AsRef<[u8]>) -> Ran {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(log.as_ref()).unwrap();
    file.rewind().unwrap();
    Ran::of(toktach(&format!("report - {flags}")).stdin(file))
}
