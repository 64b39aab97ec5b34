//! Parses values as people type them. Each error says what would work.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

pub(super) type Parsed<T> = Result<T, String>;

pub(super) fn is_off(text: &str) -> bool {
    ["", "none", "off", "false"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word))
}

/// Units are binary however they are spelt, as in nginx.
pub(super) fn size(text: &str) -> Parsed<usize> {
    let text = text.to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[number.len()..] {
        "" | "b" => Some(1.0),
        "k" | "ki" | "kb" | "kib" => Some(1024.0),
        "m" | "mi" | "mb" | "mib" => Some(1024.0_f64.powi(2)),
        "g" | "gi" | "gb" | "gib" => Some(1024.0_f64.powi(3)),
        _ => None,
    };
    let bytes = number
        .trim()
        .parse()
        .ok()
        .zip(unit)
        .map(|(number, unit): (f64, f64)| number * unit);
    bytes
        .filter(|bytes| (1024.0..=1024.0_f64.powi(4)).contains(bytes))
        .map(|bytes| bytes as usize)
        .ok_or_else(|| "give a size of at least 1KiB, such as 64KiB or 16MiB".into())
}

pub(super) fn count(range: RangeInclusive<usize>) -> impl Fn(&str) -> Parsed<usize> {
    move |text| {
        let count = text
            .replace('_', "")
            .parse()
            .ok()
            .filter(|count| range.contains(count));
        count.ok_or_else(|| {
            format!(
                "give a whole number from {} to {}",
                range.start(),
                range.end()
            )
        })
    }
}

pub(super) fn speed(text: &str) -> Parsed<f64> {
    let speed = text.trim_end_matches("tok/s").trim().parse().ok();
    speed
        .filter(|speed: &f64| speed.is_finite() && *speed > 0.0)
        .ok_or_else(|| "give tokens per second above zero, such as 20".into())
}

pub(super) fn bounds(text: &str) -> Parsed<Vec<f64>> {
    text.split_whitespace()
        .map(|bound| {
            bound
                .parse()
                .map_err(|_| format!("`{bound}` is not a number"))
        })
        .collect()
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("give true or false".into()),
    }
}

pub(super) fn one_of<T: Clone>(choices: &[(&str, T)]) -> impl Fn(&str) -> Parsed<T> {
    move |text| match choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text))
    {
        Some((_, value)) => Ok(value.clone()),
        None => Err(format!(
            "give one of {}",
            choices
                .iter()
                .map(|(name, _)| *name)
                .collect::<Vec<_>>()
                .join(", ")
        )),
    }
}

pub(super) fn unquote(text: &str) -> &str {
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(text)
}

/// No shell expands `~` in a file, in a unit or after `=`.
pub(super) fn expand_home(text: &str, home: Option<String>) -> PathBuf {
    match (text.strip_prefix("~/"), home) {
        (Some(rest), Some(home)) => Path::new(&home).join(rest),
        _ => text.into(),
    }
}
