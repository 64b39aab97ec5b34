//! Finds a model's tokenizer in the local Hugging Face cache. Nothing is downloaded.

use std::fs;
use std::path::{Path, PathBuf};

pub(super) const TOKENIZER_FILE: &str = "tokenizer.json";

/// The cache's folder, by the variables that Hugging Face's own libraries read.
pub fn hub_cache(variable: impl Fn(&str) -> Option<String>) -> Option<PathBuf> {
    [
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ]
    .into_iter()
    .find_map(|(name, below)| {
        let folder = variable(name).filter(|folder| !folder.is_empty())?;
        Some(Path::new(&folder).join(below))
    })
}

/// Whether the text has the form `owner/model`, or `model` as the oldest repositories do.
pub(super) fn is_model_name(text: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    text.split('/').count() <= 2 && text.split('/').all(is_part) && !text.ends_with(".json")
}

/// The tokenizer of the `main` revision, else of the snapshot that was fetched last: an engine
/// pinned to a commit leaves no reference.
pub(super) fn find(cache: &Path, model: &str) -> Option<PathBuf> {
    let repository = cache.join(format!("models--{}", model.replace('/', "--")));
    let snapshots = repository.join("snapshots");
    let main = fs::read_to_string(repository.join("refs/main"))
        .ok()
        .map(|commit| snapshots.join(commit.trim()).join(TOKENIZER_FILE))
        .filter(|file| file.is_file());
    main.or_else(|| {
        fs::read_dir(&snapshots)
            .ok()?
            .filter_map(|snapshot| Some(snapshot.ok()?.path().join(TOKENIZER_FILE)))
            .filter(|file| file.is_file())
            .max_by_key(|file| file.metadata().and_then(|facts| facts.modified()).ok())
    })
}
