//! This server's certificate, and whom it trusts when it forwards.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use leasehold_proto::tls::{self, Connector};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::config::{Config, StartError};

pub(crate) struct Tls {
    pub(super) acceptor: Option<TlsAcceptor>,
    /// Replicas often share one certificate, so a server trusts its own.
    own: Vec<CertificateDer<'static>>,
    authorities: Option<Vec<CertificateDer<'static>>>,
    /// Made when first needed, as reading the system's authorities would slow every start.
    connector: OnceLock<Result<Connector, String>>,
}

fn unusable(flag: &str, path: &Path, cause: impl std::fmt::Display) -> StartError {
    StartError::Config(format!("cannot use {flag} {}: {cause}", path.display()))
}

fn certificates(flag: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, StartError> {
    let pem = std::fs::read(path).map_err(|error| unusable(flag, path, error))?;
    tls::certificates(&pem).map_err(|cause| unusable(flag, path, cause))
}

impl Tls {
    pub(crate) fn load(config: &Config) -> Result<Self, StartError> {
        let authorities = config.tls_ca.as_deref().map(|path| certificates("--tls-ca", path)).transpose()?;
        let mut this = Self { acceptor: None, own: Vec::new(), authorities, connector: OnceLock::new() };
        let Some((chain_path, key_path)) = &config.tls else { return Ok(this) };

        let chain = certificates("--tls-cert", chain_path)?;
        this.own = chain[..1].to_vec();
        let pem = std::fs::read(key_path).map_err(|error| unusable("--tls-key", key_path, error))?;
        // The parser's own message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(&pem)
            .map_err(|_| unusable("--tls-key", key_path, "it holds no unencrypted PEM private key"))?;
        let mut settings = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => {
                    unusable("--tls-key", key_path, "it is not the key of --tls-cert")
                }
                other => StartError::Config(format!("cannot use --tls-cert with --tls-key: {other}")),
            })?;
        settings.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        this.acceptor = Some(Arc::new(settings).into());
        Ok(this)
    }

    pub(super) fn connector(&self) -> std::io::Result<&Connector> {
        let make = || {
            let authorities = self.authorities.clone().unwrap_or_else(tls::system_roots);
            Connector::new([authorities, self.own.clone()].concat())
        };
        self.connector.get_or_init(make).as_ref().map_err(|cause| std::io::Error::other(cause.clone()))
    }
}
