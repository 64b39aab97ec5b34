//! `bench --baseline`, on virtual time.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use toktach::tools::Exit;
use toktach::tools::bench::Transport;

use crate::engines::{Script, Scripted, Simulated};
use crate::run::{
    assert_exit, bench, bench_error, bench_text, csv_rows, fixture, report, rows, scratch,
    try_bench, unwrapped,
};
use crate::support::{AssertText, utf16};

/// Saves a run, and gives the flags that repeat it against that baseline.
async fn baseline(flags: &str, engine: impl Transport) -> (TempDir, String) {
    let (folder, path) = scratch("baseline.json");
    bench(&format!("{flags} --save {path}"), engine).await;
    (folder, format!("{flags} --baseline {path}"))
}

#[tokio::test(start_paused = true)]
async fn the_simulator_passes_against_itself_and_fails_when_15_percent_slower() {
    let workload = "--output-tokens 128 --concurrency 1,4";
    let (_folder, flags) = baseline(workload, Simulated::start(1, 1.0)).await;
    for seed in [1, 2, 3] {
        assert_exit(&flags, Simulated::start(seed, 1.0), Exit::Success).await;
    }
    // Steps 15% longer, and a speed 15% lower.
    for slowdown in [1.15, 1.0 / 0.85] {
        let slower = Simulated::start(4, slowdown);
        let printed = bench(&format!("{flags} --format json"), slower).await;
        assert_eq!(printed.exit, Exit::Regression);
        let change = &printed.json()["comparison"]["changes"][0];
        let [low, high] = [0, 1].map(|end| change["confidence_interval_95"][end].as_f64().unwrap());
        assert!(
            (low..high).contains(&(1.0 / slowdown - 1.0)) && high < -0.1,
            "{change}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_format_shows_the_change_and_its_interval() {
    let (_folder, flags) = baseline("", Scripted::reference()).await;
    let slower = Scripted::with_gaps(&[10]);
    let print =
        async |format| bench_text(&format!("{flags} --format {format}"), slower.clone()).await;
    let row = "1 | 1000 | 200 | 100 | -50.0% | -50.0% to -50.0% | regression";
    let text = print("table").await;
    assert_eq!(rows(&text, "Tokens per second per request, against"), [row]);
    unwrapped(&text).assert_contains("output speed fell by more than 10%");
    print("markdown").await.assert_contains(row);
    let columns = ["output_speed_change_high", "output_speed_verdict"];
    let records = csv_rows(&print("csv").await, &columns);
    assert_eq!(records[0], "-0.5 | regression");
}

#[tokio::test(start_paused = true)]
async fn the_threshold_decides_and_faster_always_passes() {
    let (_folder, flags) = baseline("", Scripted::with_gaps(&[19])).await;
    assert_exit(&flags, Scripted::with_gaps(&[20]), Exit::Success).await;
    let strict = format!("{flags} --threshold 4%");
    assert_exit(&strict, Scripted::with_gaps(&[20]), Exit::Regression).await;
    assert_exit(&flags, Scripted::with_gaps(&[5]), Exit::Success).await;
}

#[tokio::test(start_paused = true)]
async fn a_fall_within_the_noise_is_neither_pass_nor_regression() {
    let (_folder, flags) = baseline("", Scripted::reference()).await;
    let noisy = Scripted::with_gaps(&[3, 6, 6, 6, 12]);
    assert_exit(&flags, noisy, Exit::Inconclusive).await;
}

#[tokio::test(start_paused = true)]
async fn ttft_is_judged_only_when_asked() {
    let (_folder, flags) = baseline("", Scripted::reference()).await;
    let late = Scripted::new(|_, request| Script::tokens(request, 256, 500, 5));
    assert_exit(&flags, late.clone(), Exit::Success).await;
    let asked = format!("{flags} --ttft-threshold 50%");
    assert_exit(&asked, late, Exit::Regression).await;
}

#[tokio::test(start_paused = true)]
async fn endpoints_meet_their_own_rows_in_any_order() {
    let engine = Scripted::new(|_, request| match request.uri().host() {
        Some("slow") => Script::tokens(request, 256, 250, 20),
        _ => Script::reference(request),
    });
    let (_folder, flags) = baseline("--url fast --url slow", engine.clone()).await;
    for urls in [
        "--url slow --url fast",
        "--url slow",
        "--url slow --url new",
    ] {
        let flags = flags.replace("--url fast --url slow", urls) + " --format json";
        let printed = bench(&flags, engine.clone()).await;
        assert_eq!(printed.exit, Exit::Success);
        assert_eq!(printed.json()["comparison"]["changes"][0]["baseline"], 50.0);
    }
}

#[tokio::test(start_paused = true)]
async fn another_workload_is_refused_before_it_runs() {
    let (_folder, flags) = baseline("", Scripted::reference()).await;
    let engine = Scripted::reference();
    for (other, cause) in [
        ("--model other", "model m"),
        ("--concurrency 2", "--concurrency 1"),
        ("--prompt-tokens 2k", "--prompt-tokens 1000"),
        ("--output-tokens 64", "--output-tokens 512"),
        ("--ignore-eos", "--ignore-eos"),
    ] {
        let error = bench_error(&format!("{flags} {other}"), engine.clone()).await;
        assert!(error.starts_with("nothing is comparable"), "{error}");
        error.assert_contains(cause);
    }
    assert!(engine.received().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_run_that_cannot_be_judged_does_not_pass() {
    let (_folder, flags) = baseline("", Scripted::reference()).await;
    let flaky = || {
        Scripted::new(|n, request| match n {
            2 => Script::error(500, "oops"),
            _ => Script::reference(request),
        })
    };
    let short = |count| Scripted::new(move |_, request| Script::tokens(request, count, 250, 5));
    for (other, engine, cause) in [
        ("--runs 10", flaky(), "1 of 10 requests failed"),
        ("--runs 4", Scripted::reference(), "needs 5 samples"),
        ("", short(8), "the baseline has 5 and this run 0"),
        ("", short(64), "output length went from 256"),
        (
            "--count tokenizer --tokenizer o200k_base",
            Scripted::reference(),
            "by engine in the baseline and by o200k_base now",
        ),
    ] {
        let printed = bench(&format!("{flags} {other}"), engine).await;
        assert_eq!(printed.exit, Exit::Error);
        unwrapped(&printed.text).assert_contains(cause);
    }
    let lenient = format!("{flags} --runs 10 --max-failed 10%");
    assert_exit(&lenient, flaky(), Exit::Success).await;
}

#[tokio::test(start_paused = true)]
async fn version_1_of_a_result_stays_a_baseline_and_keeps_its_fields() {
    let path = fixture("bench-v1.json");
    let flags = format!("--api ollama --output-tokens 256 --baseline {path} --format json");
    let printed = bench(&flags, Scripted::reference()).await;
    assert_eq!(printed.exit, Exit::Success);
    let stored: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let result = printed.json();
    for (name, value) in stored["rows"][0].as_object().unwrap() {
        assert_eq!(result["rows"][0].get(name), Some(value), "{name}");
    }
    assert_exit(&flags, Scripted::with_gaps(&[6]), Exit::Regression).await;
}

#[tokio::test(start_paused = true)]
async fn a_baseline_is_read_however_it_was_saved_or_refused_by_its_cause() {
    let (_folder, path) = scratch("baseline.json");
    let flags = format!("--output-tokens 256 --baseline {path}");
    let text = fs::read_to_string(fixture("bench-v1.json")).unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [windows.clone().into_bytes(), utf16(&windows)] {
        fs::write(&path, bytes).unwrap();
        assert_exit(&flags, Scripted::reference(), Exit::Success).await;
    }
    let with = |key: &str, old: &str, new: &str| {
        text.replace(&format!("{key:?}: {old}"), &format!("{key:?}: {new}"))
    };
    let (foreign, failed) = (json!({"rows": []}), r#"{"truncated": 1}"#);
    for (content, cause) in [
        (String::new(), "is empty"),
        (text[..200].into(), "not a JSON result"),
        (foreign.to_string(), "not a result of bench or report"),
        (with("version", "1", "2"), "newer toktach"),
        (with("source", "\"bench\"", "\"report\""), "real traffic"),
        (with("interrupted", "false", "true"), "was interrupted"),
        (with("failed", "{}", failed), "1 of 5 requests failed"),
    ] {
        fs::write(&path, content).unwrap();
        let error = bench_error(&flags, Scripted::reference()).await;
        error.assert_contains(cause);
    }
}

#[tokio::test(start_paused = true)]
async fn saving_replaces_a_result_and_nothing_else() {
    let (_folder, path) = scratch("file");
    let flags = format!("--save {path}");
    let content = || fs::read(&path).unwrap();

    fs::copy(fixture("requests-v1.jsonl"), &path).unwrap();
    let (log, engine) = (content(), Scripted::reference());
    let error = bench_error(&flags, engine.clone()).await;
    error.assert_contains("is not a result");
    assert_eq!(report(&flags, &log).code, 1);
    assert!(content() == log && engine.received().is_empty());

    let result = fs::read_to_string(fixture("bench-v1.json")).unwrap();
    let utf16 = utf16(&result);
    for earlier in [Vec::new(), result.into_bytes(), utf16] {
        fs::write(&path, &earlier).unwrap();
        bench(&flags, Scripted::reference()).await;
        assert_ne!(content(), earlier);
    }

    let saved = content();
    let during_warm_up = tokio::time::sleep(Duration::from_secs(1));
    let stopped = try_bench(&flags, Scripted::reference(), during_warm_up).await;
    assert_eq!(stopped.unwrap().exit, Exit::Interrupted);
    assert!(content() == saved);
}
