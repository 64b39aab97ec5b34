//! Finds the documents in JSON as it arrives, and leaves out the values that nobody will read.
//!
//! This is what lets megabytes of embeddings or base64 images pass without being held. It only
//! follows strings and nesting, without recursion; whoever parses the result validates it.

/// Says, from a key and the depth of its object (1 at a document's top), whether to omit its value.
pub(in crate::observe) type Omit = fn(key: &[u8], depth: u64) -> bool;

pub(in crate::observe) enum Skimmed<'a> {
    /// More of the current document. An omitted value reads `null`.
    Bytes(&'a [u8]),
    DocumentEnd,
}

/// Longer keys reach `Omit` cut to this length.
const MAX_KEY_BYTES: usize = 24;

pub(in crate::observe) struct Skimmer {
    omit: Omit,
    /// Inside a top-level array, whose items are the documents.
    in_list: bool,
    depth: u64,
    in_string: bool,
    escaped: bool,
    /// The depth of the object whose value is being omitted.
    omitting: Option<u64>,
    /// The start of the latest string.
    key: [u8; MAX_KEY_BYTES],
    key_length: usize,
}

impl Skimmer {
    pub fn new(omit: Omit) -> Self {
        Self {
            omit,
            in_list: false,
            depth: 0,
            in_string: false,
            escaped: false,
            omitting: None,
            key: [0; MAX_KEY_BYTES],
            key_length: 0,
        }
    }

    /// Whether the bytes so far stop inside a document or a list of them.
    pub fn is_unfinished(&self) -> bool {
        self.depth > 0 || self.in_list
    }

    pub fn push(&mut self, bytes: &[u8], out: &mut dyn FnMut(Skimmed<'_>)) {
        let mut kept_from = 0;
        let mut at = 0;
        while at < bytes.len() {
            if self.in_string {
                at += self.skip_string(&bytes[at..]);
                continue;
            }
            match bytes[at] {
                b'"' => (self.in_string, self.key_length) = (true, 0),
                b'[' if self.depth == 0 && !self.in_list => self.in_list = true,
                b']' if self.depth == 0 => self.in_list = false,
                b'{' | b'[' => {
                    if self.depth == 0 {
                        kept_from = at;
                    }
                    self.depth += 1;
                }
                _ if self.depth == 0 => {}
                b':' if self.omitting.is_none()
                    && (self.omit)(&self.key[..self.key_length], self.depth) =>
                {
                    out(Skimmed::Bytes(&bytes[kept_from..at]));
                    out(Skimmed::Bytes(b":null"));
                    self.omitting = Some(self.depth);
                }
                byte @ (b',' | b'}' | b']') => {
                    if self.omitting == Some(self.depth) {
                        (self.omitting, kept_from) = (None, at);
                    }
                    self.depth -= u64::from(byte != b',');
                    if self.depth == 0 {
                        out(Skimmed::Bytes(&bytes[kept_from..=at]));
                        out(Skimmed::DocumentEnd);
                    }
                }
                _ => {}
            }
            at += 1;
        }
        if self.depth > 0 && self.omitting.is_none() {
            out(Skimmed::Bytes(&bytes[kept_from..]));
        }
    }

    /// Moves through a string as far as its next quote or escape; returns the bytes passed.
    fn skip_string(&mut self, bytes: &[u8]) -> usize {
        if std::mem::take(&mut self.escaped) {
            return 1;
        }
        let plain = memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len());
        let noted = plain.min(MAX_KEY_BYTES - self.key_length);
        self.key[self.key_length..][..noted].copy_from_slice(&bytes[..noted]);
        self.key_length += noted;
        match bytes.get(plain) {
            Some(b'"') => self.in_string = false,
            Some(_) => self.escaped = true,
            None => return plain,
        }
        plain + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn omits_values_and_splits_lists_wherever_reads_end() {
        let json = br#" [{"a":"}\"\\","data":[{"x":"]"},2],"b":{"data":"s"}} , {"data":1}]"#;
        for size in 1..json.len() {
            let mut skimmer = Skimmer::new(|key, _| key == b"data");
            let mut seen = Vec::new();
            for read in json.chunks(size) {
                skimmer.push(read, &mut |piece| match piece {
                    Skimmed::Bytes(bytes) => seen.extend_from_slice(bytes),
                    Skimmed::DocumentEnd => seen.push(b'|'),
                });
            }
            assert_eq!(
                String::from_utf8(seen).unwrap(),
                r#"{"a":"}\"\\","data":null,"b":{"data":null}}|{"data":null}|"#
            );
            assert!(!skimmer.is_unfinished());
        }
    }
}
