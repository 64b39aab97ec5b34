//! What all observers of one process share.

use std::collections::BTreeMap;

use super::budget::Budget;
use super::{Api, CountSource, Route};
use crate::tokenize::Tokenizers;

/// Bounds on observation. Past one, traffic flows on and the skip is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// For one event, one non-streamed reply or one prompt, without its images and vectors.
    pub max_observed_bytes: usize,
    /// For the unfinished events and decompression windows of all streams.
    pub total_event_bytes: usize,
    /// For all text that is kept in case the tokenizer must count it.
    pub total_text_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_observed_bytes: 16 << 20,
            total_event_bytes: 64 << 20,
            total_text_bytes: 64 << 20,
        }
    }
}

/// How to observe: routes, vocabularies, whose counts win, and the bounds.
#[derive(Debug)]
pub struct Rules {
    extra_routes: BTreeMap<String, Api>,
    pub tokenizers: Tokenizers,
    /// The keys that lead to a field of each request to pick out, or none.
    pub wanted_field: Vec<String>,
    pub(super) count: CountSource,
    pub(super) max_observed_bytes: usize,
    pub(super) event_budget: Budget,
    pub(super) text_budget: Budget,
    /// The part of that for prompts that are still arriving, so that held uploads leave some to others.
    pub(super) upload_budget: Budget,
}

impl Rules {
    /// With the built-in routes and the default bounds.
    pub fn new(tokenizers: Tokenizers, count: CountSource) -> Self {
        Self::custom(tokenizers, count, BTreeMap::new(), Limits::default())
    }

    /// `extra_routes` maps the endings of further paths to their APIs.
    pub fn custom(
        tokenizers: Tokenizers,
        count: CountSource,
        extra_routes: BTreeMap<String, Api>,
        limits: Limits,
    ) -> Self {
        Self {
            extra_routes,
            tokenizers,
            wanted_field: Vec::new(),
            count,
            max_observed_bytes: limits.max_observed_bytes,
            event_budget: Budget::new(limits.total_event_bytes),
            text_budget: Budget::new(limits.total_text_bytes),
            upload_budget: Budget::new(limits.max_observed_bytes.max(limits.total_text_bytes / 2)),
        }
    }

    /// The route of a POST to this path, if it may be inference. A query is ignored.
    pub fn route(&self, path: &str) -> Option<Route> {
        Route::find(path, &self.extra_routes)
    }
}
