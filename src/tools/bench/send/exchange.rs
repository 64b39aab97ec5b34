//! One request, shown to the observer as the sidecar would show it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::Request;
use tokio::time::{Instant, timeout, timeout_at};

use super::failure::{Excerpt, describe};
use super::transport::{Transport, TransportError};
use crate::export::request_log::Line;
use crate::observe::{Ending, Event, Observer, Outcome, PendingFigures, Rules, Skip};
use crate::tools::bench::endpoint::request::Requests;
use crate::tools::bench::plan::Plan;
use crate::tools::bench::workload::prompts::Prompt;

/// How long a body may stay open after its last event. One that ends leaves its connection usable.
const AFTER_LAST_EVENT: Duration = Duration::from_millis(250);
/// How long the counts and the last event may take to follow the end of the text.
const AFTER_TEXT: Duration = Duration::from_secs(10);

pub struct Client<T> {
    transport: T,
    rules: Arc<Rules>,
    tokenizer: Option<String>,
    timeout: Duration,
    /// Wall time is derived from the monotonic clock, which never steps.
    epoch: (Instant, SystemTime),
}

/// A request that the observer has read, so that sending it takes no more work.
pub struct Prepared {
    request: Request<Bytes>,
    observer: Observer,
    seen: Seen,
}

impl Prepared {
    /// Leave once the reply has been decoding for this long.
    pub fn leave_after(&mut self, decoding: Option<Duration>) {
        self.seen.enough = decoding;
    }
}

/// A request that has ended, and may still need tokenizing.
pub struct Attempt {
    pending: PendingFigures,
    due: Instant,
    seen: Seen,
}

pub struct Sample {
    pub line: Line,
    pub gaps: Vec<Duration>,
    /// The length of a successful reply over its limit.
    pub output_to_limit: Option<f64>,
    /// For the terminal only: a server's complaint can quote the prompt.
    pub failure: Option<String>,
}

/// What is kept of an exchange beside the observer's figures.
#[derive(Default)]
struct Seen {
    /// The most tokens that the reply may have.
    limit: Option<u64>,
    error: Option<String>,
    gaps: Vec<Duration>,
    body: Excerpt,
    text_ended: bool,
    /// How much more decoding is wanted.
    enough: Option<Duration>,
}

impl Seen {
    fn note(&mut self, event: Event<'_>) {
        match event {
            Event::Output(output) => {
                self.gaps.extend(output.gap);
                self.text_ended = false;
                self.enough = self
                    .enough
                    .map(|left| left.saturating_sub(output.gap.unwrap_or_default()));
            }
            Event::TimingEnded => self.text_ended = true,
            _ => {}
        }
    }
}

impl<T: Transport> Client<T> {
    pub fn new(transport: T, plan: &Plan) -> Self {
        Self {
            transport,
            rules: Arc::clone(&plan.rules),
            tokenizer: plan.tokenizer.clone(),
            timeout: plan.timeout,
            epoch: (Instant::now(), SystemTime::now()),
        }
    }

    pub fn prepare(&self, requests: &Requests, prompt: &Prompt) -> Prepared {
        let request = requests.build(prompt);
        let route = self.rules.route(requests.route.usual_path);
        let mut observer = Observer::new(
            route.expect("the usual paths are built-in routes"),
            Arc::clone(&self.rules),
        );
        observer.request_bytes(request.body());
        let seen = Seen {
            limit: requests.limit(prompt),
            ..Seen::default()
        };
        Prepared {
            request,
            observer,
            seen,
        }
    }

    /// Latencies count from `due`, so a request that is sent late does not hide its wait.
    pub async fn send(&self, prepared: Prepared, due: Instant) -> Attempt {
        let (request, mut observer, mut seen) =
            (prepared.request, prepared.observer, prepared.seen);
        observer.request_end(due.into_std(), &mut |_| {});
        let replied = timeout(self.timeout, self.read(request, &mut observer, &mut seen)).await;
        let (ending, ended) = match replied {
            Ok(Ok(end)) => end,
            Ok(Err(TransportError::Unreachable(_))) => (Ending::Unreachable, Instant::now()),
            Ok(Err(_)) | Err(_) => (Ending::UpstreamBroke, Instant::now()),
        };
        let limit = humantime::format_duration(self.timeout);
        seen.error = match replied {
            Ok(read) => read.err().map(|error| error.to_string()),
            Err(_) => Some(format!("the reply took longer than --timeout {limit}")),
        };
        let pending = observer.finish(ending, ended.into_std(), &mut |event| seen.note(event));
        let pending = pending.expect("a request with a prompt is inference");
        Attempt { pending, due, seen }
    }

    /// Reads the reply until its body ends, or has nothing more to say.
    async fn read(
        &self,
        request: Request<Bytes>,
        observer: &mut Observer,
        seen: &mut Seen,
    ) -> Result<(Ending, Instant), TransportError> {
        let (head, mut body) = self.transport.send(request).await?.into_parts();
        observer.reply_head(
            head.status.as_u16(),
            &head.headers,
            Instant::now().into_std(),
            &mut |_| {},
        );
        seen.body = Excerpt::new(&head.headers);
        let mut over_at = None;
        loop {
            let patience = if observer.is_done() {
                AFTER_LAST_EVENT
            } else {
                AFTER_TEXT
            };
            let next = match over_at {
                None => body.try_next().await,
                Some(over_at) => match timeout_at(over_at + patience, body.try_next()).await {
                    Ok(next) => next,
                    Err(_) => return Ok((Ending::ClientLeft, over_at)),
                },
            };
            let now = Instant::now();
            let Some(bytes) = next? else {
                return Ok((Ending::Complete, now));
            };
            observer.reply_bytes(&bytes, now.into_std(), &mut |event| seen.note(event));
            seen.body.push(&bytes);
            if seen.enough == Some(Duration::ZERO) {
                return Ok((Ending::ClientLeft, now));
            }
            over_at = over_at
                .or(Some(now))
                .filter(|_| seen.text_ended || observer.is_done());
        }
    }

    pub fn sample(&self, attempt: Attempt, requests: &Requests) -> Sample {
        let Attempt { pending, due, seen } = attempt;
        let figures = pending.into_figures();
        let mut line = Line::new(
            &figures,
            self.epoch.1 + (due - self.epoch.0) + figures.duration,
        );
        line.tokenizer.clone_from(&self.tokenizer);
        if line.outcome == Outcome::Ok && has_no_output(&line) {
            line.outcome = Outcome::UpstreamError;
        }
        let failure =
            (line.outcome != Outcome::Ok && seen.enough != Some(Duration::ZERO)).then(|| {
                let described = || describe(&line, &seen.body, &requests.secrets);
                let cause = seen.error.unwrap_or_else(described);
                format!("POST {}: {cause}", requests.route.shown)
            });
        let output_to_limit = (line.output_tokens.zip(seen.limit))
            .filter(|_| failure.is_none())
            .map(|(tokens, limit)| tokens as f64 / f64::from(line.choices) / limit as f64);
        Sample {
            line,
            gaps: seen.gaps,
            output_to_limit,
            failure,
        }
    }
}

/// An engine that stops at once, a filter, and a web page behind a wrong URL all answer 200.
fn has_no_output(line: &Line) -> bool {
    match line.output_tokens {
        _ if line.streamed => line.time_to_first_token_seconds.is_none(),
        Some(tokens) => tokens == 0,
        None => line.skipped.contains(&Skip::Unreadable),
    }
}
