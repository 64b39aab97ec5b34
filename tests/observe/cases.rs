//! The model-labelled cases and the recordings of real engines in `tests/data`.

use serde_json::{Value, json};
use toktach::observe::CountSource::{Engine, Tokenizer};
use toktach::observe::Outcome;

use crate::exchange::{ENCODINGS, Exchange, counted};

/// Read off each recording: the milliseconds to its first output, the tokens after its first burst,
/// and the milliseconds that they took.
const TIMINGS: &[(&str, f64, f64, f64)] = &[
    ("llama-chat-n2", 306.45, 46.0, 2250.11),
    ("llama-chat-no-usage", 264.83, 39.0, 871.94),
    ("llama-chat-usage", 286.8, 39.0, 1345.44),
    ("llama-completions-speculative", 57.85, 47.0, 1553.01),
    ("llama-messages", 184.56, 31.0, 656.35),
    ("llama-native-completion", 90.45, 31.0, 692.13),
    ("ollama-chat", 136.84, 39.0, 587.79),
    ("ollama-chat-stop", 179.27, 17.0, 377.64),
    ("ollama-generate-default-stream", 132.5, 31.0, 417.55),
    ("ollama-messages", 142.24, 31.0, 558.38),
    ("ollama-openai-chat-no-usage", 124.19, 31.0, 609.37),
    ("ollama-openai-chat-usage", 144.02, 31.0, 636.97),
];

fn exchange(record: &Value, content_type: &str) -> Exchange {
    let mut exchange = Exchange::new(
        record["path"].as_str().unwrap(),
        record["request"].clone(),
        content_type,
    );
    if let Some(malformed) = record["request"].as_str() {
        exchange.request = malformed.into();
    }
    exchange.status = record["status"].as_u64().unwrap() as u16;
    exchange
}

fn time_of_write(index: u64) -> f64 {
    100.0 * (index + 1) as f64
}

pub fn cases() -> Vec<(Value, Exchange)> {
    let cases = concat!(
        include_str!("../data/cases.jsonl"),
        include_str!("../data/route_cases.jsonl")
    )
    .lines()
    .map(|line| {
        let case: Value = serde_json::from_str(line).unwrap();
        let mut exchange = exchange(&case, case["content_type"].as_str().unwrap());
        for (index, write) in (0..).zip(case["writes"].as_array().unwrap()) {
            exchange = exchange.read(time_of_write(index), write.as_str().unwrap());
        }
        (case, exchange)
    });
    cases.collect()
}

pub fn recordings(folder: &str) -> Vec<(String, Value, Exchange)> {
    let data = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data"));
    let folder = std::fs::read_dir(data.join(folder)).unwrap();
    let mut paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let captures = paths.into_iter().map(|path| {
        let capture: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let headers = capture["headers"].as_array().unwrap();
        let is_type = |name: &str| name.eq_ignore_ascii_case("content-type");
        let content_type = headers
            .iter()
            .find(|pair| pair[0].as_str().is_some_and(is_type));
        let mut exchange = exchange(&capture, content_type.unwrap()[1].as_str().unwrap());
        for read in capture["reads"].as_array().unwrap() {
            exchange = exchange.read(read[0].as_f64().unwrap(), read[1].as_str().unwrap());
        }
        let name = path.file_stem().unwrap().to_str().unwrap();
        (name.to_owned(), capture, exchange)
    });
    captures.collect()
}

fn check(case: &Value, exchange: &Exchange, form: &str) {
    let name = format!("{} {form}", case["name"]);
    let observed = exchange.observe();
    let figures = &observed.figures;
    assert_eq!(json!(figures.outcome), case["expect"]["outcome"], "{name}");
    let first_output_at = case["first_token_write"].as_u64().map(time_of_write);
    assert_eq!(observed.first_output_at, first_output_at, "{name}");
    for (count, expected) in [
        (figures.input, &case["expect"]["input_tokens"]),
        (figures.output, &case["expect"]["output_tokens"]),
    ] {
        match expected.as_u64() {
            Some(0) => assert_eq!(count.map_or(0, |count| count.tokens), 0, "{name}"),
            Some(tokens) => assert_eq!(count, counted(tokens, Engine), "{name}"),
            None if figures.outcome == Outcome::Rejected => assert_eq!(count, None, "{name}"),
            None => {
                let count = count.unwrap_or_else(|| panic!("{name}: no count"));
                assert_eq!(count.source, Tokenizer, "{name}");
                assert_eq!(
                    count.tokens > 0,
                    case["name"] != "ollama-load-only",
                    "{name}"
                );
            }
        }
    }
}

#[test]
fn every_case_holds_as_written_a_byte_at_a_time_and_compressed() {
    let cases = cases();
    assert_eq!(cases.len(), 98, "raise this when you add a case");
    for (case, exchange) in cases {
        check(&case, &exchange, "as written");
        check(&case, &exchange.clone().resplit(|| 1), "a byte at a time");
        for encoding in ENCODINGS {
            let compressed = exchange.clone().compressed(encoding);
            check(&case, &compressed, encoding);
            check(&case, &compressed.resplit(|| 1), encoding);
        }
    }
}

#[test]
fn every_capture_gives_the_engines_counts_and_the_timings_of_its_reads() {
    let captures = recordings("captures");
    assert_eq!(captures.len(), 38, "raise this when you add a capture");
    for (name, capture, exchange) in captures {
        let (figures, truth) = (exchange.figures(), &capture["truth"]);
        assert_eq!(
            figures.outcome == Outcome::Ok,
            exchange.status == 200,
            "{name}"
        );
        for (count, truth) in [
            (figures.input, &truth["input_tokens"]),
            (figures.output, &truth["output_tokens"]),
        ] {
            match truth.as_u64() {
                None => assert_eq!(count.map_or(0, |count| count.tokens), 0, "{name}"),
                // The reply has no usage, so the prompt's ids are counted.
                Some(12) if name == "vllm-generate-ids" => assert_eq!(count.unwrap().tokens, 12),
                Some(_) if name == "ollama-openai-chat-no-usage" => {
                    assert_eq!(count.unwrap().source, Tokenizer)
                }
                Some(tokens) => assert_eq!(count, counted(tokens, Engine), "{name}"),
            }
        }
        assert!(
            figures.output_speed.is_some() || figures.output_events < 24,
            "{name}: {:?}",
            figures.skips
        );
        if let Some(&(_, first, tokens, time)) = TIMINGS.iter().find(|timings| timings.0 == name) {
            let first_token = figures.time_to_first_token.unwrap().as_secs_f64() * 1e3;
            let errors = [
                first_token - first,
                figures.output_speed.unwrap() - tokens / time * 1e3,
            ];
            assert!(
                errors.iter().all(|error| error.abs() < 1e-5),
                "{name}: {figures:?}"
            );
        } else if let Some((ours, engines)) = figures
            .output_speed
            .zip(truth["engine_tokens_per_second"].as_f64())
        {
            assert!(
                (ours / engines - 1.0).abs() < 0.03,
                "{name}: {ours} against {engines}"
            );
        }
    }
}

#[test]
fn the_result_does_not_depend_on_where_reads_split_the_bytes() {
    let mut random = fastrand::Rng::with_seed(1);
    let captures = recordings("captures").into_iter().map(|capture| capture.2);
    for exchange in cases().into_iter().map(|case| case.1).chain(captures) {
        let whole = exchange.observe();
        for longest in [2, 3, 7, 20, 50, 300] {
            let split = exchange.clone().resplit(|| random.usize(1..=longest));
            assert_eq!(split.observe(), whole);
        }
    }
}
