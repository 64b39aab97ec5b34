//! The path of an ordinary HTTP/1.1 request to an HTTP/1.1 upstream, without hyper.
//!
//! One task owns both sockets, so a chunk costs one read and one write. The relay takes only
//! requests that leave no doubt about where they end and ask for nothing special: see `head`.

pub mod chunked;
mod exchange;
pub mod head;
mod outbox;

pub use exchange::{After, exchange};
