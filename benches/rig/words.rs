//! Text of many different words, each of them one token, at about their frequencies in English.

use std::sync::OnceLock;

/// Enough that rare words keep coming.
const DISTINCT: usize = 20_000;

static WORDS: OnceLock<Vec<String>> = OnceLock::new();

/// Keeps to the words that pass, each with its leading space. Only the first call counts.
pub fn restrict(passes: impl Fn(&str) -> bool) -> &'static [String] {
    WORDS.get_or_init(|| {
        let vocabulary = tiktoken_rs::o200k_base().expect("the vocabulary is embedded");
        let is_word = |token: &String| {
            let letters = token.strip_prefix(' ').unwrap_or_default();
            (1..=14).contains(&letters.len()) && letters.bytes().all(|b| b.is_ascii_lowercase())
        };
        // A vocabulary lists its tokens roughly from the most frequent down.
        let tokens = (0..199_000).filter_map(|rank| vocabulary.decode(&[rank]).ok());
        let words = tokens.filter(|token| is_word(token) && passes(token));
        words.take(DISTINCT).collect()
    })
}

/// One token of `o200k_base`, with its leading space. By Zipf's law, the nth comes 1/n as often.
pub fn pick(random: &mut fastrand::Rng) -> &'static str {
    let words = restrict(|_| true);
    let rank = (words.len() as f64).powf(random.f64()) as usize;
    &words[rank - 1]
}

/// Sentences with commas and capitals, to exactly this length.
pub fn prose(bytes: usize, seed: u64) -> String {
    let (mut random, mut text) = (fastrand::Rng::with_seed(seed), String::new());
    while text.len() < bytes {
        let mark = ["", ",", "."][usize::from(random.u8(..16).saturating_sub(13))];
        let initial = text.len() + mark.len() + 1;
        text.extend([mark, pick(&mut random)]);
        if mark == "." {
            text[initial..=initial].make_ascii_uppercase();
        }
    }
    text.truncate(bytes);
    text
}
