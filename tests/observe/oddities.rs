//! Streams as public bug reports and vendors' documents have them. Tokens come 20 ms apart.

use std::time::Duration;

use serde_json::{Value, json};
use toktach::observe::{CountSource, Ending, Outcome, Skip};

use crate::exchange::{Exchange, O200K, assert_near, delta, finish, rules, usage};
use crate::wire::{self, ANTHROPIC, CHAT, GEMINI, OLLAMA, RESPONSES, Wire, gemini_part, words};

/// The reply is whole, shows this many tokens and gaps, and ran at 50 tokens a second throughout.
#[track_caller]
fn assert_steady(exchange: &Exchange, tokens: u64, gaps: usize) {
    let observed = exchange.observe();
    let figures = &observed.figures;
    assert_eq!(figures.outcome, Outcome::Ok, "{}", exchange.path);
    assert_eq!(&figures.skips, &vec![], "{}", exchange.path);
    assert_eq!(observed.live_tokens(), tokens, "{}", exchange.path);
    assert_eq!(observed.gaps().len(), gaps, "{}", exchange.path);
    assert_near(figures.output_speed, 50.0);
    assert_near(figures.longest_gap.map(|gap| gap.as_secs_f64()), 0.02);
}

fn reasoning(text: &str) -> Value {
    delta(0, json!({"reasoning_content": text}))
}

fn call(name: &str, arguments: &str) -> Value {
    delta(
        0,
        json!({"tool_calls": [{"index": 0, "function": {"name": name, "arguments": arguments}}]}),
    )
}

/// An API, the events with which its server starts to run a tool, and those that end the run.
pub fn server_tools() -> Vec<(Wire, Vec<Value>, Vec<Value>)> {
    let item = |event: &str, kind| json!({"type": format!("response.output_item.{event}"), "item": {"type": kind}});
    let block = |block| json!({"type": "content_block_start", "content_block": block});
    let stop = json!({"type": "content_block_stop"});
    let lmstudio = Wire {
        path: "/api/v1/chat",
        key: "content",
        text: |text| json!({"type": "message.delta", "content": text}),
        end: |_, count| {
            vec![
                json!({"type": "chat.end", "result": {"stats": {"input_tokens": 9, "total_output_tokens": count}}}),
            ]
        },
    };
    let items = [
        "web_search_call",
        "file_search_call",
        "image_generation_call",
        "mcp_list_tools",
    ];
    let items = items.map(|kind| {
        (
            RESPONSES,
            vec![item("added", kind)],
            vec![item("done", kind)],
        )
    });
    let others = [
        (
            RESPONSES,
            vec![json!({"type": "response.code_interpreter_call.interpreting"})],
            vec![],
        ),
        (
            RESPONSES,
            vec![json!({"type": "response.mcp_call_arguments.done", "arguments": "{}"})],
            vec![],
        ),
        (
            ANTHROPIC,
            vec![
                block(json!({"type": "server_tool_use", "input": {}})),
                stop.clone(),
            ],
            vec![
                block(json!({"type": "web_search_tool_result", "content": [{"title": "A page"}]})),
                stop,
                block(json!({"type": "text", "text": ""})),
            ],
        ),
        (
            ANTHROPIC,
            vec![block(json!({"type": "compaction"}))],
            vec![
                json!({"type": "content_block_delta", "delta": {"type": "compaction_delta", "content": "So far"}}),
                block(json!({"type": "text"})),
            ],
        ),
        (
            GEMINI,
            vec![gemini_part(json!({"executableCode": {}}))],
            vec![gemini_part(
                json!({"codeExecutionResult": {"output": "4 2"}}),
            )],
        ),
        (
            CHAT,
            vec![delta(
                0,
                json!({"executed_tools": [{"type": "search", "arguments": "{}"}]}),
            )],
            vec![],
        ),
        (
            CHAT,
            vec![finish(0, "tool_calls")],
            vec![delta(0, json!({"role": "tool", "content": "It is warm."}))],
        ),
        (
            lmstudio,
            vec![json!({"type": "tool_call.start", "tool": "search"})],
            vec![json!({"type": "tool_call.success", "output": "It is warm."})],
        ),
    ];
    items.into_iter().chain(others).collect()
}

