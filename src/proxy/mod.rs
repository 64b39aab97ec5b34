//! The reverse proxy. It shows traffic to a [`Tap`] and knows nothing of tokens.
//!
//! ```text
//!            ┌→ relay ───┐    plain HTTP/1.1 at both ends: one task that owns both sockets
//! client ────┤           ├→ upstream
//!            └→ general ─┘    everything else: hyper and tower
//! ```
//!
//! `client` reads a request's head and picks the path. A connection that has gone to `general`
//! stays there. The two paths do not know each other. What must be the same on both lies under
//! them: `message` decides what is refused and how heads change, `watch` shows an exchange to
//! the tap, and `io` has the sockets and the bounded queues.

mod client;
mod context;
mod general;
mod io;
mod message;
mod relay;
mod settings;
mod setup;
mod throttle;
mod upstream;
mod watch;

pub use client::{Proxy, bind};
pub use io::descriptors::raise_file_limit;
pub(crate) use message::headers::closes_unannounced;
pub use settings::{HostHeader, Settings, TlsFiles, UpstreamProtocol};
pub use watch::tap::{Refusal, Tap, Watch};

/// The relay's parsers, for their tests and the fuzzer.
pub mod parsers {
    pub use super::relay::chunked::{Decoder, End, encode};
    pub use super::relay::head::{Arrival, Framing, ReplyHead, RequestHead};
}
