//! Takes a repeated prompt off the front of a reply.

use crate::observe::json::Loose;

const OPENING_BYTES: usize = 64;

/// Enough of a prompt to know it again.
#[derive(Debug)]
pub(in crate::observe) struct Echo {
    opening: String,
    bytes: usize,
    /// The request asked for it, so a reply that seems to lack it has it in another form.
    pub certain: bool,
}

impl Echo {
    /// A prompt that is not one string is never known again.
    pub(super) fn new(prompt: Loose<'_>, certain: bool) -> Self {
        let text = prompt.text();
        Self {
            opening: text[..text.floor_char_boundary(OPENING_BYTES)].to_owned(),
            bytes: text.len(),
            certain,
        }
    }

    /// What follows the prompt in a choice's first text, if that begins with it.
    pub fn strip<'a>(&self, text: &'a str) -> Option<&'a str> {
        text.get(self.bytes..)
            .filter(|_| self.bytes > 0 && text.starts_with(&self.opening))
    }
}
