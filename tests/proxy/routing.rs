use futures_util::FutureExt;
use toktach::observe::Ending;
use toktach::proxy::Refusal;

use crate::support::*;

#[tokio::test]
async fn only_the_configured_upstream_is_contacted() {
    let rig = Rig::new();
    let decoy = listen();
    let other = decoy.local_addr().unwrap();
    for (request, expected) in [
        (
            format!("GET http://{other}/x?y HTTP/1.1"),
            "GET /x?y".into(),
        ),
        (format!("GET http://{other}?y HTTP/1.1"), "GET /?y".into()),
        (format!("GET http://{other} HTTP/1.1"), "GET /".into()),
        (format!("GET /x HTTP/1.1\r\nHost: {other}"), "GET /x".into()),
        (
            format!("GET //{other}/x HTTP/1.1"),
            format!("GET //{other}/x"),
        ),
        ("OPTIONS * HTTP/1.1".into(), "OPTIONS *".into()),
    ] {
        let host = if request.contains("Host") {
            ""
        } else {
            "\r\nHost: test"
        };
        let head = rig.forwarded(&format!("{request}{host}\r\n\r\n")).await;
        assert_eq!(head.start, format!("{expected} HTTP/1.1"));
    }
    for (method, status) in [("CONNECT", 405), ("GET", 400)] {
        let request = format!("{method} {other} HTTP/1.1\r\nHost: test\r\n\r\n");
        assert_eq!(rig.client(request).await.failure().await.0, status);
    }
    rig.tap.assert_refused(&[Refusal::BadRequest; 2]).await;
    rig.assert_engine_untouched().await;
    assert!(decoy.accept().now_or_never().is_none());
}

#[tokio::test]
async fn a_redirect_is_relayed_not_followed() {
    let rig = Rig::new();
    let decoy = listen();
    let location = format!("http://{}/", decoy.local_addr().unwrap());
    let (mut client, mut engine) = rig.open(POST).await;
    let reply = format!("HTTP/1.1 307 Go\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n");
    engine.send(reply).await;
    let head = client.head().await;
    assert_eq!(head.status(), 307);
    assert_eq!(head.get("location"), Some(&*location));
    assert!(decoy.accept().now_or_never().is_none());
}

fn under(prefix: &str) -> Rig {
    Rig::with(|settings| {
        let upstream = format!("http://{}{prefix}", settings.upstream.authority().unwrap());
        settings.upstream = upstream.parse().unwrap();
    })
}

#[tokio::test]
async fn an_upstream_ending_in_v1_serves_every_kind_of_client() {
    for (prefix, asked, expected) in [
        ("/v1", "/v1/chat/completions", "/v1/chat/completions"),
        ("/v1", "/chat/completions?a=b", "/v1/chat/completions?a=b"),
        ("/v1/", "/models", "/v1/models"),
        ("/v1", "/api/chat", "/api/chat"),
        ("/v1", "/metrics", "/metrics"),
        ("/v1", "/health", "/health"),
        ("/openai/v1", "/v1/responses", "/openai/v1/responses"),
        ("/openai/v1", "/responses", "/openai/v1/responses"),
        ("/llm", "/v1/models", "/llm/v1/models"),
        ("", "/chat/completions", "/chat/completions"),
    ] {
        let rig = under(prefix);
        let head = rig.forwarded(&get(asked)).await;
        assert_eq!(head.start, format!("GET {expected} HTTP/1.1"));
        assert!(asked.starts_with(&rig.tap.ended(0).await.path));
    }
}

#[tokio::test]
async fn a_path_cannot_climb_out_of_the_upstreams_prefix() {
    let rig = under("/tenant");
    for path in ["/../x", "/a/%2E%2e/%2e./x", "/..%2fx", "/..;/x", "/a/.."] {
        let mut client = rig.client(get(path)).await;
        assert_eq!(client.failure().await.0, 400, "{path}");
    }
    let head = rig.forwarded(&get("/a..b?x=/../")).await;
    assert_eq!(head.start, "GET /tenant/a..b?x=/../ HTTP/1.1");
}

