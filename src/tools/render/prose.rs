//! The sentences around the figures: what was measured, what the words mean, what went wrong.

use std::collections::BTreeMap;

use super::text::{speed, time};
use crate::export::request_log::rounded;
use crate::tools::result::{
    BaselineVerdict, Comparison, Document, HighestRate, Metric, REQUIRED_GOODPUT, Row, Source,
    facts,
};

use itertools::Itertools;

pub fn introduction(document: &Document) -> Vec<String> {
    let (version, from, to) = (&document.toktach_version, &document.from, &document.to);
    let mut lines = vec![match document.source {
        Source::Bench => format!("toktach {version} bench, {from}"),
        Source::Report => {
            let requests: u64 = document.rows.iter().map(|row| row.requests).sum();
            format!("toktach {version} report, {requests} requests from {from} to {to}")
        }
    }];
    if !document.grouped_by.is_empty() {
        let dimensions = document.grouped_by.iter().join(", ");
        lines.push(format!("Rows are by model, {dimensions}."));
    }
    for rows in by_name(&document.rows) {
        let subject = &rows[0].subject;
        let mut parts = facts(&subject.deployment);
        parts.retain(|fact| !subject.name.contains(fact));
        if !subject.name.contains(&subject.model) {
            parts.insert(0, format!("model {}", subject.model));
        }
        parts.extend(subject.url.clone());
        parts.extend(counted_by(rows));
        if parts.is_empty() {
            parts.push("no tokens counted".into());
        }
        lines.push(format!("{}: {}", subject.name, parts.join(", ")));
    }
    lines
}

fn by_name(rows: &[Row]) -> impl Iterator<Item = &[Row]> {
    rows.chunk_by(|a, b| a.subject.name == b.subject.name)
}

fn counted_by(rows: &[Row]) -> Option<String> {
    let counters = rows
        .iter()
        .filter_map(|row| row.tokens_counted_by.as_deref());
    Some(
        match counters.dedup().at_most_one().unwrap_or(Some("mixed"))? {
            "engine" => "the engine's token counts".into(),
            "mixed" => "tokens counted partly by the engine and partly by a tokenizer".into(),
            tokenizer => format!("tokens counted by {tokenizer}"),
        },
    )
}

pub fn definitions(document: &Document) -> Vec<String> {
    let definitions = &document.definitions;
    let mut lines = vec![
        format!("Per request: {}.", definitions.output_tokens_per_second),
        format!("End to end: {}.", definitions.end_to_end_tokens_per_second),
    ];
    if document
        .rows
        .iter()
        .any(|row| row.aggregate_tokens_per_second.is_some())
    {
        lines.push(format!(
            "Aggregate: {}.",
            definitions.aggregate_tokens_per_second
        ));
    }
    lines.extend(document.slo.map(|slo| {
        format!(
            "Goodput: the share of requests that succeeded with a TTFT within {} and at least {} tok/s.",
            time(slo.time_to_first_token_seconds),
            speed(slo.output_tokens_per_second)
        )
    }));
    lines.push("Figures are medians over the successful requests, unless named otherwise.".into());
    lines
}

pub fn caveats(document: &Document) -> Vec<String> {
    let mut lines = Vec::new();
    for rows in by_name(&document.rows) {
        let name = &rows[0].subject.name;
        let failed = tally(rows.iter().map(|row| &row.failed));
        lines.extend(failed.map(|failed| format!("{name}: failed and left out: {failed}.")));
        let skipped = tally(rows.iter().map(|row| &row.skipped));
        lines.extend(skipped.map(|skipped| format!("{name}: figures skipped: {skipped}.")));
    }
    lines.extend(document.notes.iter().cloned());
    lines
}

pub fn highest_rates(document: &Document) -> Vec<String> {
    let slo = format!("the SLO for {}% of requests", REQUIRED_GOODPUT * 100.0);
    let sentence = |found: &HighestRate| {
        let prompt = found
            .prompt_tokens
            .map(|tokens| format!(", prompt {tokens}"));
        let finding = match (
            found.requests_per_second,
            found.missed_at_requests_per_second,
        ) {
            (Some(met), Some(missed)) => {
                format!("the highest rate that met {slo} is {met} requests/s; {missed} missed it")
            }
            (Some(met), None) => {
                format!("{met} requests/s met {slo}, and the engine's limit was not reached")
            }
            (None, Some(missed)) => format!("no rate met {slo}, down to {missed} requests/s"),
            (None, None) => "the search ended before it had judged a rate".into(),
        };
        format!("{}{}: {finding}.", found.name, prompt.unwrap_or_default())
    };
    document.highest_rates.iter().map(sentence).collect()
}

/// Such as `3 throttled, 1 truncated`.
pub fn tally<'a, K>(counts: impl IntoIterator<Item = &'a BTreeMap<K, u64>>) -> Option<String>
where
    K: Copy + Ord + Into<&'static str> + 'a,
{
    let mut totals = BTreeMap::<K, u64>::new();
    for (&reason, count) in counts.into_iter().flatten() {
        *totals.entry(reason).or_default() += count;
    }
    let part = |(&reason, count): (&K, &u64)| format!("{count} {}", reason.into());
    (!totals.is_empty()).then(|| totals.iter().map(part).join(", "))
}

pub fn verdict(comparison: &Comparison) -> Vec<String> {
    let (baseline, verdict) = (&comparison.baseline, comparison.verdict);
    let mut moves = Vec::new();
    for (metric, words) in [
        (Metric::OutputSpeed, "output speed fell"),
        (Metric::TimeToFirstToken, "TTFT rose"),
        (Metric::Goodput, "goodput fell"),
    ] {
        let found = (comparison.changes_in(metric)).find(|change| change.verdict == Some(verdict));
        if let Some(limit) = found.and_then(|change| change.threshold) {
            moves.push(format!("{words} by more than {}%", rounded(limit * 100.0)));
        }
    }
    let (any, all) = (moves.join(" or "), moves.join(" and "));
    let conclusion = match verdict {
        BaselineVerdict::Pass => format!("PASS against {baseline}: there is no row where {any}."),
        BaselineVerdict::Regression => format!("REGRESSION against {baseline}: {all}."),
        BaselineVerdict::Inconclusive => format!(
            "INCONCLUSIVE against {baseline}: {all}, but the samples vary too much to be sure. Take more."
        ),
        BaselineVerdict::Refused => {
            format!("NO VERDICT against {baseline}, for the reasons above.")
        }
    };
    [comparison.reasons.clone(), vec![conclusion]].concat()
}

/// What a person should still be told when the output is for a program.
pub fn remarks(document: &Document) -> Vec<String> {
    let mut lines = caveats(document);
    lines.extend(highest_rates(document));
    lines.extend(document.comparison.iter().flat_map(verdict));
    lines
}
