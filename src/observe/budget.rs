//! Bounds on the memory that observing holds, for one buffer and for all streams together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// What any buffer may hold without asking, so that ordinary events never touch the shared
/// counter, and never lose out to somebody else's huge one.
const UNMETERED_BYTES: usize = 8 << 10;

/// Bytes that several streams share.
#[derive(Clone, Debug)]
pub(super) struct Budget(Arc<AtomicUsize>);

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(bytes)))
    }

    pub fn lease(&self) -> Lease {
        Lease {
            budget: self.clone(),
            held: 0,
        }
    }

    /// An empty buffer that may grow to `limit`.
    pub fn buffer(&self, limit: usize) -> Buffer {
        Buffer {
            bytes: Vec::new(),
            limit,
            lease: self.lease(),
        }
    }
}

/// A share of a budget, returned on drop.
#[derive(Debug)]
pub(super) struct Lease {
    budget: Budget,
    held: usize,
}

/// A buffer is at its limit, or its budget is spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Full;

impl Lease {
    /// Grows the share to cover this many bytes in all.
    pub fn cover(&mut self, bytes: usize) -> Result<(), Full> {
        let more = bytes.saturating_sub(UNMETERED_BYTES + self.held);
        if more > 0 {
            self.budget
                .0
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| {
                    left.checked_sub(more)
                })
                .map_err(|_| Full)?;
            self.held += more;
        }
        Ok(())
    }

    fn release(&mut self) {
        if self.held > 0 {
            self.budget
                .0
                .fetch_add(std::mem::take(&mut self.held), Ordering::Relaxed);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}

/// Bytes whose memory is charged to a budget.
#[derive(Debug)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    limit: usize,
    lease: Lease,
}

impl Buffer {
    /// Appends all of `more`, or nothing.
    pub fn push(&mut self, more: &[u8]) -> Result<(), Full> {
        let needed = self.bytes.len() + more.len();
        if needed > self.limit {
            return Err(Full);
        }
        if needed > self.bytes.capacity() {
            let capacity = (self.bytes.capacity() / 2 * 3).clamp(needed, self.limit);
            self.lease.cover(capacity)?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// Empties the buffer. Only a small one keeps its memory, for the next event.
    pub fn clear(&mut self) {
        self.bytes.clear();
        if self.bytes.capacity() > 1024 {
            self.bytes = Vec::new();
            self.lease.release();
        }
    }
}

impl std::ops::Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_share_a_budget_and_give_it_back() {
        let budget = Budget::new(100_000);
        let (mut first, mut second) = (budget.buffer(usize::MAX), budget.buffer(usize::MAX));
        first.push(&[0; 100_000]).unwrap();
        assert_eq!(second.push(&[0; 50_000]), Err(Full));
        assert_eq!(second.push(&[0; 1_000]), Ok(()));
        drop(first);
        assert_eq!(second.push(&[0; 50_000]), Ok(()));
        assert_eq!(budget.buffer(10).push(&[0; 11]), Err(Full));
    }
}
