//! Opens connections to the upstream.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use super::http2;
use crate::proxy::settings::Settings;
use crate::proxy::setup::{self, ALPN_HTTP1, ALPN_HTTP2, SetupError};
use crate::proxy::target::Target;
use crate::proxy::wire::{self, Socket, Wire};

/// Long enough that a burst of requests shares one lookup, each of which takes a thread; short
/// enough to follow an engine that restarts at a new address.
const ADDRESS_LIFETIME: Duration = Duration::from_millis(250);

/// How long one address may stay silent before the next is tried as well (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
    /// Whichever the upstream picks in the TLS handshake.
    Either,
}

pub enum Connection {
    Http1(Wire),
    Http2(Arc<http2::Session>),
}

pub struct Dialer {
    host: String,
    port: u16,
    tls: Option<(ClientConfig, ServerName<'static>)>,
    resolved: Mutex<Option<(Instant, Vec<SocketAddr>)>>,
    connect_timeout: Duration,
    max_header_bytes: usize,
}

impl Dialer {
    pub fn new(settings: &Settings, target: &Target) -> Result<Self, SetupError> {
        let ca = settings.upstream_ca.as_deref();
        let mut tls = None;
        // A CA file is checked even where it is not needed; the system's roots are not even read.
        if target.is_tls() || ca.is_some() {
            let config = setup::client_config(ca)?;
            let name = ServerName::try_from(target.host().to_owned())
                .map_err(|_| SetupError::Upstream("the host is not a valid name for TLS"))?;
            tls = target.is_tls().then_some((config, name));
        }
        Ok(Self {
            host: target.host().to_owned(),
            port: target.port(),
            tls,
            resolved: Mutex::default(),
            connect_timeout: settings.connect_timeout,
            max_header_bytes: settings.max_header_bytes,
        })
    }

    pub async fn dial(&self, protocol: Protocol) -> io::Result<Connection> {
        let limit = self.connect_timeout;
        timeout(limit, self.open(protocol)).await.map_err(|_| {
            let message = format!("timed out after {}", humantime::format_duration(limit));
            io::Error::new(io::ErrorKind::TimedOut, message)
        })?
    }

    async fn open(&self, protocol: Protocol) -> io::Result<Connection> {
        let stream = connect_to_any(self.addresses().await?).await?;
        let (socket, http2) = match &self.tls {
            None => (Socket::Plain(stream), protocol == Protocol::Http2),
            Some((config, name)) => {
                let offered = match protocol {
                    Protocol::Http1 => &[ALPN_HTTP1][..],
                    Protocol::Http2 => &[ALPN_HTTP2],
                    Protocol::Either => &[ALPN_HTTP2, ALPN_HTTP1],
                };
                let mut config = config.clone();
                config.alpn_protocols = offered.iter().map(|name| name.to_vec()).collect();
                let connector = TlsConnector::from(Arc::new(config));
                let stream = Box::pin(connector.connect(name.clone(), stream)).await?;
                let http2 = protocol == Protocol::Http2
                    || stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2);
                (Socket::Tls(Box::new(stream.into())), http2)
            }
        };
        let wire = Wire::new(socket);
        if !http2 {
            return Ok(Connection::Http1(wire));
        }
        let session = http2::Session::new(wire, self.tls.is_some(), self.max_header_bytes);
        let session = Box::pin(session).await.map_err(io::Error::other)?;
        Ok(Connection::Http2(Arc::new(session)))
    }

    async fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        if let Ok(address) = self.host.parse::<IpAddr>() {
            return Ok(vec![(address, self.port).into()]);
        }
        let mut resolved = self.resolved.lock().await;
        if let Some((at, addresses)) = &*resolved
            && at.elapsed() < ADDRESS_LIFETIME
        {
            return Ok(addresses.clone());
        }
        let addresses: Vec<_> = lookup_host((&*self.host, self.port)).await?.collect();
        *resolved = Some((Instant::now(), addresses.clone()));
        Ok(addresses)
    }
}

/// `localhost` is usually two addresses, and an engine listens on one of them.
async fn connect_to_any(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut untried = addresses.into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other("its name has no address");
    loop {
        attempts.extend(untried.next().map(|address| async move {
            let stream = TcpStream::connect(address).await?;
            wire::tune(&stream, address);
            Ok(stream)
        }));
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_still_waiting) => {}
        }
    }
}
