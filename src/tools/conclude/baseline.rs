//! `--baseline`: compares a result with an earlier one, like for like.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::args::ResultArgs;
use crate::export::request_log::rounded;
use crate::observe::Outcome;
use crate::tools::result::{
    BaselineVerdict, Change, Comparison, Dimension, Document, Metric, Row, Slo, Source, Spread,
    Subject, Workload, facts,
};
use crate::tools::stats::{difference_margin, ratio_interval};

/// Rows are unlike if their median prompt or output lengths are further apart than this factor.
const LENGTH_FACTOR: f64 = 1.5;
/// The same for concurrency: about the width of a band in the alert rules.
const CONCURRENCY_FACTOR: f64 = 1.3;
/// With no limit given, real traffic's median TTFT may double, or rise by this many seconds.
const TTFT_SLACK: f64 = 0.1;

pub struct Gate {
    path: String,
    baseline: Document,
    threshold: f64,
    ttft_threshold: Option<f64>,
    slo: Slo,
    max_failed: f64,
    /// Whether the user stated `max_failed`.
    strict: bool,
    min_samples: u64,
}

impl Gate {
    pub fn open(args: &ResultArgs, source: Source) -> Result<Option<Self>> {
        let Some(path) = &args.baseline else {
            return Ok(None);
        };
        let cannot = || format!("cannot use the baseline {}", path.display());
        // Real traffic varies more than a benchmark's, and is never free of failures.
        let (max_failed, min_samples) = match source {
            Source::Bench => (0.0, 5),
            Source::Report => (0.01, 30),
        };
        let gate = Self {
            path: path.display().to_string(),
            baseline: Document::read(path).with_context(cannot)?,
            threshold: args.threshold,
            ttft_threshold: args.ttft_threshold,
            max_failed: args.max_failed.unwrap_or(max_failed),
            slo: args.targets.slo().into(),
            strict: args.max_failed.is_some(),
            min_samples,
        };
        gate.check_baseline(source).with_context(cannot)?;
        Ok(Some(gate))
    }

    fn check_baseline(&self, source: Source) -> Result<()> {
        let made_by: &str = self.baseline.source.into();
        ensure!(
            self.baseline.source == source,
            "it is a result of `{made_by}`, and a benchmark is not comparable with real traffic"
        );
        ensure!(
            !self.baseline.interrupted,
            "its run was interrupted, so rows may be missing; make it again"
        );
        self.check_failures(&self.baseline)
    }

    /// Fails before a long run that could not be compared anyway.
    pub fn check_plan(&self, planned: &[&Subject]) -> Result<()> {
        let earlier = subjects(&self.baseline);
        let pairs = (0..planned.len()).any(|index| counterpart(index, planned, &earlier).is_some());
        ensure!(
            pairs,
            "nothing is comparable with {}: {}",
            self.path,
            unpaired(planned[0], &earlier)
        );
        Ok(())
    }

    /// The limit on output, if all the baseline's rows had the same.
    pub fn output_tokens(&self) -> Option<u32> {
        let mut limits = (self.baseline.rows.iter())
            .map(|row| Some(row.subject.workload.as_ref()?.output_tokens));
        limits.all_equal_value().ok()?
    }

    /// A report takes its baseline's grouping.
    pub fn grouping(&self, asked: &[Dimension]) -> Result<Vec<Dimension>> {
        let theirs = &self.baseline.grouped_by;
        let same =
            asked.iter().all(|d| theirs.contains(d)) && theirs.iter().all(|d| asked.contains(d));
        ensure!(
            asked.is_empty() || same,
            "{} is grouped by model{}; leave out --by, or make the baseline again with the same --by",
            self.path,
            String::from_iter(theirs.iter().map(|by| format!(", {by}"))),
        );
        Ok(theirs.clone())
    }

    pub fn judge(&self, current: &Document) -> Comparison {
        let mut comparison = Comparison {
            baseline: self.path.clone(),
            verdict: BaselineVerdict::Refused,
            reasons: Vec::new(),
            changes: Vec::new(),
            baseline_rows: self.baseline.rows.clone(),
        };
        if current.interrupted {
            comparison.reasons.push("The run was interrupted.".into());
        } else if let Err(reason) = self.check_failures(current) {
            comparison.reasons.push(format!("In this run, {reason}."));
        } else {
            self.compare_rows(current, &mut comparison);
        }
        comparison
    }

