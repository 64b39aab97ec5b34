//! The result of `bench` or `report`, as stored in JSON. Fields may be added; none changes its
//! name or meaning.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::str::FromStr;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumIter, IntoStaticStr};

use crate::metrics::{Deployment, SloTargets};
use crate::observe::{Api, Outcome, Skip};

pub const FORMAT: &str = "toktach.result";
const VERSION: u32 = 1;
/// A rate meets the SLO if this share of its requests meet both targets.
pub const REQUIRED_GOODPUT: f64 = 0.95;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Document {
    pub format: String,
    pub version: u32,
    pub toktach_version: String,
    pub source: Source,
    /// When the first and the last request ended, in RFC 3339.
    pub from: String,
    pub to: String,
    pub interrupted: bool,
    /// Whether `report` could not read most of its input.
    #[serde(default)]
    pub mostly_unread: bool,
    pub grouped_by: Vec<Dimension>,
    #[serde(skip_deserializing)]
    pub definitions: Definitions,
    /// What goodput was judged against. The first results had none.
    pub slo: Option<Slo>,
    pub rows: Vec<Row>,
    /// What `--find-rate` found, for each endpoint and prompt length.
    #[serde(default)]
    pub highest_rates: Vec<HighestRate>,
    /// What a reader should know before quoting the figures.
    pub notes: Vec<String>,
    #[serde(skip_deserializing)]
    pub comparison: Option<Comparison>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    Bench,
    Report,
}

/// Travels with every result, since "tokens per second" alone means three different things.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Definitions {
    pub output_tokens_per_second: &'static str,
    pub end_to_end_tokens_per_second: &'static str,
    pub aggregate_tokens_per_second: &'static str,
}

