//! Remembers the counts of short texts.
//!
//! Most events are one token and most prose is common words. Looking one up costs a hundredth of
//! encoding it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::prefetch::prefetch;

/// A text of more bytes is seldom met twice.
const LONGEST_TEXT: usize = 32;
/// Takes 1 MiB, and holds the words of several languages.
const PAIRS: usize = 1 << 16;
const COUNT_BITS: u64 = 0xFF;

/// An entry is a text's hash with its count in the last byte, so that all threads share it without
/// a lock and a lookup reads one cache line. A text gets another's count once in 10^14 lookups.
pub(super) struct Cache {
    /// The newer of each pair is first.
    entries: Box<[[AtomicU64; 2]]>,
    hasher: ahash::RandomState,
}

pub(super) struct Key<'a> {
    text: &'a str,
    hash: u64,
}

impl Cache {
    pub fn new() -> Self {
        Self {
            entries: (0..PAIRS).map(|_| Default::default()).collect(),
            hasher: ahash::RandomState::new(),
        }
    }

    pub fn takes(text: &[u8]) -> bool {
        text.len() <= LONGEST_TEXT
    }

    /// Starts to fetch the text's entry, so that those of many texts can be on their way at once.
    pub fn key<'a>(&self, text: &'a str) -> Key<'a> {
        let hash = self.hasher.hash_one(text.as_bytes());
        prefetch(&self.entries[hash as usize % PAIRS]);
        Key { text, hash }
    }

    /// Calls `encode` unless the text's count is known.
    pub fn count(&self, Key { text, hash }: Key<'_>, encode: impl FnOnce(&str) -> u64) -> u64 {
        if !Self::takes(text.as_bytes()) {
            return encode(text);
        }
        let pair = &self.entries[hash as usize % PAIRS];
        let entries = pair.each_ref().map(|entry| entry.load(Relaxed));
        if let Some(known) = entries.iter().find(|&entry| entry ^ hash <= COUNT_BITS) {
            return known & COUNT_BITS;
        }
        let tokens = encode(text);
        if tokens <= COUNT_BITS {
            pair[1].store(entries[0], Relaxed);
            pair[0].store(hash & !COUNT_BITS | tokens, Relaxed);
        }
        tokens
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_gets_its_own_count_however_full_the_cache_is() {
        let cache = Cache::new();
        for number in (0..3 * PAIRS as u64).chain(0..3 * PAIRS as u64) {
            // Some counts are too large to keep.
            let (text, tokens) = (number.to_string(), number % 300);
            assert_eq!(cache.count(cache.key(&text), |_| tokens), tokens);
            let mut encoded = false;
            let encode = |_: &str| {
                encoded = true;
                tokens
            };
            assert_eq!(cache.count(cache.key(&text), encode), tokens);
            assert_eq!(encoded, tokens > 255);
        }
    }
}
