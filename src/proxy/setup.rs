//! What can stop the proxy from starting, and its TLS configuration.

use std::path::{Path, PathBuf};

use rustls::{ClientConfig, ServerConfig};

use super::settings::TlsFiles;
use crate::tls;

pub const ALPN_HTTP1: &[u8] = b"http/1.1";
pub const ALPN_HTTP2: &[u8] = b"h2";

/// Each message begins with the setting at fault.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("upstream: {0}")]
    Upstream(&'static str),
    #[error("upstream_ca: {0}")]
    UpstreamCa(tls::Error),
    #[error("tls_cert: {0}")]
    Certificate(tls::Error),
    #[error("tls_key: {0}")]
    Key(tls::Error),
    #[error("tls_key: {} does not go with {}: {cause}", key.display(), certificate.display())]
    Mismatch {
        key: PathBuf,
        certificate: PathBuf,
        cause: rustls::Error,
    },
}

pub fn client_config(ca: Option<&Path>) -> Result<ClientConfig, SetupError> {
    tls::roots(ca)
        .and_then(|roots| tls::client_config(roots, None))
        .map_err(SetupError::UpstreamCa)
}

pub fn server_config(files: &TlsFiles) -> Result<ServerConfig, SetupError> {
    let chain = tls::certificates(&files.certificate).map_err(SetupError::Certificate)?;
    let key = tls::private_key(&files.key).map_err(SetupError::Key)?;
    let mut config = tls::server_config(chain, key).map_err(|cause| SetupError::Mismatch {
        key: files.key.clone(),
        certificate: files.certificate.clone(),
        cause,
    })?;
    config.alpn_protocols = vec![ALPN_HTTP2.to_vec(), ALPN_HTTP1.to_vec()];
    Ok(config)
}
