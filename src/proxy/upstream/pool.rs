//! Connections to the upstream that are kept for later requests.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::dial::{Connection, Protocol};
use super::http2;
use crate::proxy::wire::Wire;

pub struct Pool {
    idle_timeout: Duration,
    /// Idle HTTP/1 connections, oldest first. There are never more than were once in use together.
    idle: Mutex<VecDeque<(Wire, Instant)>>,
    /// HTTP/2 connections, and when each was last seen in use.
    shared: Mutex<Vec<(Arc<http2::Session>, Instant)>>,
}

impl Pool {
    pub fn new(idle_timeout: Duration) -> Self {
        Self {
            idle_timeout,
            idle: Mutex::default(),
            shared: Mutex::default(),
        }
    }

    pub fn take(&self, protocol: Protocol) -> Option<Connection> {
        match protocol {
            Protocol::Http1 => self.take_idle(),
            Protocol::Http2 => self.take_shared(),
            Protocol::Either => self.take_shared().or_else(|| self.take_idle()),
        }
    }

    pub fn share(&self, session: Arc<http2::Session>) {
        self.shared.lock().push((session, Instant::now()));
    }

    pub fn put_back(&self, mut wire: Wire) {
        if !self.idle_timeout.is_zero() && wire.is_quiet() {
            self.idle.lock().push_back((wire, Instant::now()));
        }
    }

    pub fn expire(&self) {
        let expired: Vec<_> = {
            let mut idle = self.idle.lock();
            let count = idle.partition_point(|(_, since)| self.has_expired(*since));
            idle.drain(..count).collect()
        };
        // Closing sockets is slow, so it happens outside the lock.
        drop(expired);
        self.prune(&mut self.shared.lock());
    }

    /// The newest: it is furthest from the upstream's own time-out, and spare ones then expire.
    fn take_idle(&self) -> Option<Connection> {
        loop {
            let (mut wire, since) = self.idle.lock().pop_back()?;
            if self.has_expired(since) {
                return None;
            }
            if wire.is_quiet() {
                return Some(Connection::Http1(wire));
            }
        }
    }

    fn take_shared(&self) -> Option<Connection> {
        let mut shared = self.shared.lock();
        self.prune(&mut shared);
        let (session, last_used) = shared
            .iter_mut()
            .find(|(session, _)| requests_on(session) < http2::STREAMS as usize)?;
        *last_used = Instant::now();
        Some(Connection::Http2(session.clone()))
    }

    fn prune(&self, shared: &mut Vec<(Arc<http2::Session>, Instant)>) {
        shared.retain_mut(|(session, last_used)| {
            let in_use = requests_on(session) > 0;
            if in_use {
                *last_used = Instant::now();
            }
            !session.is_closed() && (in_use || !self.has_expired(*last_used))
        });
    }

    fn has_expired(&self, since: Instant) -> bool {
        since.elapsed() >= self.idle_timeout
    }
}

fn requests_on(session: &Arc<http2::Session>) -> usize {
    Arc::strong_count(session) - 1
}
