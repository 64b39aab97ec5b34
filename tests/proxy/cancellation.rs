//! The proxy's time-outs are minutes long here, and `soon` gives up after seconds, so only the
//! client's leaving can close these connections. The soak measures how fast.

use toktach::observe::Ending;

use crate::support::*;

async fn assert_cancelled(rig: &Rig, client: Peer, mut engine: Peer) {
    drop(client);
    engine.assert_closed().await;
    assert_eq!(rig.tap.ending(0).await, Ending::ClientLeft);
}

#[tokio::test]
async fn leaving_before_the_headers_closes_the_upstream() {
    let rig = Rig::new();
    let (client, engine) = rig.open(POST).await;
    assert_cancelled(&rig, client, engine).await;
}

#[tokio::test]
async fn leaving_during_silence_closes_the_upstream() {
    for request in [
        POST,
        "GET / HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n",
    ] {
        let rig = Rig::new();
        let (client, engine) = rig.open_stream(request).await;
        assert_cancelled(&rig, client, engine).await;
    }
}

#[tokio::test]
async fn leaving_after_stray_bytes_closes_the_upstream() {
    for stray in ["\r\n", GET] {
        let rig = Rig::new();
        let (client, engine) = rig.open(&format!("{POST}{stray}")).await;
        assert_cancelled(&rig, client, engine).await;

        let rig = Rig::new();
        let (client, engine) = rig.open_stream(&format!("{POST}{stray}")).await;
        assert_cancelled(&rig, client, engine).await;
    }
}

#[tokio::test]
async fn leaving_during_the_upload_closes_the_upstream() {
    let rig = Rig::new();
    let (client, mut engine) = rig.ends(post_head(9) + "half").await;
    engine.head().await;
    engine.exactly(4).await;
    assert_cancelled(&rig, client, engine).await;
}

#[tokio::test]
async fn leaving_while_behind_closes_the_upstream() {
    let rig = Rig::new();
    let (client, mut engine) = rig.open_stream(POST).await;
    flood_until_held_up(&rig, &mut engine, 0).await;
    assert_cancelled(&rig, client, engine).await;
}

#[tokio::test]
async fn leaving_with_the_last_byte_is_not_an_abort() {
    let rig = Rig::new();
    let (client, _engine) = rig.served(POST).await;
    client.reset();
    assert_eq!(rig.tap.ending(0).await, Ending::Complete);
}
