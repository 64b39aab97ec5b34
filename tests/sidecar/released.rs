//! Everything that was released still works. `released/` lists it, and holds files that the release wrote.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use strum::VariantArray;
use toktach::engine::Cell;
use toktach::metrics::{CounterId, GaugeId, HistogramId};

use crate::peers::{Engine, request};
use crate::support::{Ran, Sidecar, Signal, toktach, wait_for};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sidecar/released");

/// The list's lines of one kind: each one's next word, and the rest.
fn listed(kind: &str) -> Vec<(&'static str, Vec<&'static str>)> {
    let lines = include_str!("released/names.txt").lines();
    let found: Vec<_> = lines
        .filter_map(|line| {
            let mut words = line.strip_prefix(kind)?.strip_prefix(' ')?.split(' ');
            Some((words.next()?, words.collect()))
        })
        .collect();
    assert!(!found.is_empty(), "no {kind} is listed");
    found
}

fn words(kind: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let lines = listed(kind).into_iter();
    lines.map(|(first, rest)| [vec![first], rest].concat())
}

/// The exit status, and all that was printed.
fn run(command: &mut Command) -> (i32, String) {
    let Ran { code, out, err } = Ran::of(command);
    (code, out + &err)
}

fn flag(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

fn check() -> Command {
    let mut command = toktach();
    command.args(["check", "--upstream=127.0.0.1:1", "--tokenizer=none"]);
    command
}

fn stored(name: &str) -> String {
    fs::read_to_string(Path::new(FOLDER).join(name)).unwrap()
}

#[test]
fn every_setting_is_a_flag_a_variable_and_a_key() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text: String| fs::write(folder.path().join(name), text).unwrap();
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    write("cert.pem", identity.cert.pem());
    write("key.pem", identity.signing_key.serialize_pem());

    let settings = listed("setting").into_iter();
    let settings: Vec<_> = settings.map(|(key, value)| (key, value[0])).collect();
    let variable = |key: &str| format!("TOKTACH_{}", key.to_uppercase());
    let flags = || (settings.iter()).map(|(key, value)| format!("{}={value}", flag(key)));
    let variables = settings.iter().map(|(key, value)| (variable(key), value));
    let keys = (settings.iter()).map(|(key, value)| format!("{key} = '{value}'\n"));
    write("a.toml", keys.collect());

    let assert_all_come_from = |command: &mut Command, origin: &dyn Fn(&str) -> String| {
        let (status, printed) = run(command.current_dir(&folder));
        assert_eq!(status, 0, "{printed}");
        for (key, _) in &settings {
            let (start, end) = (format!("{key} = "), format!("# from {}", origin(key)));
            let is_its_line = |line: &str| line.starts_with(&start) && line.ends_with(&end);
            assert!(printed.lines().any(is_its_line), "{key}\n{printed}");
        }
    };
    assert_all_come_from(toktach().arg("check").args(flags()), &flag);
    assert_all_come_from(toktach().arg("check").envs(variables), &variable);
    let by_file = |_: &str| "a.toml".to_owned();
    assert_all_come_from(toktach().args(["check", "--config=a.toml"]), &by_file);
    let mut named_by_variable = toktach();
    named_by_variable.env("TOKTACH_CONFIG", "a.toml");
    assert_all_come_from(named_by_variable.arg("check"), &by_file);
    for command in [None, Some("demo")] {
        let (status, printed) = run(toktach().args(command).args(flags()).arg("--help"));
        assert_eq!(status, 0, "{printed}");
    }
    for (key, words) in listed("words") {
        for word in words {
            let (status, printed) = run(check().args([&flag(key), word]));
            assert_eq!(status, 0, "{printed}");
        }
    }
}

#[test]
fn every_command_line_is_accepted() {
    // The parser refuses an unknown flag or value before it comes to a later `--help`.
    assert_eq!(run(toktach().args(["bench", "--lost", "--help"])).0, 2);
    assert_eq!(run(toktach().args(["bench", "--api=lost", "--help"])).0, 2);
    for line in words("command") {
        let (status, printed) = run(toktach().args(&line).arg("--help"));
        assert_eq!(status, 0, "{line:?}: {printed}");
    }
}

#[test]
fn every_standard_variable_is_read() {
    let exporting = || {
        let mut command = check();
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4");
        command.env("OTEL_TRACES_EXPORTER", "otlp");
        command
    };
    let without = run(&mut exporting());
    assert_eq!((without.0, &without), (0, &run(&mut exporting())));
    for (name, value) in listed("otel") {
        assert_ne!(run(exporting().env(name, value[0])), without, "{name}");
    }
    for name in words("hub").flatten() {
        let (_, error) = run(check().arg("--tokenizer=a/b").env(name, "/its/value"));
        assert!(error.contains("/its/value"), "{name}: {error}");
    }
}

