//! Says what a run will do, and afterwards where it was not what had been asked for.

use std::time::Duration;

use crate::metrics::SloTargets;
use crate::tools::bench::plan::Plan;
use crate::tools::bench::workload::load::Load;
use crate::tools::bench::workload::prompts::Prompts;
use crate::tools::render::time;
use crate::tools::result::{REQUIRED_GOODPUT, Row, Spread};

use itertools::Itertools;

/// Vocabularies differ, but not by this much on plain English.
const SHORT_PROMPT: f64 = 0.7;
const SHORT_OUTPUT: f64 = 0.9;
const LONG_OUTPUT: f64 = 1.5;
/// A chat template's opening is cached whatever the prompt.
const CACHED_PROMPT: f64 = 0.5;
/// In seconds. Arrivals are on time if 99% of them are sent within this.
const ON_TIME: f64 = 0.01;
/// A queue needs about this many replies' time to settle.
const SETTLING_REPLIES: f64 = 4.0;

/// Whether a note applies to a row, and its text.
type Check = (fn(&Row) -> Option<bool>, &'static str);

const CHECKS: &[Check] = &[
    (
        |row| {
            Some(
                median(row.input_tokens)?
                    < f64::from(row.subject.workload.as_ref()?.prompt_tokens?) * SHORT_PROMPT,
            )
        },
        "far fewer prompt tokens were counted than sent. An engine may cut a prompt to its context length, as Ollama does.",
    ),
    (
        |row| Some(row.output_to_limit_ratio?.max > LONG_OUTPUT),
        "replies ran far past --output-tokens, so the server seems to ignore the limit, or not to count reasoning in it. If it knows the limit by another name, give that with --extra-body.",
    ),
    (
        |row| Some(median(row.output_to_limit_ratio)? < SHORT_OUTPUT),
        "replies ended before their limit. On vLLM, SGLang and llama.cpp, --ignore-eos prevents that.",
    ),
    (
        |row| Some(row.subject.workload.as_ref()?.concurrency? > 1),
        "these clients wait for their replies, which flatters goodput. To see what rate the engine can serve, use --rate or --find-rate.",
    ),
    (
        |row| {
            let seconds = row.subject.workload.as_ref()?.arrivals?.duration_seconds;
            Some(
                row.goodput_ratio? >= REQUIRED_GOODPUT
                    && seconds < median(row.duration_seconds)? * SETTLING_REPLIES,
            )
        },
        "the run lasted only a few replies' time, so a queue may not have shown yet. Raise --duration.",
    ),
];

const CACHED: Check = (
    |row| {
        Some(row.cached_input_tokens_total as f64 > row.input_tokens_total as f64 * CACHED_PROMPT)
    },
    "most prompt tokens came from the engine's cache, which flatters TTFT.",
);

fn median(spread: Option<Spread>) -> Option<f64> {
    Some(spread?.median)
}

pub fn intention(plan: &Plan) -> String {
    let cases: Vec<_> = plan.cases().collect();
    let requests = cases
        .iter()
        .map(|case| case.load.requests())
        .sum::<Option<u64>>();
    let time = cases
        .iter()
        .map(|case| case.load.time())
        .sum::<Option<Duration>>();
    let (count, time) = (
        requests.map(|n| format!("{n} ")).unwrap_or_default(),
        time.map(|time| {
            humantime::format_duration(Duration::from_secs(time.as_secs_f64().ceil() as u64))
        }),
    );
    let names = cases
        .iter()
        .map(|case| &case.subject.name)
        .dedup()
        .join(", ");
    let shape = match &cases[0].subject.workload {
        Some(workload) if workload.prompt_tokens.is_some() => {
            format!(" of up to {} output tokens", workload.output_tokens)
        }
        _ => String::new(),
    };
    let what = match (time, cases[0].load) {
        (Some(time), _) if plan.find_rate => format!(
            "Searching for the highest rate that {names} can serve, in about eight trials of {time}. This overloads the engine at times"
        ),
        (Some(time), Load::Arrivals(_)) => format!(
            "Sending {count}requests{shape} to {names} over {time}, without waiting for replies"
        ),
        (Some(time), _) => format!("Sending requests{shape} to {names} for {time}"),
        _ if plan.may_shorten => format!(
            "Sending {count}requests{shape} to {names}, one at a time. That takes about two minutes at most for each endpoint"
        ),
        _ => format!("Sending {count}requests{shape} to {names}"),
    };
    format!("{what}. Ctrl-C stops early and prints what has finished.")
}

pub fn about(plan: &Plan, rows: &[Row]) -> Vec<String> {
    let mut notes = plan.notes.clone();
    let replays = plan
        .cases()
        .any(|case| matches!(case.prompts, Prompts::Traced(_)));
    // A replay is meant to hit the cache.
    for (applies, text) in CHECKS.iter().chain((!replays).then_some(&CACHED)) {
        let rows = rows.iter().filter(|row| applies(row) == Some(true));
        let names = rows
            .map(|row| row.subject.name.as_str())
            .dedup()
            .collect_vec();
        if !names.is_empty() {
            notes.push(format!("{}: {text}", names.join("; ")));
        }
    }
    for row in rows {
        let title = row.subject.title();
        if row.reached_max_open {
            notes.push(format!(
                "{title}: arrivals stopped after {} requests, when {} were open (--max-open), so the rate was not kept.",
                row.requests, plan.max_open
            ));
        }
        if let Some(delay) = row.send_delay_seconds.filter(|delay| delay.p99 > ON_TIME) {
            notes.push(format!(
                "{title}: bench itself could not keep the rate, and sent 1% of the requests {} late or more. Their latencies include that wait. Give it more CPU.",
                time(delay.p99)
            ));
        }
    }
    let fewest = plan
        .cases()
        .filter_map(|case| Some((case.load.requests()?, case.prompts.in_file()?)))
        .min();
    if let Some((sent, prompts)) = fewest.filter(|&(sent, prompts)| sent < prompts as u64) {
        notes.push(format!(
            "A row sent only the first {sent} of the file's {prompts} prompts; raise --runs or --duration for more."
        ));
    }
    notes
}

/// Whether our own lateness, not the engine's, may be why requests missed their TTFT.
pub fn sent_too_late_to_judge(row: &Row, slo: SloTargets) -> bool {
    row.send_delay_seconds
        .is_some_and(|delay| delay.p90 > ON_TIME.max(slo.time_to_first_token.as_secs_f64() / 4.0))
}
