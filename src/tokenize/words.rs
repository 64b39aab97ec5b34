//! What OpenAI's vocabularies do with words, which lets a text be counted a word at a time.

use tiktoken_rs::CoreBPE;

/// Tokens are listed roughly by frequency, and those past this rank are seldom met.
const COMMON_TOKENS: u32 = 100_000;

/// Common words that are one token, the rarest first: perhaps a space, capitals, then small letters.
pub(super) fn plain_words(encoder: &CoreBPE) -> impl Iterator<Item = Vec<u8>> {
    let ranks = (0..COMMON_TOKENS).rev();
    let tokens = ranks.filter_map(|rank| encoder.decode_bytes(&[rank]).ok());
    tokens.filter(|token| {
        let letters = token.strip_prefix(b" ").unwrap_or(token).iter();
        let mut small = letters.skip_while(|letter| letter.is_ascii_uppercase());
        small.all(u8::is_ascii_lowercase)
    })
}

/// Cuts text into pieces that are mostly short, where no token of OpenAI's vocabularies can span.
///
/// Their patterns take a space only at a piece's start, and end a word at a line end or at any
/// ASCII punctuation but the apostrophe.
pub(super) fn words(mut text: &str) -> impl Iterator<Item = &str> {
    let is_cut = |pair: &[u8]| match pair[1] {
        b' ' => pair[0].is_ascii_graphic(),
        b'\'' => false,
        next => (next == b'\n' || next.is_ascii_punctuation()) && pair[0].is_ascii_alphabetic(),
    };
    std::iter::from_fn(move || {
        let cut = text.as_bytes().windows(2).position(is_cut);
        let word;
        (word, text) = text.split_at(cut.map_or(text.len(), |last| last + 1));
        (!word.is_empty()).then_some(word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoders() -> [&'static CoreBPE; 2] {
        [
            tiktoken_rs::o200k_base_singleton(),
            tiktoken_rs::cl100k_base_singleton(),
        ]
    }

    #[test]
    fn every_plain_word_encodes_as_one_token() {
        for encoder in encoders() {
            let words: Vec<_> = plain_words(encoder).collect();
            assert!(words.len() > 30_000);
            for word in words {
                let word = String::from_utf8(word).unwrap();
                assert_eq!(encoder.count_ordinary(&word), 1, "{word:?}");
            }
        }
    }

    #[test]
    fn no_token_spans_a_cut() {
        let parts: Vec<_> =
            " | | |  |\n|\r\n|\t|\u{a0}|\u{3000}|the|Word|A|'s|'LL|'|1|2024|.|,|_|(|/|{|->|é|\u{301}|茶|🙂"
                .split('|')
                .collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for encoder in encoders() {
            for _ in 0..10_000 {
                let text: String = (0..12).map(|_| parts[rng.usize(..parts.len())]).collect();
                let by_word = words(&text).flat_map(|word| encoder.encode_ordinary(word));
                assert!(by_word.eq(encoder.encode_ordinary(&text)), "{text:?}");
            }
        }
    }
}
