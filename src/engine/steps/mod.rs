//! Rebuilds the engine's steps from all of its streams together, and labels prefill in hindsight.
//!
//! All sequences of a batch get their token together, so a step ends when a stream that has had
//! its token gets another. Text is a poor count of steps: `sequence` decides which gaps can be
//! believed. A step then waits in the `log` until the requests in it have told what they know.
//! `docs/alerts.md` explains the method.

mod label;
mod log;
mod rebuild;
mod request;
mod scale;
mod sequence;
mod sighting;
mod timing;

#[cfg(test)]
pub(super) use log::Prompt;
pub(super) use log::{Load, PromptCount, Step};
pub(super) use rebuild::Rebuilder;
pub(super) use sighting::{Arrival, Counts, Sighting};