impl Default for Definitions {
    fn default() -> Self {
        Self {
            output_tokens_per_second: "one request's output speed, TTFT excluded",
            end_to_end_tokens_per_second: "one request's output over its whole time, TTFT included",
            aggregate_tokens_per_second: "all requests' output per second in which any was open",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slo {
    pub time_to_first_token_seconds: f64,
    pub output_tokens_per_second: f64,
}

impl From<SloTargets> for Slo {
    fn from(targets: SloTargets) -> Self {
        Self {
            time_to_first_token_seconds: targets.time_to_first_token.as_secs_f64(),
            output_tokens_per_second: targets.output_speed,
        }
    }
}

/// The two ends of a search for the highest rate that meets the SLO.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HighestRate {
    pub name: String,
    pub prompt_tokens: Option<u32>,
    /// None if no rate met the SLO.
    pub requests_per_second: Option<f64>,
    /// The lowest rate that missed it. None if the engine's limit was not reached.
    pub missed_at_requests_per_second: Option<f64>,
}

/// Something that splits a model's requests into rows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(into = "String", try_from = "String")]
#[strum(serialize_all = "kebab-case")]
pub enum Dimension {
    /// Periods of this length, counted from the epoch.
    #[strum(to_string = "time:{0}")]
    Time(humantime::Duration),
    Revision,
    Instance,
    Caller,
    #[strum(to_string = "header:{0}")]
    Header(String),
    Api,
    PromptSize,
    Concurrency,
}

/// What a row measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub name: String,
    pub model: String,
    /// Without its query. `report` has none.
    pub url: Option<String>,
    /// None if a report's row mixes several.
    pub api: Option<Api>,
    pub deployment: Deployment,
    /// What `bench` asked for.
    pub workload: Option<Workload>,
    /// The row's value in each of a report's dimensions.
    pub group: BTreeMap<Dimension, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    /// The number of clients that wait for their replies. None with `arrivals`.
    pub concurrency: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrivals: Option<Arrivals>,
    /// None with a prompt file.
    pub prompt_tokens: Option<u32>,
    pub output_tokens: u32,
    /// Digests tell whether two runs were alike without storing what they sent.
    pub prompts_digest: Option<String>,
    pub extra_body_digest: Option<String>,
}

/// Requests that are sent at their own times, whatever became of the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrivals {
    pub pattern: Pattern,
    /// Of a replay: 2 is twice as fast as it was recorded.
    pub speed: Option<f64>,
    pub requests_per_second: f64,
    pub duration_seconds: f64,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Pattern {
    /// At random times, as independent users send them
    Poisson,
    /// Equally far apart
    #[value(alias = "constant")]
    Even,
    /// At the times of a trace.
    #[value(skip)]
    Replay,
}

/// Distributions and the aggregate speed cover successful requests; counts and totals cover all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub subject: Subject,
    /// `engine`, a vocabulary's name, or `mixed`.
    pub tokens_counted_by: Option<String>,
    pub requests: u64,
    pub ok: u64,
    pub failed: BTreeMap<Outcome, u64>,
    pub skipped: BTreeMap<Skip, u64>,
    pub input_tokens_total: u64,
    pub cached_input_tokens_total: u64,
    pub output_tokens_total: u64,
    pub concurrency: Option<Spread>,
    pub input_tokens: Option<Spread>,
    pub output_tokens: Option<Spread>,
    pub output_tokens_per_second: Option<Spread>,
    pub end_to_end_tokens_per_second: Option<Spread>,
    pub aggregate_tokens_per_second: Option<f64>,
    pub prompt_tokens_per_second: Option<Spread>,
    pub time_to_first_token_seconds: Option<Spread>,
    pub time_to_first_answer_token_seconds: Option<Spread>,
    /// A log does not keep single gaps, so only `bench` has this.
    pub inter_token_latency_seconds: Option<Spread>,
    pub longest_gap_seconds: Option<Spread>,
    pub duration_seconds: Option<Spread>,
    pub engine_output_tokens_per_second: Option<Spread>,
    pub engine_prompt_tokens_per_second: Option<Spread>,
    pub engine_load_seconds: Option<Spread>,
    /// A cold model loads during the warm-up, which no other figure includes.
    pub engine_warmup_load_seconds: Option<f64>,
    /// Successful requests, over the time from the first one's start to the last one's end.
    pub requests_per_second: Option<f64>,
    /// The same for the requests that met the SLO.
    pub good_requests_per_second: Option<f64>,
    /// The share of the judged requests that met the SLO.
    pub goodput_ratio: Option<f64>,
    /// The row's part of all the requests and tokens in a report.
    pub share: Option<Share>,
    /// Those of `client_abort` that had missed the SLO when their client left.
    pub abandoned: Option<u64>,
    /// Each reply's length over the limit that `bench` gave it.
    pub output_to_limit_ratio: Option<Spread>,
    /// How long after its time each arrival was sent.
    pub send_delay_seconds: Option<Spread>,
    /// Whether arrivals stopped at `--max-open`.
    #[serde(default)]
    pub reached_max_open: bool,
}

/// As fractions. None where nothing was counted.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Share {
    pub requests: Option<f64>,
    pub input_tokens: Option<f64>,
    pub output_tokens: Option<f64>,
}

/// The distribution of one figure.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub samples: u64,
    pub median: f64,
    pub mean: f64,
    pub min: f64,
    pub p10: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
    /// The standard error of the median's logarithm, from which a comparison gets its interval.
    pub median_relative_error: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub baseline: String,
    pub verdict: BaselineVerdict,
    /// Why it was refused, and what was left out.
    pub reasons: Vec<String>,
    pub changes: Vec<Change>,
    /// For drawing them beside the present ones.
    #[serde(skip)]
    pub baseline_rows: Vec<Row>,
}

/// In rising order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum BaselineVerdict {
    Pass,
    Inconclusive,
    Refused,
    Regression,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, EnumIter)]
pub enum Metric {
    #[serde(rename = "output_tokens_per_second")]
    OutputSpeed,
    #[serde(rename = "time_to_first_token_seconds")]
    TimeToFirstToken,
    #[serde(rename = "goodput_ratio")]
    Goodput,
}

/// How one figure moved. Changes are fractions of the baseline: -0.15 is 15% lower.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    /// An index into the document's rows.
    pub row: usize,
    pub metric: Metric,
    pub baseline: f64,
    pub current: f64,
    pub change: f64,
    pub confidence_interval_95: [f64; 2],
    /// None for a figure that is shown but not judged, like its verdict.
    pub threshold: Option<f64>,
    pub verdict: Option<BaselineVerdict>,
}

