//! Listening addresses and the upstream's URL.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use http::Uri;
use url::{ParseError, Position, Url};

use super::read::{Item, Parsed, text, unquote};

/// Endings that show that a request's whole URL was pasted.
const ROUTES: [&str; 6] = [
    "/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/api/chat",
    "/api/generate",
];

const BAD_PORT: &str = "the port must be a number from 1 to 65535";

/// A bare port is on loopback. `:port` is on all interfaces, as for Prometheus and other Go programs.
pub(super) fn listener(item: Item) -> Parsed<SocketAddr> {
    let text = text(item)?;
    let text = text
        .rsplit("://")
        .next()
        .unwrap_or_default()
        .trim_end_matches('/');
    let (host, port) = text.rsplit_once(':').unwrap_or(("localhost", text));
    let port = port.parse().map_err(|_| "give a host and a port up to 65535, such as 127.0.0.1:8650, or :8650 for all interfaces")?;
    match host.to_ascii_lowercase().trim_matches(['[', ']']) {
        "" | "*" => Ok((Ipv4Addr::UNSPECIFIED, port).into()),
        "localhost" => Ok((Ipv4Addr::LOCALHOST, port).into()),
        host => {
            let address = (host, port)
                .to_socket_addrs()
                .ok()
                .and_then(|mut addresses| addresses.next());
            address.ok_or_else(|| {
                format!("`{host}` is not an address or a known name; give one such as 127.0.0.1")
            })
        }
    }
}

/// Where to connect to a listener from the same machine.
pub fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listener.port()).into(),
        _ => listener,
    }
}

pub(super) fn upstream(item: Item) -> Parsed<Uri> {
    let refuse = |problem: &str| format!("{problem}; give a URL such as http://127.0.0.1:8000");
    let text = text(item)?;
    let text = unquote(&text);
    if text.contains('@') {
        return Err("a user name or password cannot be part of the URL; let clients send their own credentials".into());
    }
    if text.contains(['?', '#']) {
        return Err("remove the query; each client's own is forwarded".into());
    }
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let host = match rest.split('/').next().unwrap_or_default() {
        port if port.bytes().all(|byte| byte.is_ascii_digit()) => "127.0.0.1:",
        port if port.starts_with(':') => "127.0.0.1",
        _ => "",
    };
    // The scheme may depend on the port, which a scheme that `url` knows would drop as its default.
    let url = Url::parse(&format!("engine://{host}{rest}"));
    let port = url.as_ref().map(Url::port);
    let scheme = match (scheme.to_ascii_lowercase().as_str(), port) {
        (scheme, _) if rest.contains(":/") || !["", "http", "https"].contains(&scheme) => {
            Err("it must begin with http:// or https://")
        }
        _ if rest.contains(char::is_whitespace) => Err("it holds a space"),
        (_, Ok(Some(0)) | Err(ParseError::InvalidPort)) => Err(BAD_PORT),
        (_, Ok(None)) if !host.is_empty() || rest.ends_with(':') => Err(BAD_PORT),
        ("https", _) | ("", Ok(Some(443))) => Ok("https"),
        // Guessing http for a hosted API would send its key in the clear.
        ("", Ok(None)) => Err("add a port, or http:// or https://"),
        _ => Ok("http"),
    };
    let (scheme, url) = (
        scheme.map_err(refuse)?,
        url.map_err(|error| refuse(&error.to_string()))?,
    );
    let path = url.path().trim_end_matches('/');
    if ROUTES.iter().any(|route| path.ends_with(route)) {
        return Err(
            "give the server's base URL without the route; each client's own path is added to it"
                .into(),
        );
    }
    // Engines print the address that they listen on, which is no address to connect to.
    let host = match url.host_str().unwrap_or_default() {
        "0.0.0.0" => "127.0.0.1",
        "[::]" => "[::1]",
        host => host,
    };
    let port = &url[Position::AfterHost..Position::AfterPort];
    let uri = format!("{scheme}://{host}{port}{path}").parse::<Uri>();
    uri.map_err(|error| refuse(&error.to_string()))
}

/// Whether requests to the upstream would come back to this listener.
pub(super) fn leads_to(upstream: &Uri, listener: SocketAddr) -> bool {
    let default_port = if upstream.scheme_str() == Some("https") {
        443
    } else {
        80
    };
    let host = match upstream.host().unwrap_or_default().trim_matches(['[', ']']) {
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        host => host.parse::<IpAddr>(),
    };
    let same_host = host.is_ok_and(|host| {
        host == listener.ip() || (host.is_loopback() && listener.ip().is_unspecified())
    });
    same_host && upstream.port_u16().unwrap_or(default_port) == listener.port()
}

/// A URL, valid or not, without its password or query.
pub(super) fn without_secrets(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    match (rest.rfind('@'), rest.find(['?', '#'])) {
        // Either could be inside the other.
        (Some(user_end), Some(query)) if query < user_end => format!("{scheme}<hidden>"),
        (user_end, query) => {
            let public = &rest[user_end.unwrap_or(0)..query.unwrap_or(rest.len())];
            format!(
                "{scheme}{}{public}{}",
                user_end.map_or("", |_| "<hidden>"),
                query.map_or("", |_| "?<hidden>")
            )
        }
    }
}
