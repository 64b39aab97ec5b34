//! Which API a request is in, and the APIs of Cohere, Vertex AI, Gemini's Interactions and vLLM.

use serde_json::{Value, json};
use toktach::observe::{Api, CountSource, Outcome, PendingFigures, Request, Skip};

use crate::exchange::{Exchange, assert_near, ms, rules};

/// Forty reads, 20 ms apart.
pub fn paced(exchange: Exchange, start: f64, bytes: impl Fn(u32) -> Vec<u8>) -> Exchange {
    (0..40).fold(exchange, |exchange, n| {
        exchange.read(start + 20.0 * f64::from(n), bytes(n))
    })
}

fn paced_events(exchange: Exchange, start: f64, data: Value) -> Exchange {
    paced(exchange, start, |_| format!("data: {data}\n\n").into())
}

/// For a prompt of nine tokens, and a reply of forty that is `paced` from 0.1 s.
#[track_caller]
pub fn assert_measured(exchange: &Exchange, api: Api) {
    let observed = exchange.observe();
    let figures = &observed.figures;
    assert_eq!(figures.request.api, api);
    assert_eq!(exchange.counts(), (9, 40));
    assert_eq!(&figures.skips[..], &[][..]);
    assert_eq!(figures.time_to_first_token, ms(100));
    assert_near(figures.output_speed, 50.0);
    assert_eq!(observed.live_tokens(), 40);
    assert_eq!(exchange.clone().resplit(|| 1).observe(), observed);
}

/// For a reply at 50 tokens a second, with a tool's run in it.
#[track_caller]
pub fn assert_tool_time_is_not_decoding(exchange: &Exchange, live_tokens: u64) {
    let observed = exchange.observe();
    assert_eq!(observed.figures.outcome, Outcome::Ok);
    assert_near(observed.figures.output_speed, 50.0);
    assert_near(
        observed.figures.longest_gap.map(|gap| gap.as_secs_f64()),
        0.02,
    );
    assert_eq!(observed.live_tokens(), live_tokens);
}

pub fn request(path: &str, body: Value) -> Option<Request> {
    let observed =
        Exchange::whole(path, body, json!({})).observe_with(PendingFigures::into_figures);
    observed.map(|observed| observed.figures.request)
}

#[test]
fn a_hosted_engines_api_is_told_by_the_body() {
    for path in [
        "/invocations",
        "/endpoints/e/invocations",
        "/v1/projects/p/endpoints/1:rawPredict",
    ] {
        for (body, api) in [
            (json!({"messages": []}), Some(Api::OpenaiChat)),
            (
                json!({"messages": [], "anthropic_version": "v"}),
                Some(Api::AnthropicMessages),
            ),
            (json!({"prompt": "a"}), Some(Api::OpenaiCompletions)),
            (json!({"inputs": "a"}), Some(Api::Tgi)),
            (json!({"input": "a"}), Some(Api::Embeddings)),
            (
                json!({"input": "a", "stream": true}),
                Some(Api::OpenaiResponses),
            ),
            (json!({"query": "a", "documents": ["b"]}), Some(Api::Rerank)),
            (json!({"dataframe_records": []}), None),
        ] {
            assert_eq!(
                request(path, body.clone()).map(|request| request.api),
                api,
                "{path} {body}"
            );
        }
    }
}

#[test]
fn clouds_name_the_model_in_the_path() {
    let vertex = |rest: &str| format!("/v1/projects/p/locations/l/publishers/{rest}");
    let arn = "arn:aws:bedrock:eu-west-1:1:inference-profile/p";
    for (path, api, model) in [
        (
            vertex("anthropic/models/claude@1:streamRawPredict"),
            Api::AnthropicMessages,
            "claude@1",
        ),
        (
            vertex("anthropic/models/claude:rawPredict"),
            Api::AnthropicMessages,
            "claude",
        ),
        (
            vertex("mistralai/models/small:streamRawPredict"),
            Api::OpenaiChat,
            "small",
        ),
        (format!("/model/{arn}/converse"), Api::BedrockConverse, arn),
        (
            format!(
                "/bedrock/model/{}/invoke",
                arn.replace(':', "%3A").replace('/', "%2F")
            ),
            Api::BedrockInvoke,
            arn,
        ),
        (
            "/model/cohere.rerank-v3-5:0/invoke".into(),
            Api::Rerank,
            "cohere.rerank-v3-5:0",
        ),
    ] {
        let request = request(&path, json!({"messages": []})).unwrap();
        assert_eq!((request.api, request.model.as_deref()), (api, Some(model)));
    }
    for path in [
        &vertex("anthropic/models/count-tokens:rawPredict"),
        "/model/m/count-tokens",
        "/async-invoke",
        "/chain/invoke",
        "/v1beta/interactions/i/cancel",
        "/v1/chat/completions/render",
    ] {
        assert_eq!(
            request(path, json!({"messages": [], "input": "a"})),
            None,
            "{path}"
        );
    }
}