impl Document {
    pub fn new(source: Source, from: SystemTime, to: SystemTime, rows: Vec<Row>) -> Self {
        Self {
            format: FORMAT.into(),
            version: VERSION,
            toktach_version: env!("CARGO_PKG_VERSION").into(),
            source,
            from: timestamp(from),
            to: timestamp(to),
            interrupted: false,
            mostly_unread: false,
            grouped_by: Vec::new(),
            definitions: Definitions::default(),
            slo: None,
            rows,
            highest_rates: Vec::new(),
            notes: Vec::new(),
            comparison: None,
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        const HINT: &str = "make one with --save or --format json";
        let text = crate::text::decode(&fs::read(path)?)?;
        ensure!(!text.trim().is_empty(), "the file is empty; {HINT}");
        let value: Value = serde_json::from_str(&text)
            .map_err(|error| anyhow!("it is not a JSON result ({error}); {HINT}"))?;
        ensure!(
            value["format"] == FORMAT,
            "it is not a result of bench or report; {HINT}"
        );
        if let Some(version) = value["version"].as_u64().filter(|&v| v > VERSION.into()) {
            bail!("it has version {version} of the format, which needs a newer toktach");
        }
        serde_json::from_str(&text).context("it is damaged")
    }
}

impl Comparison {
    pub fn changes_in(&self, metric: Metric) -> impl Iterator<Item = &Change> {
        (self.changes.iter()).filter(move |change| change.metric == metric)
    }
}

impl Subject {
    /// The requests that were due each second, if they did not wait for replies.
    pub fn rate(&self) -> Option<f64> {
        Some(self.workload.as_ref()?.arrivals?.requests_per_second)
    }

    /// Names the row in a sentence.
    pub fn title(&self) -> String {
        let mut parts = vec![self.name.clone()];
        let groups = self.group.iter();
        parts.extend(groups.map(|(dimension, value)| format!("{dimension} {value}")));
        if let Some(workload) = &self.workload {
            let clients = workload.concurrency.map(|n| format!("concurrency {n}"));
            let arrivals = workload.arrivals.map(|arrivals| match arrivals.speed {
                Some(speed) => format!("speed {speed}x"),
                None => format!("rate {}/s", arrivals.requests_per_second),
            });
            let prompt = workload.prompt_tokens.map(|n| format!("prompt {n}"));
            parts.extend([clients, arrivals, prompt].into_iter().flatten());
        }
        parts.join(", ")
    }
}

/// RFC 3339, to the second.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

/// What is known of a deployment, as a list for a sentence.
pub fn facts(deployment: &Deployment) -> Vec<String> {
    let Deployment {
        engine,
        hardware,
        precision,
        gpus,
    } = deployment.clone();
    let gpus = gpus.map(|gpus| format!("{gpus} GPU{}", if gpus == 1 { "" } else { "s" }));
    [engine, hardware, gpus, precision]
        .into_iter()
        .flatten()
        .filter(|fact| !fact.is_empty())
        .collect()
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let (kind, detail) = text.split_once(':').unwrap_or((&text, ""));
        let period = |text| match crate::duration::with_unit(text) {
            Some(period) if period.as_secs() > 0 && period.subsec_nanos() == 0 => {
                Ok(Self::Time(period.into()))
            }
            _ => Err("give a period of whole seconds, such as time:5m".to_owned()),
        };
        match (kind, detail.trim()) {
            ("time" | "hour", "") => period("1h"),
            ("minute", "") => period("1m"),
            ("day", "") => period("1d"),
            ("time", length) => period(length),
            ("revision", "") => Ok(Self::Revision),
            ("instance", "") => Ok(Self::Instance),
            ("caller", "") => Ok(Self::Caller),
            ("prompt-size" | "prompt_size", "") => Ok(Self::PromptSize),
            ("concurrency", "") => Ok(Self::Concurrency),
            ("api", "") => Ok(Self::Api),
            ("header", name) if !name.is_empty() => Ok(Self::Header(name.into())),
            _ => Err("rows are always by model; add time, time:PERIOD, caller, instance, revision, prompt-size, concurrency, api or header:NAME".into()),
        }
    }
}

impl From<Dimension> for String {
    fn from(dimension: Dimension) -> Self {
        dimension.to_string()
    }
}

impl TryFrom<String> for Dimension {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
