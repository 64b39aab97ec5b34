//! HTTP/1.1's chunked coding (RFC 9112 section 7.1), for the body of a streamed reply.
//!
//! hyper parses every head and every byte that a client sends. A stream's chunks go around it,
//! because that is where nearly all the time goes: through hyper, each one visits two protocol
//! state machines, a channel and a second task.

use std::io::Write;

use http::{HeaderMap, HeaderName, HeaderValue};

/// For a chunk's size line, and for all trailers together.
const MAX_FRAMING_BYTES: usize = 16 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum End {
    /// `surplus` says that bytes follow the body, so the connection is not to be trusted again.
    Clean {
        trailers: Option<HeaderMap>,
        surplus: bool,
    },
    Malformed,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Size,
    Data(u64),
    AfterData,
    Trailers,
}

#[derive(Default)]
pub struct Decoder {
    state: State,
    /// A line whose end has not arrived, after any trailers so far.
    held: Vec<u8>,
}

impl Decoder {
    /// Moves the payload in `bytes` to its front. Returns its length, and the body's end if it came.
    pub fn decode(&mut self, bytes: &mut [u8]) -> (usize, Option<End>) {
        let (mut read, mut payload) = (0, 0);
        while read < bytes.len() {
            let rest = &bytes[read..];
            if let State::Data(left) = self.state {
                let count = left.min(rest.len() as u64) as usize;
                bytes.copy_within(read..read + count, payload);
                (read, payload) = (read + count, payload + count);
                self.state = match left - count as u64 {
                    0 => State::AfterData,
                    left => State::Data(left),
                };
                continue;
            }
            let line_end = rest.iter().position(|&byte| byte == b'\n');
            let piece = &rest[..line_end.map_or(rest.len(), |end| end + 1)];
            read += piece.len();
            if self.held.len() + piece.len() > MAX_FRAMING_BYTES {
                return (payload, Some(End::Malformed));
            }
            if line_end.is_none() || !self.held.is_empty() || matches!(self.state, State::Trailers)
            {
                self.held.extend_from_slice(piece);
            }
            if line_end.is_some()
                && let Some(end) = self.end_line(piece, read < bytes.len())
            {
                return (payload, Some(end));
            }
        }
        (payload, None)
    }

    fn end_line(&mut self, last_piece: &[u8], surplus: bool) -> Option<End> {
        let line = if self.held.is_empty() {
            last_piece
        } else {
            &self.held
        };
        let Some(line) = line.strip_suffix(b"\r\n") else {
            return Some(End::Malformed);
        };
        self.state = match self.state {
            State::Size => match size(line) {
                Some(0) => State::Trailers,
                Some(size) => State::Data(size),
                None => return Some(End::Malformed),
            },
            State::AfterData if line.is_empty() => State::Size,
            State::Trailers if line.is_empty() || line.ends_with(b"\n") => {
                let clean = |fields: HeaderMap| End::Clean {
                    trailers: (!fields.is_empty()).then_some(fields),
                    surplus,
                };
                return Some(trailers(line).map_or(End::Malformed, clean));
            }
            State::Trailers => return None,
            State::AfterData | State::Data(_) => return Some(End::Malformed),
        };
        self.held.clear();
        None
    }
}

fn size(line: &[u8]) -> Option<u64> {
    let digits = line.split(|&byte| byte == b';').next()?.trim_ascii_end();
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0u64, |size, &digit| {
        Some(size.checked_mul(16)? + u64::from(char::from(digit).to_digit(16)?))
    })
}

fn trailers(lines: &[u8]) -> Option<HeaderMap> {
    let mut fields = HeaderMap::new();
    for line in lines.split_inclusive(|&byte| byte == b'\n') {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        let value = HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?;
        fields
            .try_append(HeaderName::from_bytes(name).ok()?, value)
            .ok()?;
    }
    Some(fields)
}

