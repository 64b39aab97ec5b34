//! Settles a finished request's figures.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::progress::ReplyProgress;
use crate::observe::dialect::Usage;
use crate::observe::request::Prompt;
use crate::observe::timing::speed::{Shown, output_speed, without_inline_reasoning};
use crate::observe::{Count, CountSource, Outcome, RequestFigures, Rules, Skip};
use crate::tokenize::Vocabulary;

/// A request that has ended, with any text that the tokenizer has yet to count.
#[derive(Debug)]
pub struct PendingFigures {
    progress: ReplyProgress,
    engine: Usage,
    prompt: Prompt,
    status: Option<u16>,
    outcome: Outcome,
    duration: Duration,
    skips: Vec<Skip>,
    rules: Arc<Rules>,
}

impl PendingFigures {
    pub(in crate::observe) fn new(
        mut progress: ReplyProgress,
        prompt: Prompt,
        status: Option<u16>,
        outcome: Outcome,
        elapsed: Duration,
        rules: Arc<Rules>,
    ) -> Self {
        if progress.choices.share_an_index() {
            progress.fault.get_or_insert(Skip::Unreadable);
        }
        let unreadable = progress.unreadable.then_some(Skip::Unreadable);
        let skips = [progress.fault, progress.mistimed, unreadable];
        let mut pending = Self {
            engine: progress.engine_counts(),
            prompt,
            status,
            outcome,
            duration: progress
                .done
                .unwrap_or(elapsed)
                .min(progress.ready.unwrap_or(Duration::MAX)),
            skips: skips.into_iter().flatten().collect(),
            progress,
            rules,
        };
        if !pending.was_accepted() || pending.by_engine().input.is_some() {
            pending.prompt = Prompt::NOT_NEEDED;
        }
        pending
    }

    /// How much text `settle` has to tokenize, which is what it costs.
    pub fn uncounted_bytes(&self) -> usize {
        self.prompt.bytes() + self.progress.text.deferred_bytes()
    }

    /// When the reply was complete, which can be well before its body ended.
    pub fn ended(&self) -> Instant {
        self.progress.opened + self.duration
    }

    /// The one behind the tokenizer's counts.
    pub(crate) fn vocabulary(&self) -> Option<&Arc<Vocabulary>> {
        self.progress.vocabulary.as_ref()
    }

    /// Settles without tokenizing any more, for when the tokenizer is behind.
    pub fn settle_in_haste(mut self) -> RequestFigures {
        if self.progress.text.deferred_bytes() > 0 {
            self.progress.text.give_up(Skip::TokenizerBacklog);
        }
        if self.prompt.bytes() > 0 {
            self.prompt = Prompt::Dropped(Skip::TokenizerBacklog);
        }
        self.into_figures()
    }

