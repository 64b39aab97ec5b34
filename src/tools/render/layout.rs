//! What the table and Markdown formats say, in order.

use strum::IntoEnumIterator;

use super::prose;
use super::text::{change, percent, speed, time};
use crate::tools::result::{Comparison, Dimension, Document, Metric, Row, Spread};

const ABSENT: &str = "-";

pub enum Block {
    /// Each is a statement of its own.
    Lines(Vec<String>),
    Table(Table),
}

pub struct Table {
    pub title: &'static str,
    /// Each heading has two halves, which a terminal puts on two lines.
    pub headings: Vec<[&'static str; 2]>,
    pub rows: Vec<(Label, Vec<String>)>,
}

impl Table {
    pub fn has_labels(&self) -> bool {
        self.rows.iter().any(|(label, _)| !label.whole().is_empty())
    }
}

/// What tells a row from the others, beyond its concurrency column. Either part may be empty.
#[derive(Clone)]
pub struct Label {
    pub name: String,
    pub group: String,
}

impl Label {
    pub fn whole(&self) -> String {
        match (&*self.name, &*self.group) {
            (only, "") | ("", only) => only.into(),
            (name, group) => format!("{name}, {group}"),
        }
    }
}

type Column = ([&'static str; 2], fn(&Row) -> Option<String>);

const RATE: Column = (["arrivals", "/s"], |row| row.subject.rate().map(speed));
const CONCURRENCY: Column = (["", "conc."], |row| {
    (row.subject.group.get(&Dimension::Concurrency).cloned())
        .or_else(|| Some(row.subject.workload.as_ref()?.concurrency?.to_string()))
        .or(median(row.concurrency, |mean| format!("{mean:.1}")))
});
const PROMPT: Column = (["prompt", "tokens"], |row| median(row.input_tokens, whole));
const PER_REQUEST: fn(&Row) -> Option<String> = |row| median(row.output_tokens_per_second, speed);

const SPEED: &[Column] = &[
    RATE,
    CONCURRENCY,
    PROMPT,
    (["output", "tokens"], |row| median(row.output_tokens, whole)),
    (["", "samples"], |row| {
        Some(
            row.output_tokens_per_second
                .map_or(0, |s| s.samples)
                .to_string(),
        )
    }),
    (["per", "request"], PER_REQUEST),
    (["spread", "p10..p90"], |row| {
        row.output_tokens_per_second
            .map(|s| format!("{}..{}", speed(s.p10), speed(s.p90)))
    }),
    (["end to", "end"], |row| {
        median(row.end_to_end_tokens_per_second, speed)
    }),
    (["", "aggregate"], |row| {
        row.aggregate_tokens_per_second.map(speed)
    }),
];

const LATENCY: &[Column] = &[
    RATE,
    CONCURRENCY,
    PROMPT,
    (["", "ok"], |row| Some(row.ok.to_string())),
    (["", "failed"], |row| {
        Some((row.requests - row.ok).to_string())
    }),
    (["TTFT", "median"], |row| {
        median(row.time_to_first_token_seconds, time)
    }),
    (["TTFT", "p90"], |row| {
        row.time_to_first_token_seconds.map(|s| time(s.p90))
    }),
    // It differs from TTFT only for a model that reasons first.
    (["first", "answer"], |row| {
        let answer = row.time_to_first_answer_token_seconds;
        median(
            answer.filter(|_| answer != row.time_to_first_token_seconds),
            time,
        )
    }),
    (["gap", "median"], |row| {
        median(row.inter_token_latency_seconds, time)
    }),
    (["gap", "p99"], |row| {
        row.inter_token_latency_seconds.map(|s| time(s.p99))
    }),
    (["longest", "gap"], |row| {
        row.longest_gap_seconds.map(|s| time(s.max))
    }),
];

const GOODPUT: &[Column] = &[
    RATE,
    CONCURRENCY,
    PROMPT,
    (["", "requests"], |row| Some(row.requests.to_string())),
    (["share of", "requests"], |row| {
        row.share?.requests.map(share)
    }),
    (["share of", "input"], |row| {
        row.share?.input_tokens.map(share)
    }),
    (["share of", "output"], |row| {
        row.share?.output_tokens.map(share)
    }),
    (["ok", "/s"], |row| row.requests_per_second.map(speed)),
    (["good", "/s"], |row| {
        row.good_requests_per_second.map(speed)
    }),
    (["", "goodput"], |row| row.goodput_ratio.map(percent)),
    (["sent late", "p99"], |row| {
        row.send_delay_seconds.map(|s| time(s.p99))
    }),
];

const ENGINE: &[Column] = &[
    RATE,
    CONCURRENCY,
    PROMPT,
    (["measured", "tok/s"], PER_REQUEST),
    (["eval rate", "tok/s"], |row| {
        median(row.engine_output_tokens_per_second, speed)
    }),
    (["prompt eval", "rate tok/s"], |row| {
        median(row.engine_prompt_tokens_per_second, speed)
    }),
    (["load", "time"], |row| {
        median(row.engine_load_seconds, time)
    }),
    (["load in", "warm-up"], |row| {
        row.engine_warmup_load_seconds.map(time)
    }),
];

/// As text, with a blank line between blocks.
pub fn join(blocks: &[Block], line: fn(&str) -> String, table: fn(&Table) -> String) -> String {
    let text = |block: &Block| match block {
        Block::Lines(lines) => lines.iter().map(|each| line(each) + "\n").collect(),
        Block::Table(each) => table(each),
    };
    blocks.iter().map(text).collect::<Vec<_>>().join("\n")
}

pub fn blocks(document: &Document) -> Vec<Block> {
    let labels = labels(&document.rows);
    let rows = || labels.iter().cloned().zip(&document.rows);
    let mut blocks = vec![Block::Lines(prose::introduction(document))];
    if !document.rows.is_empty() {
        let by_engine = rows().filter(|(_, row)| {
            row.engine_output_tokens_per_second.is_some()
                || row.engine_prompt_tokens_per_second.is_some()
                || row.engine_load_seconds.is_some()
        });
        blocks.extend([
            table("Speed in tokens per second", SPEED, rows()),
            table("Requests and latency", LATENCY, rows()),
            table("Load and goodput", GOODPUT, rows()),
            table("As the engine reports it", ENGINE, by_engine),
            Block::Lines(prose::definitions(document)),
        ]);
    }
    blocks.push(Block::Lines(prose::caveats(document)));
    blocks.push(Block::Lines(prose::highest_rates(document)));
    if let Some(comparison) = &document.comparison {
        blocks.extend(Metric::iter().map(|metric| changes(metric, comparison, document, &labels)));
        blocks.push(Block::Lines(prose::verdict(comparison)));
    }
    blocks.retain(|block| match block {
        Block::Lines(lines) => !lines.is_empty(),
        Block::Table(table) => !table.rows.is_empty(),
    });
    blocks
}

fn labels(rows: &[Row]) -> Vec<Label> {
    let several = rows
        .iter()
        .any(|row| row.subject.name != rows[0].subject.name);
    let label = |Row { subject, .. }: &Row| {
        let mut group = subject.group.clone();
        group.remove(&Dimension::Concurrency);
        Label {
            name: if several { &subject.name } else { "" }.into(),
            group: Vec::from_iter(group.into_values()).join(", "),
        }
    };
    rows.iter().map(label).collect()
}

/// Leaves out the columns that are empty in every row.
fn table<'a>(
    title: &'static str,
    columns: &[Column],
    rows: impl Iterator<Item = (Label, &'a Row)>,
) -> Block {
    let rows: Vec<_> = rows.collect();
    let columns: Vec<_> = columns
        .iter()
        .filter(|(_, cell)| rows.iter().any(|(_, row)| cell(row).is_some()))
        .collect();
    let cells = |row| {
        columns
            .iter()
            .map(|(_, cell)| or_absent(cell(row)))
            .collect()
    };
    Block::Table(Table {
        title,
        headings: columns.iter().map(|(heading, _)| *heading).collect(),
        rows: rows
            .iter()
            .map(|(label, row)| (label.clone(), cells(row)))
            .collect(),
    })
}

fn changes(
    metric: Metric,
    comparison: &Comparison,
    document: &Document,
    labels: &[Label],
) -> Block {
    let (title, figure): (_, fn(f64) -> String) = match metric {
        Metric::OutputSpeed => ("Tokens per second per request, against the baseline", speed),
        Metric::TimeToFirstToken => ("TTFT against the baseline", time),
        Metric::Goodput => ("Goodput against the baseline", percent),
    };
    let by_rate = document.rows.iter().any(|row| row.subject.rate().is_some());
    let load = if by_rate { RATE } else { CONCURRENCY };
    let mut rows = Vec::new();
    for found in comparison.changes_in(metric) {
        let (row, [low, high]) = (&document.rows[found.row], found.confidence_interval_95);
        let cells = vec![
            or_absent(load.1(row)),
            or_absent(PROMPT.1(row)),
            figure(found.baseline),
            figure(found.current),
            change(found.change),
            format!("{} to {}", change(low), change(high)),
            found.verdict.map_or("not judged", <&str>::from).into(),
        ];
        rows.push((labels[found.row].clone(), cells));
    }
    Block::Table(Table {
        title,
        headings: vec![
            load.0,
            PROMPT.0,
            ["", "baseline"],
            ["", "now"],
            ["", "change"],
            ["95% confidence", "interval"],
            ["", "verdict"],
        ],
        rows,
    })
}

fn or_absent(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| ABSENT.into())
}

fn median(spread: Option<Spread>, show: fn(f64) -> String) -> Option<String> {
    spread.map(|spread| show(spread.median))
}

fn share(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

fn whole(value: f64) -> String {
    format!("{value:.0}")
}
