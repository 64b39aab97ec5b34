use tokio::io::{AsyncReadExt, AsyncWriteExt};
use toktach::observe::Ending;

use crate::support::*;

/// Sends a message in writes of random sizes, chunked or with a length.
async fn send_in_pieces(peer: &mut Peer, start: &str, body: &[u8], rng: &mut fastrand::Rng) {
    let mut message = Vec::new();
    if rng.bool() {
        message.extend(format!("{start}\r\nContent-Length: {}\r\n\r\n", body.len()).bytes());
        message.extend(body);
    } else {
        message.extend(format!("{start}\r\nTransfer-Encoding: chunked\r\n\r\n").bytes());
        message.extend(pieces(body, rng).into_iter().flat_map(chunk));
        message.extend(LAST_CHUNK.bytes());
    }
    for piece in pieces(&message, rng) {
        peer.send(piece).await;
        tokio::task::yield_now().await;
    }
}

fn pieces<'a>(mut bytes: &'a [u8], rng: &mut fastrand::Rng) -> Vec<&'a [u8]> {
    let mut pieces = Vec::new();
    while !bytes.is_empty() {
        let scale = rng.u32(0..18);
        let piece;
        (piece, bytes) = bytes.split_at(rng.usize(1..=1 << scale).min(bytes.len()));
        pieces.push(piece);
    }
    pieces
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn bodies_pass_byte_for_byte_however_they_are_split() {
    let rig = Rig::new();
    for seed in 0..120 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let [request, reply] = [(); 2].map(|()| {
            let scale = rng.u32(0..20);
            let length = rng.usize(0..1 << scale);
            noise(&mut rng, length)
        });
        let mut engine_rng = rng.fork();
        let client = async {
            let mut client = rig.client("").await;
            let start = "POST / HTTP/1.1\r\nHost: test";
            send_in_pieces(&mut client, start, &request, &mut rng).await;
            client.message().await.1
        };
        let engine = async {
            let mut engine = rig.accept().await;
            let (_, received) = engine.message().await;
            let start = "HTTP/1.1 200 OK\r\nConnection: close";
            send_in_pieces(&mut engine, start, &reply, &mut engine_rng).await;
            received
        };
        let (client_got, engine_got) = tokio::join!(client, engine);
        assert!(engine_got == request && client_got == reply, "seed {seed}");
        let seen = rig.tap.ended(seed as usize).await;
        assert!(
            seen.request == request && seen.reply == reply,
            "seed {seed}"
        );
        assert_eq!(seen.request_ends, 1);
        assert_eq!(seen.ending, Some(Ending::Complete));
    }
}

#[tokio::test]
async fn each_chunk_is_forwarded_before_the_next_exists() {
    let rig = Rig::new();
    let request = "POST / HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n";
    let (mut client, mut engine) = rig.ends(request).await;
    engine.head().await;
    engine.send(STREAM).await;
    client.head().await;
    for word in ["a", "b", "c"] {
        client.send(chunk(word)).await;
        assert_eq!(engine.chunk().await.unwrap(), word.as_bytes());
        engine.send(chunk(word)).await;
        assert_eq!(client.chunk().await.unwrap(), word.as_bytes());
    }
}

