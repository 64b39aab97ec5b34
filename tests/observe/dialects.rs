//! Routes, and the corners of each API that the cases in `tests/data` leave out.

use std::time::Duration;

use serde_json::{Value, json};
use toktach::observe::{Api, CountSource, Limits, Outcome, Rules, Skip};
use toktach::tokenize::Tokenizers;

use crate::exchange::{Exchange, O200K, assert_near, delta, finish, usage};
use crate::routes::request;

#[test]
fn routes_are_known_under_any_prefix() {
    let route = |path, body| request(path, body).map(|request| (request.api, request.model));
    let named = |api, model: &str| Some((api, Some(model.to_owned())));
    let path = "/team/a/v1/chat/completions/?key=1";
    assert_eq!(
        route(path, json!({"model": "m"})),
        named(Api::OpenaiChat, "m")
    );
    for (path, api, model) in [
        (
            "/openai/deployments/d/chat/completions",
            Api::OpenaiChat,
            "d",
        ),
        (
            "/v1/projects/p/models/g-1.5:generateContent",
            Api::Gemini,
            "g-1.5",
        ),
        ("/v2/models/t/versions/2/generate", Api::Triton, "t"),
    ] {
        assert_eq!(route(path, json!({})), named(api, model));
    }
    for (path, key, api) in [
        ("/generate", "inputs", Api::Tgi),
        ("/generate", "text", Api::Sglang),
        ("/", "inputs", Api::Tgi),
    ] {
        assert_eq!(route(path, json!({key: "a"})), Some((api, None)));
    }
    for path in [
        "/",
        "/api/pull",
        "/tokenize",
        "/v1/messages/count_tokens",
        "/v1/threads/t/messages",
        "/v1/responses/r/cancel",
    ] {
        assert_eq!(route(path, json!({"model": "m"})), None, "{path}");
    }
}

#[test]
fn a_setting_maps_further_routes() {
    let routes = [("/invocations".to_owned(), Api::OpenaiChat)].into();
    let tokenizers = Tokenizers::single(None);
    let rules = Rules::custom(tokenizers, CountSource::Engine, routes, Limits::default());
    let exchange = Exchange::stream("/endpoint/invocations")
        .chunks(2, "a", 1.0, 1.0)
        .finish("stop", usage(3));
    assert_eq!(exchange.under(rules).counts(), (9, 3));
}

#[test]
fn whole_replies_are_tokenized_in_every_api() {
    let tea = "green tea";
    let replies = [
        (
            "/v1/chat/completions",
            json!({"choices": [{"message": {"content": tea}}]}),
        ),
        (
            "/v1/responses",
            json!({"output": [{"type": "message", "content": [{"text": tea}]}]}),
        ),
        (
            "/v1/messages",
            json!({"type": "message", "content": [{"type": "text", "text": tea}]}),
        ),
        (
            "/models/m:generateContent",
            json!({"candidates": [{"content": {"parts": [{"text": tea}]}}]}),
        ),
        ("/api/generate", json!({"response": tea, "done": true})),
        (
            "/api/v1/chat",
            json!({"output": [{"type": "message", "content": tea}]}),
        ),
        ("/completion", json!({"content": tea})),
        ("/completions", json!({"content": tea, "stop": true})),
        ("/", json!([{"generated_text": tea}])),
        ("/v2/models/m/generate", json!({"text_output": tea})),
    ];
    for (path, reply) in replies {
        let exchange = Exchange::whole(path, json!({"inputs": "tea", "stream": false}), reply);
        assert_eq!(exchange.counts(), (1, 2), "{path}");
        let figures = exchange.figures();
        assert_eq!(figures.time_to_first_token, None, "{path}");
        assert_eq!(figures.output_speed, None, "{path}");
        assert_eq!(figures.skips, vec![], "{path}");
        assert_near(figures.end_to_end_speed, 4.0);
    }
}

#[test]
fn a_batch_adds_its_prompts_and_choices_share_one() {
    let item = |prompt: u64| json!({"text": "a", "meta_info": {"prompt_tokens": prompt, "completion_tokens": 5, "finish_reason": {"type": "length"}}});
    let of = |request, reply| Exchange::whole("/generate", request, reply).counts();
    let batch = json!({"text": ["a", "b"]});
    assert_eq!(of(batch, json!([item(3), item(4)])), (7, 10));
    let choices = json!({"text": "a", "sampling_params": {"n": 2}});
    assert_eq!(of(choices, json!([item(3), item(3)])), (3, 10));
}

#[test]
fn one_usage_beside_the_last_choice_covers_them_all() {
    let mut last = finish(1, "stop");
    last["usage"] = usage(7);
    let text = json!({"content": "tea"});
    let events = [
        delta(0, text.clone()),
        delta(1, text),
        finish(0, "stop"),
        last,
    ];
    let exchange = Exchange::chat().then_all(events);
    assert_eq!(exchange.counts(), (9, 7));
}

