//! Turns one record of a data set or a batch file into a prompt, and accounts for every field.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::{Map, Value};

use super::prompts::{Message, Prompt};

/// Where records keep the prompt, in order of preference.
const PROMPTS: [&str; 10] = [
    "messages",
    "conversations",
    "conversation",
    "turns",
    "prompt",
    "text",
    "question",
    "input",
    "content",
    "inputs",
];
const SYSTEM_PROMPTS: [&str; 4] = ["system", "system_prompt", "system_message", "instructions"];
const LIMITS: [&str; 7] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "output_tokens",
    "output_len",
    "output_length",
];
const SAMPLING: [&str; 2] = ["temperature", "top_p"];
/// Where OpenAI's, Anthropic's and Bedrock's batch files keep a whole request.
const REQUESTS: [&str; 3] = ["body", "params", "modelinput"];
/// What `bench` sets itself.
const OURS: [&str; 4] = ["model", "stream", "stream_options", "anthropic_version"];
/// A field whose name has one of these words, or its plural, changes the engine's work.
const WORK: &str = "instruction system context document passage article history prefix suffix prompt question \
    input text content message choice option example image img audio video file attachment tool function schema \
    format stop n thinking reasoning cache";
/// A field whose name ends in one of these only describes its record.
const LABELS: &str = "id idx index type name len length hash category source";
const FORMS: &str =
    r#"a string, {"prompt": "..."} or {"messages": [{"role": "user", "content": "..."}]}"#;

/// Remembers what it left out, so that the result can say so.
#[derive(Default)]
pub struct Records<'a> {
    /// `--ignore-field`.
    pub ignored: &'a [String],
    pub unsent_fields: BTreeSet<String>,
    /// Conversations in which the user says nothing.
    pub unasked: u64,
}

