//! Where a request goes. Only its path and query come from the client.

use std::net::IpAddr;
use std::sync::Once;

use anyhow::{anyhow, bail};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderValue, Uri};

use super::failure::Failure;
use crate::proxy::settings::HostHeader;

/// First path segments of the routes that SDKs reach from a base URL ending in `/v1`.
const UNDER_V1: &[&str] = &[
    "assistants",
    "audio",
    "batches",
    "chat",
    "completions",
    "conversations",
    "embeddings",
    "files",
    "fine_tuning",
    "images",
    "messages",
    "models",
    "moderations",
    "realtime",
    "rerank",
    "responses",
    "threads",
    "uploads",
    "vector_stores",
    "videos",
];

pub struct Target {
    scheme: Scheme,
    pub authority: Authority,
    host_header: HeaderValue,
    /// The upstream's path, without a final `/v1`.
    root: String,
    ends_in_v1: bool,
    doubled_v1: Once,
}

impl Target {
    pub fn new(upstream: &Uri) -> anyhow::Result<Self> {
        let (Some(scheme), Some(authority)) = (upstream.scheme(), upstream.authority()) else {
            bail!("upstream: the URL needs a scheme and a host");
        };
        if *scheme != Scheme::HTTP && *scheme != Scheme::HTTPS {
            bail!("upstream: the scheme must be http or https");
        }
        if authority.as_str().contains('@') {
            bail!("upstream: the URL must not hold credentials; clients' own are passed on");
        }
        let path = upstream.path().trim_end_matches('/');
        let root = path.strip_suffix("/v1");
        Ok(Self {
            scheme: scheme.clone(),
            authority: authority.clone(),
            host_header: HeaderValue::from_str(authority.as_str())
                .map_err(|_| anyhow!("upstream: the host is not valid"))?,
            root: root.unwrap_or(path).to_owned(),
            ends_in_v1: root.is_some(),
            doubled_v1: Once::new(),
        })
    }

    pub fn is_tls(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    /// Without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    fn is_loopback(&self) -> bool {
        match self.host().parse::<IpAddr>() {
            Ok(address) => address.to_canonical().is_loopback(),
            Err(_) => self.host().eq_ignore_ascii_case("localhost"),
        }
    }

    /// The `Host` to send, given the one that the client asked for.
    pub fn host_for(
        &self,
        setting: &HostHeader,
        asked: Option<&HeaderValue>,
        listens_on_loopback: bool,
    ) -> HeaderValue {
        let host = match setting {
            HostHeader::Fixed(host) => Some(host),
            HostHeader::Client => asked,
            HostHeader::Auto if listens_on_loopback && self.is_loopback() => asked,
            HostHeader::Auto | HostHeader::Upstream => None,
        };
        host.unwrap_or(&self.host_header).clone()
    }

    /// The upstream's path and query for a client's request target.
    pub fn path_for(&self, asked: &Uri) -> Result<PathAndQuery, Failure> {
        let invalid = || Failure::bad_request("the request target is not a path");
        let whole = asked.path_and_query().ok_or_else(invalid)?;
        let path = whole.path();
        if path == "*" {
            return Ok(whole.clone());
        }
        let first_segment = path.strip_prefix('/').ok_or_else(invalid)?;
        let first_segment = first_segment.split('/').next().unwrap_or_default();
        if !self.root.is_empty() && climbs(path) {
            return Err(Failure::bad_request("the path must not contain `..`"));
        }
        if self.ends_in_v1 && first_segment == "v1" {
            self.doubled_v1.call_once(|| {
                tracing::warn!(
                    "the upstream URL ends in /v1 and so do clients' base URLs; forwarding to \
                     /v1, not /v1/v1. Drop /v1 from the upstream URL to silence this"
                );
            });
        }
        let adds_v1 = self.ends_in_v1 && UNDER_V1.contains(&first_segment);
        if self.root.is_empty() && !adds_v1 && whole.as_str().starts_with('/') {
            return Ok(whole.clone());
        }
        let version = if adds_v1 { "/v1" } else { "" };
        let mut joined = format!("{}{version}{path}", self.root);
        if let Some(query) = whole.query() {
            joined.extend(["?", query]);
        }
        joined.try_into().map_err(|_| invalid())
    }
}

/// Whether an upstream that decodes and normalises this path could leave the configured prefix.
fn climbs(path: &str) -> bool {
    let decoded = path
        .to_ascii_lowercase()
        .replace("%2e", ".")
        .replace("%2f", "/")
        .replace("%5c", "/");
    decoded.split(['/', '\\', ';']).any(|part| part == "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clients_host_is_kept_only_between_two_loopback_ends() {
        let asked = HeaderValue::from_static("asked");
        for (upstream, listens_on_loopback, expected) in [
            ("http://127.0.0.1:8000", true, "asked"),
            ("http://LocalHost:8000", true, "asked"),
            ("http://[::1]:8000", true, "asked"),
            ("http://127.0.0.1:8000", false, "127.0.0.1:8000"),
            ("http://192.0.2.1:8000", true, "192.0.2.1:8000"),
            ("https://engine.test/v1", true, "engine.test"),
        ] {
            let target = Target::new(&upstream.parse().unwrap()).unwrap();
            let host = target.host_for(&HostHeader::Auto, Some(&asked), listens_on_loopback);
            assert_eq!(host, expected, "{upstream}");
        }
    }
}
