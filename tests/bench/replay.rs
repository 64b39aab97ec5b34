//! `bench --replay`, on virtual time. The traces are invented, in the published formats.

use std::future;

use serde_json::json;
use toktach::tokenize::{Source, Vocabulary};

use crate::engines::{Script, Scripted};
use crate::report::lines;
use crate::run::{scratch, try_bench, unwrapped};
use crate::support::AssertText;

const AZURE: &str = "TIMESTAMP,ContextTokens,GeneratedTokens\r
2023-11-16 18:15:46.6805900,374,44\r
2023-11-16 18:15:50.6805900,2000,109\r
2023-11-16 18:15:51.6805900,90,0\r
";

#[derive(Debug)]
struct Played {
    times: Vec<f64>,
    prompts: Vec<String>,
    limits: Vec<u64>,
    printed: String,
}

async fn replay(trace: impl AsRef<[u8]>, flags: &str) -> Result<Played, String> {
    let (_folder, path) = scratch("trace");
    std::fs::write(&path, trace).unwrap();
    let engine = Scripted::new(|_, request| Script::tokens(request, 2, 20_000, 5));
    let flags = format!("--replay {path} --warmup 0 {flags}");
    let printed = try_bench(&flags, engine.clone(), future::pending()).await;
    let bodies: Vec<_> = engine
        .received()
        .into_iter()
        .map(|request| request.into_body())
        .collect();
    assert!(printed.is_ok() || bodies.is_empty());
    Ok(Played {
        printed: unwrapped(&printed?.text),
        times: engine.times(),
        prompts: bodies
            .iter()
            .map(|body| body["messages"][0]["content"].as_str().unwrap().into())
            .collect(),
        limits: bodies
            .iter()
            .map(|body| body["max_tokens"].as_u64().unwrap())
            .collect(),
    })
}

/// Whether two prompts have about this many tokens in common at their start.
fn share(a: &str, b: &str, tokens: u64) -> bool {
    let common = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    (tokens..tokens + 8).contains(&count(&a[..common]))
}

fn count(text: &str) -> u64 {
    Vocabulary::load(&Source::O200kBase, None)
        .unwrap()
        .count(text)
}

#[tokio::test(start_paused = true)]
async fn an_azure_trace_keeps_its_times_and_sizes_at_any_speed() {
    let later_edition = AZURE.replace("5900,", "590+00:00,");
    let in_seconds = "sep=;\nMonday\nSeconds;Input tokens;Output tokens\n\n10,5;3.74E+02;44\n15,5;90;0\n14,5;\"2000\";109\n;;";
    let compressed = zstd::encode_all(AZURE.as_bytes(), 1).unwrap();
    for trace in [
        AZURE.as_bytes(),
        later_edition.as_bytes(),
        in_seconds.as_bytes(),
        &compressed,
    ] {
        let played = replay(trace, "").await.unwrap();
        assert_eq!(played.times, vec![0.0, 4.0, 5.0]);
        assert_eq!(played.limits, vec![44, 109, 1]);
        for (prompt, tokens) in played.prompts.iter().zip([374, 2000, 90]) {
            assert!(count(prompt).abs_diff(tokens) <= 2);
        }
        assert!(share(&played.prompts[0], &played.prompts[1], 0));
    }
    for (flags, times) in [
        ("--speed 4x", &[0.0, 1.0, 1.25][..]),
        ("--speed 0.5 --duration 9s", &[0.0, 8.0]),
        ("--since 2023-11-16T18:15:50Z", &[0.0, 1.0]),
    ] {
        assert_eq!(replay(AZURE, flags).await.unwrap().times, times, "{flags}");
    }
}

#[tokio::test(start_paused = true)]
async fn mooncakes_equal_ids_are_a_shared_prefix_within_a_run_alone() {
    let trace = [(0, [0, 1, 2]), (1500, [0, 1, 3]), (2000, [0, 4, 5]), (3000, [6, 7, 8])].map(|(timestamp, ids)| {
        format!("{}\n", json!({"timestamp": timestamp, "input_length": 1400, "output_length": 30, "hash_ids": ids}))
    });
    let Played { times, prompts, .. } = replay(trace.concat(), "--speed 1,2").await.unwrap();
    assert_eq!(times[..4], [0.0, 1.5, 2.0, 3.0]);
    for (other, tokens) in [(1, 1024), (2, 512), (3, 0), (4, 0)] {
        assert!(share(&prompts[0], &prompts[other], tokens), "{other}");
    }
}

#[tokio::test(start_paused = true)]
async fn our_own_log_is_played_in_the_order_in_which_its_requests_began() {
    let requests = [
        json!({"time": "2026-03-01T12:00:05Z", "duration_seconds": 2.0, "cached_input_tokens": 700, "output_tokens": 20}),
        json!({"time": "2026-03-01T12:00:06Z", "outcome": "rejected"}),
        json!({"time": "2026-03-01T12:00:07Z", "duration_seconds": 0.0, "outcome": "throttled", "input_tokens": null, "output_tokens": null, "cached_input_tokens": null}),
        json!({"time": "2026-03-01T12:00:09Z", "duration_seconds": 9.0, "cached_input_tokens": 600, "output_tokens": 90}),
    ];
    let log = lines(4, |n| requests[n].clone()) + "{\"format\":\"tokt";
    let played = replay(log, "--output-tokens 64").await.unwrap();
    assert_eq!(played.times, vec![0.0, 3.0, 7.0]);
    assert_eq!(played.limits, vec![90, 20, 64]);
    assert!(
        share(&played.prompts[0], &played.prompts[1], 600)
            && count(&played.prompts[2]).abs_diff(900) <= 2
    );
    played.printed.assert_contains("are left out: 1.");
    played.printed.assert_contains("line 5: torn");
}

#[tokio::test(start_paused = true)]
async fn with_a_rate_a_trace_gives_only_its_sizes() {
    let played = replay(AZURE, "--rate 2 --duration 2s --arrivals even")
        .await
        .unwrap();
    assert_eq!(played.times, vec![0.0, 0.5, 1.0, 1.5]);
    assert_eq!(played.limits, vec![44, 109, 1, 44]);
}

#[tokio::test(start_paused = true)]
async fn a_malformed_line_is_named_before_anything_is_sent() {
    let mooncake = |fields| {
        format!(
            "{{\"timestamp\": 0, \"input_length\": 9, \"output_length\": 9}}\n{{\"input_length\": {fields}"
        )
    };
    let backwards: String = (0..50_100)
        .rev()
        .map(|second| format!("{second},1,1\n"))
        .collect();
    for (trace, said) in [
        (AZURE.replace("2000", "2,000"), "line 3: it has 4 columns"),
        (
            AZURE.replace("2000", "2.000"),
            "line 3: the prompt's length",
        ),
        (AZURE.replace(",109", ""), "line 3: the output's length"),
        (
            AZURE.replace("2023-11-16 18:15:51", "15:51"),
            "line 4: its time",
        ),
        (AZURE.replace("TIMESTAMP", "When"), "line 1: expected"),
        (mooncake("9"), "line 2: it is not valid JSON"),
        (mooncake("9e9, \"timestamp\": 0}"), "line 2: `input_length`"),
        (mooncake("9, \"timestamp\": -1}"), "line 2: `timestamp`"),
        (
            mooncake("9, \"timestamp\": 1e18, \"output_length\": 9}"),
            "over a year",
        ),
        (
            format!("seconds,input_tokens,output_tokens\n{backwards}"),
            "out of order",
        ),
        (String::new(), "holds no request"),
    ] {
        let error = replay(trace, "").await.unwrap_err();
        error.assert_contains(said);
    }
}
