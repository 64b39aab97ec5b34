//! A JSON body, or the items of a JSON array as each one closes.

use super::{Frame, Frames};
use crate::observe::Skip;
use crate::observe::budget::Buffer;
use crate::observe::json::skimmer::{Omit, Skimmed, Skimmer};

pub(super) struct Documents {
    skimmer: Skimmer,
    document: Buffer,
    too_large: bool,
}

impl Documents {
    pub fn new(document: Buffer, omit: Omit) -> Self {
        Self {
            skimmer: Skimmer::new(omit),
            document,
            too_large: false,
        }
    }

    pub fn push(&mut self, bytes: &[u8], frames: &mut Frames<'_>) {
        self.skimmer.push(bytes, &mut |piece| match piece {
            Skimmed::Bytes(bytes) => {
                if !self.too_large && self.document.push(bytes).is_err() {
                    self.too_large = true;
                    self.document.clear();
                    frames(Frame::Lost(Skip::TooLarge));
                }
            }
            Skimmed::DocumentEnd => {
                if !std::mem::take(&mut self.too_large) {
                    frames(Frame::Document(&self.document));
                }
                self.document.clear();
            }
        });
    }

    pub fn finish(self, frames: &mut Frames<'_>) {
        if self.skimmer.is_unfinished() && !self.too_large {
            frames(Frame::Unfinished(&[]));
        }
    }
}
