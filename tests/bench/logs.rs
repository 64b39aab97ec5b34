//! Request logs that other tools have rewritten, or that share a stream with other lines.

use serde_json::{Map, Value, json};

use crate::report::{lines, log};
use crate::run::{fixture, report};
use crate::support::AssertText;

const FLAGS: &str = "--by header:x-tenant --format json";

fn requests() -> Vec<Value> {
    log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn each(rewrite: impl Fn(Value) -> String) -> String {
    requests()
        .into_iter()
        .map(|request| rewrite(request) + "\n")
        .collect()
}

/// As pandas' `json_normalize` leaves a line: flat, with floats, and with a cell for every column.
fn flattened(request: Value) -> String {
    let mut row = Map::from_iter([("headers.x-tenant".into(), Value::Null)]);
    for (name, value) in request.as_object().unwrap().clone() {
        match value {
            Value::Object(inner) => row.extend(
                inner
                    .into_iter()
                    .map(|(child, value)| (format!("{name}.{child}"), value)),
            ),
            value => drop(row.insert(name, value)),
        }
    }
    floats(row.into()).to_string()
}

fn floats(value: Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| (name, floats(value)))
            .collect(),
        other => other,
    }
}

fn in_milliseconds(mut request: Value) -> String {
    let time = humantime::parse_rfc3339(request["time"].as_str().unwrap()).unwrap();
    request["time"] = json!(
        time.duration_since(std::time::UNIX_EPOCH)
            .unwrap()
            .as_millis()
    );
    request.to_string()
}

#[test]
fn a_log_reads_the_same_whatever_tool_it_went_through() {
    let (expected, all) = (report(FLAGS, log()), Value::from(requests()));
    let docker = |text: String| {
        json!({"log": text + "\r\n", "stream": "stdout", "time": "2027-01-01T00:00:00Z"})
            .to_string()
    };
    let own = [
        "2026-03-01T12:00:00.123456Z  INFO listening routes={a} b",
        "\u{1b}[2m2026-03-01T12:00:00.123456Z\u{1b}[0m \u{1b}[33m WARN\u{1b}[0m the engine is silent",
        "2026-03-01T12:00:00Z stderr F 2026-03-01T12:00:00.123456Z ERROR cannot connect",
        r#"{"timestamp":"2026-03-01T12:00:00.123456Z","level":"INFO","message":"draining"}"#,
    ];
    for (form, text) in [
        ("a data frame", each(|request| floats(request).to_string())),
        ("a flat data frame", each(flattened)),
        ("NaN", each(flattened).replace("\":null", "\": NaN")),
        ("times as numbers", each(in_milliseconds)),
        (
            "numbers as text",
            log()
                .replace("\"status\":200", "\"status\":\"200\"")
                .replace(":1.25,", ":\"1.25\","),
        ),
        ("jq .", each(|request| format!("{request:#}"))),
        ("jq -s .", format!("{all:#}").replace('\n', "\r\n")),
        ("an array on one line", all.to_string()),
        (
            "Docker",
            each(|request| docker(request.to_string()))
                + &own.map(|line| docker(line.into())).join("\n"),
        ),
        (
            "a Kubernetes node's file",
            each(|request| format!("2027-01-01T00:00:00.669794202Z stdout F {request}")),
        ),
        (
            "journalctl -o json",
            each(|request| json!({"MESSAGE": request.to_string()}).to_string()),
        ),
        (
            "Cloud Logging",
            each(|request| json!({"jsonPayload": request}).to_string()),
        ),
        (
            "with the sidecar's messages",
            each(|request| format!("{}\n{request}", own.join("\n"))),
        ),
    ] {
        let ran = report(FLAGS, text);
        assert_eq!(ran.code, 0, "{form}");
        assert_eq!(&ran.err, &expected.err, "{form}");
        assert_eq!(&ran.out, &expected.out, "{form}");
    }
}

#[test]
fn an_array_on_one_line_may_be_of_any_length() {
    let array = format!("[{}]", lines(500, |_| json!({})).trim().replace('\n', ","));
    assert_eq!(
        report("--format json", array).json()["rows"][0]["requests"],
        500
    );
}

#[test]
fn a_report_that_could_not_read_most_lines_fails_and_has_no_verdict() {
    let log = lines(
        100,
        |n| json!({"input_tokens": if n < 40 { 1000.0 } else { 0.5 }}),
    );
    let ran = report("", &log);
    ran.exited(1);
    ran.out.assert_contains("40 requests");
    ran.out.assert_contains("most of the lines");
    let baseline = fixture("report-v1.json");
    let ran = report(&format!("--baseline {baseline}"), &log);
    ran.exited(1);
    ran.out.assert_contains("NO VERDICT");
}
