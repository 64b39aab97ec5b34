//! Why an exchange ends early, and the reply that the proxy then makes up itself.

use std::error::Error;
use std::time::SystemTime;

use http::header::{ALLOW, CONTENT_LENGTH, CONTENT_TYPE, DATE, RETRY_AFTER};
use http::{HeaderValue, Method, Response, StatusCode, response};

use crate::cause::describe;
use crate::observe::Ending;
use crate::proxy::watch::tap::Refusal;

/// Any other method is forwarded too, but a list must name some.
const METHODS: &str = "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS";

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// `None` if there is nobody left to tell.
    status: Option<StatusCode>,
    code: &'static str,
    /// Holds nothing of the request, and not the upstream's address.
    pub message: String,
    pub ending: Ending,
}

impl Failure {
    fn new(status: StatusCode, code: &'static str, message: &str, ending: Ending) -> Self {
        Self {
            status: Some(status),
            code,
            message: message.into(),
            ending,
        }
    }

    pub fn client_left() -> Self {
        let status = None;
        Self {
            status,
            ..Self::bad_request("the client left, or stopped reading")
        }
    }

    pub fn refusal(status: StatusCode, message: &str) -> Self {
        Self::new(status, "bad_request", message, Ending::ClientLeft)
    }

    pub fn bad_request(message: &str) -> Self {
        Self::refusal(StatusCode::BAD_REQUEST, message)
    }

    pub fn broken_upload() -> Self {
        Self::bad_request("the request's body is malformed or cut short")
    }

    pub fn stalled_upload() -> Self {
        let message = "the rest of the request's body did not arrive in time";
        let status = StatusCode::REQUEST_TIMEOUT;
        Self::new(status, "request_timeout", message, Ending::ClientLeft)
    }

    /// For `Max-Forwards: 0`. An answer to TRACE would repeat the request's credentials.
    pub fn last_hop(method: &Method) -> Self {
        match *method {
            Method::OPTIONS => Self::refusal(StatusCode::OK, ""),
            _ => Self::refusal(StatusCode::METHOD_NOT_ALLOWED, "TRACE is only forwarded"),
        }
    }

    pub fn overloaded() -> Self {
        let message = "the sidecar is at its limit of connections or open requests";
        let status = StatusCode::SERVICE_UNAVAILABLE;
        Self::new(status, "overloaded", message, Ending::ClientLeft)
    }

    /// The upstream has done nothing with the request.
    pub fn unreachable(cause: &dyn Error) -> Self {
        let message = format!("cannot connect to the upstream: {}", describe(cause));
        let (status, code) = (StatusCode::BAD_GATEWAY, "upstream_unreachable");
        Self::new(status, code, &message, Ending::Unreachable)
    }

    /// The request may have reached the engine, so it must not be sent again.
    pub fn no_reply(cause: &str) -> Self {
        let message = format!("the upstream gave no valid reply: {cause}");
        let status = StatusCode::BAD_GATEWAY;
        Self::new(status, "upstream_failed", &message, Ending::UpstreamBroke)
    }

    pub fn broke(cause: impl Error) -> Self {
        Self::no_reply(&describe(&cause))
    }

    pub fn deadline() -> Self {
        let message = "the request did not finish within the sidecar's request_timeout";
        let status = StatusCode::GATEWAY_TIMEOUT;
        Self::new(status, "upstream_timeout", message, Ending::UpstreamBroke)
    }

    pub fn is_unheard(&self) -> bool {
        self.status.is_none()
    }

    /// How it is counted, if it met a request before the tap did.
    pub fn as_refusal(&self) -> Option<Refusal> {
        match self.status? {
            StatusCode::OK => None,
            StatusCode::SERVICE_UNAVAILABLE => Some(Refusal::Overloaded),
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => Some(Refusal::HeadersTooLarge),
            _ => Some(Refusal::BadRequest),
        }
    }

    /// The body has the shape of OpenAI's errors, which SDKs show to their users.
    pub fn reply(&self, method: &Method) -> (response::Parts, String) {
        let (mut head, ()) = Response::new(()).into_parts();
        head.status = self.status.unwrap_or(StatusCode::BAD_REQUEST);
        let headers = &mut head.headers;
        let mut body = String::new();
        if head.status != StatusCode::OK {
            body = serde_json::json!({
                "error": {"message": self.message, "type": "toktach_error", "code": self.code}
            })
            .to_string();
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        headers.insert(CONTENT_LENGTH, body.len().into());
        let date = HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now()));
        headers.extend(date.map(|date| (DATE, date)));
        headers.extend(match head.status {
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, 1.into())),
            StatusCode::OK | StatusCode::METHOD_NOT_ALLOWED => {
                Some((ALLOW, HeaderValue::from_static(METHODS)))
            }
            _ => None,
        });
        if method == Method::HEAD {
            body.clear();
        }
        (head, body)
    }
}
