//! Sorts a log's requests into a bounded number of rows.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use crate::engine::Cell;
use crate::export::request_log::{Line, rounded};
use crate::metrics::{Deployment, OTHER_MODELS, SloTargets, UNKNOWN_MODEL, prompt_size};
use crate::tools::result::{Dimension, Row, Share, Subject, facts, timestamp};
use crate::tools::stats::{Accumulator, start_and_end};

use itertools::Itertools;

/// Clients choose model names and header values, so rows beyond this many share one.
const MAX_ROWS: usize = 500;
const MISSING: &str = "(none)";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    model: String,
    deployment: Deployment,
    values: Vec<Value>,
}

impl Key {
    /// The facts are in its name only if they tell it from another deployment of its model.
    fn into_subject(self, dimensions: &[Dimension], has_sibling: bool) -> Subject {
        let facts = facts(&self.deployment);
        let labels = self.values.into_iter().map(Value::label);
        Subject {
            name: match has_sibling && !facts.is_empty() {
                true => format!("{} ({})", self.model, facts.join(", ")),
                false => self.model.clone(),
            },
            model: self.model,
            deployment: self.deployment,
            group: dimensions.iter().cloned().zip(labels).collect(),
            ..Subject::default()
        }
    }
}

/// A row's value in one dimension. Bands sort by their place, not their name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Value {
    Text(String),
    /// Its start since the epoch, and its length.
    Period(Duration, Duration),
    PromptSize(u32, &'static str),
    Concurrency(Cell),
    Missing,
}

pub struct Groups {
    pub dimensions: Vec<Dimension>,
    slo: SloTargets,
    rows: BTreeMap<Key, Accumulator>,
    overflow: Accumulator,
}

impl Groups {
    pub fn new(mut dimensions: Vec<Dimension>, slo: SloTargets) -> Self {
        dimensions.sort();
        dimensions.dedup();
        Self {
            dimensions,
            slo,
            rows: BTreeMap::new(),
            overflow: Accumulator::new(slo),
        }
    }

    pub fn add(&mut self, line: &Line) {
        let key = Key {
            model: line.model.clone().unwrap_or_else(|| UNKNOWN_MODEL.into()),
            deployment: line.deployment.clone(),
            values: self
                .dimensions
                .iter()
                .map(|dimension| Value::of(line, dimension))
                .collect(),
        };
        let row = if self.rows.len() < MAX_ROWS || self.rows.contains_key(&key) {
            self.rows
                .entry(key)
                .or_insert_with(|| Accumulator::new(self.slo))
        } else {
            &mut self.overflow
        };
        row.add(line, &[]);
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.overflow.requests() > 0 {
            notes.push(format!("There were more than {MAX_ROWS} groups; the later ones share the row {OTHER_MODELS}."));
        }
        for (at, dimension) in self.dimensions.iter().enumerate() {
            let flag = match dimension {
                Dimension::Header(name) => format!("--log-headers {name}"),
                Dimension::Caller | Dimension::Revision => format!("--{dimension}"),
                _ => continue,
            };
            if self.rows.keys().all(|key| key.values[at] == Value::Missing) {
                notes.push(format!(
                    "No request has a value for {dimension}; the sidecar logs it with {flag}."
                ));
            }
        }
        notes
    }

    pub fn into_rows(self) -> Vec<Row> {
        let deployed = self.rows.keys().map(|key| (&key.model, &key.deployment));
        let deployments = deployed.dedup().counts_by(|(model, _)| model.clone());
        // Requests of other sizes, or at another concurrency, ran in the same seconds, so a row's
        // own share of the output would pass for the engine's capacity.
        let slices_time = self
            .dimensions
            .iter()
            .any(|d| matches!(d, Dimension::PromptSize | Dimension::Concurrency));

        // Every row's rate is over the whole log or its own period, so that the rows add up.
        let all = self.rows.values().chain([&self.overflow]);
        let (first, last) = all
            .filter_map(|row| row.span)
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .unwrap_or_default();

        let mut rows = Vec::new();
        for (key, accumulator) in self.rows {
            let mut time = last - first;
            for value in &key.values {
                if let Value::Period(start, length) = *value {
                    time = time.min(last.min(start.saturating_add(length)) - first.max(start));
                }
            }
            let has_sibling = deployments[&key.model] > 1;
            let subject = key.into_subject(&self.dimensions, has_sibling);
            rows.push(accumulator.into_row_over(time, subject));
        }
        if self.overflow.requests() > 0 {
            let subject = Subject {
                name: OTHER_MODELS.into(),
                model: OTHER_MODELS.into(),
                ..Subject::default()
            };
            rows.push(self.overflow.into_row_over(last - first, subject));
        }
        if slices_time {
            rows.iter_mut()
                .for_each(|row| row.aggregate_tokens_per_second = None);
        }
        add_shares(&mut rows);
        rows
    }
}

fn add_shares(rows: &mut [Row]) {
    let share_of = |count: fn(&Row) -> u64| {
        let total: f64 = rows.iter().map(|row| count(row) as f64).sum();
        move |row: &Row| (total > 0.0).then(|| rounded(count(row) as f64 / total))
    };
    let requests = share_of(|row| row.requests);
    let input_tokens = share_of(|row| row.input_tokens_total);
    let output_tokens = share_of(|row| row.output_tokens_total);
    for row in rows {
        row.share = Some(Share {
            requests: requests(row),
            input_tokens: input_tokens(row),
            output_tokens: output_tokens(row),
        });
    }
}

impl Value {
    /// The bands are those of the metrics, so that a row can be found again on a dashboard.
    fn of(line: &Line, dimension: &Dimension) -> Self {
        let value = match dimension {
            Dimension::Header(name) => line.headers.get(name).cloned().map(Self::Text),
            Dimension::Time(period) => {
                let end = start_and_end(line).1.as_secs();
                Some(Self::Period(
                    Duration::from_secs(end - end % period.as_secs()),
                    **period,
                ))
            }
            Dimension::Revision => line.revision.clone().map(Self::Text),
            Dimension::Instance => line.instance.clone().map(Self::Text),
            Dimension::Caller => line.caller.clone().map(Self::Text),
            Dimension::Api => Some(Self::Text(<&str>::from(line.api).into())),
            Dimension::PromptSize => {
                let band = prompt_size(line.estimated_prompt_tokens);
                let lower_bound = band
                    .split(['k', '-'])
                    .next()
                    .and_then(|digits| digits.parse().ok());
                Some(Self::PromptSize(lower_bound.unwrap_or(0), band))
            }
            Dimension::Concurrency => line
                .concurrency
                .map(|mean| Self::Concurrency(Cell::new(mean.round() as u64, 0))),
        };
        value.unwrap_or(Self::Missing)
    }

    fn label(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Period(start, _) => timestamp(UNIX_EPOCH + start),
            Self::PromptSize(_, band) => band.into(),
            Self::Concurrency(cell) => {
                let lowest = (1..).find(|&n| Cell::new(n, 0) == cell).unwrap_or(1);
                match cell.concurrency().parse::<u64>() {
                    Ok(highest) if highest == lowest => lowest.to_string(),
                    // A spreadsheet would read `7-8` as a date.
                    Ok(highest) => format!("{lowest}..{highest}"),
                    Err(_) => format!("{lowest}+"),
                }
            }
            Self::Missing => MISSING.into(),
        }
    }
}
