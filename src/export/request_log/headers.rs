//! What a line takes from HTTP headers, and what it must never take.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName};

const MAX_HEADERS: usize = 16;
const MAX_VALUE_BYTES: usize = 256;
const REQUEST_ID_HEADERS: [&str; 3] = ["x-request-id", "request-id", "x-correlation-id"];

/// A header is refused if a word of its name ends in one of these, or in its plural.
const SECRET_WORDS: [&str; 17] = [
    "assertion",
    "authentication",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "jwt",
    "key",
    "oidc",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "session",
    "sessionid",
    "signature",
    "token",
];

/// The request headers that the operator wants in the log. None is a known credential.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoggedHeaders(Vec<HeaderName>);

impl LoggedHeaders {
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, String> {
        let mut headers = Vec::new();
        for name in names {
            let name = name.as_ref().trim();
            if name.is_empty() {
                continue;
            }
            let invalid = |_| format!("{name:?} is not a header name");
            let name: HeaderName = name.parse().map_err(invalid)?;
            if holds_credential(name.as_str()) {
                return Err(format!(
                    "the header {name} may hold a credential, so it is never logged; have your gateway set one that names the caller, such as x-tenant"
                ));
            }
            if !headers.contains(&name) {
                headers.push(name);
            }
        }
        if headers.len() > MAX_HEADERS {
            return Err(format!("at most {MAX_HEADERS} headers can be logged"));
        }
        Ok(Self(headers))
    }
}

/// Judges a header or a query parameter by its name, in lower case.
pub fn holds_credential(name: &str) -> bool {
    let is_secret = |word: &str| {
        let singular = word.strip_suffix('s').unwrap_or(word);
        SECRET_WORDS.iter().any(|secret| singular.ends_with(secret))
    };
    // `x-auth` is a credential, but oauth2-proxy's `x-auth-request-user` is just a name.
    // Browsers, which cannot set headers on a WebSocket, send API keys as subprotocols.
    name.ends_with("auth")
        || name == "sec-websocket-protocol"
        || name.split(['-', '_', '.']).any(is_secret)
}

/// What a line says of a request beyond the observer's summary.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Context {
    /// From the caller's `traceparent`. Replace it when the sidecar starts a trace of its own.
    pub trace_id: Option<String>,
    /// The mean number of open requests over this one's life, itself included.
    pub concurrency: Option<f64>,
    /// The name of the vocabulary behind counts whose source is the tokenizer.
    pub tokenizer: Option<String>,
    pub caller: Option<String>,
    pub(super) request_id: Option<String>,
    pub(super) headers: BTreeMap<String, String>,
}

impl Context {
    pub(super) fn new(request: &HeaderMap, logged: &LoggedHeaders) -> Self {
        let named = |name: &HeaderName| Some((name.to_string(), value(request, name.as_str())?));
        Self {
            trace_id: trace_id(request),
            request_id: request_id(request),
            headers: logged.0.iter().filter_map(named).collect(),
            ..Self::default()
        }
    }

    /// Takes the engine's request id, if the client sent none.
    pub fn reply_head(&mut self, reply_headers: &HeaderMap) {
        if self.request_id.is_none() {
            self.request_id = request_id(reply_headers);
        }
    }
}

fn request_id(headers: &HeaderMap) -> Option<String> {
    REQUEST_ID_HEADERS
        .iter()
        .find_map(|name| value(headers, name))
}

fn trace_id(headers: &HeaderMap) -> Option<String> {
    let id = headers
        .get("traceparent")?
        .to_str()
        .ok()?
        .split('-')
        .nth(1)?;
    let valid = id.len() == 32
        && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        && id.bytes().any(|byte| byte != b'0');
    valid.then(|| id.to_ascii_lowercase())
}

/// The first value of a header, bounded, and without what its shape shows to be secret.
fn value(headers: &HeaderMap, name: &str) -> Option<String> {
    let text = String::from_utf8_lossy(headers.get(name)?.as_bytes());
    let mut text = text.trim();
    let scheme = text.split_once(' ').map_or("", |(scheme, _)| scheme);
    if scheme.eq_ignore_ascii_case("bearer") || scheme.eq_ignore_ascii_case("basic") {
        return Some("[redacted]".into());
    }
    // `Referer` and `X-Original-URI` repeat a URL, whose query can hold a key.
    if text.starts_with('/') || text.contains("://") {
        text = text.split(['?', '#']).next().unwrap_or_default();
    }
    let text = &text[..text.floor_char_boundary(MAX_VALUE_BYTES)];
    (!text.is_empty()).then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        let pair = |&(name, value): &(&'static str, &str)| {
            (
                HeaderName::from_static(name),
                HeaderValue::from_bytes(value.as_bytes()).unwrap(),
            )
        };
        pairs.iter().map(pair).collect()
    }

    #[test]
    fn credential_headers_are_refused() {
        for name in [
            "Authorization",
            "proxy-authorization",
            "Cookie",
            "x-api-key",
            "api-key",
            "apikey",
            "X_API_KEY",
            "x-goog-api-key",
            "x-auth",
            "x-auth-token",
            "x-amz-security-token",
            "cf-access-client-secret",
            "cf-access-jwt-assertion",
            "x-amzn-oidc-data",
            "x-session-id",
            "x-credentials",
            "helicone-auth",
            "sec-websocket-protocol",
        ] {
            let error = LoggedHeaders::new([name]).expect_err(name);
            assert!(error.contains("may hold a credential"), "{error}");
        }
    }

    #[test]
    fn names_are_taken_as_people_type_them() {
        let logged = LoggedHeaders::new([" X-Tenant", "x-tenant", "", "x-auth-request-user"]);
        assert_eq!(logged.unwrap().0, ["x-tenant", "x-auth-request-user"]);
        let invalid = LoggedHeaders::new(["a b"]).unwrap_err();
        assert_eq!(invalid, "\"a b\" is not a header name");
        let too_many = LoggedHeaders::new((0..17).map(|n| format!("h{n}"))).unwrap_err();
        assert_eq!(too_many, "at most 16 headers can be logged");
    }

    #[test]
    fn values_are_bounded_and_lose_their_secrets() {
        let logged = LoggedHeaders::new(["a", "b", "referer", "absent"]).unwrap();
        let request = headers(&[
            ("a", &"茶".repeat(1000)),
            ("b", "Bearer sk-1"),
            ("referer", "https://example.com/chat?key=sk-1"),
            ("unnamed", "x"),
        ]);
        let values: Vec<_> = Context::new(&request, &logged)
            .headers
            .into_values()
            .collect();
        assert_eq!(
            values,
            [&"茶".repeat(85), "[redacted]", "https://example.com/chat"]
        );
    }

    #[test]
    fn the_clients_request_id_wins_over_the_engines() {
        let reply = headers(&[("request-id", "engine")]);
        for (request, id) in [
            (headers(&[("x-request-id", "client")]), "client"),
            (headers(&[]), "engine"),
        ] {
            let mut context = Context::new(&request, &LoggedHeaders::default());
            context.reply_head(&reply);
            assert_eq!(context.request_id.as_deref(), Some(id));
        }
    }

    #[test]
    fn only_a_valid_traceparent_gives_a_trace_id() {
        let of = |id: &str| {
            trace_id(&headers(&[(
                "traceparent",
                &format!("00-{id}-00000000000000aa-01"),
            )]))
        };
        assert_eq!(of(&"ab".repeat(16)), Some("ab".repeat(16)));
        assert_eq!(of(&"0".repeat(32)), None);
        assert_eq!(of("abc"), None);
    }
}