    /// The verdict is the gravest of the rows'.
    fn compare_rows(&self, current: &Document, comparison: &mut Comparison) {
        let (reasons, changes) = (&mut comparison.reasons, &mut comparison.changes);
        let (now, earlier) = (subjects(current), subjects(&self.baseline));
        let mut verdicts = Vec::new();
        for (index, row) in current.rows.iter().enumerate() {
            let mut remark = |text| reasons.push(format!("{}: {text}.", row.subject.title()));
            let Some(at) = counterpart(index, &now, &earlier) else {
                let reason = unpaired(&row.subject, &earlier);
                remark(format!("not compared, since {reason}"));
                continue;
            };
            let before = &self.baseline.rows[at];
            match self.compare(index, before, row) {
                Ok(found) => {
                    let was = facts(&before.subject.deployment);
                    if !was.is_empty() && before.subject.deployment != row.subject.deployment {
                        remark(format!("the baseline ran on {}", was.join(", ")));
                    }
                    verdicts.extend(found.iter().filter_map(|change| change.verdict));
                    changes.extend(found);
                }
                Err(reason) => {
                    remark(format!("not compared, since {reason}"));
                    // Real traffic always has thin rows, but a benchmark's were all asked for.
                    if current.source == Source::Bench {
                        verdicts.push(BaselineVerdict::Refused);
                    }
                }
            }
        }
        let left_out = (0..earlier.len())
            .filter(|&at| counterpart(at, &earlier, &now).is_none())
            .count();
        for found in &self.baseline.highest_rates {
            let (name, rate) = (&found.name, found.requests_per_second);
            let rate = rate.map_or("none".into(), |rate| format!("{rate} requests/s"));
            reasons.push(format!("{name}: the baseline's highest rate was {rate}."));
        }
        if self.baseline.slo.is_some_and(|slo| slo != self.slo) {
            reasons.push("The baseline had other SLO targets, so goodput is not compared.".into());
        }
        if left_out > 0 {
            reasons.push(format!(
                "Rows of the baseline with no counterpart now: {left_out}."
            ));
        }
        if changes.is_empty() {
            reasons.insert(0, "Nothing is comparable.".into());
        }
        comparison.verdict = verdicts.into_iter().max().unwrap_or(comparison.verdict);
    }

    /// Speeds cover only the requests that succeeded, so failures can hide a slowdown.
    fn check_failures(&self, document: &Document) -> Result<()> {
        if document.mostly_unread {
            bail!("most lines of the log could not be read");
        }
        let (mut excused, mut lost) = (0.0, 0.0);
        if document.source == Source::Report {
            let by_client = |outcome| total(document, &|row| failed(row, outcome));
            excused = by_client(Outcome::Rejected) + by_client(Outcome::ClientAbort);
            lost = self.lost(document);
        }
        let all = |row: &Row| row.failed.values().fold(0, |sum, &n| n.saturating_add(sum));
        let failed = total(document, &all) - excused + lost;
        let requests = total(document, &|row| row.requests) - excused + lost;
        if failed > requests * self.max_failed {
            let limit = rounded(self.max_failed * 100.0);
            let how = if lost > 0.0 { " or were abandoned" } else { "" };
            bail!("{failed} of {requests} requests failed{how}, and --max-failed is {limit}%");
        }
        Ok(())
    }

    /// Some clients always leave, so only those beyond the baseline's share count as lost: the ones
    /// that had waited past the SLO, or all of them if the user has set a limit.
    fn lost(&self, document: &Document) -> f64 {
        let excess = |count: &dyn Fn(&Row) -> u64| {
            let answerable = |document| {
                total(document, &|row| {
                    row.requests.saturating_sub(failed(row, Outcome::Rejected))
                })
            };
            let usual = total(&self.baseline, count) / answerable(&self.baseline).max(1.0);
            (total(document, count) - usual * answerable(document))
                .round()
                .max(0.0)
        };
        let left = |row: &Row| failed(row, Outcome::ClientAbort);
        let gave_up = excess(&|row| row.abandoned.unwrap_or(left(row)));
        if self.strict {
            gave_up.max(excess(&left))
        } else {
            gave_up
        }
    }

    fn compare(&self, index: usize, before: &Row, now: &Row) -> Result<Vec<Change>> {
        let speed = self.change(index, Metric::OutputSpeed, before, now)?;
        check_alike(before, now)?;
        let ttft = match self.change(index, Metric::TimeToFirstToken, before, now) {
            Err(reason) if self.ttft_threshold.is_some() => return Err(reason),
            other => other.ok(),
        };
        let goodput = self.goodput_change(index, before, now);
        Ok([Some(speed), ttft, goodput].into_iter().flatten().collect())
    }