#[test]
fn a_batch_is_a_sequence_for_each_prompt() {
    let conversation = json!([{"role": "user", "content": "a"}, {"role": "user", "content": "b"}]);
    let choices = |path, body| request(path, body).unwrap().choices;
    assert_eq!(
        choices("/v1/chat/completions", json!({"messages": conversation})),
        1
    );
    assert_eq!(
        choices(
            "/v1/chat/completions/batch",
            json!({"messages": vec![conversation; 3]})
        ),
        3
    );
    let instances = json!({"instances": [{"text": "a"}, {"text": "b"}], "parameters": {"sampling_params": {"n": 3}}});
    assert_eq!(choices("/vertex_generate", instances), 6);
}

#[test]
fn a_prompt_of_token_ids_has_their_number_as_its_size() {
    let ids = vec![123_456; 900];
    for (path, body) in [
        ("/inference/v1/generate", json!({"token_ids": ids})),
        ("/generate", json!({"input_ids": ids})),
        ("/v1/completions", json!({"prompt": [ids]})),
    ] {
        assert_eq!(
            request(path, body).unwrap().estimated_prompt_tokens,
            900,
            "{path}"
        );
    }
}

#[test]
fn token_ids_without_text_are_output() {
    let body = json!({"token_ids": vec![7; 9], "stream": true});
    let vllm = |ids: Value, reason: Value| json!({"choices": [{"index": 0, "token_ids": ids, "finish_reason": reason}]});
    let begun = Exchange::new("/inference/v1/generate", body, "text/event-stream");
    let end = |exchange: Exchange, reason: &str| exchange.then(vllm(json!([]), json!(reason)));
    let tokens = paced_events(begun.clone(), 100.0, vllm(json!([7]), Value::Null));
    let exchange = end(tokens.clone(), "length");
    assert_measured(&exchange, Api::VllmGenerate);
    assert_eq!(
        end(tokens, "abort").figures().outcome,
        Outcome::UpstreamError
    );

    let speculative = end(
        paced_events(begun, 100.0, vllm(json!([7, 8, 9]), Value::Null)),
        "length",
    );
    speculative.assert_speed(150.0);

    // Our own vocabulary has no text to count.
    let figures = exchange.under(rules(CountSource::Tokenizer)).figures();
    assert_eq!(figures.output, None);
    assert_eq!(figures.output_speed, None);
    assert_eq!(figures.skips, vec![Skip::NoCount]);
}

#[test]
fn sglang_without_its_tokenizer_streams_token_ids() {
    for cumulative in [true, false] {
        let body = json!({"input_ids": vec![7; 9], "stream": true});
        let exchange = paced(
            Exchange::new("/generate", body, "text/event-stream"),
            100.0,
            |n| {
                let ids = vec![7; if cumulative { n as usize + 1 } else { 1 }];
                let reason = (n == 39).then(|| json!({"type": "length"}));
                let meta = json!({"prompt_tokens": 9, "completion_tokens": n + 1, "finish_reason": reason});
                format!(
                    "data: {}\n\n",
                    json!({"output_ids": ids, "meta_info": meta})
                )
                .into()
            },
        );
        assert_measured(&exchange, Api::Sglang);
    }
}

fn cohere(kind: &str, message: Value) -> Value {
    json!({"type": kind, "index": 0, "delta": {"message": message}})
}

