//! Counts the text that a reply shows, each choice's fields apart, as if each were tokenized whole.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::estimate::{self, Estimator};
use crate::observe::budget::Buffer;
use crate::observe::dialect::Field;
use crate::observe::json::lossy;
use crate::observe::{Rules, Skip};
use crate::tokenize::{IncrementalCount, Vocabulary};

/// Text is tokenized on the forwarding path only this fast, which is several times any engine's
/// speed, and only this much at once. The rest waits for the end of the request.
const INLINE_BYTES_PER_SECOND: f64 = 32_768.0;
const INLINE_BYTES_AT_ONCE: usize = 4_096;
/// Texts that are counted side by side. A further one closes the oldest.
const MAX_OPEN_TEXTS: usize = 256;

/// The tokenizer's count of a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::observe) struct TextCount {
    pub all: u64,
    pub reasoning: u64,
}

#[derive(Debug)]
pub(in crate::observe) struct VisibleText {
    /// Why there will be no count, once that is known.
    vocabulary: Result<Arc<Vocabulary>, Skip>,
    open: SmallVec<[Text; 1]>,
    closed: TextCount,
    allowance: usize,
    allowance_at: Duration,
}

#[derive(Debug)]
struct Text {
    choice: u8,
    field: Field,
    estimator: Estimator,
    counted: IncrementalCount,
    /// What follows `counted`, left for later.
    deferred: Buffer,
}

impl VisibleText {
    pub fn new(vocabulary: Option<Arc<Vocabulary>>) -> Self {
        Self {
            vocabulary: vocabulary.ok_or(Skip::NoCount),
            open: SmallVec::new(),
            closed: TextCount::default(),
            allowance: INLINE_BYTES_AT_ONCE,
            allowance_at: Duration::ZERO,
        }
    }

    /// Takes a fragment, and estimates its tokens for the live counters.
    pub fn push(
        &mut self,
        choice: u8,
        field: Field,
        fragment: &str,
        now: Duration,
        rules: &Rules,
    ) -> u64 {
        let inline = self.spend(fragment.len(), now);
        let Ok(vocabulary) = &self.vocabulary else {
            return estimate::by_length(fragment);
        };
        let known = self
            .open
            .iter()
            .rposition(|text| (text.choice, text.field) == (choice, field));
        if known.is_none() && self.open.len() == MAX_OPEN_TEXTS {
            let oldest = self.open.remove(0);
            if !oldest.deferred.is_empty() {
                self.give_up(Skip::TooLarge);
                return estimate::by_length(fragment);
            }
            oldest.add_to(&mut self.closed, vocabulary);
        }
        let position = known.unwrap_or_else(|| {
            let deferred = rules.text_budget.buffer(rules.max_observed_bytes);
            self.open.reserve_exact(1);
            self.open.push(Text {
                choice,
                field,
                estimator: Estimator::default(),
                counted: IncrementalCount::default(),
                deferred,
            });
            self.open.len() - 1
        });
        let text = &mut self.open[position];
        let estimate = match inline {
            true => text.estimator.push(fragment, vocabulary),
            false => estimate::by_length(fragment),
        };
        if inline && text.deferred.len() <= self.allowance {
            // After a burst the stream catches up, if it can, and holds nothing again.
            self.allowance -= text.deferred.len();
            text.catch_up(vocabulary);
            text.counted.push(fragment, vocabulary);
        } else if text.deferred.push(fragment.as_bytes()).is_err() {
            self.give_up(Skip::TooLarge);
        }
        estimate
    }

    pub fn prefetch(&self) {
        if let Some(text) = self.open.last() {
            text.counted.prefetch();
        }
    }

    /// Some text is missing, so no count would be right.
    pub fn give_up(&mut self, reason: Skip) {
        if self.vocabulary.is_ok() {
            (self.vocabulary, self.open) = (Err(reason), SmallVec::new());
        }
    }

    /// How much text `count` still has to tokenize, beyond a piece for each field.
    pub fn deferred_bytes(&self) -> usize {
        self.open.iter().map(|text| text.deferred.len()).sum()
    }

    pub fn count(mut self) -> Result<TextCount, Skip> {
        let vocabulary = self.vocabulary?;
        for text in self.open {
            text.add_to(&mut self.closed, &vocabulary);
        }
        Ok(self.closed)
    }

    fn spend(&mut self, bytes: usize, now: Duration) -> bool {
        let elapsed = now.saturating_sub(self.allowance_at);
        if elapsed >= Duration::from_millis(1) {
            let earned = (elapsed.as_secs_f64() * INLINE_BYTES_PER_SECOND) as usize;
            let saved = self.allowance.saturating_add(earned);
            self.allowance = saved.min(INLINE_BYTES_AT_ONCE);
            self.allowance_at = now;
        }
        self.allowance
            .checked_sub(bytes)
            .map(|left| self.allowance = left)
            .is_some()
    }
}

impl Text {
    fn catch_up(&mut self, vocabulary: &Vocabulary) {
        if !self.deferred.is_empty() {
            self.counted.push(&lossy(&self.deferred), vocabulary);
            self.deferred.clear();
        }
    }

    fn add_to(mut self, count: &mut TextCount, vocabulary: &Vocabulary) {
        self.catch_up(vocabulary);
        let tokens = self.counted.total(vocabulary);
        count.all += tokens;
        if self.field == Field::Reasoning {
            count.reasoning += tokens;
        }
    }
}
