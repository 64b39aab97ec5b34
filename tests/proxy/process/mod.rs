//! What only the real binary can show: signals and descriptors.

mod stress;

use std::process::Command;
use std::time::Instant;

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::binary::{Sidecar, Signal, wait_for};
use crate::support::*;

const CHAT: &str = "POST /v1/chat/completions HTTP/1.1\r\nHost: test\r\nContent-Length: 27\r\n\r\n\
    {\"model\":\"m\",\"stream\":true}";
const EVENTS: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
const TOKEN: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
const DONE: &str = "data: [DONE]\n\n";

fn flags(engine: &TcpListener) -> [String; 2] {
    let upstream = format!("--upstream={}", engine.local_addr().unwrap());
    [upstream, "--tokenizer=none".into()]
}

fn start(engine: &TcpListener, more: &[&str]) -> Sidecar {
    Sidecar::spawn(crate::binary::toktach().args(flags(engine)).args(more))
}

fn limited_to(descriptors: usize, engine: &TcpListener) -> Sidecar {
    let script = format!(r#"ulimit -n {descriptors} && exec "$@""#);
    let mut limited = Command::new("/bin/sh");
    limited.env_clear().args(["-c", &script, "sh"]);
    Sidecar::spawn(
        limited
            .arg(env!("CARGO_BIN_EXE_toktach"))
            .args(flags(engine)),
    )
}

fn first_token() -> Vec<u8> {
    [EVENTS.as_bytes(), &chunk(TOKEN)].concat()
}

fn last_event() -> Vec<u8> {
    [&chunk(DONE), LAST_CHUNK.as_bytes()].concat()
}

async fn connect(sidecar: &Sidecar) -> Peer {
    Peer::new(TcpStream::connect(sidecar.proxy).await.unwrap())
}

async fn accept(listener: &TcpListener) -> Peer {
    Peer::new(soon("a request", listener.accept()).await.unwrap().0)
}

/// A client, and the engine that has read its request.
async fn ask(sidecar: &Sidecar, engine: &TcpListener) -> (Peer, Peer) {
    let mut client = connect(sidecar).await;
    client.send(CHAT).await;
    let mut engine = accept(engine).await;
    engine.message().await;
    (client, engine)
}

/// The client and the engine of a stream that has had one token.
async fn open_stream(sidecar: &Sidecar, engine: &TcpListener) -> (Peer, Peer) {
    let (mut client, mut engine) = ask(sidecar, engine).await;
    engine.send(first_token()).await;
    client.head().await;
    assert_eq!(client.chunk().await.unwrap(), TOKEN.as_bytes());
    (client, engine)
}

async fn finish((mut client, mut engine): (Peer, Peer)) {
    engine.send(last_event()).await;
    assert_eq!(client.chunks().await, (DONE.into(), Some(vec![])));
}

fn begin_drain(sidecar: &Sidecar) {
    sidecar.signal(Signal::TERM);
    let unready = || (sidecar.admin_get("/readyz").0 == 503).then_some(());
    wait_for("/readyz to fail", unready);
}

#[tokio::test]
async fn sigterm_fails_readiness_finishes_streams_flushes_and_exits_zero() {
    let (engine, collector, log) = (listen(), listen(), tempfile::NamedTempFile::new().unwrap());
    let mut sidecar = start(
        &engine,
        &[
            &format!("--request-log={}", log.path().display()),
            &format!("--otlp-endpoint=http://{}", collector.local_addr().unwrap()),
            "--otlp-interval=1h",
        ],
    );
    let stream = open_stream(&sidecar, &engine).await;
    begin_drain(&sidecar);
    assert_eq!(sidecar.admin_get("/healthz").0, 200);
    finish(stream).await;

    let mut export = accept(&collector).await;
    let (_, body) = export.message().await;
    assert!(memchr::memmem::find(&body, b"gen_ai.server.request.duration").is_some());
    export
        .send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        .await;
    assert_eq!(sidecar.wait().code(), Some(0));
    let line = std::fs::read_to_string(log.path()).unwrap();
    assert!(line.contains(r#""outcome":"ok""#), "{line}");
}

#[tokio::test]
async fn the_last_scrape_holds_the_streams_that_the_deadline_cut() {
    let engine = listen();
    let sidecar = start(&engine, &["--drain-timeout=100ms", "--linger=1h"]);
    let (mut client, _engine) = open_stream(&sidecar, &engine).await;
    begin_drain(&sidecar);
    assert_eq!(client.chunks().await, (vec![], None));
    sidecar.wait_for_metric("toktach_requests_total", &["truncated"], 1.0);
}

#[tokio::test]
async fn a_second_signal_exits_at_once() {
    let engine = listen();
    let mut sidecar = start(&engine, &[]);
    let (mut client, _engine) = open_stream(&sidecar, &engine).await;
    begin_drain(&sidecar);
    sidecar.signal(Signal::INT);
    assert!(!sidecar.wait().success());
    assert_eq!(client.chunks().await, (vec![], None));
}

#[tokio::test]
async fn health_and_readiness_do_not_depend_on_the_engine() {
    let (_held, address) = closed_port();
    let sidecar = Sidecar::start(&[&format!("--upstream={address}"), "--tokenizer=none"]);
    let mut client = connect(&sidecar).await;
    client.send(CHAT).await;
    assert_eq!(client.failure().await.0, 502);
    sidecar.wait_for_metric("toktach_requests_total", &["unreachable"], 1.0);
    for page in ["/healthz", "/readyz"] {
        assert_eq!(sidecar.admin_get(page).0, 200);
    }
}

#[tokio::test]
async fn running_out_of_descriptors_neither_ends_nor_spins_the_process() {
    let engine = listen();
    let sidecar = limited_to(48, &engine);
    let mut stream = open_stream(&sidecar, &engine).await;

    let began = Instant::now();
    let crowd = join_all((0..60).map(|_| connect(&sidecar))).await;
    until("the warning", || sidecar.log().contains("cannot accept")).await;
    tokio::time::sleep(millis(300)).await;
    stream.1.send(chunk(TOKEN)).await;
    assert_eq!(stream.0.chunk().await.unwrap(), TOKEN.as_bytes());
    // Each is closed by the proxy in its turn, so that all are gone before the next request.
    for mut client in crowd {
        client.0.shutdown().await.unwrap();
        client.assert_closed().await;
    }
    let attempts = sidecar.metric("toktach_refused_requests_total", &["accept_error"]);
    let paced = began.elapsed().as_secs_f64() * 20.0 + 1.0;
    assert!((1.0..=paced).contains(&attempts), "{attempts} attempts");

    let later = open_stream(&sidecar, &engine).await;
    finish(stream).await;
    finish(later).await;
}