#[tokio::test]
async fn a_compressed_body_is_not_touched() {
    let rig = Rig::new();
    let request = "GET / HTTP/1.1\r\nHost: test\r\nAccept-Encoding: gzip\r\n\r\n";
    let (mut client, mut engine) = rig.ends(request).await;
    assert_eq!(engine.head().await.get("accept-encoding"), Some("gzip"));
    let reply = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 3\r\n\r\n\x1f\x8b!";
    engine.send(reply).await;
    let (head, body) = client.message().await;
    assert_eq!(head.get("content-encoding"), Some("gzip"));
    assert_eq!(body, b"\x1f\x8b!");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_large_upload_arrives_whole() {
    const BLOCKS: usize = 64;
    let block = noise(&mut fastrand::Rng::with_seed(1), 1 << 20);
    let length = BLOCKS as u64 * block.len() as u64;
    let rig = Rig::new();
    let request =
        format!("POST /api/blobs/x HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n");
    let (mut client, mut engine) = rig.ends(request).await;
    let head = engine.head().await;
    assert_eq!(head.get("content-length"), Some(&*length.to_string()));
    let send = async {
        for _ in 0..BLOCKS {
            client.send(&block).await;
        }
    };
    let receive = async {
        let mut received = vec![0; block.len()];
        for _ in 0..BLOCKS {
            let read = soon("a block", engine.0.read_exact(&mut received)).await;
            assert!(read.is_ok() && received == block);
        }
        engine.send(OK).await;
    };
    tokio::join!(send, receive);
    assert_eq!(client.message().await.1, b"ok");
}

#[tokio::test]
async fn expect_continue_is_answered() {
    let rig = Rig::new();
    let request =
        "POST / HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    let mut client = rig.client(request).await;
    assert_eq!(client.head().await.status(), 100);
    client.send("{}").await;
    let mut engine = rig.accept().await;
    let (head, body) = engine.message().await;
    assert_eq!((head.get("expect"), &*body), (None, &b"{}"[..]));
    engine.send("HTTP/1.1 103 Early Hints\r\n\r\n").await;
    engine.send(OK).await;
    assert_eq!(client.message().await.0.status(), 200);
}

#[tokio::test]
async fn replies_without_a_body_keep_both_connections_usable() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.open("HEAD / HTTP/1.1\r\nHost: test\r\n\r\n").await;
    let replies = [
        ("200 OK\r\nContent-Length: 1234", Some("1234")),
        ("204 No Content", None),
        ("304 Not Modified\r\nETag: \"x\"", None),
        ("200 OK\r\nContent-Length: 0", Some("0")),
    ];
    for (index, (reply, length)) in replies.into_iter().enumerate() {
        engine.send(format!("HTTP/1.1 {reply}\r\n\r\n")).await;
        let head = client.head().await;
        assert_eq!(head.start[9..12], reply[..3]);
        assert_eq!(head.get("content-length"), length);
        assert_eq!(head.get("transfer-encoding"), None);
        assert_eq!(rig.tap.ending(index).await, Ending::Complete);
        client.send(GET).await;
        assert_eq!(engine.head().await.lines, ["Host: test"]);
    }
}

#[tokio::test]
async fn a_get_keeps_its_chunked_body() {
    let rig = Rig::new();
    let request =
        "GET / HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
    let _client = rig.client(request).await;
    assert_eq!(rig.accept().await.message().await.1, b"hi");
}

#[tokio::test]
async fn an_http10_client_gets_a_stream_without_chunks() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.open("GET / HTTP/1.0\r\n\r\n").await;
    engine.send(format!("{STREAM}2\r\nhi\r\n0\r\n\r\n")).await;
    assert_eq!(client.head().await.get("transfer-encoding"), None);
    let (body, end) = client.rest().await;
    assert!(body == b"hi" && end.is_ok());
}

#[tokio::test]
async fn an_http10_engine_may_end_its_reply_by_closing() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.open(GET).await;
    engine.send("HTTP/1.0 200 OK\r\n\r\nhello").await;
    drop(engine);
    let (head, body) = client.message().await;
    assert_eq!((&*head.start, &*body), ("HTTP/1.1 200 OK", &b"hello"[..]));
    assert_eq!(rig.tap.ending(0).await, Ending::Complete);
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.ends(get("/a") + &get("/b")).await;
    for name in ["a", "b"] {
        assert_eq!(engine.head().await.start, format!("GET /{name} HTTP/1.1"));
        let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n{name}");
        engine.send(reply).await;
        assert_eq!(client.message().await.1, name.as_bytes());
    }
}

#[tokio::test]
async fn http1_trailers_pass() {
    let rig = Rig::new();
    let framing =
        "Transfer-Encoding: chunked\r\nTrailer: x-sum\r\n\r\n1\r\na\r\n0\r\nx-sum: 7\r\n\r\n";
    let request = format!("POST / HTTP/1.1\r\nHost: test\r\nTE: trailers\r\n{framing}");
    let expected = (b"a".to_vec(), Some(vec!["x-sum: 7".to_owned()]));
    let (mut client, mut engine) = rig.ends(request).await;
    assert_eq!(engine.head().await.get("te"), Some("trailers"));
    assert_eq!(engine.chunks().await, expected);
    engine.send(format!("HTTP/1.1 200 OK\r\n{framing}")).await;
    assert_eq!(client.head().await.get("x-sum"), None);
    assert_eq!(client.chunks().await, expected);
}

const WEBSOCKET: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

