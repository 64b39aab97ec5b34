//! Reads single values as people type them. Each error says what would work.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use http::Uri;
use strum::{IntoStaticStr, VariantArray};
use toml::Value;
use tracing::level_filters::LevelFilter;

use crate::export::request_log::Destination;
use crate::proxy::HostHeader;
use crate::tokenize::Source;

pub(super) type Parsed<T> = Result<T, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum LogFormat {
    Text,
    Json,
}

pub(super) const LOG_LEVELS: &[(&str, LevelFilter)] = &[
    ("off", LevelFilter::OFF),
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("warning", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];

/// One value: of any TOML type from the file, and a string from a flag or variable.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub value: &'a Value,
    /// Where a relative path starts.
    pub folder: &'a Path,
    pub home: Option<&'a str>,
}

pub(super) fn text(item: Item) -> Parsed<String> {
    match item.value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Array(_) => Err("expected one value, but found this array".into()),
        Value::Table(_) => Err(
            "expected one value, but found this table; put a name that has a dot in quotes".into(),
        ),
        value => Ok(value.to_string()),
    }
}

/// For a type whose own error says what would work.
pub(super) fn parsed<T: FromStr<Err = String>>(item: Item) -> Parsed<T> {
    text(item)?.parse()
}

pub(super) fn label(item: Item) -> Parsed<String> {
    Some(text(item)?)
        .filter(|label| !label.is_empty())
        .ok_or("give a label".into())
}

pub(super) fn is_off(item: Item) -> bool {
    text(item).is_ok_and(|text| ["", "none", "off", "false"].contains(&&*text.to_ascii_lowercase()))
}

/// No shell expands `~` in a file, in a unit or after `=`.
pub(super) fn path(item: Item) -> Parsed<PathBuf> {
    let text = text(item)?;
    Ok(match (text.strip_prefix("~/"), item.home) {
        (Some(rest), Some(home)) => Path::new(home).join(rest),
        _ => item.folder.join(text),
    })
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProfilePlace {
    File(PathBuf),
    Url(Uri),
}

pub(super) fn profile_place(item: Item) -> Parsed<ProfilePlace> {
    let text = text(item)?;
    if !text.contains("://") {
        return path(item).map(ProfilePlace::File);
    }
    let is_plain = |url: &Uri| url.scheme_str() == Some("http") && !text.contains('@');
    let url = text.parse().ok().filter(is_plain);
    let url = url
        .ok_or("give a file, or a plain http URL such as http://engine-admin:8651/profile.json")?;
    Ok(ProfilePlace::Url(url))
}

/// Each of a window's four readings needs a tick of its own.
pub(super) fn judge_window(item: Item) -> Parsed<Duration> {
    let window = duration(item)?;
    let valid = (4..=3600).contains(&window.as_secs());
    valid
        .then_some(window)
        .ok_or("give a time from 4s to 1h".into())
}

/// A TOML number, or a string of one that may end in `unit`.
fn number(value: &Value, unit: &str) -> Option<f64> {
    match value {
        Value::Integer(number) => Some(*number as f64),
        Value::Float(number) => Some(*number),
        value => value
            .as_str()?
            .trim()
            .trim_end_matches(unit)
            .trim()
            .replace('_', "")
            .parse()
            .ok(),
    }
}

pub(super) fn duration_or_zero(item: Item) -> Parsed<Duration> {
    match number(item.value, "") {
        Some(seconds) => crate::duration::of_seconds(seconds),
        None => crate::duration::or_zero(&text(item)?),
    }
}

pub(super) fn duration(item: Item) -> Parsed<Duration> {
    duration_or_zero(item).and_then(crate::duration::not_zero)
}

/// Units are binary however they are spelt, as in nginx.
pub(super) fn size(item: Item) -> Parsed<usize> {
    let text = item.value.as_str().unwrap_or_default().trim();
    let unit = &text[text.trim_end_matches(char::is_alphabetic).len()..];
    let power = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "ki" | "kb" | "kib" => Some(1),
        "m" | "mi" | "mb" | "mib" => Some(2),
        "g" | "gi" | "gb" | "gib" => Some(3),
        _ => None,
    };
    power
        .and_then(|power| Some(number(item.value, unit)? * 1024.0_f64.powi(power)))
        .filter(|bytes| (1024.0..=1024.0_f64.powi(4)).contains(bytes))
        .map(|bytes| bytes as usize)
        .ok_or("give a size of at least 1KiB, such as 64KiB or 16MiB".into())
}

