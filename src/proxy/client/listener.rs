//! Accepts connections, and drains them at shutdown.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::Paths;
use crate::prefetch::Prefetched;
use crate::proxy::context::{Client, ProxyContext};
use crate::proxy::general::General;
use crate::proxy::io::socket;
use crate::proxy::settings::Settings;
use crate::proxy::setup;
use crate::proxy::throttle::Throttle;
use crate::proxy::watch::tap::{Refusal, Tap};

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

pub struct Proxy(Paths);

impl Proxy {
    /// Reads the TLS files. It contacts nobody.
    pub fn new(settings: Settings, tap: Arc<dyn Tap>) -> anyhow::Result<Self> {
        let context = Arc::new(ProxyContext::new(settings, tap)?);
        let tls = context.settings.listener_tls.as_ref();
        let tls = tls.map(setup::server_config).transpose()?;
        Ok(Self(Paths {
            acceptor: tls.map(|config| Arc::new(config).into()),
            uses_relay: true,
            general: Arc::new(General::new(context.clone())),
            context,
        }))
    }

    /// Sends every request down the general path, so that one suite can test both.
    pub fn without_relay(mut self) -> Self {
        self.0.uses_relay = false;
        self
    }

    /// Serves until `shutdown`, then drains. When it returns, every watch has ended.
    pub async fn serve(self, listener: TcpListener, shutdown: CancellationToken) {
        let paths = Arc::new(self.0);
        let address = listener.local_addr();
        let mut clients = Clients {
            paths: paths.clone(),
            on_loopback: address.is_ok_and(|address| address.ip().to_canonical().is_loopback()),
            served: JoinSet::new(),
            overflow: JoinSet::new(),
            waiting: None,
            accept_log: Throttle::default(),
        };
        let run = async {
            let accepting = clients.accept_from(&listener);
            shutdown.run_until_cancelled(accepting).await;
            clients.drain(listener).await;
        };
        tokio::select! {
            biased;
            never = paths.context.pulse.beat() => match never {},
            never = paths.expire_idle_connections() => match never {},
            () = run => {}
        }
    }
}

struct Clients {
    paths: Arc<Paths>,
    on_loopback: bool,
    served: JoinSet<()>,
    overflow: JoinSet<()>,
    /// Accepted when traffic had no descriptor left. The rest wait behind it, in the backlog.
    waiting: Option<(TcpStream, SocketAddr)>,
    accept_log: Throttle,
}

impl Clients {
    async fn accept_from(&mut self, listener: &TcpListener) {
        loop {
            let accepted = match self.waiting.take() {
                Some(waiting) => Ok(waiting),
                None => tokio::select! {
                    biased;
                    Some(_) = self.served.join_next() => continue,
                    Some(_) = self.overflow.join_next() => continue,
                    accepted = listener.accept() => accepted,
                },
            };
            if let Err(error) = accepted.and_then(|(stream, peer)| self.admit(stream, peer)) {
                self.survive(error).await;
            }
        }
    }

    fn admit(&mut self, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        let context = &self.paths.context;
        let descriptor = match context.descriptors.take() {
            Ok(descriptor) => descriptor,
            Err(error) => {
                self.waiting = Some((stream, peer));
                return Err(error);
            }
        };
        while self.served.try_join_next().is_some() {}
        let is_overflow = self.served.len() >= context.settings.max_connections;
        let tasks = match is_overflow {
            false => &mut self.served,
            true if self.overflow.len() < OVERFLOW => &mut self.overflow,
            true => {
                context.refused(Refusal::Overloaded);
                return Ok(());
            }
        };
        socket::tune(&stream, peer);
        let client = Client {
            address: peer.ip(),
            came_to_loopback: self.on_loopback,
            is_overflow,
        };
        let future = self.paths.clone().serve(client, stream, descriptor);
        tasks.spawn(Prefetched { future });
        Ok(())
    }

    async fn survive(&self, error: io::Error) {
        use io::ErrorKind::{ConnectionAborted, ConnectionReset};
        if matches!(error.kind(), ConnectionAborted | ConnectionReset) {
            return;
        }
        self.paths.context.refused(Refusal::AcceptError);
        if self.accept_log.allows() {
            tracing::warn!(%error, "cannot accept a connection; trying again");
        }
        sleep(ACCEPT_PAUSE).await;
    }

    async fn drain(&mut self, listener: TcpListener) {
        let context = self.paths.context.clone();
        context.drain.begun.store(true, Relaxed);
        let finish = async {
            let _ = timeout(context.settings.drain_delay, self.accept_from(&listener)).await;
            self.close(listener);
            context.drain.closing.cancel();
            while self.served.join_next().await.is_some() {}
            while self.overflow.join_next().await.is_some() {}
        };
        if timeout(context.settings.drain_timeout, finish)
            .await
            .is_err()
        {
            let requests = context.open_requests.len();
            tracing::warn!(requests, "the drain deadline has passed; cutting the rest");
            context.drain.cut.store(true, Relaxed);
            // An exchange ends when its client's connection does.
            self.served.shutdown().await;
            self.overflow.shutdown().await;
        }
        context.open_requests.close();
        context.open_requests.wait().await;
    }

    /// Takes the clients in the backlog first: they are connected, and may have sent a request.
    fn close(&mut self, listener: TcpListener) {
        let Ok(listener) = listener.into_std() else {
            return;
        };
        if let Some((stream, peer)) = self.waiting.take() {
            let _ = self.admit(stream, peer);
        }
        for (stream, peer) in (0..BACKLOG).map_while(|_| listener.accept().ok()) {
            let unblocked = stream.set_nonblocking(true);
            if let Ok(stream) = unblocked.and_then(|()| TcpStream::from_std(stream)) {
                let _ = self.admit(stream, peer);
            }
        }
        self.waiting = None;
    }
}
