//! `--prompts`: a record is sent whole or refused by a field's name. The records are invented.

use std::future;

use serde_json::{Value, json};

use crate::engines::Scripted;
use crate::run::{scratch, try_bench, unwrapped};
use crate::support::AssertText;

/// The body that was sent for the file's first prompt, and what was printed.
async fn send(file: impl ToString, flags: &str) -> Result<(Value, String), String> {
    let ((_folder, path), engine) = (scratch("prompts.jsonl"), Scripted::reference());
    std::fs::write(&path, file.to_string()).unwrap();
    let flags = format!("--prompts {path} --verbatim --warmup 0 --runs 1 {flags}");
    let printed = try_bench(&flags, engine.clone(), future::pending()).await?;
    Ok((
        engine.received()[0].body().clone(),
        unwrapped(&printed.text),
    ))
}

fn chat(turns: &[(&str, &str)]) -> Value {
    turns
        .iter()
        .map(|(role, content)| json!({"role": role, "content": content}))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn the_usual_data_sets_are_sent_whole_without_their_last_answer() {
    let (brief, tea) = (("system", "Be brief"), ("user", "Tea?"));
    let history = [tea, ("assistant", "Yes"), ("user", "Milk?")];
    let share_gpt = [
        ("human", "Tea?"),
        ("gpt", "Yes"),
        ("human", "Milk?"),
        ("gpt", "No"),
    ];
    let share_gpt =
        share_gpt.map(|(from, value)| json!({"from": from, "value": value, "markdown": null}));
    let parts = json!([{"type": "text", "text": "Te"}, {"type": "input_text", "text": "a?"}]);
    let params = json!({"model": "other", "system": [{"type": "text", "text": "Be brief"}], "messages": chat(&[tea])});
    for (record, expected) in [
        (
            json!([{"id": "a", "conversations": share_gpt}]),
            chat(&history),
        ),
        (
            json!({"question_id": 81, "category": "food", "turns": ["Tea?", "Milk?"]}),
            chat(&[("user", "Tea?\n\nMilk?")]),
        ),
        (
            json!({"custom_id": "a", "params": params}),
            chat(&[brief, tea]),
        ),
        (
            json!({"requests": [{"custom_id": "a", "params": params}]}),
            chat(&[brief, tea]),
        ),
        (
            json!({"method": "POST", "url": "/v1/responses", "body": {"instructions": "Be brief", "input": "Tea?"}}),
            chat(&[brief, tea]),
        ),
        (
            json!({"system_prompt": "Be brief", "question": "Tea?", "response": "Yes"}),
            chat(&[brief, tea]),
        ),
        (
            json!({"recordId": "a", "modelInput": {"anthropic_version": "bedrock-2023-05-31", "messages": chat(&[tea])}}),
            chat(&[tea]),
        ),
        (json!({"content": parts}), chat(&[tea])),
        (
            json!({"Prompt": "Tea?", "image": null, "tools": []}),
            chat(&[tea]),
        ),
        (
            json!({"prompt": "Tea?", "prompt_id": "a", "messages": chat(&history[..2])}),
            chat(&[tea]),
        ),
        // As SGLang's benchmark takes them.
        (
            json!({"conversations": [{"role": "user", "value": "Tea?"}, {"role": "assistant", "value": ""}]}),
            chat(&[tea]),
        ),
    ] {
        assert_eq!(
            send(&record, "").await.unwrap().0["messages"],
            expected,
            "{record}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_records_own_limit_and_sampling_reach_every_api() {
    for (url, limit, temperature) in [
        ("/v1", "/max_tokens", "/temperature"),
        ("/v1/responses", "/max_output_tokens", "/temperature"),
        ("/api/chat", "/options/num_predict", "/options/temperature"),
    ] {
        for field in ["max_tokens", "max_completion_tokens", "output_tokens"] {
            let record = json!({"prompt": "Tea?", field: 256.0, "temperature": 0.5});
            let (body, printed) = send(record, &format!("--url engine.test:1{url}"))
                .await
                .unwrap();
            assert_eq!(body.pointer(limit), Some(&json!(256)));
            assert_eq!(body.pointer(temperature), Some(&json!(0.5)));
            printed.assert_lacks("replies ended before");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_sent_is_refused_by_its_name() {
    let tea = chat(&[("user", "Tea?")]);
    let called = json!({"role": "assistant", "content": "Wait", "tool_calls": [{"id": "a"}]});
    for (record, name) in [
        (json!({"text": "Tea?", "image": "cup.png"}), "image"),
        (
            json!({"text": "Tea?", "audio_path": "kettle.wav"}),
            "audio_path",
        ),
        (
            json!({"question": "Tea?", "passage": "It is hot."}),
            "passage",
        ),
        (
            json!({"question": "Tea?", "text": "It is hot."}),
            "question",
        ),
        (
            json!({"question": "Tea?", "choices": ["Yes", "No"]}),
            "choices",
        ),
        (
            json!({"body": {"messages": tea, "tools": [{"type": "function"}]}}),
            "tools",
        ),
        (
            json!({"body": {"messages": tea, "logit_bias": {"1": 5}}}),
            "logit_bias",
        ),
        (json!({"messages": [tea[0], called, tea[0]]}), "tool_calls"),
        (
            json!({"messages": [{"role": "user", "content": "Tea?", "images": ["AAAA"]}]}),
            "images",
        ),
        (
            json!({"messages": [{"role": "tool", "content": "Hot"}]}),
            "tool",
        ),
        (
            json!({"content": [{"type": "text", "text": "Tea?"}, {"type": "image_url"}]}),
            "image_url",
        ),
        (
            json!({"content": [{"type": "text", "text": "Tea?", "cache_control": {"type": "ephemeral"}}]}),
            "cache_control",
        ),
        (json!({"content": ["Tea?", "Milk?"]}), "content"),
        (
            json!({"prompt": "Tea?", "max_tokens": "many"}),
            "max_tokens",
        ),
        (json!({"prompts": ["Tea?"], "system": "Be brief"}), "system"),
    ] {
        let error = send(format!("\"Milk\"\n{record}"), "").await.unwrap_err();
        error.assert_contains("line 2");
        error.assert_contains(&format!("`{name}`"));
    }
    let (body, _) = send(
        json!({"text": "Tea?", "image": "cup.png"}),
        "--ignore-field image",
    )
    .await
    .unwrap();
    assert_eq!(body["messages"], tea);
}

#[tokio::test(start_paused = true)]
async fn whatever_else_is_left_out_is_named_in_the_result() {
    let records = json!([{"conversations": []}, {"conversations": [{"from": "gpt", "value": "Hi"}]}, {"prompt": "Tea?", "mood": "calm"}]);
    let (_, printed) = send(records, "").await.unwrap();
    printed.assert_contains("were not sent: mood.");
    printed.assert_contains("were left out: 2.");
}
