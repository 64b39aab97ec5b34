//! What RFC 9110 and RFC 9112 ask of a gateway's own replies and of the fields that it handles.

use toktach::proxy::Refusal;

use crate::support::*;

fn assert_dated(head: &Head) {
    let date = head
        .get("date")
        .unwrap_or_else(|| panic!("no Date in {head:?}"));
    assert!(httpdate::parse_http_date(date).is_ok(), "{date}");
}

#[tokio::test]
async fn a_request_needs_exactly_one_valid_host() {
    let rig = Rig::new();
    let hosts = [
        "",
        "Host: a\r\nHost: a\r\n",
        "Host: a b\r\n",
        "Host: user@a\r\n",
    ];
    for host in hosts {
        for target in ["/", "http://test/"] {
            let mut client = rig
                .client(format!("GET {target} HTTP/1.1\r\n{host}\r\n"))
                .await;
            assert_eq!(client.failure().await.0, 400, "{host:?}");
        }
    }
    rig.tap.assert_refused(&[Refusal::BadRequest; 8]).await;
    rig.assert_engine_untouched().await;
}

#[tokio::test]
async fn max_forwards_is_counted_down_and_answered_at_zero() {
    let rig = Rig::new();
    let request =
        |method, hops| format!("{method} / HTTP/1.1\r\nHost: test\r\nMax-Forwards: {hops}\r\n\r\n");
    for (method, status) in [("OPTIONS", 200), ("TRACE", 405)] {
        let (head, body) = rig.client(request(method, "0")).await.message().await;
        assert_eq!((head.status(), body.is_empty()), (status, status == 200));
        assert!(head.get("allow").unwrap().contains("POST"));
    }
    rig.assert_engine_untouched().await;
    for (method, sent, forwarded) in [
        ("OPTIONS", "1", "0"),
        ("TRACE", "70", "69"),
        ("OPTIONS", "many", "many"),
        ("GET", "0", "0"),
    ] {
        let head = rig.forwarded(&request(method, sent)).await;
        assert_eq!(head.get("max-forwards"), Some(forwarded));
    }
}

#[tokio::test]
async fn every_reply_of_the_proxys_own_has_a_date_and_what_its_status_needs() {
    let (_held, address) = closed_port();
    let rig = Rig::with(|settings| {
        settings.upstream = format!("http://{address}").parse().unwrap();
        settings.max_header_bytes = 1000;
    });
    let post = |fields: &str| format!("POST / HTTP/1.1\r\nHost: test\r\n{fields}\r\n\r\n");
    for (request, status) in [
        ("not HTTP\r\n\r\n".into(), 400),
        (post("Content-Length: -1"), 400),
        (post("Transfer-Encoding: gzip"), 400),
        (
            "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n".into(),
            400,
        ),
        ("CONNECT test:1 HTTP/1.1\r\nHost: test\r\n\r\n".into(), 405),
        (post(&format!("X: {}", "a".repeat(1000))), 431),
        (post("Transfer-Encoding: gzip, chunked"), 501),
        (POST.into(), 502),
    ] {
        let (head, _) = rig.client(&request).await.message().await;
        assert_eq!(head.status(), status, "{request}");
        assert_dated(&head);
        assert_eq!(head.get("allow").is_some(), status == 405);
    }
}

#[tokio::test]
async fn the_proxys_own_reply_to_head_has_no_body() {
    let (_held, address) = closed_port();
    let rig =
        Rig::with(|settings| settings.upstream = format!("http://{address}").parse().unwrap());
    for (fields, status) in [
        ("Host: test\r\nConnection: close\r\n", 502),
        ("", 400),
        ("TE: trailers\r\n", 400),
    ] {
        let mut client = rig.client(format!("HEAD / HTTP/1.1\r\n{fields}\r\n")).await;
        assert_eq!(client.head().await.status(), status);
        client.assert_closed().await;
    }
}

#[tokio::test]
async fn a_426_still_names_the_protocol_that_it_requires() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.open(GET).await;
    let fields = "Upgrade: websocket\r\nConnection: Upgrade\r\nContent-Length: 0";
    engine
        .send(format!("HTTP/1.1 426 Upgrade Required\r\n{fields}\r\n\r\n"))
        .await;
    let head = client.head().await;
    assert_eq!(head.get("upgrade"), Some("websocket"));
    assert_eq!(head.get("connection"), Some("upgrade"));
}

#[tokio::test]
async fn a_connection_may_change_from_one_path_to_the_other() {
    let rig = Rig::new();
    let chunked =
        "POST / HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n";
    let mut client = rig.client([POST, chunked, POST].concat()).await;
    for _ in 0..3 {
        let mut engine = rig.accept().await;
        assert_eq!(engine.message().await.1, b"{}");
        engine
            .send(OK.replace("OK", "OK\r\nConnection: close"))
            .await;
        assert_eq!(client.message().await.1, b"ok");
    }
}

#[tokio::test]
async fn a_reply_of_the_proxys_own_to_an_http2_head_has_no_body() {
    let (_held, address) = closed_port();
    let rig = Rig::with(|s| s.upstream = format!("http://{address}").parse().unwrap());
    let mut client = framed::Client::over(rig.connect().await).await;
    let request = http::Request::head("http://test/").body(framed::whole(""));
    let reply = client.send(request.unwrap()).await;
    assert_eq!(reply.status(), 502);
    let (body, end) = framed::rest(reply.into_body()).await;
    assert!(body.is_empty() && end.is_ok(), "{end:?}");
}
