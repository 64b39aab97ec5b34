//! `report`, through the real binary.

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Map, Value, json};
use toktach::export::request_log::Line;
use unicode_width::UnicodeWidthStr;

use crate::run::{csv_rows, fixture, report, rows, run, scratch, table, toktach, unwrapped};
use crate::support::{AssertText, Ran, utf16};

pub fn log() -> String {
    fs::read_to_string(fixture("requests-v1.jsonl")).unwrap()
}

/// Copies of the log's first line, each with the fields that `patch` gives for its number.
pub fn lines(count: usize, patch: impl Fn(usize) -> Value) -> String {
    let first: Map<_, _> = serde_json::from_str(log().lines().next().unwrap()).unwrap();
    let line = |number| {
        let mut line = first.clone();
        line.append(patch(number).as_object_mut().unwrap());
        format!("{}\n", Value::from(line))
    };
    (0..count).map(line).collect()
}

/// Forty requests whose speeds lie within 5% of `speed`.
fn traffic(speed: f64, concurrency: f64) -> String {
    lines(
        40,
        |n| json!({"output_tokens_per_second": speed * (0.95 + n as f64 / 390.0), "concurrency": concurrency}),
    )
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn version_1_of_a_line_is_still_what_is_written() {
    for text in log().lines() {
        let written = serde_json::to_value(serde_json::from_str::<Line>(text).unwrap()).unwrap();
        for (name, value) in &serde_json::from_str::<Map<_, _>>(text).unwrap() {
            assert_eq!(written.get(name), Some(value), "{name}");
        }
    }
}

#[test]
fn a_log_is_summarised_by_model() {
    let Ran { code, out, err } = report("", log());
    assert_eq!((code, err.as_str()), (0, ""));
    // Three replies of 101 tokens, in 1.25 s and in the 3.5 s that two of them shared.
    let speed = "llama-8b | 7.4 | 1000 | 101 | 3 | 50.0 | 42.0..90.0 | 40.4 | 63.8";
    assert_eq!(rows(&out, "Speed")[0], speed);
    let requests = "llama-8b | 7.4 | 1000 | 3 | 2 | 500 ms | 700 ms | 50.0 ms";
    assert_eq!(rows(&out, "Requests")[0], requests);
    let by_engine = "smol | 1.0 | 1000 | 20.0 | 21.0 | 800 | 750 ms";
    assert_eq!(rows(&out, "As the engine"), [by_engine]);
    for said in [
        "llama-8b: vllm 0.35, H100, 1 GPU, FP8, the engine's token counts",
        "1 throttled, 1 truncated",
        "1 incomplete",
    ] {
        out.assert_contains(said);
    }
}

#[test]
fn rows_split_by_what_is_asked() {
    for (by, expected) in [
        ("concurrency", "1 | 3, 7..8 | 2, 1 | 1"),
        ("prompt-size", "0-1k | 4, 4k-16k | 1, 0-1k | 1"),
        (
            "header:X-Tenant",
            "acme | 3, café | 1, (none) | 1, acme | 1",
        ),
        ("api", "openai_chat | 5, ollama_chat | 1"),
    ] {
        let csv = report(&format!("--by {by} --format csv"), log()).out;
        let column = format!("by:{}", by.to_lowercase());
        assert_eq!(csv_rows(&csv, &[&column, "requests"]).join(", "), expected);
    }
    let unlogged = report("--by header:x-team", log());
    unlogged.out.assert_contains("--log-headers x-team");
}

#[test]
fn a_window_selects_requests_by_their_end() {
    let result = report(
        "--since 2026-03-01T12:00:10Z --until 2026-03-01T12:00:20Z --format json",
        log(),
    )
    .json();
    assert_eq!(result["rows"][0]["requests"], 2);
    let later = report("--since 2027-01-01", log());
    later.err.assert_contains("none of the 6 requests");
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let log = log();
    let windows = format!("\u{feff}{}", log.replace('\n', "\r\n \r\n"));
    let (first, second) = log.as_bytes().split_at(1000);
    let expected = report("--by header:x-tenant --format json", &log).out;
    for (form, bytes) in [
        ("windows", windows.clone().into_bytes()),
        ("utf-16le", utf16(&windows)),
        (
            "utf-16be without a mark",
            log.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ),
        ("no final newline", log.trim_end().into()),
        ("joined gzip files", [gzip(first), gzip(second)].concat()),
        ("zstd", zstd::encode_all(log.as_bytes(), 1).unwrap()),
        (
            "kubelet",
            log.replace("{\"format", "2026-03-01T12:00:00Z stdout F {\"format")
                .into(),
        ),
        (
            "later fields",
            log.replace("\"version\":1", "\"version\":1,\"new\":[1]")
                .into(),
        ),
    ] {
        let ran = report("--by header:x-tenant --format json", bytes);
        assert_eq!(ran.out, expected, "{form}: {}", ran.err);
        ran.err.assert_lacks("warning");
    }
}

#[test]
fn torn_and_foreign_lines_are_warnings_with_their_numbers() {
    let log = log();
    let newer = lines(1, |_| json!({"version": 2}));
    let mixed = format!(
        "\r\n{}\nINFO secret\n{{\"level\":\"secret\"}}\n{newer}{}\n{log}",
        &log[..99],
        "x".repeat(1 << 20)
    );
    let ran = report("--format json", mixed);
    assert_eq!(ran.code, 0);
    assert_eq!(ran.json()["rows"][0]["requests"], json!(5));
    for warning in [
        "line 2: torn",
        "line 3: not a request line",
        "line 4: not a request line",
        "line 5: version 2",
        "line 6: too long",
        "left out: 5",
    ] {
        ran.err.assert_contains(warning);
    }
    ran.err.assert_lacks("secret");
}

#[test]
fn a_gzip_file_that_is_cut_short_gives_what_it_has() {
    let whole = gzip(lines(2000, |n| json!({"request_id": n.to_string()})).as_bytes());
    let ran = report("--format json", &whole[..whole.len() / 2]);
    ran.exited(0).assert_contains("cut short");
    assert!(ran.json()["rows"][0]["requests"].as_u64() > Some(500));
}

#[test]
fn what_is_no_log_is_an_error_that_does_not_flood() {
    let ran = report("", "text\n".repeat(1000));
    ran.exited(1).assert_contains("found no requests");
    assert!(ran.err.lines().count() < 30, "{}", ran.err);
    let ran = run("report absent.log");
    ran.exited(1).assert_contains("absent.log");
}

#[test]
fn rows_are_bounded_and_no_request_is_lost() {
    let result = report(
        "--format json",
        lines(600, |n| json!({"model": format!("m{n}")})),
    )
    .json();
    let rows = result["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 501);
    assert_eq!(rows[500]["model"], json!("__other__"));
    assert_eq!(rows[500]["requests"], json!(100));
}

#[test]
fn names_stay_text_in_every_format() {
    let names = [
        "=1+1",
        " @SUM(A1);-2",
        "a|b<img src=x>![](x)",
        "\u{1b}[2J\n# b",
        &"茶".repeat(80),
    ];
    let log = lines(
        names.len(),
        |n| json!({"model": names[n], "headers": {"x-tenant": names[n]}}),
    );
    let print = |format| report(&format!("--by header:x-tenant --format {format}"), &log).out;

    let csv = print("csv");
    for column in ["name", "model", "by:header:x-tenant"] {
        let cells = csv_rows(&csv, &[column]);
        for guarded in ["'=1+1", "' @SUM(A1);'-2"] {
            assert!(cells.contains(&guarded.into()), "{cells:?}");
        }
    }
    let markdown = print("markdown");
    markdown.assert_contains(r"a\|b\<img src=x\>!\[\](x)");
    markdown.assert_lacks("\n# b");
    let html = print("html");
    html.assert_contains("a|b&lt;img src=x&gt;");
    html.assert_lacks("<img");
    let text = print("table");
    text.assert_lacks("\u{1b}");
    assert!(text.lines().all(|line| line.width() <= 100), "{text}");
}

#[test]
fn a_name_in_markdown_mentions_and_links_to_nothing() {
    for (name, shown) in [
        ("@org/team", "`@org/team`"),
        ("see https://a.test/x_y", "see `https://a.test/x_y`"),
        ("WWW.a.test", "`WWW.a.test`"),
        ("#12", "`#12`"),
        ("`@a|@b", r"\``@a`\|`@b`"),
    ] {
        let markdown = report("--format markdown", lines(1, |_| json!({"model": name}))).out;
        markdown.assert_contains(shown);
    }
}

#[test]
fn real_traffic_is_gated_like_for_like() {
    let folder = tempfile::tempdir().unwrap();
    let against = |name: &str, flags: &str| {
        let path = folder.path().join(name).display().to_string();
        report(
            &format!("{flags} --save {path}"),
            traffic(100.0, 1.0).repeat(3) + &traffic(50.0, 8.0),
        );
        format!("--baseline {path}")
    };
    let (by_model, by_load) = (against("a.json", ""), against("b.json", "--by concurrency"));
    let busier = traffic(100.0, 1.0) + &traffic(50.0, 8.0).repeat(3);
    let failing = busier.clone() + &lines(5, |_| json!({"outcome": "upstream_error"}));
    let impatient = busier.clone() + &lines(50, |_| json!({"outcome": "client_abort"}));
    let diluted = failing.clone() + &lines(1000, |_| json!({"outcome": "rejected"}));
    for (flags, log, code, said) in [
        (&by_load, &diluted, 1, "5 of 165 requests failed"),
        (&by_load, &busier, 0, "PASS"),
        (&by_load, &impatient, 0, "PASS"),
        (&by_load, &traffic(42.5, 8.0), 3, "REGRESSION"),
        (&by_load, &failing, 1, "5 of 165 requests failed"),
        (&by_load, &traffic(10.0, 64.0), 1, "Nothing is comparable"),
        (
            &by_model,
            &busier,
            1,
            "the median concurrency went from 1.0 to 8.0",
        ),
        (
            &format!("{by_model} --by api"),
            &busier,
            1,
            "is grouped by model",
        ),
    ] {
        let ran = report(flags, log);
        ran.exited(code);
        unwrapped(&(ran.out + &ran.err)).assert_contains(said);
    }
}

#[test]
fn version_1_of_a_report_stays_a_baseline() {
    let flags = format!("--baseline {}", fixture("report-v1.json"));
    assert_eq!(report(&flags, traffic(100.0, 1.0)).code, 0);
    assert_eq!(report(&flags, traffic(85.0, 1.0)).code, 3);
}

#[test]
fn a_canary_whose_clients_gave_up_does_not_pass() {
    let left = |count, streamed: bool, first: Option<f64>, tokens: Option<u64>, seconds: f64| {
        lines(count, |_| {
            json!({
                "outcome": "client_abort", "streamed": streamed, "time_to_first_token_seconds": first, "output_tokens": tokens,
                "duration_seconds": seconds, "output_tokens_per_second": null,
            })
        })
    };
    let (_folder, path) = scratch("stable.json");
    let judge = |flags: &str, log: &str| report(&format!("--baseline {path} {flags}"), log);
    let served = lines(396, |_| json!({}));
    report(&format!("--save {path}"), &served);
    // Before any output, streamed or not, and in the middle of a stream that froze.
    for lost in [
        left(507, true, None, None, 30.0),
        left(507, false, None, None, 30.0),
        left(507, true, Some(0.2), Some(9), 30.0),
    ] {
        for flags in ["", "--max-failed 0%", "--max-failed 50%"] {
            let ran = judge(flags, &(served.clone() + &lost));
            ran.exited(1);
            unwrapped(&ran.out).assert_contains("507 of 903 requests failed or were abandoned");
        }
    }
    let impatient = served.clone() + &left(40, true, None, None, 0.5);
    assert_eq!(
        ["", "--max-failed 0%"].map(|flags| judge(flags, &impatient).code),
        [0, 1]
    );

    // As many leave the stable revision.
    let usual = served + &left(40, true, None, None, 30.0);
    report(&format!("--save {path}"), &usual);
    assert_eq!(judge("--max-failed 0%", &usual).code, 0);
}

#[test]
fn each_caller_instance_and_revision_has_its_share() {
    for by in ["caller", "instance", "revision"] {
        let log = lines(
            4,
            |n| json!({by: if n < 3 { "a" } else { "b" }, "input_tokens": if n < 3 { 100 } else { 2700 }, "output_tokens": 10 + n / 3 * 10}),
        );
        let out = report(&format!("--by {by}"), log).out;
        let shares: Vec<_> = table(&out, "Load")
            .iter()
            .map(|row| [row[0], row[4], row[5], row[6]])
            .collect();
        assert_eq!(
            shares,
            [
                ["a", "75.0%", "10.0%", "60.0%"],
                ["b", "25.0%", "90.0%", "40.0%"]
            ],
            "{out}"
        );
    }
    let unlogged = report("--by caller", log());
    unlogged.out.assert_contains("logs it with --caller");
}

#[test]
fn a_line_that_names_no_instance_has_that_of_its_prefix_or_file() {
    let (folder, line) = (tempfile::tempdir().unwrap(), lines(1, |_| json!({})));
    let prefixed = format!("[pod/vllm-0/toktach] {line}toktach-1  | {line}");
    for (name, text) in [("a.log", &line), ("a.log.1", &line), ("b.log", &prefixed)] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = toktach("report a.log a.log.1 b.log --by instance --format csv");
    let ran = Ran::of(command.current_dir(&folder));
    let rows = csv_rows(&ran.out, &["by:instance", "requests"]);
    assert_eq!(rows, ["a.log | 2", "toktach-1 | 1", "vllm-0 | 1"]);
}

#[test]
fn each_period_has_its_own_rate_and_goodput() {
    // One request a second from 12:00:30, of which those in the second minute are late.
    let log = lines(120, |n| {
        json!({
            "time": format!("2026-03-01T12:0{}:{:02}.5Z", (n + 30) / 60, (n + 30) % 60), "duration_seconds": 0.5,
            "time_to_first_token_seconds": if (30..90).contains(&n) { 0.4 } else { 0.1 },
        })
    });
    let csv = report("--by time:1m --slo-ttft 300ms --format csv", &log).out;
    let columns = ["by:time:1m", "requests_per_second", "goodput_ratio"];
    let expected = [
        "2026-03-01T12:00:00Z | 1 | 1",
        "2026-03-01T12:01:00Z | 1 | 0",
        "2026-03-01T12:02:00Z | 1.016949 | 1",
    ];
    assert_eq!(csv_rows(&csv, &columns), expected);
    assert_eq!(report("--by time:0s", &log).code, 2);
}
