//! Chooses the vocabulary for a model.

use std::cmp::Reverse;
use std::sync::Arc;

use wildmatch::WildMatch;

use super::Vocabulary;

/// A vocabulary per model pattern. `None` turns counting off.
#[derive(Debug)]
pub struct Tokenizers {
    /// The most specific pattern first.
    by_model: Vec<(WildMatch, Option<Arc<Vocabulary>>)>,
    otherwise: Option<Arc<Vocabulary>>,
}

impl Tokenizers {
    pub fn single(vocabulary: Option<Arc<Vocabulary>>) -> Self {
        Self::new(Vec::new(), vocabulary)
    }

    /// Patterns ignore case. Of several that match, the one with the most literal text wins.
    pub fn new(
        mut by_model: Vec<(String, Option<Arc<Vocabulary>>)>,
        otherwise: Option<Arc<Vocabulary>>,
    ) -> Self {
        by_model.sort_by_key(|(pattern, _)| Reverse(pattern.chars().filter(|&c| c != '*').count()));
        let by_model = by_model
            .into_iter()
            .map(|(pattern, vocabulary)| (WildMatch::new_case_insensitive(&pattern), vocabulary))
            .collect();
        Self {
            by_model,
            otherwise,
        }
    }

    pub fn for_model(&self, model: Option<&str>) -> Option<&Arc<Vocabulary>> {
        model
            .and_then(|model| {
                self.by_model
                    .iter()
                    .find(|(pattern, _)| pattern.matches(model))
            })
            .map_or(&self.otherwise, |(_, vocabulary)| vocabulary)
            .as_ref()
    }
}
