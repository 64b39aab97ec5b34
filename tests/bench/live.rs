//! The real binary over real sockets. Nothing here depends on how fast the machine is.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;
use std::thread;

use http::Request;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tokio::runtime::Runtime;
use toktach::{sim, tls};

use crate::engines::Script;
use crate::run::{run, scratch, toktach};
use crate::support::{AssertText, Ran, Sidecar, Signal, wait_for};

const DROPPED: &str = "toktach_request_log_dropped_lines_total";

fn simulator() -> (Runtime, sim::Server) {
    let runtime = Runtime::new().unwrap();
    let server = runtime
        .block_on(sim::Server::start(sim::Options::default()))
        .unwrap();
    (runtime, server)
}

fn bench(url: &str, flags: &str) -> Ran {
    let arguments = format!("bench --url {url} --warmup 0 --tokenizer none --format json {flags}");
    run(&arguments)
}

/// Short requests, whose speed does not matter.
fn send(sidecar: &Sidecar, requests: usize) {
    let flags =
        format!("--model m --prompt-tokens 20 --output-tokens 1 --runs 1 --concurrency {requests}");
    let ran = bench(&sidecar.url(), &flags);
    assert_eq!(ran.json()["rows"][0]["ok"], requests, "{}", ran.err);
}

fn logging_to(engine: &sim::Server, log: &str) -> Sidecar {
    Sidecar::in_front_of(&engine.url(), &["--tokenizer=none", "--request-log", log])
}

fn wait_for_lines(path: &str, lines: usize) {
    wait_for("log lines", || {
        (fs::read_to_string(path).ok()?.matches('\n').count() == lines).then_some(())
    });
}

/// Reads one request, and gives its head.
fn read_request(socket: &mut impl Read) -> std::io::Result<String> {
    let (mut reader, mut head) = (BufReader::new(socket), String::new());
    while reader.read_line(&mut head)? > "\r\n".len() {}
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.read_exact(&mut vec![0; length.unwrap_or(0)])?;
    Ok(head)
}

fn answer(socket: &mut impl Write, script: Script) {
    let (status, content_type) = (script.status, script.content_type);
    let body: String = script.writes.into_iter().map(|(_, text)| text).collect();
    let head = format!(
        "HTTP/1.1 {status} -\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\nconnection: close",
        body.len()
    );
    socket
        .write_all((head + "\r\n\r\n" + &body).as_bytes())
        .unwrap();
    socket.flush().unwrap();
}

fn accept(listener: &TcpListener) -> TcpStream {
    listener.accept().unwrap().0
}

