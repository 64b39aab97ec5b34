use toktach::proxy::HostHeader;

use crate::support::*;

const HOP_BY_HOP: &str = "Connection: keep-alive, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\n\
    Proxy-Connection: keep-alive\r\nTE: gzip\r\nUpgrade: spdy\r\n";

#[tokio::test]
async fn hop_by_hop_headers_are_removed_both_ways() {
    let rig = Rig::new();
    let request = format!("GET / HTTP/1.1\r\nHost: test\r\n{HOP_BY_HOP}\r\n");
    let (mut client, mut engine) = rig.ends(request).await;
    assert_eq!(engine.head().await.lines, ["Host: test"]);
    let reply = format!("HTTP/1.1 200 OK\r\n{HOP_BY_HOP}Content-Length: 0\r\n\r\n");
    engine.send(reply).await;
    assert_eq!(client.head().await.lines, ["Content-Length: 0"]);
}

#[tokio::test]
async fn other_headers_keep_their_spelling_and_repeats() {
    let rig = Rig::new();
    let sent = [
        "Host: test",
        "Authorization: Bearer k",
        "x-MiXed: caf\u{e9}",
        "X-Many: 1",
        "X-Many: 2",
        "Content-Length: 1",
    ];
    // Only the order among fields of one name has meaning.
    let assert_same = |head: &Head| {
        assert_eq!(head.lines.len(), sent.len());
        assert!(sent.iter().all(|&line| head.lines.contains(&line.into())));
        assert_eq!(head.all("x-many"), ["1", "2"]);
    };
    let fields = format!("Connection: keep-alive\r\n{}", sent.join("\r\n"));
    let request = format!("PURGE /a%20b//c?key=%2F&x HTTP/1.1\r\n{fields}\r\n\r\n.");
    let (mut client, mut engine) = rig.ends(request).await;
    let (head, _) = engine.message().await;
    assert_eq!(head.start, "PURGE /a%20b//c?key=%2F&x HTTP/1.1");
    assert_same(&head);
    let reply = format!("HTTP/1.1 418 Short And Stout\r\n{fields}\r\n\r\n.");
    engine.send(reply).await;
    let head = client.head().await;
    assert_eq!(head.start, "HTTP/1.1 418 Short And Stout");
    assert_same(&head);
}

#[tokio::test]
async fn host_follows_its_setting() {
    for (setting, expected) in [
        (HostHeader::Auto, Some("test")),
        (HostHeader::Client, Some("test")),
        (HostHeader::Fixed("fixed".parse().unwrap()), Some("fixed")),
        (HostHeader::Upstream, None),
    ] {
        let rig = Rig::with(|settings| settings.host_header = setting);
        let upstream = rig.engine.local_addr().unwrap().to_string();
        let head = rig.forwarded(GET).await;
        assert_eq!(head.get("host"), expected.or(Some(&upstream)));
    }
}

#[tokio::test]
async fn a_request_without_host_gets_the_upstreams() {
    let rig = Rig::new();
    let upstream = rig.engine.local_addr().unwrap().to_string();
    let head = rig.forwarded("GET / HTTP/1.0\r\n\r\n").await;
    assert_eq!(head.get("host"), Some(&*upstream));
}

#[tokio::test]
async fn forwarding_headers_are_added_only_on_request() {
    let request = "GET / HTTP/1.1\r\nHost: test\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n";
    let head = Rig::new().forwarded(request).await;
    assert_eq!(head.lines, ["Host: test", "X-Forwarded-For: 192.0.2.1"]);

    let rig = Rig::with(|settings| settings.forwarded_headers = true);
    let head = rig.forwarded(request).await;
    assert_eq!(head.get("x-forwarded-for"), Some("192.0.2.1, 127.0.0.1"));
    assert_eq!(head.get("x-forwarded-host"), Some("test"));
    assert_eq!(head.get("x-forwarded-proto"), Some("http"));
    assert_eq!(head.get("via"), Some("1.1 toktach"));
}
