//! A vocabulary's tokens as a hash table in one run of bytes, which is used where it lies.
//!
//! The built-in ones are part of the binary, so they take no time to load and only the pages that
//! traffic touches take memory. A slot is a little-endian 64-bit word: 44 bits of a token's hash,
//! above its rank plus one. The tokens themselves are not kept, so a lookup reads one cache line,
//! and other text is taken for a token once in 10^13 lookups.

use std::borrow::Cow;

const RANK_BITS: u64 = (1 << 20) - 1;
pub const MAX_TOKENS: usize = RANK_BITS as usize;

pub struct Ranks(pub Cow<'static, [u8]>);

impl Ranks {
    /// A token's rank is its position. There must be at most [`MAX_TOKENS`].
    pub fn lay_out(tokens: &[Vec<u8>]) -> Self {
        // At least half stay empty, so that a search soon meets one.
        let mut slots = vec![0; (2 * tokens.len() + 1).next_power_of_two()];
        for (token, rank_plus_one) in tokens.iter().zip(1..) {
            let (mut slot, tag) = hash(token, slots.len());
            while slots[slot] != 0 {
                slot = (slot + 1) % slots.len();
            }
            slots[slot] = tag | rank_plus_one;
        }
        Self(slots.into_iter().flat_map(u64::to_le_bytes).collect())
    }

    pub fn get(&self, token: &[u8]) -> Option<u32> {
        let (slots, _) = self.0.as_chunks();
        let (mut slot, tag) = hash(token, slots.len());
        loop {
            let entry = u64::from_le_bytes(slots[slot]);
            let rank = (entry & RANK_BITS).checked_sub(1)?;
            if entry & !RANK_BITS == tag {
                return Some(rank as u32);
            }
            slot = (slot + 1) & (slots.len() - 1);
        }
    }
}

/// The first slot to try, and the bits to keep in it. It is FNV-1a, because the machine that builds
/// and the one that runs must agree.
fn hash(token: &[u8], slots: usize) -> (usize, u64) {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for &byte in token {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    }
    // Without this, the bits of short tokens' hashes would depend on one another.
    for _ in 0..2 {
        hash = (hash ^ (hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    (
        (hash ^ (hash >> 32)) as usize & (slots - 1),
        hash & !RANK_BITS,
    )
}
