//! The reverse proxy. It shows traffic to a [`Tap`] and knows nothing of tokens.
//!
//! ```text
//! listener → connection → service → exchange → upstream
//!  accept,    HTTP/1 or 2,  admit or   one request   pool, dial
//!  drain      time-outs     refuse     and its reply
//! ```
//!
//! An exchange moves each body through a `pipe`, so that it reads at the sender's pace and not
//! at the receiver's, and shows what it reads to the request's `guard`. Once a reply is
//! streaming between two HTTP/1.1 ends, a chunk costs one read and one write in one task: see
//! `chunked`, `stream` and `outlet`. `service` says which few replies stay with hyper instead.

mod chunked;
mod connection;
mod exchange;
mod failure;
mod guard;
mod headers;
mod listener;
mod outlet;
mod pipe;
mod service;
mod settings;
mod setup;
mod shared;
mod stream;
mod supervisor;
mod tap;
mod target;
mod throttle;
mod upload;
mod upstream;
mod wire;

pub(crate) use headers::closes_unannounced;
pub use listener::{Proxy, bind, raise_file_limit};
pub use settings::{HostHeader, Settings, TlsFiles, UpstreamProtocol};
pub use setup::SetupError;
pub use tap::{Refusal, Tap, Watch};
