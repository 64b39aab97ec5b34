//! Resolves the flags into what will be sent, before anything is.

mod endpoints;

use std::env;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::iproduct;

use super::args::BenchArgs;
use super::endpoint::request::Requests;
use super::workload::load::Load;
use super::workload::prompt_file;
use super::workload::prompts::{Prompts, digest};
use super::workload::trace::Trace;
use crate::metrics::SloTargets;
use crate::observe::{CountSource, Rules};
use crate::tokenize::{Source, Tokenizers, Vocabulary, hub_cache};
use crate::tools::result::{Arrivals, Subject, Workload};

const DEFAULT_OUTPUT_TOKENS: u32 = 512;
const MAX_REPLAY_SECONDS: f64 = 366.0 * 86_400.0;
const DEFAULT_RUNS: u32 = 5;
const DEFAULT_DURATION: Duration = Duration::from_secs(60);

pub struct Plan {
    pub targets: Vec<Target>,
    /// Whether each case is only where a search starts.
    pub find_rate: bool,
    /// Whether no flag fixes the run's length, so that it may be cut to suit a slow engine.
    pub may_shorten: bool,
    pub seed: u64,
    pub max_open: u32,
    pub slo: SloTargets,
    pub warmup: u32,
    /// On what the input held that will not be sent.
    pub notes: Vec<String>,
    pub timeout: Duration,
    pub rules: Arc<Rules>,
    pub tokenizer: Option<String>,
}

/// One model at one endpoint.
pub struct Target {
    pub requests: Requests,
    /// Never empty.
    pub cases: Vec<Case>,
}

/// One row of the result.
#[derive(Clone)]
pub struct Case {
    pub subject: Subject,
    pub load: Load,
    pub prompts: Prompts,
}

impl Case {
    pub fn under(mut self, load: Load) -> Self {
        if let Some(workload) = &mut self.subject.workload {
            (workload.concurrency, workload.arrivals) = match load {
                Load::Clients { count, .. } => (Some(count), None),
                Load::Arrivals(arrivals) => (None, Some(arrivals)),
            };
        }
        Self { load, ..self }
    }
}

impl Plan {
    /// Without `--output-tokens`, a run has its baseline's limit.
    pub fn new(args: &BenchArgs, baselines_limit: Option<u32>) -> Result<Self> {
        let output_tokens = args
            .output_tokens
            .or(baselines_limit)
            .unwrap_or(DEFAULT_OUTPUT_TOKENS);
        let mut extra_body = args.extra_body.clone().unwrap_or_default();
        if args.ignore_eos {
            extra_body.insert("ignore_eos".into(), true.into());
        }
        let extra_body_digest = (!extra_body.is_empty()).then(|| digest(extra_body.clone().into()));

        let endpoints = endpoints::resolve(args, output_tokens, &extra_body)?;
        let (shapes, notes) = prompts(args, output_tokens)?;
        let loads = loads(args, &shapes[0])?;
        let target = |(subject, requests): (Subject, Requests)| {
            let mut cases = Vec::new();
            for (prompts, &load) in iproduct!(&shapes, &loads) {
                let mut case = Case {
                    subject: subject.clone(),
                    load,
                    prompts: prompts.clone(),
                };
                case.subject.workload = Some(Workload {
                    concurrency: None,
                    arrivals: None,
                    prompt_tokens: prompts.tokens(),
                    output_tokens,
                    prompts_digest: prompts.digest(),
                    extra_body_digest: extra_body_digest.clone(),
                });
                cases.push(case.under(load));
            }
            Target { requests, cases }
        };
        let (tokenizer, vocabulary) = vocabulary(args)?.unzip();
        let is_one_client = matches!(loads[..], [Load::Clients { count: 1, .. }]);
        let length_is_free = (args.runs, args.duration, args.output_tokens) == (None, None, None)
            && args.result.baseline.is_none()
            && args.extra_body.is_none();
        Ok(Self {
            targets: endpoints.into_iter().map(target).collect(),
            find_rate: args.find_rate,
            may_shorten: shapes.len() == 1 && is_one_client && length_is_free,
            seed: args.seed,
            max_open: args.max_open,
            slo: args.result.targets.slo(),
            warmup: args.warmup,
            notes,
            timeout: args.timeout,
            rules: Arc::new(Rules::new(Tokenizers::single(vocabulary), args.count)),
            tokenizer,
        })
    }

