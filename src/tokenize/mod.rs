//! Counts tokens: vocabularies, counting in pieces, and threads for large texts.

mod cache;
mod hub;
mod incremental;
mod pool;
mod selection;
mod source;
mod vocabulary;
mod words;

pub use hub::hub_cache;
pub use incremental::IncrementalCount;
pub use pool::Pool;
pub use selection::Tokenizers;
pub use source::Source;
pub use vocabulary::{LoadError, Vocabulary};

/// For estimates without a vocabulary: English averages this, and code and other scripts come close.
pub const BYTES_PER_TOKEN: u64 = 4;
