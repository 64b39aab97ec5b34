//! What the relay's parsers promise for any bytes. The proxy's tests include this file too.
//!
//! Where reads end must not matter, and a head that is passed on must read back as it was read.

use toktach::proxy::parsers::{Arrival, Decoder, End, ReplyHead, RequestHead, encode};

const MAX_HEAD: usize = 1 << 20;

/// The payload, and whether the end was clean if there was one.
fn decode(body: &[u8], read_size: usize) -> (Vec<u8>, Option<bool>) {
    let (mut decoder, mut payload) = (Decoder::default(), Vec::new());
    for read in body.to_vec().chunks_mut(read_size) {
        let (length, end) = decoder.decode(read);
        payload.extend(&read[..length]);
        if let Some(end) = end {
            return (payload, Some(end != End::Malformed));
        }
    }
    (payload, None)
}

fn body(bytes: &[u8], read_size: usize) {
    assert_eq!(decode(bytes, usize::MAX), decode(bytes, read_size));
    let mut chunks = Vec::new();
    encode(bytes, true, &mut chunks);
    assert_eq!(decode(&chunks, read_size), (bytes.to_vec(), Some(true)));
}

fn request(bytes: &[u8], cut: usize) {
    let Arrival::Ordinary(head, size) = RequestHead::parse(bytes, MAX_HEAD) else {
        return;
    };
    let start = RequestHead::parse(&bytes[..cut % size], MAX_HEAD);
    assert!(matches!(start, Arrival::Partial));
    // The proxy refuses any other target before it writes a head.
    if !head.parts.uri.to_string().starts_with('/') {
        return;
    }
    let mut written = Vec::new();
    head.write(&mut written);
    let Arrival::Ordinary(again, size) = RequestHead::parse(&written, MAX_HEAD) else {
        panic!("a head that was passed on does not parse");
    };
    assert_eq!((size, again.body_length), (written.len(), head.body_length));
    let [first, second] =
        [head.parts, again.parts].map(|head| (head.method, head.uri, head.headers));
    assert_eq!(first, second);
}

fn reply(bytes: &[u8], cut: usize) {
    let Ok(Some((mut head, size))) = ReplyHead::parse(bytes, MAX_HEAD) else {
        return;
    };
    assert!(matches!(
        ReplyHead::parse(&bytes[..cut % size], MAX_HEAD),
        Ok(None)
    ));
    let Ok(framing) = head.framing(&http::Method::POST) else {
        return;
    };
    let written = head.to_bytes();
    let (mut again, size) = ReplyHead::parse(&written, MAX_HEAD).unwrap().unwrap();
    assert_eq!(
        (size, again.framing(&http::Method::POST).unwrap()),
        (written.len(), framing)
    );
    let [first, second] = [head.parts, again.parts].map(|head| (head.status, head.headers));
    assert_eq!(first, second);
}

/// Takes the bytes as a chunked body, as a request's head and as a reply's head.
pub fn check(bytes: &[u8], read_size: usize) {
    body(bytes, read_size);
    request(bytes, read_size);
    reply(bytes, read_size);
}
