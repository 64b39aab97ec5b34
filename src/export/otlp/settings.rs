//! What the operator asks for, and the plan that it resolves to.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry_sdk::metrics::Temporality;
use percent_encoding::percent_decode_str;
use strum::IntoStaticStr;
use url::{Position, Url};

/// Of a receiver's message in the log, in characters.
const LONGEST_MESSAGE: usize = 400;

/// Each of these beats its variable.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// A base URL.
    pub endpoint: Option<String>,
    pub protocol: Option<Protocol>,
    pub headers: Headers,
    /// PEM roots to trust instead of the system's.
    pub ca: Option<PathBuf>,
    pub interval: Option<Duration>,
    pub traces: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Protocol {
    Http,
    Grpc,
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "http" | "http/protobuf" => Ok(Self::Http),
            "grpc" => Ok(Self::Grpc),
            _ => Err(format!(
                "`{text}` is not supported; use http/protobuf or grpc"
            )),
        }
    }
}

/// Headers for the collector. They are mostly credentials, so each value is marked sensitive.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headers(pub(super) HeaderMap);

impl FromStr for Headers {
    type Err = String;

    /// `name=value` pairs with commas between, and values that may be percent-encoded.
    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            let value: Vec<u8> = percent_decode_str(value.trim()).collect();
            let mut value = HeaderValue::from_bytes(&value).ok()?;
            value.set_sensitive(true);
            Some((name.trim().parse::<HeaderName>().ok()?, value))
        };
        let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
        let headers = pairs.zip(1..).map(|(pair, number)| {
            parse(pair).ok_or_else(|| format!("header {number} is not of the form name=value"))
        });
        headers.collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Signal {
    Metrics,
    Traces,
}

/// Where one signal goes, and how.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Destination {
    pub signal: Signal,
    pub url: Url,
    pub protocol: Protocol,
    pub headers: Headers,
    pub timeout: Duration,
    pub gzip: bool,
    pub ca: Option<PathBuf>,
    /// A certificate and its key, for mutual TLS.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Destination {
    /// A receiver's message as one short line, without the credentials that it may echo.
    pub fn printable(&self, message: &str) -> String {
        let headers = self.headers.0.values();
        let tokens = headers.filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let decoded: Vec<_> = self.url.query_pairs().map(|(_, value)| value).collect();
        let query = self.url.query().into_iter();
        let secrets = query
            .chain(decoded.iter().map(|value| &**value))
            .chain(tokens);
        // A value as short as a tenant's "1" is no secret, and is part of many words.
        let hide = |text: String, secret| text.replace(secret, "<hidden>");
        let secrets = secrets.filter(|secret| secret.len() > 3);
        let message = secrets.fold(message.trim().to_owned(), hide);
        let shown = message.chars().take(LONGEST_MESSAGE);
        shown
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect()
    }
}

impl fmt::Display for Destination {
    /// Without the query string, which may hold a credential.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = &self.url[..Position::AfterPath];
        write!(f, "{} to {url} over {}", self.signal, self.protocol)
    }
}

/// What to export. At least one signal is on.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub(super) metrics: Option<Destination>,
    pub(super) traces: Option<Destination>,
    pub(super) interval: Duration,
    pub(super) temporality: Temporality,
    pub(super) exponential_histograms: bool,
    pub(super) service_name: Option<String>,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let every = humantime::format_duration(self.interval);
        let metrics = self.metrics.iter().map(|to| format!("{to} every {every}"));
        let traces = self.traces.iter().map(Destination::to_string);
        f.write_str(&metrics.chain(traces).collect::<Vec<_>>().join(", "))
    }
}
