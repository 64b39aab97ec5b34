use toktach::observe::Ending;
use toktach::proxy::Refusal;

use crate::support::*;

fn with_header_of(bytes: usize) -> String {
    format!(
        "GET / HTTP/1.1\r\nHost: test\r\nX-Big: {}\r\n\r\n",
        "a".repeat(bytes)
    )
}

#[tokio::test]
async fn headers_past_their_bound_get_a_431() {
    let rig = Rig::new();
    let many = format!(
        "GET / HTTP/1.1\r\nHost: test\r\n{}\r\n",
        "X: 1\r\n".repeat(300)
    );
    for request in [with_header_of(66 << 10), with_header_of(1 << 20), many] {
        assert_eq!(rig.client(request).await.head().await.status(), 431);
    }
    rig.tap.assert_refused(&[Refusal::HeadersTooLarge; 3]).await;
    let head = rig.forwarded(&with_header_of(63 << 10)).await;
    assert_eq!(head.get("x-big").unwrap().len(), 63 << 10);

    let rig = Rig::with(|settings| settings.max_header_bytes = 1000);
    let mut client = rig.client(with_header_of(2000)).await;
    assert_eq!(client.head().await.status(), 431);
}

#[tokio::test]
async fn connections_past_their_bound_get_a_503() {
    let rig = Rig::with(|settings| settings.max_connections = 2);
    let (mut first, mut engine) = rig.open_stream(POST).await;
    let mut second = rig.client("").await;

    let mut third = rig.client(POST).await;
    let (head, _) = third.message().await;
    assert_eq!((head.status(), head.get("retry-after")), (503, Some("1")));
    third.assert_closed().await;
    rig.tap.assert_refused(&[Refusal::Overloaded]).await;

    engine.send(chunk("still here")).await;
    assert_eq!(first.chunk().await.unwrap(), b"still here");
    second.send("GET / HTTP/1.0\r\n\r\n").await;
    rig.accept().await.send("").await;
    second.rest().await.1.unwrap();
    drop(second);
    rig.assert_engine_untouched().await;
}

#[tokio::test]
async fn http2_requests_count_against_the_same_bound() {
    let rig = Rig::with(|settings| settings.max_connections = 1);
    let mut client = framed::Client::over(rig.connect().await).await;
    let _open = client.send(framed::post(framed::whole("{}")));
    let _engine = rig.accept().await;
    let refused = client.send(framed::post(framed::whole("{}"))).await;
    assert_eq!(refused.status(), 503);
}

/// The kernel's buffers take some megabytes; without a bound the proxy would take all 2 GiB.
const KERNEL_BUFFERS: usize = 32 << 20;

#[tokio::test]
async fn a_slow_client_holds_up_only_its_own_stream() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.open_stream(POST).await;
    flood_until_held_up(&rig, &mut engine, 0).await;
    let (_other, _its_engine) = rig.open_stream(POST).await;

    // Once the client reads again, so does the proxy, and nothing is missing.
    drop(engine);
    let (body, _) = client.chunks().await;
    let seen = rig.tap.ended(0).await;
    assert!(seen.reply_length < KERNEL_BUFFERS);
    assert_eq!(body.len() + "first".len(), seen.reply_length);
    assert_eq!(seen.held_up, 1);
    assert_eq!(seen.ending, Some(Ending::UpstreamBroke));
}

#[tokio::test]
async fn read_ahead_is_bounded_in_total_and_given_back() {
    let rig = Rig::with(|settings| {
        settings.read_ahead_bytes = usize::MAX;
        settings.total_read_ahead_bytes = 24 << 20;
    });
    let (slow, mut engine) = rig.open_stream(POST).await;
    flood_until_held_up(&rig, &mut engine, 0).await;
    let read = rig.tap.once(0, |_| true).await.reply_length;
    assert!((24 << 20..(24 << 20) + KERNEL_BUFFERS).contains(&read));

    // A client that keeps up is not affected by the exhausted budget.
    let (mut client, mut engine) = rig.open_stream(POST).await;
    engine.send(chunk([b'x'; 1000])).await;
    client.chunk().await;
    drop(slow);
    rig.tap.ended(0).await;
    engine.send(chunk(vec![b'x'; 20 << 20])).await;
    engine.send(LAST_CHUNK).await;
    assert_eq!(rig.tap.ended(1).await.held_up, 0);
}

#[tokio::test]
async fn an_upload_is_not_read_far_ahead_of_the_engine() {
    let rig = Rig::new();
    let (mut client, _engine) = rig.ends(post_head(9_999_999_999)).await;
    let mut sent = 0;
    while (tokio::time::timeout(millis(300), client.send([0; 1 << 16])).await).is_ok() {
        sent += 1 << 16;
        assert!(sent < 2 * KERNEL_BUFFERS);
    }
}

/// Counted in bytes and not in time: how much of a large reply passes while one chunk waits.
#[tokio::test]
async fn a_large_reply_lets_other_streams_take_their_turns() {
    let rig = Rig::with(|settings| settings.read_ahead_bytes = usize::MAX);
    let (_taker, mut bulk) = rig.open_stream(POST).await;
    let (mut client, mut engine) = rig.open_stream(POST).await;
    bulk.send("7fffffff\r\n").await;
    let mut bulk = bulk.0.into_inner().into_std().unwrap();
    bulk.set_nonblocking(false).unwrap();
    // A thread of its own keeps the socket from running dry. It ends with the proxy.
    std::thread::spawn(move || std::io::Write::write_all(&mut bulk, &vec![0; 60 << 20]));
    let (mut sent, mut most) = ("first".len(), 0);
    while rig.tap.reply_length(0) < 50 << 20 {
        let before = rig.tap.reply_length(0);
        engine.send(chunk("a")).await;
        sent += 1;
        client.chunk().await;
        assert_eq!(rig.tap.reply_length(1), sent);
        most = most.max(rig.tap.reply_length(0) - before);
    }
    assert!(most < 2 << 20, "{most} bytes passed while a chunk waited");
}

#[tokio::test]
async fn a_replys_head_past_the_bound_gives_a_502() {
    let rig = Rig::with(|settings| settings.max_header_bytes = 1000);
    let (mut client, mut engine) = rig.open(POST).await;
    let big = "a".repeat(2000);
    let reply = format!("HTTP/1.1 200 OK\r\nX-Big: {big}\r\nContent-Length: 0\r\n\r\n");
    engine.send(reply).await;
    client.bad_gateway("upstream_failed").await;
}

#[tokio::test]
async fn an_http2_connection_past_the_bound_is_sent_away_after_its_503() {
    let rig = Rig::with(|settings| settings.max_connections = 1);
    let _first = rig.served(GET).await;
    let mut client = framed::Client::over(rig.connect().await).await;
    let refused = client.send(framed::post(framed::whole(""))).await;
    assert_eq!(refused.status(), 503);
    assert!(framed::rest(refused.into_body()).await.1.is_ok());
    until("the connection to close", || client.0.is_closed()).await;
}