    pub fn into_figures(mut self) -> RequestFigures {
        let by_engine = self.by_engine();
        let input = self
            .was_accepted()
            .then(|| count(by_engine.input, || self.count_prompt()));
        let input = input.and_then(|input| keep(input, &mut self.skips));
        let has_output = self.was_accepted() && self.progress.request.api.generates();
        let shown = self.progress.shown();
        let progress = self.progress;
        let (mut request, times) = (progress.request, progress.times);
        let text = progress.text.count();
        let output = has_output.then(|| count(by_engine.output, || text.map(|text| text.all)));
        // A reply that failed before any output is no sample of a reply's length.
        let due =
            self.outcome == Outcome::Ok || shown.all.total.events > 0 || by_engine.output.is_some();
        let output = output
            .filter(|_| due)
            .and_then(|output| keep(output, &mut self.skips));
        let reasoning = output.and_then(|output| match output.source {
            CountSource::Engine => self
                .engine
                .reasoning
                .map(|tokens| tokens.min(output.tokens)),
            CountSource::Tokenizer => text.ok().map(|text| text.reasoning),
        });
        let cached = by_engine
            .input
            .zip(by_engine.cached)
            .map(|(input, cached)| cached.min(input));

        let succeeded = self.outcome == Outcome::Ok;
        if succeeded && progress.fault.is_none() && progress.choices.shown() > 0 {
            request.choices = progress.choices.shown() as u32;
        }
        let timed = without_inline_reasoning(self.engine, &shown, text);
        let speed = (has_output && request.streamed && due).then(|| match progress.fault {
            Some(fault) => Err(fault),
            None if succeeded => output_speed(&shown, timed, text, self.rules.count),
            None => Err(Skip::Incomplete),
        });
        let output_speed = speed.and_then(|speed| keep(speed, &mut self.skips));
        let timed_to_the_end = succeeded && progress.mistimed.is_none();
        let uncached = by_engine
            .input
            .zip(cached)
            // A batch's first token need not have waited for its other prompts.
            .filter(|_| progress.prompts == 1)
            .map(|(input, cached)| input - cached);
        // Reasoning that was never shown is in the wait for the first token, and is not prefill.
        // Nor is a tool's run, and a proxy's notice comes before prefill has begun.
        let waited_for_prefill = (self.engine.reasoning.unwrap_or(0) == 0 || shown.has_reasoning())
            && !times.waited_for_tool
            && !shown.has_uncounted_reasoning(timed, text)
            && !self.skips.contains(&Skip::ExtraText);

        self.skips.sort_unstable();
        self.skips.dedup();
        RequestFigures {
            status: self.status,
            outcome: self.outcome,
            input,
            output,
            cached_input_tokens: cached,
            reasoning_tokens: reasoning,
            duration: self.duration,
            time_to_first_token: times.first_output,
            time_to_first_answer: times.first_answer,
            longest_gap: times.longest_gap,
            abandoned_wait: (self.outcome == Outcome::ClientAbort
                && shown.all.total.events == 0
                && progress.mistimed.is_none())
            .then_some(self.duration),
            output_speed,
            end_to_end_speed: per_second(
                output
                    .filter(|_| timed_to_the_end)
                    .map(|output| output.tokens),
                Some(self.duration),
            ),
            prompt_speed: per_second(uncached.filter(|_| waited_for_prefill), times.first_output),
            engine: progress.reported.timings,
            output_events: if request.streamed {
                shown.all.total.events
            } else {
                0
            },
            estimate_ratio: text
                .ok()
                .filter(|_| succeeded)
                .and_then(|text| estimate_ratio(text.all, timed, &shown)),
            skips: self.skips,
            request,
        }
    }

    /// A request that the engine refused did no work, and has no counts.
    fn was_accepted(&self) -> bool {
        matches!(self.status, Some(200..300))
            && !matches!(self.outcome, Outcome::Rejected | Outcome::Throttled)
    }

    /// The engine's counts, unless the operator asked for the tokenizer's.
    fn by_engine(&self) -> Usage {
        match self.rules.count {
            CountSource::Engine => self.engine,
            CountSource::Tokenizer => Usage::default(),
        }
    }

    fn count_prompt(&self) -> Result<u64, Skip> {
        self.prompt.count(self.vocabulary().ok_or(Skip::NoCount)?)
    }
}

fn count(
    by_engine: Option<u64>,
    tokenize: impl FnOnce() -> Result<u64, Skip>,
) -> Result<Count, Skip> {
    let (tokens, source) = match by_engine {
        Some(tokens) => (tokens, CountSource::Engine),
        None => (tokenize()?, CountSource::Tokenizer),
    };
    Ok(Count { tokens, source })
}

/// Tool calls are left out, since their markup is hidden in any vocabulary.
fn estimate_ratio(tokenized: u64, engine: Usage, shown: &Shown) -> Option<f64> {
    let hidden_reasoning = engine
        .reasoning
        .filter(|_| !shown.has_reasoning())
        .unwrap_or(0);
    let visible = engine
        .output?
        .checked_sub(hidden_reasoning + shown.stop_tokens)?;
    (!shown.has_tool_calls && tokenized > 0 && visible > 0)
        .then(|| tokenized as f64 / visible as f64)
}

/// The figure, or else nothing and a note of why.
fn keep<T>(figure: Result<T, Skip>, skips: &mut Vec<Skip>) -> Option<T> {
    figure.map_err(|reason| skips.push(reason)).ok()
}

fn per_second(tokens: Option<u64>, time: Option<Duration>) -> Option<f64> {
    Some(tokens? as f64 / time?.as_secs_f64()).filter(|speed| speed.is_normal())
}
