//! Adds a reply's facts up, and reports its output as it comes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::choice::{Choice, Step};
use super::choices::Choices;
use super::estimate;
use super::repeats::NewText;
use super::reported::Reported;
use super::visible_text::VisibleText;
use crate::observe::dialect::{Fact, Field, Generated, Stop, Usage};
use crate::observe::json::model_name;
use crate::observe::request::{Echo, Head};
use crate::observe::timing::speed::Shown;
use crate::observe::{Event, Outcome, Output, Request, Rules, Sink, Skip};
use crate::tokenize::{Source, Vocabulary};

/// No model writes this much of a `data:` URL in one step.
const MEDIA_BYTES: usize = 512;

#[derive(Debug)]
pub(in crate::observe) struct ReplyProgress {
    pub request: Request,
    /// How many prompts the request holds.
    pub prompts: u32,
    echo: Option<Echo>,
    /// The choices whose first text has been looked at for the prompt, a bit each.
    echoed: u128,
    /// t0, from which all other times count.
    pub opened: Instant,
    pub choices: Choices,
    /// Chosen by the request's model, and used for its prompt too.
    pub vocabulary: Option<Arc<Vocabulary>>,
    pub text: VisibleText,
    pub reported: Reported,
    pub message: InMessage,
    has_tool_calls: bool,
    /// Set by the request, or once the server has shown what it is.
    pub hides_nothing: Option<bool>,
    pub times: Times,
    /// Whose fault an error in the body was.
    pub failure: Option<Outcome>,
    /// When the terminator came.
    pub done: Option<Duration>,
    /// Output has followed a finish reason, so only the terminator ends this reply.
    finishes_early: bool,
    /// When a reply that was all generated began to wait for its client.
    pub ready: Option<Duration>,
    /// Why the time of the reply's end is not the engine's.
    pub mistimed: Option<Skip>,
    timing_ended: bool,
    /// Why output may have been missed or mistimed.
    pub fault: Option<Skip>,
    /// Some of the reply could not be read.
    pub unreadable: bool,
}

/// What the message being read has had.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::observe) struct InMessage {
    pub text: bool,
    pub expects_text: bool,
    pub finish: bool,
    pub server_tool: bool,
    done: bool,
}

/// The timings taken while a reply streams.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::observe) struct Times {
    pub first_output: Option<Duration>,
    pub first_answer: Option<Duration>,
    pub longest_gap: Option<Duration>,
    /// The wait for the first output held more than queueing and prefill.
    pub waited_for_tool: bool,
}

impl ReplyProgress {
    pub fn new(request: Request, head: Head, rules: &Rules, now: Instant) -> Self {
        let vocabulary = rules
            .tokenizers
            .for_model(request.model.as_deref())
            .cloned();
        Self {
            choices: Choices::new(request.choices),
            request,
            prompts: head.prompts(),
            echo: head.echo,
            echoed: 0,
            opened: now,
            text: VisibleText::new(vocabulary.clone()),
            vocabulary,
            reported: Reported::default(),
            message: InMessage::default(),
            has_tool_calls: false,
            hides_nothing: head.hides_reasoning.then_some(false),
            times: Times::default(),
            failure: None,
            done: None,
            finishes_early: false,
            ready: None,
            mistimed: None,
            timing_ended: false,
            fault: None,
            unreadable: false,
        }
    }

