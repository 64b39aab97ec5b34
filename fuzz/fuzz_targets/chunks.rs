//! Any bytes as what the relay parses. The first byte chooses the size of a read.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [size, bytes @ ..] = input {
        toktach_fuzz::relay::check(bytes, usize::from(*size) + 1);
    }
});
