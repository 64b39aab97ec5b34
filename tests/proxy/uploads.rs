//! Requests that the engine accepts and does not read.

use std::time::Instant;

use toktach::observe::Ending;

use crate::support::framed::{Client, Engine, body, post, rest, whole};
use crate::support::*;

/// More than the proxy and the kernel take on an engine's behalf.
const LENGTH: usize = 24 << 20;

#[tokio::test]
async fn the_wait_of_a_held_upload_counts_as_the_engines() {
    let rig = Rig::new();
    let mut client = rig.client(post_head(LENGTH)).await;
    let engine = async {
        let mut engine = rig.accept().await;
        let since = rig.tap.once(0, |seen| seen.held_since.is_some()).await;
        // The engine goes on ignoring it.
        tokio::time::sleep(millis(500)).await;
        let waited = since.held_since.unwrap().elapsed();
        assert_eq!(engine.message().await.1.len(), LENGTH);
        (waited, Instant::now())
    };
    let ((), (waited, read)) = tokio::join!(client.send(vec![0; LENGTH]), engine);
    let seen = rig.tap.once(0, |seen| seen.request_ends == 1).await;
    assert!(seen.arrived.unwrap() + waited <= read);
}

#[tokio::test]
async fn leaving_behind_a_held_upload_closes_the_upstream() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.ends(post_head(LENGTH)).await;
    tokio::select! {
        () = client.send(vec![0; LENGTH]) => panic!("the upload was not held"),
        _ = rig.tap.once(0, |seen| seen.held_since.is_some()) => {}
    }
    client.reset();
    assert_eq!(rig.tap.ending(0).await, Ending::ClientLeft);
    assert!(engine.rest().await.0.len() < LENGTH);
}

#[tokio::test]
async fn leaving_behind_a_long_pipelined_request_closes_the_upstream() {
    let rig = Rig::new();
    let (mut client, mut engine) = rig.open_stream(POST).await;
    client
        .send(post_head(LENGTH) + &"\0".repeat(40 << 10))
        .await;
    drop(client);
    engine.assert_closed().await;
    assert_eq!(rig.tap.ending(0).await, Ending::ClientLeft);
}

#[tokio::test]
async fn a_held_upload_is_not_taken_for_a_client_that_stopped() {
    let rig = Rig::with(|settings| settings.idle_timeout = millis(2000));
    let mut client = rig.client(post_head(LENGTH)).await;
    let engine = async {
        let mut engine = rig.accept().await;
        rig.tap.once(0, |seen| seen.held_since.is_some()).await;
        tokio::time::sleep(millis(2500)).await;
        assert_eq!(engine.message().await.1.len(), LENGTH);
        engine.send(OK).await;
    };
    tokio::join!(client.send(vec![0; LENGTH]), engine);
    assert_eq!(client.message().await.1, b"ok");
}

#[tokio::test]
async fn held_uploads_do_not_stall_their_http2_clients_other_requests() {
    const HELD: usize = 40;
    let rig = Rig::new();
    let mut client = Client::over(rig.connect().await).await;
    let (block, mut held) = (bytes::Bytes::from(vec![0; LENGTH]), Vec::new());
    for _ in 0..HELD {
        let (upload, fed) = body();
        upload.data(block.clone());
        held.push((client.send(post(fed)), upload, rig.accept().await));
    }
    let all_held = || rig.tap.count(|seen| seen.held_since.is_some()) == HELD;
    until("the uploads to be held", all_held).await;

    let (upload, fed) = body();
    upload.data(block.slice(..1 << 20));
    drop(upload);
    let reply = client.send(post(fed));
    let mut engine = rig.accept().await;
    assert_eq!(engine.message().await.1.len(), 1 << 20);
    engine.send(OK).await;
    assert_eq!(rest(reply.await.into_body()).await.0, b"ok");

    drop(held);
    let all_ended = || rig.tap.count(|seen| seen.ending.is_none()) == 0;
    until("the held uploads to end", all_ended).await;
}

#[tokio::test]
async fn an_upload_that_an_http2_engine_holds_does_not_stall_other_requests() {
    let rig = Rig::http2_upstream();
    let mut holder = rig.client(post_head(LENGTH)).await;
    let mut first = Engine::over(rig.accept_socket().await);
    let _unread = first.call().await;
    tokio::select! {
        () = holder.send(vec![0; LENGTH]) => panic!("the upload was not held"),
        _ = rig.tap.once(0, |seen| seen.held_since.is_some()) => {}
    }
    // The first connection's whole window is taken, so not one byte more would pass over it.
    let _reply = Client::over(rig.connect().await)
        .await
        .send(post(whole("{}")));
    let mut second = Engine::over(rig.accept_socket().await);
    assert_eq!(rest(second.call().await.request.into_body()).await.0, b"{}");
}

#[tokio::test]
async fn an_upload_that_its_client_gives_up_never_looks_whole() {
    let rig = Rig::new();
    let unfinished = CHUNKED_POST.strip_suffix(LAST_CHUNK).unwrap();
    let begun = async || {
        let mut engine = rig.accept().await;
        engine.head().await;
        assert_eq!(engine.chunk().await.unwrap(), b"{}");
        engine
    };
    for leave in [drop, Peer::reset] {
        let client = rig.client(unfinished).await;
        let mut engine = begun().await;
        leave(client);
        assert_eq!(engine.chunks().await, (vec![], None));
    }
    // NO_ERROR, CANCEL, and no word at all.
    for reason in [Some(0u32), Some(8), None] {
        let mut client = frames::client(&rig).await;
        client.send(frames::request(1, frames::POST, false)).await;
        client.send(frames::frame(frames::DATA, 0, 1, b"{}")).await;
        let mut engine = begun().await;
        match reason.map(u32::to_be_bytes) {
            Some(reason) => {
                client
                    .send(frames::frame(frames::RST_STREAM, 0, 1, &reason))
                    .await
            }
            None => drop(client),
        }
        assert_eq!(engine.chunks().await, (vec![], None), "{reason:?}");
    }
}

/// A paused clock moves on only while no task has work.
#[tokio::test]
async fn a_held_upload_takes_no_processor_time() {
    let rig = Rig::with(|settings| settings.read_ahead_bytes = 4 << 10);
    let (mut client, _engine) = rig.ends(post_head(LENGTH)).await;
    let (give_up, given_up) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        std::thread::sleep(PATIENCE);
        give_up.send(())
    });
    tokio::time::pause();
    tokio::select! {
        () = client.send(vec![0; LENGTH]) => panic!("the upload was not held"),
        _ = given_up => panic!("the proxy never came to rest"),
        () = tokio::time::sleep(PATIENCE / 2) => {}
    }
    assert_eq!(rig.tap.count(|seen| seen.held_since.is_some()), 1);
}
