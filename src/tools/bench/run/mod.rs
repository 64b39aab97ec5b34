//! Sends a plan's requests and gathers what the observer makes of them.

mod notes;
mod progress;
mod search;
mod senders;
mod shorten;

use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use anyhow::{Result, bail};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::endpoint::request::Requests;
use super::plan::{Case, Plan, Target};
use super::send::exchange::{Client, Sample};
use super::send::transport::Transport;
use super::workload::load::{self, Load};
use crate::observe::Outcome;
use crate::tools::result::{
    Arrivals, Document, HighestRate, REQUIRED_GOODPUT, Row, Source, Subject, timestamp,
};
use crate::tools::stats::{Accumulator, Distribution};
use progress::Progress;
use senders::{Sender, Valve};

/// Finished requests that may wait to be counted.
const BACKLOG: usize = 1024;

/// Runs the plan, one row after another. When `stop` resolves, open requests are abandoned and
/// the finished ones make the result.
pub async fn run(
    plan: Plan,
    transport: impl Transport,
    stop: impl Future<Output = ()>,
    err: &mut dyn Write,
) -> Result<Document> {
    let started = SystemTime::now();
    let mut runner = Runner {
        client: Arc::new(Client::new(transport, &plan)),
        progress: Progress::new(err),
        plan: &plan,
        document: Document::new(Source::Bench, started, started, Vec::new()),
        open: None,
        warmup_load: None,
    };
    let interrupted = tokio::select! {
        biased;
        () = pin!(stop) => true,
        () = runner.measure_all() => false,
    };
    let (mut document, open) = (runner.document, runner.open);
    let (rows, notes) = (&mut document.rows, &mut document.notes);

    if let Some(open) = open.filter(|open| open.requests.requests() > 0) {
        let mut row = open.into_row();
        // The abandoned requests are missing from the time that they shared, and were the slowest.
        if row.concurrency.is_some_and(|open| open.max > 1.0) {
            (row.aggregate_tokens_per_second, row.requests_per_second) = (None, None);
            (row.good_requests_per_second, row.goodput_ratio) = (None, None);
        }
        rows.push(row);
    }
    if interrupted {
        notes.push("Interrupted: the figures cover the requests that had finished.".into());
    } else if rows.iter().all(|row| row.ok == 0) {
        bail!("no request succeeded");
    }
    notes.extend(notes::about(&plan, rows));
    (document.interrupted, document.to) = (interrupted, timestamp(SystemTime::now()));
    Ok(document)
}

struct Runner<'a, T> {
    plan: &'a Plan,
    client: Arc<Client<T>>,
    progress: Progress<'a>,
    document: Document,
    /// Kept out of the future that fills it, so that it outlives an interruption.
    open: Option<OpenRow>,
    /// For the endpoint's first row.
    warmup_load: Option<f64>,
}

struct OpenRow {
    subject: Subject,
    requests: Accumulator,
    send_delays: Distribution,
    output_to_limit: Distribution,
    valve: Arc<Valve>,
    warmup_load: Option<f64>,
}

impl OpenRow {
    fn into_row(self) -> Row {
        Row {
            engine_warmup_load_seconds: self.warmup_load,
            output_to_limit_ratio: self.output_to_limit.into_spread(),
            send_delay_seconds: self.send_delays.into_spread(),
            reached_max_open: self.valve.overflowed.load(Relaxed),
            ..self.requests.into_row(self.subject)
        }
    }
}

