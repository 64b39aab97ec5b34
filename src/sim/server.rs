//! The simulated engine on a socket, in real time.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{convert::Infallible, io};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use fastrand::Rng;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use strum::{EnumString, IntoStaticStr, VariantArray};
use tokio::net::TcpListener;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::ask::{Ask, Dialect, MODELS};
use super::engine::{Engine, Profile, Progress};
use super::reply::Reply;

/// The request header that asks for a [`Fault`], by name.
pub const FAULT_HEADER: &str = "x-sim-fault";

const MAX_BODY_BYTES: usize = 16 << 20;
const STALL: Duration = Duration::from_secs(25);
const STEPS_BEFORE_STALL: u32 = 10;
const MODEL_LOAD: Duration = Duration::from_secs(2);
/// A host that was suspended does not make the engine race through the steps that it missed.
const MOST_CATCHING_UP: Duration = Duration::from_secs(1);

/// Something that goes wrong with one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    /// Answers 500.
    Error,
    /// Answers 429.
    Throttle,
    /// A stream falls silent for 25 seconds, then ends unfinished.
    Stall,
    /// Waits two seconds for the model.
    Load,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    pub profile: Profile,
    pub seed: u64,
    /// See [`Engine::set_slowdown`].
    pub slowdown: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            profile: Profile::default(),
            seed: 0,
            slowdown: 1.0,
        }
    }
}

/// A running simulated engine. Dropping it stops it.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    shared: Arc<Simulation>,
    _tasks: JoinSet<()>,
}

#[derive(Debug)]
struct Simulation {
    /// Each channel holds at most one reply's steps.
    engine: Mutex<Engine<mpsc::UnboundedSender<Progress>>>,
    work_arrived: Notify,
    frozen: watch::Sender<bool>,
    seeds: Mutex<Rng>,
}

impl Server {
    /// Listens on a free port of the loopback interface.
    pub async fn start(options: Options) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let mut engine = Engine::new(options.profile, options.seed);
        engine.set_slowdown(options.slowdown);
        let shared = Arc::new(Simulation {
            engine: Mutex::new(engine),
            work_arrived: Notify::new(),
            frozen: watch::Sender::new(false),
            seeds: Mutex::new(Rng::with_seed(options.seed)),
        });
        let router = router(shared.clone());
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let mut tasks = JoinSet::new();
        tasks.spawn(drive(shared.clone()));
        tasks.spawn(async { drop(axum::serve(listener, router).await) });
        Ok(Self {
            address,
            shared,
            _tasks: tasks,
        })
    }

    /// The base URL, without `/v1`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set_slowdown(&self, factor: f64) {
        self.shared.engine.lock().set_slowdown(factor);
    }

    /// A frozen engine takes requests and makes no step.
    pub fn set_frozen(&self, frozen: bool) {
        self.shared.frozen.send_replace(frozen);
    }
}

/// Steps the engine against deadlines, so that the timer's lateness does not add up.
async fn drive(shared: Arc<Simulation>) {
    let mut deadline = Instant::now();
    let mut frozen = shared.frozen.subscribe();
    loop {
        drop(frozen.wait_for(|frozen| !frozen).await);
        let step = shared.engine.lock().begin_step();
        let Some(length) = step else {
            shared.work_arrived.notified().await;
            deadline = Instant::now();
            continue;
        };
        if deadline.elapsed() > MOST_CATCHING_UP {
            deadline = Instant::now();
        }
        deadline += length;
        sleep_until(deadline).await;
        let mut engine = shared.engine.lock();
        engine.end_step(|client, progress| client.send(progress).is_ok());
    }
}

fn router(shared: Arc<Simulation>) -> Router {
    let models =
        MODELS.map(|id| json!({"id": id, "object": "model", "created": 0, "owned_by": "toktach"}));
    let models = Json(json!({"object": "list", "data": models}));
    let mut router = Router::new()
        .route("/v1/models", get(async move || models))
        .route("/health", get(async || "ok\n"));
    for &dialect in Dialect::VARIANTS {
        let handler = move |shared, headers, body| generate(shared, dialect, headers, body);
        router = router.route(dialect.path(), post(handler));
    }
    let unknown = "the simulated engine serves /v1/chat/completions, /v1/completions, /v1/models and /api/chat";
    router
        .fallback(async move || Refusal(StatusCode::NOT_FOUND, unknown.into()))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(shared)
}

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let error = json!({"error": {"message": self.1, "code": self.0.as_u16()}});
        (self.0, Json(error)).into_response()
    }
}

async fn generate(
    State(shared): State<Arc<Simulation>>,
    dialect: Dialect,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    let bad_request = |message| Refusal(StatusCode::BAD_REQUEST, message);
    let busy = || Refusal(StatusCode::TOO_MANY_REQUESTS, "the queue is full".into());
    let ask = Ask::parse(dialect, &body).map_err(bad_request)?;
    let fault = headers
        .get(FAULT_HEADER)
        .map(|name| String::from_utf8_lossy(name.as_bytes()).parse::<Fault>())
        .transpose()
        .map_err(|_| bad_request(format!("{FAULT_HEADER} is error, throttle, stall or load")))?;
    let load_time = match fault {
        Some(Fault::Error) => {
            let message = "a simulated failure".into();
            return Err(Refusal(StatusCode::INTERNAL_SERVER_ERROR, message));
        }
        Some(Fault::Throttle) => return Err(busy()),
        Some(Fault::Load) => {
            sleep(MODEL_LOAD).await;
            MODEL_LOAD
        }
        Some(Fault::Stall) | None => Duration::ZERO,
    };

    let (sender, mut steps) = mpsc::unbounded_channel();
    match &mut *shared.engine.lock() {
        engine if engine.is_full() => return Err(busy()),
        engine => engine.submit(ask.job, sender),
    }
    shared.work_arrived.notify_one();

    let mut reply = Reply::new(ask, shared.seeds.lock().u64(..), load_time);
    let head = [(header::CONTENT_TYPE, reply.content_type())];
    let mut text = String::new();
    if !reply.streamed() {
        while let Some(progress) = steps.recv().await {
            reply.write(progress, &mut text);
        }
        return Ok((head, text).into_response());
    }
    reply.open(&mut text);
    let stall_at = (fault == Some(Fault::Stall)).then_some(STEPS_BEFORE_STALL);
    let rest = stream::unfold(
        (reply, steps, 0),
        move |(mut reply, mut steps, sent)| async move {
            if stall_at == Some(sent) {
                steps.close();
                sleep(STALL).await;
                return None;
            }
            let mut text = String::new();
            reply.write(steps.recv().await?, &mut text);
            Some((text, (reply, steps, sent + 1)))
        },
    );
    let pieces = stream::iter([text]).chain(rest).map(Ok::<_, Infallible>);
    Ok((head, Body::from_stream(pieces)).into_response())
}