impl Records<'_> {
    pub fn prompt(&mut self, mut record: Map<String, Value>) -> Result<Option<Prompt>> {
        self.tidy(&mut record);
        let mut is_request = false;
        if let Some(name) = REQUESTS
            .iter()
            .find(|name| record.get(**name).is_some_and(Value::is_object))
            && let Some(Value::Object(mut request)) = record.remove(*name)
        {
            self.tidy(&mut request);
            is_request = PROMPTS.iter().any(|name| request.contains_key(*name));
            if is_request {
                self.account_for(std::mem::take(&mut record), "", false)?;
            }
            record.append(&mut request);
            record.retain(|name, _| !OURS.contains(&name.as_str()));
        }

        let (name, value) = take(&mut record, &PROMPTS)
            .or_else(|| take(&mut record, &["body"]))
            .with_context(|| format!("expected {FORMS}, and found {}", names(&record)))?;
        let mut prompt = Prompt::default();
        if let Some((name, system)) = take(&mut record, &SYSTEM_PROMPTS) {
            prompt
                .messages
                .push(Message::new("system", self.text(name, system)?));
        }
        match value {
            Value::Array(items) if is_conversation(&items) => {
                for item in items {
                    prompt.messages.push(self.message(item)?);
                }
            }
            // Later turns follow answers that only the model could give, so all are asked at once.
            Value::Array(turns) if name == "turns" => {
                let turns = turns.into_iter().map(|turn| self.text(name, turn));
                prompt.messages.push(Message::new(
                    "user",
                    turns.collect::<Result<Vec<_>>>()?.join("\n\n"),
                ));
            }
            value => prompt
                .messages
                .push(Message::new("user", self.text(name, value)?)),
        }
        if let Some((name, limit)) = take(&mut record, &LIMITS) {
            let tokens = limit
                .as_f64()
                .or_else(|| limit.as_str()?.trim().parse().ok());
            let tokens = tokens.filter(|tokens| *tokens >= 1.0 && tokens.fract() == 0.0);
            prompt.output_tokens =
                Some(tokens.with_context(|| format!("`{name}` is not a number of tokens"))? as u64);
        }
        prompt.sampling.extend(
            SAMPLING
                .iter()
                .filter_map(|name| record.remove_entry(*name)),
        );
        self.account_for(record, &prompt.text(|_| true), is_request)?;

        // The engine is to write the answer that a data set ends with.
        while prompt
            .messages
            .pop_if(|last| last.role == "assistant")
            .is_some()
        {}
        if prompt.messages.iter().all(Message::is_system) {
            self.unasked += 1;
            return Ok(None);
        }
        ensure!(
            !prompt.text(|_| true).trim().is_empty(),
            "a prompt is empty"
        );
        Ok(Some(prompt))
    }

    fn message(&mut self, value: Value) -> Result<Message> {
        let Value::Object(mut fields) = value else {
            bail!("a message needs a role and its content")
        };
        self.tidy(&mut fields);
        let (role, content) = (
            take(&mut fields, &["role", "from"]),
            take(&mut fields, &["content", "value"]),
        );
        let content = content.map_or(Ok(String::new()), |(name, content)| {
            self.text(name, content)
        })?;
        self.account_for(fields, &content, false)?;
        let role = role
            .as_ref()
            .and_then(|(_, role)| role.as_str())
            .context("a message needs a role")?;
        let role = match &*role.trim().to_lowercase() {
            "user" | "human" => "user",
            "assistant" | "gpt" | "chatgpt" | "bard" | "bing" | "bot" | "model" | "ai" => {
                "assistant"
            }
            "system" => "system",
            "developer" => "developer",
            other => bail!("a message of the role `{other}` cannot be sent"),
        };
        Ok(Message::new(role, content))
    }

    /// A string, or a list of parts that are all text.
    fn text(&mut self, name: &str, value: Value) -> Result<String> {
        let parts = match value {
            Value::String(text) => return Ok(text),
            Value::Array(parts) => parts,
            _ => bail!("`{name}` is not text"),
        };
        let mut whole = String::new();
        for part in parts {
            let Value::Object(mut fields) = part else {
                bail!(
                    "`{name}` is a list of several texts; join them, or give each a record of its own"
                );
            };
            self.tidy(&mut fields);
            let kind = fields.remove("type");
            let Some(Value::String(text)) = fields.remove("text") else {
                let kind = kind
                    .as_ref()
                    .and_then(Value::as_str)
                    .map_or(names(&fields), |kind| format!("`{kind}`"));
                bail!("`{name}` has a part with {kind}, and only text can be sent");
            };
            self.account_for(fields, &text, true)?;
            whole += &text;
        }
        Ok(whole)
    }

    /// Drops what is ignored, and the blanks with which a table fills its unused columns.
    fn tidy(&self, fields: &mut Map<String, Value>) {
        let blank = |name: &str, value: &Value| match value {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty() && !name.starts_with("conversation"),
            _ => false,
        };
        *fields = (std::mem::take(fields).into_iter())
            .map(|(name, value)| (name.trim().to_lowercase(), value))
            .filter(|(name, value)| {
                !blank(name, value)
                    && !self
                        .ignored
                        .iter()
                        .any(|ignored| ignored.eq_ignore_ascii_case(name))
            })
            .collect();
    }

    /// Refuses a field that would change the engine's work, as all of a request's do, and notes the others.
    pub fn account_for(
        &mut self,
        fields: Map<String, Value>,
        sent: &str,
        is_request: bool,
    ) -> Result<()> {
        let among = |list: &str, word: &str| {
            list.split(' ')
                .any(|listed| listed == word || Some(listed) == word.strip_suffix('s'))
        };
        for (name, value) in fields {
            let mut words = name
                .split(|c: char| !c.is_alphabetic())
                .filter(|word| !word.is_empty());
            let is_label = name
                .rsplit(['_', '-'])
                .next()
                .is_some_and(|last| among(LABELS, last))
                && !value.is_array();
            let is_work = is_request || (!is_label && words.any(|word| among(WORK, word)));
            // Some data sets repeat the first message beside the conversation.
            let is_repeat = among("prompt question instruction text", &name)
                && value.as_str().is_some_and(|text| sent.contains(text));
            ensure!(
                is_repeat || !is_work,
                "`{name}` would be left out; put the whole prompt in `prompt` or `messages`, or accept that with --ignore-field {name}"
            );
            if !is_repeat {
                self.unsent_fields.insert(name);
            }
        }
        Ok(())
    }
}

pub fn is_conversation(items: &[Value]) -> bool {
    items
        .iter()
        .any(|item| item.get("role").or(item.get("from")).is_some())
        || items.is_empty()
}

/// Takes out the first of these fields that the record has.
fn take(record: &mut Map<String, Value>, names: &[&'static str]) -> Option<(&'static str, Value)> {
    names
        .iter()
        .find_map(|&name| Some((name, record.remove(name)?)))
}

fn names(fields: &Map<String, Value>) -> String {
    if fields.is_empty() {
        return "nothing".into();
    }
    format!("`{}`", fields.keys().take(10).join("`, `"))
}
