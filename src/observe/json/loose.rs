//! One JSON value, read as whichever type is asked for.

use std::borrow::Cow;

use super::string::unescape;
use super::{Malformed, Scanner, Shape};

/// No request has more tokens than this, so a larger count is corrupt and would wreck every rate.
const MAX_COUNT: f64 = 1e9;

/// A value of any type that is not parsed until asked. Null is the same as absent, and so is a
/// value of another type than the one asked for.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::observe) struct Loose<'a>(Option<&'a str>);

impl<'a> Shape<'a> for Loose<'a> {
    fn fill(&mut self, scanner: &mut Scanner<'a>) -> Result<(), Malformed> {
        self.0 = Some(scanner.value()?).filter(|&value| value != "null");
        Ok(())
    }
}

impl<'a> Loose<'a> {
    pub fn is_present(self) -> bool {
        self.0.is_some()
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }

    /// The value as it was written.
    pub fn raw(self) -> &'a str {
        self.0.unwrap_or_default()
    }

    /// Whether this is exactly the string `word`.
    pub fn is(self, word: &str) -> bool {
        self.word() == word
    }

    /// A string that needs no unescaping, such as a type's name; empty for other types.
    pub fn word(self) -> &'a str {
        self.raw()
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .unwrap_or_default()
    }

    /// A string's text; empty for other types.
    pub fn text(self) -> Cow<'a, str> {
        match self.word() {
            word if word.bytes().any(|byte| byte == b'\\') => Cow::Owned(unescape(self.raw())),
            word => Cow::Borrowed(word),
        }
    }

    /// A string's text, or an object as it was written: tool arguments come as either.
    pub fn text_or_json(self) -> Cow<'a, str> {
        match self.raw() {
            "{}" => Cow::Borrowed(""),
            object if object.starts_with('{') => Cow::Borrowed(object),
            _ => self.text(),
        }
    }

    pub fn flag(self) -> Option<bool> {
        self.0?.parse().ok()
    }

    /// A finite number that is not negative.
    pub fn number(self) -> Option<f64> {
        self.0?
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite() && *number >= 0.0)
    }

    pub fn count(self) -> Option<u64> {
        // Nearly all are written as integers, which parse with far less code.
        let integer = self.0?.parse::<u32>().ok().map(f64::from);
        plausible_count(integer.or_else(|| self.number())?)
    }

    /// An object's fields, all absent if it is not one.
    pub fn fields<T: Shape<'a>>(self) -> T {
        let mut fields = T::default();
        if let Some(json) = self.0 {
            // This text has been scanned before, so it is well-formed.
            let _ = fields.fill(&mut Scanner::new(json));
        }
        fields
    }

    pub fn is_array(self) -> bool {
        self.raw().starts_with('[')
    }

    /// Visits an array's items one at a time, so that a huge array takes no memory.
    pub fn each<T: Shape<'a>>(self, mut visit: impl FnMut(T)) {
        if self.is_array() {
            let _ = Scanner::new(self.raw()).array(|scanner| {
                let mut item = T::default();
                item.fill(scanner).map(|()| visit(item))
            });
        }
    }

    /// The same, with each item's position.
    pub fn each_at<T: Shape<'a>>(self, mut visit: impl FnMut(u64, T)) {
        let mut position = 0;
        self.each(|item| {
            visit(position, item);
            position += 1;
        });
    }

    /// An array's length.
    pub fn items(self) -> Option<u64> {
        let mut items = 0;
        self.each(|_: Self| items += 1);
        self.is_array().then_some(items)
    }

    /// Whether this reports a failure. Some servers send `""`, `{}` or `false` for none.
    pub fn is_error(self) -> bool {
        !matches!(self.raw(), "" | "\"\"" | "{}" | "false")
    }
}

pub(in crate::observe) fn plausible_count(number: f64) -> Option<u64> {
    (0.0..=MAX_COUNT).contains(&number).then_some(number as u64)
}
