//! Reads and writes the heads of HTTP/1 messages. The parsing is httparse's, as in hyper.

use http::header::{EXPECT, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version, request, response};
use httparse::{EMPTY_HEADER, Header, Status};
use smallvec::SmallVec;

use crate::proxy::message::failure::Failure;
use crate::proxy::message::headers;

const MAX_FIELDS: usize = 100;

/// A request with one of these is not the relay's.
const SPECIAL: [HeaderName; 4] = [TRANSFER_ENCODING, EXPECT, UPGRADE, TE];

/// What the bytes at the start of a request turned out to be.
pub enum Arrival {
    Partial,
    /// With the head's size.
    Ordinary(Box<RequestHead>, usize),
    /// A valid head that the relay does not take.
    Special,
    Refused(Failure),
}

pub struct RequestHead {
    pub parts: request::Parts,
    pub body_length: u64,
    spelling: Spelling,
}

impl RequestHead {
    pub fn parse(bytes: &[u8], max_bytes: usize) -> Arrival {
        let mut fields = [EMPTY_HEADER; MAX_FIELDS];
        let mut raw = httparse::Request::new(&mut fields);
        let malformed = || Failure::bad_request("the request's head is malformed");
        let size = match raw.parse(&bytes[..bytes.len().min(max_bytes)]) {
            Ok(Status::Complete(size)) => size,
            Ok(Status::Partial) if bytes.len() < max_bytes => return Arrival::Partial,
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
                return Arrival::Refused(Failure::refusal(
                    status,
                    "the request's head is too large",
                ));
            }
            Err(_) => return Arrival::Refused(malformed()),
        };
        let Some(head) = Self::from_raw(&raw) else {
            return Arrival::Refused(malformed());
        };
        let parts = &head.parts;
        let is_special = SPECIAL.iter().any(|name| parts.headers.contains_key(name));
        if parts.version == Version::HTTP_11 && !is_special {
            return Arrival::Ordinary(head, size);
        }
        headers::check_request(parts).map_or_else(Arrival::Refused, |()| Arrival::Special)
    }

    fn from_raw(raw: &httparse::Request<'_, '_>) -> Option<Box<Self>> {
        let (mut parts, ()) = http::Request::new(()).into_parts();
        parts.method = raw.method?.parse().ok()?;
        parts.uri = raw.path?.parse().ok()?;
        parts.version = version(raw.version?);
        let spelling = read_fields(raw.headers, &mut parts.headers)?;
        let body_length = headers::one_length(&mut parts.headers).ok()?.unwrap_or(0);
        Some(Box::new(Self {
            parts,
            body_length,
            spelling,
        }))
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let (method, uri) = (self.parts.method.as_str(), &self.parts.uri);
        let target = uri.path_and_query().map_or("/", |target| target.as_str());
        for part in [method, " ", target, " HTTP/1.1\r\n"] {
            out.extend_from_slice(part.as_bytes());
        }
        self.spelling.write_fields(&self.parts.headers, out);
    }
}

/// How a reply's body ends (RFC 9112 section 6.3).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Length(u64),
    Chunks,
    Close,
}

pub struct ReplyHead {
    pub parts: response::Parts,
    reason: String,
    spelling: Spelling,
}

impl ReplyHead {
    /// The head and its size, or `None` if more must come.
    pub fn parse(bytes: &[u8], max_bytes: usize) -> Result<Option<(Self, usize)>, Failure> {
        let mut fields = [EMPTY_HEADER; MAX_FIELDS];
        let mut raw = httparse::Response::new(&mut fields);
        let parsed = raw.parse(&bytes[..bytes.len().min(max_bytes)]);
        let size = match parsed.map_err(Failure::broke)? {
            Status::Complete(size) => size,
            Status::Partial if bytes.len() < max_bytes => return Ok(None),
            Status::Partial => return Err(Failure::no_reply("its head is too large")),
        };
        let head = Self::from_raw(&raw).ok_or_else(|| Failure::no_reply("its head is malformed"));
        Ok(Some((head?, size)))
    }

    fn from_raw(raw: &httparse::Response<'_, '_>) -> Option<Self> {
        let (mut parts, ()) = http::Response::new(()).into_parts();
        parts.status = StatusCode::from_u16(raw.code?).ok()?;
        parts.version = version(raw.version?);
        let spelling = read_fields(raw.headers, &mut parts.headers)?;
        let reason = raw.reason?.to_owned();
        Some(Self {
            parts,
            reason,
            spelling,
        })
    }

    /// For a reply of the proxy's own.
    pub fn new(parts: response::Parts) -> Self {
        let reason = parts.status.canonical_reason().unwrap_or_default().into();
        let spelling = Spelling::default();
        Self {
            parts,
            reason,
            spelling,
        }
    }

    /// Call it once `Transfer-Encoding` is known to name nothing but `chunked`.
    pub fn framing(&mut self, method: &Method) -> Result<Framing, Failure> {
        let parts = &mut self.parts;
        let length = headers::one_length(&mut parts.headers);
        let bodiless = [StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED];
        if method == Method::HEAD || bodiless.contains(&parts.status) {
            return Ok(Framing::Length(0));
        }
        let framing = match parts.headers.contains_key(TRANSFER_ENCODING) {
            true if parts.version == Version::HTTP_10 => Err(()),
            true => Ok(Framing::Chunks),
            false => length.map(|length| length.map_or(Framing::Close, Framing::Length)),
        };
        framing.map_err(|()| Failure::no_reply("its length cannot be told"))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(512);
        let status = self.parts.status;
        for part in ["HTTP/1.1 ", status.as_str(), " ", &self.reason, "\r\n"] {
            out.extend_from_slice(part.as_bytes());
        }
        self.spelling.write_fields(&self.parts.headers, &mut out);
        out
    }
}

fn version(minor: u8) -> Version {
    match minor {
        0 => Version::HTTP_10,
        _ => Version::HTTP_11,
    }
}

fn read_fields(fields: &[Header<'_>], headers: &mut HeaderMap) -> Option<Spelling> {
    let mut spelling = Spelling(Vec::with_capacity(fields.len()));
    headers.reserve(fields.len() + 1);
    for field in fields {
        let name = HeaderName::from_bytes(field.name.as_bytes()).ok()?;
        spelling
            .0
            .push((name.clone(), field.name.as_bytes().into()));
        headers.append(name, HeaderValue::from_bytes(field.value).ok()?);
    }
    Some(spelling)
}

/// The names of the fields, as they came.
#[derive(Default)]
struct Spelling(Vec<(HeaderName, SmallVec<[u8; 32]>)>);

impl Spelling {
    fn write_fields(&self, headers: &HeaderMap, out: &mut Vec<u8>) {
        for name in headers.keys() {
            let mut spelled = self.0.iter().filter(|(known, _)| known == name);
            for value in headers.get_all(name) {
                let name = spelled.next().map_or(name.as_ref(), |(_, name)| &name[..]);
                for part in [name, b": ", value.as_bytes(), b"\r\n"] {
                    out.extend_from_slice(part);
                }
            }
        }
        out.extend_from_slice(b"\r\n");
    }
}