#[test]
fn a_report_agrees_with_the_metrics_of_the_same_run() {
    let (_runtime, engine) = simulator();
    let (_folder, log) = scratch("requests.log");
    let logged = format!("--request-log={log}");
    let flags = [
        &logged,
        "--log-headers=x-tenant",
        "--hardware=H100",
        "--revision=v2",
    ];
    let sidecar = Sidecar::in_front_of(&engine.url(), &flags);
    let url = format!("{}/v1?key=hunter2", sidecar.url());
    let common = "--output-tokens 40 --prompt-tokens 100 --header x-tenant:acme --header authorization:hunter2";
    for flags in [
        "--model a --model sim-reasoner --concurrency 3 --runs 2",
        "--model a --runs 2 --header x-sim-fault:throttle",
        r#"--model a --runs 1 --extra-body {"stream":false,"stream_options":null}"#,
        r#"--model a --runs 1 --extra-body {"stream_options":null}"#,
    ] {
        bench(&url, &format!("{common} {flags}"));
    }
    wait_for_lines(&log, 16);
    sidecar.wait_for_metric("toktach_requests_total", &[], 16.0);

    let report = run(&format!("report {log} --by header:x-tenant --format json")).json();
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(
        rows.iter().map(|row| &row["ok"]).collect::<Vec<_>>(),
        [8, 6]
    );
    for row in rows {
        assert_eq!(row["group"]["header:x-tenant"], "acme");
        assert_eq!(row["deployment"]["hardware"], "H100");
        assert!(row["concurrency"]["max"].as_f64() > Some(1.0));
        let model = format!("model={}", row["model"]);
        let metric =
            |name: &str, label: &str| sidecar.metric(&format!("toktach_{name}"), &[&model, label]);
        let number = |value: &Value| value.as_f64().unwrap_or(0.0);
        assert_eq!(number(&row["ok"]), metric("requests_total", "\"ok\""));
        assert_eq!(
            number(&row["failed"]["throttled"]),
            metric("requests_total", "\"throttled\"")
        );
        let judged =
            |met: &str| sidecar.metric("toktach_slo_requests_total", &[&model, "\"all\"", met]);
        let good = judged("\"true\"");
        assert!((number(&row["goodput_ratio"]) - good / (good + judged("\"false\""))).abs() < 1e-6);
        for total in ["input_tokens_total", "output_tokens_total"] {
            assert_eq!(number(&row[total]), metric(total, ""), "{total}");
        }
        for figure in [
            "output_tokens_per_second",
            "end_to_end_tokens_per_second",
            "time_to_first_token_seconds",
        ] {
            let samples = metric(&format!("{figure}_count"), "");
            let mean = metric(&format!("{figure}_sum"), "") / samples;
            assert_eq!(number(&row[figure]["samples"]), samples, "{figure}");
            assert!(
                (number(&row[figure]["mean"]) - mean).abs() < 2e-6,
                "{figure}: {mean} in {row}"
            );
        }
    }
    let text = fs::read_to_string(&log).unwrap();
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let host = host.trim();
    text.assert_contains(&format!(r#""instance":"{host}","revision":"v2""#));
    text.assert_lacks("hunter2");
    text.assert_lacks("story");
}

#[test]
fn a_credential_header_stops_start_up() {
    let ran =
        run("check --upstream 127.0.0.1:1 --request-log - --log-headers x-tenant,Authorization");
    ran.exited(2).assert_contains("credential");
}

#[test]
fn sighup_reopens_the_log_and_shutdown_flushes_it() {
    let (_runtime, engine) = simulator();
    let (_folder, log) = scratch("log");
    let rotated = format!("{log}.1");
    let mut sidecar = logging_to(&engine, &log);
    send(&sidecar, 2);
    wait_for_lines(&log, 2);
    fs::rename(&log, &rotated).unwrap();
    sidecar.signal(Signal::HUP);
    wait_for_lines(&log, 0);
    send(&sidecar, 3);
    sidecar.stop();
    assert_eq!(
        [rotated, log].map(|path| fs::read_to_string(path).unwrap().lines().count()),
        [2, 3]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_drops_and_counts_lines_while_traffic_flows() {
    let (_runtime, engine) = simulator();
    let sidecar = logging_to(&engine, "/dev/full");
    send(&sidecar, 3);
    sidecar.wait_for_metric(DROPPED, &[], 3.0);
}

#[test]
fn a_pipe_that_nobody_reads_holds_up_neither_traffic_nor_shutdown() {
    let (_runtime, engine) = simulator();
    let upstream = engine.url();
    let flags = format!("--upstream {upstream} --tokenizer=none --request-log=-");
    let mut sidecar = Sidecar::spawn(toktach(&flags).stdout(Stdio::piped()));
    // A pipe holds about 70 lines.
    (0..4).for_each(|_| send(&sidecar, 50));
    sidecar.stop();
}

#[test]
fn ctrl_c_prints_what_had_finished() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let arguments = format!(
        "bench --url {} --model m --warmup 0 --tokenizer none --format json",
        listener.local_addr().unwrap()
    );
    let mut child = toktach(&arguments).spawn().unwrap();
    for script in [
        Script::reference(&Request::default()),
        Script::error(500, "counted"),
    ] {
        let mut socket = accept(&listener);
        read_request(&mut socket).unwrap();
        answer(&mut socket, script);
    }
    // The warning shows that both replies have been counted.
    BufReader::new(child.stderr.as_mut().unwrap())
        .lines()
        .find(|line| line.as_ref().unwrap().starts_with("warning"))
        .unwrap()
        .unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap());
    let row = &ran.json()["rows"][0];
    assert_eq!(ran.code, 130);
    assert_eq!(row["ok"].as_u64(), Some(1));
    assert_eq!(row["requests"].as_u64(), Some(2));
}

/// Writes a certificate for loopback to `ca`, and gives a server that has its key.
fn identity(ca: &str) -> Arc<rustls::ServerConfig> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(ca, identity.cert.pem()).unwrap();
    let config = tls::server_config(vec![identity.cert.into()], identity.signing_key.into());
    Arc::new(config.unwrap())
}

#[test]
fn the_key_goes_over_verified_tls_and_is_never_printed() {
    let (_folder, ca) = scratch("ca.pem");
    let config = identity(&ca);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        [(); 2].map(|()| {
            let connection = rustls::ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut socket = rustls::StreamOwned::new(connection, accept(&listener));
            let head = read_request(&mut socket).ok()?;
            answer(&mut socket, Script::error(401, "sk-hunter2 is wrong"));
            Some(head)
        })
    });
    let run = |flags: &str| {
        let arguments = format!("bench --url {url} --model m --tokenizer none {flags}");
        Ran::of(toktach(&arguments).env("TOKTACH_API_KEY", "sk-hunter2"))
    };
    run("").exited(1).assert_contains("certificate");
    let trusted = run(&format!("--ca {ca}")).err;
    trusted.assert_contains("401 Unauthorized: [key] is wrong");
    let [first, second] = server.join().unwrap();
    assert!(first.is_none());
    let head = second.unwrap();
    head.assert_contains("authorization: Bearer sk-hunter2\r\n");
}

#[test]
fn https_goes_through_the_proxy_unless_no_proxy_names_the_host() {
    let (_folder, ca) = scratch("ca.pem");
    let config = identity(&ca);
    // Only the proxy can answer for this address, at which nothing listens.
    let [engine, proxy] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [address, proxy_address] = [&engine, &proxy].map(|listener| listener.local_addr().unwrap());
    drop(engine);
    let server = thread::spawn(move || {
        let mut socket = accept(&proxy);
        let head = read_request(&mut socket).unwrap();
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let mut socket =
            rustls::StreamOwned::new(rustls::ServerConnection::new(config).unwrap(), socket);
        read_request(&mut socket).unwrap();
        answer(&mut socket, Script::reference(&Request::default()));
        head
    });
    let run = |no_proxy| {
        let flags = format!(
            "bench --url https://{address} --model m --tokenizer none --warmup 0 --runs 1 --ca {ca}"
        );
        let variables = [
            ("HTTPS_PROXY", format!("http://me:hunter2@{proxy_address}")),
            ("NO_PROXY", String::from(no_proxy)),
        ];
        Ran::of(toktach(&flags).envs(variables))
    };
    run("127.0.0.1").exited(1).assert_lacks("proxy");
    assert_eq!(run("").code, 0);
    let head = server.join().unwrap();
    assert!(head.starts_with(&format!("CONNECT {address} ")), "{head}");
    head.assert_contains("Basic bWU6aHVudGVyMg==");
    let gone = run("").err;
    gone.assert_contains("of HTTPS_PROXY");
    gone.assert_lacks("hunter2");
}
