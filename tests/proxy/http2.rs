use http::{Request, Response};
use http_body::Body;
use toktach::observe::Ending;

use crate::support::framed::{Client, Engine, Fed, body, next_data, post, rest, whole};
use crate::support::*;

fn grpc(body: Fed) -> Request<Fed> {
    let request = Request::post("http://test/inference.Service/Generate")
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    request.body(body).unwrap()
}

#[tokio::test]
async fn grpc_passes_with_both_directions_streaming_and_trailers() {
    let rig = Rig::new();
    let mut client = Client::over(rig.connect().await).await;
    let (upload, fed) = body();
    let reply = client.send(grpc(fed));
    let mut engine = Engine::over(rig.accept_socket().await);
    let (mut request, download) = engine.call().await.stream();
    assert_eq!(request.uri(), "http://test/inference.Service/Generate");
    assert_eq!(request.headers()["te"], "trailers");
    let mut reply = reply.await.into_body();
    for word in ["a", "b"] {
        upload.data(word);
        assert_eq!(next_data(request.body_mut()).await, word);
        download.data(word);
        assert_eq!(next_data(&mut reply).await, word);
    }
    upload.trailer("x-sum", "7");
    assert_eq!(rest(request.into_body()).await.1.unwrap()["x-sum"], "7");
    download.trailer("grpc-status", "0");
    assert_eq!(rest(reply).await.1.unwrap()["grpc-status"], "0");
    assert_eq!(rig.tap.ending(0).await, Ending::Complete);

    // An error with no message is one HEADERS frame that also ends the stream.
    let reply = client.send(grpc(whole("x")));
    let refusal = Response::builder().header("grpc-status", "12");
    let call = engine.call().await;
    assert!(call.reply.send(refusal.body(whole("")).unwrap()).is_ok());
    let reply = reply.await;
    assert_eq!(reply.headers()["grpc-status"], "12");
    assert!(reply.body().is_end_stream());
}

#[tokio::test]
async fn an_http2_client_reaches_an_http1_engine() {
    let rig = Rig::new();
    let mut client = Client::over(rig.connect().await).await;
    let mut request = post(whole("{}"));
    for crumb in ["a=1", "b=2"] {
        request
            .headers_mut()
            .append("cookie", crumb.parse().unwrap());
    }
    let reply = client.send(request);
    let mut engine = rig.accept().await;
    let (head, body) = engine.message().await;
    assert_eq!(&*head.start, "POST /v1/x?q=1 HTTP/1.1");
    assert_eq!(&*body, &b"{}"[..]);
    assert_eq!(head.get("host"), Some("test"));
    assert_eq!(head.get("cookie"), Some("a=1; b=2"));
    engine
        .send(format!("{STREAM}2\r\nhi\r\n{LAST_CHUNK}"))
        .await;
    let (body, end) = rest(reply.await.into_body()).await;
    assert!(body == b"hi" && end.is_ok());
}

#[tokio::test]
async fn an_http1_client_reaches_an_http2_engine() {
    for host in ["test", "", "not a host"] {
        let rig = Rig::http2_upstream();
        let mut client = rig.client(POST.replace("test", host)).await;
        if host == "not a host" {
            assert_eq!(client.failure().await.0, 400);
            continue;
        }
        let mut engine = Engine::over(rig.accept_socket().await);
        let (request, reply) = engine.call().await.stream();
        assert_eq!(
            request.uri().host(),
            Some(if host.is_empty() { "127.0.0.1" } else { host })
        );
        assert_eq!(rest(request.into_body()).await.0, b"{}");
        reply.data("hi");
        drop(reply);
        assert_eq!(client.message().await.1, b"hi");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_http2_client_gets_every_byte_and_then_a_reset() {
    let rig = Rig::new();
    let mut client = Client::over(rig.connect().await).await;
    for round in 0..40 {
        let reply = client.send(post(whole("{}")));
        let mut engine = rig.accept().await;
        engine.message().await;
        let sent = vec![b'x'; 1 + round * round * 100];
        engine
            .send([STREAM.as_bytes(), &chunk(&sent)].concat())
            .await;
        drop(engine);
        let (body, end) = rest(reply.await.into_body()).await;
        assert!(body == sent && end.is_err(), "round {round}");
    }
}

#[tokio::test]
async fn a_reset_from_an_http2_engine_breaks_the_reply() {
    let rig = Rig::http2_upstream();
    let mut client = rig.client(POST).await;
    let mut engine = Engine::over(rig.accept_socket().await);
    let (_request, reply) = engine.call().await.stream();
    reply.data("hi");
    client.head().await;
    assert_eq!(client.chunk().await.unwrap(), b"hi");
    reply.reset();
    assert_eq!(client.chunks().await, (vec![], None));
    assert_eq!(rig.tap.ending(0).await, Ending::UpstreamBroke);
}

#[tokio::test]
async fn cancelling_one_http2_stream_cancels_only_its_own_upstream() {
    let rig = Rig::http2_upstream();
    let mut client = Client::over(rig.connect().await).await;
    let staying = client.send(post(whole("")));
    let mut engine = Engine::over(rig.accept_socket().await);
    let (_request, kept) = engine.call().await.stream();
    let mut staying = staying.await.into_body();

    let before_headers = client.send(post(whole("")));
    let mut call = engine.call().await;
    drop(before_headers);
    soon("the cancellation", call.reply.closed()).await;

    let during_silence = client.send(post(whole("")));
    let (_request, feed) = engine.call().await.stream();
    drop(during_silence.await);
    feed.cancelled().await;

    kept.data("still here");
    assert_eq!(next_data(&mut staying).await, "still here");
    assert_eq!(rig.tap.ending(1).await, Ending::ClientLeft);
    assert_eq!(rig.tap.ending(2).await, Ending::ClientLeft);
}

#[tokio::test]
async fn an_http2_engine_with_an_unread_request_is_cancelled_too() {
    let rig = Rig::with(|settings| settings.read_ahead_bytes = 8 << 20);
    let mut client = Client::over(rig.connect().await).await;
    let (upload, fed) = body();
    let reply = client.send(grpc(fed));
    let mut engine = Engine::over(rig.accept_socket().await);
    let (request, download) = engine.call().await.stream();
    let reply = reply.await;
    // More than the engine's window.
    upload.data(vec![0; 4 << 20]);
    rig.tap.once(0, |seen| seen.request.len() == 4 << 20).await;
    upload.reset();
    drop(reply);
    assert_eq!(rig.tap.ending(0).await, Ending::ClientLeft);

    download.cancelled().await;
    assert!(rest(request.into_body()).await.1.is_err());
}

#[tokio::test]
async fn requests_do_not_queue_behind_an_http2_engines_stream_limit() {
    let rig = Rig::http2_upstream();
    let mut client = Client::over(rig.connect().await).await;
    let mut open = Vec::new();
    for _connection in 0..2 {
        let mut replies = vec![client.send(post(whole("")))];
        let mut engine = Engine::over(rig.accept_socket().await);
        let mut calls = vec![engine.call().await];
        for _ in 1..100 {
            replies.push(client.send(post(whole(""))));
            calls.push(engine.call().await);
        }
        open.push((engine, replies, calls));
    }
}
