//! A loaded vocabulary.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use smallvec::SmallVec;

use super::cache::{Cache, Key};
use super::encoder::Encoder;
use super::load::{LoadError, Source, load};
use super::words::Words;

pub struct Vocabulary {
    source: Source,
    encoder: Encoder,
    /// `None` if no text can be counted a word at a time.
    words: Option<Words>,
    cache: Cache,
}

impl Vocabulary {
    /// `hub_cache` is where a Hugging Face model name is looked up.
    pub fn load(source: &Source, hub_cache: Option<&Path>) -> Result<Arc<Self>, LoadError> {
        let (encoder, words) = load(source, hub_cache)?;
        Ok(Arc::new(Self {
            source: source.clone(),
            encoder,
            words,
            cache: Cache::new(),
        }))
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The exact count of a text of bounded length.
    pub(super) fn count_piece(&self, text: &str) -> u64 {
        let Some(words) = self.words.as_ref().and_then(|words| words.cut(text)) else {
            return self.recall(text);
        };
        // Most words are in the cache, and one that is not costs little more alone than in place.
        let keys: SmallVec<[_; 160]> = words.map(|word| self.cache.key(word)).collect();
        keys.into_iter().map(|key| self.look_up(key)).sum()
    }

    pub(super) fn recall(&self, text: &str) -> u64 {
        self.look_up(self.cache.key(text))
    }

    fn look_up(&self, key: Key<'_>) -> u64 {
        let encode = |text: &str| self.encoder.count(text) as u64;
        self.cache.count(key, encode)
    }
}

impl fmt::Debug for Vocabulary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Vocabulary({})", self.source)
    }
}
