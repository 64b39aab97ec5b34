//! The admin port, and the live page's data.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use toktach::admin::format::View;
use toktach::admin::{About, Admin, Selection};
use toktach::observe::{Event, Outcome, Skip};

use crate::rig::{Rig, chat, ms, seconds};

fn admin(rig: &Rig) -> Arc<Admin> {
    let about = About {
        proxy_url: "http://proxy.test".into(),
        upstream: "http://engine.test".into(),
        simulated: false,
    };
    Admin::new(rig.metrics.clone(), about)
}

async fn listen(admin: &Arc<Admin>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(admin.clone().serve(listener));
    address
}

async fn get(address: SocketAddr, path: &str, headers: &[(&str, &str)]) -> Response<Bytes> {
    let mut request = http::Request::get(format!("http://{address}{path}"));
    for &(name, value) in headers {
        request = request.header(name, value);
    }
    let client = Client::builder(TokioExecutor::new()).build_http();
    let reply = client.request(request.body(Empty::<Bytes>::new()).unwrap());
    let (head, body) = reply.await.unwrap().into_parts();
    Response::from_parts(head, body.collect().await.unwrap().to_bytes())
}

#[tokio::test]
async fn readiness_follows_the_switch_and_health_does_not() {
    let admin = admin(&Rig::default());
    let address = listen(&admin).await;
    for (ready, status) in [(true, 200), (false, 503)] {
        admin.set_ready(ready);
        assert_eq!(get(address, "/readyz", &[]).await.status(), status);
        assert_eq!(get(address, "/healthz", &[]).await.status(), 200);
    }
    let lost = get(address, "/v1/models", &[]).await;
    assert_eq!(lost.status(), 404);
    assert!(String::from_utf8_lossy(lost.body()).contains("--listen"));
}

#[tokio::test]
async fn idle_connections_cannot_keep_a_probe_waiting() {
    let address = listen(&admin(&Rig::default())).await;
    let mut idle = Vec::new();
    for _ in 0..64 {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(get(address, "/healthz", &[]).await.status(), 200);
    assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
    idle[1].write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
    assert_eq!(
        idle[1].read(&mut [0]).await.unwrap(),
        1,
        "only the oldest was closed"
    );
}

#[tokio::test]
async fn a_scrape_comes_in_the_format_and_encoding_asked_for() {
    let address = listen(&admin(&Rig::default())).await;
    let plain = get(address, "/metrics", &[]).await;
    assert_eq!(
        plain.headers()["content-type"],
        "text/plain; version=0.0.4; charset=utf-8"
    );
    assert!(plain.body().starts_with(b"# HELP "));

    let asked = [
        ("accept", "application/openmetrics-text"),
        ("accept-encoding", "gzip"),
    ];
    let packed = get(address, "/metrics", &asked).await;
    assert_eq!(packed.headers()["content-encoding"], "gzip");
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(&packed.body()[..])).unwrap();
    assert!(text.ends_with("# EOF\n"));
}

#[tokio::test]
async fn the_page_may_load_only_its_own_files() {
    let page = get(listen(&admin(&Rig::default())).await, "/", &[]).await;
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
}

fn select(rig: &Rig, admin: &Admin, model: Option<&str>, after: Option<&str>) -> View {
    let (model, after) = (model.map(Into::into), after.map(Into::into));
    admin.view(&Selection { model, after }, rig.now())
}

fn view(rig: &Rig, admin: &Admin, only: Option<&str>) -> Value {
    serde_json::from_slice(&serde_json::to_vec(&select(rig, admin, only, None)).unwrap()).unwrap()
}

fn pass(rig: &Rig, admin: &Admin, count: usize) {
    for _ in 0..count {
        rig.wait(seconds(1));
        admin.sample(rig.now());
    }
}