#[test]
fn llamacpps_count_of_only_its_first_choice_is_not_the_replys() {
    let choice = |index| json!({"index": index, "message": {"content": "green tea"}, "finish_reason": "length"});
    let reply = json!({"choices": [choice(0), choice(1)], "usage": usage(2), "timings": {"predicted_n": 2}});
    let exchange = Exchange::whole_chat(json!({"n": 2}), reply);
    assert_eq!(exchange.counts(), (9, 4));
}

#[test]
fn sglang_streams_either_everything_so_far_or_increments() {
    for texts in [
        [" hot", " hot green", " hot green tea"],
        [" hot", " green", " tea"],
    ] {
        let events = texts.map(|text| json!({"text": text}));
        let exchange = Exchange::stream("/generate").then_all(events);
        assert_eq!(exchange.figures().output.unwrap().tokens, 3);
    }
}

#[test]
fn engine_timings_are_read_wherever_they_are() {
    let chat = |extra: &str, value: Value| {
        let mut reply = json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 21, "prompt_tokens_details": {"cached_tokens": 20}}});
        reply[extra] = value;
        Exchange::whole_chat(json!({}), reply)
    };
    let ollama = json!({"done": true, "prompt_eval_count": 100, "prompt_eval_duration": 2e8, "eval_count": 20, "eval_duration": 5e8, "load_duration": 3e9});
    let ollama = Exchange::whole("/api/chat", json!({"stream": false}), ollama);
    assert_eq!(ollama.figures().engine.load, Some(Duration::from_secs(3)));
    let reply = json!({"generated_text": "b"});
    let tgi = Exchange::whole("/generate", json!({"inputs": "a"}), reply)
        .header("x-prompt-tokens", "7")
        .header("x-generated-tokens", "20")
        .header("x-inference-time", "500");
    assert_eq!(tgi.counts(), (7, 20));
    let llamacpp =
        json!({"prompt_n": 80, "prompt_ms": 100, "predicted_n": 20, "predicted_ms": 500});
    let vllm =
        json!({"time_to_first_token_ms": 100, "generation_time_ms": 500, "tokens_per_second": 35});
    let groq = json!({"usage": {"prompt_time": 0.1, "completion_time": 0.525}});
    for (exchange, prompt_speed) in [
        (ollama, Some(500.0)),
        (tgi, None),
        (chat("timings", llamacpp), Some(800.0)),
        (chat("metrics", vllm), Some(800.0)),
        (chat("stats", json!({"tokens_per_second": 40})), None),
        (chat("x_groq", groq), Some(800.0)),
    ] {
        let engine = exchange.figures().engine;
        assert_near(engine.output_speed, 40.0);
        assert_eq!(engine.prompt_speed, prompt_speed);
    }
}

#[test]
fn errors_inside_a_200_are_found_in_every_form() {
    let errors = [
        "data: {\"object\":\"error\",\"message\":\"no\"}\n\n",
        "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"abort\"}]}\n\n",
        "data: {\"choices\":[],\"x_groq\":{\"error\":\"over_capacity\"}}\n\n",
        "event: error\ndata: overloaded\n\n",
        "{\n  \"error\": {\n    \"code\": 503\n  }\n}\n",
    ];
    for error in errors {
        for tail in ["", "data: [DONE]\n\n"] {
            let exchange = Exchange::chat()
                .chunks(2, "a", 1.0, 1.0)
                .read(5.0, error)
                .read(5.0, tail);
            assert_eq!(
                exchange.figures().outcome,
                Outcome::UpstreamError,
                "{error}"
            );
        }
    }
}

#[test]
fn statuses_become_outcomes() {
    for (status, outcome) in [
        (429, Outcome::Throttled),
        (404, Outcome::Rejected),
        (307, Outcome::Rejected),
        (503, Outcome::UpstreamError),
    ] {
        let mut exchange = Exchange::chat();
        exchange.status = status;
        let figures = exchange.figures();
        assert_eq!(figures.outcome, outcome);
        assert_eq!(figures.input, None);
        assert_eq!(figures.output, None);
        assert_eq!(figures.skips, vec![]);
    }
}

#[test]
fn the_body_decides_whether_it_is_a_stream() {
    let events = Exchange::chat()
        .header("content-type", "text/plain")
        .chunks(20, " tea", 100.0, 20.0)
        .finish("stop", usage(21));
    events.assert_speed(50.0);
    // A gateway in Python writes a space after each colon.
    for space in ["", " "] {
        let start = Exchange::new("/api/generate", json!({}), "application/json");
        let lines = (0..20).fold(start, |exchange, n| {
            let line = format!("{{\"response\":\" tea\",\"done\":{space}{}}}\n", n == 19);
            exchange.read(100.0 + 20.0 * f64::from(n), line)
        });
        lines.assert_speed(50.0);
    }
}

