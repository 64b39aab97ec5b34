//! Counts a text that arrives in fragments, in constant memory.
//!
//! Counting each fragment alone overstates Chinese by a third, and any cut changes the tokens
//! around it. So each piece is counted together with the end of the one before, and that overlap's
//! own count is subtracted: what the cut did to either side cancels out.

use super::cache::Cache;
use super::vocabulary::Vocabulary;
use crate::prefetch::prefetch;

const PIECE_BYTES: usize = 768;
/// The overlap starts at a word between these distances from the cut, if there is one.
const LEAST_OVERLAP: usize = 24;
const MOST_OVERLAP: usize = 128;

#[derive(Debug, Default)]
pub struct IncrementalCount {
    /// The tokens before `piece`. An overlap can count for more alone than it did in place.
    settled: i64,
    piece: String,
}

impl IncrementalCount {
    pub fn push(&mut self, mut text: &str, vocabulary: &Vocabulary) {
        while self.piece.len() + text.len() > PIECE_BYTES {
            let (head, rest) =
                text.split_at(text.floor_char_boundary(PIECE_BYTES - self.piece.len()));
            self.piece.reserve_exact(head.len());
            self.piece.push_str(head);
            self.settled += vocabulary.count_piece(&self.piece) as i64;
            self.piece.drain(..overlap_start(&self.piece));
            self.settled -= vocabulary.count_piece(&self.piece) as i64;
            text = rest;
        }
        self.piece.push_str(text);
    }

    /// Fetches the place where the next fragment goes.
    pub fn prefetch(&self) {
        self.piece.as_bytes().last().into_iter().for_each(prefetch);
    }

    /// The tokens of everything pushed so far.
    pub fn total(&self, vocabulary: &Vocabulary) -> u64 {
        vocabulary
            .count_piece(&self.piece)
            .saturating_add_signed(self.settled)
    }
}

impl Vocabulary {
    /// Counts a text of any length, in linear time. Special tokens such as `<|endoftext|>` are
    /// ordinary text.
    pub fn count(&self, text: &str) -> u64 {
        if Cache::takes(text.as_bytes()) {
            return self.recall(text);
        }
        let mut count = IncrementalCount::default();
        count.push(text, self);
        count.total(self)
    }
}

fn overlap_start(piece: &str) -> usize {
    let bytes = piece.as_bytes();
    let earliest = piece.len() - MOST_OVERLAP;
    (earliest..piece.len() - LEAST_OVERLAP)
        .rfind(|&at| bytes[at].is_ascii_whitespace() && !bytes[at - 1].is_ascii_whitespace())
        .unwrap_or_else(|| piece.floor_char_boundary(earliest))
}