#[test]
fn time_in_which_the_server_runs_a_tool_is_no_gap_speed_or_stall() {
    for (wire, start, end) in server_tools() {
        // With and without the tokens of the call in the count.
        for count in [80, 95] {
            let started = wire.sent(40).then_all(start.clone());
            let ended = started.read(2380.0, ": ping\n\n").then_all(end.clone());
            let exchange = wire.close(ended.paced(wire.tokens(40)), count);
            assert_steady(&exchange, 80, 78);
            assert_eq!(
                exchange.observe().untimed_at.first(),
                Some(&880.0),
                "{start:?}"
            );
        }
    }
}

#[test]
fn a_call_to_a_server_tool_is_output_and_its_run_is_not_decoding() {
    let start = json!({"type": "content_block_start", "index": 1, "content_block": {"type": "server_tool_use", "name": "search"}});
    let input = json!({"type": "content_block_delta", "index": 1, "delta": {"partial_json": "{}"}});
    let text =
        json!({"type": "content_block_start", "index": 2, "content_block": {"type": "text"}});
    let called = ANTHROPIC.sent(40).after(200.0, start).after(20.0, input);
    let exchange = called.after(1500.0, text).paced(ANTHROPIC.tokens(40));
    assert_steady(&ANTHROPIC.close(exchange, 100), 82, 78);
}

#[test]
fn a_tools_name_counts_once_however_often_it_is_sent() {
    let name = "get_current_weather_report";
    let exchange = CHAT
        .start()
        .paced(words(30).map(|word| call(name, &word)))
        .finish("tool_calls", Value::Null);
    assert_steady(&exchange, 34, 29);
    assert_eq!(exchange.figures().output.unwrap().tokens, 34);

    let legacy = words(30).map(|word| {
        delta(
            0,
            json!({"function_call": {"name": name, "arguments": word}}),
        )
    });
    assert_steady(
        &CHAT
            .start()
            .paced(legacy)
            .finish("function_call", Value::Null),
        34,
        29,
    );
}

