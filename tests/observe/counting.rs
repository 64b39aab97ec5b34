//! Counting with the tokenizer when the engine gives no count.

use serde_json::{Value, json};
use toktach::observe::CountSource;

use crate::exchange::{Exchange, O200K, counted, delta};

const ENGLISH: &str = "The sidecar watches replies go by, and doesn't change them. On 14 March it counted 1,204,551 tokens!\n\nWas the rollout slower? Nobody knew; (perhaps) the \"baseline\" would tell.";
const CHINESE: &str = "今天的推理服务运行正常，平均速度为每秒一百二十个词元。如果引擎变慢，告警会在半小时内触发；请先检查显卡温度和批处理大小。绿茶与红茶都很好喝";

fn whole_text_count(text: &str) -> u64 {
    tiktoken_rs::o200k_base_singleton().count_ordinary(text) as u64
}

/// Random runs of the sample, so that cuts fall at every kind of place.
fn corpus(sample: &str, random: &mut fastrand::Rng) -> String {
    let characters: Vec<char> = sample.chars().collect();
    let mut text = String::new();
    while text.len() < 40_000 {
        text.extend(
            characters[random.usize(..characters.len())..]
                .iter()
                .take(random.usize(1..200)),
        );
    }
    text
}

#[test]
fn the_count_is_that_of_the_whole_text() {
    let mut random = fastrand::Rng::with_seed(2);
    for sample in [ENGLISH, include_str!("exchange.rs"), CHINESE] {
        let text = corpus(sample, &mut random);
        let expected = whole_text_count(&text);
        // Slowly enough to be counted as it streams, and so fast that most is left for later.
        for gap in [5.0, 0.0] {
            let mut exchange = Exchange::chat();
            let (mut characters, mut at) = (text.chars().peekable(), 0.0);
            while characters.peek().is_some() {
                let fragment: String = characters.by_ref().take(random.usize(1..9)).collect();
                at += gap;
                exchange = exchange.event(at, delta(0, json!({"content": fragment})));
            }
            let count = exchange
                .finish("stop", Value::Null)
                .figures()
                .output
                .unwrap();
            assert_eq!(count.source, CountSource::Tokenizer);
            assert!(
                count.tokens.abs_diff(expected) * 1000 <= expected,
                "{count:?}, expected {expected}"
            );
        }
    }
}

#[test]
fn each_choice_and_field_is_joined_on_its_own() {
    let call =
        |arguments| json!({"tool_calls": [{"index": 0, "function": {"arguments": arguments}}]});
    let fragments = [
        (0, json!({"reasoning": "inter"})),
        (1, json!({"content": "under"})),
        (0, json!({"content": "some"})),
        (0, call("every")),
        (0, json!({"reasoning": "national"})),
        (1, json!({"content": "stand"})),
        (0, call("thing")),
        (0, json!({"content": "where"})),
    ];
    let events = fragments.map(|(choice, fields)| delta(choice, fields));
    let exchange = Exchange::chat().then_all(events);
    let figures = exchange.finish("stop", Value::Null).figures();
    let expected = ["international", "understand", "somewhere", "everything"].map(whole_text_count);
    assert_eq!(figures.output.unwrap().tokens, expected.iter().sum::<u64>());
    assert_eq!(figures.reasoning_tokens, Some(expected[0]));
}

#[test]
fn a_prompt_is_its_text_without_structure_or_media() {
    let image = "A".repeat(100_000);
    let tea = whole_text_count("green tea");
    let input = |request| {
        let reply = json!({"choices": [{"text": "a"}]});
        let figures = Exchange::whole("/v1/completions", request, reply).figures();
        assert!(figures.request.estimated_prompt_tokens < 100);
        figures.input
    };
    for request in [
        json!({"messages": [{"role": "user", "content": [{"type": "text", "text": "green tea"}, {"type": "image_url", "image_url": {"url": image}}]}]}),
        json!({"system": "green tea", "messages": [{"role": "user", "content": [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image}}]}]}),
        json!({"contents": [{"parts": [{"text": "green tea"}, {"inlineData": {"data": image}}]}], "user": "someone"}),
    ] {
        assert_eq!(input(request), counted(tea, CountSource::Tokenizer));
    }
    let batch = json!({"prompt": ["green tea", "green tea"], "images": [image], "max_tokens": 5});
    assert_eq!(input(batch), counted(2 * tea, CountSource::Tokenizer));
    let ids = json!({"prompt": [[1, 2, 3], [4]], "stop": ["end"]});
    assert_eq!(input(ids), counted(4, CountSource::Tokenizer));
}

#[test]
fn an_echoed_prompt_is_not_counted_as_output() {
    let (prompt, both) = ("green tea", "green tea is hot");
    let output = |path, request, reply| {
        let figures = Exchange::whole(path, request, reply).figures();
        figures.output.map(|count| count.tokens)
    };
    for (request, tokens) in [
        (json!({"prompt": prompt, "echo": true}), Some(2)),
        (json!({"prompt": prompt}), Some(4)),
        (json!({"prompt": [1, 2], "echo": true}), None),
    ] {
        let reply = json!({"choices": [{"text": both}]});
        assert_eq!(output("/v1/completions", request, reply), tokens);
    }
    let full_text = json!({"inputs": prompt, "parameters": {"return_full_text": true}});
    let reply = json!({"generated_text": both});
    assert_eq!(output("/generate", full_text, reply), Some(2));
    for text in [both, " is hot"] {
        let (request, reply) = (json!({"text_input": prompt}), json!({"text_output": text}));
        assert_eq!(output("/v2/models/m/generate", request, reply), Some(2));
    }

    let text = |text| json!({"choices": [{"text": text}]});
    let request = json!({"prompt": prompt, "echo": true, "stream": true});
    let observed = Exchange::new("/v1/completions", request, "text/event-stream")
        .event(10.0, text(prompt))
        .event(900.0, text(" is"))
        .observe();
    assert_eq!(observed.first_output_at, Some(900.0));
    assert_eq!(observed.outputs.len(), 1);
}

#[test]
fn long_runs_and_special_tokens_are_ordinary_text() {
    let special = "<|endoftext|>";
    assert_eq!(O200K.count(special), whole_text_count(special));
    assert!(O200K.count(special) > 1);
    for run in ["a".repeat(8_000), " ".repeat(12_800)] {
        assert_eq!(O200K.count(&run.repeat(10)), whole_text_count(&run) * 10);
    }
}