#[test]
fn the_live_view_shows_figures_stalls_requests_and_skips() {
    let rig = Rig::default();
    let admin = admin(&rig);
    rig.serve("m", 40.0);
    let mut short = rig.open(chat("m"));
    short.tokens(1, ms(200));
    short.end_with(Outcome::Ok, |figures| {
        figures.skips.push(Skip::TooFewTokens)
    });
    let mut hung = rig.open(chat("m"));
    hung.tokens(1, ms(200));
    pass(&rig, &admin, 12);

    let view = view(&rig, &admin, None);
    let model = &view["models"][0];
    assert_eq!(model["stalled"], json!({"decoding": 1, "waiting": 0}));
    assert_eq!(model["requests"], json!({"ok": 2}));
    assert_eq!(model["skipped"], json!({"too_few_tokens": 1}));
    assert!(view["glossary"]["too_few_tokens"].is_string());
    let minute = &model["last_minute"];
    assert_eq!(minute["output_tokens_per_second"]["p50"], 40.0);
    assert_eq!(minute["inter_token_latency_seconds"]["p50"], 0.025);
    assert_eq!(minute["time_to_first_token_seconds"]["samples"], 3);
    assert_eq!(model["history"][9]["output_tokens_per_second"]["p50"], 40.0);
    assert_eq!(
        model["history"][10]["output_tokens_per_second"],
        Value::Null
    );
    assert_eq!(
        view["recent_requests"][0]["skipped"],
        json!(["too_few_tokens"])
    );
    assert_eq!(view["recent_requests"][1]["output_tokens_per_second"], 40.0);
}

#[test]
fn the_live_view_has_quantiles_and_the_aggregate_of_each_second() {
    let rig = Rig::default();
    let admin = admin(&rig);
    (1..=100).for_each(|speed| rig.serve("m", f64::from(speed)));
    pass(&rig, &admin, 1);
    let mut exchange = rig.open(chat("m"));
    exchange.tokens(80, ms(25));
    admin.sample(rig.now());

    let model = &view(&rig, &admin, None)["models"][0];
    assert_eq!(model["history"][1]["aggregate_tokens_per_second"], 40.0);
    for (quantile, expected) in [("p10", 10.9), ("p50", 50.5), ("p90", 90.1)] {
        let found = &model["last_minute"]["output_tokens_per_second"][quantile];
        assert!(
            (found.as_f64().unwrap() / expected - 1.0).abs() < 0.045,
            "{found}"
        );
    }
}

#[test]
fn history_is_bounded_and_goes_with_its_label() {
    let rig = Rig::with(|settings| settings.max_models = 1);
    let admin = admin(&rig);
    rig.serve("old", 50.0);
    pass(&rig, &admin, 400);
    let length = |list: &Value| list.as_array().map(Vec::len);
    let old = &view(&rig, &admin, None)["models"][0];
    assert_eq!(length(&old["history"]), Some(300));
    assert_eq!(old["last_minute"]["output_tokens_per_second"], Value::Null);

    (0..100).for_each(|_| rig.serve("new", 50.0));
    pass(&rig, &admin, 1);
    let view = view(&rig, &admin, Some("new"));
    assert_eq!(length(&view["recent_requests"]), Some(30));
    let models = view["models"].as_array().unwrap().iter();
    let histories: Vec<_> = models.map(|model| length(&model["history"])).collect();
    assert_eq!(histories, [Some(1), None]);
}

#[test]
fn the_median_of_a_few_lies_between_its_neighbours() {
    for (speeds, median, tolerance) in [
        (&[20.0, 100.0][..], 60.0, 1e-6),
        (&[10.0, 20.0, 100.0], 20.0, 0.045),
        (&[10.0, 20.0, 100.0, 400.0], 60.0, 0.045),
    ] {
        let rig = Rig::default();
        let admin = admin(&rig);
        speeds.iter().for_each(|&speed| rig.serve("m", speed));
        pass(&rig, &admin, 1);
        let minute = select(&rig, &admin, None, None).engine.last_minute;
        let found = f64::from(minute.output_tokens_per_second.unwrap().p50);
        assert!((found / median - 1.0).abs() < tolerance, "{found}");
    }
}

