//! The flags of `bench`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, value_parser};
use serde_json::{Map, Value};

use super::endpoint::route::Family;
use super::workload::load::MAX_RATE;
use crate::export::request_log::rounded;
use crate::observe::CountSource;
use crate::tools::conclude::{RESULT, ResultArgs};
use crate::tools::log::Window;
use crate::tools::result::Pattern;

const ENDPOINTS: &str = "Endpoints (give a flag once for all, or once for each)";
const LOAD: &str = "Load";
const WORKLOAD: &str = "Workload";

/// Measure an endpoint's speed with requests of a known shape
#[derive(Args, Clone, Debug)]
#[command(group = ArgGroup::new("arriving").args(["rate", "find_rate", "replay"]).multiple(true).conflicts_with_all(["concurrency", "runs"]))]
#[command(mut_arg("since", |flag| flag.requires("replay")), mut_arg("until", |flag| flag.requires("replay")))]
#[command(after_help = "\
Examples:
  toktach bench --url localhost:8000 --model llama
  toktach bench --url localhost:8000 --model llama --concurrency 1,4,16 --save before.json
  toktach bench --url localhost:8000 --model llama --rate 1,2,4 --duration 2m
  toktach bench --url localhost:8000 --model llama --find-rate --slo-ttft 500ms
  toktach bench --url localhost:8000 --model llama --replay requests.log --speed 2 --ignore-eos
  toktach bench --url localhost:8080 --api openai --url localhost:11434 --api ollama --model smol

The API key comes from TOKTACH_API_KEY.
Exit codes: 0 done, 1 error, 2 usage, 3 regression, 4 inconclusive, 130 interrupted.")]
pub struct BenchArgs {
    /// The server: its address, its base URL or a whole route
    #[arg(long, required = true, help_heading = ENDPOINTS)]
    pub url: Vec<String>,
    /// The model to ask for
    #[arg(long, required = true, help_heading = ENDPOINTS)]
    pub model: Vec<String>,
    /// The API to speak [default: that of the URL's route, else openai]
    #[arg(long, ignore_case = true, help_heading = ENDPOINTS)]
    pub api: Vec<Family>,
    /// The variable that holds the API key, or `none` [default: TOKTACH_API_KEY]
    #[arg(long, value_name = "VARIABLE", help_heading = ENDPOINTS)]
    pub api_key_env: Vec<String>,
    /// What to call the endpoint in the result
    #[arg(long, help_heading = ENDPOINTS)]
    pub name: Vec<String>,
    /// The engine and its version, to state in the result
    #[arg(long, value_name = "TEXT", help_heading = ENDPOINTS)]
    pub engine: Vec<String>,
    /// The hardware, to state in the result
    #[arg(long, value_name = "TEXT", help_heading = ENDPOINTS)]
    pub hardware: Vec<String>,
    /// The weights' precision, to state in the result
    #[arg(long, value_name = "TEXT", help_heading = ENDPOINTS)]
    pub precision: Vec<String>,
    /// The number of GPUs, to state in the result
    #[arg(long, value_name = "N", help_heading = ENDPOINTS)]
    pub gpus: Vec<u32>,

