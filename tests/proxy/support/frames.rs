//! HTTP/2's frames by hand, for what no library will send on request.

use super::{Peer, Rig};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;

/// As HPACK has them.
pub const GET: &[u8] = b"\x82";
pub const POST: &[u8] = b"\x83";

pub const PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The kind, the stream and the payload. A ping is answered.
pub async fn next(peer: &mut Peer) -> (u8, u32, Vec<u8>) {
    let head = peer.exactly(9).await;
    let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
    let payload = peer.exactly(length as usize).await;
    if head[3] == PING {
        peer.send(frame(PING, 1, 0, &payload)).await;
    }
    let stream = u32::from_be_bytes([head[5], head[6], head[7], head[8]]);
    (head[3], stream, payload)
}

/// Returns the stream of the next frame of this kind.
pub async fn skip_to(peer: &mut Peer, wanted: u8) -> u32 {
    loop {
        let (kind, stream, _) = next(peer).await;
        if kind == wanted {
            return stream;
        }
    }
}

/// Opens a connection as a server.
pub async fn engine(mut peer: Peer) -> Peer {
    assert_eq!(peer.exactly(PREFACE.len()).await, PREFACE.as_bytes());
    peer.send(frame(SETTINGS, 0, 0, b"")).await;
    peer
}

/// Opens a connection as a client, with the default windows.
pub async fn client(rig: &Rig) -> Peer {
    let settings = frame(SETTINGS, 0, 0, b"");
    rig.client([PREFACE.as_bytes(), &settings].concat()).await
}

/// The head of a request for `http://test/`.
pub fn request(stream: u32, method: &[u8], ends: bool) -> Vec<u8> {
    const END_HEADERS: u8 = 4;
    let fields = [method, b"\x86\x84\x01\x04test"].concat();
    frame(HEADERS, END_HEADERS | u8::from(ends), stream, &fields)
}
