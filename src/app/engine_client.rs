//! The sidecar's own requests to its engine. They pass by the proxy, so they touch no figure.

use std::io;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::RootCertStore;

use crate::proxy::{self, HostHeader, UpstreamProtocol};
use crate::tls;

/// Room for the metrics of an engine with many ranks.
const MAX_BODY_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Client {
    http: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// The upstream's URL, without a final `/v1`.
    root: String,
    host: Option<HeaderValue>,
}

impl Client {
    pub fn new(settings: &proxy::Settings) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_connect_timeout(Some(settings.connect_timeout));
        let roots = match settings.upstream.scheme_str() {
            Some("https") => tls::roots(settings.upstream_ca.as_deref())?,
            _ => RootCertStore::empty(),
        };
        let tls = HttpsConnectorBuilder::new().with_tls_config(tls::client_config(roots, None)?);
        let only_http2 = settings.upstream_protocol == UpstreamProtocol::Http2;
        let connector = match only_http2 {
            true => tls.https_or_http().enable_http2().wrap_connector(tcp),
            false => tls.https_or_http().enable_http1().wrap_connector(tcp),
        };
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        let url = settings.upstream.to_string();
        let url = url.trim_end_matches('/');
        Ok(Self {
            // A kept connection that the engine has closed would fail a probe for nothing.
            http: (builder.http2_only(only_http2).pool_max_idle_per_host(0)).build(connector),
            root: url.strip_suffix("/v1").unwrap_or(url).to_owned(),
            host: match &settings.host_header {
                HostHeader::Fixed(host) => Some(host.clone()),
                _ => None,
            },
        })
    }

    /// A POST if there is a body.
    pub async fn send(
        &self,
        path: &str,
        key: Option<&HeaderValue>,
        json: Option<serde_json::Value>,
    ) -> anyhow::Result<Response<Incoming>> {
        let url = format!("{}{path}", self.root);
        let mut request = match json {
            Some(_) => Request::post(url).header(CONTENT_TYPE, "application/json"),
            None => Request::get(url),
        };
        request = request.header(USER_AGENT, concat!("toktach/", env!("CARGO_PKG_VERSION")));
        for (name, value) in [(HOST, self.host.as_ref()), (AUTHORIZATION, key)] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        let body = json.map(|json| json.to_string()).unwrap_or_default();
        Ok(self.http.request(request.body(body.into())?).await?)
    }
}

/// `None` if the body broke off, or is too large.
pub async fn text(reply: Response<Incoming>) -> Option<String> {
    let body = Limited::new(reply.into_body(), MAX_BODY_BYTES);
    let bytes = body.collect().await.ok()?.to_bytes();
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn io_error(error: &anyhow::Error) -> Option<io::ErrorKind> {
    let mut causes = error.chain();
    causes.find_map(|cause| Some(cause.downcast_ref::<io::Error>()?.kind()))
}
