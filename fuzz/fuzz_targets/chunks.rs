//! Any bytes as an engine's chunked body. Where its reads end must not matter.

#![no_main]

#[path = "../../src/proxy/chunked.rs"]
mod chunked;

use chunked::{Decoder, End};
use http::HeaderMap;

/// The payload, then the trailers of a clean end or `Err` for a malformed one.
type Decoded = (Vec<u8>, Option<Result<Option<HeaderMap>, ()>>);

fn decode(body: &[u8], read_size: usize) -> Decoded {
    let (mut decoder, mut payload) = (Decoder::default(), Vec::new());
    for read in body.to_vec().chunks_mut(read_size) {
        let (length, end) = decoder.decode(read);
        payload.extend(&read[..length]);
        match end {
            Some(End::Clean { trailers, .. }) => return (payload, Some(Ok(trailers))),
            Some(End::Malformed) => return (payload, Some(Err(()))),
            None => {}
        }
    }
    (payload, None)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, body @ ..] = input else {
        return;
    };
    let read_size = usize::from(*size) + 1;
    assert_eq!(decode(body, usize::MAX), decode(body, read_size));
    if let Some(chunk) = chunked::encode(body, &mut [0; 1024]) {
        assert_eq!(decode(chunk, read_size), (body.to_vec(), None));
    }
});
