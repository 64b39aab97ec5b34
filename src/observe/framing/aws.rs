//! Amazon's binary event stream, which Bedrock and SageMaker answer with.
//!
//! ```text
//! | total length | headers' length | CRC-32 so far | headers | payload | CRC-32 so far |
//! ```
//!
//! The lengths and checksums take four bytes each, big-endian.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::lines::Lines;
use super::{Frame, Frames};
use crate::observe::Skip;
use crate::observe::budget::Buffer;
use crate::observe::json::{self, loose_structs, lossy};

const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;

loose_structs! {
    struct Chunk { bytes }
}

pub(super) struct EventStream {
    message: Buffer,
    state: State,
    /// SageMaker's payloads are pieces of the engine's own stream, cut anywhere.
    inner: Lines,
}

/// Each holds how many bytes are still to come.
#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Prelude(usize),
    Rest(usize),
    TooLarge(usize),
    /// Nothing marks where the next message begins.
    Corrupt,
}

impl EventStream {
    pub fn new(message: Buffer, inner: Lines) -> Self {
        Self {
            message,
            state: State::Prelude(PRELUDE_BYTES),
            inner,
        }
    }

    pub fn push(&mut self, mut bytes: &[u8], frames: &mut Frames<'_>) {
        while !bytes.is_empty() {
            let (State::Prelude(due) | State::Rest(due) | State::TooLarge(due)) = &mut self.state
            else {
                return;
            };
            let (piece, rest) = bytes.split_at(bytes.len().min(*due));
            (bytes, *due) = (rest, *due - piece.len());
            let due = *due;
            if !matches!(self.state, State::TooLarge(_)) && self.message.push(piece).is_err() {
                self.state = State::TooLarge(due);
                frames(Frame::Lost(Skip::TooLarge));
            }
            if due == 0 {
                self.state = self.advance(frames).unwrap_or_else(|| {
                    frames(Frame::Lost(Skip::Unreadable));
                    State::Corrupt
                });
            }
        }
    }

    pub fn finish(self, frames: &mut Frames<'_>) {
        match self.state {
            State::Prelude(PRELUDE_BYTES) => self.inner.finish(frames),
            State::Prelude(_) | State::Rest(_) => frames(Frame::Unfinished(&[])),
            State::TooLarge(_) | State::Corrupt => {}
        }
    }

    /// What is due after the part that has just been completed. `None` if that part is corrupt.
    fn advance(&mut self, frames: &mut Frames<'_>) -> Option<State> {
        match self.state {
            State::Prelude(_) => {
                let rest = length(checked(&self.message)?)?.checked_sub(PRELUDE_BYTES)?;
                return (rest >= CHECKSUM_BYTES).then_some(State::Rest(rest));
            }
            State::Rest(_) => {
                let message = checked(&self.message)?;
                let (headers, payload) =
                    message[PRELUDE_BYTES..].split_at_checked(length(&message[4..])?)?;
                match (
                    header(headers, b":message-type")?,
                    header(headers, b":event-type")?,
                ) {
                    (b"exception" | b"error", _) => {
                        frames(Frame::Error(header(headers, b":exception-type")?))
                    }
                    (_, b"PayloadPart") => self.inner.push(payload, frames),
                    (_, b"chunk") => match unwrap_chunk(payload) {
                        Some(json) => frames(Frame::Event(&json)),
                        None => frames(Frame::Lost(Skip::Unreadable)),
                    },
                    _ => frames(Frame::Event(payload)),
                }
            }
            State::TooLarge(_) | State::Corrupt => {}
        }
        self.message.clear();
        Some(State::Prelude(PRELUDE_BYTES))
    }
}

/// The bytes before a final checksum, if it is theirs.
fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (content, checksum) = bytes.split_last_chunk()?;
    let mut crc = flate2::Crc::new();
    crc.update(content);
    (crc.sum() == u32::from_be_bytes(*checksum)).then_some(content)
}

fn length(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.first_chunk()?) as usize)
}

/// A header's value, which is empty if it is absent. `None` if the headers are malformed.
fn header<'a>(mut headers: &'a [u8], wanted: &[u8]) -> Option<&'a [u8]> {
    while let Some((&name_bytes, rest)) = headers.split_first() {
        let (name, rest) = rest.split_at_checked(name_bytes.into())?;
        let (value_bytes, rest) = match rest {
            // A boolean, which is all in its type.
            [0 | 1, rest @ ..] => (0, rest),
            // An integer of one, two, four or eight bytes.
            [kind @ 2..=5, rest @ ..] => (1 << (kind - 2), rest),
            // Bytes or a string, after their length.
            [6 | 7, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]).into(), rest),
            // A timestamp, and a UUID.
            [8, rest @ ..] => (8, rest),
            [9, rest @ ..] => (16, rest),
            _ => return None,
        };
        let value;
        (value, headers) = rest.split_at_checked(value_bytes)?;
        if name == wanted {
            return Some(value);
        }
    }
    Some(&[])
}

/// Bedrock's Invoke wraps each of the model's own events in base64.
fn unwrap_chunk(payload: &[u8]) -> Option<Vec<u8>> {
    let payload = lossy(payload);
    let chunk: Chunk = json::read(&payload).ok()?;
    BASE64_STANDARD.decode(&*chunk.bytes.text()).ok()
}
