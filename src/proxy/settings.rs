//! The proxy's settings, already validated.

use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderValue, Uri};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Scheme, authority and an optional path prefix without a trailing slash. If the prefix ends
    /// in `/v1`, that segment is dropped for requests whose path does not need it.
    pub upstream: Uri,
    /// PEM roots to trust instead of the system's.
    pub upstream_ca: Option<PathBuf>,
    pub upstream_protocol: UpstreamProtocol,
    pub host_header: HostHeader,
    /// Whether to add `X-Forwarded-For`, `-Host`, `-Proto` and `Via`.
    pub forwarded_headers: bool,
    pub listener_tls: Option<TlsFiles>,
    pub connect_timeout: Duration,
    /// For a client to send its request's headers.
    pub header_timeout: Duration,
    /// For a client's connection with no request on it, and for a client that has stopped
    /// sending its request or reading its reply.
    pub idle_timeout: Duration,
    /// For a pooled connection. vLLM, SGLang and llama.cpp close theirs after 5 s.
    pub upstream_idle_timeout: Duration,
    /// For a whole exchange.
    pub request_timeout: Option<Duration>,
    /// How long new connections are still accepted once shutdown has begun. A load balancer
    /// learns of a shutdown late.
    pub drain_delay: Duration,
    /// For open exchanges once shutdown has begun.
    pub drain_timeout: Duration,
    pub max_header_bytes: usize,
    /// Bounds client connections, and open requests too, since HTTP/2 has many on one.
    pub max_connections: usize,
    /// How far one body is read ahead of its receiver.
    pub read_ahead_bytes: usize,
    /// How far all bodies together are read ahead.
    pub total_read_ahead_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum UpstreamProtocol {
    /// ALPN over TLS. In clear text HTTP/1.1, and HTTP/2 for gRPC calls.
    Auto,
    Http1,
    Http2,
}

/// The `Host` that the upstream sees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostHeader {
    /// The client's when both the listener and the upstream are on loopback, which keeps Ollama's
    /// guard against DNS rebinding working; otherwise the upstream's.
    Auto,
    Upstream,
    Client,
    Fixed(HeaderValue),
}

/// PEM files for TLS on the listener.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Settings {
    /// The defaults for this upstream.
    pub fn new(upstream: Uri) -> Self {
        Self {
            upstream,
            upstream_ca: None,
            upstream_protocol: UpstreamProtocol::Auto,
            host_header: HostHeader::Auto,
            forwarded_headers: false,
            listener_tls: None,
            connect_timeout: Duration::from_secs(5),
            header_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(120),
            upstream_idle_timeout: Duration::from_secs(2),
            request_timeout: None,
            drain_delay: Duration::ZERO,
            drain_timeout: Duration::from_secs(300),
            max_header_bytes: 64 << 10,
            max_connections: 10_000,
            read_ahead_bytes: 256 << 10,
            total_read_ahead_bytes: 64 << 20,
        }
    }
}