#[test]
fn a_whole_call_counts_unless_it_repeats_the_fragments_before_it() {
    let count = |calls: &[Value]| {
        let exchange = CHAT
            .start()
            .paced(calls.to_vec())
            .finish("tool_calls", Value::Null);
        exchange.figures().output.unwrap().tokens
    };
    let (oslo, lima) = (r#"{"city":"Oslo"}"#, r#"{"city":"Lima"}"#);
    let fragments = [
        call("get", ""),
        call("", &oslo[..8]),
        call("", &oslo[8..]),
        call("get", oslo),
    ];
    assert_eq!(count(&fragments), 1 + O200K.count(oslo));
    assert_eq!(
        count(&[call("get", oslo), call("get", lima)]),
        O200K.count("getget") + O200K.count(&[oslo, lima].concat())
    );
}

#[test]
fn a_message_after_the_deltas_is_not_new_output() {
    let all: String = words(30).collect();
    for choice in [
        json!({"index": 0, "message": {"content": all.trim()}}),
        json!({"index": 0, "delta": {}, "message": {"content": all}}),
        json!({"index": 0, "text": all}),
    ] {
        let exchange = CHAT.sent(30).after(20.0, json!({"choices": [choice]}));
        let exchange = exchange.finish("stop", Value::Null);
        assert_steady(&exchange, 30, 29);
        assert_eq!(exchange.figures().output.unwrap().tokens, 30);
    }
    let as_messages =
        words(30).map(|word| json!({"choices": [{"delta": {}, "message": {"content": word}}]}));
    assert_steady(
        &CHAT.start().paced(as_messages).finish("stop", Value::Null),
        30,
        29,
    );
}

#[test]
fn text_that_is_sent_again_counts_once_in_every_api() {
    for wire in wire::ALL {
        let so_far = |count| (wire.text)(&words(count).collect::<String>());
        let again_at_the_end = wire.sent(30).after(20.0, so_far(30));
        let always_everything = wire.start().paced((1..=30).map(so_far));
        for exchange in [again_at_the_end, always_everything] {
            let mut exchange = wire.close(exchange, 30);
            assert_steady(&exchange, 30, 29);
            exchange.rules = rules(CountSource::Tokenizer);
            assert_eq!(exchange.figures().output.unwrap().tokens, 30);
        }
    }
}

#[test]
fn a_word_that_begins_with_the_one_before_it_adds_no_tokens() {
    for first in [
        &[" the", " there"][..],
        &[" the", " theoretical"],
        &[" a", " an", " and"],
    ] {
        let text = first.iter().map(|word| word.to_string()).chain(words(30));
        let exchange = CHAT.start().paced(text.map(|word| (CHAT.text)(&word)));
        let tokens = first.len() + 30;
        assert_steady(
            &CHAT.close(exchange, tokens as u64),
            tokens as u64,
            tokens - 1,
        );
    }
}

#[test]
fn a_model_that_repeats_itself_loses_no_tokens() {
    for fragments in [
        &["\n", "\n", "\n\n", "Hello"][..],
        &[
            " tea",
            " tea tea tea tea",
            " tea tea tea tea",
            " tea tea tea tea",
        ],
        &[" tea", " tea", " tea tea", " tea tea tea tea"],
        &[" go", " go home", " now"],
    ] {
        let events = fragments.iter().map(|text| (CHAT.text)(text));
        let figures = CHAT
            .start()
            .paced(events)
            .finish("stop", Value::Null)
            .figures();
        assert_eq!(
            figures.output.unwrap().tokens,
            O200K.count(&fragments.concat()),
            "{fragments:?}"
        );
    }
}

#[test]
fn sound_and_images_among_the_text_are_not_tokens() {
    let base64 = "UklGRiQ+/w".repeat(2400);
    let mut sound = (CHAT.text)(&base64);
    sound["modality"] = json!("audio");
    let image = format!("![image](data:image/png;base64,{base64})");
    let media = [
        (CHAT, sound),
        (CHAT, delta(0, json!({"audio": {"data": base64}}))),
        (
            CHAT,
            delta(0, json!({"images": [{"image_url": {"url": image}}]})),
        ),
        (
            RESPONSES,
            json!({"type": "response.audio.delta", "delta": base64}),
        ),
        (
            GEMINI,
            gemini_part(json!({"inlineData": {"mimeType": "audio/pcm", "data": base64}})),
        ),
    ];
    let as_text = wire::ALL.map(|wire| {
        let event = (wire.text)(&image);
        (wire, event)
    });
    for (wire, event) in media.into_iter().chain(as_text) {
        let exchange = wire.sent(30).paced(vec![event; 4]);
        assert_steady(&wire.close(exchange, 30), 30, 29);
    }
}

#[test]
fn a_proxys_loading_notice_is_not_timed() {
    let after = |notice: &[&str], event: fn(&str) -> Value| {
        let waited = notice.iter().fold(CHAT.start(), |exchange, line| {
            exchange.after(200.0, event(line))
        });
        let counts = json!({"prompt_tokens": 9, "completion_tokens": 40, "prompt_tokens_details": {"cached_tokens": 0}});
        waited.paced(CHAT.tokens(40)).finish("length", counts)
    };
    let llama_swap = [
        "━━━━━\n",
        "llama-swap loading model: m\n",
        ".",
        ".",
        "\nDone! (1.40s)\n",
        "━━━━━\n",
        " \n",
    ];
    let known = after(&llama_swap, reasoning);
    assert_steady(&known, 40, 39);
    assert_eq!(known.observe().first_output_at, Some(1500.0));

    // Any other shows only in the count.
    let other = ["Loading the model", ".", ".", ".", ".", ".", " Ready.\n"];
    let figures = after(&other, reasoning).figures();
    assert_near(figures.output_speed, 50.0);
    assert_eq!(figures.prompt_speed, None);
    let figures = after(&other, CHAT.text).figures();
    assert_eq!(figures.output_speed, None);
    assert_eq!(figures.prompt_speed, None);
    assert_eq!(figures.skips, vec![Skip::ExtraText]);
}

#[test]
fn output_under_another_name_is_output() {
    let typed = |kind: &str| json!({"type": format!("response.{kind}.delta"), "delta": " ls"});
    let partial = |value| {
        gemini_part(json!({"functionCall": {"partialArgs": [value], "willContinue": true}}))
    };
    for (wire, event) in [
        (
            CHAT,
            delta(
                0,
                json!({"reasoning_text": " hm", "reasoning_opaque": "abc"}),
            ),
        ),
        (CHAT, delta(0, json!({"thinking": " hm"}))),
        (RESPONSES, typed("shell_call_command")),
        (RESPONSES, typed("apply_patch_call_operation_diff")),
        (RESPONSES, typed("text")),
        (
            GEMINI,
            partial(json!({"jsonPath": "$.city", "stringValue": " Oslo"})),
        ),
        (
            GEMINI,
            partial(json!({"jsonPath": "$.days", "numberValue": 3})),
        ),
    ] {
        let observed = wire
            .close(
                wire.start().paced([event.clone()]).paced(wire.tokens(20)),
                21,
            )
            .observe();
        assert_eq!(observed.first_output_at, Some(100.0), "{event}");
        assert_eq!(observed.live_tokens(), 21, "{event}");
        assert_eq!(observed.figures.skips, [], "{event}");
    }
}

#[test]
fn arguments_that_come_only_with_the_finished_item_are_counted() {
    let item = |event: &str, arguments| json!({"type": format!("response.output_item.{event}"), "item": {"type": "function_call", "name": "get", "arguments": arguments}});
    let streamed = json!({"type": "response.function_call_arguments.delta", "delta": "{}"});
    for events in [
        vec![item("added", ""), item("done", "{}")],
        vec![item("added", ""), streamed, item("done", "{}")],
    ] {
        assert_eq!(RESPONSES.start().paced(events).observe().live_tokens(), 2);
    }
}

#[test]
fn text_in_a_field_that_no_dialect_reads_is_counted_and_named() {
    for wire in wire::ALL {
        for name in ["inner_thoughts", "zq"] {
            let unknown = wire.tokens(20).map(|event| {
                let renamed = event
                    .to_string()
                    .replace(&format!("\"{}\":\"", wire.key), &format!("\"{name}\":\""));
                serde_json::from_str::<Value>(&renamed).unwrap()
            });
            let unknown: Vec<_> = unknown.collect();
            let known: Vec<_> = wire.tokens(20).collect();
            for (events, first_token) in [
                (unknown.clone(), None),
                ([&unknown[..], &known].concat(), None),
                ([&known[..], &unknown].concat(), Some(100.0)),
            ] {
                let observed = wire.close(wire.start().paced(events), 40).observe();
                let figures = &observed.figures;
                assert_eq!(
                    (
                        observed.unknown_field.as_deref(),
                        observed.first_output_at,
                        figures.output_speed,
                        &figures.skips[..]
                    ),
                    (Some(name), first_token, None, &[Skip::UnknownField][..]),
                    "{}",
                    wire.path
                );
                assert_eq!(figures.outcome, Outcome::Ok);
                assert_eq!(figures.output.unwrap().tokens, 40);
            }
        }
    }
    let new_event = json!({"type": "response.plan.delta", "delta": " first"});
    assert_eq!(
        RESPONSES
            .close(RESPONSES.start().paced([new_event]), 1)
            .figures()
            .skips,
        [Skip::UnknownField]
    );
}

#[test]
fn fields_that_are_not_output_cost_no_figure() {
    let sources = json!({"context": {"citations": [{"content": "A page of text."}]}});
    for (before, fixture) in [
        (
            delta(0, json!({"role": "assistant", "channel": "analysis"})),
            "region",
        ),
        (delta(0, sources), "region"),
        (
            delta(
                0,
                json!({"extra_content": {"google": {"thought_signature": "a b"}}}),
            ),
            "region",
        ),
        (json!({"heartbeat": "2026-03-01T12:00:00Z"}), "region"),
        (
            json!({"choices": [{"content_filter_results": {"hate": {"severity": "very low"}}}]}),
            "served_by",
        ),
    ] {
        let events = vec![before; 6]
            .into_iter()
            .chain(CHAT.tokens(20))
            .map(|mut event| {
                event[fixture] = json!("West Europe");
                event
            });
        assert_steady(&CHAT.close(CHAT.start().paced(events), 20), 20, 19);
    }
}

#[test]
fn counts_under_another_name_are_the_engines() {
    let chat = |usage| CHAT.sent(20).finish("length", usage);
    let chat_names = json!({"prompt_tokens": 700, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 600}});
    let end = |wire: Wire, event| wire.sent(20).then(event);
    for (exchange, cached) in [
        (
            chat(json!({"input_tokens": 700, "output_tokens": 20})),
            None,
        ),
        (
            chat(json!({"promptTokens": 700, "completionTokens": 20})),
            None,
        ),
        (
            chat(
                json!({"prompt_tokens": 700, "completion_tokens": 20, "input_tokens": 0, "output_tokens": 0}),
            ),
            None,
        ),
        (
            chat(json!({"input_tokens": 100, "cache_read_input_tokens": 600, "output_tokens": 20})),
            Some(600),
        ),
        (
            chat(
                json!({"prompt_tokens": 700, "cache_read_input_tokens": 600, "completion_tokens": 20}),
            ),
            Some(600),
        ),
        (
            chat(json!({"prompt_tokens": 700, "num_cached_tokens": 600, "completion_tokens": 20})),
            Some(600),
        ),
        (
            end(
                RESPONSES,
                json!({"type": "response.completed", "response": {"usage": chat_names}}),
            ),
            Some(600),
        ),
        (
            end(
                ANTHROPIC,
                json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": chat_names}),
            ),
            Some(600),
        ),
        (
            end(
                GEMINI,
                json!({"candidates": [{"finish_reason": "STOP"}], "usage_metadata": {"prompt_token_count": 700, "candidates_token_count": 20}}),
            ),
            None,
        ),
    ] {
        let figures = exchange.figures();
        let counts = [figures.input, figures.output]
            .map(|count| count.map(|count| (count.tokens, count.source)));
        assert_eq!(
            counts,
            [700, 20].map(|tokens| Some((tokens, CountSource::Engine))),
            "{figures:?}"
        );
        assert_eq!(figures.cached_input_tokens, cached);
    }
}

