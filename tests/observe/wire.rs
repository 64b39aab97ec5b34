//! One reply in each API, so that a fault can be tried wherever it can occur.

use serde_json::{Value, json};

use crate::exchange::{Exchange, delta, finish, usage};

/// Words that are one token each, and that do not repeat.
pub const PROSE: &str = " The river ran past the old mill and many people of that town came down each \
    morning to see how high its water stood while others just looked at some stones or went back \
    home for work before night fell";

pub struct Wire {
    pub path: &'static str,
    /// The key under which an event has its text.
    pub key: &'static str,
    pub text: fn(&str) -> Value,
    /// The closing events, from a finish reason and a count.
    pub end: fn(&str, u64) -> Vec<Value>,
}

pub const CHAT: Wire = Wire {
    path: "/v1/chat/completions",
    key: "content",
    text: |text| delta(0, json!({"content": text})),
    end: |reason, count| {
        vec![
            finish(0, reason),
            json!({"choices": [], "usage": usage(count)}),
        ]
    },
};
pub const RESPONSES: Wire = Wire {
    path: "/v1/responses",
    key: "delta",
    text: |text| json!({"type": "response.output_text.delta", "delta": text}),
    end: |reason, count| {
        let usage = json!({"input_tokens": 9, "output_tokens": count});
        vec![json!({"type": "response.completed", "response": {"status": reason, "usage": usage}})]
    },
};
pub const ANTHROPIC: Wire = Wire {
    path: "/v1/messages",
    key: "text",
    text: |text| json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}),
    end: |reason, count| {
        let usage = json!({"input_tokens": 9, "output_tokens": count});
        vec![json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage})]
    },
};
pub const GEMINI: Wire = Wire {
    path: "/v1beta/models/m:streamGenerateContent",
    key: "text",
    text: |text| gemini_part(json!({"text": text})),
    end: |reason, count| {
        let usage = json!({"promptTokenCount": 9, "candidatesTokenCount": count});
        vec![json!({"candidates": [{"finishReason": reason}], "usageMetadata": usage})]
    },
};
pub const OLLAMA: Wire = Wire {
    path: "/api/chat",
    key: "content",
    text: |text| json!({"message": {"role": "assistant", "content": text}, "done": false}),
    end: |reason, count| {
        vec![
            json!({"done": true, "done_reason": reason, "prompt_eval_count": 9, "eval_count": count}),
        ]
    },
};
pub const LLAMACPP: Wire = Wire {
    path: "/completion",
    key: "content",
    text: |text| json!({"content": text, "stop": false}),
    end: |reason, count| {
        vec![
            json!({"stop": true, "stop_type": reason, "tokens_evaluated": 9, "tokens_predicted": count}),
        ]
    },
};
pub const ALL: [Wire; 7] = [
    CHAT,
    Wire {
        path: "/v1/completions",
        key: "text",
        text: |text| json!({"choices": [{"index": 0, "text": text}]}),
        ..CHAT
    },
    RESPONSES,
    ANTHROPIC,
    GEMINI,
    OLLAMA,
    LLAMACPP,
];

pub fn gemini_part(part: Value) -> Value {
    json!({"candidates": [{"content": {"parts": [part]}}]})
}

pub fn words(count: usize) -> impl Iterator<Item = String> {
    let words = PROSE.split_whitespace().cycle().take(count);
    words.map(|word| format!(" {word}"))
}

impl Wire {
    /// The first event at 100 ms.
    pub fn start(&self) -> Exchange {
        Exchange::stream(self.path).read(80.0, ": hello\n\n")
    }

    pub fn tokens(&self, count: usize) -> impl Iterator<Item = Value> + use<> {
        let text = self.text;
        words(count).map(move |word| text(&word))
    }

    /// A reply so far, of this many tokens at 50 a second.
    pub fn sent(&self, count: usize) -> Exchange {
        self.start().paced(self.tokens(count))
    }

    pub fn close(&self, exchange: Exchange, count: u64) -> Exchange {
        exchange.then_all((self.end)("length", count))
    }
}

impl Exchange {
    /// An event every 20 ms, which is 50 a second.
    pub fn paced(self, events: impl IntoIterator<Item = Value>) -> Self {
        events
            .into_iter()
            .fold(self, |exchange, event| exchange.after(20.0, event))
    }

    pub fn after(self, wait: f64, event: Value) -> Self {
        let at = self.last_read_at() + wait;
        self.event(at, event)
    }
}
