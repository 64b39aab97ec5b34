//! Words a prompt as a request of each API.

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request};
use serde_json::{Map, Value, json};

use super::route::Route;
use super::secrets::Secrets;
use crate::observe::Api;
use crate::tools::bench::workload::prompts::Prompt;

/// Where the APIs keep the limit on output. A body has one of these.
const LIMITS: [&str; 4] = [
    "/max_tokens",
    "/max_completion_tokens",
    "/max_output_tokens",
    "/options/num_predict",
];

/// Makes the requests for one model at one endpoint.
#[derive(Clone)]
pub struct Requests {
    pub route: Route,
    headers: HeaderMap,
    pub secrets: Secrets,
    /// Everything but the prompt.
    body: Value,
}

impl Requests {
    pub fn new(
        route: Route,
        model: String,
        key: Option<String>,
        extra_headers: &HeaderMap,
        output_tokens: u32,
        extra_body: Map<String, Value>,
    ) -> Result<Self> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("toktach/", env!("CARGO_PKG_VERSION"))),
        );
        if route.api == Api::AnthropicMessages {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        if let Some(key) = &key {
            let secret = |text: &str| {
                let mut value = HeaderValue::from_str(text)
                    .context("the API key has a character that no header may hold")?;
                value.set_sensitive(true);
                anyhow::Ok(value)
            };
            if route.api == Api::AnthropicMessages {
                headers.insert("x-api-key", secret(key)?);
            }
            // Engines that imitate Anthropic's API still expect their key as a bearer token.
            if route.authority != "api.anthropic.com" || route.api != Api::AnthropicMessages {
                headers.insert(AUTHORIZATION, secret(&format!("Bearer {key}"))?);
            }
        }
        headers.extend(extra_headers.clone());

        let sampling = match route.api {
            Api::OpenaiResponses => json!({"temperature": 0, "max_output_tokens": output_tokens}),
            Api::AnthropicMessages => json!({"temperature": 0, "max_tokens": output_tokens}),
            Api::OllamaChat | Api::OllamaGenerate => {
                json!({"options": {"temperature": 0, "num_predict": output_tokens}})
            }
            _ => {
                json!({"temperature": 0, "max_tokens": output_tokens, "stream_options": {"include_usage": true}})
            }
        };
        let mut body = json!({"model": model, "stream": true});
        for patch in [sampling, extra_body.into()] {
            merge(&mut body, patch);
        }
        Ok(Self {
            secrets: Secrets::of(&route.uri, &headers),
            route,
            headers,
            body,
        })
    }

    pub fn build(&self, prompt: &Prompt) -> Request<Bytes> {
        let mut body = self.body.clone();
        let fields = match self.route.api {
            Api::OpenaiResponses => json!({"input": prompt.messages}),
            Api::OpenaiCompletions | Api::OllamaGenerate => {
                json!({"prompt": prompt.text(|_| true)})
            }
            Api::AnthropicMessages => {
                let system = Some(prompt.text(|message| message.is_system()))
                    .filter(|text| !text.is_empty());
                let messages: Vec<_> = prompt
                    .messages
                    .iter()
                    .filter(|message| !message.is_system())
                    .collect();
                json!({"system": system, "messages": messages})
            }
            _ => json!({"messages": prompt.messages}),
        };
        merge(&mut body, fields);
        let sampling = match self.route.api {
            Api::OllamaChat | Api::OllamaGenerate => json!({"options": prompt.sampling}),
            _ => json!(prompt.sampling),
        };
        if !prompt.sampling.is_empty() {
            merge(&mut body, sampling);
        }
        if let Some(tokens) = prompt.output_tokens {
            set_limit(&mut body, tokens);
        }
        let mut request = Request::new(body.to_string().into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.route.uri.clone();
        *request.headers_mut() = self.headers.clone();
        request
    }

    /// The most tokens that the reply to this prompt may have.
    pub fn limit(&self, prompt: &Prompt) -> Option<u64> {
        let usual = LIMITS
            .iter()
            .find_map(|place| self.body.pointer(place)?.as_u64())?;
        Some(prompt.output_tokens.unwrap_or(usual))
    }

    pub fn set_limit(&mut self, tokens: u32) {
        set_limit(&mut self.body, tokens.into());
    }

    /// Drops or renames a field that the server has refused by name, and says what changed.
    /// OpenAI's reasoning models refuse two of ours, and strict servers the third.
    pub fn give_way(&mut self, status: Option<u16>, complaint: &str) -> Option<&'static str> {
        if !matches!(status, Some(400 | 422)) {
            return None;
        }
        let body = self.body.as_object_mut()?;
        let mut refused =
            |named: &str, field: &str| complaint.contains(named).then(|| body.remove(field))?;
        if refused("stream_options", "stream_options").is_some() {
            Some("the server refuses stream_options, so it is not sent")
        } else if refused("temperature", "temperature").is_some() {
            Some("the server refuses temperature 0, so its default applies")
        } else {
            let limit = refused("max_completion_tokens", "max_tokens")?;
            body.insert("max_completion_tokens".into(), limit);
            Some("the server refuses max_tokens, so max_completion_tokens is sent")
        }
    }
}

fn set_limit(body: &mut Value, tokens: u64) {
    for place in LIMITS {
        if let Some(limit) = body.pointer_mut(place) {
            *limit = tokens.into();
        }
    }
}

/// A JSON merge patch: objects merge, null removes, anything else replaces.
fn merge(target: &mut Value, patch: Value) {
    let (Value::Object(target), Value::Object(patch)) = (target, patch) else {
        return;
    };
    for (name, value) in patch {
        match (target.get_mut(&name), value) {
            (_, Value::Null) => drop(target.remove(&name)),
            (Some(inner @ Value::Object(_)), value @ Value::Object(_)) => merge(inner, value),
            (_, value) => drop(target.insert(name, value)),
        }
    }
}
