//! The body of the upstream's reply, whichever way it comes.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use http::HeaderMap;
use http_body::Body as _;
use hyper::body::Incoming;

use super::{http1, http2};
use crate::cause::describe;
use crate::proxy::chunked::{self, Decoder};
use crate::proxy::wire::Wire;

pub enum Session {
    Http1(Box<http1::Session>),
    Http2(Arc<http2::Session>),
}

/// Dropping it cancels the request. Over HTTP/2, hyper first waits to send the upload that it holds.
pub enum Download {
    /// A chunked reply, read straight from its socket.
    Direct {
        wire: Wire,
        decoder: Decoder,
        keep_alive: bool,
    },
    Framed {
        // Dropped before its session.
        body: Incoming,
        session: Session,
    },
}

/// What one read brought.
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    /// When it was read from the socket.
    pub at: Instant,
    pub end: Option<End>,
}

pub enum End {
    Clean(Option<Box<HeaderMap>>),
    /// With its cause.
    Broken(String),
}

impl Download {
    /// Hands the next piece to `take`. It must not be polled after the end.
    pub fn poll_piece<T>(
        &mut self,
        cx: &mut Context<'_>,
        take: impl FnOnce(Piece<'_>) -> T,
    ) -> Poll<T> {
        match self {
            Self::Direct {
                wire,
                decoder,
                keep_alive,
            } => wire.poll_read_with(cx, |read, at| {
                let (bytes, end) = match read {
                    Ok([]) => (&[][..], Some(End::Broken("it closed mid-reply".into()))),
                    Err(error) => (&[][..], Some(End::Broken(error.to_string()))),
                    Ok(read) => {
                        let (length, end) = decoder.decode(read);
                        (&read[..length], end.map(|end| chunked_end(end, keep_alive)))
                    }
                };
                take(Piece { bytes, at, end })
            }),
            Self::Framed { body, session } => {
                let frame = ready!(match session {
                    Session::Http1(session) => session.poll_frame(body, cx),
                    Session::Http2(_) => Pin::new(&mut *body).poll_frame(cx),
                });
                let (bytes, end) = match frame.map(|frame| frame.map(|frame| frame.into_data())) {
                    Some(Ok(Ok(bytes))) => {
                        (bytes, body.is_end_stream().then_some(End::Clean(None)))
                    }
                    Some(Ok(Err(frame))) => {
                        let trailers = frame.into_trailers().ok().map(Box::new);
                        (Default::default(), Some(End::Clean(trailers)))
                    }
                    Some(Err(error)) => (Default::default(), Some(End::Broken(describe(&error)))),
                    None => (Default::default(), Some(End::Clean(None))),
                };
                let (bytes, at) = (&bytes, session.last_read());
                Poll::Ready(take(Piece { bytes, at, end }))
            }
        }
    }

    /// Whether the reply ended with its head.
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Framed { body, .. } if body.is_end_stream())
    }

    /// Whether all the bytes that `Content-Length` promised have come.
    pub fn has_its_length(&self) -> bool {
        matches!(self, Self::Framed { body, .. } if body.size_hint().exact() == Some(0))
    }

    /// The socket, after a reply that switched protocols.
    pub fn into_tunnel(self) -> Option<Wire> {
        self.into_http1()?.take_wire()
    }

    /// The socket of a complete reply, if it can take another request.
    pub(super) fn into_reusable(self) -> Option<Wire> {
        match self {
            Self::Direct {
                wire, keep_alive, ..
            } => keep_alive.then_some(wire),
            framed => {
                let mut session = framed.into_http1()?;
                session.is_reusable().then(|| session.take_wire())?
            }
        }
    }

    fn into_http1(self) -> Option<Box<http1::Session>> {
        match self {
            Self::Framed {
                session: Session::Http1(session),
                ..
            } => Some(session),
            _ => None,
        }
    }
}

fn chunked_end(end: chunked::End, keep_alive: &mut bool) -> End {
    match end {
        chunked::End::Clean { trailers, surplus } => {
            *keep_alive &= !surplus;
            End::Clean(trailers.map(Box::new))
        }
        chunked::End::Malformed => End::Broken("its chunks are malformed".into()),
    }
}

impl Session {
    pub fn last_read(&self) -> Instant {
        match self {
            Self::Http1(session) => session.activity.last_read(),
            Self::Http2(session) => session.activity.last_read(),
        }
    }
}