#[test]
fn a_reply_that_cannot_be_understood_is_a_skip_and_no_failure() {
    for (header, value, body) in [
        ("content-type", "text/html", "<html>\n<p>Hello</p>\n</html>"),
        ("content-type", "application/json", "{\"answer\":\"tea\"}"),
        ("content-type", "application/json", "{oops}"),
        (
            "content-type",
            "text/event-stream",
            "data: tea\n\ndata: [DONE]\n\n",
        ),
        ("content-encoding", "compress", "abc"),
        ("content-encoding", "gzip", "this is no gzip stream"),
    ] {
        let exchange = Exchange::chat().header(header, value).read(1.0, body);
        let figures = exchange.figures();
        assert_eq!(figures.outcome, Outcome::Ok);
        assert_eq!(figures.output, None);
        assert_eq!(figures.skips, vec![Skip::Unreadable]);
    }
}

#[test]
fn of_a_repeated_key_the_last_value_counts() {
    let choices = r#""choices":[{"delta":{"reasoning":" hm"},"delta":{"content":" tea"}}]"#;
    let repeated = Exchange::chat().read(1.0, format!("data: {{{choices},{choices}}}\n\n"));
    let figures = repeated.finish("stop", Value::Null).figures();
    assert_eq!(figures.output.map(|count| count.tokens), Some(1));
}

#[test]
fn odd_fields_and_broken_characters_do_not_cost_an_event() {
    let odd = b"data: {\"model\":7,\"usage\":[],\"error\":null,\"choices\":[{\"index\":null,\"delta\":{\"content\":\"\\ud83d \xff\",\"tool_calls\":\"\"}}]}\n\n";
    let figures = Exchange::chat()
        .read(1.0, *odd)
        .finish(
            "stop",
            json!({"prompt_tokens": 9.0, "completion_tokens": 1e30}),
        )
        .figures();
    assert_eq!(figures.output_events, 1);
    assert_eq!(figures.skips, vec![Skip::TooFewTokens]);
    assert_eq!(figures.input.unwrap().tokens, 9);
    assert_eq!(figures.output.unwrap().source, CountSource::Tokenizer);
}

#[test]
fn a_garbled_event_costs_the_figures_only_of_a_short_reply() {
    let with = |events| {
        Exchange::chat()
            .read(1.0, "data: {\"choi\n\n")
            .chunks(events, " tea", 100.0, 20.0)
            .finish("stop", Value::Null)
            .figures()
    };
    assert_eq!(with(20).output, None);
    assert_eq!(with(20).skips, vec![Skip::Unreadable]);
    assert_eq!(
        (with(100).output.unwrap().tokens, with(100).skips),
        (O200K.count(&" tea".repeat(100)), vec![Skip::Unreadable])
    );
}

#[test]
fn a_batch_adds_its_cached_and_reasoning_tokens_too() {
    let item = |cached: u64, reasoning: u64| json!({"text": "a", "meta_info": {"prompt_tokens": 100, "completion_tokens": 50, "cached_tokens": cached, "reasoning_tokens": reasoning}});
    let reply = json!([item(90, 30), item(10, 5)]);
    let figures = Exchange::whole("/generate", json!({"text": ["a", "b"]}), reply).figures();
    assert_eq!(figures.cached_input_tokens, Some(100));
    assert_eq!(figures.reasoning_tokens, Some(35));
}

#[test]
fn usage_inside_each_choice_adds_up() {
    let choice = |index, tokens| json!({"index": index, "message": {"content": "tea"}, "usage": usage(tokens)});
    let reply = json!({"choices": [choice(0, 50), choice(1, 51)]});
    let exchange = Exchange::whole_chat(json!({"n": 2}), reply);
    assert_eq!(exchange.counts(), (9, 101));
}

#[test]
fn text_that_a_choice_gives_in_two_fields_counts_once() {
    let chunk = json!({"choices": [{"index": 0, "text": " tea", "delta": {"content": " tea"}}]});
    let observed = Exchange::chat()
        .events(20, chunk, 0.0, 20.0)
        .finish("length", Value::Null)
        .observe();
    assert!(
        observed
            .outputs
            .iter()
            .all(|(_, output)| output.tokens == 1)
    );
    assert_eq!(observed.figures.output.unwrap().tokens, 20);

    let reply = json!({"choices": [{"text": " tea", "message": {"content": " tea"}}]});
    let whole = Exchange::whole_chat(json!({"prompt": "a"}), reply);
    assert_eq!(whole.counts().1, 1);
}
