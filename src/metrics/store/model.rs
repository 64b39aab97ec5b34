//! One model label: its series, and which of them exist before their first sample.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use strum::VariantArray;

use super::findings::FindingCounters;
use super::series::{Counter, Layout, Table};
use crate::engine::{Finding, ModelSink};
use crate::metrics::record::slo::Objective;
use crate::metrics::{CounterId, HistogramId};
use crate::observe::{Api, CountSource, Outcome, Skip};

/// The `prompt_size` bands, each with the estimated length that it stays below.
const PROMPT_SIZES: [(u64, &str); 3] = [(1000, "0-1k"), (4000, "1k-4k"), (16_000, "4k-16k")];
const LARGEST_PROMPTS: &str = "16k+";

pub(crate) fn prompt_size(tokens: u64) -> &'static str {
    let band = PROMPT_SIZES.iter().find(|(below, _)| tokens < *below);
    band.map_or(LARGEST_PROMPTS, |(_, name)| name)
}

/// Series that `rate()` needs to have seen at zero are created ahead, in groups, so that a name
/// the engine never accepts costs a few counters and an embedding model no speed histograms.
pub(crate) struct Model {
    pub label: Arc<str>,
    pub table: Table,
    pub streamed_tokens: Counter,
    /// `streamed_tokens` at the last tick.
    pub tokens_at_tick: AtomicU64,
    /// Whether any request has ended under this label.
    pub used: AtomicBool,
    /// Whether it has left the scrape, perhaps with requests still open.
    pub evicted: AtomicBool,
    /// Each request holds a clone, from its arrival until it is settled.
    pub lease: Arc<()>,
    findings: FindingCounters,
    /// A bit for each API whose outcomes exist, and one for each whose histograms do.
    outcomes_ready: AtomicU64,
    histograms_ready: AtomicU64,
}

impl Model {
    pub fn new(label: &str, layout: &Arc<Layout>) -> Arc<Self> {
        let label: Arc<str> = label.into();
        let table = Table::new(Some(label.clone()), layout.clone());
        for source in CountSource::VARIANTS {
            table.counter(CounterId::InputTokens, &[source.into()]);
            table.counter(CounterId::OutputTokens, &[source.into()]);
        }
        table.counter(CounterId::CachedInputTokens, &[]);
        table.counter(CounterId::ReasoningTokens, &[]);
        for reason in Skip::VARIANTS {
            table.counter(CounterId::SkippedMeasurements, &[reason.into()]);
        }
        for objective in Objective::VARIANTS {
            table.counter(CounterId::SloRequests, &objective.labels(true));
            table.counter(CounterId::SloRequests, &objective.labels(false));
        }
        Arc::new(Self {
            label,
            streamed_tokens: table.counter(CounterId::StreamedTokens, &[]),
            table,
            tokens_at_tick: AtomicU64::new(0),
            used: AtomicBool::new(false),
            evicted: AtomicBool::new(false),
            lease: Arc::default(),
            findings: FindingCounters::default(),
            outcomes_ready: AtomicU64::new(0),
            histograms_ready: AtomicU64::new(0),
        })
    }

    pub fn expect_outcomes(&self, api: Api) {
        if is_first(&self.outcomes_ready, api) {
            for outcome in Outcome::VARIANTS {
                let key = [api.into(), outcome.into()];
                self.table.counter(CounterId::Requests, &key);
            }
        }
    }

    /// Leaves out what only some engines report.
    pub fn expect_samples(&self, api: Api) {
        use HistogramId::*;

        if !is_first(&self.histograms_ready, api) {
            return;
        }
        let operation = [api.operation().into()];
        self.table.histogram(RequestDuration, &operation);
        self.table.histogram(RequestInputTokens, &operation);
        self.table.histogram(AbandonedWait, &[]);
        if !api.generates() {
            return;
        }
        self.findings.expect(&self.table);
        self.table.histogram(RequestOutputTokens, &operation);
        for size in PROMPT_SIZES.map(|(_, name)| name) {
            self.table.histogram(TimeToFirstToken, &[size]);
        }
        self.table.histogram(TimeToFirstToken, &[LARGEST_PROMPTS]);
        for id in [
            OutputSpeed,
            TimeToFirstAnswer,
            InterTokenLatency,
            AggregateSpeed,
            EndToEndSpeed,
            TokensPerEvent,
        ] {
            self.table.histogram(id, &[]);
        }
    }

    pub fn is_idle(&self) -> bool {
        Arc::strong_count(&self.lease) == 1
    }
}

impl ModelSink for Model {
    fn name(&self) -> &Arc<str> {
        &self.label
    }

    fn add(&self, finding: Finding) {
        self.findings.add(&self.table, finding);
    }
}

fn is_first(seen: &AtomicU64, api: Api) -> bool {
    const { assert!(Api::VARIANTS.len() <= 64) };
    let bit = 1 << api as u64;
    seen.fetch_or(bit, Relaxed) & bit == 0
}
