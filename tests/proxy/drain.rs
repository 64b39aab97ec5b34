use tokio::net::TcpStream;
use toktach::observe::Ending;

use crate::support::frames::{DATA, PING, WINDOW_UPDATE, frame};
use crate::support::*;

/// Returns once the proxy has noticed, which it shows by closing an idle connection.
async fn begin_drain(rig: &Rig) {
    let mut idle = rig.client("").await;
    rig.shutdown.cancel();
    idle.assert_closed().await;
}

async fn drained(rig: &mut Rig) {
    soon("the drain", &mut rig.serving).await.unwrap();
    assert_eq!(rig.tap.count(|seen| seen.ending.is_none()), 0);
}

#[tokio::test]
async fn open_streams_finish_during_the_drain() {
    let mut rig = Rig::new();
    let (mut client, mut engine) = rig.open_stream(POST).await;
    let (mut idle, _its_engine) = rig.served(GET).await;
    let mut silent = rig.client("").await;

    rig.shutdown.cancel();
    idle.assert_closed().await;
    silent.assert_closed().await;
    assert!(TcpStream::connect(rig.address).await.is_err());
    assert!(!rig.serving.is_finished());

    engine.send(format!("4\r\nlast\r\n{LAST_CHUNK}")).await;
    assert_eq!(client.chunks().await, (b"last".to_vec(), Some(vec![])));
    drained(&mut rig).await;
    assert_eq!(rig.tap.ending(0).await, Ending::Complete);
}

#[tokio::test]
async fn the_drain_waits_for_a_slow_client_to_take_its_reply() {
    let mut rig = Rig::with(|settings| settings.read_ahead_bytes = 32 << 20);
    let (mut client, mut engine) = rig.open_stream(POST).await;
    engine.send(chunk(vec![0; 16 << 20])).await;
    engine.send(LAST_CHUNK).await;
    rig.tap.ended(0).await;
    begin_drain(&rig).await;
    let (body, trailers) = client.chunks().await;
    assert_eq!((body.len(), trailers), (16 << 20, Some(vec![])));
    drained(&mut rig).await;
}

#[tokio::test]
async fn the_drain_waits_for_the_tail_of_a_connections_last_reply() {
    const HALF: usize = 8 << 20;
    for request in [
        "GET / HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n",
        "GET / HTTP/1.0\r\n\r\n",
        GET,
    ] {
        let mut rig = Rig::with(|settings| settings.read_ahead_bytes = 4 * HALF);
        let (mut client, mut engine) = rig.open(request).await;
        client.hold_little();
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", 2 * HALF);
        engine.send(head).await;
        engine.send(vec![0; 2 * HALF]).await;
        rig.tap.ended(0).await;
        // This makes hyper take all the rest, which is more than the socket holds.
        client.head().await;
        client.exactly(HALF).await;

        begin_drain(&rig).await;
        let (rest, end) = client.rest().await;
        assert_eq!((rest.len(), end.is_ok()), (HALF, true), "{request}");
        drained(&mut rig).await;
    }
}

#[tokio::test]
async fn an_http2_client_that_talks_while_it_reads_gets_the_tail_of_its_reply() {
    const LENGTH: usize = 1 << 20;
    let widen = |stream| frame(WINDOW_UPDATE, 0, stream, &(LENGTH as u32).to_be_bytes());

    let mut rig = Rig::new();
    let mut client = frames::client(&rig).await;
    client.hold_little();
    // With room for all of its reply.
    let opening = [frames::request(1, frames::GET, true), widen(0), widen(1)];
    client.send(opening.concat()).await;
    let mut engine = rig.accept().await;
    engine.head().await;
    rig.shutdown.cancel();
    frames::skip_to(&mut client, PING).await;

    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {LENGTH}\r\n\r\n");
    engine.send(head).await;
    engine.send(vec![0; LENGTH]).await;
    let mut received = 0;
    while received < LENGTH {
        let (kind, _, payload) = frames::next(&mut client).await;
        if kind == DATA {
            received += payload.len();
            client.send(widen(0)).await;
            tokio::time::sleep(millis(1)).await;
        }
    }
    drop(client);
    drained(&mut rig).await;
}

