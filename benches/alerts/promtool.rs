//! Runs the shipped rules over a history's series, and reads back what they did.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::history::{HOUR, History};
use crate::replica::Scrapes;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/prometheus/rules.yml");
/// promtool evaluates every group at one interval. This is the regression group's.
const INTERVAL: &str = "2m";

pub const REGRESSION: &str = "ToktachDecodeRegression";
pub const SPEED_ALERTS: [&str; 3] = [REGRESSION, "ToktachSlowRevision", "ToktachSlowReplica"];

/// What the rules recorded. Times are in minutes since the install.
#[derive(Debug)]
pub struct Findings {
    pub first_firing: BTreeMap<&'static str, usize>,
    /// Whether the regression alert fires 12 hours after it was due.
    pub firing_at_end: bool,
    /// Over the time after the change.
    pub lowest_index: Option<f64>,
    /// The share of that time in which there was an index.
    pub watched: Option<f64>,
    /// The minute of the first index.
    pub first_index: Option<usize>,
}

pub fn evaluate(
    promtool: &Path,
    history: &History,
    fleet: &[Scrapes],
    file: &Path,
) -> Result<Findings> {
    let after = history.scenario.after;
    let end = history.scenario.before + after;
    let first = |series: &str| {
        format!("min(min_over_time(timestamp({series})[{end}m:{INTERVAL}])) / {HOUR}")
    };
    let firing = |alert| format!(r#"ALERTS{{alertname="{alert}", alertstate="firing"}}"#);
    let index = "pool:toktach_decode_index:ratio";
    let mut questions = vec![
        ("ran", "vector(1)".to_owned()),
        ("at_end", format!("count({})", firing(REGRESSION))),
        ("lowest", format!("min(min_over_time({index}[{after}m]))")),
        (
            "watched",
            format!(
                "avg(count_over_time({index}[{after}m]) / count_over_time(pool:toktach_baseline_kept:ratio[{after}m]))"
            ),
        ),
        ("first_index", first(index)),
    ];
    questions.extend(SPEED_ALERTS.map(|alert| (alert, first(&firing(alert)))));
    let named = questions
        .iter()
        .map(|(name, query)| format!(r#"label_replace({query}, "question", "{name}", "", "")"#));

    // promtool prints a result only when it is not the expected one, so expect nothing.
    let test = json!({
        "rule_files": [RULES],
        "evaluation_interval": INTERVAL,
        "tests": [{
            "interval": "1m",
            "input_series": input_series(history, fleet),
            "promql_expr_test": [{
                "expr": named.collect::<Vec<_>>().join(" or "),
                "eval_time": format!("{end}m"),
                "exp_samples": [],
            }],
        }],
    });
    std::fs::write(file, test.to_string())?;
    let output = Command::new(promtool)
        .args(["test", "rules"])
        .arg(file)
        .output();
    let output = output.with_context(|| format!("cannot run {}", promtool.display()))?;
    let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
    let answer = |name: &str| -> Option<f64> {
        let (_, rest) = printed.split_once(&format!(r#"{{question="{name}"}} "#))?;
        rest.split([',', '\n']).next()?.trim().parse().ok()
    };
    ensure!(
        answer("ran") == Some(1.0),
        "promtool gave no result:\n{printed}"
    );
    let minute = |name| answer(name).map(|minute| minute.round() as usize);
    Ok(Findings {
        first_firing: SPEED_ALERTS
            .into_iter()
            .filter_map(|alert| Some((alert, minute(alert)?)))
            .collect(),
        firing_at_end: answer("at_end").is_some(),
        lowest_index: answer("lowest"),
        watched: answer("watched"),
        first_index: minute("first_index"),
    })
}

fn input_series(history: &History, fleet: &[Scrapes]) -> Vec<Value> {
    let mut all = Vec::new();
    for (instance, (replica, scrapes)) in history.scenario.replicas.iter().zip(fleet).enumerate() {
        let (pool, revision) = (replica.pool, replica.revision);
        let target =
            format!(r#"job="toktach",pool="{pool}",revision="{revision}",instance="{instance}""#);
        for ((name, labels), (first_minute, samples)) in &scrapes.counters {
            let mut values = "_ ".repeat(first_minute + 1);
            for run in samples.chunk_by(|a, b| a == b) {
                write!(values, "{:.3}+0x{} ", run[0], run.len() - 1).expect("a string");
            }
            values.push_str("stale");
            all.push(json!({"series": format!("{name}{{{target},{labels}}}"), "values": values}));
        }
    }
    all
}
