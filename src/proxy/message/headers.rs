//! What changes in a message's head on its way through (RFC 9110 section 7.6).

use std::net::IpAddr;

use http::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, EXPECT, HOST, MAX_FORWARDS, TE,
    TRANSFER_ENCODING, UPGRADE, VIA,
};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version, request, response};

use super::failure::Failure;

const HOP_BY_HOP: [HeaderName; 6] = [
    CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    TE,
    TRANSFER_ENCODING,
    UPGRADE,
];

/// The items of a comma-separated field, over all its lines.
fn items<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| {
        line.as_bytes()
            .split(|&byte| byte == b',')
            .map(<[u8]>::trim_ascii)
    })
}

fn lists(headers: &HeaderMap, name: &HeaderName, item: &str) -> bool {
    items(headers, name).any(|listed| listed.eq_ignore_ascii_case(item.as_bytes()))
}

/// Removing `Transfer-Encoding` is only sound if all that it names has been undone.
fn has_plain_framing(headers: &HeaderMap) -> bool {
    let mut codings = items(headers, &TRANSFER_ENCODING);
    let first = codings.next();
    first.is_none_or(|coding| coding.eq_ignore_ascii_case(b"chunked")) && codings.next().is_none()
}

pub fn asks_to_close(headers: &HeaderMap) -> bool {
    lists(headers, &CONNECTION, "close")
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let named: Vec<_> = items(headers, &CONNECTION)
        .filter_map(|name| HeaderName::from_bytes(name).ok())
        // Naming the length must not change where the message ends.
        .filter(|name| name != CONTENT_LENGTH)
        .collect();
    for name in named.iter().chain(&HOP_BY_HOP) {
        headers.remove(name);
    }
}

fn keep_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocol);
}

/// The one length that a message gives, which is left in its plain form if it was given twice or
/// with leading zeros. `Err` if it gives a bad one, or two.
pub fn one_length(headers: &mut HeaderMap) -> Result<Option<u64>, ()> {
    let mut lengths = items(headers, &CONTENT_LENGTH).map(|digits| {
        let digits = str::from_utf8(digits)
            .ok()
            .filter(|text| !text.starts_with('+'));
        digits
            .and_then(|digits| digits.parse::<u64>().ok())
            .ok_or(())
    });
    let first = lengths.next().transpose()?;
    if lengths.any(|length| length.ok() != first) {
        return Err(());
    }
    drop(lengths);
    if let Some(length) = first {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    Ok(first)
}

/// Turns away a request that the upstream could read differently than we do.
pub fn check_request(head: &request::Parts) -> Result<(), Failure> {
    if head.method == Method::CONNECT {
        let message = "CONNECT is not supported: this is not a forward proxy";
        return Err(Failure::refusal(StatusCode::METHOD_NOT_ALLOWED, message));
    }
    if let Some(last) = items(&head.headers, &TRANSFER_ENCODING).last() {
        if head.version == Version::HTTP_10 || !last.eq_ignore_ascii_case(b"chunked") {
            return Err(Failure::bad_request("the request's length cannot be told"));
        }
        if !has_plain_framing(&head.headers) {
            let message = "the only supported transfer coding is chunked";
            return Err(Failure::refusal(StatusCode::NOT_IMPLEMENTED, message));
        }
    }
    if head.version == Version::HTTP_11 && !head.headers.contains_key(HOST) {
        return Err(Failure::bad_request("HTTP/1.1 needs a Host header"));
    }
    if head.headers.get_all(HOST).iter().nth(1).is_some() {
        return Err(Failure::bad_request("the request has two Host headers"));
    }
    let is_host = |host: &[u8]| !host.contains(&b'@') && Authority::try_from(host).is_ok();
    if host(&head.headers).is_some_and(|host| !is_host(host.as_bytes())) {
        return Err(Failure::bad_request("the Host header is not a host"));
    }
    Ok(())
}

/// Counts this hop, and answers a request that may go no further (RFC 9110 section 7.6.2).
pub fn count_hop(head: &mut request::Parts) -> Result<(), Failure> {
    if head.method != Method::OPTIONS && head.method != Method::TRACE {
        return Ok(());
    }
    let hops = head.headers.get(MAX_FORWARDS);
    match hops.and_then(|hops| hops.to_str().ok()?.parse::<u64>().ok()) {
        Some(0) => return Err(Failure::last_hop(&head.method)),
        Some(hops) => drop(head.headers.insert(MAX_FORWARDS, (hops - 1).into())),
        None => {}
    }
    Ok(())
}

fn host(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.get(HOST).filter(|host| !host.is_empty())
}

/// The host that the client asked for. An authority in the target wins (RFC 9112 section 3.2.2).
pub fn asked_host(head: &request::Parts) -> Option<HeaderValue> {
    match head.uri.authority() {
        Some(authority) => authority.as_str().rsplit('@').next()?.try_into().ok(),
        None => host(&head.headers).cloned(),
    }
}

pub fn is_grpc(head: &request::Parts) -> bool {
    head.version == Version::HTTP_2
        && head.headers.get(CONTENT_TYPE).is_some_and(|value| {
            let value = value.as_bytes();
            value.starts_with(b"application/grpc") && !value.starts_with(b"application/grpc-web")
        })
}

/// Leaves `Upgrade` in place only if the request may become a tunnel.
pub fn prepare_request(head: &mut request::Parts, has_body: bool) {
    let headers = &mut head.headers;
    let wants_trailers = lists(headers, &TE, "trailers");
    // Java's client offers h2c with every request. Such a tunnel would hide all later traffic.
    let upgrades = head.version == Version::HTTP_11
        && !has_body
        && lists(headers, &CONNECTION, "upgrade")
        && !lists(headers, &UPGRADE, "h2c");
    let upgrade = headers.get(UPGRADE).filter(|_| upgrades).cloned();

    remove_hop_by_hop(headers);
    // hyper answers `100-continue` itself as soon as the body is read.
    headers.remove(EXPECT);
    // HTTP/2 may split cookies over several fields, and HTTP/1.1 may not (RFC 9113 section 8.2.3).
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        join(headers, COOKIE, None, "; ");
    }
    if wants_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some(protocol) = upgrade {
        keep_upgrade(headers, protocol);
    }
}

