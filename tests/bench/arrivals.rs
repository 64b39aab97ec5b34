//! `bench --rate`, `--duration` and `--find-rate`, on virtual time.

use std::time::Duration;

use serde_json::{Value, json};
use toktach::tools::Exit;

use crate::engines::{Script, Scripted};
use crate::run::{
    assert_exit, bench, bench_error, bench_json, bench_text, csv_rows, scratch, table, unwrapped,
};
use crate::support::AssertText;

const SMALL: &str = "--warmup 0 --prompt-tokens 20 --output-tokens 31";

async fn run(flags: &str, engine: Scripted) -> Value {
    bench_json(&format!("{SMALL} {flags}"), engine).await
}

/// Each reply is 31 tokens at 100 tok/s.
fn waiting(milliseconds: fn(usize) -> u64) -> Scripted {
    Scripted::new(move |n, request| Script::tokens(request, 31, milliseconds(n), 10))
}

#[tokio::test(start_paused = true)]
async fn arrivals_do_not_wait_for_replies() {
    let engine = waiting(|_| 30_000);
    let flags = "--rate 120/min --duration 3s --arrivals even";
    run(flags, engine.clone()).await;
    assert_eq!(engine.times(), [0.0, 0.5, 1.0, 1.5, 2.0, 2.5]);
}

#[tokio::test(start_paused = true)]
async fn poisson_arrivals_have_exponential_gaps_and_follow_the_seed() {
    let times = async |flags: &str| {
        let engine = Scripted::new(|_, request| Script::tokens(request, 1, 1, 1));
        run(&format!("--rate 2 {flags}"), engine.clone()).await;
        engine.times()
    };
    let long = times("--duration 500s").await;
    assert_eq!(long.len(), 1000);
    for seconds in [0.1, 0.5, 1.5] {
        let longer = long
            .array_windows()
            .filter(|[a, b]| b - a > seconds)
            .count() as f64
            / 999.0;
        assert!(
            (longer - f64::exp(-2.0 * seconds)).abs() < 0.04,
            "{longer} over {seconds} s"
        );
    }
    assert_eq!(times("").await, times("").await);
    assert_ne!(times("").await, times("--seed 2").await);
}

