//! The flags of `bench` and `report`.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use serde_json::{Map, Value};

use super::document::Dimension;
use super::measure::Family;
use super::render::Format;
use crate::duration;
use crate::export::request_log::parse_time;
use crate::observe::CountSource;

const ENDPOINTS: &str = "Endpoints (give a flag once for all, or once for each)";
const WORKLOAD: &str = "Workload";
const RESULT: &str = "Result";

/// Measure an endpoint's speed with requests of a known shape
#[derive(Args, Clone, Debug)]
#[command(after_help = "\
Examples:
  toktach bench --url localhost:8000 --model llama
  toktach bench --url localhost:8000 --model llama --concurrency 1,4,16 --save before.json
  toktach bench --url localhost:8080 --api openai --url localhost:11434 --api ollama --model smol

The API key comes from TOKTACH_API_KEY.
Exit codes: 0 done, 1 error, 2 usage, 3 regression, 4 inconclusive, 130 interrupted.")]
pub struct BenchArgs {
    /// The server: its address, its base URL or a whole route
    #[arg(long, required = true, help_heading = ENDPOINTS)]
    pub(super) url: Vec<String>,
    /// The model to ask for
    #[arg(long, required = true, help_heading = ENDPOINTS)]
    pub(super) model: Vec<String>,
    /// The API to speak [default: that of the URL's route, else openai]
    #[arg(long, ignore_case = true, help_heading = ENDPOINTS)]
    pub(super) api: Vec<Family>,
    /// The variable that holds the API key, or `none` [default: TOKTACH_API_KEY]
    #[arg(long, value_name = "VARIABLE", help_heading = ENDPOINTS)]
    pub(super) api_key_env: Vec<String>,
    /// What to call the endpoint in the result
    #[arg(long, help_heading = ENDPOINTS)]
    pub(super) name: Vec<String>,
    /// The engine and its version, to state in the result
    #[arg(long, value_name = "TEXT", help_heading = ENDPOINTS)]
    pub(super) engine: Vec<String>,
    /// The hardware, to state in the result
    #[arg(long, value_name = "TEXT", help_heading = ENDPOINTS)]
    pub(super) hardware: Vec<String>,
    /// The weights' precision, to state in the result
    #[arg(long, value_name = "TEXT", help_heading = ENDPOINTS)]
    pub(super) precision: Vec<String>,
    /// The number of GPUs, to state in the result
    #[arg(long, value_name = "N", help_heading = ENDPOINTS)]
    pub(super) gpus: Vec<u32>,

    /// Requests that each concurrent client sends, one after another
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..), help_heading = WORKLOAD)]
    pub(super) runs: u32,
    /// Unmeasured requests to each endpoint beforehand
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = WORKLOAD)]
    pub(super) warmup: u32,
    /// Concurrent clients; a list such as 1,4,16 sweeps
    #[arg(long, value_name = "N,..", default_value = "1", value_delimiter = ',', value_parser = count::<1, 10_000>, help_heading = WORKLOAD)]
    pub(super) concurrency: Vec<u32>,
    /// The length of generated prompts; a list such as 1k,10k sweeps
    #[arg(long, value_name = "N,..", default_value = "1000", value_delimiter = ',', value_parser = count::<20, 2_000_000>, help_heading = WORKLOAD)]
    pub(super) prompt_tokens: Vec<u32>,
    /// The most tokens that a reply may have
    #[arg(long, value_name = "N", default_value = "512", value_parser = count::<1, 1_000_000>, help_heading = WORKLOAD)]
    pub(super) output_tokens: u32,
    /// Your own prompts: text with one on each line, JSON or JSON Lines
    #[arg(long, value_name = "FILE", conflicts_with = "prompt_tokens", help_heading = WORKLOAD)]
    pub(super) prompts: Option<PathBuf>,
    /// Send your prompts without the random tag that defeats the prefix cache
    #[arg(long, requires = "prompts", help_heading = WORKLOAD)]
    pub(super) verbatim: bool,
    /// Make vLLM, SGLang or llama.cpp generate the whole output length
    #[arg(long, help_heading = WORKLOAD)]
    pub(super) ignore_eos: bool,
    /// A JSON object to merge into every request; null removes a field
    #[arg(long, value_name = "JSON", value_parser = json_object, help_heading = WORKLOAD)]
    pub(super) extra_body: Option<Map<String, Value>>,
    /// A header for every request
    #[arg(long, value_name = "NAME: VALUE", help_heading = WORKLOAD)]
    pub(super) header: Vec<String>,
    /// How long one request may take
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = crate::duration::above_zero, help_heading = WORKLOAD)]
    pub(super) timeout: Duration,
    /// PEM roots to trust instead of the system's
    #[arg(long, value_name = "FILE", help_heading = WORKLOAD)]
    pub(super) ca: Option<PathBuf>,

    /// Whose tokens: the engine's where it reports them, or always the tokenizer's
    #[arg(long, default_value = "engine", value_parser = count_source(), help_heading = RESULT)]
    pub(super) count: CountSource,
    /// o200k_base, cl100k_base, a tokenizer.json or its folder, or `none`
    #[arg(long, value_name = "NAME|PATH", default_value = "o200k_base", help_heading = RESULT)]
    pub(super) tokenizer: String,
    #[command(flatten)]
    pub(super) result: ResultArgs,
}

/// Summarise a request log
#[derive(Args, Clone, Debug)]
#[command(after_help = "\
Examples:
  toktach report requests.log
  toktach report requests.log* --by concurrency,header:x-tenant --since 24h
  kubectl logs my-pod -c toktach | toktach report - --baseline last-week.json