pub struct Origin {
    pub address: IpAddr,
    pub tls: bool,
    pub host: Option<HeaderValue>,
}

/// `X-Forwarded-For` and `Via` grow by one hop. The other two keep what an earlier proxy said.
pub fn add_forwarding(head: &mut request::Parts, origin: Origin) {
    let via = match head.version {
        Version::HTTP_10 => "1.0 toktach",
        Version::HTTP_2 => "2 toktach",
        _ => "1.1 toktach",
    };
    let headers = &mut head.headers;
    join(headers, VIA, Some(via), ", ");
    let address = origin.address.to_canonical().to_string();
    let name = HeaderName::from_static("x-forwarded-for");
    join(headers, name, Some(&address), ", ");
    let scheme = HeaderValue::from_static(if origin.tls { "https" } else { "http" });
    headers.entry("x-forwarded-proto").or_insert(scheme);
    if let Some(host) = origin.host {
        headers.entry("x-forwarded-host").or_insert(host);
    }
}

/// Makes one field of all that have this name, and of one more value.
fn join(headers: &mut HeaderMap, name: HeaderName, more: Option<&str>, separator: &str) {
    let earlier = headers.get_all(&name).iter().map(HeaderValue::as_bytes);
    let all: Vec<_> = earlier.chain(more.map(str::as_bytes)).collect();
    if let Ok(list) = HeaderValue::from_bytes(&all.join(separator.as_bytes())) {
        headers.insert(name, list);
    }
}

/// Fails if the reply cannot be passed on without changing its meaning.
pub fn check_reply(head: &response::Parts, upgrade_offered: bool) -> Result<(), Failure> {
    if head.status == StatusCode::SWITCHING_PROTOCOLS && !upgrade_offered {
        return Err(Failure::no_reply("it switched protocols unasked"));
    }
    if !has_plain_framing(&head.headers) {
        return Err(Failure::no_reply("its transfer coding is not chunked"));
    }
    Ok(())
}

/// Whether a reply lets its connection be used again. One with two framings may have been misread
/// on the way, so it is its connection's last.
pub fn keeps_alive(reply: &response::Parts) -> bool {
    let headers = &reply.headers;
    let is_ambiguous =
        headers.contains_key(TRANSFER_ENCODING) && headers.contains_key(CONTENT_LENGTH);
    reply.version == Version::HTTP_11
        && !asks_to_close(headers)
        && !closes_unannounced(headers)
        && !is_ambiguous
}

/// llama.cpp closes the connection just after each stream, though it promises to keep it. A
/// request sent in between is lost, and could not be sent again.
pub fn closes_unannounced(reply: &HeaderMap) -> bool {
    !reply.contains_key(CONTENT_LENGTH)
        && reply
            .get(http::header::SERVER)
            .is_some_and(|server| server.as_bytes().starts_with(b"llama.cpp"))
}

pub fn prepare_reply(head: &mut response::Parts) {
    let needs_upgrade = [
        StatusCode::SWITCHING_PROTOCOLS,
        StatusCode::UPGRADE_REQUIRED,
    ];
    let upgrade = head.headers.get(UPGRADE);
    let upgrade = upgrade
        .filter(|_| needs_upgrade.contains(&head.status))
        .cloned();
    remove_hop_by_hop(&mut head.headers);
    if let Some(protocol) = upgrade {
        keep_upgrade(&mut head.headers, protocol);
    }
    // hyper lowers this for an HTTP/1.0 client.
    head.version = Version::HTTP_11;
}

pub fn ask_to_close(headers: &mut HeaderMap) {
    headers.append(CONNECTION, HeaderValue::from_static("close"));
}
