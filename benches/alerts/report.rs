//! Judges each history, and prints Markdown tables.

use crate::history::{History, Kind};
use crate::promtool::{Findings, REGRESSION};

/// The plain thresholds, as shares of the usual median: a strict one, and a lax one.
pub const THRESHOLDS: [f64; 2] = [0.88, 0.6];
const DEADLINE_MINUTES: usize = 30;

pub struct Run<'a> {
    pub history: &'a History<'a>,
    pub findings: Findings,
    pub threshold_firing: [Option<usize>; 2],
    pub tokens: u64,
}

impl Run<'_> {
    fn kind(&self) -> Kind {
        self.history.scenario.kind
    }

    /// Minutes from the change; negative for an alert that came before it.
    fn delay(&self, minute: usize) -> i64 {
        minute as i64 - self.history.scenario.before as i64
    }

    fn in_time(&self, firing: Option<usize>) -> bool {
        firing.is_some_and(|minute| (0..=DEADLINE_MINUTES as i64).contains(&self.delay(minute)))
    }

    fn firing(&self, alert: &str) -> Option<usize> {
        self.findings.first_firing.get(alert).copied()
    }

    /// The first firing of the alert that this history is about.
    fn verdict(&self) -> Option<usize> {
        match self.kind() {
            Kind::Harmless => self.findings.first_firing.values().copied().min(),
            Kind::Regression | Kind::Probe => self.firing(REGRESSION),
            Kind::Outlier(alert) => self.firing(alert),
        }
    }

    fn passed(&self) -> bool {
        match self.kind() {
            // Silence only counts from rules that were watching.
            Kind::Harmless => self.verdict().is_none() && self.findings.watched.is_some(),
            Kind::Regression => self.in_time(self.verdict()) && self.findings.firing_at_end,
            Kind::Outlier(_) => self.in_time(self.verdict()) && self.firing(REGRESSION).is_none(),
            Kind::Probe => true,
        }
    }

    pub fn row(&self) -> String {
        let delay = |firing: Option<usize>| {
            firing.map_or("quiet".into(), |at| format!("{} min", self.delay(at)))
        };
        let ratio = |value: Option<f64>| value.map_or("none".into(), |value| format!("{value:.2}"));
        let lasts = match (self.kind(), self.findings.firing_at_end) {
            (Kind::Regression, true) => ", lasts",
            (Kind::Regression, false) if self.verdict().is_some() => ", ends",
            _ => "",
        };
        format!(
            "| {} | {} | {}{lasts}{} | {} | {} | {} | {} |",
            self.history.scenario.name,
            self.history.class.max_batch,
            delay(self.verdict()),
            if self.passed() { "" } else { " **wrong**" },
            ratio(self.findings.lowest_index),
            format_args!("{:.0}%", self.findings.watched.unwrap_or(0.0) * 100.0),
            delay(self.threshold_firing[0]),
            delay(self.threshold_firing[1]),
        )
    }
}

fn threshold_headings() -> String {
    THRESHOLDS
        .map(|share| format!("Median below {:.0}%", share * 100.0))
        .join(" | ")
}

pub fn heading() -> String {
    let columns = "History | Batch | Alert | Lowest index | Time with an index";
    format!(
        "| {columns} | {} |\n|---|--:|---|--:|--:|---|---|",
        threshold_headings()
    )
}

/// Prints the totals, and says whether they meet the targets.
pub fn summarize(runs: &[Run]) -> bool {
    let of = |wanted: fn(Kind) -> bool| -> Vec<&Run> {
        runs.iter().filter(|run| wanted(run.kind())).collect()
    };
    let harmless = of(|kind| kind == Kind::Harmless);
    let regressions = of(|kind| kind == Kind::Regression);
    let outliers = of(|kind| matches!(kind, Kind::Outlier(_)));
    let count =
        |runs: &[&Run], test: &dyn Fn(&Run) -> bool| runs.iter().filter(|run| test(run)).count();
    let row = |title: &str, runs: &[&Run], fired: &dyn Fn(&Run, Option<usize>) -> bool| {
        let ours = count(runs, &|run| fired(run, run.verdict()));
        let [strict, lax] =
            [0, 1].map(|which| count(runs, &|run| fired(run, run.threshold_firing[which])));
        println!("| {title} | {} | {ours} | {strict} | {lax} |", runs.len());
    };
    println!(
        "\n| | Histories | toktach | {} |\n|---|--:|--:|--:|--:|",
        threshold_headings()
    );
    row("False alarms", &harmless, &|_, firing| firing.is_some());
    row(
        "20% slowdowns caught in 30 minutes",
        &regressions,
        &|run, firing| run.in_time(firing),
    );
    row(
        "Slow canaries and replicas caught in 30 minutes",
        &outliers,
        &|run, firing| run.in_time(firing),
    );

    let lasting = count(&regressions, &|run| run.passed());
    let first_index = runs.iter().filter_map(|run| run.findings.first_index).max();
    let tokens: u64 = runs.iter().map(|run| run.tokens).sum();
    println!(
        "\nCaught in time and firing 12 hours later: {lasting} of {}.",
        regressions.len()
    );
    println!(
        "The first index came at most {} minutes after the install.",
        first_index.unwrap_or(0)
    );
    println!("{} million tokens were simulated.", tokens / 1_000_000);
    harmless.iter().chain(&outliers).all(|run| run.passed())
        && lasting * 100 >= regressions.len() * 95
}