#[test]
fn an_open_stream_has_a_speed_that_falls_while_it_hangs() {
    let rig = Rig::default();
    let admin = admin(&rig);
    let speed = || view(&rig, &admin, None)["engine"]["open_tokens_per_second"]["p50"].clone();
    let mut exchange = rig.open(chat("m"));
    exchange.tokens(1, seconds(3));
    exchange.tokens(14, ms(25));
    assert_eq!(speed(), Value::Null);
    exchange.tokens(26, ms(25));
    assert_eq!(speed(), 40.0);
    rig.wait(seconds(3));
    assert_eq!(speed(), 10.0);
    exchange.event(Event::TimingEnded);
    assert_eq!(speed(), Value::Null);
}

#[test]
fn a_cursor_brings_each_second_and_request_once_and_all_after_a_restart() {
    let rig = Rig::default();
    let (admin, restarted) = (admin(&rig), admin(&rig));
    let after = |admin: &Admin, cursor: &str| {
        let view = select(&rig, admin, None, Some(cursor));
        let seconds = view.models[0].traffic.history.as_ref().unwrap().len();
        (
            view.cursor,
            (view.continues, seconds, view.recent_requests.len()),
        )
    };
    (0..40).for_each(|_| rig.serve("m", 50.0));
    pass(&rig, &admin, 5);
    let (cursor, all) = after(&admin, "");
    assert_eq!(all, (false, 5, 40));
    rig.serve("m", 50.0);
    pass(&rig, &admin, 2);
    let (cursor, new) = after(&admin, &cursor);
    assert_eq!(new, (true, 2, 1));
    assert_eq!(after(&admin, &cursor), (cursor.clone(), (true, 0, 0)));
    assert_eq!(after(&restarted, &cursor).1, (false, 0, 41));
}

#[test]
fn requests_with_a_problem_outlast_good_ones_within_a_bound() {
    let rig = Rig::default();
    let admin = admin(&rig);
    (0..400).for_each(|_| rig.refuse("refused"));
    rig.serve("slow", 5.0);
    let mut stalled = rig.open(chat("stalled"));
    stalled.tokens(1, ms(10));
    rig.wait(seconds(10));
    stalled.end(Outcome::Ok);
    (0..1000).for_each(|_| rig.serve("good", 50.0));
    let kept = select(&rig, &admin, None, Some("")).recent_requests;
    let marks = |at: usize| (&*kept[at].model, kept[at].stalled, kept[at].missed_target);
    assert_eq!(kept.len(), 600);
    let expected = [
        ("good", false, false),
        ("stalled", true, false),
        ("slow", false, true),
    ];
    assert_eq!([299, 300, 301].map(marks), expected);
}

#[test]
fn a_model_is_failing_with_a_hint_until_its_requests_succeed() {
    let rig = Rig::default();
    let admin = admin(&rig);
    admin.set_ready(true);
    for (status, outcome, advice) in [
        (
            None,
            Outcome::Unreachable,
            "cannot connect to http://engine.test.",
        ),
        (Some(401), Outcome::Rejected, "API key"),
        (Some(404), Outcome::Rejected, "model's name"),
        (Some(200), Outcome::Truncated, "did not finish"),
    ] {
        rig.open(chat("m"))
            .end_with(outcome, |figures| figures.status = status);
        pass(&rig, &admin, 120);
        let view = select(&rig, &admin, None, None);
        assert!(view.models[0].traffic.failing);
        assert!(view.notices[0].contains(advice), "{:?}", view.notices);
    }
    rig.serve("m", 50.0);
    pass(&rig, &admin, 1);
    let view = select(&rig, &admin, None, None);
    assert!(!view.models[0].traffic.failing && view.notices.is_empty());
}