#[test]
fn every_route_and_label_value_is_served() {
    let (engine, collector) = (Engine::start(), Engine::start());
    let sidecar = engine.sidecar(&[
        &format!("--otlp-endpoint={}", collector.url()),
        "--traces",
        "--models=m,unknown",
    ]);
    for path in words("admin").flatten() {
        assert_eq!(sidecar.admin_get(path).0, 200, "{path}");
    }
    let post = |path: &str, body: &Value| {
        let mut call = engine.call(&sidecar, &format!("POST {path}"), "", body);
        call.head("Content-Type: application/json\r\n");
        call.finish(b"{}");
    };
    for (api, paths) in listed("api") {
        for path in &paths {
            post(path, &request("m", "Hello"));
        }
        let label = format!("api=\"{api}\"");
        sidecar.wait_for_metric("toktach_requests_total", &[&label], paths.len() as f64);
    }
    post("/v1/completions", &request("not-listed", "Hello"));
    post("/v1/completions", &json!({}));
    for (metric, label) in listed("label") {
        for value in &label[1..] {
            let pair = format!("{}=\"{value}\"", label[0]);
            let has_it = |line: &str| line.starts_with(metric) && line.contains(&pair);
            wait_for(&format!("{metric} with {pair}"), || {
                let (_, scrape) = sidecar.admin_get("/metrics");
                scrape.lines().any(has_it).then_some(())
            });
        }
    }
}

#[test]
fn every_metric_keeps_its_type_labels_and_buckets() {
    let histograms = HistogramId::VARIANTS.iter();
    let catalogue: Vec<_> = (histograms.clone().map(|id| ("histogram", id.definition())))
        .chain((CounterId::VARIANTS.iter()).map(|id| ("counter", id.definition())))
        .chain((GaugeId::VARIANTS.iter()).map(|id| ("gauge", id.definition())))
        .collect();
    for (name, facts) in listed("metric") {
        let (kind, metric) = (catalogue.iter().find(|(_, it)| it.name == name)).expect(name);
        assert_eq!(*kind, facts[0], "{name}");
        for label in &facts[1..] {
            assert!(metric.labels.contains(label), "{name} lost {label}");
        }
    }
    for (name, bounds) in listed("buckets") {
        let id = histograms.clone().find(|id| id.definition().name == name);
        let now = id.expect(name).grid().bounds();
        for bound in bounds {
            assert!(now.contains(&bound.parse().unwrap()), "{name} {bound}");
        }
    }
}

#[test]
fn every_band_keeps_both_its_edges() {
    for (label, edges) in listed("bands") {
        let band = |value| match label {
            "concurrency" => Cell::new(value, 1).concurrency(),
            _ => Cell::new(1, value).context_tokens(),
        };
        let mut least = 1;
        for edge in edges {
            let most = edge.parse().unwrap();
            assert_eq!([band(least), band(most)], [edge; 2], "{label}");
            least = most + 1;
        }
        assert_eq!(band(least), "+Inf", "{label}");
    }
}

#[test]
fn every_rule_and_alert_keeps_its_name() {
    let rules = include_str!("../../config/prometheus/rules.yml").lines();
    let rules: BTreeSet<_> = rules.map(str::trim).collect();
    for (kind, name) in listed("rule") {
        let line = format!("- {kind}: {}", name[0]);
        assert!(rules.contains(line.as_str()), "{line}");
    }
}

/// Fields may be added, and a figure may be corrected, but none may go.
fn assert_keeps_fields(released: &Value, now: &Value) {
    match released {
        Value::Object(fields) => fields.iter().for_each(|(name, released)| {
            assert_keeps_fields(released, now.get(name).expect(name));
        }),
        Value::Array(items) => (items.iter().enumerate())
            .for_each(|(index, released)| assert_keeps_fields(released, &now[index])),
        _ => {}
    }
}

