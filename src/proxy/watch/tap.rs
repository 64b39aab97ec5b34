//! How the proxy shows traffic to whoever measures it.

use std::time::Instant;

use http::{request, response};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use crate::observe::Ending;

/// Decides which requests are watched.
pub trait Tap: Send + Sync + 'static {
    /// Called once per request, before the upstream is contacted, with the path as the client
    /// sent it. It may add headers for the upstream, such as `traceparent`.
    fn watch(&self, request: &mut request::Parts) -> Option<Box<dyn Watch>>;

    /// The proxy turned a request or a connection away. `watch` is not called for it.
    fn refused(&self, _reason: Refusal) {}
}

/// Why the proxy turned traffic away. Its name is the `reason` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, EnumMessage)]
#[strum(serialize_all = "snake_case")]
pub enum Refusal {
    /// The bound on connections or open requests was reached.
    Overloaded,
    /// The request's headers were past their bound.
    HeadersTooLarge,
    /// The request's headers did not arrive in time.
    HeaderTimeout,
    /// The request was malformed, ambiguous, or asked for a tunnel to another host.
    BadRequest,
    /// The client's TLS handshake failed.
    TlsHandshake,
    /// A connection could not be accepted, usually for lack of file descriptors.
    AcceptError,
}

/// Sees one exchange. Calls never overlap and must not block.
///
/// The reply may begin before the request has ended, and `end` may come at any point.
pub trait Watch: Send {
    fn request_bytes(&mut self, bytes: &[u8]);

    /// The upstream has kept the rest of the request waiting since then. Called at most once.
    fn request_held(&mut self, _since: Instant) {}

    /// The whole request has arrived from the client. `arrived` is earlier than now by the time
    /// for which the upstream kept it waiting.
    fn request_end(&mut self, arrived: Instant);

    /// The upstream's own status and headers; never those of a reply that the proxy made up.
    fn reply_head(&mut self, head: &response::Parts, now: Instant);

    /// More of the reply is about to come. It is only a hint, and must change nothing.
    fn prefetch(&self) {}

    /// `now` is when the bytes were read from the upstream. Bytes of one read share it.
    fn reply_bytes(&mut self, bytes: &[u8], now: Instant);

    /// Reading has waited for the client since then, so later instants measure the client.
    /// Called at most once.
    fn held_up(&mut self, since: Instant);

    /// The sidecar itself was paused, so the next instant may be later than the truth. Called at
    /// most once.
    fn read_late(&mut self, _now: Instant) {}

    /// An earlier call panicked. Only `end` follows.
    fn panicked(&mut self);

    /// Called exactly once, however the exchange ends.
    fn end(self: Box<Self>, ending: Ending, now: Instant);
}
