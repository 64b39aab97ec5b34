//! The path of everything that the relay does not take: HTTP/2 at either end, HTTP/1.0, chunked
//! uploads, trailers, `Expect` and upgrades.
//!
//! ```text
//! connection → service → exchange → http1 or http2 → reply
//!  hyper's      tower     a task      the upstream's   back to
//!  server       layers    of its own  protocol         the client
//! ```
//!
//! Each body passes through a `pipe`, so that it is read at its sender's pace and not at its
//! receiver's.

mod connection;
mod exchange;
mod http1;
mod http2;
mod pipe;
mod reply;
mod requests;
mod service;
mod streams;

pub use connection::Version;
pub use exchange::General;
