//! No prompt, completion, credential or query string leaves the sidecar.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::peers::{Engine, request};
use crate::support::{AssertText, Ran, Sidecar, toktach};

const SECRET: &str = "sesame";

#[test]
fn nothing_private_reaches_a_log_a_scrape_or_the_page() {
    let folder = tempfile::tempdir().unwrap();
    let request_log = folder.path().join("requests.jsonl");
    // It takes the connection and never answers.
    let collector = Engine::start();
    let engine = Engine::start();
    let mut command = toktach();
    command.args(["--upstream", &engine.url(), "--log-level=trace"]);
    command.args(["--traces", "--otlp-endpoint", &collector.url()]);
    command.args(["--otlp-headers", &format!("authorization={SECRET}")]);
    command.arg("--request-log").arg(&request_log);
    let mut sidecar = Sidecar::spawn(command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "50"));
    let target = format!("POST /v1/chat/completions?key={SECRET}");
    let headers = format!("Authorization: Bearer {SECRET}\r\nCookie: {SECRET}\r\n");
    let call = || engine.call(&sidecar, &target, &headers, &request("m", SECRET));
    call().answer(SECRET);
    for reply in [
        format!("HTTP/1.1 500 {SECRET}\r\n\r\n{SECRET}"),
        format!("HTTP/1.1 200 OK\r\n\r\ndata: {{{SECRET}\n\n"),
        format!("{SECRET}\r\n\r\n"),
    ] {
        let body = call().finish(reply.as_bytes());
        assert!(reply.starts_with("HTTP") || !String::from_utf8_lossy(&body).contains(SECRET));
    }
    let mut malformed = TcpStream::connect(sidecar.proxy).unwrap();
    write!(malformed, "{target} HTTP/1.1\r\n{SECRET}\r\n\r\n").unwrap();
    let _ = malformed.read(&mut [0; 1]);
    sidecar.wait_for_metric("toktach_requests_total", &[], 4.0);

    let mut published = ["/metrics", "/", "/live.json"]
        .map(|path| sidecar.admin_get(path))
        .to_vec();
    sidecar.stop();
    published.extend([
        (200, sidecar.log()),
        (200, std::fs::read_to_string(request_log).unwrap()),
    ]);
    for (status, text) in published {
        assert!(status == 200 && !text.is_empty(), "{status} {text}");
        text.assert_lacks(SECRET);
    }
}

#[test]
fn check_prints_no_credential_even_when_it_fails() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("toktach.toml");
    let files = [
        format!(
            "otlp_endpoint = 'http://collector:4318/?key={SECRET}'\notlp_headers = {{ key = '{SECRET}' }}"
        ),
        format!("otlp_endpoint = 'http://user:{SECRET}@collector:4318'"),
        format!("otlp_endpoint = 'ftp://collector/ a?key={SECRET}'"),
        format!("otlp_headers = {{ key = {SECRET} }}"),
        format!("otlp_headers = 'Bearer {SECRET}'"),
        format!("otlp_headers = 'Authorization: Basic {SECRET}=='"),
        format!("otlp_headers = {{ 'bad name' = '{SECRET}' }}"),
        format!("upstream = 'https://user:{SECRET}@engine'"),
        format!("upstream = 'https://user:a#{SECRET}@engine'"),
        format!("upstream = 'https://engine/v1?key={SECRET}'"),
    ];
    for text in files {
        std::fs::write(&file, &text).unwrap();
        let mut check = toktach();
        check
            .args(["check", "--tokenizer", "none", "--config"])
            .arg(&file)
            .env("OTEL_EXPORTER_OTLP_HEADERS", format!("key={SECRET}"));
        if !text.starts_with("upstream") {
            check.args(["--upstream", "engine:8000"]);
        }
        let Ran { out, err, .. } = Ran::of(&mut check);
        assert!(!(out.is_empty() && err.is_empty()));
        (out + &err).assert_lacks(SECRET);
    }
}
