//! A loaded vocabulary.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use tiktoken_rs::CoreBPE;

use super::cache::Cache;
use super::hub::{self, TOKENIZER_FILE};
use super::words::{plain_words, words};
use super::{IncrementalCount, Source};

/// Why a vocabulary could not be loaded, with the way out.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(
        "there is no such file or folder; give o200k_base, cl100k_base, none, a tokenizer.json or its folder, or a Hugging Face model name"
    )]
    NoSuchPath,
    #[error(
        "it is not o200k_base, cl100k_base, none or a path that exists, and the Hugging Face cache{} has no such model; \
         to fetch its tokenizer, run `hf download {model} {TOKENIZER_FILE}`",
        cache.as_ref().map(|cache| format!(" at {}", cache.display())).unwrap_or_default()
    )]
    NotInHubCache {
        model: String,
        cache: Option<PathBuf>,
    },
    #[error("cannot read {}: {cause}; give a tokenizer.json, or a folder that holds one", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "it is not a Hugging Face tokenizer that can be read ({0}); give the model's tokenizer.json"
    )]
    Invalid(String),
    #[error(
        "it is not a tokenizer.json, and weights, GGUF and SentencePiece files are not read; give that file from the model's original repository"
    )]
    AnotherKindOfFile,
}

pub struct Vocabulary {
    source: Source,
    encoder: Encoder,
    cache: Cache,
}

enum Encoder {
    Tiktoken(&'static CoreBPE),
    HuggingFace(Box<tokenizers::Tokenizer>),
}

/// Several times the largest published `tokenizer.json`.
const MAX_FILE_BYTES: u64 = 256 << 20;

impl Vocabulary {
    /// `hub_cache` is where a Hugging Face model name is looked up.
    pub fn load(source: &Source, hub_cache: Option<&Path>) -> Result<Arc<Self>, LoadError> {
        let encoder = match source {
            Source::O200kBase => Encoder::Tiktoken(tiktoken_rs::o200k_base_singleton()),
            Source::Cl100kBase => Encoder::Tiktoken(tiktoken_rs::cl100k_base_singleton()),
            Source::HuggingFace(location) => {
                Encoder::HuggingFace(Box::new(read_tokenizer(locate(location, hub_cache)?)?))
            }
        };
        let cache = Cache::new();
        if let Encoder::Tiktoken(encoder) = encoder {
            plain_words(encoder).for_each(|word| _ = cache.count(&word, || 1));
        }
        Ok(Arc::new(Self {
            source: source.clone(),
            encoder,
            cache,
        }))
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Counts a text of any length, in linear time. Special tokens such as `<|endoftext|>` are
    /// ordinary text.
    pub fn count(&self, text: &str) -> u64 {
        if Cache::takes(text.as_bytes()) {
            return self.recall(text);
        }
        let mut count = IncrementalCount::default();
        count.push(text, self);
        count.total(self)
    }

    /// The exact count. Only for bounded texts: tiktoken panics on very long runs.
    pub(super) fn count_piece(&self, text: &str) -> u64 {
        match self.encoder {
            // Most words are in the cache, and one that is not costs no more alone than in place.
            Encoder::Tiktoken(_) => words(text).map(|word| self.recall(word)).sum(),
            Encoder::HuggingFace(_) => self.encode(text),
        }
    }

    fn encode(&self, text: &str) -> u64 {
        let tokens = match &self.encoder {
            _ if text.is_empty() => 0,
            Encoder::Tiktoken(encoder) => encoder.count_ordinary(text),
            // A vocabulary with no unknown token fails on a character that it lacks.
            Encoder::HuggingFace(tokenizer) => tokenizer
                .encode_fast(text, false)
                .map_or_else(|_| text.chars().count(), |encoding| encoding.len()),
        };
        tokens as u64
    }

    fn recall(&self, text: &str) -> u64 {
        self.cache.count(text.as_bytes(), || self.encode(text))
    }
}

impl fmt::Debug for Vocabulary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("Vocabulary")
            .field(&self.source)
            .finish()
    }
}

fn locate(location: &str, hub_cache: Option<&Path>) -> Result<PathBuf, LoadError> {
    let path = Path::new(location);
    if path.is_dir() {
        Ok(path.join(TOKENIZER_FILE))
    } else if path.try_exists().unwrap_or(true) {
        Ok(path.to_owned())
    } else if hub::is_model_name(location) {
        hub_cache
            .and_then(|cache| hub::find(cache, location))
            .ok_or_else(|| LoadError::NotInHubCache {
                model: location.to_owned(),
                cache: hub_cache.map(Path::to_owned),
            })
    } else {
        Err(LoadError::NoSuchPath)
    }
}

fn read_tokenizer(path: PathBuf) -> Result<tokenizers::Tokenizer, LoadError> {
    let invalid = |cause: tokenizers::Error| LoadError::Invalid(cause.to_string());
    // A slip can name gigabytes of weights, which must not be read.
    if path
        .metadata()
        .is_ok_and(|file| file.len() > MAX_FILE_BYTES)
    {
        return Err(LoadError::AnotherKindOfFile);
    }
    let bytes = fs::read(&path).map_err(|cause| LoadError::Unreadable { path, cause })?;
    let json = crate::text::decode(&bytes)
        .ok()
        .filter(|json| json.contains("\"vocab\""))
        .ok_or(LoadError::AnotherKindOfFile)?;
    let mut tokenizer: tokenizers::Tokenizer = json.parse().map_err(invalid)?;
    // Files made for training pad or cut every text to one length.
    tokenizer
        .with_padding(None)
        .with_truncation(None)
        .map_err(invalid)?;
    tokenizer.set_encode_special_tokens(true);
    Ok(tokenizer)
}
