//! A connection to the upstream, whose life can be followed in the debug log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::proxy::io::socket::Socket;

pub struct Link {
    pub io: Socket,
    pub log: Logbook,
}

/// Logs the close when it is dropped, so that no connection goes without a word.
pub struct Logbook {
    connection: u64,
    /// Why the connection is closed, if that happens now.
    pub fate: &'static str,
}

impl Logbook {
    pub fn open() -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(1);
        let (connection, fate) = (OPENED.fetch_add(1, Relaxed), "");
        let mut log = Self { connection, fate };
        log.in_use("opened");
        log
    }

    pub fn in_use(&mut self, event: &str) {
        self.note(event);
        self.fate = "its exchange ended early";
    }

    pub fn note(&self, event: &str) {
        tracing::debug!(connection = self.connection, "upstream connection {event}");
    }
}

impl Drop for Logbook {
    fn drop(&mut self) {
        let (connection, because) = (self.connection, self.fate);
        tracing::debug!(connection, because, "upstream connection closed");
    }
}