    pub fn cases(&self) -> impl Iterator<Item = &Case> {
        self.targets.iter().flat_map(|target| &target.cases)
    }
}

fn distinct<T: Copy + PartialEq>(values: &[T]) -> impl Iterator<Item = T> {
    values
        .iter()
        .enumerate()
        .filter(|&(at, value)| !values[..at].contains(value))
        .map(|(_, &value)| value)
}

fn loads(args: &BenchArgs, prompts: &Prompts) -> Result<Vec<Load>> {
    let clients = |count| Load::Clients {
        count,
        runs: args
            .duration
            .is_none()
            .then(|| args.runs.unwrap_or(DEFAULT_RUNS)),
        time: args.duration,
    };
    let arrivals = |requests_per_second| {
        Load::Arrivals(Arrivals {
            pattern: args.arrivals,
            speed: None,
            requests_per_second,
            duration_seconds: args.duration.unwrap_or(DEFAULT_DURATION).as_secs_f64(),
        })
    };
    Ok(match (&args.rate[..], args.find_rate) {
        ([], false) if let Prompts::Traced(trace) = prompts => {
            let replays: Vec<_> = distinct(&args.speed)
                .map(|speed| trace.arrivals(speed, args.duration))
                .collect();
            ensure!(
                replays
                    .iter()
                    .all(|replay| replay.duration_seconds <= MAX_REPLAY_SECONDS),
                "the replay would last over a year; choose a part with --since or --duration, or raise --speed"
            );
            replays.into_iter().map(Load::Arrivals).collect()
        }
        ([], false) => distinct(&args.concurrency).map(clients).collect(),
        ([], true) => vec![arrivals(1.0)],
        ([_, _, ..], true) => bail!("--find-rate starts from one --rate, not from a list"),
        (rates, _) => distinct(rates).map(arrivals).collect(),
    })
}

fn prompts(args: &BenchArgs, output_tokens: u32) -> Result<(Vec<Prompts>, Vec<String>)> {
    if let Some(path) = &args.replay {
        let (trace, notes) = Trace::open(path, args.window)
            .with_context(|| format!("cannot replay {}", path.display()))?;
        Ok((vec![Prompts::Traced(trace.into())], notes))
    } else if let Some(path) = &args.prompts {
        let (prompts, notes) = prompt_file::read(path, &args.ignore_field)
            .with_context(|| format!("cannot use the prompts in {}", path.display()))?;
        let (prompts, tagged) = (prompts.into(), !args.verbatim);
        Ok((vec![Prompts::Given { prompts, tagged }], notes))
    } else {
        let shapes = distinct(&args.prompt_tokens).map(|tokens| Prompts::Generated {
            tokens,
            output_tokens,
        });
        Ok((shapes.collect(), Vec::new()))
    }
}

fn vocabulary(args: &BenchArgs) -> Result<Option<(String, Arc<Vocabulary>)>> {
    if args.tokenizer.eq_ignore_ascii_case("none") {
        if args.count == CountSource::Tokenizer {
            bail!("--count tokenizer needs a tokenizer, but --tokenizer is none");
        }
        return Ok(None);
    }
    let source: Source = args.tokenizer.parse()?;
    let vocabulary = Vocabulary::load(&source, hub_cache(|name| env::var(name).ok()).as_deref())
        .with_context(|| format!("cannot load the tokenizer {source}"))?;
    Ok(Some((source.to_string(), vocabulary)))
}