    pub fn note(&mut self, fact: Fact<'_>, now: Duration, rules: &Rules, sink: &mut Sink<'_>) {
        match fact {
            Fact::Text {
                choice,
                field,
                text,
            } => {
                self.message.text = true;
                if self.request.streamed && self.choices.check_index(choice, now, sink).is_err() {
                    self.fault.get_or_insert(Skip::Unreadable);
                }
                self.add_text(choice, field, text, now, rules);
            }
            Fact::WholeCall {
                choice,
                call,
                name,
                arguments,
            } => {
                self.message.text = true;
                // New arguments make it a new call, though it may have the last one's name and index.
                if self.add_text(choice, Field::ToolArguments(call), arguments, now, rules)
                    == arguments.len()
                {
                    self.with_choice(choice, |choice| {
                        choice.repeats.forget(Field::ToolName(call))
                    });
                }
                self.add_text(choice, Field::ToolName(call), name, now, rules);
            }
            Fact::Ids { choice, tokens } => {
                self.message.text = true;
                self.text.give_up(Skip::NoCount);
                self.with_choice(choice, |choice| choice.ids(tokens));
            }
            Fact::Generated { choice, count } => {
                self.with_choice(choice, |choice| choice.count(count));
                if let Generated::SoFar(tokens @ 1..) = count {
                    self.reported.count_of_one_choice(tokens);
                }
            }
            Fact::Prompt {
                choice,
                tokens,
                cached,
            } => self.with_choice(choice, |choice| {
                (choice.prompt, choice.cached) = (Some(tokens), cached.or(choice.cached))
            }),
            Fact::Finished { choice, stop } => {
                self.message.finish = true;
                self.with_choice(choice, |choice| choice.finish(stop))
            }
            Fact::Usage(usage) => self.reported.usage(usage),
            Fact::Timings(timings) => self.reported.add_timings(timings),
            Fact::Model(name) if self.request.model.is_none() => {
                self.request.model = model_name(&name.text());
                if let Some(name) = &self.request.model {
                    sink(Event::ModelNamed(name));
                }
            }
            Fact::Model(_) | Fact::OtherText(_) => {}
            Fact::ExpectsText => self.message.expects_text = true,
            Fact::HidesNothing(claim) => *self.hides_nothing.get_or_insert(true) &= claim,
            Fact::ServerTool => {
                (self.message.server_tool, self.has_tool_calls) = (true, true);
                self.times.waited_for_tool |= !self.has_output();
                self.choices.pause();
            }
            Fact::Done => self.message.done = true,
            Fact::Error => _ = self.failure.get_or_insert(Outcome::UpstreamError),
        }
    }

    /// Closes the message whose facts were noted, and reports its output.
    pub fn end_message(&mut self, now: Duration, rules: &Rules, sink: &mut Sink<'_>) {
        let message = std::mem::take(&mut self.message);
        let mut streamed_output = false;
        while let Some((position, choice)) = self.choices.next_in_message() {
            let step = choice.end_message(rules.count, now);
            if self.request.streamed {
                streamed_output |= step.output.is_some();
                self.report(position, &step, now, sink);
            }
        }
        self.reported.end_message(streamed_output);
        if message.done {
            self.done.get_or_insert(now);
        }
        if message.done || message.server_tool {
            self.choices.pause();
        }
        if self.fault.is_some() || ((message.done || message.finish) && self.is_over()) {
            self.end_timing(sink);
        }
        let between_rounds = self.finishes_early && message.finish && !streamed_output;
        if (message.server_tool || between_rounds) && self.request.streamed && !self.timing_ended {
            sink(Event::Paused);
        }
    }

    /// Output may have been missed or mistimed, so no speed will be recorded.
    pub fn distrust(&mut self, reason: Skip, sink: &mut Sink<'_>) {
        self.fault.get_or_insert(reason);
        self.end_timing(sink);
    }

    /// Later instants are not those at which the engine sent its bytes.
    pub fn mistime(&mut self, reason: Skip, sink: &mut Sink<'_>) {
        self.mistimed.get_or_insert(reason);
        self.distrust(reason, sink);
    }

    /// Output went unread. Unless the reply was over, the counts so far are out of date.
    pub fn lose_message(&mut self, reason: Skip, sink: &mut Sink<'_>) {
        if !self.is_over() {
            self.reported.has_gaps = true;
            self.reported.end_message(true);
        }
        self.text.give_up(reason);
        self.distrust(reason, sink);
    }

    /// Whether the reply has said that nothing more will be generated.
    pub fn is_over(&self) -> bool {
        self.done.is_some() || (!self.finishes_early && self.choices.are_over())
    }

    pub fn has_output(&self) -> bool {
        self.choices.iter().any(Choice::has_output)
    }

    pub fn input_tokens(&self) -> Option<u64> {
        self.reported.input(&self.choices, self.prompts)
    }

    pub fn engine_counts(&self) -> Usage {
        self.reported
            .counts(&self.choices, self.prompts, self.request.choices)
    }

