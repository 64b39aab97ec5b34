use std::time::Duration;

use tokio::io::AsyncWriteExt;
use toktach::observe::Ending;
use toktach::proxy::Refusal;

use crate::support::*;

#[tokio::test]
async fn connecting_has_a_time_out() {
    // An engine that accepts and then never answers the TLS handshake.
    let identity = crate::tls::Identity::new("localhost");
    let rig = Rig::with(|settings| {
        identity.trust_as_upstream(settings);
        settings.connect_timeout = millis(100);
    });
    let mut client = rig.client(POST).await;
    let message = client.bad_gateway("upstream_unreachable").await;
    assert!(message.contains("timed out after 100ms"));
    assert_eq!(rig.tap.ending(0).await, Ending::Unreachable);
}

#[tokio::test]
async fn headers_have_a_time_out_that_trickling_does_not_reset() {
    let rig = Rig::with(|settings| settings.header_timeout = millis(500));
    let (reused, _engine) = rig.served(GET).await;
    let mut silent = rig.client("").await;
    for mut client in [rig.client("").await, reused] {
        client.send("GET / HTTP/1.1\r\nHost: test\r\nX: ").await;
        soon("the time-out", async {
            while client.0.write_all(b"a").await.is_ok() {
                tokio::time::sleep(millis(20)).await;
            }
        })
        .await;
    }
    silent.assert_closed().await;
    rig.tap.assert_refused(&[Refusal::HeaderTimeout; 2]).await;
}

#[tokio::test]
async fn an_idle_client_connection_is_closed() {
    let rig = Rig::with(|settings| settings.idle_timeout = millis(200));
    let (mut client, _engine) = rig.served(GET).await;
    client.assert_closed().await;

    let client = framed::Client::over(rig.connect().await).await;
    until("HTTP/2 to close", || client.0.is_closed()).await;
    rig.tap.assert_refused(&[]).await;
}

#[tokio::test]
async fn a_silent_generation_has_no_deadline() {
    async fn let_a_day_pass() {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(86_400)).await;
        tokio::time::resume();
    }
    let rig = Rig::new();
    let (mut client, mut engine) = rig.open(POST).await;
    let_a_day_pass().await;
    engine.send(STREAM).await;
    assert_eq!(client.head().await.status(), 200);
    let_a_day_pass().await;
    engine.send(format!("2\r\nhi\r\n{LAST_CHUNK}")).await;
    assert_eq!(client.chunks().await, (b"hi".to_vec(), Some(vec![])));
}

#[tokio::test]
async fn a_total_deadline_can_be_set() {
    let rig = Rig::with(|settings| settings.request_timeout = Some(millis(1000)));
    let (mut streaming, mut its_engine) = rig.open_stream(POST).await;
    let (mut waiting, mut engine) = rig.open(POST).await;
    assert_eq!(waiting.failure().await.0, 504);
    assert_eq!(streaming.chunks().await, (vec![], None));
    engine.assert_closed().await;
    its_engine.assert_closed().await;
    assert_eq!(rig.tap.ending(1).await, Ending::UpstreamBroke);
}

#[tokio::test]
async fn a_client_that_stops_sending_is_dropped() {
    let rig = Rig::with(|settings| settings.idle_timeout = millis(200));
    let mut client = rig.client(post_head(9) + "half").await;
    assert_eq!(client.failure().await.0, 408);
    client.assert_closed().await;
    assert_eq!(rig.tap.ending(0).await, Ending::ClientLeft);
}

#[tokio::test]
async fn a_client_that_stops_reading_is_dropped() {
    let rig = Rig::with(|settings| settings.idle_timeout = millis(500));
    let (_client, mut engine) = rig.open_stream(POST).await;
    engine.send("7fffffff\r\n").await;
    soon("the time-out", async {
        while engine.0.write_all(&[0; 1 << 16]).await.is_ok() {}
    })
    .await;
    assert_eq!(rig.tap.ending(0).await, Ending::ClientLeft);
}

#[tokio::test]
async fn an_http10_client_that_stops_reading_is_reset() {
    let rig = Rig::with(|settings| settings.idle_timeout = millis(500));
    let (client, mut engine) = rig.open("GET / HTTP/1.0\r\n\r\n").await;
    engine.send(STREAM).await;
    flood_until_held_up(&rig, &mut engine, 0).await;
    client.assert_reset().await;
}

#[tokio::test]
async fn an_idle_http10_connection_is_closed_without_a_reset() {
    let rig = Rig::with(|settings| settings.idle_timeout = millis(500));
    let request = "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n";
    let (mut client, _engine) = rig.served(request).await;
    assert_eq!(client.rest().await.1.unwrap(), 0);
}

/// The proxy's queue stays full for longer than the time-out, and yet the client never stops.
#[tokio::test]
async fn a_client_that_reads_slowly_and_steadily_gets_everything() {
    const BLOCK: usize = 64 << 10;
    const LENGTH: usize = 20 << 20;
    let rig = Rig::with(|settings| {
        settings.read_ahead_bytes = 8 << 20;
        settings.idle_timeout = millis(1500);
    });
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {LENGTH}\r\n\r\n");
    let reply = [head.as_bytes(), &vec![0; LENGTH]].concat();
    // It reads at no more than 2 MB/s for the first 4 MB.
    let pause = async |read: usize| {
        if read < 4 << 20 {
            tokio::time::sleep(millis(32)).await;
        }
    };
    let (mut client, mut engine) = rig.open(POST).await;
    client.hold_little();
    let mut multiplexed = framed::Client::over(rig.connect().await).await;
    let second = multiplexed.send(framed::post(framed::whole("")));
    let mut its_engine = rig.accept().await;
    its_engine.head().await;
    let over_http1 = async {
        client.head().await;
        for read in (0..LENGTH).step_by(BLOCK) {
            client.exactly(BLOCK).await;
            pause(read).await;
        }
    };
    let over_http2 = async {
        let (mut body, mut read) = (second.await.into_body(), 0);
        while read < LENGTH {
            let before = read;
            read += framed::next_data(&mut body).await.len();
            if read / BLOCK > before / BLOCK {
                pause(read).await;
            }
        }
    };
    tokio::join!(
        engine.send(&reply),
        its_engine.send(&reply),
        over_http1,
        over_http2
    );
    for index in 0..2 {
        let seen = rig.tap.ended(index).await;
        assert_eq!((seen.ending, seen.held_up), (Some(Ending::Complete), 1));
    }
}

/// One reply fits in the read-ahead and the other does not. Neither fits in the client's window.
#[tokio::test]
async fn an_http2_stream_that_is_not_read_is_reset_on_a_busy_connection() {
    for length in [200 << 10, 1 << 20] {
        let rig = Rig::with(|settings| settings.idle_timeout = millis(500));
        let mut client = frames::client(&rig).await;
        client.send(frames::request(1, frames::GET, true)).await;
        let _silent_engine = rig.accept().await;
        client.send(frames::request(3, frames::GET, true)).await;
        let mut engine = rig.accept().await;
        engine.head().await;
        let reply = [STREAM.into(), chunk(vec![0; length]), LAST_CHUNK.into()].concat();
        let reset = frames::skip_to(&mut client, frames::RST_STREAM);
        assert_eq!(tokio::join!(engine.0.write_all(&reply), reset).1, 3);
        assert_eq!(rig.tap.once(0, |_| true).await.ending, None);
    }
}