#[test]
fn ollamas_cached_tokens_are_not_in_its_prompt_speed() {
    let end = json!({"done": true, "prompt_eval_count": 2000, "prompt_eval_cached_count": 1950, "prompt_eval_duration": 1e8, "eval_count": 20});
    let figures = OLLAMA.sent(20).then(end).figures();
    assert_eq!(figures.cached_input_tokens, Some(1950));
    assert_near(figures.engine.prompt_speed, 500.0);
    assert_near(figures.prompt_speed, 500.0);
}

#[test]
fn a_finish_reason_that_more_output_follows_is_not_the_end() {
    let with = |key: &str, reason: &str, list: &str, mut event: Value| {
        event[list][0][key] = json!(reason);
        event
    };
    for reason in ["stop", "null"] {
        let thoughts =
            words(20).map(|word| with("finish_reason", reason, "choices", reasoning(&word)));
        let exchange = CHAT
            .start()
            .paced(thoughts)
            .paced(CHAT.tokens(20))
            .finish("stop", usage(41));
        assert_steady(&exchange, 40, 39);
        assert_eq!(exchange.observe().timing_ended_at, Some(880.0));
    }
    let every_chunk = GEMINI
        .tokens(40)
        .map(|event| with("finishReason", "STOP", "candidates", event));
    assert_steady(&GEMINI.start().paced(every_chunk), 40, 39);

    let thoughts = words(20).map(|word| with("finish_reason", "stop", "choices", reasoning(&word)));
    let unfinished = CHAT.start().paced(thoughts).paced(CHAT.tokens(20));
    assert_eq!(unfinished.figures().outcome, Outcome::Truncated);
    let left = unfinished.ending(Ending::ClientLeft);
    assert_eq!(left.figures().outcome, Outcome::ClientAbort);
}

