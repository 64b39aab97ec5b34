//! What the observer reports once a request has ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::{Ending, Request};

/// Every figure of one request. A figure that is not due, or cannot be trusted, is `None`.
/// Speeds are in tokens per second, finite and positive.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestFigures {
    /// Its `model` falls back on the reply's, `streamed` says how the reply came, and `choices`
    /// how many a successful reply had.
    pub request: Request,
    /// The upstream's status, if it answered.
    pub status: Option<u16>,
    pub outcome: Outcome,
    /// Includes cached tokens.
    pub input: Option<Count>,
    /// Includes reasoning, over all choices.
    pub output: Option<Count>,
    pub cached_input_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    /// From t0 to the end.
    pub duration: Duration,
    pub time_to_first_token: Option<Duration>,
    pub time_to_first_answer: Option<Duration>,
    pub longest_gap: Option<Duration>,
    /// How long a client waited before it left with no output.
    pub abandoned_wait: Option<Duration>,
    /// The decode speed of one choice, without TTFT.
    pub output_speed: Option<f64>,
    pub end_to_end_speed: Option<f64>,
    pub prompt_speed: Option<f64>,
    pub engine: EngineTimings,
    /// Streamed events that brought output.
    pub output_events: u64,
    /// The tokenizer's count of the visible output over the engine's, where both exist.
    pub estimate_ratio: Option<f64>,
    /// Why figures that were due are missing; each reason at most once.
    pub skips: Vec<Skip>,
}

impl RequestFigures {
    /// The duration, unless it holds time that a slow client or the sidecar itself took.
    pub fn engines_duration(&self) -> Option<Duration> {
        let mistimed = |skip: &Skip| matches!(skip, Skip::SlowClient | Skip::SidecarPaused);
        (!self.skips.iter().any(mistimed)).then_some(self.duration)
    }
}

/// A number of tokens, and who counted them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub tokens: u64,
    pub source: CountSource,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CountSource {
    Engine,
    Tokenizer,
}

/// Timings as the engine reports them. Speeds are in tokens per second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EngineTimings {
    pub output_speed: Option<f64>,
    pub prompt_speed: Option<f64>,
    pub load: Option<Duration>,
}

/// How a request ended. Its name is the `outcome` label.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
    EnumMessage,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// The reply was complete.
    Ok,
    /// The engine answered 429.
    Throttled,
    /// The engine answered with another 4xx, or a redirect.
    Rejected,
    /// The engine answered 5xx, put an error in its reply, or hung up without answering.
    UpstreamError,
    /// The reply stopped before its end.
    Truncated,
    /// No connection to the engine could be made.
    Unreachable,
    /// The client left before the reply was complete.
    ClientAbort,
}

impl Outcome {
    /// For an exchange whose reply's body was not read.
    pub fn of_transport(status: Option<u16>, ending: Ending) -> Self {
        match (status, ending) {
            (Some(429), _) => Self::Throttled,
            (Some(..200 | 300..500), _) => Self::Rejected,
            (Some(500..), _) | (None, Ending::Complete | Ending::UpstreamBroke) => {
                Self::UpstreamError
            }
            (Some(_), Ending::Complete) => Self::Ok,
            (_, Ending::Unreachable) => Self::Unreachable,
            (_, Ending::ClientLeft) => Self::ClientAbort,
            (_, Ending::UpstreamBroke | Ending::Cut) => Self::Truncated,
        }
    }
}

/// Why a measurement is missing. Its name is the `reason` label.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
    EnumMessage,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Skip {
    /// No output speed: the reply showed fewer than 16 tokens.
    TooFewTokens,
    /// No output speed: the stream failed or was abandoned.
    Incomplete,
    /// No output speed: the reply came mostly in one burst.
    SingleBurst,
    /// No output speed: the engine counted tokens that the stream never showed.
    HiddenTokens,
    /// No output speed: the stream showed more than the engine counted, so not all was the model's.
    ExtraText,
    /// No output speed: the engine gave no count, and the tokenizer's is in too different a vocabulary.
    OtherVocabulary,
    /// No timings from the moment that a slow client held the reply up.
    SlowClient,
    /// No timings from the moment that the sidecar itself was paused, as by CPU throttling.
    SidecarPaused,
    /// No token count: the engine gave none, and the tokenizer is off or had no text to count.
    NoCount,
    /// The request, or some of the reply, was not in the format of its route.
    Unreadable,
    /// No timings and no count by the tokenizer: the reply had text in a field that is not read.
    UnknownField,
    /// An event, a body or the number of choices was past a bound on observation.
    TooLarge,
    /// No token count: too much text was already waiting for the tokenizer.
    TokenizerBacklog,
    /// No figures: a POST on a route that toktach does not know answered with a stream.
    UnknownRoute,
    /// The observer panicked. The traffic went on.
    Panic,
}
