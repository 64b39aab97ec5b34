//! Reads certificates and keys, for every part that speaks TLS.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, bail};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

/// A PEM file's text, however an editor saved it. PEM is ASCII, so dropping all else takes
/// out byte-order marks and the padding of UTF-16.
fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |cause| anyhow!("cannot read {}: {cause}", path.display());
    let mut bytes = std::fs::read(path).map_err(unreadable)?;
    bytes.retain(|byte| (1..128).contains(byte));
    Ok(bytes)
}

fn not_pem(path: &Path, wanted: &str) -> Error {
    anyhow!("{} holds no usable {wanted} in PEM format", path.display())
}

/// At least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(not_pem(path, "certificate")),
    }
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&read_pem(path)?).map_err(|_| not_pem(path, "private key"))
}

/// The certificates in `ca`, or else the system's.
pub fn roots(ca: Option<&Path>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    match (roots.is_empty(), ca) {
        (false, _) => Ok(roots),
        (true, Some(path)) => Err(not_pem(path, "certificate")),
        (true, None) => {
            bail!("this system has no root certificates; install them, or name a CA file")
        }
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// `identity` is a certificate file and its key's, for mutual TLS.
pub fn client_config(
    roots: RootCertStore,
    identity: Option<(&Path, &Path)>,
) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(match identity {
        Some((chain, key)) => {
            builder.with_client_auth_cert(certificates(chain)?, private_key(key)?)?
        }
        None => builder.with_no_client_auth(),
    })
}

pub fn server_config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<ServerConfig, rustls::Error> {
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
}
