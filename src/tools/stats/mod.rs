//! Turns request lines into a row of the result, in bounded memory.

mod busy;
mod distribution;
mod goodput;

use std::time::{Duration, UNIX_EPOCH};

pub use distribution::{Distribution, difference_margin, ratio_interval};
pub use goodput::Goodput;

use crate::export::request_log::{Line, rounded};
use crate::metrics::SloTargets;
use crate::observe::{CountSource, Outcome};
use crate::tools::result::{Row, Spread, Subject};
use busy::BusyTime;
use goodput::per_second;

/// An aggregate speed is given only if at most one successful request in this many has no count.
const UNCOUNTED_LIMIT: u64 = 100;

/// Where a figure is in a request's line, and where its distribution goes in the row.
type Figure = (
    fn(&Line) -> Option<f64>,
    fn(&mut Row) -> &mut Option<Spread>,
);

macro_rules! figure {
    ($name:ident) => {
        (|line| line.$name, |row| &mut row.$name)
    };
}

const FIGURES: [Figure; 13] = [
    (
        |line| line.output_tokens.map(|n| n as f64),
        |row| &mut row.output_tokens,
    ),
    (
        |line| line.input_tokens.map(|n| n as f64),
        |row| &mut row.input_tokens,
    ),
    (
        |line| Some(line.duration_seconds),
        |row| &mut row.duration_seconds,
    ),
    figure!(concurrency),
    figure!(output_tokens_per_second),
    figure!(end_to_end_tokens_per_second),
    figure!(prompt_tokens_per_second),
    figure!(time_to_first_token_seconds),
    figure!(time_to_first_answer_token_seconds),
    figure!(longest_gap_seconds),
    figure!(engine_output_tokens_per_second),
    figure!(engine_prompt_tokens_per_second),
    figure!(engine_load_seconds),
];

/// The requests of one row.
#[derive(Default)]
pub struct Accumulator {
    /// Its counts and totals so far.
    row: Row,
    figures: [Distribution; FIGURES.len()],
    gaps: Distribution,
    busy: BusyTime,
    goodput: Goodput,
    /// The first start and the last end, since the epoch.
    pub span: Option<(Duration, Duration)>,
}

impl Accumulator {
    pub fn new(targets: SloTargets) -> Self {
        let mut accumulator = Self::default();
        accumulator.goodput.targets = targets;
        accumulator
    }

    /// `gaps` are the request's inter-token latencies, where they are known.
    pub fn add(&mut self, line: &Line, gaps: &[Duration]) {
        self.goodput.add(line);
        let (start, end) = start_and_end(line);
        let (first, last) = self.span.unwrap_or((start, end));
        self.span = Some((first.min(start), last.max(end)));

        let row = &mut self.row;
        row.subject.api =
            Some(line.api).filter(|&api| row.requests == 0 || row.subject.api == Some(api));
        row.requests += 1;
        for &skip in &line.skipped {
            *row.skipped.entry(skip).or_default() += 1;
        }
        for (total, tokens) in [
            (&mut row.input_tokens_total, line.input_tokens),
            (&mut row.cached_input_tokens_total, line.cached_input_tokens),
            (&mut row.output_tokens_total, line.output_tokens),
        ] {
            *total = total.saturating_add(tokens.unwrap_or(0));
        }
        if line.outcome != Outcome::Ok {
            *row.failed.entry(line.outcome).or_default() += 1;
            return;
        }

        row.ok += 1;
        if let Some(source) = line.output_count_source.or(line.input_count_source) {
            let counter = line
                .tokenizer
                .as_deref()
                .filter(|_| source == CountSource::Tokenizer)
                .unwrap_or(source.into());
            if row.tokens_counted_by.get_or_insert_with(|| counter.into()) != counter {
                row.tokens_counted_by = Some("mixed".into());
            }
        }
        self.busy.add(start, end);
        for (distribution, (value, _)) in self.figures.iter_mut().zip(FIGURES) {
            distribution.extend(value(line));
        }
        self.gaps.extend(gaps.iter().map(Duration::as_secs_f64));
    }

    pub fn requests(&self) -> u64 {
        self.row.requests
    }

    pub fn missed_slo(&self) -> u64 {
        self.goodput.missed
    }

    pub fn into_row(self, subject: Subject) -> Row {
        let (first, last) = self.span.unwrap_or_default();
        self.into_row_over(last - first, subject)
    }

    /// Its requests per second are taken over `time`.
    pub fn into_row_over(self, time: Duration, subject: Subject) -> Row {
        let (mut row, goodput) = (self.row, self.goodput);
        let [output, ..] = &self.figures;
        let counted = row.ok - output.samples <= row.ok / UNCOUNTED_LIMIT;
        let aggregate = self
            .busy
            .total()
            .map(|busy| output.sum / busy.as_secs_f64());
        for (distribution, (_, place)) in self.figures.into_iter().zip(FIGURES) {
            *place(&mut row) = distribution.into_spread();
        }
        Row {
            subject: Subject {
                api: row.subject.api,
                ..subject
            },
            aggregate_tokens_per_second: aggregate
                .filter(|speed| counted && speed.is_normal())
                .map(rounded),
            inter_token_latency_seconds: self.gaps.into_spread(),
            requests_per_second: per_second(row.ok, time),
            good_requests_per_second: goodput.ratio().and(per_second(goodput.good, time)),
            goodput_ratio: goodput.ratio(),
            abandoned: Some(goodput.abandoned),
            ..row
        }
    }
}

/// Both since the epoch.
pub fn start_and_end(line: &Line) -> (Duration, Duration) {
    let end = line.time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let duration = Duration::try_from_secs_f64(line.duration_seconds).unwrap_or_default();
    (end.saturating_sub(duration), end)
}