/// One chunk, if it fits in `buffer`. An empty one would end the body.
pub fn encode<'a>(payload: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    if payload.is_empty() {
        return None;
    }
    let mut free = &mut *buffer;
    let digits = payload.len().ilog2() / 4 + 1;
    for place in (0..digits).rev() {
        let digit = b"0123456789ABCDEF"[(payload.len() >> (4 * place)) & 15];
        free.write_all(&[digit]).ok()?;
    }
    for part in [b"\r\n", payload, b"\r\n"] {
        free.write_all(part).ok()?;
    }
    let unused = free.len();
    Some(&buffer[..buffer.len() - unused])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(body: &[u8], read_size: usize) -> (Vec<u8>, Option<End>) {
        let (mut decoder, mut payload) = (Decoder::default(), Vec::new());
        for read in body.to_vec().chunks_mut(read_size) {
            let (length, end) = decoder.decode(read);
            payload.extend(&read[..length]);
            if end.is_some() {
                return (payload, end);
            }
        }
        (payload, None)
    }

    fn clean(trailers: Option<HeaderMap>, surplus: bool) -> Option<End> {
        Some(End::Clean { trailers, surplus })
    }

    #[test]
    fn a_body_reads_the_same_wherever_reads_end() {
        let body = b"3\r\n0\r\n\r\n00A ;x=\"y\"\r\n0123456789\r\n0\r\nA: 1\r\na:2 \r\n\r\n";
        let mut trailers = HeaderMap::new();
        trailers.append("a", 1.into());
        trailers.append("a", 2.into());
        for size in 1..=body.len() {
            let end = clean(Some(trailers.clone()), false);
            assert_eq!(decode(body, size), (b"0\r\n0123456789".to_vec(), end));
            assert_eq!(decode(&body[..size - 1], 7).1, None);
        }
        assert_eq!(decode(b"0\r\n\r\nx", 9).1, clean(None, true));
    }

    #[test]
    fn a_malformed_body_keeps_the_payload_before_the_fault() {
        let endless = ["1;", &"x".repeat(MAX_FRAMING_BYTES)].concat();
        let many_trailers = ["0\r\n", &"a: b\r\n".repeat(MAX_FRAMING_BYTES)].concat();
        for fault in [
            "\r\n",
            "+1\r\n",
            " 1\r\n",
            "0x1\r\n",
            "1 1\r\n",
            "1\n",
            "10000000000000000\r\n",
            "0\r\n\n",
            "0\r\nno colon\r\n\r\n",
            "0\r\nbad name: 1\r\n\r\n",
            &endless,
            &many_trailers,
        ] {
            for size in [1, 2, 5, usize::MAX] {
                let decoded = decode(format!("2\r\nok\r\n{fault}").as_bytes(), size);
                assert_eq!(decoded, (b"ok".to_vec(), Some(End::Malformed)), "{fault:?}");
            }
        }
        assert_eq!(
            decode(b"1\r\nab\r\n", 9),
            (b"a".to_vec(), Some(End::Malformed))
        );
    }

    #[test]
    fn damaged_bodies_never_panic_or_depend_on_reads() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut body = b"2\r\nab\r\n1;e\r\nc\r\n0\r\nt: v\r\n\r\n".to_vec();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..body.len());
                body[at] = rng.choice(*b"\r\n01f;: \xff").unwrap();
            }
            let [whole, split] = [usize::MAX, rng.usize(1..5)].map(|size| {
                let (payload, end) = decode(&body, size);
                (payload, end.map(|end| end == End::Malformed))
            });
            assert_eq!(whole, split, "{body:?}");
        }
    }

    #[test]
    fn a_chunk_is_encoded_only_if_it_fits() {
        for length in [1, 15, 16, 255, 256, 293] {
            let payload = "x".repeat(length);
            let expected = format!("{length:X}\r\n{payload}\r\n");
            assert_eq!(
                encode(payload.as_bytes(), &mut [0; 300]),
                Some(expected.as_bytes())
            );
        }
        assert_eq!(encode(&[0; 294], &mut [0; 300]), None);
        assert_eq!(encode(&[], &mut [0; 300]), None);
    }
}