const SMUGGLED: &str = "GET /smuggled HTTP/1.1\r\nHost: test\r\n\r\n";

#[tokio::test]
async fn ambiguous_framing_cannot_smuggle_a_request() {
    let rig = Rig::new();
    let framings = [
        "Content-Length: 0\r\nContent-Length: 5",
        "Content-Length: 0, 5",
        "Content-Length: +5",
        "Content-Length : 5",
        "Transfer-Encoding: xchunked",
        "Transfer-Encoding: chunked, identity",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding : chunked",
        "Transfer-Encoding:\r\n chunked",
        "Host: a\r\nHost: b",
    ];
    for framing in framings {
        let request =
            format!("POST / HTTP/1.1\r\nHost: test\r\n{framing}\r\n\r\n0\r\n\r\n{SMUGGLED}");
        let mut client = rig.client(request).await;
        let status = client.message().await.0.status();
        assert!(matches!(status, 400 | 501), "{framing:?} got {status}");
        client.assert_closed().await;
    }
    let expected = framings.map(|_| Refusal::BadRequest);
    rig.tap.assert_refused(&expected).await;
    rig.assert_engine_untouched().await;
}

#[tokio::test]
async fn a_request_with_two_framings_is_forwarded_with_one_and_ends_its_connection() {
    let length = format!("Content-Length: {}", 11 + SMUGGLED.len());
    let chunked = "Transfer-Encoding: chunked";
    for (first, second) in [(&*length, chunked), (chunked, &*length)] {
        let rig = Rig::new();
        let body = format!("1\r\na\r\n0\r\n\r\n{SMUGGLED}");
        let request = format!("POST / HTTP/1.1\r\nHost: test\r\n{first}\r\n{second}\r\n\r\n{body}");
        let (mut client, mut engine) = rig.ends(request).await;
        assert_eq!(engine.message().await.1, b"a");
        answer_ok(&mut client, &mut engine).await;
        client.assert_closed().await;
        assert_eq!(rig.tap.count(|_| true), 1);
    }
}

#[tokio::test]
async fn naming_the_length_as_hop_by_hop_does_not_unframe_the_body() {
    let rig = Rig::new();
    let length = format!("Content-Length: {}", SMUGGLED.len());
    let request =
        format!("GET / HTTP/1.1\r\nHost: test\r\nConnection: content-length\r\n{length}\r\n\r\n");
    let _client = rig.client(request + SMUGGLED).await;
    assert_eq!(rig.accept().await.message().await.1, SMUGGLED.as_bytes());
}

#[tokio::test]
async fn a_malformed_chunk_never_completes_the_request() {
    for malformed in [
        "zz\r\n",
        "1\nb\r\n0\r\n\r\n",
        "1;a\nb\r\n0\r\n\r\n",
        "1\r\nbb\r\n",
    ] {
        let rig = Rig::new();
        let request =
            "POST / HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n";
        let (mut client, mut engine) = rig.ends(request).await;
        engine.head().await;
        engine.chunk().await;
        client.send(format!("{malformed}{SMUGGLED}")).await;
        assert_eq!(engine.chunks().await.1, None, "{malformed:?}");
        assert_eq!(client.failure().await.0, 400);
        client.assert_closed().await;
        assert_eq!(rig.tap.ending(0).await, Ending::ClientLeft);
    }
}

#[tokio::test]
async fn bytes_after_a_reply_never_answer_another_request() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.open(GET).await;
    let surplus = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstale";
    engine.send(format!("{OK}{surplus}")).await;
    assert_eq!(client.message().await.1, b"ok");
    client.send(GET).await;
    let mut fresh = rig.accept().await;
    fresh.head().await;
    answer_ok(&mut client, &mut fresh).await;
}