#[test]
fn a_finish_reason_that_names_a_failure_is_one_in_every_api() {
    for wire in wire::ALL {
        for (reason, outcome) in [
            ("network_error", Outcome::UpstreamError),
            ("network-error", Outcome::UpstreamError),
            ("error_finish", Outcome::UpstreamError),
            ("TIMEOUT", Outcome::UpstreamError),
            ("content_filter", Outcome::Ok),
        ] {
            let exchange = wire.sent(20).paced((wire.end)(reason, 20));
            let figures = exchange.read(900.0, "data: [DONE]\n\n").figures();
            assert_eq!(figures.outcome, outcome, "{} {reason}", wire.path);
        }
    }
}

#[test]
fn responses_may_end_as_the_realtime_api_does() {
    for (kind, status, outcome) in [
        ("response.done", "completed", Outcome::Ok),
        ("response.done", "failed", Outcome::UpstreamError),
        ("response.cancelled", "cancelled", Outcome::UpstreamError),
    ] {
        let end = json!({"type": kind, "response": {"status": status, "usage": {"input_tokens": 9, "output_tokens": 21}}});
        let figures = RESPONSES.sent(20).then(end).figures();
        assert_eq!(figures.outcome, outcome);
        assert_eq!(figures.output.unwrap().tokens, 21);
    }
}