#[test]
fn cohere_is_counted_by_its_tokens_and_not_its_bill_or_citations() {
    let usage = json!({"billed_units": {"input_tokens": 2, "output_tokens": 30}, "tokens": {"input_tokens": 9.0, "output_tokens": 40.0}});
    let end =
        json!({"type": "message-end", "delta": {"finish_reason": "MAX_TOKENS", "usage": usage}});
    for (token, is_answer) in [
        (
            cohere("content-delta", json!({"content": {"text": " tea"}})),
            true,
        ),
        (
            cohere("content-delta", json!({"content": {"thinking": " tea"}})),
            false,
        ),
        (
            cohere("tool-plan-delta", json!({"tool_plan": " tea"})),
            false,
        ),
        (
            cohere(
                "tool-call-delta",
                json!({"tool_calls": {"function": {"arguments": " tea"}}}),
            ),
            true,
        ),
    ] {
        let exchange = paced_events(Exchange::stream("/v2/chat"), 100.0, token)
            .then(cohere(
                "citation-start",
                json!({"citations": {"start": 0, "end": 8, "text": " tea tea"}}),
            ))
            .then(end.clone());
        assert_measured(&exchange, Api::CohereChat);
        assert_eq!(exchange.figures().time_to_first_answer.is_some(), is_answer);
    }
}

fn interaction() -> Exchange {
    let body = json!({"model": "m", "input": "Name a drink.", "stream": true});
    Exchange::new("/v1beta/interactions", body, "text/event-stream")
}

fn step(index: u64, step: Value) -> Value {
    json!({"event_type": "step.start", "index": index, "step": step})
}

fn step_delta(index: u64, delta: Value) -> Value {
    json!({"event_type": "step.delta", "index": index, "delta": delta})
}

fn tea() -> Value {
    json!({"type": "text", "text": " tea"})
}

/// The last event repeats the answer.
fn complete(exchange: Exchange, output: u64, thoughts: u64) -> Exchange {
    let usage = json!({"total_input_tokens": 9, "total_output_tokens": output, "total_thought_tokens": thoughts});
    let steps =
        json!([{"type": "model_output", "content": [{"type": "text", "text": " tea".repeat(40)}]}]);
    exchange.then(json!({"event_type": "interaction.completed", "interaction": {"status": "completed", "steps": steps, "usage": usage}}))
}

#[test]
fn an_interaction_counts_nothing_twice_and_no_media() {
    let opened = interaction().event(
        100.0,
        step(0, json!({"type": "model_output", "content": [tea()]})),
    );
    let exchange = paced_events(opened, 100.0, step_delta(0, tea())).then(step_delta(
        0,
        json!({"type": "audio", "data": "QUJD".repeat(6_000)}),
    ));
    assert_measured(&complete(exchange, 40, 0), Api::GeminiInteractions);
}

#[test]
fn an_interactions_summarised_thoughts_are_counted_and_not_timed() {
    let summary =
        json!({"type": "thought_summary", "content": {"type": "text", "text": "Weighing drinks"}});
    let exchange = paced_events(
        interaction().event(100.0, step_delta(0, summary)),
        3000.0,
        step_delta(1, tea()),
    );
    let exchange = complete(exchange, 40, 300);
    assert_eq!(exchange.counts(), (9, 340));
    assert_eq!(exchange.figures().reasoning_tokens, Some(300));
    exchange.assert_speed(50.0);
}

#[test]
fn a_tool_that_gemini_runs_is_not_decoding() {
    for tool in ["google_search", "code_execution", "mcp_server_tool"] {
        let exchange = paced_events(interaction(), 100.0, step_delta(0, tea()))
            .event(
                900.0,
                step(1, json!({"type": format!("{tool}_call"), "id": "c"})),
            )
            .event(
                2400.0,
                step(2, json!({"type": format!("{tool}_result"), "call_id": "c"})),
            )
            .then(step_delta(
                2,
                json!({"type": format!("{tool}_result"), "result": " found".repeat(300)}),
            ));
        let exchange = paced_events(exchange, 2420.0, step_delta(3, tea()));
        assert_tool_time_is_not_decoding(&complete(exchange, 80, 0), 80);
    }
}
