//! What all connections of one proxy share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::guard::contained;
use super::pipe::Budget;
use super::settings::Settings;
use super::setup::{self, SetupError};
use super::tap::{Refusal, Tap};
use super::target::Target;
use super::throttle::Throttle;
use super::upstream::Upstream;

pub struct Shared {
    pub settings: Settings,
    pub tap: Arc<dyn Tap>,
    pub target: Target,
    pub upstream: Upstream,
    pub acceptor: Option<TlsAcceptor>,
    pub budget: Arc<Budget>,
    pub listens_on_loopback: bool,
    pub exchanges: TaskTracker,
    pub drain: Drain,
    pub upstream_log: Throttle,
    overload_log: Throttle,
}

/// The stages of a shutdown, in order.
#[derive(Default)]
pub struct Drain {
    /// Replies tell their clients to close the connection.
    pub begun: AtomicBool,
    /// The listener is closed, and idle connections follow.
    pub closing: CancellationToken,
    /// The deadline has passed.
    pub cut: AtomicBool,
}

impl Shared {
    pub fn new(settings: Settings, tap: Arc<dyn Tap>) -> Result<Self, SetupError> {
        let target = Target::new(&settings.upstream)?;
        let server = settings.listener_tls.as_ref().map(setup::server_config);
        Ok(Self {
            tap,
            upstream: Upstream::new(&settings, &target)?,
            target,
            acceptor: server.transpose()?.map(|config| Arc::new(config).into()),
            budget: Budget::new(settings.read_ahead_bytes, settings.total_read_ahead_bytes),
            listens_on_loopback: false,
            exchanges: TaskTracker::new(),
            drain: Drain::default(),
            upstream_log: Throttle::default(),
            overload_log: Throttle::default(),
            settings,
        })
    }

    pub fn refused(&self, reason: Refusal) {
        if reason == Refusal::Overloaded && self.overload_log.allows() {
            let max_connections = self.settings.max_connections;
            tracing::warn!(max_connections, "at the limit; turning clients away");
        }
        contained(|| self.tap.refused(reason));
    }
}