#[tokio::test(start_paused = true)]
async fn goodput_counts_what_is_late_slow_or_failed_as_missed() {
    let engine = Scripted::new(|n, request| match n {
        1 => Script::error(429, "busy"),
        2 => Script::tokens(request, 31, 1001, 10),
        3 => Script::tokens(request, 31, 100, 51),
        _ => Script::tokens(request, 31, 700, 10),
    });
    let flags = format!("{SMALL} --rate 1 --duration 10s --arrivals even");
    let text = bench_text(&flags, engine).await;
    assert_eq!(
        table(&text, "Load")[0][3..],
        ["10", "0.90", "0.70", "70.0%", "0.00 ms"],
        "{text}"
    );

    for (targets, goodput) in [
        ("", "1"),
        ("--slo-ttft 0.5s", "0"),
        ("--slo-output-speed 101", "0"),
    ] {
        let csv = bench_text(&format!("{flags} {targets} --format csv"), waiting(|_| 700)).await;
        assert_eq!(csv_rows(&csv, &["goodput_ratio"])[0], goodput, "{targets}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_sent_late_is_timed_from_when_it_was_due() {
    let frozen = async {
        tokio::time::sleep(Duration::from_millis(1100)).await;
        tokio::time::advance(Duration::from_secs(3)).await;
    };
    let (result, ()) = tokio::join!(
        run("--rate 1 --duration 5s --arrivals even", waiting(|_| 100)),
        frozen
    );
    // The second request was due at 1.25 s, and nothing ran until 4.1 s.
    let row = &result["rows"][0];
    assert_eq!(row["send_delay_seconds"]["max"], 2.85);
    assert_eq!(row["time_to_first_token_seconds"]["max"], 2.95);
    let notes = result["notes"].to_string();
    notes.assert_contains("could not keep the rate");
}

#[tokio::test(start_paused = true)]
async fn arrivals_stop_at_the_bound_on_open_requests() {
    let engine = waiting(|_| 90_000);
    let result = run("--rate 10 --max-open 25", engine.clone()).await;
    assert_eq!(engine.received().len(), 25);
    assert_eq!(result["rows"][0]["reached_max_open"], json!(true));
    let notes = result["notes"].to_string();
    notes.assert_contains("when 25 were open (--max-open)");
}

#[tokio::test(start_paused = true)]
async fn clients_go_on_for_a_duration() {
    let result = run("--concurrency 2 --duration 10s", waiting(|_| 700)).await;
    let row = &result["rows"][0];
    assert_eq!(row["ok"], json!(20));
    assert_eq!(row["requests_per_second"], json!(2.0));
}

#[tokio::test(start_paused = true)]
async fn the_search_finds_the_rate_that_an_engine_can_serve_from_above_and_below() {
    for start in ["", "--rate 20"] {
        let flags =
            format!("{SMALL} --find-rate {start} --arrivals even --slo-ttft 110ms --format json");
        let printed = bench(&flags, Scripted::one_at_a_time()).await;
        let result = printed.json();
        let found = &result["highest_rates"][0];
        let [met, missed] = ["requests_per_second", "missed_at_requests_per_second"]
            .map(|end| found[end].as_f64().unwrap());
        assert!(
            met <= 2.5 && 2.5 < missed && missed <= met * 1.05,
            "{found}"
        );
        printed.err.assert_contains(&format!("is {met} requests/s"));
        assert_eq!(printed.exit, Exit::Success);
        // An overloaded trial ends early.
        let rows = result["rows"].as_array().unwrap();
        assert!(rows.iter().all(|row| row["requests"].as_u64() < Some(600)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_search_says_when_it_found_no_edge() {
    let printed = bench(&format!("{SMALL} --find-rate"), waiting(|_| 2000)).await;
    unwrapped(&printed.text).assert_contains("no rate met the SLO");
    assert_eq!(printed.exit, Exit::Error);

    let flags = format!("{SMALL} --find-rate --arrivals even --duration 5s --max-open 3");
    let text = unwrapped(&bench_text(&flags, waiting(|_| 100)).await);
    text.assert_contains(
        "4 requests/s met the SLO for 95% of requests, and the engine's limit was not reached",
    );
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_compared_only_with_the_same_rate() {
    let (_folder, path) = scratch("before.json");
    run(&format!("--rate 1 --save {path}"), waiting(|_| 100)).await;
    let against = |load| format!("{SMALL} {load} --baseline {path}");
    assert_exit(&against("--rate 1"), waiting(|_| 100), Exit::Success).await;
    // As fast as before, after a queue.
    let queued = bench(&against("--rate 1"), waiting(|n| 100 + n as u64 % 2 * 2000)).await;
    assert_eq!(queued.exit, Exit::Regression);
    unwrapped(&queued.text).assert_contains("goodput fell by more than 10%");
    for load in ["--rate 2", "--rate 1 --arrivals even", ""] {
        let error = bench_error(&against(load), waiting(|_| 100)).await;
        error.assert_contains("--rate 1 --arrivals poisson");
    }
}

#[tokio::test(start_paused = true)]
async fn loads_that_make_no_sense_are_refused() {
    for (flags, cause) in [
        ("--rate 0", "requests per second"),
        ("--rate inf", "requests per second"),
        ("--rate 2 --concurrency 4", "cannot be used with"),
        ("--rate 2 --runs 4", "cannot be used with"),
        ("--duration 5s --runs 4", "cannot be used with"),
        ("--rate 2 --duration 0", "above zero"),
        ("--rate 1,2 --find-rate", "one --rate"),
        ("--arrivals even", "--rate"),
    ] {
        let error = bench_error(flags, Scripted::reference()).await;
        assert!(error.contains(cause), "{flags}: {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_page_draws_each_row_of_both_runs_on_each_curve() {
    let (_folder, path) = scratch("before.json");
    let sweep = "--rate 0.5,1,2 --arrivals even";
    run(&format!("{sweep} --save {path}"), waiting(|_| 100)).await;
    let flags = format!("{SMALL} {sweep} --baseline {path} --format html");
    let html = bench_text(&flags, waiting(|_| 300)).await;
    assert_eq!(html.matches("</title></circle>").count(), 4 * 2 * 3);
    for point in [
        "m, prompt 20: 300 ms at 0.5 (arrivals per second)",
        "m, prompt 20 (baseline): 100 ms at 2 ",
    ] {
        html.assert_contains(point);
    }
    assert!(!html.contains("NaN") && !html.contains("<script"));
}
