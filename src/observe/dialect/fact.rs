//! What a message can say, in any API.

use std::time::Duration;

use crate::observe::EngineTimings;
use crate::observe::json::Loose;

#[derive(Clone, Copy, Debug)]
pub(in crate::observe) enum Fact<'a> {
    /// Output; never empty.
    Text {
        choice: u64,
        field: Field,
        text: &'a str,
    },
    /// Output that comes as this many token ids, with no text.
    Ids {
        choice: u64,
        tokens: u64,
    },
    /// A tool call in one piece; neither part is empty.
    WholeCall {
        choice: u64,
        call: u64,
        name: &'a str,
        arguments: &'a str,
    },
    /// Messages of this kind carry output. If this one gives none, it is searched for text in
    /// unknown fields.
    ExpectsText,
    /// Text that is known not to be output, such as the prompt repeated.
    OtherText(&'a str),
    /// Whether the server is one that shows all it generates, apart from markup. A denial stands.
    HidesNothing(bool),
    /// The engine's count for one choice.
    Generated {
        choice: u64,
        count: Generated,
    },
    /// The engine's count of the prompt behind one choice.
    Prompt {
        choice: u64,
        tokens: u64,
        cached: Option<u64>,
    },
    /// The engine's counts for the whole reply. An absent one leaves an earlier one standing.
    Usage(Usage),
    Timings(EngineTimings),
    Model(Loose<'a>),
    Finished {
        choice: u64,
        stop: Stop,
    },
    /// The server is running a tool, so the silence around this message is not decoding.
    ServerTool,
    /// The API's terminator.
    Done,
    Error,
}

/// Which text of a choice a fragment continues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::observe) enum Field {
    Answer,
    Reasoning,
    Refusal,
    ToolName(u64),
    ToolArguments(u64),
}

impl Field {
    pub fn is_tool_call(self) -> bool {
        matches!(self, Self::ToolName(_) | Self::ToolArguments(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::observe) enum Generated {
    /// In this message.
    More(u64),
    SoFar(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::observe) enum Stop {
    /// The model ended with a token that is counted but never shown.
    Natural,
    /// A limit or a filter ended it.
    Imposed,
}

impl Stop {
    /// From a finish reason in any of the APIs.
    pub fn from_reason(reason: &str) -> Self {
        match reason {
            "stop" | "STOP" | "eos" | "eos_token" | "end_turn" | "word" | "stop_sequence"
            | "tool_calls" | "tool_use" | "function_call" | "completed" => Self::Natural,
            _ => Self::Imposed,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::observe) struct Usage {
    /// With the cached tokens.
    pub input: Option<u64>,
    pub cached: Option<u64>,
    /// With the reasoning.
    pub output: Option<u64>,
    pub reasoning: Option<u64>,
}

impl Usage {
    /// For an API whose count of the input leaves out what was read from the cache or written to it.
    pub fn with_cache_apart([input, read, written]: [Option<u64>; 3], output: Option<u64>) -> Self {
        Self {
            input: input.map(|tokens| tokens + read.unwrap_or(0) + written.unwrap_or(0)),
            cached: read,
            output,
            reasoning: None,
        }
    }
}

/// Takes a message's facts.
pub(in crate::observe) struct Facts<'a>(pub &'a mut dyn FnMut(Fact<'_>));

impl Facts<'_> {
    pub fn tell(&mut self, fact: Fact<'_>) {
        (self.0)(fact);
    }

    pub fn text(&mut self, choice: u64, field: Field, text: &str) {
        if !text.is_empty() {
            self.tell(Fact::Text {
                choice,
                field,
                text,
            });
        }
    }

    pub fn tool_call(&mut self, choice: u64, call: u64, name: Loose<'_>, arguments: Loose<'_>) {
        if !name.or(arguments).is_present() {
            return;
        }
        let (name, arguments) = (&*name.text(), &*arguments.text_or_json());
        if !name.is_empty() && arguments.starts_with('{') && arguments.ends_with('}') {
            return self.tell(Fact::WholeCall {
                choice,
                call,
                name,
                arguments,
            });
        }
        self.text(choice, Field::ToolName(call), name);
        self.text(choice, Field::ToolArguments(call), arguments);
    }

    pub fn generated(&mut self, choice: u64, count: Option<Generated>) {
        if let Some(count) = count {
            self.tell(Fact::Generated { choice, count });
        }
    }

    pub fn prompt(&mut self, choice: u64, tokens: Option<u64>, cached: Option<u64>) {
        if let Some(tokens) = tokens {
            self.tell(Fact::Prompt {
                choice,
                tokens,
                cached,
            });
        }
    }

    /// The choice has ended, unless the reason says that the server failed.
    pub fn finished(&mut self, choice: u64, reason: &str) {
        if !self.error_if(is_failure(reason)) {
            let stop = Stop::from_reason(reason);
            self.tell(Fact::Finished { choice, stop });
        }
    }

    /// The same for APIs whose every chunk has a reason, which some servers fill with a placeholder.
    pub fn finished_if(&mut self, choice: u64, reason: &str) -> bool {
        let finished = !matches!(
            reason,
            "" | "null" | "None" | "none" | "FINISH_REASON_UNSPECIFIED"
        );
        if finished {
            self.finished(choice, reason);
        }
        finished
    }

    /// Reports a failure if there is one, and says whether there was.
    pub fn error_if(&mut self, failed: bool) -> bool {
        if failed {
            self.tell(Fact::Error);
        }
        failed
    }
}

/// Servers make up their own reasons, such as `network_error`, so they are known by their words.
fn is_failure(reason: &str) -> bool {
    const WORDS: [&str; 9] = [
        "error",
        "abort",
        "fail",
        "timeout",
        "cancel",
        "interrupted",
        "overloaded",
        "insufficient",
        "unavailable",
    ];
    let reason = reason.to_ascii_lowercase();
    // Cohere's words for a full context and for its filter.
    !matches!(&*reason, "error_limit" | "error_toxic")
        && WORDS.iter().any(|word| reason.contains(word))
}

/// Tokens per second, from a count and a time in units of which `per_second` make a second.
pub(super) fn rate(tokens: Option<u64>, time: Option<f64>, per_second: f64) -> Option<f64> {
    Some(tokens? as f64 * per_second / time?)
}

/// The same for output. A lone token comes out of prefill, so engines report absurd rates for it.
pub(super) fn output_rate(tokens: Option<u64>, time: Option<f64>, per_second: f64) -> Option<f64> {
    rate(tokens.filter(|&tokens| tokens > 1), time, per_second)
}

pub(super) fn duration(time: Option<f64>, per_second: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(time? / per_second).ok()
}
