//! The proxy's TLS configuration. Each error begins with the setting at fault.

use std::path::Path;

use anyhow::{Result, anyhow};
use rustls::{ClientConfig, ServerConfig};

use super::settings::TlsFiles;
use crate::tls;

pub const ALPN_HTTP1: &[u8] = b"http/1.1";
pub const ALPN_HTTP2: &[u8] = b"h2";

pub fn client_config(ca: Option<&Path>) -> Result<ClientConfig> {
    tls::roots(ca)
        .and_then(|roots| tls::client_config(roots, None))
        .map_err(|error| anyhow!("upstream_ca: {error}"))
}

pub fn server_config(files: &TlsFiles) -> Result<ServerConfig> {
    let TlsFiles { certificate, key } = files;
    let chain = tls::certificates(certificate).map_err(|error| anyhow!("tls_cert: {error}"))?;
    let private = tls::private_key(key).map_err(|error| anyhow!("tls_key: {error}"))?;
    let mut config = tls::server_config(chain, private).map_err(|cause| {
        let (key, certificate) = (key.display(), certificate.display());
        anyhow!("tls_key: {key} does not go with {certificate}: {cause}")
    })?;
    config.alpn_protocols = vec![ALPN_HTTP2.to_vec(), ALPN_HTTP1.to_vec()];
    Ok(config)
}
