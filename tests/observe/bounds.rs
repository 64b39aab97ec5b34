//! Past a bound on observation, the skip is counted and the outcome stands.

use serde_json::{Value, json};
use toktach::observe::{CountSource, Limits, Observer, Outcome, PendingFigures, Rules, Skip};
use toktach::tokenize::Tokenizers;

use crate::exchange::{Exchange, O200K, delta, stream_of, usage};

fn bounded(exchange: Exchange) -> Exchange {
    let limits = Limits {
        max_observed_bytes: 20_000,
        ..Limits::default()
    };
    let tokenizers = Tokenizers::single(Some(O200K.clone()));
    let rules = Rules::custom(tokenizers, CountSource::Engine, [].into(), limits);
    exchange.under(rules)
}

#[test]
fn an_oversized_event_is_passed_over_and_later_usage_still_counts() {
    let exchange = bounded(
        stream_of(20, " tea", 20.0)
            .chunks(1, &"x".repeat(50_000), 600.0, 0.0)
            .finish("stop", usage(99)),
    );
    for exchange in [exchange.clone(), exchange.resplit(|| 1000)] {
        let figures = exchange.figures();
        assert_eq!(figures.outcome, Outcome::Ok);
        assert_eq!(figures.output.unwrap().tokens, 99);
        assert_eq!(figures.output_speed, None);
        assert_eq!(figures.skips, vec![Skip::TooLarge]);
    }
}

#[test]
fn vectors_are_never_held() {
    let vectors = vec![json!({"embedding": vec![0.125; 1000]}); 100];
    let reply = json!({"data": vectors, "usage": {"prompt_tokens": 700}});
    let exchange = Exchange::whole("/v1/embeddings", json!({"input": "a"}), reply);
    let figures = bounded(exchange).resplit(|| 4000).figures();
    assert_eq!(figures.input.unwrap().tokens, 700);
    assert_eq!(figures.output, None);
    assert_eq!(figures.skips, vec![]);
}

#[test]
fn an_oversized_prompt_still_names_its_model() {
    let request =
        json!({"messages": [{"content": "tea ".repeat(20_000)}], "model": "last", "n": 2});
    let with = |usage: Value| {
        let reply = json!({"choices": [], "usage": usage});
        bounded(Exchange::whole_chat(request.clone(), reply)).figures()
    };
    let figures = with(Value::Null);
    assert_eq!(figures.request.model.as_deref(), Some("last"));
    assert_eq!(figures.request.choices, 2);
    assert_eq!(figures.request.estimated_prompt_tokens / 1000, 20);
    assert_eq!(figures.input, None);
    assert_eq!(figures.skips, vec![Skip::TooLarge]);
    assert_eq!(with(usage(1)).skips, []);
}

#[test]
fn uploads_that_never_end_leave_room_for_other_text() {
    let limits = Limits {
        max_observed_bytes: 100_000,
        total_text_bytes: 1_000_000,
        ..Limits::default()
    };
    let tokenizers = Tokenizers::single(Some(O200K.clone()));
    let rules = Rules::custom(tokenizers, CountSource::Engine, [].into(), limits);
    let request = json!({"messages": [{"content": " tea".repeat(20_000)}]});
    let reply = json!({"choices": [{"message": {"content": " tea".repeat(20_000)}}]});
    let exchange = Exchange::whole_chat(request, reply).under(rules);
    let held = |_| {
        let route = exchange.rules.route(&exchange.path).unwrap();
        let mut observer = Observer::new(route, exchange.rules.clone());
        for piece in exchange.request[..60_000].chunks(1000) {
            observer.request_bytes(piece);
        }
        observer
    };
    let _held: Vec<_> = (0..100).map(held).collect();
    let figures = exchange.figures();
    assert_eq!(figures.input.unwrap().tokens, 20_000);
    assert_eq!(figures.output.unwrap().tokens, 20_000);
}

#[test]
fn a_bomb_is_dropped_in_every_encoding() {
    for encoding in ["gzip", "br", "zstd"] {
        let bomb = (0..24).fold(Exchange::chat(), |exchange, _| {
            exchange.read(1.0, vec![b' '; 1 << 20])
        });
        let figures = bomb.compressed(encoding).figures();
        assert_eq!(figures.outcome, Outcome::Ok, "{encoding}");
        assert_eq!(figures.skips, vec![Skip::TooLarge], "{encoding}");
    }
}

