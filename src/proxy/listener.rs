//! Accepts connections, and drains them at shutdown.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connection;
use super::service::Admission;
use super::settings::Settings;
use super::setup::SetupError;
use super::shared::Shared;
use super::tap::{Refusal, Tap};
use super::throttle::Throttle;
use super::wire;

/// The kernel lowers this to its own limit.
const BACKLOG: i32 = 8192;

/// How many connections past the bound may be waiting for their 503. Further ones are closed.
const OVERFLOW: usize = 512;

/// Without descriptors, `accept` fails at once for as long as a client waits.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Listens with a backlog that holds a burst of clients. Needs a runtime.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        // So that `[::]` takes IPv4 too, where the system allows it.
        let _ = socket.set_only_v6(false);
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Lifts the soft limit on open files to the hard one. A stream takes two descriptors, so the
/// usual 1,024 would stop at 500 streams.
pub fn raise_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, yet refuses more than its OPEN_MAX.
    for wanted in [maximum.unwrap_or(1 << 20), 10_240] {
        let limit = Rlimit {
            current: Some(wanted),
            maximum,
        };
        if current.is_none_or(|current| current >= wanted)
            || setrlimit(Resource::Nofile, limit).is_ok()
        {
            return;
        }
    }
}

pub struct Proxy(Shared);

impl Proxy {
    /// Reads the TLS files. It contacts nobody.
    pub fn new(settings: Settings, tap: Arc<dyn Tap>) -> Result<Self, SetupError> {
        Shared::new(settings, tap).map(Self)
    }

    /// Serves until `shutdown`, then drains. When it returns, every watch has ended.
    pub async fn serve(mut self, listener: TcpListener, shutdown: CancellationToken) {
        self.0.listens_on_loopback = listener
            .local_addr()
            .is_ok_and(|address| address.ip().to_canonical().is_loopback());
        let shared = Arc::new(self.0);
        let mut clients = Clients {
            shared: shared.clone(),
            served: JoinSet::new(),
            overflow: JoinSet::new(),
            accept_log: Throttle::default(),
        };
        let run = async {
            shutdown
                .run_until_cancelled(clients.accept_from(&listener))
                .await;
            clients.drain(listener).await;
        };
        tokio::select! {
            () = run => {}
            never = shared.upstream.expire_idle_connections() => match never {},
        }
    }
}

struct Clients {
    shared: Arc<Shared>,
    served: JoinSet<()>,
    overflow: JoinSet<()>,
    accept_log: Throttle,
}

impl Clients {
    async fn accept_from(&mut self, listener: &TcpListener) {
        loop {
            tokio::select! {
                // Reaping comes first, so that the count of connections is current.
                biased;
                Some(_) = self.served.join_next() => {}
                Some(_) = self.overflow.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((stream, peer)) => self.admit(stream, peer),
                    Err(error) => self.survive(error).await,
                },
            }
        }
    }

    fn admit(&mut self, stream: TcpStream, peer: SocketAddr) {
        let (tasks, admission) = if self.served.len() < self.shared.settings.max_connections {
            (&mut self.served, Admission::Served)
        } else if self.overflow.len() < OVERFLOW {
            (&mut self.overflow, Admission::Overflow)
        } else {
            return self.shared.refused(Refusal::Overloaded);
        };
        wire::tune(&stream, peer);
        let shared = self.shared.clone();
        tasks.spawn(connection::serve(shared, stream, peer.ip(), admission));
    }

    async fn survive(&self, error: io::Error) {
        use io::ErrorKind::{ConnectionAborted, ConnectionReset};
        if matches!(error.kind(), ConnectionAborted | ConnectionReset) {
            return;
        }
        self.shared.refused(Refusal::AcceptError);
        if self.accept_log.allows() {
            tracing::warn!(%error, "cannot accept a connection; trying again");
        }
        sleep(ACCEPT_PAUSE).await;
    }

    async fn drain(&mut self, listener: TcpListener) {
        let shared = self.shared.clone();
        shared.drain.begun.store(true, Relaxed);
        let finish = async {
            let _ = timeout(shared.settings.drain_delay, self.accept_from(&listener)).await;
            self.close(listener);
            shared.drain.closing.cancel();
            while self.served.join_next().await.is_some() {}
            while self.overflow.join_next().await.is_some() {}
        };
        if timeout(shared.settings.drain_timeout, finish)
            .await
            .is_err()
        {
            let requests = shared.exchanges.len();
            tracing::warn!(requests, "the drain deadline has passed; cutting the rest");
            shared.drain.cut.store(true, Relaxed);
            // An exchange ends when its client's connection does.
            self.served.shutdown().await;
            self.overflow.shutdown().await;
        }
        shared.exchanges.close();
        shared.exchanges.wait().await;
    }

    /// Takes the clients in the backlog first: they are connected, and may have sent a request.
    fn close(&mut self, listener: TcpListener) {
        let Ok(listener) = listener.into_std() else {
            return;
        };
        for (stream, peer) in (0..BACKLOG).map_while(|_| listener.accept().ok()) {
            let unblocked = stream.set_nonblocking(true);
            if let Ok(stream) = unblocked.and_then(|()| TcpStream::from_std(stream)) {
                self.admit(stream, peer);
            }
        }
    }
}
