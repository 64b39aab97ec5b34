//! A line's time: written in UTC, and read as log shippers may have rewritten it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

/// RFC 3339, also with a space for the `T`, an offset without its colon, or no zone for UTC.
pub fn parse_time(text: &str) -> Option<SystemTime> {
    const DATE: usize = "2026-03-01".len();
    let Some(sign) = text.rfind(['+', '-']).filter(|&at| at > DATE) else {
        return humantime::parse_rfc3339_weak(text).ok();
    };
    let local = humantime::parse_rfc3339_weak(text[..sign].trim_end()).ok()?;
    let digits = text[sign + 1..].replacen(':', "", 1);
    let number: u64 = digits.parse().ok().filter(|_| digits.len() == 4)?;
    let offset = Duration::from_mins(number / 100 * 60 + number % 100);
    let utc = if text[sign..].starts_with('+') {
        local.checked_sub(offset)
    } else {
        local.checked_add(offset)
    };
    utc.filter(|&utc| utc == writable(utc))
}

/// humantime cannot write a time outside the years 1970 to 9999.
fn writable(time: SystemTime) -> SystemTime {
    time.clamp(
        UNIX_EPOCH,
        UNIX_EPOCH + Duration::from_secs(253_402_300_799),
    )
}

pub(super) fn serialize<S: Serializer>(
    time: &SystemTime,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_micros(writable(*time)))
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<SystemTime, D::Error> {
    parse_time(&String::deserialize(deserializer)?)
        .ok_or_else(|| D::Error::custom("`time` is not an RFC 3339 time"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_instant_is_that_instant() {
        let noon = humantime::parse_rfc3339("2026-03-01T12:00:00.5Z").ok();
        for text in [
            "2026-03-01 12:00:00.5",
            "2026-03-01T17:30:00.500+05:30",
            "2026-03-01 08:00:00.5 -0400",
        ] {
            assert_eq!(parse_time(text), noon, "{text}");
        }
        for text in [
            "2026-03-01",
            "2026-03-01T12:00:00+5",
            "9999-12-31T23:00:00-05:00",
            "茶茶茶茶-",
        ] {
            assert_eq!(parse_time(text), None, "{text}");
        }
    }
}
