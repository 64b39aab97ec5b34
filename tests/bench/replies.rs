//! Replies that answer 200 and are not good, or that do not end as they should.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use serde_json::json;
use tokio::time::Instant;
use toktach::tools::Exit;
use toktach::tools::bench::{Reply, Transport, TransportError};

use crate::engines::{Script, Scripted};
use crate::run::{bench, bench_error, bench_text, fixture, unwrapped};
use crate::support::AssertText;

const ROUTES: [&str; 5] = [
    "/v1",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/api/chat",
];

#[tokio::test(start_paused = true)]
async fn replies_without_output_fail_in_every_api_whatever_their_count() {
    // A count of one is the stop token alone, and the whole limit is reasoning that never showed.
    for (route, count) in ROUTES
        .into_iter()
        .flat_map(|route| [(route, 1), (route, 256)])
    {
        let engine = Scripted::new(move |n, request| {
            let mut script = Script::reference(request);
            if (1..=4).contains(&n) {
                script = Script::tokens(request, count, 250, 5);
                script.writes.drain(..count as usize);
            }
            script
        });
        let baseline = fixture("bench-v1.json");
        let flags = format!(
            "--url engine.test:1{route} --runs 10 --output-tokens 256 --baseline {baseline} --format json"
        );
        let printed = bench(&flags, engine).await;
        assert_eq!(
            printed.json()["rows"][0]["failed"],
            json!({"upstream_error": 4}),
            "{route}"
        );
        assert_eq!(printed.exit, Exit::Error);
        printed.err.assert_contains("the reply was empty");
    }
}

/// vllm-project/vllm#57519, kubernetes-sigs/inference-perf#713
#[tokio::test(start_paused = true)]
async fn an_error_inside_a_200_stream_is_a_failure_with_or_without_output() {
    let engine = Scripted::new(|n, request| {
        let mut script = Script::reference(request);
        if (1..=2).contains(&n) {
            let error = json!({"error": {"message": "the engine died", "code": 500}});
            script.writes.truncate(if n == 1 { 0 } else { 20 });
            (script.writes).push((400, format!("data: {error}\n\ndata: [DONE]\n\n")));
        }
        script
    });
    let printed = bench("--url engine.test:1 --runs 10 --format json", engine).await;
    let failed = &printed.json()["rows"][0]["failed"];
    assert_eq!(*failed, json!({"upstream_error": 2}));
}

#[tokio::test(start_paused = true)]
async fn one_reply_far_over_the_limit_is_noted() {
    for (tokens, noted) in [(256, true), (66, false)] {
        let engine = Scripted::new(move |n, request| {
            Script::tokens(request, if n == 2 { tokens } else { 64 }, 250, 5)
        });
        let text = unwrapped(&bench_text("--output-tokens 64", engine).await);
        assert_eq!(text.contains("far past --output-tokens"), noted, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_stays_open_costs_little_time_and_no_figure() {
    for (route, terminator, seconds) in ROUTES
        .map(|route| (route, "[DONE]", 2))
        .into_iter()
        .chain([("/v1", "", 12)])
    {
        let engine = Scripted::new(move |_, request| {
            let mut script = Script::reference(request);
            let last = &mut script.writes[256].1;
            *last = last.replace("[DONE]", terminator);
            let ping = if route == "/api/chat" {
                "\n"
            } else {
                ": ping\n\n"
            };
            script
                .writes
                .extend((20..9000).map(|n| (n * 100, ping.into())));
            script
        });
        let (start, flags) = (
            Instant::now(),
            format!("--url engine.test:1{route} --runs 1 --warmup 0 --format json"),
        );
        let row = &bench(&flags, engine).await.json()["rows"][0];
        assert!(start.elapsed() < Duration::from_secs(seconds), "{route}");
        assert_eq!(row["output_tokens_per_second"]["max"], 200.0, "{route}");
        assert_eq!(row["duration_seconds"]["max"], 1.525, "{route}");
    }
}

struct Refuses(Option<&'static str>, Vec<u8>);

impl Transport for Refuses {
    async fn send(&self, _: Request<Bytes>) -> Result<Reply, TransportError> {
        let mut head = Response::builder().status(400);
        if let Some(encoding) = self.0 {
            head = head.header("content-encoding", encoding);
        }
        let writes: Vec<_> = self
            .1
            .chunks(7)
            .map(|bytes| Ok(Bytes::copy_from_slice(bytes)))
            .collect();
        Ok(head.body(stream::iter(writes).boxed()).unwrap())
    }
}

#[tokio::test(start_paused = true)]
async fn a_compressed_error_is_quoted_as_text() {
    let error = br#"{"error": {"message": "the prompt is too long"}}"#;
    let (mut gzip, mut zlib) = (
        GzEncoder::new(Vec::new(), Compression::best()),
        ZlibEncoder::new(Vec::new(), Compression::best()),
    );
    let mut brotli = brotli::CompressorWriter::new(Vec::new(), 4096, 5, 22);
    for encoder in [&mut gzip as &mut dyn Write, &mut zlib, &mut brotli] {
        encoder.write_all(error).unwrap();
    }
    let gzip = gzip.finish().unwrap();
    for engine in [
        Refuses(Some("gzip"), gzip.clone()),
        Refuses(None, gzip),
        Refuses(Some("deflate"), zlib.finish().unwrap()),
        Refuses(Some("br"), brotli.into_inner()),
        Refuses(Some("zstd"), zstd::encode_all(&error[..], 1).unwrap()),
    ] {
        let printed = bench_error("", engine).await;
        printed.assert_contains("400 Bad Request: the prompt is too long\n");
    }
    let printed = bench_error("", Refuses(Some("lz4"), vec![4, 0, 200])).await;
    printed.assert_contains("a body that is not text");
}
