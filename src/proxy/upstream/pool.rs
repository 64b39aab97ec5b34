//! Idle HTTP/1 connections, for either path. There are never more than were once in use together.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::link::Link;
use crate::proxy::watch::guard::Guard;

pub struct Pool {
    idle_timeout: Duration,
    /// Oldest first.
    idle: Mutex<VecDeque<(Link, Instant)>>,
}

impl Pool {
    pub fn new(idle_timeout: Duration) -> Self {
        let idle = Mutex::default();
        Self { idle_timeout, idle }
    }

    /// The newest: it is furthest from the upstream's own time-out, and spare ones then expire.
    pub fn take(&self) -> Option<Link> {
        loop {
            let (mut link, since) = self.idle.lock().pop_back()?;
            if since.elapsed() >= self.idle_timeout {
                return None;
            }
            if link.io.is_quiet() {
                link.log.in_use("reused");
                return Some(link);
            }
            link.log.fate = "the upstream closed it, or sent bytes unasked";
        }
    }

    /// Takes the connection of a complete reply, if it can serve another request.
    pub fn offer(&self, mut link: Link, keeps_alive: bool, is_all_sent: bool, guard: &Guard) {
        if !keeps_alive {
            link.log.fate = "the upstream will close it";
        } else if !is_all_sent {
            link.log.fate = "the reply ended before its request";
        } else if guard.was_held_up() {
            link.log.fate = "a slow client or a pause kept it waiting";
        } else {
            link.log.fate = "it was idle";
            if !self.idle_timeout.is_zero() {
                link.log.note("pooled");
                self.idle.lock().push_back((link, Instant::now()));
            }
        }
    }

    /// Frees the sockets of expired connections. `take` never hands one out in any case.
    pub fn expire(&self) {
        let mut idle = self.idle.lock();
        let count = idle.partition_point(|(_, since)| since.elapsed() >= self.idle_timeout);
        let expired: Vec<_> = idle.drain(..count).collect();
        // Closing sockets is slow, so it happens outside the lock.
        drop(idle);
        drop(expired);
    }
}
