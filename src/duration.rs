//! Reads durations as people type them, for every setting and flag.

use std::time::Duration;

/// Longer ones are mistakes, and would overflow a deadline.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// Of any length.
pub fn with_unit(text: &str) -> Option<Duration> {
    // Lower case, or `5M` would be five months.
    humantime::parse_duration(&text.to_ascii_lowercase()).ok()
}

/// A bare number is seconds.
pub fn or_zero(text: &str) -> Result<Duration, String> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| with_unit(text))
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or_else(|| "give a duration of up to a year, such as 500ms, 10s or 5m".into())
}

pub fn above_zero(text: &str) -> Result<Duration, String> {
    Some(or_zero(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "give a duration above zero, such as 10s".into())
}