Exit codes: 0 done, 1 error, 2 usage, 3 regression, 4 inconclusive.")]
pub struct ReportArgs {
    /// Files written by --request-log, plain or compressed; `-` is standard input
    #[arg(value_name = "LOG", required = true)]
    pub(super) logs: Vec<PathBuf>,
    /// Split each model's row by prompt-size, concurrency, api or header:NAME
    #[arg(long, value_name = "WHAT,..", value_delimiter = ',')]
    pub(super) by: Vec<Dimension>,
    /// Only requests that ended at or after this time or date (UTC unless it has an offset), or this long ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(super) since: Option<SystemTime>,
    /// Only requests that ended before this time or date (UTC unless it has an offset), or this long ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(super) until: Option<SystemTime>,
    #[command(flatten)]
    pub(super) result: ResultArgs,
}

// What both commands do with their result.
#[derive(Args, Clone, Debug)]
pub(super) struct ResultArgs {
    /// How to print the result
    #[arg(long, default_value = "table", ignore_case = true, help_heading = RESULT)]
    pub format: Format,
    /// Also write the result as JSON, to serve as a later baseline
    #[arg(long, value_name = "FILE", help_heading = RESULT)]
    pub save: Option<PathBuf>,
    /// Compare with an earlier JSON result, and exit with 3 on a regression
    #[arg(long, value_name = "FILE", help_heading = RESULT)]
    pub baseline: Option<PathBuf>,
    /// How far the median output speed may fall
    #[arg(long, value_name = "PERCENT", default_value = "10%", requires = "baseline", value_parser = percent::<99>, help_heading = RESULT)]
    pub threshold: f64,
    /// How far the median TTFT may rise [default: shown, not judged]
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = percent::<10_000>, help_heading = RESULT)]
    pub ttft_threshold: Option<f64>,
    /// The share of failed requests that a comparison bears [default: bench 0%, report 1%]
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = percent::<100>, help_heading = RESULT)]
    pub max_failed: Option<f64>,
}

fn count<const MIN: u32, const MAX: u32>(text: &str) -> Result<u32, String> {
    let text = text.trim();
    let (digits, unit) = text
        .strip_suffix(['k', 'K'])
        .map_or((text, 1), |digits| (digits, 1000));
    // A list splits `10,000` into 10 and 000.
    let number = digits
        .parse::<u32>()
        .ok()
        .filter(|_| !digits.starts_with('0'));
    number
        .and_then(|number| number.checked_mul(unit))
        .filter(|n| (MIN..=MAX).contains(n))
        .ok_or_else(|| {
            format!("expected a whole number from {MIN} to {MAX}, without separators: 10000 or 10k")
        })
}

/// `10%` or `10`, as a fraction.
fn percent<const MAX: u32>(text: &str) -> Result<f64, String> {
    let number = text
        .trim()
        .trim_end_matches('%')
        .trim_end()
        .parse::<f64>()
        .ok();
    let number = number
        .filter(|number| (0.0..=f64::from(MAX)).contains(number))
        .ok_or_else(|| format!("expected a percentage from 0% to {MAX}%"))?;
    if number > 0.0 && number < 1.0 && !text.contains('%') {
        return Err(format!(
            "write {number}% or {:.0}%, whichever you mean",
            number * 100.0
        ));
    }
    Ok(number / 100.0)
}

fn count_source() -> impl TypedValueParser<Value = CountSource> {
    PossibleValuesParser::new(["engine", "tokenizer"]).map(|name| {
        if name == "engine" {
            CountSource::Engine
        } else {
            CountSource::Tokenizer
        }
    })
}

fn json_object(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text).map_err(|error| format!("expected a JSON object: {error}"))
}

fn time(text: &str) -> Result<SystemTime, String> {
    ["", ":00", " 00:00:00"]
        .iter()
        .find_map(|rest| parse_time(&format!("{text}{rest}")))
        .or_else(|| SystemTime::now().checked_sub(duration::with_unit(text)?))
        .ok_or_else(|| "expected 2026-03-01, 2026-03-01T12:00:00Z or a duration such as 24h".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousands_separator_is_not_taken_for_a_list() {
        assert_eq!(count::<1, 20_000>("10k"), Ok(10_000));
        assert!(count::<1, 20_000>("000").is_err());
        assert!(count::<1, 20_000>("024").is_err());
        assert!(count::<1, 20_000>("4294968k").is_err());
    }

    #[test]
    fn a_fraction_is_not_taken_for_a_percentage() {
        assert_eq!(percent::<99>("10"), Ok(0.1));
        assert_eq!(percent::<99>("0.5%"), Ok(0.005));
        assert_eq!(
            percent::<99>("0.1"),
            Err("write 0.1% or 10%, whichever you mean".into())
        );
        assert!(percent::<99>("NaN").is_err());
    }

    #[test]
    fn times_may_leave_out_their_end() {
        let midnight = time("2026-03-01T00:00:00Z").unwrap();
        assert_eq!(time("2026-03-01"), Ok(midnight));
        assert_eq!(time("2026-03-01 00:00"), Ok(midnight));
        assert!(time("1h").unwrap() < SystemTime::now());
        assert!(time("yesterday").is_err());
    }

    #[test]
    fn a_time_ago_reads_like_every_other_duration() {
        let six_minutes_ago = time("6m").unwrap();
        assert!(time("5M").unwrap() > six_minutes_ago);
        assert!(time("2026").is_err());
        assert!(time("2years").unwrap() < time("400d").unwrap());
    }
}