    /// Clients that each wait for their reply; a list such as 1,4,16 sweeps
    #[arg(long, value_name = "N,..", default_value = "1", value_delimiter = ',', value_parser = count::<1, 10_000>, help_heading = LOAD)]
    pub concurrency: Vec<u32>,
    /// Requests that each client sends, one after another [default: 5]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = LOAD)]
    pub runs: Option<u32>,
    /// Requests per second that do not wait for replies; a list such as 0.5,1,2 sweeps
    #[arg(long, value_name = "R,..", value_delimiter = ',', value_parser = rate, help_heading = LOAD)]
    pub rate: Vec<f64>,
    /// Search for the highest rate at which 95% of requests meet the SLO, from --rate or 1
    #[arg(long, help_heading = LOAD)]
    pub find_rate: bool,
    /// Send the times and sizes of a request log, or of an Azure or Mooncake trace; with a rate, only the sizes
    #[arg(long, value_name = "TRACE", conflicts_with_all = ["prompts", "prompt_tokens"], help_heading = LOAD)]
    pub replay: Option<PathBuf>,
    /// How much faster than recorded to replay; a list such as 1,2,4 sweeps
    #[arg(long, value_name = "X,..", default_value = "1", value_delimiter = ',', requires = "replay", conflicts_with_all = ["rate", "find_rate"], value_parser = speed, help_heading = LOAD)]
    pub speed: Vec<f64>,
    #[command(flatten, next_help_heading = LOAD)]
    pub window: Window,
    /// How long each row goes on sending [default: 1m for a rate]
    #[arg(long, conflicts_with = "runs", value_parser = crate::duration::above_zero, help_heading = LOAD)]
    pub duration: Option<Duration>,
    /// How a rate's requests are spread over time
    #[arg(long, value_name = "PATTERN", default_value = "poisson", ignore_case = true, requires = "arriving", help_heading = LOAD)]
    pub arrivals: Pattern,
    /// Runs with the same seed have the same random times
    #[arg(long, value_name = "N", default_value_t = 1, requires = "arriving", help_heading = LOAD)]
    pub seed: u64,
    /// Arrivals stop when this many requests are open
    #[arg(long, value_name = "N", default_value = "4096", requires = "arriving", value_parser = count::<1, 50_000>, help_heading = LOAD)]
    pub max_open: u32,
    /// Unmeasured requests to each endpoint beforehand
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = LOAD)]
    pub warmup: u32,

    /// The length of generated prompts; a list such as 1k,10k sweeps
    #[arg(long, value_name = "N,..", default_value = "1000", value_delimiter = ',', value_parser = count::<20, 2_000_000>, help_heading = WORKLOAD)]
    pub prompt_tokens: Vec<u32>,
    /// The most tokens that a reply may have [default: 512, or fewer on a slow engine]
    #[arg(long, value_name = "N", value_parser = count::<1, 1_000_000>, help_heading = WORKLOAD)]
    pub output_tokens: Option<u32>,
    /// Your own prompts: text with one on each line, JSON or JSON Lines
    #[arg(long, value_name = "FILE", conflicts_with = "prompt_tokens", help_heading = WORKLOAD)]
    pub prompts: Option<PathBuf>,
    /// Fields of the prompt file to leave out, which would otherwise be refused
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', requires = "prompts", help_heading = WORKLOAD)]
    pub ignore_field: Vec<String>,
    /// Send your prompts without the random tag that defeats the prefix cache
    #[arg(long, requires = "prompts", help_heading = WORKLOAD)]
    pub verbatim: bool,
    /// Make vLLM, SGLang or llama.cpp generate the whole output length
    #[arg(long, help_heading = WORKLOAD)]
    pub ignore_eos: bool,
    /// A JSON object to merge into every request; null removes a field
    #[arg(long, value_name = "JSON", value_parser = json_object, help_heading = WORKLOAD)]
    pub extra_body: Option<Map<String, Value>>,
    /// A header for every request
    #[arg(long, value_name = "NAME: VALUE", help_heading = WORKLOAD)]
    pub header: Vec<String>,
    /// How long one request may take
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = crate::duration::above_zero, help_heading = WORKLOAD)]
    pub timeout: Duration,
    /// PEM roots to trust instead of the system's
    #[arg(long, value_name = "FILE", help_heading = WORKLOAD)]
    pub ca: Option<PathBuf>,

    /// Whose tokens: the engine's where it reports them, or always the tokenizer's
    #[arg(long, default_value = "engine", value_parser = count_source(), help_heading = RESULT)]
    pub count: CountSource,
    /// o200k_base, cl100k_base, a tokenizer.json or its folder, or `none`
    #[arg(long, value_name = "NAME|PATH", default_value = "o200k_base", help_heading = RESULT)]
    pub tokenizer: String,
    #[command(flatten)]
    pub result: ResultArgs,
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

/// `2.5`, `2.5/s` or `150/min`, per second.
fn rate(text: &str) -> Result<f64, &'static str> {
    let (number, unit) = text.split_once('/').unwrap_or((text, "s"));
    let unit = crate::duration::with_unit(&format!("1{}", unit.trim()));
    (number.trim().parse::<f64>().ok().zip(unit))
        .map(|(number, unit)| rounded(number / unit.as_secs_f64()))
        .filter(|rate| (0.001..=MAX_RATE).contains(rate))
        .ok_or("expected requests per second from 0.001 to 100000, such as 2.5 or 150/min")
}

fn speed(text: &str) -> Result<f64, &'static str> {
    (text.trim().trim_end_matches(['x', 'X', '×']).parse().ok())
        .filter(|speed| (0.001..=1e6).contains(speed))
        .ok_or("expected a factor from 0.001 to 1000000, such as 2 or 0.5x")
}

fn count_source() -> impl TypedValueParser<Value = CountSource> {
    PossibleValuesParser::new(["engine", "tokenizer"]).map(|name| match &*name {
        "engine" => CountSource::Engine,
        _ => CountSource::Tokenizer,
    })
}

fn json_object(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text).map_err(|error| format!("expected a JSON object: {error}"))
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
}