    pub fn shown(&self) -> Shown {
        let source = self
            .vocabulary
            .as_ref()
            .map(|vocabulary| vocabulary.source());
        let mut shown = Shown {
            exact: true,
            has_tool_calls: self.has_tool_calls,
            hides_nothing: self.hides_nothing == Some(true),
            own_vocabulary: !matches!(source, None | Some(Source::O200kBase | Source::Cl100kBase)),
            ..Shown::default()
        };
        for choice in self.choices.iter() {
            let [all, answer] = choice.spreads(shown.hides_nothing);
            shown.all += all;
            shown.answer += answer;
            // Without a finish reason, it is safer to take one token too few.
            shown.stop_tokens +=
                u64::from(choice.has_output() && choice.stop != Some(Stop::Imposed));
            shown.exact &= choice.is_exact();
        }
        shown
    }

    /// Returns how many of its bytes were the model's, and new.
    fn add_text(
        &mut self,
        index: u64,
        field: Field,
        mut text: &str,
        now: Duration,
        rules: &Rules,
    ) -> usize {
        let Some((position, choice)) = self.choices.open(index) else {
            self.pass_over_choice();
            return 0;
        };
        if let Some(echo) = self
            .echo
            .as_ref()
            .filter(|_| self.echoed >> position & 1 == 0)
        {
            self.echoed |= 1 << position;
            match echo.strip(text) {
                Some(output) => text = output,
                // Nothing marks where the output begins.
                None if echo.certain => self.text.give_up(Skip::NoCount),
                None => {}
            }
        }
        let new = match self.request.streamed {
            true => choice.repeats.strip(field, without_media(text)),
            false => NewText {
                text: text.into(),
                has_cut_word: false,
            },
        };
        if !new.text.is_empty() {
            let mut tokens = self.text.push(position, field, &new.text, now, rules);
            if new.has_cut_word {
                tokens = tokens.min(estimate::by_length(text));
            }
            self.has_tool_calls |= field.is_tool_call();
            choice.text(field, &new.text, tokens);
        }
        new.text.len()
    }

    fn with_choice(&mut self, index: u64, update: impl FnOnce(&mut Choice)) {
        match self.choices.open(index) {
            Some((_, choice)) => update(choice),
            None => self.pass_over_choice(),
        }
    }

    fn pass_over_choice(&mut self) {
        self.fault.get_or_insert(Skip::TooLarge);
        self.reported.has_gaps = true;
        self.text.give_up(Skip::TooLarge);
    }

    fn report(&mut self, choice: u8, step: &Step, now: Duration, sink: &mut Sink<'_>) {
        if let Some(output) = step.output {
            self.done = None;
            let was_reported_finished =
                step.resumed && !std::mem::replace(&mut self.finishes_early, true);
            if (was_reported_finished || self.timing_ended) && self.fault.is_none() {
                self.timing_ended = false;
                sink(Event::ChoiceResumed(choice));
            }
            let mut output = Output { choice, ..output };
            if self.timing_ended {
                (output.gap, output.decoded) = (None, false);
            } else {
                self.times.note(step, now, sink);
            }
            sink(Event::Output(output));
        }
        if step.finished && !self.finishes_early {
            sink(Event::ChoiceFinished(choice));
        }
    }

    fn end_timing(&mut self, sink: &mut Sink<'_>) {
        if !std::mem::replace(&mut self.timing_ended, true) {
            sink(Event::TimingEnded);
        }
    }
}

impl Times {
    fn note(&mut self, step: &Step, elapsed: Duration, sink: &mut Sink<'_>) {
        if self.first_output.is_none() {
            sink(Event::FirstOutput(*self.first_output.insert(elapsed)));
        }
        if step.has_answer && self.first_answer.is_none() {
            sink(Event::FirstAnswer(*self.first_answer.insert(elapsed)));
        }
        self.longest_gap = self
            .longest_gap
            .max(step.output.and_then(|output| output.gap));
    }
}

/// Gateways put a generated image or sound among the text, as a `data:` URL in an event of its own.
fn without_media(text: &str) -> &str {
    let is_media = text.len() > MEDIA_BYTES
        && text.split_once(";base64,").is_some_and(|(before, data)| {
            before.contains("data:") && data.len() > MEDIA_BYTES.max(before.len())
        });
    if is_media { "" } else { text }
}
