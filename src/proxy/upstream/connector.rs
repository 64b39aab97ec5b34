//! Opens connections to the upstream, and knows which protocol it speaks.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::header::UPGRADE;
use http::{Uri, request};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::lookup_host;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use super::link::{Link, Logbook};
use crate::proxy::io::descriptors::Descriptors;
use crate::proxy::io::socket::{self, Socket, Stream};
use crate::proxy::message::failure::Failure;
use crate::proxy::message::headers;
use crate::proxy::message::target::Target;
use crate::proxy::settings::{Settings, UpstreamProtocol};
use crate::proxy::setup::{self, ALPN_HTTP1, ALPN_HTTP2};

/// Long enough that a burst of requests shares one lookup, each of which takes a thread; short
/// enough to follow an engine that restarts at a new address.
const ADDRESS_LIFETIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
    /// Whichever the upstream picks in the TLS handshake.
    Either,
}

type Resolver = BoxCloneSyncService<Name, std::vec::IntoIter<SocketAddr>, io::Error>;

pub struct Connector {
    upstream: Uri,
    tcp: HttpConnector<Resolver>,
    tls: Option<(ClientConfig, ServerName<'static>)>,
    setting: UpstreamProtocol,
    /// Offered both protocols, it chose HTTP/1.1. Forgotten when a connection fails.
    chose_http1: AtomicBool,
    descriptors: Descriptors,
    pub timeout: Duration,
}

impl Connector {
    pub fn new(
        settings: &Settings,
        target: &Target,
        descriptors: Descriptors,
    ) -> anyhow::Result<Self> {
        let ca = settings.upstream_ca.as_deref();
        let mut tls = None;
        // A CA file is checked even where it is not needed; the system's roots are not even read.
        if target.is_tls() || ca.is_some() {
            let config = setup::client_config(ca)?;
            let name = ServerName::try_from(target.host().to_owned())
                .map_err(|_| anyhow::anyhow!("upstream: the host is not a valid name for TLS"))?;
            tls = target.is_tls().then_some((config, name));
        }
        let usual_port = if target.is_tls() { 443 } else { 80 };
        let port = target.authority.port_u16().unwrap_or(usual_port);
        let mut tcp = HttpConnector::new_with_resolver(resolver(port));
        tcp.enforce_http(false);
        // It divides this among a name's addresses. The overall limit, a little sooner, says why.
        let spare = Duration::from_millis(50);
        tcp.set_connect_timeout(Some(settings.connect_timeout.saturating_add(spare)));
        Ok(Self {
            upstream: settings.upstream.clone(),
            tcp,
            tls,
            setting: settings.upstream_protocol,
            chose_http1: AtomicBool::new(false),
            descriptors,
            timeout: settings.connect_timeout,
        })
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn protocol_for(&self, head: &request::Parts) -> Protocol {
        match self.setting {
            UpstreamProtocol::Http1 => Protocol::Http1,
            // Over HTTP/1.1 only, since that is where a tunnel can begin.
            _ if head.headers.contains_key(UPGRADE) => Protocol::Http1,
            UpstreamProtocol::Http2 => Protocol::Http2,
            UpstreamProtocol::Auto if headers::is_grpc(head) => Protocol::Http2,
            UpstreamProtocol::Auto if self.is_tls() && !self.chose_http1() => Protocol::Either,
            UpstreamProtocol::Auto => Protocol::Http1,
        }
    }

    pub fn chose_http1(&self) -> bool {
        self.chose_http1.load(Relaxed)
    }

    pub async fn connect_http1(&self) -> Result<Link, Failure> {
        self.in_time(self.open(Protocol::Http1)).await
    }

    /// Applies the time-out for connecting.
    pub async fn in_time<T>(
        &self,
        work: impl Future<Output = io::Result<T>>,
    ) -> Result<T, Failure> {
        let timed_out = |_| {
            let limit = humantime::format_duration(self.timeout);
            Err(io::Error::other(format!("timed out after {limit}")))
        };
        let result = timeout(self.timeout, work).await.unwrap_or_else(timed_out);
        result.map_err(|error| {
            self.chose_http1.store(false, Relaxed);
            Failure::unreachable(&error)
        })
    }

    pub async fn open(&self, protocol: Protocol) -> io::Result<Link> {
        let descriptor = self.descriptors.take()?;
        let connected = self.tcp.clone().oneshot(self.upstream.clone()).await;
        let tcp = connected.map_err(|error| io::Error::other(crate::cause::root(&error)))?;
        let tcp = tcp.into_inner();
        // If it is already gone, the first read says so.
        if let Ok(peer) = tcp.peer_addr() {
            socket::tune(&tcp, peer);
        }
        let stream = match &self.tls {
            None => Stream::Plain(tcp),
            Some((config, name)) => {
                let offered = match protocol {
                    Protocol::Http1 => &[ALPN_HTTP1][..],
                    Protocol::Http2 => &[ALPN_HTTP2],
                    Protocol::Either => &[ALPN_HTTP2, ALPN_HTTP1],
                };
                let mut config = config.clone();
                config.alpn_protocols = offered.iter().map(|name| name.to_vec()).collect();
                let connector = TlsConnector::from(Arc::new(config));
                Stream::tls(Box::pin(connector.connect(name.clone(), tcp)).await?)
            }
        };
        let (io, log) = (Socket::new(stream, descriptor), Logbook::open());
        if protocol == Protocol::Either {
            let chose_http1 = io.alpn() != Some(ALPN_HTTP2);
            self.chose_http1.store(chose_http1, Relaxed);
        }
        Ok(Link { io, log })
    }
}

fn resolver(port: u16) -> Resolver {
    let latest = Arc::new(Mutex::new(None::<(Instant, Vec<SocketAddr>)>));
    Resolver::new(service_fn(move |name: Name| {
        let latest = latest.clone();
        async move {
            let mut latest = latest.lock().await;
            let (_, addresses) = match &mut *latest {
                Some(fresh) if fresh.0.elapsed() < ADDRESS_LIFETIME => fresh,
                stale => {
                    let addresses = lookup_host((name.as_str(), port)).await?.collect();
                    stale.insert((Instant::now(), addresses))
                }
            };
            Ok(addresses.clone().into_iter())
        }
    }))
}
