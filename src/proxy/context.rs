//! What all connections of one proxy have in common, and the first and last step of each request.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::header::HOST;
use http::request;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::io::backlog::Budget;
use super::io::descriptors::Descriptors;
use super::message::failure::Failure;
use super::message::headers::{self, Origin};
use super::message::target::Target;
use super::settings::Settings;
use super::throttle::Throttle;
use super::upstream::connector::Connector;
use super::upstream::pool::Pool;
use super::watch::guard::{Guard, contained};
use super::watch::pulse::Pulse;
use super::watch::tap::{Refusal, Tap};
use crate::observe::Ending;

/// How long a 502 waits for the rest of its request, so that it is counted under the right model.
pub const UPLOAD_GRACE: Duration = Duration::from_secs(1);

/// How long an idle connection outlives the listener: a request may already be on its way.
pub const CLOSING_GRACE: Duration = Duration::from_secs(1);

pub struct ProxyContext {
    pub settings: Settings,
    pub connector: Connector,
    pub pool: Pool,
    pub descriptors: Descriptors,
    /// Apart, so that an engine that does not read cannot take the replies' room.
    pub upload_budget: Arc<Budget>,
    pub reply_budget: Arc<Budget>,
    pub pulse: Arc<Pulse>,
    pub open_requests: TaskTracker,
    pub drain: Drain,
    tap: Arc<dyn Tap>,
    target: Target,
    upstream_log: Throttle,
    overload_log: Throttle,
}

/// What is known of a connection before its first request.
#[derive(Clone, Copy)]
pub struct Client {
    pub address: IpAddr,
    pub came_to_loopback: bool,
    /// It is past the bound on connections, and gets a 503.
    pub is_overflow: bool,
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

impl Drain {
    /// Ready this long after the listener has closed.
    pub async fn closed_for(&self, grace: Duration) {
        self.closing.cancelled().await;
        tokio::time::sleep(grace).await;
    }
}

impl ProxyContext {
    pub fn new(settings: Settings, tap: Arc<dyn Tap>) -> anyhow::Result<Self> {
        let (target, descriptors) = (Target::new(&settings.upstream)?, Descriptors::for_traffic());
        let (each, total) = (settings.read_ahead_bytes, settings.total_read_ahead_bytes);
        Ok(Self {
            connector: Connector::new(&settings, &target, descriptors.clone())?,
            pool: Pool::new(settings.upstream_idle_timeout),
            descriptors,
            upload_budget: Budget::new(each, total / 8),
            reply_budget: Budget::new(each, total),
            pulse: Arc::new(Pulse::new()),
            open_requests: TaskTracker::new(),
            drain: Drain::default(),
            tap,
            target,
            upstream_log: Throttle::default(),
            overload_log: Throttle::default(),
            settings,
        })
    }

    /// Either refuses a request, or shows it to the tap and makes its head the upstream's.
    pub fn admit(
        &self,
        client: Client,
        head: &mut request::Parts,
        has_body: bool,
    ) -> Result<Guard, Failure> {
        let mut check = || {
            if client.is_overflow || self.open_requests.len() >= self.settings.max_connections {
                return Err(Failure::overloaded());
            }
            headers::check_request(head)?;
            headers::count_hop(head)?;
            self.target.path_for(&head.uri)
        };
        let path = check().inspect_err(|failure| self.refused(failure.as_refusal()))?;
        let asked_host = headers::asked_host(head);
        headers::prepare_request(head, has_body);
        // After the hop-by-hop headers are gone, and while the path is still the client's.
        let watch = contained(|| self.tap.watch(head)).flatten();
        let guard = Guard::new(watch, self.pulse.clone(), self.open_requests.token());

        head.uri = path.into();
        let (setting, loopback) = (&self.settings.host_header, client.came_to_loopback);
        let host = self.target.host_for(setting, asked_host.as_ref(), loopback);
        head.headers.insert(HOST, host);
        if self.settings.forwarded_headers {
            let origin = Origin {
                address: client.address,
                tls: self.settings.listener_tls.is_some(),
                host: asked_host,
            };
            headers::add_forwarding(head, origin);
        }
        Ok(guard)
    }

    /// Ends the watch of an exchange that did not complete.
    pub fn fail(&self, guard: &mut Guard, failure: &Failure) {
        let cut = self.drain.cut.load(Relaxed);
        let ending = if cut { Ending::Cut } else { failure.ending };
        guard.end(ending, Instant::now());
        tracing::debug!(?ending, "an exchange ended early: {}", failure.message);
        if !cut && ending != Ending::ClientLeft && self.upstream_log.allows() {
            tracing::warn!(upstream = %self.target.authority, "{}", failure.message);
        }
    }

    pub fn refused(&self, reason: impl Into<Option<Refusal>>) {
        let Some(reason) = reason.into() else { return };
        tracing::debug!(?reason, "refused a client");
        if reason == Refusal::Overloaded && self.overload_log.allows() {
            let max_connections = self.settings.max_connections;
            tracing::warn!(max_connections, "at the limit; turning clients away");
        }
        contained(|| self.tap.refused(reason));
    }
}
