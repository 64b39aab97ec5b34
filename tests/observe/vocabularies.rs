//! Loading and choosing vocabularies.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use toktach::observe::{CountSource, Rules};
use toktach::tokenize::{Source, Tokenizers, Vocabulary, hub_cache};

use crate::exchange::{Exchange, O200K};

fn tokenizer_json(model: Value, pre_tokenizer: Value) -> String {
    let padding = json!({"strategy": {"Fixed": 64}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[UNK]"});
    let truncation = json!({"max_length": 2, "strategy": "LongestFirst", "stride": 0});
    json!({"version": "1.0", "padding": padding, "truncation": truncation, "pre_tokenizer": pre_tokenizer, "model": model}).to_string()
}

fn wordpiece() -> String {
    let vocab = json!({"[UNK]": 0, "tea": 1, "##pot": 2});
    let model = json!({"type": "WordPiece", "vocab": vocab, "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100});
    tokenizer_json(model, json!({"type": "Whitespace"}))
}

fn load(location: &str, cache: Option<&Path>) -> Result<u64, String> {
    let vocabulary =
        Vocabulary::load(&location.parse().unwrap(), cache).map_err(|error| error.to_string())?;
    Ok(vocabulary.count(["teapot"; 1000].join(" ").as_str()))
}

#[test]
fn each_kind_of_model_counts_without_its_padding_or_truncation() {
    let bpe = json!({"type": "BPE", "vocab": {"t": 0, "e": 1, "a": 2, "p": 3, "o": 4, "te": 5, "tea": 6}, "merges": ["t e", "te a"]});
    let unigram = json!({"type": "Unigram", "unk_id": 0, "vocab": [["[UNK]", 0.0], ["▁tea", -1.0], ["p", -2.0], ["ot", -2.0]]});
    let metaspace = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"});
    let files = [
        (wordpiece(), 2000),
        (format!("\u{feff}{}", wordpiece()), 2000),
        (tokenizer_json(bpe, json!({"type": "Whitespace"})), 4000),
        (tokenizer_json(unigram, metaspace), 3000),
    ];
    for (json, tokens) in files {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("tokenizer.json");
        fs::write(&file, json).unwrap();
        assert_eq!(load(file.to_str().unwrap(), None), Ok(tokens));
        assert_eq!(load(folder.path().to_str().unwrap(), None), Ok(tokens));
    }
}

#[test]
fn a_model_name_is_found_in_the_hub_cache_or_the_error_says_how_to_fetch_it() {
    let home = tempfile::tempdir().unwrap();
    let cache =
        hub_cache(|name| (name == "HF_HOME").then(|| home.path().to_str().unwrap().to_owned()))
            .unwrap();
    let error = load("org/tea-1.5B", Some(&cache)).unwrap_err();
    assert!(error.contains("hf download org/tea-1.5B tokenizer.json"));

    let repository = home.path().join("hub/models--org--tea-1.5B");
    fs::create_dir_all(repository.join("snapshots/abc")).unwrap();
    fs::write(repository.join("snapshots/abc/tokenizer.json"), wordpiece()).unwrap();
    assert_eq!(load("org/tea-1.5B", Some(&cache)), Ok(2000));

    fs::create_dir_all(repository.join("snapshots/newer")).unwrap();
    fs::write(repository.join("snapshots/newer/tokenizer.json"), "{}").unwrap();
    fs::create_dir_all(repository.join("refs")).unwrap();
    fs::write(repository.join("refs/main"), "abc").unwrap();
    assert_eq!(load("org/tea-1.5B", Some(&cache)), Ok(2000));
}

#[test]
fn the_most_specific_model_pattern_wins() {
    let cl100k = Vocabulary::load(&Source::Cl100kBase, None).unwrap();
    let patterns = vec![
        ("gpt-*".into(), Some(cl100k.clone())),
        ("gpt-4o*".into(), None),
    ];
    let tokenizers = Tokenizers::new(patterns, Some(O200K.clone()));
    let text = "绿茶与红茶都很好喝";
    let count = |model| Some(tokenizers.for_model(model)?.count(text));
    assert_ne!(cl100k.count(text), O200K.count(text));
    assert_eq!(count(Some("GPT-4")), Some(cl100k.count(text)));
    assert_eq!(count(Some("gpt-4o-mini")), None);
    assert_eq!(count(None), Some(O200K.count(text)));
}

#[test]
fn one_vocabulary_counts_both_sides_of_a_request_that_names_no_model() {
    let text = "绿茶与红茶都很好喝";
    let cl100k = Vocabulary::load(&Source::Cl100kBase, None).unwrap();
    let tokenizers = Tokenizers::new(vec![("qwen*".into(), Some(cl100k))], Some(O200K.clone()));
    let reply = json!({"model": "qwen3", "choices": [{"text": text}]});
    let mut exchange = Exchange::whole("/v1/completions", json!({"prompt": text}), reply);
    exchange.rules = Rules::new(tokenizers, CountSource::Engine).into();
    let figures = exchange.figures();
    let counts = [figures.input, figures.output].map(|count| count.unwrap().tokens);
    assert_eq!(counts, [O200K.count(text); 2]);
}

#[test]
fn another_file_of_the_model_is_refused_for_what_it_is() {
    for contents in [
        &b"GGUF\x03\0\0\0\xff"[..],
        br#"{"add_prefix_space": false}"#,
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, contents).unwrap();
        let error = load(file.path().to_str().unwrap(), None).unwrap_err();
        assert!(error.starts_with("it is not a tokenizer.json"), "{error}");
    }
}
