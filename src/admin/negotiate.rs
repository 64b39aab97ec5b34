//! Reads a scraper's `Accept` and `Accept-Encoding` headers.

use http::HeaderMap;
use http::header::{ACCEPT, ACCEPT_ENCODING, HeaderName};

use crate::export::prometheus::Format;

/// The format that the scraper weighs highest, the earliest among equals.
pub(super) fn format(headers: &HeaderMap) -> Format {
    let mut best = (Format::Text, 0.0);
    for offer in offers(headers, ACCEPT) {
        let format = match offer.name.as_str() {
            "application/vnd.google.protobuf"
                if offer.parameter("proto") == Some("io.prometheus.client.MetricFamily")
                    && offer.parameter("encoding") == Some("delimited") =>
            {
                Format::Protobuf
            }
            "application/openmetrics-text"
                if matches!(offer.parameter("version"), None | Some("1.0.0" | "0.0.1")) =>
            {
                Format::OpenMetrics
            }
            "text/plain" | "text/*" | "*/*" => Format::Text,
            _ => continue,
        };
        if offer.weight() > best.1 {
            best = (format, offer.weight());
        }
    }
    best.0
}

pub(super) fn accepts_gzip(headers: &HeaderMap) -> bool {
    offers(headers, ACCEPT_ENCODING).any(|offer| offer.name == "gzip" && offer.weight() > 0.0)
}

struct Offer<'a> {
    name: String,
    parameters: &'a str,
}

impl Offer<'_> {
    fn parameter(&self, name: &str) -> Option<&str> {
        let mut pairs = self.parameters.split(';').filter_map(|p| p.split_once('='));
        let (_, value) = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
        Some(value.trim().trim_matches('"'))
    }

    fn weight(&self) -> f32 {
        let weight = self.parameter("q").and_then(|q| q.parse().ok());
        weight.unwrap_or(1.0)
    }
}

fn offers(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = Offer<'_>> {
    let values = headers.get_all(name).into_iter();
    let lists = values.filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(|offer| {
        let (name, parameters) = offer.split_once(';').unwrap_or((offer, ""));
        Offer {
            name: name.trim().to_ascii_lowercase(),
            parameters,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(name: HeaderName, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name, value.parse().unwrap())])
    }

    #[test]
    fn the_heaviest_known_format_wins() {
        let protobuf = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily";
        let openmetrics = "application/openmetrics-text";
        for (accept, expected) in [
            ("*/*".to_owned(), Format::Text),
            ("text/html, application/xml;q=0.9".into(), Format::Text),
            (
                format!("{openmetrics};version=1.0.0;q=0.5,*/*;q=0.1"),
                Format::OpenMetrics,
            ),
            (
                format!("{openmetrics};q=0.2, text/plain;q=0.3"),
                Format::Text,
            ),
            (format!("{openmetrics};q=0"), Format::Text),
            (
                format!("{openmetrics};version=2.0.0,text/plain;q=0.1"),
                Format::Text,
            ),
            (
                format!("{protobuf};encoding=delimited,{openmetrics}"),
                Format::Protobuf,
            ),
            (format!("{protobuf};encoding=text"), Format::Text),
        ] {
            assert_eq!(format(&header(ACCEPT, &accept)), expected, "{accept}");
        }
        assert_eq!(format(&HeaderMap::new()), Format::Text);
    }

    #[test]
    fn gzip_is_sent_only_when_asked_for() {
        assert!(accepts_gzip(&header(ACCEPT_ENCODING, "br, GZIP;q=0.5")));
        assert!(!accepts_gzip(&header(ACCEPT_ENCODING, "gzip;q=0, br")));
        assert!(!accepts_gzip(&HeaderMap::new()));
    }
}
