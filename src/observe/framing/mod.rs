//! Cuts a reply's body into its messages, wherever the reads happen to end.

mod aws;
mod decompress;
mod documents;
mod frame;
mod lines;

use aws::EventStream;
pub(super) use decompress::{Decompressor, Expansion};
use documents::Documents;
pub(super) use frame::{Frame, Frames};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use lines::Lines;

use super::json::skimmer::Omit;
use super::{Rules, Skip};

/// Whether the `Content-Type` promises a stream.
pub fn is_stream(headers: &HeaderMap) -> bool {
    let media_type = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    let media_type = media_type.split(';').next().unwrap_or_default().trim();
    [
        "text/event-stream",
        "application/x-ndjson",
        "application/ndjson",
        "application/jsonl",
        "application/jsonlines",
        "application/stream+json",
        "application/vnd.amazon.eventstream",
    ]
    .iter()
    .any(|stream| media_type.eq_ignore_ascii_case(stream))
}

pub(super) struct Framer {
    decompressor: Option<Box<Decompressor>>,
    format: Format,
}

enum Format {
    /// The first byte decides, since gateways mislabel bodies.
    Undecided {
        labelled_stream: bool,
        omit: Omit,
    },
    Lines(Lines),
    Documents(Documents),
    Amazon(Box<EventStream>),
    /// Nothing more can be read.
    Abandoned,
}

impl Framer {
    pub const ABANDONED: Self = Self {
        decompressor: None,
        format: Format::Abandoned,
    };

    /// Fails if the body is in an encoding that cannot be read.
    pub fn new(headers: &HeaderMap, omit: Omit, rules: &Rules) -> Result<Self, Skip> {
        let decompressor = Decompressor::new(headers, Expansion::OF_REPLY, &rules.event_budget)?;
        Ok(Self {
            decompressor,
            format: Format::Undecided {
                labelled_stream: is_stream(headers),
                omit,
            },
        })
    }

    pub fn push(&mut self, bytes: &[u8], rules: &Rules, frames: &mut Frames<'_>) {
        let Some(decompressor) = &mut self.decompressor else {
            return self.format.push(bytes, rules, frames);
        };
        if let Err(reason) =
            decompressor.push(bytes, &mut |plain| self.format.push(plain, rules, frames))
        {
            *self = Self::ABANDONED;
            frames(Frame::Lost(reason));
        }
    }

    pub fn finish(self, frames: &mut Frames<'_>) {
        match self.format {
            Format::Lines(lines) => lines.finish(frames),
            Format::Documents(documents) => documents.finish(frames),
            Format::Amazon(stream) => stream.finish(frames),
            Format::Undecided { .. } | Format::Abandoned => {}
        }
    }
}

impl Format {
    fn push(&mut self, bytes: &[u8], rules: &Rules, frames: &mut Frames<'_>) {
        match self {
            Self::Lines(lines) => lines.push(bytes, frames),
            Self::Documents(documents) => documents.push(bytes, frames),
            Self::Amazon(stream) => stream.push(bytes, frames),
            Self::Abandoned => {}
            Self::Undecided {
                labelled_stream,
                omit,
            } => {
                let is_padding =
                    |byte: &u8| byte.is_ascii_whitespace() || "\u{feff}".as_bytes().contains(byte);
                let Some(start) = bytes.iter().position(|byte| !is_padding(byte)) else {
                    return;
                };
                let buffer = || rules.event_budget.buffer(rules.max_observed_bytes);
                let lines = || Lines::new(buffer(), buffer());
                *self = match bytes[start] {
                    b'{' if *labelled_stream => Self::Lines(lines()),
                    b'{' | b'[' => Self::Documents(Documents::new(buffer(), *omit)),
                    // The top byte of a message's length.
                    0 => Self::Amazon(Box::new(EventStream::new(buffer(), lines()))),
                    _ => Self::Lines(lines()),
                };
                self.push(&bytes[start..], rules, frames);
            }
        }
    }
}
