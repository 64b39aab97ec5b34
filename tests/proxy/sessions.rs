//! Connections to an HTTP/2 engine: its limit on streams, and the streams that it refuses.

use futures_util::FutureExt;
use toktach::observe::Ending;
use toktach::proxy::UpstreamProtocol;

use crate::support::framed::{Client, Engine, post, rest, whole};
use crate::support::frames::{self, DATA, GOAWAY, HEADERS, RST_STREAM, frame};
use crate::support::*;

const REFUSED_STREAM: u32 = 7;

fn go_away(last_stream: u32) -> Vec<u8> {
    frame(GOAWAY, 0, 0, &[last_stream.to_be_bytes(), [0; 4]].concat())
}

#[tokio::test]
async fn a_cold_burst_follows_the_engines_limit_with_few_connections() {
    for (limit, connections) in [(8, 25), (64, 4), (250, 1)] {
        let rig = Rig::http2_upstream();
        let mut client = Client::over(rig.connect().await).await;
        let _replies: Vec<_> = (0..200).map(|_| client.send(post(whole("{}")))).collect();
        let (mut engines, mut calls) = (Vec::new(), Vec::new());
        for _ in 0..connections {
            engines.push(Engine::allowing(limit, rig.accept_socket().await));
        }
        // None is answered, so none may be waiting for another's stream.
        until("every request to arrive", || {
            calls.extend(engines.iter_mut().flat_map(Engine::calls_so_far));
            calls.len() == 200
        })
        .await;
        assert!(rig.engine.accept().now_or_never().is_none(), "{limit}");
    }
}

#[tokio::test]
async fn a_stream_that_was_refused_unprocessed_is_sent_again() {
    // Less than a first window, and more.
    for length in [0, 2, 60_000, 1 << 20] {
        for refusal in [
            go_away(0),
            frame(RST_STREAM, 0, 1, &REFUSED_STREAM.to_be_bytes()),
        ] {
            let rig = Rig::http2_upstream();
            let sent = noise(&mut fastrand::Rng::with_seed(7), length);
            let mut client = rig.client(post_head(length)).await;
            let engine = async {
                let mut first = frames::engine(rig.accept().await).await;
                frames::skip_to(&mut first, if length == 0 { HEADERS } else { DATA }).await;
                first.send([refusal, go_away(1)].concat()).await;
                let mut second = Engine::over(rig.accept_socket().await);
                let (request, reply) = second.call().await.stream();
                assert!(rest(request.into_body()).await.0 == sent, "{length}");
                reply.data("ok");
                (first, second)
            };
            let _open = tokio::join!(client.send(&sent), engine);
            assert_eq!(client.message().await.1, b"ok");
            let seen = rig.tap.ended(0).await;
            assert!(seen.request == sent && seen.ending == Some(Ending::Complete));
        }
    }
}

#[tokio::test]
async fn a_stream_that_may_have_been_processed_is_not_sent_again() {
    let internal_error = frame(RST_STREAM, 0, 1, &2u32.to_be_bytes());
    for last_words in [go_away(1), internal_error, vec![]] {
        let rig = Rig::http2_upstream();
        let mut client = rig.client(POST).await;
        let mut engine = frames::engine(rig.accept().await).await;
        frames::skip_to(&mut engine, DATA).await;
        engine.send(last_words).await;
        drop(engine);
        client.bad_gateway("upstream_failed").await;
        assert!(rig.engine.accept().now_or_never().is_none());
    }
}

#[tokio::test]
async fn an_engine_that_refuses_every_stream_gives_a_502_in_the_end() {
    let rig = Rig::with(|settings| {
        settings.upstream_protocol = UpstreamProtocol::Http2;
        settings.connect_timeout = millis(1000);
    });
    let mut client = rig.client(POST).await;
    let refuse = async {
        let mut engine = frames::engine(rig.accept().await).await;
        loop {
            let stream = frames::skip_to(&mut engine, HEADERS).await;
            engine
                .send(frame(RST_STREAM, 0, stream, &REFUSED_STREAM.to_be_bytes()))
                .await;
        }
    };
    tokio::select! {
        _ = client.bad_gateway("upstream_unreachable") => {}
        () = refuse => {}
    }
}

#[tokio::test]
async fn a_warm_connection_takes_each_burst_that_fits() {
    let rig = Rig::http2_upstream();
    let mut client = Client::over(rig.connect().await).await;
    let mut replies = vec![client.send(post(whole("{}")))];
    let mut engine = Engine::over(rig.accept_socket().await);
    let mut calls = vec![engine.call().await];
    for _ in 0..9 {
        replies.extend((0..10).map(|_| client.send(post(whole("{}")))));
        while calls.len() < replies.len() {
            tokio::select! {
                call = engine.call() => calls.push(call),
                _ = rig.engine.accept() => panic!("a second connection was opened"),
            }
        }
    }
}
