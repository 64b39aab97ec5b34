//! Reads small text files as editors and shells really save them.

/// The bytes are neither UTF-8 nor UTF-16.
#[derive(Debug, thiserror::Error)]
#[error("line {line} is not UTF-8 or UTF-16 text; save the file as UTF-8")]
pub struct NotText {
    line: usize,
}

/// Decodes UTF-8 or UTF-16, drops a byte-order mark, and ends every line with `\n` alone.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=0xFF, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0xFF, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(error) => return Err(after(&bytes[..error.valid_up_to()])),
        },
    };
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, NotText> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| after(text.as_bytes()))?);
    }
    if odd.is_empty() {
        Ok(text)
    } else {
        Err(after(text.as_bytes()))
    }
}

fn after(valid: &[u8]) -> NotText {
    NotText {
        line: memchr::memchr_iter(b'\n', valid).count() + 1,
    }
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let saved = "\u{feff}a = \"茶\"\r\nb\r\n";
        let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [saved.as_bytes(), &little, &big, &little[2..], &big[2..]] {
            assert_eq!(decode(bytes).unwrap(), "a = \"茶\"\nb\n");
        }
    }

    #[test]
    fn another_encoding_is_refused_by_line() {
        let error = decode(b"one\ncaf\xe9\n").unwrap_err();
        assert!(error.to_string().starts_with("line 2 "));
    }
}
