//! Reads a request's body as it passes: what it asks for, and its prompt in case that must be counted.

pub(super) mod api;
mod echo;
mod field;
mod head;
mod prompt;
pub(super) mod route;

use http::HeaderMap;

pub(super) use echo::Echo;
pub(super) use head::Head;
pub(super) use prompt::Prompt;

use super::budget::{Buffer, Lease};
use super::framing::{Decompressor, Expansion};
use super::json::skimmer::{Skimmed, Skimmer};
use super::{Rules, Skip};

const MAX_HEAD_BYTES: usize = 8 << 10;

/// The `Content-Type` is not consulted: `curl -d` sends the wrong one.
pub(super) struct RequestReader {
    /// An error if the body cannot be read, or not to its end.
    decoding: Result<Decoding, Skip>,
    json: Json,
}

enum Decoding {
    /// With what the headers call for. The first byte decides, since some clients name a charset
    /// as their encoding, and some gateways decode a body and leave its header.
    Undecided(Option<Box<Decompressor>>),
    Plain,
    Compressed(Box<Decompressor>),
}

/// What is kept of the decoded body.
struct Json {
    without_media: Skimmer,
    /// The body's size without its media.
    text_bytes: u64,
    kept: Buffer,
    arriving: Lease,
    /// Set once the body has outgrown `kept`, which from then on holds only its head's fields.
    head_only: Option<Skimmer>,
}

impl RequestReader {
    pub fn new(rules: &Rules) -> Self {
        Self {
            decoding: Ok(Decoding::Undecided(None)),
            json: Json {
                without_media: Skimmer::new(|key, _| prompt::is_media(key)),
                text_bytes: 0,
                kept: rules.text_budget.buffer(rules.max_observed_bytes),
                arriving: rules.upload_budget.lease(),
                head_only: None,
            },
        }
    }

    pub fn read_headers(&mut self, headers: &HeaderMap, rules: &Rules) {
        let decompressor = Decompressor::new(headers, Expansion::OF_REQUEST, &rules.text_budget);
        self.decoding = Ok(Decoding::Undecided(decompressor.unwrap_or(None)));
    }

    pub fn push(&mut self, bytes: &[u8], rules: &Rules) {
        if let (Ok(Decoding::Undecided(decompressor)), [first, ..]) = (&mut self.decoding, bytes) {
            self.decoding = match (first, decompressor.take()) {
                // 0xEF begins a byte order mark.
                (b'{', _) | (b'[' | b' ' | b'\t' | b'\r' | b'\n' | 0xEF, None) => {
                    Ok(Decoding::Plain)
                }
                (_, Some(decompressor)) => Ok(Decoding::Compressed(decompressor)),
                (_, None) => Err(Skip::Unreadable),
            };
        }
        match &mut self.decoding {
            Ok(Decoding::Plain) => self.json.push(bytes, rules),
            Ok(Decoding::Compressed(decompressor)) => {
                if let Err(reason) =
                    decompressor.push(bytes, &mut |plain| self.json.push(plain, rules))
                {
                    self.decoding = Err(reason);
                }
            }
            Ok(Decoding::Undecided(_)) | Err(_) => {}
        }
    }

    /// The value of the field that [`Rules::wanted_field`] names.
    pub fn wanted_field(&self, rules: &Rules) -> Option<String> {
        field::find(&self.json.kept, &rules.wanted_field)
    }

    /// A body that was cut short, or is not valid JSON, gives the fields that came before the fault.
    pub fn head(&self) -> Head {
        let mut head = Head::read(&self.json.kept);
        head.text_bytes = self.json.text_bytes;
        head.unread = self.decoding.as_ref().err().copied();
        head
    }

    pub fn finish(self) -> (Head, Prompt) {
        let head = self.head();
        let prompt = match head.unread.or(self.json.head_only.map(|_| Skip::TooLarge)) {
            Some(reason) => Prompt::Dropped(reason),
            None => Prompt::Kept(self.json.kept),
        };
        (head, prompt)
    }
}

impl Json {
    fn push(&mut self, bytes: &[u8], rules: &Rules) {
        self.without_media.push(bytes, &mut |piece| {
            let Skimmed::Bytes(bytes) = piece else { return };
            self.text_bytes += bytes.len() as u64;
            let mut keep = || {
                self.arriving.cover(self.kept.len())?;
                self.kept.push(bytes)
            };
            if self.head_only.is_none() && keep().is_err() {
                self.arriving = rules.upload_budget.lease();
                let so_far =
                    std::mem::replace(&mut self.kept, rules.text_budget.buffer(MAX_HEAD_BYTES));
                let skimmer = self
                    .head_only
                    .insert(Skimmer::new(|key, depth| depth == 1 && !Head::needs(key)));
                keep_head(skimmer, &so_far, &mut self.kept);
            }
            if let Some(skimmer) = &mut self.head_only {
                keep_head(skimmer, bytes, &mut self.kept);
            }
        });
    }
}

fn keep_head(skimmer: &mut Skimmer, bytes: &[u8], kept: &mut Buffer) {
    skimmer.push(bytes, &mut |piece| {
        if let Skimmed::Bytes(bytes) = piece {
            // A head this large is cut, and reads as far as the cut.
            let _ = kept.push(&bytes[..bytes.len().min(MAX_HEAD_BYTES - kept.len())]);
        }
    });
}
