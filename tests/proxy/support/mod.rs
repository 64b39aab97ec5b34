//! A proxy in this process, between two ends that the test plays itself.

pub mod framed;
pub mod frames;
mod peer;
mod recorder;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use toktach::proxy::{self, Proxy, Settings, UpstreamProtocol};

pub use self::peer::{Head, Peer, chunk};
pub use self::recorder::{Fault, Recorder};

/// Far more than any step needs, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub const GET: &str = "GET / HTTP/1.1\r\nHost: test\r\n\r\n";
pub const POST: &str = "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\n{}";
pub const CHUNKED_POST: &str =
    "POST / HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n";
/// A request that is whole when its reply begins, and one that is still open.
pub const BOTH_WAYS: [&str; 2] = [
    POST,
    "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\n",
];
pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
pub const STREAM: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
pub const LAST_CHUNK: &str = "0\r\n\r\n";

pub fn get(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: test\r\n\r\n")
}

/// The head of a request whose body has this length.
pub fn post_head(length: usize) -> String {
    format!("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n")
}

/// The engine answers with [`OK`], and the client gets it.
pub async fn answer_ok(client: &mut Peer, engine: &mut Peer) {
    engine.send(OK).await;
    assert_eq!(client.message().await.1, b"ok");
}

/// Set for the second run of this suite.
pub const WITHOUT_RELAY: &str = "TEST_WITHOUT_RELAY";

pub fn uses_relay() -> bool {
    std::env::var_os(WITHOUT_RELAY).is_none()
}

pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(PATIENCE, future).await;
    result.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub async fn until(what: &str, mut check: impl FnMut() -> bool) {
    soon(what, async {
        while !check() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn noise(rng: &mut fastrand::Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

pub fn listen() -> TcpListener {
    proxy::bind(([127, 0, 0, 1], 0).into()).unwrap()
}

/// An address that refuses connections, and that nobody else can take while the socket lives.
pub fn closed_port() -> (tokio::net::TcpSocket, SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

pub struct Rig {
    pub address: SocketAddr,
    pub engine: TcpListener,
    pub tap: Recorder,
    pub shutdown: CancellationToken,
    pub serving: JoinHandle<()>,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn http2_upstream() -> Self {
        Self::with(|settings| settings.upstream_protocol = UpstreamProtocol::Http2)
    }

    pub fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let engine = listen();
        let upstream = format!("http://{}", engine.local_addr().unwrap());
        let mut settings = Settings::new(upstream.parse().unwrap());
        // Tests that reuse a connection must not race its expiry.
        settings.upstream_idle_timeout = PATIENCE * 2;
        adjust(&mut settings);

        let (listener, tap, shutdown) = (listen(), Recorder::default(), CancellationToken::new());
        let mut proxy = Proxy::new(settings, Arc::new(tap.clone())).unwrap();
        if !uses_relay() {
            proxy = proxy.without_relay();
        }
        Self {
            address: listener.local_addr().unwrap(),
            serving: tokio::spawn(proxy.serve(listener, shutdown.clone())),
            engine,
            tap,
            shutdown,
        }
    }

    pub async fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }

    /// A new client that has sent these bytes.
    pub async fn client(&self, sent: impl AsRef<[u8]>) -> Peer {
        let mut client = Peer::new(self.connect().await);
        client.send(sent).await;
        client
    }

    pub async fn accept_socket(&self) -> TcpStream {
        let accepted = soon("the proxy to connect", self.engine.accept()).await;
        let (stream, _) = accepted.unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }

    /// The engine's end of the proxy's next connection.
    pub async fn accept(&self) -> Peer {
        Peer::new(self.accept_socket().await)
    }

    /// A client that has sent these bytes, and an engine that has read none of them.
    pub async fn ends(&self, sent: impl AsRef<[u8]>) -> (Peer, Peer) {
        (self.client(sent).await, self.accept().await)
    }

    /// A client and an engine, once the engine has read what the client sent.
    pub async fn open(&self, request: &str) -> (Peer, Peer) {
        let (client, mut engine) = self.ends(request).await;
        let head = engine.head().await;
        if request != BOTH_WAYS[1] {
            engine.body(&head).await;
        }
        (client, engine)
    }

    /// A client and an engine after one whole exchange.
    pub async fn served(&self, request: &str) -> (Peer, Peer) {
        let (mut client, mut engine) = self.open(request).await;
        answer_ok(&mut client, &mut engine).await;
        (client, engine)
    }

    /// A client and an engine in the middle of a chunked reply.
    pub async fn open_stream(&self, request: &str) -> (Peer, Peer) {
        let (mut client, mut engine) = self.open(request).await;
        engine.send(STREAM).await;
        engine.send(chunk("first")).await;
        assert_eq!(client.head().await.status(), 200);
        assert_eq!(client.chunk().await.unwrap(), b"first");
        (client, engine)
    }

    /// The head that the engine gets for this request.
    pub async fn forwarded(&self, request: &str) -> Head {
        let _client = self.client(request).await;
        self.accept().await.head().await
    }

    /// Proves that nothing has reached the engine so far: a later request is the first to.
    pub async fn assert_engine_untouched(&self) {
        let head = self.forwarded(&get("/sentinel")).await;
        assert_eq!(head.start, "GET /sentinel HTTP/1.1");
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

/// Sends one endless chunk to a client that is not reading, until the proxy stops reading too.
pub async fn flood_until_held_up(rig: &Rig, engine: &mut Peer, index: usize) {
    engine.send("7fffffff\r\n").await;
    let flood = async {
        loop {
            engine.send([b'x'; 1 << 16]).await;
        }
    };
    tokio::select! {
        _ = flood => {}
        _ = rig.tap.once(index, |seen| seen.held_up > 0) => {}
    }
}
