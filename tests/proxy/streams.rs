//! A client's connection around a streamed reply.

use toktach::proxy::Refusal;

use crate::support::*;

async fn finish(client: &mut Peer, engine: &mut Peer) {
    engine.send(format!("4\r\nlast\r\n{LAST_CHUNK}")).await;
    assert_eq!(client.chunks().await, (b"last".to_vec(), Some(vec![])));
}

#[tokio::test]
async fn a_connection_serves_its_next_request_after_a_stream() {
    // Some of that request comes with the first, some during the stream, and the rest after it.
    for (with, during) in [
        (0, 0),
        (0, 9),
        (9, 20),
        (0, POST.len()),
        (POST.len(), POST.len()),
    ] {
        let rig = Rig::new();
        let (mut client, mut engine) = rig.open_stream(&format!("{POST}{}", &POST[..with])).await;
        client.send(&POST[with..during]).await;
        finish(&mut client, &mut engine).await;
        client.send(&POST[during..]).await;

        assert_eq!(engine.message().await.1, b"{}");
        engine.send(STREAM).await;
        assert_eq!(client.head().await.status(), 200);
        finish(&mut client, &mut engine).await;
        assert_eq!(rig.tap.count(|_| true), 2);
    }
}

#[tokio::test]
async fn a_stream_ends_a_connection_that_must_not_be_used_again() {
    let two_framings = "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
    for rest in ["Connection: Close\r\n\r\n", two_framings] {
        let rig = Rig::new();
        let request = format!("POST / HTTP/1.1\r\nHost: test\r\n{rest}{GET}");
        let (mut client, mut engine) = rig.open_stream(&request).await;
        finish(&mut client, &mut engine).await;
        client.assert_closed().await;
        assert_eq!(rig.tap.count(|_| true), 1);
    }
}

#[tokio::test]
async fn the_time_outs_apply_again_after_a_stream() {
    let rig = Rig::with(|settings| settings.idle_timeout = millis(200));
    let (mut client, mut engine) = rig.open_stream(POST).await;
    finish(&mut client, &mut engine).await;
    client.assert_closed().await;
    rig.tap.assert_refused(&[]).await;

    // hyper does not say whether it holds part of a head, so there the idle time-out applies to it.
    let cases = [("", "GET / HTT"), ("GET / HTT", "")];
    for (before, after) in &cases[..1 + usize::from(uses_relay())] {
        let rig = Rig::with(|settings| settings.header_timeout = millis(500));
        let (mut client, mut engine) = rig.open_stream(&format!("{POST}{before}")).await;
        finish(&mut client, &mut engine).await;
        client.send(after).await;
        client.assert_closed().await;
        rig.tap.assert_refused(&[Refusal::HeaderTimeout]).await;
    }
}

#[tokio::test]
async fn a_stray_line_end_before_a_stream_does_not_hold_up_the_drain() {
    let mut rig = Rig::new();
    let (mut client, mut engine) = rig.open_stream(&format!("{POST}\r\n")).await;
    finish(&mut client, &mut engine).await;
    rig.shutdown.cancel();
    soon("the drain", &mut rig.serving).await.unwrap();
    rig.tap.assert_refused(&[]).await;
}

#[tokio::test]
async fn the_next_requests_time_out_waits_for_a_slow_client_to_take_its_reply() {
    let rig = Rig::with(|settings| settings.read_ahead_bytes = 32 << 20);
    let (mut client, mut engine) = rig.open_stream(POST).await;
    engine.send(chunk(vec![0; 16 << 20])).await;
    engine.send(LAST_CHUNK).await;
    rig.tap.ended(0).await;
    client.send("GET / HTT").await;
    // Twice the time for a head, and half of the idle time.
    tokio::time::pause();
    tokio::time::sleep(millis(60_000)).await;
    tokio::time::resume();
    let (body, trailers) = client.chunks().await;
    assert_eq!((body.len(), trailers), (16 << 20, Some(vec![])));
}

#[tokio::test]
async fn a_stream_keeps_the_trailers_that_it_announced() {
    for (announced, passed) in [
        ("Trailer: x-sum\r\n", vec!["x-sum: 7".into()]),
        ("", vec![]),
    ] {
        let rig = Rig::new();
        let (mut client, mut engine) = rig
            .open("GET / HTTP/1.1\r\nHost: test\r\nTE: trailers\r\n\r\n")
            .await;
        let head = format!("HTTP/1.1 200 OK\r\n{announced}Transfer-Encoding: chunked\r\n\r\n");
        engine.send(head).await;
        client.head().await;
        engine.send("1\r\na\r\n0\r\nx-sum: 7\r\n\r\n").await;
        assert_eq!(client.chunks().await, (b"a".to_vec(), Some(passed)));
    }
}

#[tokio::test]
async fn a_reply_to_head_gets_no_chunks_though_its_upstream_stays_open() {
    let rig = Rig::http2_upstream();
    let mut client = rig.client("HEAD / HTTP/1.1\r\nHost: test\r\n\r\n").await;
    let mut engine = framed::Engine::over(rig.accept_socket().await);
    let (_, feed) = engine.call().await.stream();
    assert_eq!(client.head().await.status(), 200);
    drop(feed);
    client.send(GET).await;
    let _open = engine.call().await.stream();
    assert_eq!(client.head().await.start, "HTTP/1.1 200 OK");
}