pub(super) fn count(range: RangeInclusive<usize>) -> impl Fn(Item) -> Parsed<usize> {
    let (least, most) = range.into_inner();
    move |item| {
        number(item.value, "")
            .filter(|count| count.fract() == 0.0 && (least as f64..=most as f64).contains(count))
            .map(|count| count as usize)
            .ok_or(format!("give a whole number from {least} to {most}"))
    }
}

pub(super) fn speed(item: Item) -> Parsed<f64> {
    number(item.value, "tok/s")
        .filter(|speed| speed.is_finite() && *speed > 0.0)
        .ok_or("give tokens per second above zero, such as 20".into())
}

pub(super) fn price(item: Item) -> Parsed<f64> {
    number(item.value, "")
        .filter(|price| price.is_finite() && *price > 0.0)
        .ok_or("give a number above zero with no currency sign, such as 2.5".into())
}

pub(super) fn bounds(item: Item) -> Parsed<Vec<f64>> {
    let bounds = match item.value {
        Value::Array(bounds) => bounds.clone(),
        _ => text(item)?.split_whitespace().map(Value::from).collect(),
    };
    let read = |bound| number(bound, "").ok_or(format!("{bound} is not a number"));
    bounds.iter().map(read).collect()
}

pub(super) fn switch(item: Item) -> Parsed<bool> {
    match text(item)?.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("give true or false".into()),
    }
}

pub(super) fn one_of<T: Clone>(words: &[(&str, T)]) -> impl Fn(Item) -> Parsed<T> {
    move |item| {
        let text = text(item)?;
        let chosen = words.iter().find(|it| it.0.eq_ignore_ascii_case(&text));
        let all: Vec<_> = words.iter().map(|(word, _)| *word).collect();
        let chosen = chosen.map(|(_, value)| value.clone());
        chosen.ok_or(format!("give one of {}", all.join(", ")))
    }
}

/// One of an enum's variants, by its name.
pub(super) fn variant<T: VariantArray + Copy + Into<&'static str>>(item: Item) -> Parsed<T> {
    let words: Vec<(&str, T)> = T::VARIANTS.iter().map(|&it| (it.into(), it)).collect();
    one_of(&words)(item)
}

pub(super) fn host_header(item: Item) -> Parsed<HostHeader> {
    let modes = [
        ("auto", HostHeader::Auto),
        ("upstream", HostHeader::Upstream),
        ("client", HostHeader::Client),
    ];
    one_of(&modes)(item).or_else(|modes| {
        let host = text(item)?.parse::<http::uri::Authority>().ok();
        let host = host.and_then(|host| host.as_str().parse().ok());
        host.map(HostHeader::Fixed)
            .ok_or(format!("{modes}, or a host name"))
    })
}

pub(super) fn tokenizer(item: Item) -> Parsed<Option<Source>> {
    let Ok(source) = text(item)?.parse();
    Ok(match (source, path(item)?) {
        _ if is_off(item) => None,
        (Source::HuggingFace(_), path) if path.exists() => {
            Some(Source::HuggingFace(path.to_string_lossy().into_owned()))
        }
        (source, _) => Some(source),
    })
}

pub(super) fn log_destination(item: Item) -> Parsed<Destination> {
    match text(item)?.as_str() {
        "-" => Ok(Destination::Stdout),
        _ => path(item).map(Destination::File),
    }
}

pub(super) fn unquote(text: &str) -> &str {
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(text)
}