#[test]
fn a_released_log_and_report_open_whole_and_give_each_exit_status() {
    let folder = tempfile::tempdir().unwrap();
    let report = |log: &str, flags: &[&str]| {
        fs::write(folder.path().join("log"), log).unwrap();
        let mut command = toktach();
        run(command
            .current_dir(&folder)
            .args(["report", "log"])
            .args(flags))
    };
    // The report is of six copies, since a comparison needs 30 requests.
    let log = stored("requests.jsonl").repeat(6);
    assert_eq!(report(&log, &["--save=now.json"]).0, 0);
    let now = fs::read(folder.path().join("now.json")).unwrap();
    let now: Value = serde_json::from_slice(&now).unwrap();
    let released: Value = serde_json::from_str(&stored("report.json")).unwrap();
    assert_keeps_fields(&released, &now);
    for field in ["requests", "ok", "output_tokens_total", "deployment"] {
        assert_eq!(now["rows"][0][field], released["rows"][0][field], "{field}");
    }

    let at_speed = |factors: [f64; 2]| {
        let lines = log
            .lines()
            .zip(factors.iter().cycle())
            .map(|(line, factor)| {
                let mut line: Value = serde_json::from_str(line).unwrap();
                let speed = &mut line["output_tokens_per_second"];
                *speed = json!(speed.as_f64().unwrap() * factor);
                format!("{line}\n")
            });
        lines.collect::<String>()
    };
    let baseline = format!("--baseline={FOLDER}/report.json");
    for (factors, expected) in [([1.0, 1.0], 0), ([0.5, 0.5], 3), ([0.7, 1.1], 4)] {
        let (status, printed) = report(&at_speed(factors), &[&baseline]);
        assert_eq!(status, expected, "{printed}");
    }
    assert_eq!(report(&log, &["--baseline=missing.json"]).0, 1);
    assert_eq!(report(&log, &["--format=unknown"]).0, 2);
}

#[test]
fn bench_takes_a_released_baseline_and_both_files_are_still_written_whole() {
    let folder = tempfile::tempdir().unwrap();
    let demo = "demo --rate=0 --tokenizer=none --request-log=log --log-headers=x-tenant \
                --engine=sim --hardware=cpu --precision=fp8 --gpus=1";
    let mut command = toktach();
    command.current_dir(&folder).stdout(Stdio::null());
    let mut demo = Sidecar::spawn(command.args(demo.split(' ')));
    let bench = "bench --model=m --warmup=0 --prompt-tokens=20 --output-tokens=32 \
                 --tokenizer=none --header=x-tenant:acme --save=now.json --threshold=99%";
    let (_, printed) = run(toktach().current_dir(&folder).args(bench.split(' ')).args([
        format!("--url={}", demo.url()),
        format!("--baseline={FOLDER}/bench.json"),
    ]));
    // The verdict depends on the machine, but a baseline that is refused stops the run.
    assert!(printed.contains("bench.json"), "{printed}");
    assert!(folder.path().join("now.json").exists(), "{printed}");
    demo.stop();

    for (released, now) in [("bench.json", "now.json"), ("requests.jsonl", "log")] {
        let now = fs::read_to_string(folder.path().join(now)).unwrap();
        let [released, now] = [stored(released), now].map(|text| {
            let mut documents = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
            documents.next().unwrap().unwrap()
        });
        assert_keeps_fields(&released, &now);
        assert_eq!(&now["format"], &released["format"]);
        assert_eq!(now["version"], json!(1));
    }
}

#[test]
fn the_sidecar_keeps_its_exit_statuses() {
    assert_eq!(run(check().arg("--stall-after=soon")).0, 2);
    let certificate = ["--tls-cert=missing.pem", "--tls-key=missing.pem"];
    assert_eq!(run(check().args(certificate)).0, 1);
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let flags = ["--upstream=127.0.0.1:1", "--tokenizer=none", "--linger=1h"];
        let mut sidecar = Sidecar::start(&flags);
        let admin = format!("--admin-listen={}", sidecar.admin);
        let readiness = || run(toktach().args(["health", "--ready", &admin])).0;
        assert_eq!(readiness(), 0);
        sidecar.signal(signal);
        wait_for("the drain", || (readiness() == 1).then_some(()));
        sidecar.signal(signal);
        assert_eq!(sidecar.wait().code(), Some(status));
    }
}

#[test]
fn bench_reads_its_key_from_the_released_variable_and_exits_130_when_interrupted() {
    let engine = Engine::start();
    let mut bench = toktach()
        .args([
            "bench",
            "--model=m",
            "--tokenizer=none",
            "--url",
            &engine.url(),
        ])
        .env("TOKTACH_API_KEY", "released-key")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (head, _connection) = engine.next_head();
    assert!(head.contains("Bearer released-key"), "{head}");
    rustix::process::kill_process(rustix::process::Pid::from_child(&bench), Signal::INT).unwrap();
    assert_eq!(bench.wait().unwrap().code(), Some(130));
}
