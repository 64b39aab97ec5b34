//! Collects what each request sees, so that all of it can be read later in order of time.
//!
//! A chunk costs one push under one of several locks. The steps are rebuilt in batches, with warm caches.

use parking_lot::Mutex;

use super::steps::Sighting;
use crate::prefetch::prefetch;

const SHARDS: usize = 8;
/// Emptying all shards at this length takes about a tenth of a millisecond.
const FULL: usize = 256;

pub(super) struct Entry {
    pub at: f64,
    pub request: u64,
    pub sighting: Sighting,
}

#[derive(Default)]
pub(super) struct Inbox([Shard; SHARDS]);

/// On a cache line of its own, so that two threads do not share one.
#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<Vec<Entry>>);

impl Inbox {
    /// Returns whether it is time to empty the inbox.
    pub fn push(&self, entry: Entry) -> bool {
        // A request keeps to one shard, so that its entries of one instant stay in order.
        let mut shard = self.0[entry.request as usize % SHARDS].0.lock();
        shard.push(entry);
        // The unlock after the next push would wait for this memory.
        shard.spare_capacity_mut().iter().take(1).for_each(prefetch);
        shard.len() >= FULL
    }

    pub fn empty_into(&self, entries: &mut Vec<Entry>) {
        let shards = self.0.each_ref().map(|shard| shard.0.lock());
        for mut shard in shards {
            entries.append(&mut shard);
        }
        entries.sort_by(|a, b| a.at.total_cmp(&b.at));
    }
}
