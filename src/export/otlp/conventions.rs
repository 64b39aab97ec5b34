//! OpenTelemetry's GenAI semantic conventions. They are still marked Development, so every name
//! that comes from them is here.

use opentelemetry::{KeyValue, Value};

use crate::metrics::{Deployment, HistogramId};
use crate::observe::{Api, Outcome, RequestFigures};

pub(super) const FIRST_TOKEN_EVENT: &str = "gen_ai.first_token";

/// A histogram of seconds, with one sample per request.
pub(super) struct ServerMetric {
    pub name: &'static str,
    pub description: &'static str,
    /// The advised buckets cannot tell 42 tokens per second from 91.
    pub buckets_of: HistogramId,
    pub sample: fn(&RequestFigures) -> Option<f64>,
}

pub(super) const SERVER_METRICS: [ServerMetric; 3] = [
    ServerMetric {
        name: "gen_ai.server.time_to_first_token",
        description: "Time to the first token of a successful response.",
        buckets_of: HistogramId::TimeToFirstToken,
        sample: |figures| {
            let wait = figures.time_to_first_token?;
            (figures.outcome == Outcome::Ok).then_some(wait.as_secs_f64())
        },
    },
    ServerMetric {
        name: "gen_ai.server.time_per_output_token",
        description: "Time per output token after the first, in a successful response.",
        buckets_of: HistogramId::InterTokenLatency,
        sample: |figures| figures.output_speed.map(f64::recip),
    },
    ServerMetric {
        name: "gen_ai.server.request.duration",
        description: "Time from the arrival of a request to the end of its response.",
        buckets_of: HistogramId::RequestDuration,
        sample: |figures| Some(figures.engines_duration()?.as_secs_f64()),
    },
];

/// An attribute, if it has a value.
pub(super) fn known(key: &'static str, value: Option<impl Into<Value>>) -> Option<KeyValue> {
    Some(KeyValue::new(key, value?))
}

/// What the metrics and the span of a request have in common.
pub(super) fn attributes(
    deployment: &Deployment,
    model: Option<&str>,
    figures: &RequestFigures,
) -> Vec<KeyValue> {
    let api = figures.request.api;
    let provider = match &deployment.engine {
        Some(engine) => KeyValue::new("gen_ai.provider.name", engine.clone()),
        None => KeyValue::new("gen_ai.provider.name", provider(api)),
    };
    let operation = KeyValue::new("gen_ai.operation.name", <&str>::from(api.operation()));
    let model = model.map(|model| KeyValue::new("gen_ai.request.model", model.to_owned()));
    let error = (figures.outcome != Outcome::Ok)
        .then(|| KeyValue::new("error.type", <&str>::from(figures.outcome)));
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
        Api::Gemini | Api::GeminiInteractions => "gcp.gen_ai",
        Api::BedrockConverse | Api::BedrockInvoke => "aws.bedrock",
        Api::CohereChat => "cohere",
        Api::VllmGenerate => "vllm",
        Api::OllamaChat | Api::OllamaGenerate => "ollama",
        Api::Rerank => "_OTHER",
        engine => engine.into(),
    }
}

pub(super) fn span_name(figures: &RequestFigures) -> String {
    let operation: &str = figures.request.api.operation().into();
    match &figures.request.model {
        Some(model) => format!("{operation} {model}"),
        None => operation.to_owned(),
    }
}

pub(super) fn span_attributes(figures: &RequestFigures) -> impl Iterator<Item = KeyValue> {
    let request = &figures.request;
    let count = |key, count: Option<u64>| known(key, i64::try_from(count?).ok());
    let [input, output] = [figures.input, figures.output].map(|count| Some(count?.tokens));
    let (cached, reasoning) = (figures.cached_input_tokens, figures.reasoning_tokens);
    let choices = (request.choices > 1).then_some(request.choices.into());
    let all = [
        count("gen_ai.usage.input_tokens", input),
        count("gen_ai.usage.output_tokens", output),
        count("gen_ai.usage.cache_read.input_tokens", cached),
        count("gen_ai.usage.reasoning.output_tokens", reasoning),
        count("gen_ai.request.choice.count", choices),
        count("http.response.status_code", figures.status.map(u64::from)),
        known("gen_ai.request.stream", Some(request.streamed)),
    ];
    all.into_iter().flatten()
}
