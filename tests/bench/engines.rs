//! Engines without sockets, for runs on virtual time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until};
use toktach::sim::{self, Ask, Dialect, Engine, Profile, Progress};
use toktach::tools::bench::{Reply, Transport, TransportError};

/// A reply: each write with the milliseconds from the request to it.
pub struct Script {
    pub status: u16,
    pub content_type: &'static str,
    pub writes: Vec<(u64, String)>,
}

impl Script {
    /// The reference stream: 256 tokens, 5 ms apart, after 250 ms.
    pub fn reference(request: &Request<Value>) -> Self {
        Self::tokens(request, 256, 250, 5)
    }

    /// In the request's API, with the engine's counts.
    pub fn tokens(request: &Request<Value>, count: u64, wait: u64, gap: u64) -> Self {
        let path = request.uri().path();
        let token = match path {
            "/api/chat" => json!({"message": {"content": " tea"}}),
            "/api/generate" => json!({"response": " tea"}),
            "/v1/messages" => {
                json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " tea"}})
            }
            "/v1/responses" => json!({"type": "response.output_text.delta", "delta": " tea"}),
            "/v1/completions" => json!({"choices": [{"text": " tea"}]}),
            _ => json!({"choices": [{"delta": {"content": " tea"}}]}),
        };
        let usage = json!({"input_tokens": 1000, "output_tokens": count});
        let (content_type, opening, closing) = match path.starts_with("/api/") {
            true => ("application/x-ndjson", "", "\n"),
            false => ("text/event-stream", "data: ", "\n\n"),
        };
        let framed = |event: Value| format!("{opening}{event}{closing}");
        let end = match path {
            "/api/chat" | "/api/generate" => framed(json!({
                "done": true, "done_reason": "length", "prompt_eval_count": 1000, "eval_count": count,
                "load_duration": 30_000_000, "prompt_eval_duration": 200_000_000, "eval_duration": count * 4_000_000,
            })),
            "/v1/messages" => {
                let end = json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": usage});
                framed(end) + &framed(json!({"type": "message_stop"}))
            }
            "/v1/responses" => {
                framed(json!({"type": "response.completed", "response": {"usage": usage}}))
            }
            _ => {
                let end = json!({"choices": [{"finish_reason": "length"}], "usage": {"prompt_tokens": 1000, "completion_tokens": count}});
                framed(end) + "data: [DONE]\n\n"
            }
        };
        let token = framed(token);
        let mut writes: Vec<_> = (0..count)
            .map(|n| (wait + n * gap, token.clone()))
            .collect();
        writes.push((wait + (count - 1) * gap, end));
        Self {
            status: 200,
            content_type,
            writes,
        }
    }

    pub fn error(status: u16, message: &str) -> Self {
        let body = json!({"error": {"message": message}}).to_string();
        Self::whole(status, "application/json", &body)
    }

    pub fn whole(status: u16, content_type: &'static str, body: &str) -> Self {
        Self {
            status,
            content_type,
            writes: vec![(1, body.into())],
        }
    }

    pub fn play(self) -> Reply {
        let start = Instant::now();
        let body = stream::iter(self.writes).then(move |(at, text)| async move {
            sleep_until(start + Duration::from_millis(at)).await;
            Ok(text.into())
        });
        Response::builder()
            .status(self.status)
            .header("content-type", self.content_type)
            .body(body.boxed())
            .unwrap()
    }
}

type Author = dyn Fn(usize, &Request<Value>) -> Script + Send + Sync;

/// Answers as a function of the request and its number says. The warm-up is number 0.
#[derive(Clone)]
pub struct Scripted {
    author: Arc<Author>,
    received: Arc<Mutex<Vec<Request<Value>>>>,
}

impl Scripted {
    pub fn new(author: impl Fn(usize, &Request<Value>) -> Script + Send + Sync + 'static) -> Self {
        Self {
            author: Arc::new(author),
            received: Arc::default(),
        }
    }

    pub fn reference() -> Self {
        Self::new(|_, request| Script::reference(request))
    }

    /// The reference stream, with these gaps in turn.
    pub fn with_gaps(gaps: &'static [u64]) -> Self {
        Self::new(|n, request| Script::tokens(request, 256, 250, gaps[n % gaps.len()]))
    }

    /// When each request arrived, in seconds after the first.
    pub fn times(&self) -> Vec<f64> {
        let at = |request: &Request<Value>| *request.extensions().get::<Instant>().unwrap();
        let received = self.received();
        received
            .iter()
            .map(|request| (at(request) - at(&received[0])).as_secs_f64())
            .collect()
    }

    /// Serves one request at a time, each for 400 ms, of which 100 ms come before its first token.
    pub fn one_at_a_time() -> Self {
        let free_at = Mutex::new(Instant::now());
        Self::new(move |_, request| {
            let mut free_at = free_at.lock();
            let queued = free_at.saturating_duration_since(Instant::now());
            *free_at = Instant::now() + queued + Duration::from_millis(400);
            Script::tokens(request, 31, queued.as_millis() as u64 + 100, 10)
        })
    }

    pub fn received(&self) -> Vec<Request<Value>> {
        self.received.lock().clone()
    }
}

impl Transport for Scripted {
    async fn send(&self, request: Request<Bytes>) -> Result<Reply, TransportError> {
        let mut request = request.map(|body| serde_json::from_slice(&body).unwrap());
        request.extensions_mut().insert(Instant::now());
        let mut received = self.received.lock();
        let script = (self.author)(received.len(), &request);
        received.push(request);
        Ok(script.play())
    }
}

/// The simulated engine, with its batching and its jitter.
pub struct Simulated(Arc<(Mutex<Engine<mpsc::UnboundedSender<Progress>>>, Notify)>);

impl Simulated {
    pub fn start(seed: u64, slowdown: f64) -> Self {
        let mut engine = Engine::<mpsc::UnboundedSender<Progress>>::new(Profile::default(), seed);
        engine.set_slowdown(slowdown);
        let shared = Arc::new((Mutex::new(engine), Notify::new()));
        let driven = Arc::clone(&shared);
        tokio::spawn(async move {
            let (engine, work_arrived) = &*driven;
            loop {
                let step = engine.lock().begin_step();
                match step {
                    None => work_arrived.notified().await,
                    Some(length) => {
                        // tokio's timer counts whole milliseconds, and would round every step up.
                        let milliseconds = (length.as_secs_f64() * 1000.0).round();
                        sleep(Duration::from_millis(milliseconds as u64)).await;
                        engine
                            .lock()
                            .end_step(|client, progress| client.send(progress).is_ok());
                    }
                }
            }
        });
        Self(shared)
    }
}

impl Transport for Simulated {
    async fn send(&self, request: Request<Bytes>) -> Result<Reply, TransportError> {
        let ask = Ask::parse(Dialect::OpenaiChat, request.body()).unwrap();
        let (sender, mut steps) = mpsc::unbounded_channel();
        self.0.0.lock().submit(ask.job, sender);
        self.0.1.notify_one();
        let mut reply = sim::Reply::new(ask, 0, Duration::ZERO);
        let head = Response::builder().header("content-type", reply.content_type());
        let body = stream::poll_fn(move |context| steps.poll_recv(context)).map(move |progress| {
            let mut text = String::new();
            reply.write(progress, &mut text);
            Ok(text.into())
        });
        Ok(head.body(body.boxed()).unwrap())
    }
}