impl<T: Transport> Runner<'_, T> {
    async fn measure_all(&mut self) {
        self.progress.say(&notes::intention(self.plan));
        for target in &self.plan.targets {
            let mut requests = target.requests.clone();
            let warm_up = self.warm_up(target, &mut requests).await;
            if let Err(sample) = &warm_up {
                let (subject, mut row) =
                    (&target.cases[0].subject, Accumulator::new(self.plan.slo));
                row.add(&sample.line, &[]);
                self.document.rows.push(row.into_row(subject.clone()));
                self.document.notes.push(format!(
                    "{}: the warm-up failed, so nothing was measured.",
                    subject.name
                ));
                continue;
            }
            for case in &target.cases {
                match case.load {
                    Load::Arrivals(first) if self.plan.find_rate => {
                        self.search(case, first, &requests).await
                    }
                    _ if self.plan.may_shorten
                        && let Ok(Some(warm_up)) = &warm_up =>
                    {
                        self.measure_briefly(case, warm_up, &mut requests).await
                    }
                    _ => drop(self.measure(case, &requests).await),
                }
            }
        }
    }

    /// Gives the last warm-up, or a failure that every further request would repeat.
    async fn warm_up(
        &mut self,
        target: &Target,
        requests: &mut Requests,
    ) -> Result<Option<Sample>, Box<Sample>> {
        let case = &target.cases[0];
        let (name, mut left, mut last) = (&case.subject.name, self.plan.warmup, None);
        self.progress
            .begin(&format!("{name}, warming up"), Some(left.into()));
        while left > 0 {
            let mut prepared = self.client.prepare(requests, &case.prompts.get(0));
            prepared.leave_after(self.plan.may_shorten.then_some(shorten::WARM_UP));
            let attempt = self.client.send(prepared, Instant::now()).await;
            let sample = self.client.sample(attempt, requests);
            if let Some(failure) = &sample.failure {
                if let Some(change) = requests.give_way(sample.line.status, failure) {
                    self.document.notes.push(format!("{name}: {change}."));
                    continue;
                }
                self.progress.warn(name, failure);
                if matches!(
                    sample.line.outcome,
                    Outcome::Rejected | Outcome::Unreachable
                ) {
                    return Err(sample.into());
                }
            }
            self.warmup_load = self.warmup_load.or(sample.line.engine_load_seconds);
            (left, last) = (left - 1, Some(sample));
        }
        Ok(last)
    }

    async fn measure_briefly(&mut self, case: &Case, warm_up: &Sample, requests: &mut Requests) {
        let (brief, name) = (shorten::fit(case, warm_up), &case.subject.name);
        if brief.subject != case.subject
            && let Some(workload) = &brief.subject.workload
        {
            requests.set_limit(workload.output_tokens);
            let note = format!(
                "{name}: the engine is slow, so replies are limited to {} tokens. Give --output-tokens for more.",
                workload.output_tokens
            );
            self.progress.say(&note);
            self.document.notes.push(note);
        }
        let sent = self.measure(&brief, requests).await.requests;
        if Some(sent) < brief.load.requests() {
            self.document.notes.push(format!("{name}: the run ended after {sent} requests, to stay near two minutes. Give --runs for more."));
        }
    }

    async fn search(&mut self, case: &Case, first: Arrivals, requests: &Requests) {
        let (first_row, at) = (self.document.rows.len(), self.document.highest_rates.len());
        self.document.highest_rates.push(HighestRate {
            name: case.subject.name.clone(),
            prompt_tokens: case.prompts.tokens(),
            requests_per_second: None,
            missed_at_requests_per_second: None,
        });
        let mut next = Some(first.requests_per_second);
        while let Some(requests_per_second) = next {
            let trial = case.clone().under(Load::Arrivals(Arrivals {
                requests_per_second,
                ..first
            }));
            let row = self.measure(&trial, requests).await;
            let met = row.goodput_ratio >= Some(REQUIRED_GOODPUT);
            self.progress.judged(&row, met);
            let found = &mut self.document.highest_rates[at];
            match met {
                // Our own limit, which says nothing of the engine's. The notes name it.
                true if row.reached_max_open => break,
                false if notes::sent_too_late_to_judge(&row, self.plan.slo) => break,
                true => found.requests_per_second = next,
                false => found.missed_at_requests_per_second = next,
            }
            next = search::next_rate(found, first.duration_seconds);
        }
        let rate = |row: &Row| row.subject.rate().unwrap_or_default();
        self.document.rows[first_row..].sort_by(|a, b| rate(a).total_cmp(&rate(b)));
    }

    async fn measure(&mut self, case: &Case, requests: &Requests) -> Row {
        let open = self.open.insert(OpenRow {
            subject: case.subject.clone(),
            requests: Accumulator::new(self.plan.slo),
            send_delays: Distribution::default(),
            output_to_limit: Distribution::default(),
            valve: Arc::default(),
            warmup_load: self.warmup_load.take(),
        });
        let (finished, mut attempts) = mpsc::channel(BACKLOG);
        let sender = Sender {
            client: Arc::clone(&self.client),
            requests: requests.clone(),
            finished,
        };
        // Dropping the set abandons the open requests.
        let (prompts, mut sending) = (case.prompts.clone(), JoinSet::new());
        match case.load {
            Load::Clients { count, runs, time } => {
                sending.spawn(sender.clients(prompts, count, runs, time))
            }
            Load::Arrivals(arrivals) => {
                let schedule = load::schedule(arrivals, prompts, self.plan.seed);
                sending.spawn(sender.arrivals(
                    schedule,
                    self.plan.max_open,
                    Arc::clone(&open.valve),
                ))
            }
        };

        // Tokenizing happens here, off the threads that time the other streams.
        let planned = case.load.requests();
        self.progress.begin(&case.subject.title(), planned);
        while let Some(finished) = attempts.recv().await {
            let mut sample = self.client.sample(finished.attempt, requests);
            sample.line.concurrency = Some(finished.concurrency.into());
            open.requests.add(&sample.line, &sample.gaps);
            open.send_delays
                .extend(finished.delay.map(|delay| delay.as_secs_f64()));
            open.output_to_limit.extend(sample.output_to_limit);
            if let Some(failure) = &sample.failure {
                self.progress.warn(&case.subject.name, failure);
            }
            self.progress.advance(sample.line.output_tokens_per_second);
            // A trial that can no longer meet the SLO would only lengthen the engine's queue.
            let bearable = planned.unwrap_or(0) as f64 * (1.0 - REQUIRED_GOODPUT);
            if self.plan.find_rate && open.requests.missed_slo() as f64 > bearable {
                open.valve.closed.cancel();
            }
        }
        sending.join_all().await;
        if matches!(case.load, Load::Arrivals(_))
            && !open.valve.closed.is_cancelled()
            && Some(open.requests.requests()) < planned
        {
            self.document
                .notes
                .push("The trace changed while it was played, so not all of it was sent.".into());
        }
        let row = self.open.take().expect("it was opened above").into_row();
        self.document.rows.push(row.clone());
        row
    }
}
