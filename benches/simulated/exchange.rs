//! One request of a trace, and the bytes of its reply.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use toktach::metrics::Metrics;
use toktach::observe::Ending;
use toktach::sim::Progress;

use super::Measured;

static PROSE: LazyLock<String> = LazyLock::new(|| " the old mill".repeat(100_000));

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ask {
    pub model: &'static str,
    pub input: u32,
    pub cached: u32,
    pub output: u32,
    pub bytes_per_token: f64,
    pub streamed: bool,
    /// Whether the reply has the engine's counts, and whether they include the cached tokens.
    pub usage: bool,
    pub cached_count: bool,
    pub text: Text,
    pub draft_acceptance: f64,
    /// It does not pass the sidecar.
    pub bypasses: bool,
}

/// How a reply's tokens become events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Text {
    Plain,
    /// Calls of 24 tokens, of which the parser swallows the first 12 and the last 2.
    ToolCalls,
    /// An event for this many tokens.
    Interval(u32),
    /// A character for each three tokens.
    SpelledOut,
    /// A word of two characters for each token. Our vocabulary splits every second one.
    OwnVocabulary,
}

impl Ask {
    pub fn new(input: u32, output: u32) -> Self {
        Self {
            model: "m",
            input,
            cached: 0,
            output,
            bytes_per_token: 4.0,
            streamed: true,
            usage: true,
            cached_count: true,
            text: Text::Plain,
            draft_acceptance: 0.0,
            bypasses: false,
        }
    }
}

pub struct Exchange {
    pub ask: Ask,
    pub arrived: Instant,
    pub first_token: Option<Instant>,
    pub wire: Measured,
    generated: u32,
    unsent: u32,
}

impl Exchange {
    pub fn open(ask: Ask, metrics: &Arc<Metrics>, now: Instant) -> Self {
        let Ask {
            model, streamed, ..
        } = ask;
        let head = format!(
            r#"{{"model":"{model}","stream":{streamed},"messages":[{{"role":"user","content":""#
        );
        let length = (f64::from(ask.input) * ask.bytes_per_token) as usize;
        let body = [&head, &PROSE[..length.min(PROSE.len())], r#""}]}"#];
        Self {
            ask,
            arrived: now,
            first_token: None,
            wire: Measured::open(&body, metrics, now),
            generated: 0,
            unsent: 0,
        }
    }

    pub fn accept(&mut self, now: Instant) {
        if self.ask.streamed {
            self.wire.head(200, "text/event-stream", now);
        }
    }

    pub fn deliver(&mut self, progress: Progress, now: Instant) {
        self.first_token.get_or_insert(now);
        self.generated += progress.new_tokens;
        self.unsent += progress.new_tokens;
        if !self.ask.streamed {
            return;
        }
        let delta = match self.ask.text {
            Text::Plain if self.unsent == 1 => {
                self.unsent = 0;
                return self.wire.body(
                    "data: {\"choices\":[{\"delta\":{\"content\":\" tea\"}}]}\n\n",
                    now,
                );
            }
            Text::Interval(tokens)
                if self.unsent < tokens && self.generated > 1 && !progress.finished =>
            {
                return;
            }
            Text::Plain | Text::Interval(_) => {
                format!(r#""content":"{}""#, " tea".repeat(self.unsent as usize))
            }
            Text::SpelledOut if self.unsent < 3 => return,
            Text::SpelledOut => r#""content":"河""#.into(),
            Text::OwnVocabulary => {
                let word = ["我们", "队列"][self.generated as usize % 2];
                format!(r#""content":"{word}""#)
            }
            Text::ToolCalls => {
                let function = match self.generated % 24 {
                    13 => r#""name":"find""#,
                    14..=22 => r#""arguments":" tea""#,
                    _ => return,
                };
                format!(
                    r#""tool_calls":[{{"index":{},"function":{{{function}}}}}]"#,
                    self.generated / 24 % 64
                )
            }
        };
        self.unsent = 0;
        self.wire.body(
            &format!("data: {{\"choices\":[{{\"delta\":{{{delta}}}}}]}}\n\n"),
            now,
        );
    }

    pub fn finish(mut self, cached: u32, now: Instant) {
        let details = match self.ask.cached_count {
            true => format!(r#","prompt_tokens_details":{{"cached_tokens":{cached}}}"#),
            false => String::new(),
        };
        let (input, output) = (self.ask.input, self.generated);
        let usage =
            format!(r#""usage":{{"prompt_tokens":{input},"completion_tokens":{output}{details}}}"#);
        if self.ask.streamed {
            self.wire.body(
                "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"length\"}]}\n\n",
                now,
            );
            if self.ask.usage {
                self.wire
                    .body(&format!("data: {{\"choices\":[],{usage}}}\n\n"), now);
            }
            self.wire.body("data: [DONE]\n\n", now);
        } else {
            self.wire.head(200, "application/json", now);
            let choice = r#"{"message":{"content":" tea"},"finish_reason":"length"}"#;
            self.wire
                .body(&format!(r#"{{"choices":[{choice}],{usage}}}"#), now);
        }
        self.wire.end(Ending::Complete, now);
    }
}
