//! Decodes the observer's own copy of a compressed body.

use std::io::{self, Write};

use brotli_decompressor::DecompressorWriter;
use flate2::write::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use crate::observe::Skip;
use crate::observe::budget::{Budget, Lease};

/// Input is decoded a slice at a time, so that little output is held.
const SLICE_BYTES: usize = 4 << 10;
/// RFC 9659 caps a zstd window in HTTP at 8 MiB.
const ZSTD_WINDOW_LOG: u32 = 23;
/// The first byte of brotli's large-window variant, which is not valid in HTTP and may ask for 1 GiB.
const BROTLI_LARGE_WINDOW: u8 = 0x11;

/// A body may expand to `free` bytes, plus `ratio` times its size. More is taken for a bomb.
#[derive(Clone, Copy)]
pub(in crate::observe) struct Expansion {
    free: usize,
    ratio: usize,
}

impl Expansion {
    /// Events repeat their envelope, so they compress far better than prose.
    pub const OF_REPLY: Self = Self {
        free: 8 << 20,
        ratio: 64,
    };
    /// Any client can send one, and decoding it holds up a thread that forwards traffic.
    pub const OF_REQUEST: Self = Self {
        free: 2 << 20,
        ratio: 16,
    };
}

#[derive(Clone, Copy)]
enum Encoding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

pub(in crate::observe) struct Decompressor {
    encoding: Encoding,
    expansion: Expansion,
    /// Made at the first byte, which tells the two kinds of `deflate` apart.
    decoder: Option<Decoder>,
    /// How much more output the input so far has earned.
    allowance: usize,
    decoded: usize,
    /// For the decoder's window, whose pages are touched as output is produced.
    window: Lease,
}

impl Decompressor {
    /// `None` for a body that is not compressed.
    pub fn new(
        headers: &HeaderMap,
        expansion: Expansion,
        budget: &Budget,
    ) -> Result<Option<Box<Self>>, Skip> {
        let mut encoding = None;
        for name in headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
        {
            let named = match name.trim_ascii().to_ascii_lowercase().as_slice() {
                b"" | b"identity" => continue,
                b"gzip" | b"x-gzip" => Encoding::Gzip,
                b"deflate" => Encoding::Deflate,
                b"br" => Encoding::Brotli,
                b"zstd" => Encoding::Zstd,
                _ => return Err(Skip::Unreadable),
            };
            if encoding.replace(named).is_some() {
                return Err(Skip::Unreadable);
            }
        }
        Ok(encoding.map(|encoding| {
            Box::new(Self {
                encoding,
                expansion,
                decoder: None,
                allowance: expansion.free,
                decoded: 0,
                window: budget.lease(),
            })
        }))
    }

    pub fn push(&mut self, bytes: &[u8], plain: &mut dyn FnMut(&[u8])) -> Result<(), Skip> {
        for slice in bytes.chunks(SLICE_BYTES) {
            let decoder = match &mut self.decoder {
                Some(decoder) => decoder,
                none => none
                    .insert(Decoder::new(self.encoding, slice[0]).map_err(|_| Skip::Unreadable)?),
            };
            self.allowance = self
                .allowance
                .saturating_add(slice.len() * self.expansion.ratio);
            decoder.output().room = self.allowance.min(self.expansion.free);
            let result = decoder.decode(slice);
            let output = std::mem::take(decoder.output());
            if output.overflowed {
                return Err(Skip::TooLarge);
            }
            self.allowance -= output.bytes.len();
            self.decoded = self.decoded.saturating_add(output.bytes.len());
            plain(&output.bytes);
            result.map_err(|_| Skip::Unreadable)?;
            self.window
                .cover(self.decoded.min(self.encoding.window_bytes()))
                .map_err(|_| Skip::TooLarge)?;
        }
        Ok(())
    }
}

impl Encoding {
    fn window_bytes(self) -> usize {
        match self {
            Self::Gzip | Self::Deflate => 32 << 10,
            Self::Brotli => 16 << 20,
            Self::Zstd => 1 << ZSTD_WINDOW_LOG,
        }
    }
}

enum Decoder {
    Gzip(MultiGzDecoder<Output>),
    Zlib(ZlibDecoder<Output>),
    RawDeflate(DeflateDecoder<Output>),
    Brotli(Box<DecompressorWriter<Output>>),
    Zstd(zstd::stream::write::Decoder<'static, Output>),
}

impl Decoder {
    fn new(encoding: Encoding, first_byte: u8) -> io::Result<Self> {
        let output = Output::default();
        Ok(match encoding {
            Encoding::Gzip => Self::Gzip(MultiGzDecoder::new(output)),
            // Some servers leave out the zlib wrapper that the standard asks for.
            Encoding::Deflate if first_byte & 0x8F == 0x08 => Self::Zlib(ZlibDecoder::new(output)),
            Encoding::Deflate => Self::RawDeflate(DeflateDecoder::new(output)),
            Encoding::Brotli if first_byte == BROTLI_LARGE_WINDOW => {
                return Err(io::ErrorKind::InvalidData.into());
            }
            Encoding::Brotli => {
                Self::Brotli(Box::new(DecompressorWriter::new(output, SLICE_BYTES)))
            }
            Encoding::Zstd => {
                let mut decoder = zstd::stream::write::Decoder::new(output)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Self::Zstd(decoder)
            }
        })
    }

    fn decode(&mut self, bytes: &[u8]) -> io::Result<()> {
        let decoder: &mut dyn Write = match self {
            Self::Gzip(decoder) => decoder,
            Self::Zlib(decoder) => decoder,
            Self::RawDeflate(decoder) => decoder,
            Self::Brotli(decoder) => decoder,
            Self::Zstd(decoder) => decoder,
        };
        decoder.write_all(bytes)?;
        decoder.flush()
    }

    fn output(&mut self) -> &mut Output {
        match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Zlib(decoder) => decoder.get_mut(),
            Self::RawDeflate(decoder) => decoder.get_mut(),
            Self::Brotli(decoder) => decoder.get_mut(),
            Self::Zstd(decoder) => decoder.get_mut(),
        }
    }
}

/// Where a decoder writes. Refusing a write is what stops it.
#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    room: usize,
    overflowed: bool,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.room {
            self.overflowed = true;
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
