//! Builds the SDK's exporters for a destination, over HTTP or gRPC.

use std::fmt;

use anyhow::Result;
use bytes::Bytes;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{
    MetricExporter, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use rustls::{ClientConfig, RootCertStore};
use tonic::transport::{ClientTlsConfig, Identity};

use super::delivery::Cause;
use super::settings::{Destination, Headers, Protocol};
use crate::tls;

/// The two builders have the same methods but no trait in common.
macro_rules! exporter {
    ($builder:expr, $to:expr) => {{
        let cause = Cause::default();
        let exporter = match $to.protocol {
            Protocol::Http => over_http($builder.with_http(), $to, &cause)?.build()?,
            Protocol::Grpc => over_grpc($builder.with_tonic(), $to)?.build()?,
        };
        Ok((exporter, cause))
    }};
}

pub(super) fn metrics(to: &Destination) -> Result<(MetricExporter, Cause)> {
    exporter!(MetricExporter::builder(), to)
}

pub(super) fn spans(to: &Destination) -> Result<(SpanExporter, Cause)> {
    exporter!(SpanExporter::builder(), to)
}

pub(super) fn check(to: &Destination) -> Result<()> {
    client_config(to).map(drop)
}

fn uses_tls(to: &Destination) -> bool {
    to.url.scheme_str() == Some("https")
}

fn client_config(to: &Destination) -> Result<ClientConfig> {
    // A container without root certificates can still export in clear text.
    let roots = match uses_tls(to) || to.ca.is_some() {
        true => tls::roots(to.ca.as_deref())?,
        false => RootCertStore::empty(),
    };
    let identity = to.identity.as_ref().map(|(chain, key)| (&**chain, &**key));
    Ok(tls::client_config(roots, identity)?)
}

fn over_http<B>(builder: B, to: &Destination, cause: &Cause) -> Result<B>
where
    B: WithExportConfig + WithHttpConfig,
{
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(client_config(to)?)
        .https_or_http()
        .enable_http1()
        .build();
    Ok(builder
        .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
        .with_endpoint(to.url.to_string())
        .with_timeout(to.timeout)
        .with_http_client(Http {
            client: HyperClient::new(connector, to.timeout, None),
            headers: to.headers.clone(),
            cause: cause.clone(),
        }))
}

fn over_grpc<B>(builder: B, to: &Destination) -> Result<B>
where
    B: WithExportConfig + WithTonicConfig,
{
    check(to)?;
    let headers = to.headers.clone();
    let builder = builder
        .with_protocol(opentelemetry_otlp::Protocol::Grpc)
        .with_endpoint(to.url.to_string())
        .with_timeout(to.timeout)
        .with_interceptor(move |mut request: tonic::Request<()>| {
            request.metadata_mut().as_mut().extend(headers.0.clone());
            Ok(request)
        });
    if !uses_tls(to) {
        return Ok(builder);
    }
    let mut config = ClientTlsConfig::new()
        .trust_anchors(tls::roots(to.ca.as_deref())?.roots)
        .timeout(to.timeout);
    if let Some((chain, key)) = &to.identity {
        config = config.identity(Identity::from_pem(
            tls::read_pem(chain)?,
            tls::read_pem(key)?,
        ));
    }
    Ok(builder.with_tls_config(config))
}

/// Sets the headers last, since the SDK would let its variable beat toktach's own setting.
struct Http {
    client: HyperClient<HttpsConnector<HttpConnector>>,
    headers: Headers,
    cause: Cause,
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}

#[async_trait::async_trait]
impl HttpClient for Http {
    async fn send_bytes(
        &self,
        mut request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        request.headers_mut().extend(self.headers.0.clone());
        let result = self.client.send_bytes(request).await;
        *self.cause.lock() = result
            .as_ref()
            .err()
            .map(|error| crate::cause::root(&**error));
        result
    }
}