    fn change(&self, row: usize, metric: Metric, before: &Row, now: &Row) -> Result<Change> {
        let (name, threshold, spreads) = match metric {
            Metric::TimeToFirstToken => (
                "TTFT",
                self.ttft_threshold.or(self.usual_ttft_threshold(before)),
                [before, now].map(|row| row.time_to_first_token_seconds),
            ),
            _ => (
                "output speed",
                Some(self.threshold),
                [before, now].map(|row| row.output_tokens_per_second),
            ),
        };
        let [had, has] = spreads.map(|spread| spread.map_or(0, |spread| spread.samples));
        let needed = self.min_samples;
        let [Some(before), Some(now)] =
            spreads.map(|spread| spread.filter(|_| had.min(has) >= needed))
        else {
            bail!(
                "{name} needs {needed} samples on each side; the baseline has {had} and this run {has}"
            );
        };
        let ratios = ratio_interval(&before, &now)
            .with_context(|| format!("{name} has no confidence interval"))?;
        let medians = [before.median, now.median];
        Ok(judged(row, metric, medians, ratios, threshold))
    }

    /// A revision that queues can decode as fast as ever, so a report always judges TTFT.
    fn usual_ttft_threshold(&self, before: &Row) -> Option<f64> {
        let median = before.time_to_first_token_seconds?.median.max(1e-3);
        (self.baseline.source == Source::Report).then(|| (TTFT_SLACK / median).ceil().max(1.0))
    }

    /// At a fixed rate a slower engine queues, which a median speed does not show.
    fn goodput_change(&self, row: usize, before: &Row, now: &Row) -> Option<Change> {
        now.subject
            .rate()
            .filter(|_| self.baseline.slo == Some(self.slo))?;
        let shares = [
            before.goodput_ratio.filter(|&share| share > 0.0)?,
            now.goodput_ratio?,
        ];
        let margin = difference_margin([(shares[0], before.requests), (shares[1], now.requests)]);
        let ratios = [(shares[1] - margin).max(0.0), shares[1] + margin].map(|end| end / shares[0]);
        let threshold = Some(self.threshold);
        Some(judged(row, Metric::Goodput, shares, ratios, threshold))
    }
}

/// `ratios` is the 95% interval of the second figure over the first.
fn judged(
    row: usize,
    metric: Metric,
    [baseline, current]: [f64; 2],
    ratios: [f64; 2],
    threshold: Option<f64>,
) -> Change {
    let worse = if metric == Metric::TimeToFirstToken {
        1.0
    } else {
        -1.0
    };
    let (change, interval) = (
        rounded(current / baseline - 1.0),
        ratios.map(|ratio| rounded(ratio - 1.0)),
    );
    let verdict = threshold.map(|threshold| {
        if change * worse <= threshold {
            BaselineVerdict::Pass
        } else if interval.iter().all(|end| end * worse > 0.0) {
            BaselineVerdict::Regression
        } else {
            BaselineVerdict::Inconclusive
        }
    });
    Change {
        row,
        metric,
        baseline,
        current,
        change,
        confidence_interval_95: interval,
        threshold,
        verdict,
    }
}

fn total(document: &Document, count: &dyn Fn(&Row) -> u64) -> f64 {
    document.rows.iter().map(|row| count(row) as f64).sum()
}

fn failed(row: &Row, outcome: Outcome) -> u64 {
    row.failed.get(&outcome).copied().unwrap_or(0)
}

/// Whether two rows did the same work, whatever was asked of them.
fn check_alike(before: &Row, now: &Row) -> Result<()> {
    if before.reached_max_open || now.reached_max_open {
        bail!("arrivals stopped at --max-open");
    }
    if before.tokens_counted_by != now.tokens_counted_by {
        let [before, now] =
            [before, now].map(|row| row.tokens_counted_by.as_deref().unwrap_or("nobody"));
        bail!("tokens were counted by {before} in the baseline and by {now} now");
    }
    let apart = |what: &str, spreads: [Option<Spread>; 2], factor: f64, hint: &str| {
        if let [Some(a), Some(b)] = spreads.map(|spread| Some(spread?.median))
            && a.max(b) > a.min(b) * factor
        {
            bail!("the median {what} went from {a:.1} to {b:.1}{hint}");
        }
        Ok(())
    };
    let inputs = [before.input_tokens, now.input_tokens];
    if now.subject.workload.is_some() {
        let outputs = [before.output_tokens, now.output_tokens];
        apart("prompt length", inputs, LENGTH_FACTOR, "")?;
        let hint = " (--ignore-eos fixes it)";
        return apart("output length", outputs, LENGTH_FACTOR, hint);
    }
    let by = |dimension| now.subject.group.contains_key(&dimension);
    let hint = match by(Dimension::Concurrency) && by(Dimension::PromptSize) {
        true => "",
        false => " (group both reports --by concurrency,prompt-size)",
    };
    let loads = [before.concurrency, now.concurrency];
    apart("concurrency", loads, CONCURRENCY_FACTOR, hint)?;
    apart("prompt length", inputs, LENGTH_FACTOR, hint)
}

