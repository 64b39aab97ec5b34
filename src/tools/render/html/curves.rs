//! Chooses what a result's charts show: which figures, against what, and in which lines.

use std::cmp::Reverse;
use std::time::UNIX_EPOCH;

use itertools::Itertools;

use super::chart::{COLOURS, Chart, Line, Point, Unit};
use crate::export::request_log::parse_time;
use crate::tools::result::{Dimension, Document, REQUIRED_GOODPUT, Row, Spread};

/// What the rows are drawn against, in order of preference.
#[derive(Clone, Copy, PartialEq)]
enum Load {
    Time,
    Rate,
    Concurrency,
    PromptLength,
}

/// A row's figure, and the range to draw around it.
type Figure = fn(&Row) -> Option<(f64, Option<[f64; 2]>)>;

fn with_range(spread: Option<Spread>) -> Option<(f64, Option<[f64; 2]>)> {
    spread.map(|spread| (spread.median, Some([spread.p10, spread.p90])))
}

impl Load {
    fn of(self, row: &Row) -> Option<f64> {
        let workload = row.subject.workload.as_ref();
        match self {
            Self::Time => {
                let mut group = row.subject.group.iter();
                let (_, start) = group.find(|(by, _)| matches!(by, Dimension::Time(_)))?;
                let since_epoch = parse_time(start)?.duration_since(UNIX_EPOCH).ok()?;
                Some(since_epoch.as_secs_f64())
            }
            Self::Rate => row.subject.rate(),
            Self::Concurrency => workload
                .and_then(|workload| workload.concurrency)
                .map(f64::from)
                .or(row.concurrency.map(|open| open.median)),
            Self::PromptLength => workload?.prompt_tokens.map(f64::from),
        }
    }

    /// The first in which the rows differ, else the first that they have.
    fn choose(rows: &[Row]) -> Option<Self> {
        let values = |load: Self| rows.iter().filter_map(move |row| load.of(row));
        let known = [Self::Time, Self::Rate, Self::Concurrency]
            .into_iter()
            .find(|&load| values(load).next().is_some())?;
        let varies = |load| !values(load).all_equal();
        let by_length = !varies(known) && varies(Self::PromptLength);
        Some(if by_length { Self::PromptLength } else { known })
    }

    fn axis(self) -> (&'static str, Unit) {
        match self {
            Self::Time => ("time in UTC", Unit::Time),
            Self::Rate => ("arrivals per second", Unit::Number),
            Self::Concurrency => ("concurrent requests", Unit::Number),
            Self::PromptLength => ("prompt tokens", Unit::Number),
        }
    }

    /// The name of the line that a row lies on.
    fn line(self, row: &Row) -> String {
        let on_axis = |by: &Dimension| {
            matches!(
                (self, by),
                (Self::Time, Dimension::Time(_)) | (Self::Concurrency, Dimension::Concurrency)
            )
        };
        let mut parts = vec![row.subject.name.clone()];
        let group = row.subject.group.iter().filter(|(by, _)| !on_axis(by));
        parts.extend(group.map(|(_, value)| value.clone()));
        if self != Self::PromptLength {
            parts.extend(Self::PromptLength.of(row).map(|n| format!("prompt {n}")));
        }
        parts.join(", ")
    }
}

pub fn render(document: &Document) -> String {
    let Some(load) = Load::choose(&document.rows) else {
        return String::new();
    };
    let (lines, left_out) = lines(document, load);
    let slo = document.slo;
    let figures: [(_, _, Figure, _); 4] = [
        (
            "Tokens per second per request: median, p10 to p90",
            Unit::Number,
            |row| with_range(row.output_tokens_per_second),
            slo.map(|slo| slo.output_tokens_per_second),
        ),
        (
            "Time to first token: median, p10 to p90",
            Unit::Seconds,
            |row| with_range(row.time_to_first_token_seconds),
            slo.map(|slo| slo.time_to_first_token_seconds),
        ),
        (
            "Aggregate tokens per second",
            Unit::Number,
            |row| Some((row.aggregate_tokens_per_second?, None)),
            None,
        ),
        (
            "Goodput",
            Unit::Share,
            |row| Some((row.goodput_ratio?, None)),
            Some(REQUIRED_GOODPUT),
        ),
    ];
    let charts = figures.map(|(title, unit, figure, target)| {
        let point = |row: &&Row| {
            let ((y, range), x) = figure(row).zip(load.of(row))?;
            Some(Point { x, y, range })
        };
        let curves = lines.iter().map(|(line, rows)| {
            let mut points: Vec<_> = rows.iter().filter_map(point).collect();
            points.sort_by(|a, b| a.x.total_cmp(&b.x));
            (line, points)
        });
        Chart {
            title,
            across: load.axis(),
            unit,
            target,
            curves: curves.collect(),
        }
        .render()
    });
    let mut legend: String = lines.iter().map(|(line, _)| line.legend()).collect();
    if left_out > 0 {
        legend += &format!("<li>and {left_out} more, in the tables only");
    }
    format!(
        "<ul class=legend>{legend}</ul>\n<div class=charts>\n{}</div>\n",
        charts.concat()
    )
}

/// The lines with their rows, and how many names had no colour left. The busiest get the colours,
/// and a baseline's line has that of its namesake.
fn lines(document: &Document, load: Load) -> (Vec<(Line, Vec<&Row>)>, usize) {
    let earlier = document.comparison.iter().flat_map(|it| &it.baseline_rows);
    let rows = (document.rows.iter().map(|row| (false, row)))
        .chain(earlier.map(|row| (true, row)))
        .filter(|(_, row)| load.of(row).is_some())
        .sorted_by_key(|(baseline, row)| (*baseline, row.share.map(|_| Reverse(row.requests))))
        .map(|(baseline, row)| ((load.line(row), baseline), row))
        .collect_vec();
    let names = rows
        .iter()
        .map(|((name, _), _)| name)
        .unique()
        .collect_vec();
    let line = |key @ (name, baseline): &(String, bool)| {
        let colour = names.iter().take(COLOURS).position(|&it| it == name)?;
        let own = rows.iter().filter(|it| it.0 == *key).map(|it| it.1);
        Some((Line::new(name, colour, *baseline), own.collect()))
    };
    let lines = rows.iter().map(|(key, _)| key).unique().filter_map(line);
    (lines.collect(), names.len().saturating_sub(COLOURS))
}