#[test]
fn a_clients_error_inside_a_stream_is_rejected() {
    let (rejected, throttled, failed) = (
        Outcome::Rejected,
        Outcome::Throttled,
        Outcome::UpstreamError,
    );
    for (path, event, outcome) in [
        (
            CHAT.path,
            json!({"error": {"type": "BadRequestError", "code": 400}}),
            rejected,
        ),
        (
            CHAT.path,
            json!({"error": {"type": "invalid_request_error"}}),
            rejected,
        ),
        (
            CHAT.path,
            json!({"object": "error", "code": "422"}),
            rejected,
        ),
        (
            CHAT.path,
            json!({"choices": [{"error": {"code": 429}}]}),
            throttled,
        ),
        (
            CHAT.path,
            json!({"error": {"type": "invalid_request_error", "code": 500}}),
            failed,
        ),
        (
            CHAT.path,
            json!({"error": {"message": "invalid_request", "code": 1234}}),
            failed,
        ),
        (
            ANTHROPIC.path,
            json!({"type": "error", "error": {"type": "invalid_request_error"}}),
            rejected,
        ),
        (
            RESPONSES.path,
            json!({"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}),
            rejected,
        ),
        (
            RESPONSES.path,
            json!({"type": "error", "error": {"code": "rate_limit_exceeded"}}),
            throttled,
        ),
        (
            GEMINI.path,
            json!({"error": {"status": "INVALID_ARGUMENT"}}),
            rejected,
        ),
        (
            "/generate_stream",
            json!({"error": "too long", "error_type": "validation"}),
            rejected,
        ),
        (
            "/generate",
            json!({"text": "", "meta_info": {"finish_reason": {"type": "abort", "status_code": 400}}}),
            rejected,
        ),
    ] {
        let figures = Exchange::stream(path)
            .event(5.0, event.clone())
            .read(5.0, "data: [DONE]\n\n")
            .figures();
        assert_eq!(figures.outcome, outcome, "{event}");
        assert_eq!(figures.output, None, "{event}");
        assert_eq!(figures.skips, vec![], "{event}");
        assert_eq!(figures.input.is_some(), outcome == failed, "{event}");
    }
    let crash = json!({"error": {"message": "the engine is dead", "code": 400}});
    assert_eq!(CHAT.sent(3).then(crash).figures().outcome, failed);
}

#[test]
fn an_index_that_rises_with_each_event_is_one_choice() {
    for first in [0, 1] {
        let chat = words(200)
            .enumerate()
            .map(|(n, word)| delta(first + n, json!({"content": word})));
        let chat = CHAT.start().paced(chat).then(finish(first + 200, "length"));
        let gemini = words(200).enumerate().map(|(n, word)| json!({"candidates": [{"index": first + n, "content": {"parts": [{"text": word}]}}]}));
        for exchange in [chat, GEMINI.close(GEMINI.start().paced(gemini), 200)] {
            // The second event still passes for a second choice.
            assert_steady(&exchange, 200, 198);
            let figures = exchange.figures();
            assert_eq!(figures.request.choices, 1);
            assert_eq!(figures.output.unwrap().tokens, 200);
        }
    }
}

#[test]
fn choices_are_what_the_reply_shows() {
    let asking_for = |choices: u32| {
        Exchange::new(
            CHAT.path,
            json!({"stream": true, "n": choices}),
            "text/event-stream",
        )
    };
    let ignored = asking_for(8)
        .paced(CHAT.tokens(40))
        .finish("length", usage(40));
    assert_steady(&ignored, 40, 39);
    assert_eq!(ignored.figures().request.choices, 1);

    let in_steps = |exchange, indices: &[usize], spacing| {
        let steps = words(20).flat_map(|word| {
            indices
                .iter()
                .enumerate()
                .map(move |(n, &index)| (n, delta(index, json!({"content": word}))))
        });
        let exchange = steps.fold(exchange, |exchange: Exchange, (n, event)| {
            exchange.after(if n == 0 { 20.0 } else { spacing }, event)
        });
        let ends = indices.iter().map(|&index| finish(index, "length"));
        exchange.then_all(ends).figures()
    };
    let unasked = in_steps(asking_for(1), &[0, 1, 2, 3], 0.0);
    assert_eq!(unasked.request.choices, 4);
    assert_near(unasked.output_speed, 50.0);
    // Neither of these can be told apart in time, and each would read too fast.
    for figures in [
        in_steps(asking_for(1), &[0, 1, 2, 3], 2.0),
        in_steps(asking_for(2), &[0, 0], 0.0),
    ] {
        assert_eq!(figures.output_speed, None);
        assert_eq!(figures.skips, vec![Skip::Unreadable]);
    }
}

#[test]
fn a_reply_ends_at_its_terminator_though_its_body_stays_open() {
    let stop = json!({"type": "message_stop"});
    for exchange in [
        CHAT.sent(20).finish("length", usage(20)),
        ANTHROPIC.close(ANTHROPIC.sent(20), 20).then(stop),
        OLLAMA.close(OLLAMA.sent(20), 20),
    ] {
        let observed = exchange.read(1580.0, "\n").observe();
        assert_eq!(
            [observed.figures.duration, observed.ended],
            [Duration::from_millis(480); 2]
        );
    }
}

#[test]
fn hidden_tokens_never_raise_the_speed_of_several_tokens_an_event() {
    let events = |exchange: Exchange, wire: &Wire| {
        (0..20).fold(exchange, |exchange, _| {
            exchange.after(80.0, (wire.text)(" one two three four"))
        })
    };
    let check = |exchange: Exchange, count| {
        let figures = exchange.figures();
        match count {
            ..=83 => assert_near(figures.output_speed, 50.0),
            _ => assert_eq!(
                (figures.output_speed, figures.skips),
                (None, vec![Skip::HiddenTokens]),
                "{count}"
            ),
        }
    };
    for count in [80, 83, 88, 100, 128] {
        for wire in [CHAT, RESPONSES, GEMINI] {
            check(wire.close(events(wire.start(), &wire), count), count);
        }
        for admitted in [0, 5] {
            let usage = json!({"prompt_tokens": 9, "completion_tokens": count + admitted, "completion_tokens_details": {"reasoning_tokens": admitted}});
            check(events(CHAT.start(), &CHAT).finish("length", usage), count);
        }
    }
}

#[test]
fn an_engine_that_shows_everything_is_believed_unless_asked_to_hide_its_reasoning() {
    for (include_reasoning, speed) in [(true, Some(62.5)), (false, None)] {
        let request = json!({"stream": true, "include_reasoning": include_reasoning});
        let start = Exchange::new(CHAT.path, request, "text/event-stream");
        let text = (0..20).fold(start, |exchange, _| {
            exchange.after(80.0, (CHAT.text)(" one two three four"))
        });
        let end =
            json!({"choices": [{"delta": {}, "finish_reason": "length", "stop_reason": null}]});
        let figures = text
            .then(end)
            .then(json!({"choices": [], "usage": usage(100)}))
            .figures();
        assert_eq!(
            figures
                .output_speed
                .map(|speed| (speed * 10.0).round() / 10.0),
            speed
        );
    }
}

#[test]
fn text_that_is_flushed_at_the_end_does_not_raise_the_speed() {
    for wire in wire::ALL {
        let flush = (wire.text)(" one two three four five six");
        let exchange = wire.sent(30).paced([flush]);
        assert_steady(&wire.close(exchange, 36), 36, 30);
    }
}
