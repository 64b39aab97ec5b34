//! What the real binary reports, and what it holds, when one of the three parties is held up.

use std::time::Duration;

use super::*;

const DURATIONS: &str = "toktach_request_duration_seconds";

/// Unlike `wait_for_metric`, it lets the test's own clients run meanwhile.
async fn metric_reaches(sidecar: &Sidecar, name: &str, labels: &[&str], value: f64) {
    while sidecar.metric(name, labels) != value {
        tokio::time::sleep(millis(50)).await;
    }
}

/// A chat request of 24 MB, which is mostly an image.
fn large_request() -> Vec<u8> {
    let image = "a".repeat(24_000_000);
    let body = format!(r#"{{"model":"m","stream":true,"messages":[{{"images":["{image}"]}}]}}"#);
    let head = "POST /v1/chat/completions HTTP/1.1\r\nHost: test\r\nContent-Length";
    format!("{head}: {}\r\n\r\n{body}", body.len()).into()
}

#[tokio::test]
async fn held_uploads_are_in_flight_and_give_their_descriptors_back() {
    let (engine, request) = (listen(), large_request());
    let sidecar = start(&engine, &[]);
    let descriptors = || sidecar.metric("process_open_fds", &[]);
    let at_rest = descriptors();
    let mut clients = join_all((0..20).map(|_| connect(&sidecar))).await;
    let in_flight = ["model=\"m\"", "waiting"];
    tokio::select! {
        _ = join_all(clients.iter_mut().map(|client| client.send(&request))) => panic!("not held"),
        () = metric_reaches(&sidecar, "toktach_requests_in_flight", &in_flight, 20.0) => {}
    }
    clients.into_iter().for_each(Peer::reset);
    sidecar.wait_for_metric("toktach_requests_total", &["client_abort"], 20.0);
    assert_eq!(sidecar.metric("toktach_requests_in_flight", &[]), 0.0);
    // Each had been held for a tenth of a second by the time that it showed.
    assert!(sidecar.metric("toktach_abandoned_wait_seconds_sum", &[]) >= 2.0);
    until("the descriptors", || descriptors() <= at_rest).await;
}

#[tokio::test]
async fn the_wait_of_a_held_upload_is_in_its_time_to_first_token() {
    let engine = listen();
    let sidecar = start(&engine, &[]);
    let mut client = connect(&sidecar).await;
    let serve = async {
        let mut engine = accept(&engine).await;
        metric_reaches(&sidecar, "toktach_requests_in_flight", &[], 1.0).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        engine.message().await;
        engine.send(first_token()).await;
        engine
    };
    let ((), engine) = tokio::join!(client.send(large_request()), serve);
    client.head().await;
    client.chunk().await;
    assert_eq!(sidecar.metric("toktach_requests_in_flight", &[]), 1.0);
    finish((client, engine)).await;
    sidecar.wait_for_metric("toktach_time_to_first_token_seconds_count", &[], 1.0);
    assert!(sidecar.metric("toktach_time_to_first_token_seconds_sum", &[]) >= 1.1);
}

#[tokio::test]
async fn a_connection_whose_reply_waited_through_a_pause_is_not_reused() {
    let engine = listen();
    let sidecar = start(&engine, &["--upstream-idle-timeout=1h"]);
    let (mut client, mut engine) = open_stream(&sidecar, &engine).await;
    sidecar.signal(Signal::STOP);
    tokio::time::sleep(millis(500)).await;
    engine.send(last_event()).await;
    sidecar.signal(Signal::CONT);
    assert_eq!(client.chunks().await.0, DONE.as_bytes());
    engine.assert_closed().await;
}

#[tokio::test]
async fn a_pause_of_the_sidecar_is_skipped_and_not_blamed_on_the_engine() {
    let engine = listen();
    let sidecar = start(&engine, &[]);
    let mut decoding = open_stream(&sidecar, &engine).await;
    let mut waiting = ask(&sidecar, &engine).await;
    waiting.1.send(EVENTS).await;
    waiting.0.head().await;

    sidecar.signal(Signal::STOP);
    tokio::time::sleep(millis(500)).await;
    for _ in 0..20 {
        decoding.1.send(chunk(TOKEN)).await;
        waiting.1.send(chunk(TOKEN)).await;
    }
    sidecar.signal(Signal::CONT);
    for (mut client, mut engine) in [decoding, waiting] {
        engine.send(last_event()).await;
        assert_eq!(
            client.chunks().await.0,
            (TOKEN.repeat(20) + DONE).as_bytes()
        );
    }
    sidecar.wait_for_metric("toktach_requests_total", &["\"ok\""], 2.0);
    sidecar.wait_for_skips("sidecar_paused", 2);
    assert_eq!(sidecar.metric("toktach_streamed_tokens_total", &[]), 41.0);
    for (histogram, samples) in [
        ("toktach_time_to_first_token_seconds", 1.0),
        ("toktach_inter_token_latency_seconds", 0.0),
        ("toktach_output_tokens_per_second", 0.0),
        (DURATIONS, 0.0),
    ] {
        let count = format!("{histogram}_count");
        assert_eq!(sidecar.metric(&count, &[]), samples, "{histogram}");
    }
}

#[tokio::test]
async fn a_slow_clients_wait_is_not_the_requests_duration() {
    const WAIT: Duration = Duration::from_secs(2);
    let engine = listen();
    let sidecar = start(&engine, &[]);
    let padding = " ".repeat(8 << 20);
    let whole = format!(r#"{{"choices":[{{"message":{{"content":"a"}}}}]{padding}}}"#);
    let stream = format!(": {}\n\n", " ".repeat(1 << 10)).repeat(8 << 10) + TOKEN + DONE;
    for (media_type, body) in [("application/json", whole), ("text/event-stream", stream)] {
        let mut client = connect(&sidecar).await;
        client.hold_little();
        client.send(CHAT).await;
        let mut engine = accept(&engine).await;
        engine.message().await;
        let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: {media_type}");
        let reply = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let read = async {
            tokio::time::sleep(WAIT).await;
            client.message().await.1
        };
        assert!(tokio::join!(engine.send(reply), read).1 == body.as_bytes());
    }
    // A whole reply was ready when the wait began. When a stream would have ended is unknown.
    sidecar.wait_for_metric("toktach_requests_total", &["\"ok\""], 2.0);
    sidecar.wait_for_skips("slow_client", 1);
    assert!(sidecar.metric(&format!("{DURATIONS}_count"), &[]) <= 1.0);
    assert!(sidecar.metric(&format!("{DURATIONS}_sum"), &[]) < WAIT.as_secs_f64());
}

#[tokio::test]
async fn the_admin_port_answers_while_clients_hold_every_descriptor() {
    let engine = listen();
    let sidecar = limited_to(96, &engine);
    // Half of them idle, and half with a request, which needs a second descriptor.
    let mut crowd = join_all((0..120).map(|_| connect(&sidecar))).await;
    for client in crowd.iter_mut().step_by(2) {
        client.0.write_all(CHAT.as_bytes()).await.unwrap();
    }
    until("the warning", || sidecar.log().contains("cannot accept")).await;
    for page in ["/healthz", "/metrics"] {
        assert_eq!(sidecar.admin_get(page).0, 200);
    }
}

#[tokio::test]
async fn the_debug_log_follows_each_upstream_connection_and_holds_no_content() {
    let engine = listen();
    let sidecar = start(
        &engine,
        &["--log-level=debug", "--upstream-idle-timeout=1h"],
    );
    let (mut client, mut engine) = open_stream(&sidecar, &engine).await;
    engine.send(LAST_CHUNK).await;
    client.chunks().await;
    client
        .send(CHAT.replace("completions", "completions?key=hush"))
        .await;
    engine.message().await;
    drop(client);
    until("the close", || sidecar.log().contains("connection closed")).await;
    let log = sidecar.log();
    let events = log
        .lines()
        .filter_map(|line| line.split_once("upstream connection "));
    assert_eq!(
        events.map(|(_, event)| event).collect::<Vec<_>>(),
        [
            "opened connection=1",
            "pooled connection=1",
            "reused connection=1",
            "closed connection=1 because=\"its exchange ended early\"",
        ]
    );
    // Of the query, the request's body and the reply's.
    for content in ["hush", "\"stream\"", "delta"] {
        assert!(!log.contains(content), "{log}");
    }
}
