//! The replies that the proxy makes up itself.

use std::error::Error;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode, response};

use super::pipe;
use crate::cause::describe;

#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    code: &'static str,
    /// Holds nothing of the request, and not the upstream's address.
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
        }
    }

    pub fn bad_request(message: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    pub fn overloaded() -> Self {
        let message = "the sidecar is at its limit of connections or open requests";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message)
    }

    pub fn unreachable(cause: &dyn Error) -> Self {
        let message = format!("cannot connect to the upstream: {}", describe(cause));
        Self::new(StatusCode::BAD_GATEWAY, "upstream_unreachable", message)
    }

    pub fn no_reply(cause: &str) -> Self {
        let message = format!("the upstream gave no valid reply: {cause}");
        Self::new(StatusCode::BAD_GATEWAY, "upstream_failed", message)
    }

    /// Writes the body in OpenAI's shape, which SDKs show to their users, and returns the head.
    pub fn write_to(&self, body: &pipe::Sender) -> response::Parts {
        let json = serde_json::json!({
            "error": {"message": self.message, "type": "toktach_error", "code": self.code}
        })
        .to_string();
        body.push(json.as_bytes());
        body.finish(None);

        let (mut head, ()) = Response::new(()).into_parts();
        head.status = self.status;
        let headers = &mut head.headers;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(CONTENT_LENGTH, json.len().into());
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, 1.into());
        }
        head
    }
}
