use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;
use toktach::observe::Ending;
use toktach::proxy::Settings;

use crate::support::*;

#[tokio::test]
async fn an_unreachable_engine_gives_a_502_that_names_the_cause() {
    let (_held, address) = closed_port();
    let rig = Rig::with(|s| s.upstream = format!("http://{address}").parse().unwrap());
    let mut client = rig.client("").await;
    for (index, prompt) in [vec![b'a'; 2], vec![b'a'; 1 << 20]].iter().enumerate() {
        let head = post_head(prompt.len()).replace("POST /", "POST /?key=k");
        client.send([head.as_bytes(), prompt].concat()).await;
        let message = client.bad_gateway("upstream_unreachable").await;
        assert!(message.contains("refused"));
        let seen = rig.tap.ended(index).await;
        assert_eq!(seen.ending, Some(Ending::Unreachable));
        assert_eq!(seen.status, None);
        assert!(seen.request == *prompt && seen.request_ends == 1);
    }
}

#[tokio::test]
async fn an_engine_that_answers_nothing_valid_gives_a_502() {
    let rig = Rig::new();
    let replies = [
        "",
        "HTTP/1.1 200 OK\r\nContent-",
        "SSH-2.0-OpenSSH\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    ];
    for (index, reply) in replies.into_iter().enumerate() {
        let (mut client, mut engine) = rig.open(POST).await;
        engine.send(reply).await;
        drop(engine);
        client.bad_gateway("upstream_failed").await;
        assert_eq!(rig.tap.ending(index).await, Ending::UpstreamBroke);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_broken_reply_delivers_every_byte_and_then_breaks() {
    let rig = Rig::new();
    for round in 0..100 {
        let (mut client, mut engine) = rig.open(BOTH_WAYS[round / 2 % 2]).await;
        let events: Vec<_> = (0..round * 3).map(|n| format!("data: {n}\n\n")).collect();
        let chunks = events.iter().flat_map(chunk);
        engine
            .send(STREAM.bytes().chain(chunks).collect::<Vec<_>>())
            .await;
        // A reset that overtakes unread data is the network's loss, and differs between systems.
        if round % 2 == 1 && cfg!(target_os = "linux") {
            engine.reset();
        } else {
            drop(engine);
        }
        assert_eq!(client.head().await.status(), 200);
        assert_eq!(client.chunks().await, (events.concat().into_bytes(), None));
        assert_eq!(rig.tap.ending(round).await, Ending::UpstreamBroke);
    }
}

#[tokio::test]
async fn a_slow_client_also_gets_every_byte_before_the_break() {
    let rig = Rig::with(|settings| settings.read_ahead_bytes = 32 << 20);
    let (mut client, mut engine) = rig.open_stream(POST).await;
    let bulk = noise(&mut fastrand::Rng::with_seed(3), 16 << 20);
    engine.send(chunk(&bulk)).await;
    drop(engine);
    assert_eq!(rig.tap.ending(0).await, Ending::UpstreamBroke);
    assert!(client.chunks().await == (bulk, None));
}

#[tokio::test]
async fn a_reply_short_of_its_length_stays_short() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.open(POST).await;
    engine
        .send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
        .await;
    drop(engine);
    assert_eq!(client.head().await.get("content-length"), Some("9"));
    assert_eq!(client.rest().await.0, b"half");
    assert_eq!(rig.tap.ending(0).await, Ending::UpstreamBroke);
}

#[tokio::test]
async fn an_http10_client_sees_a_break_as_a_reset() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.open("GET / HTTP/1.0\r\n\r\n").await;
    engine.send(format!("{STREAM}2\r\nhi\r\n")).await;
    drop(engine);
    client.head().await;
    let (body, end) = client.rest().await;
    assert_eq!(body, b"hi");
    assert_eq!(end.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn an_engine_that_refuses_an_upload_is_heard() {
    let rig = Rig::new();
    let mut client = rig.client(post_head(32 << 20)).await;
    let engine = async {
        let mut engine = rig.accept().await;
        engine.head().await;
        engine.exactly(1000).await;
        engine
            .send("HTTP/1.1 413 Too Big\r\nContent-Length: 2\r\n\r\nno")
            .await;
    };
    // Like most clients, this one reads nothing until it has sent everything.
    tokio::join!(client.send(vec![0; 32 << 20]), engine);
    let (head, body) = client.message().await;
    assert_eq!((head.status(), &*body), (413, &b"no"[..]));
    assert_eq!(head.get("connection"), Some("close"));
}

#[tokio::test]
async fn a_long_reply_to_an_unfinished_request_arrives_whole() {
    const LENGTH: usize = 16 << 20;
    let rig = Rig::with(|settings| settings.read_ahead_bytes = 2 * LENGTH);
    let (mut client, mut engine) = rig.open(BOTH_WAYS[1]).await;
    client.hold_little();
    let head = format!("HTTP/1.1 400 Bad Request\r\nContent-Length: {LENGTH}\r\n\r\n");
    engine.send(head).await;
    engine.send(vec![0; LENGTH]).await;
    assert_eq!(rig.tap.ending(0).await, Ending::Complete);
    assert_eq!(client.head().await.status(), 400);
    assert_eq!(client.rest().await.0.len(), LENGTH);
}

#[tokio::test]
async fn a_request_that_may_have_reached_the_engine_is_never_sent_twice() {
    for request in [POST, GET] {
        let rig = Rig::new();
        let (mut client, mut engine) = rig.served(request).await;
        client.send(request).await;
        engine.message().await;
        drop(engine);
        assert_eq!(client.failure().await.0, 502);
        rig.assert_engine_untouched().await;
    }
}

#[tokio::test]
async fn a_pooled_connection_that_the_engine_closed_is_not_used() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.served(POST).await;
    engine.0.shutdown().await.unwrap();
    client.send(POST).await;
    let mut fresh = rig.accept().await;
    assert_eq!(fresh.message().await.1, b"{}");
    engine.assert_closed().await;
}

#[tokio::test]
async fn an_idle_pooled_connection_is_closed() {
    let rig = Rig::with(|settings| settings.upstream_idle_timeout = millis(50));
    let (_client, mut engine) = rig.open(POST).await;
    engine.send(OK).await;
    engine.assert_closed().await;
}

#[tokio::test]
async fn a_connection_is_not_reused_after_a_stream_from_llama_cpp() {
    let rig = Rig::with(|settings| settings.upstream_idle_timeout = Duration::from_secs(3600));
    let (_client, mut engine) = rig.open(POST).await;
    engine.send("HTTP/1.1 200 OK\r\nServer: llama.cpp\r\nKeep-Alive: timeout=5\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n").await;
    engine.assert_closed().await;
}

#[tokio::test]
async fn a_restarted_engine_is_picked_up_again() {
    let (socket, address) = closed_port();
    let upstream = format!("http://localhost:{}", address.port());
    let mut rig = Rig::with(|settings| settings.upstream = upstream.parse().unwrap());
    let mut client = rig.client(POST).await;
    assert_eq!(client.failure().await.0, 502);
    rig.engine = socket.listen(16).unwrap();
    client.send(POST).await;
    let mut engine = rig.accept().await;
    engine.message().await;
    answer_ok(&mut client, &mut engine).await;
}

/// The engine here always loses the race: a request on a connection that has been idle for five
/// seconds is dropped unanswered, as if its close and the request had crossed. The clock is virtual.
#[tokio::test(start_paused = true)]
async fn ten_thousand_requests_around_the_engines_idle_close_give_no_502() {
    const ENGINE_IDLE: Duration = Duration::from_secs(5);
    // A blocking task keeps the clock from advancing by itself while sockets are busy.
    let (_hold, held) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || held.recv());

    let mut rig = Rig::with(|settings| *settings = Settings::new(settings.upstream.clone()));
    let listener = std::mem::replace(&mut rig.engine, listen());
    let [connections, requests] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let counters = (connections.clone(), requests.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            counters.0.fetch_add(1, Relaxed);
            let requests = counters.1.clone();
            tokio::spawn(async move {
                let (mut engine, mut idle_since) = (Peer::new(stream), Instant::now());
                while let Some(head) = engine.next_head().await {
                    engine.body(&head).await;
                    requests.fetch_add(1, Relaxed);
                    if idle_since.elapsed() >= ENGINE_IDLE {
                        return;
                    }
                    idle_since = Instant::now();
                    engine.send(OK).await;
                }
            });
        }
    });

    let mut clients = join_all((0..20).map(|_| rig.client(""))).await;
    let mut rng = fastrand::Rng::with_seed(4);
    for wave in 0..500 {
        join_all(clients.iter_mut().map(async |client| {
            client.send(POST).await;
            assert_eq!(client.message().await.0.status(), 200, "wave {wave}");
        }))
        .await;
        // Around the pool's time-out, then around the engine's.
        let pause = [2000, 5000][wave % 2] + rng.u64(0..=40) - 20;
        tokio::time::advance(millis(pause)).await;
    }
    assert_eq!(requests.load(Relaxed), 10_000);
    assert!(
        connections.load(Relaxed) < 9_000,
        "the pool was hardly used"
    );
}

#[tokio::test]
async fn a_connection_to_an_http10_engine_is_not_reused() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.open(CHUNKED_POST).await;
    let reply = "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok";
    engine.send(reply).await;
    assert_eq!(client.message().await.1, b"ok");
    client.send(CHUNKED_POST).await;
    engine.assert_closed().await;
    assert_eq!(rig.accept().await.message().await.1, b"{}");
}

#[tokio::test]
async fn a_connection_is_not_reused_with_part_of_its_request_unsent() {
    const LENGTH: usize = 24 << 20;
    let rig = Rig::with(|settings| {
        settings.read_ahead_bytes = 2 * LENGTH;
        settings.total_read_ahead_bytes = 16 * LENGTH;
    });
    let (mut client, mut engine) = rig.ends(post_head(LENGTH)).await;
    client.send(vec![0; LENGTH]).await;
    rig.tap.once(0, |seen| seen.request_ends == 1).await;
    answer_ok(&mut client, &mut engine).await;
    rig.assert_engine_untouched().await;
    assert!(engine.rest().await.0.len() < LENGTH);
}