#[tokio::test]
async fn streams_are_cut_visibly_at_the_drain_deadline() {
    let mut rig = Rig::with(|settings| settings.drain_timeout = millis(100));
    let (mut client, mut engine) = rig.open_stream(POST).await;
    let mut multiplexed = framed::Client::over(rig.connect().await).await;
    let reply = multiplexed.send(framed::post(framed::whole("{}")));
    let mut its_engine = rig.accept().await;
    its_engine.message().await;
    its_engine.send(STREAM).await;
    let body = reply.await.into_body();

    rig.shutdown.cancel();
    drained(&mut rig).await;
    assert_eq!(client.chunks().await, (vec![], None));
    assert!(framed::rest(body).await.1.is_err());
    engine.assert_closed().await;
    its_engine.assert_closed().await;
    assert_eq!(rig.tap.count(|seen| seen.ending == Some(Ending::Cut)), 2);
}

#[tokio::test]
async fn an_http10_client_sees_the_drain_deadline_as_a_reset() {
    let mut rig = Rig::with(|settings| settings.drain_timeout = millis(100));
    let (mut client, mut engine) = rig.open("GET / HTTP/1.0\r\n\r\n").await;
    engine.send(format!("{STREAM}2\r\nhi\r\n")).await;
    client.head().await;
    assert_eq!(client.exactly(2).await, b"hi");
    rig.shutdown.cancel();
    drained(&mut rig).await;
    client.assert_reset().await;
}

#[tokio::test]
async fn a_request_in_the_backlog_is_not_lost() {
    let mut rig = Rig::new();
    // This blocks the test's only thread, so the proxy cannot accept before it is told to stop.
    let mut early = std::net::TcpStream::connect(rig.address).unwrap();
    std::io::Write::write_all(&mut early, POST.as_bytes()).unwrap();
    rig.shutdown.cancel();

    early.set_nonblocking(true).unwrap();
    let mut client = Peer::new(TcpStream::from_std(early).unwrap());
    let mut engine = rig.accept().await;
    engine.message().await;
    engine.send(OK).await;
    let (head, body) = client.message().await;
    assert_eq!(head.get("connection"), Some("close"));
    assert_eq!(&*body, &b"ok"[..]);
    drained(&mut rig).await;
}

#[tokio::test]
async fn a_request_that_has_begun_to_arrive_is_not_lost() {
    let mut rig = Rig::new();
    let mut client = rig.client(&POST[..20]).await;
    begin_drain(&rig).await;
    client.send(&POST[20..]).await;
    let mut engine = rig.accept().await;
    engine.message().await;
    answer_ok(&mut client, &mut engine).await;
    drained(&mut rig).await;
}

#[tokio::test]
async fn new_clients_are_served_during_the_drain_delay() {
    let rig = Rig::with(|settings| settings.drain_delay = PATIENCE * 2);
    rig.shutdown.cancel();
    tokio::time::sleep(millis(100)).await;
    let (mut client, mut engine) = rig.open(POST).await;
    engine.send(OK).await;
    assert_eq!(client.message().await.0.get("connection"), Some("close"));
    client.assert_closed().await;
}

#[tokio::test]
async fn http2_clients_are_told_to_go_away_and_their_streams_finish() {
    let mut rig = Rig::new();
    let mut client = framed::Client::over(rig.connect().await).await;
    let reply = client.send(framed::post(framed::whole("{}")));
    let mut engine = rig.accept().await;
    engine.message().await;
    begin_drain(&rig).await;
    let late = client.0.send_request(framed::post(framed::whole("{}")));
    assert!(soon("the refusal", late).await.is_err());
    engine.send(OK).await;
    assert_eq!(framed::rest(reply.await.into_body()).await.0, b"ok");
    drained(&mut rig).await;
}
