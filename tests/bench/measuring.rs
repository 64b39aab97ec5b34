//! What `bench` sends and what it makes of the replies, on virtual time.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use toktach::tools::Exit;

use crate::engines::{Script, Scripted, Simulated};
use crate::run::{
    assert_exit, bench, bench_error, bench_json, bench_text, csv_rows, rows, scratch, table,
    try_bench, unwrapped,
};
use crate::support::{AssertText, utf16};

fn median(row: &Value, figure: &str) -> f64 {
    row[figure]["median"].as_f64().unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_reference_stream_is_200_and_168_in_every_format() {
    let print = async |format| {
        let flags = format!("--output-tokens 256 --format {format}");
        bench(&flags, Scripted::reference()).await
    };

    let text = print("table").await.text;
    let speed = "1 | 1000 | 256 | 5 | 200 | 200..200 | 168 | 168";
    assert_eq!(rows(&text, "Speed"), [speed]);
    let requests = "1 | 1000 | 5 | 0 | 250 ms | 250 ms | 5.00 ms | 5.00 ms | 5.00 ms";
    assert_eq!(rows(&text, "Requests"), [requests]);

    let markdown = print("markdown").await.text;
    markdown
        .assert_contains("| samples | per request | spread p10..p90 | end to end | aggregate |");
    markdown.assert_contains("| 5 | 200 | 200..200 | 168 | 168 |");

    let csv = print("csv").await.text;
    let medians = [
        "output_tokens_per_second_median",
        "end_to_end_tokens_per_second_median",
    ];
    assert_eq!(csv_rows(&csv, &medians)[0], "200 | 167.868852");

    let json = print("json").await;
    let row = &json.json()["rows"][0];
    assert_eq!(median(row, "output_tokens_per_second"), 200.0);
    assert_eq!(median(row, "end_to_end_tokens_per_second"), 167.868852);
    assert_eq!(json.exit, Exit::Success);
}

#[tokio::test(start_paused = true)]
async fn every_format_says_what_a_speed_claim_must() {
    let facts = "--model llama-8b --engine vllm-0.35 --hardware H100 --precision FP8 --runs 1";
    for format in ["table", "json", "csv", "markdown"] {
        let text = bench_text(&format!("{facts} --format {format}"), Scripted::reference()).await;
        for said in [
            "TTFT excluded",
            "aggregate",
            "conc",
            "samples",
            "engine",
            "llama-8b",
            "vllm-0.35",
            "H100",
            "FP8",
        ] {
            text.assert_contains(said);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_api_gives_the_same_speed_side_by_side() {
    let apis = [
        ("/v1", "openai_chat"),
        ("/v1/completions", "openai_completions"),
        ("/v1/responses", "openai_responses"),
        ("/v1/messages", "anthropic_messages"),
        ("/api/chat", "ollama_chat"),
        ("/api/generate", "ollama_generate"),
    ];
    let urls = apis.map(|(route, _)| format!("--url engine.test:1{route} "));
    let text = bench_text(&(urls.concat() + "--runs 1"), Scripted::reference()).await;
    let speeds: Vec<_> = table(&text, "Speed")
        .iter()
        .map(|cells| (cells[0], cells[5]))
        .collect();
    assert_eq!(speeds, apis.map(|(_, api)| (api, "200")), "{text}");
}

#[tokio::test(start_paused = true)]
async fn ollamas_own_figures_stand_beside_the_measured() {
    let text = bench_text("--api ollama", Scripted::reference()).await;
    let row = "1 | 1000 | 200 | 250 | 5000 | 30.0 ms | 30.0 ms";
    assert_eq!(rows(&text, "As the engine"), [row]);
}

#[tokio::test(start_paused = true)]
async fn defaults_follow_common_practice_and_no_two_prompts_begin_alike() {
    let engine = Scripted::reference();
    bench("", engine.clone()).await;
    bench("", engine.clone()).await;
    let mut openings = BTreeSet::new();
    for request in engine.received() {
        let mut body = request.into_body();
        openings.insert(body["messages"].take()[0]["content"].as_str().unwrap()[..9].to_owned());
        let expected = json!({
            "model": "m", "messages": null, "stream": true, "temperature": 0, "max_tokens": 512,
            "stream_options": {"include_usage": true},
        });
        assert_eq!(body, expected);
    }
    assert_eq!(openings.len(), 2 * (1 + 5));
}

#[tokio::test(start_paused = true)]
async fn the_warm_up_is_not_measured() {
    let engine = Scripted::new(|n, request| match n {
        0 => Script::tokens(request, 256, 9000, 5),
        _ => Script::reference(request),
    });
    let row = &bench_json("", engine).await["rows"][0];
    assert_eq!(row["time_to_first_token_seconds"]["max"], 0.25);
}

#[tokio::test(start_paused = true)]
async fn own_prompts_and_fields_reach_the_engine() {
    let (_folder, path) = scratch("prompts.jsonl");
    let chat = r#"{"messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Tea?"}]}"#;
    fs::write(&path, utf16(&format!("\u{feff}{chat}\r\n\r\n\"Café\""))).unwrap();

    let engine = Scripted::reference();
    let extra = r#"{"temperature":null,"top_k":1}"#;
    let flags = format!(
        "--api anthropic --prompts {path} --verbatim --warmup 0 --runs 3 --extra-body {extra} --header X-Tenant:a --format json"
    );
    let printed = bench(&flags, engine.clone()).await;
    let received = engine.received();
    let first = json!({
        "model": "m", "stream": true, "max_tokens": 512, "top_k": 1, "system": "Be brief",
        "messages": [{"role": "user", "content": "Tea?"}],
    });
    assert_eq!([received[0].body(), received[2].body()], [&first, &first]);
    assert_eq!(received[1].body()["messages"][0]["content"], "Café");
    assert_eq!(received[1].headers()["x-tenant"], "a");
    printed.text.assert_lacks("Tea?");
}

#[tokio::test(start_paused = true)]
async fn a_sweep_shows_each_request_slowing_as_the_aggregate_rises() {
    let flags = "--concurrency 1,4,16 --runs 2 --output-tokens 128";
    let result = bench_json(flags, Simulated::start(1, 1.0)).await;
    let rows = result["rows"].as_array().unwrap();
    let succeeded: Vec<_> = rows.iter().map(|row| &row["ok"]).collect();
    assert_eq!(succeeded, [2, 8, 32]);
    let each = |row| median(row, "output_tokens_per_second");
    let aggregate = |row: &Value| row["aggregate_tokens_per_second"].as_f64();
    for [fewer, more] in rows.array_windows() {
        assert!(each(more) < each(fewer));
        assert!(aggregate(more) > aggregate(fewer));
    }
}

#[tokio::test(start_paused = true)]
async fn the_aggregate_is_all_output_over_the_time_it_took() {
    let result = bench_json("--concurrency 4 --runs 2", Scripted::reference()).await;
    assert_eq!(
        result["rows"][0]["aggregate_tokens_per_second"], 671.47541,
        "4 x 256 tokens in 1.525 s"
    );
}

#[tokio::test(start_paused = true)]
async fn the_tokenizer_basis_is_chosen_and_stated() {
    // Two words an event, which this engine counts as one token.
    let engine = Scripted::new(|_, request| {
        let mut script = Script::reference(request);
        for (_, text) in &mut script.writes {
            *text = text.replace(" tea", " green tea");
        }
        script
    });
    for (count, counted_by, speed) in [
        ("engine", "engine", 200.0),
        ("tokenizer", "o200k_base", 400.0),
    ] {
        let flags = format!("--count {count} --tokenizer o200k_base --runs 1 --format json");
        let row = &bench(&flags, engine.clone()).await.json()["rows"][0];
        assert_eq!(row["tokens_counted_by"], counted_by);
        assert_eq!(median(row, "output_tokens_per_second"), speed);
    }
}

#[tokio::test(start_paused = true)]
async fn failures_are_counted_and_not_averaged_in() {
    let engine = Scripted::new(|n, request| match n {
        1 => Script::error(429, "slow down"),
        2 => Script::error(500, "oops"),
        3 => {
            let mut cut = Script::tokens(request, 256, 9000, 50);
            cut.writes.truncate(100);
            cut
        }
        4 => Script::tokens(request, 256, 9000, 60_000),
        _ => Script::reference(request),
    });
    let printed = bench("--runs 6 --timeout 1m --format json", engine).await;
    let row = &printed.json()["rows"][0];
    assert_eq!(
        row["failed"],
        json!({"throttled": 1, "upstream_error": 1, "truncated": 2})
    );
    assert_eq!(row["ok"], json!(2));
    assert_eq!(row["time_to_first_token_seconds"]["max"], json!(0.25));
    assert_eq!(row["output_tokens_per_second"]["min"], 200.0);
    assert_eq!(printed.exit, Exit::Success);
}

#[tokio::test(start_paused = true)]
async fn a_refused_warm_up_ends_that_endpoint_alone() {
    let engine = Scripted::new(|_, request| match request.body()["model"].as_str() {
        Some("typo") => Script::error(404, "no such model"),
        _ => Script::reference(request),
    });
    let error = bench_error("--model typo", engine.clone()).await;
    error.assert_contains("/v1/chat/completions: 404 Not Found: no such model");
    assert_eq!(engine.received().len(), 1);

    let printed = bench("--model typo --model good", engine).await;
    assert_eq!(
        table(&printed.text, "Speed")[1][..6],
        ["good", "1", "1000", "256", "5", "200"]
    );
    assert_eq!(printed.exit, Exit::Error);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_the_server_quotes_is_hidden_however_it_was_given() {
    for flags in [
        "--header api-key:open/sesame",
        "--url engine.test:1?v=1&key=open/sesame",
        "--url engine.test:1?key=open%2Fsesame",
    ] {
        let body = r#"{"error": "open\/sesame is wrong for v1"}"#;
        let engine = Scripted::new(|_, _| Script::whole(401, "application/json", body));
        let error = bench_error(flags, engine).await;
        error.assert_contains("[key] is wrong for v1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_web_page_is_not_a_successful_reply() {
    let page = |_, _: &_| Script::whole(200, "text/html", "<html>Hello</html>");
    let error = bench_error("", Scripted::new(page)).await;
    error.assert_contains("no tokens came");
}

#[tokio::test(start_paused = true)]
async fn fields_that_a_server_refuses_by_name_give_way() {
    let engine = Scripted::new(|_, request| match request.body() {
        body if body.get("max_tokens").is_some() => {
            Script::error(400, "use 'max_completion_tokens'")
        }
        body if body.get("temperature").is_some() => Script::error(400, "'temperature' must be 1"),
        _ => Script::reference(request),
    });
    let text = unwrapped(&bench_text("", engine.clone()).await);
    text.assert_contains("refuses temperature 0, so its default applies");
    assert_eq!(
        engine.received().last().unwrap().body()["max_completion_tokens"],
        512
    );

    let stubborn = Scripted::new(|_, _| Script::error(400, "temperature"));
    let error = bench_error("", stubborn).await;
    assert!(error.ends_with("no request succeeded"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_interruption_keeps_what_had_finished() {
    // The warm-up and two runs take 4.575 s.
    let stop = tokio::time::sleep(Duration::from_secs(5));
    let printed = try_bench("--format json", Scripted::reference(), stop)
        .await
        .unwrap();
    let result = printed.json();
    assert_eq!(printed.exit, Exit::Interrupted);
    assert_eq!(result["interrupted"], true);
    let row = &result["rows"][0];
    assert_eq!((&row["ok"], &row["failed"]), (&json!(2), &json!({})));
    assert_eq!(median(row, "output_tokens_per_second"), 200.0);
}

#[tokio::test(start_paused = true)]
async fn a_workload_other_than_the_asked_one_is_noted() {
    let flags = "--prompt-tokens 10k --output-tokens 1k --runs 1";
    let text = unwrapped(&bench_text(flags, Scripted::reference()).await);
    text.assert_contains("far fewer prompt tokens");
    text.assert_contains("replies ended before");
}

#[tokio::test(start_paused = true)]
async fn wrong_flags_are_refused_before_anything_is_sent() {
    let engine = Scripted::reference();
    for (flags, cause) in [
        (
            "--url a --url b --url c --model x --model y",
            "--model is given 2 times for 3",
        ),
        ("--prompt-tokens 10,000", "without separators"),
        ("--prompts absent.txt", "absent.txt"),
        ("--prompts prompts.csv", ".csv files are not read"),
        ("--count tokenizer", "--tokenizer is none"),
        ("--header nonsense", "'Name: value'"),
        ("--threshold 5%", "--baseline"),
    ] {
        let error = bench_error(flags, engine.clone()).await;
        assert!(error.contains(cause), "{flags}: {error}");
    }
    assert!(engine.received().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_default_run_says_what_it_will_do_and_takes_about_two_minutes_however_slow_the_engine() {
    for (wait, gap, tokens, runs) in [
        (250, 5, 512, 5),
        (2000, 50, 256, 5),
        (3000, 300, 32, 5),
        (25_000, 300, 32, 3),
    ] {
        let engine = Scripted::new(move |_, request| {
            let limit = request.body()["max_tokens"].as_u64().unwrap();
            Script::tokens(request, limit, wait, gap)
        });
        let ((_folder, path), start) = (scratch("result.json"), tokio::time::Instant::now());
        let printed = bench(&format!("--format json --save {path}"), engine.clone()).await;
        assert!(
            start.elapsed() < Duration::from_secs(150),
            "{:?}",
            start.elapsed()
        );
        assert!(
            printed
                .err
                .starts_with("Sending 5 requests of up to 512 output tokens to m"),
            "{}",
            printed.err
        );
        assert_eq!(printed.err.contains("the engine is slow"), tokens < 512);
        assert_eq!(printed.err.contains("the run ended after"), runs < 5);
        let row = &printed.json()["rows"][0];
        assert_eq!(row["workload"]["output_tokens"], tokens);
        assert_eq!(row["ok"], runs);
        assert_eq!(row["requests"], runs);
        assert!((median(row, "output_tokens_per_second") * gap as f64 - 1000.0).abs() < 0.001);
        if runs == 5 {
            assert_exit(&format!("--baseline {path}"), engine.clone(), Exit::Success).await;
        }
        let asked = bench_json("--runs 5", engine).await;
        assert_eq!(asked["rows"][0]["output_tokens"]["median"], 512.0);
    }
}