#[test]
fn deep_nesting_overflows_no_stack() {
    let deep = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    let mut exchange = Exchange::chat()
        .read(
            1.0,
            format!("data: {{\"choices\":[{{\"delta\":{{\"content\":{deep}}}}}]}}\n\n"),
        )
        .finish("stop", Value::Null);
    exchange.request = format!("{{\"messages\":{deep},\"model\":\"m\"}}").into();
    let figures = exchange.figures();
    assert_eq!(figures.outcome, Outcome::Ok);
    assert_eq!(figures.request.model.as_deref(), Some("m"));
    assert_eq!(figures.input, None);
}

#[test]
fn choices_past_the_bound_are_a_skip() {
    let figures = Exchange::chat()
        .then(delta(999_999, json!({"content": "a"})))
        .finish("stop", usage(5))
        .figures();
    assert_eq!(figures.output.unwrap().tokens, 5);
    assert_eq!(figures.skips, vec![Skip::TooLarge]);
}

#[test]
fn the_choices_within_the_bound_are_not_taken_for_the_whole_reply() {
    let prompts = vec!["tea"; 200];
    let item = json!({"text": "a", "meta_info": {"prompt_tokens": 50, "completion_tokens": 100, "finish_reason": {"type": "length"}}});
    let choices: Vec<_> = (0..200).map(|n| json!({"index": n, "text": "a"})).collect();
    let (items, choices) = (json!(vec![item; 200]), json!({"choices": choices}));
    for exchange in [
        Exchange::whole("/generate", json!({"text": prompts}), items),
        Exchange::whole("/v1/completions", json!({"prompt": prompts}), choices),
    ] {
        let figures = exchange.figures();
        assert_eq!((figures.output, figures.end_to_end_speed), (None, None));
        assert_eq!(figures.input.unwrap().source, CountSource::Tokenizer);
        assert_eq!(figures.skips, [Skip::TooLarge]);
    }
}

#[test]
fn a_batch_with_an_oversized_item_has_no_count_of_its_output() {
    let item = |text: &str| json!({"text": text, "meta_info": {"prompt_tokens": 50, "completion_tokens": 100, "finish_reason": {"type": "length"}}});
    let reply = json!([item("a"), item(&"x".repeat(50_000)), item("a")]);
    let exchange = Exchange::whole("/generate", json!({"text": ["a", "b", "c"]}), reply);
    let figures = bounded(exchange).figures();
    assert_eq!(figures.output, None);
    assert_eq!(figures.input.unwrap().source, CountSource::Tokenizer);
}

#[test]
fn a_running_count_is_not_the_total_once_later_output_is_lost() {
    let chunk = |text: &str, so_far: u64, reason: &str| json!({"candidates": [{"content": {"parts": [{"text": text}]}, "finishReason": reason}], "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": so_far}});
    let huge = "x".repeat(50_000);
    let output = |chunks: Vec<Value>| {
        let exchange = Exchange::stream("/v1beta/models/m:streamGenerateContent").read(100.0, "");
        let figures = bounded(exchange.then_all(chunks)).figures();
        figures.output.map(|output| output.tokens)
    };
    let (first, lost) = (chunk("tea", 1, ""), chunk(&huge, 9000, ""));
    let (lost_last, last) = (chunk(&huge, 9000, "STOP"), chunk("tea", 9001, "STOP"));
    assert_eq!(output(vec![first.clone(), lost_last]), None);
    assert_eq!(output(vec![first, lost.clone(), last]), Some(9001));
    assert_eq!(output(vec![chunk("tea", 1, "STOP"), lost]), Some(1));
}

#[test]
fn a_tokenizer_that_is_behind_gives_no_count() {
    let exchange = Exchange::chat()
        .chunks(1, &"tea ".repeat(5_000), 1.0, 0.0)
        .finish("stop", Value::Null);
    let figures = exchange
        .observe_with(PendingFigures::settle_in_haste)
        .unwrap()
        .figures;
    assert_eq!(figures.input, None);
    assert_eq!(figures.output, None);
    assert_eq!(figures.skips, vec![Skip::TokenizerBacklog]);
}
