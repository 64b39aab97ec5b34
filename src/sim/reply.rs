//! Words the engine's progress as the body of a reply.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::ask::{Ask, Dialect};
use super::engine::Progress;

/// One reply's body, written piece by piece.
#[derive(Debug)]
pub struct Reply {
    ask: Ask,
    rng: Rng,
    /// The fields that open every JSON object of this reply, with a trailing comma.
    envelope: String,
    load_time: Duration,
    written: u32,
    reasoning: String,
    answer: String,
}

impl Reply {
    /// `load_time` is how long the request waited for its model, which Ollama's API reports.
    pub fn new(ask: Ask, seed: u64, load_time: Duration) -> Self {
        let model = Value::from(ask.model.as_str());
        let openai = |object| {
            format!(r#""id":"sim-{seed:x}","object":"{object}","created":0,"model":{model},"#)
        };
        let envelope = match ask.dialect {
            Dialect::OpenaiChat if ask.streamed => openai("chat.completion.chunk"),
            Dialect::OpenaiChat => openai("chat.completion"),
            Dialect::OpenaiCompletions => openai("text_completion"),
            Dialect::OllamaChat => {
                format!(r#""model":{model},"created_at":"1970-01-01T00:00:00Z","#)
            }
        };
        Self {
            ask,
            rng: Rng::with_seed(seed),
            envelope,
            load_time,
            written: 0,
            reasoning: String::new(),
            answer: String::new(),
        }
    }

    pub fn streamed(&self) -> bool {
        self.ask.streamed
    }

    pub fn content_type(&self) -> &'static str {
        match (self.ask.streamed, self.ask.dialect) {
            (false, _) => "application/json",
            (true, Dialect::OllamaChat) => "application/x-ndjson",
            (true, _) => "text/event-stream",
        }
    }

    /// Appends what follows the headers at once, before any token.
    pub fn open(&self, body: &mut String) {
        if self.ask.streamed && self.ask.dialect == Dialect::OpenaiChat {
            let role = r#""choices":[{"index":0,"delta":{"role":"assistant","content":""}}]"#;
            self.object(&[role], body);
        }
    }

    /// Appends what a step adds. A reply that is not streamed comes whole, with the last step.
    pub fn write(&mut self, progress: Progress, body: &mut String) {
        let unreasoned = self.ask.reasoning_tokens.saturating_sub(self.written);
        let reasoning = progress.new_tokens.min(unreasoned);
        let language = self.ask.language;
        language.write(reasoning, &mut self.rng, &mut self.reasoning);
        language.write(
            progress.new_tokens - reasoning,
            &mut self.rng,
            &mut self.answer,
        );
        self.written += progress.new_tokens;
        if self.ask.streamed {
            self.delta(body);
            self.reasoning.clear();
            self.answer.clear();
        }
        if progress.finished {
            self.close(progress, body);
        }
    }

    /// Built without a serializer, as it runs for every token. No word needs escaping.
    fn delta(&self, body: &mut String) {
        let (open, reasoning_key, answer_key, close) = match self.ask.dialect {
            Dialect::OpenaiChat => (
                r#""choices":[{"index":0,"delta":{"#,
                r#""reasoning_content":""#,
                r#""content":""#,
                r#""},"finish_reason":null}]"#,
            ),
            Dialect::OpenaiCompletions => (
                r#""choices":[{"index":0,"#,
                "",
                r#""text":""#,
                r#"","finish_reason":null}]"#,
            ),
            Dialect::OllamaChat => (
                r#""message":{"role":"assistant","#,
                r#""content":"","thinking":""#,
                r#""content":""#,
                r#""},"done":false"#,
            ),
        };
        for (key, text) in [(reasoning_key, &self.reasoning), (answer_key, &self.answer)] {
            if !text.is_empty() {
                self.object(&[open, key, text, close], body);
            }
        }
    }

    fn close(&self, progress: Progress, body: &mut String) {
        let mut emit = |fields: Value| {
            let text = fields.to_string();
            self.object(&[&text[1..text.len() - 1]], body);
        };
        if self.ask.dialect == Dialect::OllamaChat {
            return emit(self.ollama_ending(progress));
        }
        let mut choice = match self.ask.dialect {
            Dialect::OpenaiCompletions => json!({"text": self.answer}),
            _ if self.ask.streamed => json!({"delta": {}}),
            _ => json!({"message": self.message("reasoning_content")}),
        };
        choice["index"] = 0.into();
        choice["finish_reason"] = "length".into();
        if !self.ask.streamed {
            return emit(self.openai_usage(json!([choice]), progress));
        }
        emit(json!({"choices": [choice]}));
        if self.ask.usage {
            emit(self.openai_usage(json!([]), progress));
        }
        body.push_str("data: [DONE]\n\n");
    }

    fn message(&self, reasoning_key: &str) -> Value {
        let mut message = json!({"role": "assistant", "content": self.answer});
        if !self.reasoning.is_empty() {
            message[reasoning_key] = self.reasoning.as_str().into();
        }
        message
    }

    /// Usage as OpenAI reports it, and timings as llama.cpp does.
    fn openai_usage(&self, choices: Value, progress: Progress) -> Value {
        let prompt = self.ask.job.prompt_tokens;
        let uncached = prompt - progress.cached_tokens;
        let prefill = progress.prefill_time.as_secs_f64();
        let decode = progress.decode_time.as_secs_f64();
        json!({
            "choices": choices,
            "usage": {
                "prompt_tokens": prompt,
                "completion_tokens": self.written,
                "total_tokens": prompt.saturating_add(self.written),
                "prompt_tokens_details": {"cached_tokens": progress.cached_tokens},
                "completion_tokens_details": {"reasoning_tokens": self.ask.reasoning_tokens},
            },
            "timings": {
                "cache_n": progress.cached_tokens,
                "prompt_n": uncached,
                "prompt_ms": prefill * 1e3,
                "prompt_per_second": f64::from(uncached) / prefill,
                "predicted_n": self.written,
                "predicted_ms": decode * 1e3,
                "predicted_per_second": f64::from(self.written - 1) / decode,
            },
        })
    }

    fn ollama_ending(&self, progress: Progress) -> Value {
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        let total = self.load_time + progress.prefill_time + progress.decode_time;
        json!({
            "message": self.message("thinking"),
            "done": true,
            "done_reason": "length",
            "total_duration": nanoseconds(total),
            "load_duration": nanoseconds(self.load_time),
            "prompt_eval_count": self.ask.job.prompt_tokens,
            "prompt_eval_duration": nanoseconds(progress.prefill_time),
            "eval_count": self.written,
            "eval_duration": nanoseconds(progress.decode_time),
        })
    }

    /// Appends one framed JSON object: the envelope, then these pieces of its other fields.
    fn object(&self, pieces: &[&str], body: &mut String) {
        let (open, close) = match (self.ask.streamed, self.ask.dialect) {
            (false, _) | (true, Dialect::OllamaChat) => ("{", "}\n"),
            (true, _) => ("data: {", "}\n\n"),
        };
        body.push_str(open);
        body.push_str(&self.envelope);
        body.extend(pieces.iter().copied());
        body.push_str(close);
    }
}