fn subjects(document: &Document) -> Vec<&Subject> {
    document.rows.iter().map(|row| &row.subject).collect()
}

/// The one of `theirs` that is the best match for `ours[index]`, if the reverse holds too.
fn counterpart(index: usize, ours: &[&Subject], theirs: &[&Subject]) -> Option<usize> {
    best_match(ours[index], theirs).filter(|&at| best_match(theirs[at], ours) == Some(index))
}

/// The address and the deployment may differ, since changing them is what a gate is for. They
/// only decide between several rows of one model and workload.
fn best_match(subject: &Subject, others: &[&Subject]) -> Option<usize> {
    let mut alike: Vec<_> = (0..others.len())
        .filter(|&at| differences(subject, others[at]).is_empty())
        .collect();
    let tie_breakers: [fn(&Subject, &Subject) -> bool; 4] = [
        |a, b| a.name == b.name,
        |a, b| a.url == b.url,
        |a, b| a.deployment == b.deployment,
        |a, b| a.api == b.api,
    ];
    for same in tie_breakers {
        if alike.iter().any(|&at| same(subject, others[at])) {
            alike.retain(|&at| same(subject, others[at]));
        }
    }
    (alike.len() == 1).then(|| alike[0])
}

/// What keeps `other` from being compared with `subject`, in words.
fn differences(subject: &Subject, other: &Subject) -> Vec<String> {
    let mut found = Vec::new();
    if subject.model != other.model {
        found.push(format!("model {}", other.model));
    }
    if subject.group != other.group {
        let values = other.group.iter();
        let differing = values.filter(|&(key, value)| subject.group.get(key) != Some(value));
        let mut named = differing.map(|(by, value)| format!("{by} {value}"));
        found.push(named.join(", "));
    }
    match (&subject.workload, &other.workload) {
        (Some(ours), Some(theirs)) => {
            if load(ours) != load(theirs) {
                found.push(load(theirs));
            }
            if (ours.prompt_tokens, &ours.prompts_digest)
                != (theirs.prompt_tokens, &theirs.prompts_digest)
            {
                found.push(match theirs.prompt_tokens {
                    Some(tokens) => format!("--prompt-tokens {tokens}"),
                    None => "other --prompts or another --replay".into(),
                });
            }
            if ours.output_tokens != theirs.output_tokens {
                found.push(format!("--output-tokens {}", theirs.output_tokens));
            }
            if ours.extra_body_digest != theirs.extra_body_digest {
                found.push("another --extra-body or --ignore-eos".into());
            }
        }
        (None, None) => {}
        _ => found.push("another kind of workload".into()),
    }
    found
}

/// The flags that ask for this load.
fn load(workload: &Workload) -> String {
    let Some(arrivals) = workload.arrivals else {
        return format!("--concurrency {}", workload.concurrency.unwrap_or(1));
    };
    let (rate, seconds) = (arrivals.requests_per_second, arrivals.duration_seconds);
    match arrivals.speed {
        Some(speed) => format!("--replay for {seconds:.0} s at --speed {speed}"),
        None => format!(
            "--rate {rate} --arrivals {}",
            <&str>::from(arrivals.pattern)
        ),
    }
}

fn unpaired(subject: &Subject, earlier: &[&Subject]) -> String {
    let each = earlier.iter().map(|other| differences(subject, other));
    match each.min_by_key(Vec::len) {
        None => "the baseline has no rows".into(),
        Some(nearest) if nearest.is_empty() => {
            "no row of the baseline is clearly its own (use the same --name or deployment facts)"
                .into()
        }
        Some(nearest) => format!("the baseline's nearest row has {}", nearest.join(" and ")),
    }
}
