//! Server-sent events and NDJSON.
//!
//! One reader takes both, because engines mix them: some end an event stream with a bare JSON
//! error, on one line or on several, which a conforming SSE parser would discard.

use super::{Frame, Frames};
use crate::observe::Skip;
use crate::observe::budget::Buffer;

/// Within any bound that can be configured.
const SMALL_EVENT_BYTES: usize = 1024;

pub(super) struct Lines {
    /// The start of a line whose end has not arrived.
    line: Buffer,
    /// The rest of this line is passed over.
    line_too_large: bool,
    /// The last read ended in CR, so an LF that follows belongs to it.
    after_cr: bool,
    event: Event,
}

struct Event {
    data: Buffer,
    state: State,
    named_error: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Empty,
    Data,
    /// Inside a JSON object that has no `data:` prefix.
    Bare,
    /// Data lines are passed over until the event ends.
    TooLarge,
}

impl Lines {
    pub fn new(line: Buffer, data: Buffer) -> Self {
        Self {
            line,
            line_too_large: false,
            after_cr: false,
            event: Event {
                data,
                state: State::Empty,
                named_error: false,
            },
        }
    }

    pub fn push(&mut self, mut bytes: &[u8], frames: &mut Frames<'_>) {
        while !bytes.is_empty() {
            if std::mem::take(&mut self.after_cr) && bytes[0] == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else {
                return self.hold(bytes, frames);
            };
            if self.line.is_empty() && !self.line_too_large {
                if let Some(data) = self.event.whole(&bytes[..end], &bytes[end..]) {
                    frames(Frame::Event(data));
                    bytes = &bytes[end + 2..];
                    continue;
                }
                self.event.line(&bytes[..end], frames);
            } else {
                self.hold(&bytes[..end], frames);
                if !std::mem::take(&mut self.line_too_large) {
                    self.event.line(&self.line, frames);
                }
                self.line.clear();
            }
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
    }

    pub fn finish(mut self, frames: &mut Frames<'_>) {
        if !self.line.is_empty() {
            // A last line without its end may have been cut anywhere.
            self.event.line(&self.line, &mut |frame| match frame {
                Frame::Event(data) => frames(Frame::Unfinished(data)),
                frame => frames(frame),
            });
        }
        if self.event.named_error {
            frames(Frame::Error(&self.event.data));
        } else if matches!(self.event.state, State::Data | State::Bare) {
            frames(Frame::Unfinished(&self.event.data));
        }
    }

    fn hold(&mut self, bytes: &[u8], frames: &mut Frames<'_>) {
        if !self.line_too_large && self.line.push(bytes).is_err() {
            self.line_too_large = true;
            self.line.clear();
            self.event.give_up(frames);
        }
    }
}

impl Event {
    /// The data of an event that is this one line, as nearly all are. It then needs no copy.
    fn whole<'a>(&self, line: &'a [u8], after: &[u8]) -> Option<&'a [u8]> {
        let alone = self.state == State::Empty && !self.named_error && after.starts_with(b"\n\n");
        line.strip_prefix(b"data: ")
            .filter(|_| alone && line.len() <= SMALL_EVENT_BYTES)
    }

    fn line(&mut self, line: &[u8], frames: &mut Frames<'_>) {
        if line.is_empty() {
            return self.dispatch(frames);
        }
        if line[0] == b'{' && self.state != State::Data {
            // Also the way out of a broken or oversized line of NDJSON, which has no blank lines.
            self.dispatch(frames);
            self.append(line, State::Bare, frames);
            if line.trim_ascii_end().ends_with(b"}") {
                self.dispatch(frames);
            }
            return;
        }
        let (field, value) = match memchr::memchr(b':', line) {
            Some(colon) => (&line[..colon], &line[colon + 1..]),
            None => (line, &[][..]),
        };
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"data" => {
                if self.state == State::Bare {
                    self.dispatch(frames);
                }
                self.append(value, State::Data, frames);
            }
            b"event" => self.named_error = value == b"error",
            b"error" => frames(Frame::Error(value)),
            b"" | b"id" | b"retry" => {}
            _ if self.state == State::Bare => {
                self.append(line, State::Bare, frames);
                if line == b"}" {
                    self.dispatch(frames);
                }
            }
            // SSE ignores fields that it does not know, but a body of nothing else is no stream.
            _ => frames(Frame::Foreign),
        }
    }

    fn append(&mut self, bytes: &[u8], state: State, frames: &mut Frames<'_>) {
        let separator: &[u8] = match self.state {
            State::TooLarge => return,
            State::Empty => b"",
            State::Data | State::Bare => b"\n",
        };
        self.state = state;
        if self
            .data
            .push(separator)
            .and_then(|()| self.data.push(bytes))
            .is_err()
        {
            self.give_up(frames);
        }
    }

    fn give_up(&mut self, frames: &mut Frames<'_>) {
        self.state = State::TooLarge;
        self.data.clear();
        frames(Frame::Lost(Skip::TooLarge));
    }

    fn dispatch(&mut self, frames: &mut Frames<'_>) {
        if matches!(self.state, State::Data | State::Bare) {
            frames(Frame::Event(&self.data));
        }
        if std::mem::take(&mut self.named_error) {
            frames(Frame::Error(&self.data));
        }
        self.state = State::Empty;
        self.data.clear();
    }
}