#[tokio::test]
async fn a_websocket_is_tunnelled() {
    let rig = Rig::with(|settings| settings.idle_timeout = millis(50));
    let request = format!(
        "GET /v1/realtime HTTP/1.1\r\nHost: test\r\n{WEBSOCKET}Sec-WebSocket-Key: k\r\n\r\n"
    );
    let (mut client, mut engine) = rig.ends(request + "eager").await;
    let head = engine.head().await;
    assert_eq!(head.get("upgrade"), Some("websocket"));
    assert_eq!(head.get("connection"), Some("upgrade"));
    assert_eq!(head.get("sec-websocket-key"), Some("k"));
    let reply = format!("HTTP/1.1 101 Switching Protocols\r\n{WEBSOCKET}\r\nhello");
    engine.send(reply).await;
    let head = client.head().await;
    assert_eq!(head.status(), 101);
    assert_eq!(head.get("upgrade"), Some("websocket"));
    assert_eq!(client.exactly(5).await, b"hello");
    assert_eq!(engine.exactly(5).await, b"eager");
    assert_eq!(rig.tap.ending(0).await, Ending::Complete);

    // A tunnel has no idle time-out, and each direction closes by itself.
    tokio::time::sleep(millis(150)).await;
    let bulk = noise(&mut fastrand::Rng::with_seed(2), 1 << 20);
    let send = async {
        client.send(&bulk).await;
        client.0.shutdown().await.unwrap();
    };
    assert!(tokio::join!(send, engine.rest()).1.0 == bulk);
    engine.send("bye").await;
    drop(engine);
    assert_eq!(client.rest().await.0, b"bye");
}

#[tokio::test]
async fn a_declined_upgrade_is_an_ordinary_reply() {
    let rig = Rig::new();
    let upgrade = format!("GET / HTTP/1.1\r\nHost: test\r\n{WEBSOCKET}\r\n");
    let (mut client, _engine) = rig.served(&upgrade).await;
    client.send(POST).await;
    rig.tap.once(1, |seen| seen.request == b"{}").await;
}

#[tokio::test]
async fn an_offer_of_h2c_cannot_hide_traffic_in_a_tunnel() {
    let rig = Rig::new();
    let offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA";
    let request = format!("GET / HTTP/1.1\r\nHost: test\r\n{offer}\r\n\r\n");
    let (mut client, mut engine) = rig.ends(request).await;
    assert_eq!(engine.head().await.lines, ["Host: test"]);
    let reply = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n";
    engine.send(reply).await;
    assert_eq!(client.failure().await.0, 502);
}

/// Single chunks are written straight to the client until its socket fills, part-way through one.
#[tokio::test]
async fn small_chunks_stay_in_order_when_the_clients_socket_fills() {
    let rig = Rig::with(|settings| settings.read_ahead_bytes = 32 << 20);
    let (mut client, mut engine) = rig.open_stream(POST).await;
    let (mut rng, mut total) = (fastrand::Rng::with_seed(6), "first".len());
    for ends in [false, true] {
        let sent = noise(&mut rng, 5 << 20);
        for piece in sent.chunks(1009) {
            engine.send(chunk(piece)).await;
            total += piece.len();
            rig.tap.spin_until_reply_has(total).await;
        }
        if ends {
            engine.0.shutdown().await.unwrap();
            assert!(client.chunks().await == (sent, None));
        } else {
            let mut received = Vec::new();
            while received.len() < sent.len() {
                received.extend(client.chunk().await.unwrap());
            }
            assert!(received == sent);
        }
    }
}

#[tokio::test]
async fn a_chunked_reply_leaves_its_connection_usable_unless_it_says_otherwise() {
    for (header, after, reused) in [
        ("", "", true),
        ("Connection: close\r\n", "", false),
        ("", OK, false),
    ] {
        let rig = Rig::new();
        let (mut client, mut engine) = rig.open(POST).await;
        let interim = "HTTP/1.1 100 Continue\n\n";
        let head =
            format!("{interim}HTTP/1.1 200 OK\r\n{header}Transfer-Encoding: chunked\r\n\r\n");
        engine
            .send(format!("{head}2\r\nhi\r\n{LAST_CHUNK}{after}"))
            .await;
        assert_eq!(client.message().await.1, b"hi");
        client.send(GET).await;
        assert_eq!(
            engine.next_head().await.is_some(),
            reused,
            "{header}{after}"
        );
    }
}

#[tokio::test]
async fn a_length_that_the_engine_repeats_reaches_the_client_once() {
    for lengths in ["2, 2", "2\r\nContent-Length: 2", "002"] {
        let rig = Rig::new();
        let (mut client, mut engine) = rig.open(POST).await;
        let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {lengths}\r\n\r\nok");
        engine.send(&reply).await;
        let (head, body) = client.message().await;
        assert_eq!(
            (head.get("content-length"), &*body),
            (Some("2"), &b"ok"[..])
        );

        client.send(GET.replace("GET", "HEAD")).await;
        engine.head().await;
        engine.send(reply.strip_suffix("ok").unwrap()).await;
        assert_eq!(client.head().await.get("content-length"), Some("2"));
    }
}
