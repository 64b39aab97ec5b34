//! The inference APIs that the observer understands.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// An inference API. Its name is the `api` label.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Api {
    OpenaiChat,
    OpenaiCompletions,
    OpenaiResponses,
    AnthropicMessages,
    Gemini,
    OllamaChat,
    OllamaGenerate,
    Llamacpp,
    Lmstudio,
    Tgi,
    Sglang,
    Triton,
    Embeddings,
    Rerank,
    VllmGenerate,
    CohereChat,
    GeminiInteractions,
    BedrockConverse,
    BedrockInvoke,
}

/// The kind of work a request asks for, named as in OpenTelemetry's GenAI conventions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    Chat,
    TextCompletion,
    GenerateContent,
    Embeddings,
    Rerank,
}

impl Api {
    pub fn operation(self) -> Operation {
        match self {
            Self::OpenaiChat
            | Self::OpenaiResponses
            | Self::AnthropicMessages
            | Self::OllamaChat
            | Self::Lmstudio
            | Self::CohereChat
            | Self::BedrockConverse
            | Self::BedrockInvoke => Operation::Chat,
            Self::OpenaiCompletions
            | Self::OllamaGenerate
            | Self::Llamacpp
            | Self::Tgi
            | Self::Sglang
            | Self::Triton
            | Self::VllmGenerate => Operation::TextCompletion,
            Self::Gemini | Self::GeminiInteractions => Operation::GenerateContent,
            Self::Embeddings => Operation::Embeddings,
            Self::Rerank => Operation::Rerank,
        }
    }

    /// Whether replies hold generated tokens.
    pub fn generates(self) -> bool {
        !matches!(self, Self::Embeddings | Self::Rerank)
    }
}
