//! Where a vocabulary comes from.

use std::convert::Infallible;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    O200kBase,
    Cl100kBase,
    /// A tokenizer's file, its folder, or a model in the local Hugging Face cache.
    #[strum(transparent)]
    HuggingFace(String),
}

impl FromStr for Source {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text.to_ascii_lowercase().replace('-', "_").as_str() {
            "o200k_base" | "o200k" => Self::O200kBase,
            "cl100k_base" | "cl100k" => Self::Cl100kBase,
            _ => Self::HuggingFace(text.to_owned()),
        })
    }
}
