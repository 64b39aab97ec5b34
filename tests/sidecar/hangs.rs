//! Hangs and probes, against an engine that the test can freeze.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use axum::routing::{get, post};
use axum::{Json, Router};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::RwLock;

use crate::peers::{DONE, chunk};
use crate::support::{Sidecar, wait_for};

/// It serves the base model `m` to the key `open-sesame`, and answers only while `frozen` is free.
struct Engine {
    url: String,
    state: Arc<State>,
    _runtime: Runtime,
}

#[derive(Default)]
struct State {
    frozen: RwLock<()>,
    /// The same for `/metrics`, which a server can answer while its scheduler hangs.
    server_frozen: RwLock<()>,
    scrapes: AtomicU64,
    asked: Mutex<Vec<Value>>,
    /// What `/metrics` says, and how much each reading adds to it.
    tokens: (AtomicU64, AtomicU64),
}

impl Engine {
    fn start() -> Self {
        let state = Arc::new(State::default());
        let (serving, counting) = (state.clone(), state.clone());
        let complete = async move |headers: HeaderMap, Json(body): Json<Value>| {
            if headers
                .get("authorization")
                .is_none_or(|key| key != "Bearer open-sesame")
            {
                return Err(StatusCode::UNAUTHORIZED);
            }
            serving.asked.lock().unwrap().push(body);
            let _thawed = serving.frozen.read().await;
            Ok(([("content-type", "text/event-stream")], chunk("tea") + DONE))
        };
        let metrics = async move || {
            counting.scrapes.fetch_add(1, Relaxed);
            let _thawed = counting.server_frozen.read().await;
            let (tokens, more) = &counting.tokens;
            let tokens = tokens.fetch_add(more.load(Relaxed), Relaxed);
            format!("vllm:generation_tokens_total{{engine=\"0\"}} {tokens}\n")
        };
        let router = Router::new()
            .route("/v1/completions", post(complete))
            .route("/v1/models", get(Json(json!({"data": [{"id": "m"}]}))))
            .route("/metrics", get(metrics));
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"));
        let listener = listener.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, router).into_future());
        Self {
            url,
            state,
            _runtime: runtime,
        }
    }

    fn sidecar(&self, flags: &[&str]) -> Sidecar {
        let upstream = format!("--upstream={}/v1", self.url);
        Sidecar::start(&[&[&upstream, "--tokenizer=none", "--hung-after=1s"], flags].concat())
    }
}

/// The client leaves when this is dropped.
fn ask(sidecar: &Sidecar, stream: bool) -> TcpStream {
    let body = json!({"model": "m", "prompt": "tea", "stream": stream}).to_string();
    let mut client = TcpStream::connect(sidecar.proxy).unwrap();
    let head = "POST /v1/completions HTTP/1.0\r\nAuthorization: Bearer open-sesame\r\n";
    let kind = "Content-Type: application/json\r\n";
    write!(
        client,
        "{head}{kind}Content-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    client
}

fn serve_one(sidecar: &Sidecar) {
    std::io::read_to_string(ask(sidecar, true)).unwrap();
}

#[track_caller]
fn wait_for_verdict(sidecar: &Sidecar, status: u16, logged: &str) {
    sidecar.wait_for_log(logged);
    assert_eq!(sidecar.admin_get("/enginez").0, status);
    assert_eq!(sidecar.admin_get("/readyz").0, 200);
}

#[test]
fn a_hang_outlasts_its_clients_and_ends_when_the_engine_is_restarted() {
    let engine = Engine::start();
    let sidecar = engine.sidecar(&[]);
    serve_one(&sidecar);
    let state = engine.state.clone();
    let _frozen = state.frozen.blocking_write();
    let client = ask(&sidecar, true);
    wait_for_verdict(&sidecar, 503, "the engine is hung: no output for");
    drop(client);
    sidecar.wait_for_requests(&["client_abort"], 1);
    let (status, body) = sidecar.admin_get("/enginez");
    assert!(
        status == 503 && body.contains("1 request unanswered"),
        "{body}"
    );
    assert!(sidecar.metric("toktach_engine_silent_seconds", &[]) >= 1.0);
    assert_eq!(state.asked.lock().unwrap().len(), 2, "there are no probes");

    drop(engine);
    wait_for_verdict(&sidecar, 200, "no longer counts as hung");
}

#[test]
fn a_hang_ends_with_no_traffic_when_a_frozen_server_answers_again() {
    let engine = Engine::start();
    let (sidecar, state) = (engine.sidecar(&[]), &engine.state);
    serve_one(&sidecar);
    let frozen = [&state.frozen, &state.server_frozen].map(RwLock::blocking_write);
    let client = ask(&sidecar, true);
    wait_for_verdict(&sidecar, 503, "the engine is hung");
    drop(client);
    sidecar.wait_for_requests(&["client_abort"], 1);
    wait_for("a reading to time out", || {
        (state.scrapes.load(Relaxed) > 1).then_some(())
    });
    assert_eq!(sidecar.admin_get("/enginez").0, 503);
    drop(frozen);
    wait_for_verdict(&sidecar, 200, "no longer counts as hung");
}

#[test]
fn a_long_whole_reply_is_a_hang_only_once_the_engine_s_counters_stop() {
    let engine = Engine::start();
    let sidecar = engine.sidecar(&[]);
    let (tokens, more) = &engine.state.tokens;
    more.store(1, Relaxed);
    let frozen = engine.state.frozen.blocking_write();
    let _client = ask(&sidecar, false);
    wait_for("readings", || (tokens.load(Relaxed) > 6).then_some(()));
    assert!(!sidecar.log().contains("hung"));
    more.store(0, Relaxed);
    wait_for_verdict(&sidecar, 503, "the engine is hung");
    drop(frozen);
    wait_for_verdict(&sidecar, 200, "no longer counts as hung");
}

#[test]
fn probes_find_an_idle_engine_s_hang_and_stay_out_of_the_figures() {
    let (engine, folder) = (Engine::start(), tempfile::tempdir().unwrap());
    let (key, log) = (folder.path().join("key"), folder.path().join("log"));
    std::fs::write(&key, "\u{feff}open-sesame\r\n").unwrap();
    let sidecar = engine.sidecar(&[
        "--probe-interval=50ms",
        &format!("--probe-key-file={}", key.display()),
        &format!("--request-log={}", log.display()),
    ]);
    wait_for("a probe", || {
        (sidecar.metric("toktach_probes_total", &["\"ok\""]) > 0.0).then_some(())
    });
    let expected = json!({"model": "m", "prompt": "Hi", "max_tokens": 1, "stream": true});
    assert_eq!(engine.state.asked.lock().unwrap()[0], expected);
    let frozen = engine.state.frozen.blocking_write();
    wait_for_verdict(&sidecar, 503, "the engine is hung");
    drop(frozen);
    wait_for_verdict(&sidecar, 200, "no longer counts as hung");
    assert!(!sidecar.admin_get("/metrics").1.contains("model="));
    assert_eq!(std::fs::read_to_string(log).unwrap(), "");
}

#[test]
fn probes_that_the_engine_rejects_are_reported_and_are_no_hang() {
    let engine = Engine::start();
    let sidecar = engine.sidecar(&["--probe-interval=10ms"]);
    wait_for_verdict(&sidecar, 200, "the engine rejects probes");
    assert!(sidecar.log().contains("--probe-key-file"));
}
