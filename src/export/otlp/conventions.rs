//! OpenTelemetry's GenAI semantic conventions. They are still marked Development, so every name
//! that comes from them is here.

use opentelemetry::KeyValue;

use crate::metrics::{Deployment, HistogramId};
use crate::observe::{Api, Outcome, Summary};

pub(super) const FIRST_TOKEN_EVENT: &str = "gen_ai.first_token";

/// A histogram of seconds, with one sample per request.
pub(super) struct ServerMetric {
    pub name: &'static str,
    pub description: &'static str,
    /// The advised buckets cannot tell 42 tokens per second from 91.
    pub buckets_of: HistogramId,
    pub sample: fn(&Summary) -> Option<f64>,
}

pub(super) const SERVER_METRICS: [ServerMetric; 3] = [
    ServerMetric {
        name: "gen_ai.server.time_to_first_token",
        description: "Time to the first token of a successful response.",
        buckets_of: HistogramId::TimeToFirstToken,
        sample: |summary| {
            let wait = summary.time_to_first_token?;
            (summary.outcome == Outcome::Ok).then_some(wait.as_secs_f64())
        },
    },
    ServerMetric {
        name: "gen_ai.server.time_per_output_token",
        description: "Time per output token after the first, in a successful response.",
        buckets_of: HistogramId::InterTokenLatency,
        sample: |summary| summary.output_speed.map(f64::recip),
    },
    ServerMetric {
        name: "gen_ai.server.request.duration",
        description: "Time from the arrival of a request to the end of its response.",
        buckets_of: HistogramId::RequestDuration,
        sample: |summary| Some(summary.duration.as_secs_f64()),
    },
];

/// What the metrics and the span of a request have in common.
pub(super) fn attributes(
    deployment: &Deployment,
    model: Option<&str>,
    summary: &Summary,
) -> Vec<KeyValue> {
    let api = summary.request.api;
    let provider = match &deployment.engine {
        Some(engine) => KeyValue::new("gen_ai.provider.name", engine.clone()),
        None => KeyValue::new("gen_ai.provider.name", provider(api)),
    };
    let operation = KeyValue::new("gen_ai.operation.name", <&str>::from(api.operation()));
    let model = model.map(|model| KeyValue::new("gen_ai.request.model", model.to_owned()));
    let error = (summary.outcome != Outcome::Ok)
        .then(|| KeyValue::new("error.type", <&str>::from(summary.outcome)));
    let all = [Some(operation), Some(provider), model, error];
    all.into_iter().flatten().collect()
}

/// Whose API it is, which is all that the traffic shows.
fn provider(api: Api) -> &'static str {
    match api {
        Api::OpenaiChat | Api::OpenaiCompletions | Api::OpenaiResponses | Api::Embeddings => {
            "openai"
        }
        Api::AnthropicMessages => "anthropic",
        Api::Gemini => "gcp.gen_ai",
        Api::OllamaChat | Api::OllamaGenerate => "ollama",
        Api::Rerank => "_OTHER",
        engine => engine.into(),
    }
}

pub(super) fn span_name(summary: &Summary) -> String {
    let operation: &str = summary.request.api.operation().into();
    match &summary.request.model {
        Some(model) => format!("{operation} {model}"),
        None => operation.to_owned(),
    }
}

pub(super) fn span_attributes(summary: &Summary) -> impl Iterator<Item = KeyValue> {
    let request = &summary.request;
    let counts = [
        ("gen_ai.usage.input_tokens", summary.input.map(|c| c.tokens)),
        (
            "gen_ai.usage.output_tokens",
            summary.output.map(|c| c.tokens),
        ),
        (
            "gen_ai.usage.cache_read.input_tokens",
            summary.cached_input_tokens,
        ),
        (
            "gen_ai.usage.reasoning.output_tokens",
            summary.reasoning_tokens,
        ),
        (
            "gen_ai.request.choice.count",
            (request.choices > 1).then_some(request.choices.into()),
        ),
        ("http.response.status_code", summary.status.map(u64::from)),
    ];
    let counts = counts
        .into_iter()
        .filter_map(|(key, count)| Some(KeyValue::new(key, i64::try_from(count?).ok()?)));
    counts.chain([KeyValue::new("gen_ai.request.stream", request.streamed)])
}
