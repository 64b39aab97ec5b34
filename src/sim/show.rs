//! The demo's clients: ordinary traffic that rises and falls, and a schedule of things going wrong.

use std::f64::consts::TAU;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use http::{Request, header};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use super::ask::{Dialect, MODELS};
use super::server::{FAULT_HEADER, Fault, Options, Server};
use super::traffic::{Call, Workload, poisson_wait};

/// [`incident`] and [`staged_slowdown`] in words.
pub const SCHEDULE: &str = "\
Errors, throttling, a stall, a model load and clients that give up are staged every 30 seconds.
The engine slows for the last 15 seconds of each minute. It also slows for the last 40 minutes of
every two hours, which is long enough for the regression alert.";

/// Load swings by half around its mean, once in this many seconds.
const SWING_PERIOD: f64 = 40.0;
const PATIENT: Duration = Duration::MAX;

/// Traffic for a simulated engine, sent by way of `url`.
#[derive(Clone, Debug)]
pub struct Show {
    pub url: String,
    /// Mean requests per second.
    pub rate: f64,
    pub faults: bool,
    /// Those that the engine was started with.
    pub options: Options,
}

/// A request, what the engine does wrong with it, and how long its client waits.
struct Visit(Call, Option<Fault>, Duration);

impl Show {
    /// Never ends. Dropping it hangs up every client.
    pub async fn run(&self, engine: &Server) {
        if self.rate <= 0.0 {
            return std::future::pending().await;
        }
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new()).build(connector);
        let mut visits = JoinSet::new();
        let mut rng = Rng::with_seed(self.options.seed);
        let mut incident_rng = rng.fork();
        let start = Instant::now();
        let mut arrival = std::pin::pin!(sleep(Duration::ZERO));
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut second = 0;
        loop {
            let visit = tokio::select! {
                () = &mut arrival => {
                    let phase = TAU * (arrival.deadline() - start).as_secs_f64() / SWING_PERIOD;
                    let wait = poisson_wait(self.rate * (1.0 + 0.5 * phase.sin()), &mut rng);
                    arrival.as_mut().reset(Instant::now() + wait);
                    Some(Visit(ordinary(&mut rng), None, PATIENT))
                }
                _ = seconds.tick(), if self.faults => {
                    engine.set_slowdown(self.options.slowdown * staged_slowdown(second));
                    second += 1;
                    incident(second, &mut incident_rng)
                }
                Some(_) = visits.join_next() => None,
            };
            if let Some(Visit(call, fault, patience)) = visit {
                let exchange = send(client.clone(), self.url.clone(), call, fault);
                visits.spawn(timeout(patience, exchange));
            }
        }
    }
}

fn ordinary(rng: &mut Rng) -> Call {
    let workload = Workload {
        prompt_tokens: if rng.f64() < 0.05 { 4000.0 } else { 500.0 },
        answer_tokens: 130.0,
        streamed: 0.85,
        with_usage: 0.75,
        ..Workload::default()
    };
    let dialect = match rng.u8(..10) {
        0 => Dialect::OpenaiCompletions,
        1 => Dialect::OllamaChat,
        _ => Dialect::OpenaiChat,
    };
    workload.draw(dialect, MODELS[rng.usize(..MODELS.len())], rng)
}

fn staged_slowdown(second: u64) -> f64 {
    let brief = if second % 60 >= 45 { 1.6 } else { 1.0 };
    let lasting = if second / 60 % 120 >= 80 { 1.4 } else { 1.0 };
    brief * lasting
}

/// What goes wrong at this second of the show. Each kind happens to each model in turn.
fn incident(second: u64, rng: &mut Rng) -> Option<Visit> {
    let model = MODELS[(second / 30) as usize % MODELS.len()];
    let mut call = |dialect, answer_tokens| {
        let workload = Workload {
            prompt_tokens: 200.0,
            answer_tokens,
            streamed: 1.0,
            ..Workload::default()
        };
        workload.draw(dialect, model, rng)
    };
    let chat = Dialect::OpenaiChat;
    let one_second = Duration::from_secs(1);
    Some(match second % 30 {
        2 => Visit(call(chat, 2000.0), Some(Fault::Stall), PATIENT),
        3 => Visit(call(Dialect::OllamaChat, 150.0), Some(Fault::Load), PATIENT),
        4 => Visit(call(chat, 150.0), Some(Fault::Error), PATIENT),
        5 => Visit(call(chat, 150.0), Some(Fault::Throttle), PATIENT),
        // One client leaves before its first token, and one in mid-stream.
        6 => Visit(call(chat, 150.0), Some(Fault::Load), one_second),
        7 => Visit(call(chat, 2000.0), None, one_second),
        // Too short to have a speed.
        8 => Visit(call(chat, 2.0), None, PATIENT),
        9 => {
            let body = format!(r#"{{"model":"{model}","messages":"not a list"}}"#);
            Visit(
                Call {
                    dialect: chat,
                    body,
                },
                None,
                PATIENT,
            )
        }
        _ => return None,
    })
}

/// Reads the reply to its end. What came of it is for the sidecar to say.
async fn send(
    client: Client<HttpConnector, Full<Bytes>>,
    url: String,
    call: Call,
    fault: Option<Fault>,
) -> Option<()> {
    let mut request =
        Request::post(url + call.dialect.path()).header(header::CONTENT_TYPE, "application/json");
    if let Some(fault) = fault {
        request = request.header(FAULT_HEADER, <&str>::from(fault));
    }
    let request = request.body(call.body.into()).ok()?;
    let mut body = client.request(request).await.ok()?.into_body();
    while body.frame().await?.is_ok() {}
    None
}
