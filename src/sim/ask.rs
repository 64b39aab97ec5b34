//! Reads a request to the simulated engine.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::Value;

use super::engine::{Job, Prefix};
use super::words::{self, Language};

/// The models that the engine lists: a plain one, one that reasons before it answers, and one
/// with speculative decoding. Any other name behaves like the first.
pub const MODELS: [&str; 3] = ["sim-chat", "sim-reasoner", "sim-speculative"];

const DEFAULT_OUTPUT_TOKENS: u32 = 150;
const MOST_OUTPUT_TOKENS: u64 = 32_768;
const DRAFT_ACCEPTANCE: f64 = 0.6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Dialect {
    OpenaiChat,
    OpenaiCompletions,
    OllamaChat,
}

impl Dialect {
    pub fn path(self) -> &'static str {
        match self {
            Self::OpenaiChat => "/v1/chat/completions",
            Self::OpenaiCompletions => "/v1/completions",
            Self::OllamaChat => "/api/chat",
        }
    }
}

/// A request, as the engine understands it. The reply is always as long as it may be.
#[derive(Clone, Debug, PartialEq)]
pub struct Ask {
    pub dialect: Dialect,
    pub model: String,
    pub streamed: bool,
    pub job: Job,
    pub(super) usage: bool,
    pub(super) language: Language,
    pub(super) reasoning_tokens: u32,
}

impl Ask {
    /// The error is a message for the client.
    pub fn parse(dialect: Dialect, body: &[u8]) -> Result<Self, String> {
        let body: Value = serde_json::from_slice(body)
            .map_err(|error| format!("the body is not JSON: {error}"))?;
        let texts = texts(dialect, &body)?;
        if body["n"].as_u64().is_some_and(|choices| choices != 1) {
            return Err("the simulated engine makes one choice: `n` must be 1".into());
        }
        let model = body["model"].as_str().unwrap_or(MODELS[0]);
        let ollama = dialect == Dialect::OllamaChat;
        let streamed = body["stream"].as_bool().unwrap_or(ollama);
        let limits = [
            &body["max_completion_tokens"],
            &body["max_tokens"],
            &body["options"]["num_predict"],
        ];
        let output_tokens = limits
            .into_iter()
            .find_map(Value::as_u64)
            .map_or(DEFAULT_OUTPUT_TOKENS, |limit| {
                limit.clamp(1, MOST_OUTPUT_TOKENS) as u32
            });
        let lengths: Vec<u32> = texts.iter().map(|text| words::count(text)).collect();
        let prefix = (texts.len() > 1).then(|| Prefix {
            hash: BuildHasherDefault::<DefaultHasher>::new().hash_one(texts[0]),
            tokens: lengths[0],
        });
        let reasons = model == MODELS[1] && dialect != Dialect::OpenaiCompletions;
        let speculates = model == MODELS[2];
        Ok(Self {
            dialect,
            model: model.into(),
            streamed,
            job: Job {
                prompt_tokens: lengths.into_iter().fold(0, u32::saturating_add),
                prefix,
                output_tokens,
                draft_acceptance: if speculates { DRAFT_ACCEPTANCE } else { 0.0 },
            },
            usage: ollama || !streamed || body["stream_options"]["include_usage"] == true,
            language: Language::of(texts.last().unwrap_or(&"")),
            reasoning_tokens: if reasons { output_tokens / 2 } else { 0 },
        })
    }
}

/// The prompt, or the text of each message.
fn texts(dialect: Dialect, body: &Value) -> Result<Vec<&str>, String> {
    if dialect == Dialect::OpenaiCompletions {
        let prompt = body["prompt"].as_str().ok_or("`prompt` must be a string")?;
        return Ok(vec![prompt]);
    }
    let messages = body["messages"]
        .as_array()
        .ok_or("`messages` must be a list")?;
    let mut texts = Vec::new();
    for message in messages {
        match &message["content"] {
            Value::String(text) => texts.push(text.as_str()),
            Value::Array(parts) => texts.extend(parts.iter().filter_map(|p| p["text"].as_str())),
            _ => {}
        }
    }
    Ok(texts)
}
