//! This server's certificate, and whom it trusts when it forwards.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use leasehold_proto::renewable::{self, Renewable};
use leasehold_proto::tls::{self, Trust};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::client::TlsStream;

use crate::config::{Config, StartError};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const WARN_EVERY: Duration = Duration::from_secs(60);
/// A frozen server takes connections, and must not hold up the search for its successor.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Tls {
    own: Option<(Files, watch::Sender<Identity>)>,
    trust: Trust,
}

#[derive(Clone)]
struct Files {
    chain: PathBuf,
    key: PathBuf,
}

/// What the files held.
#[derive(Clone, PartialEq)]
struct Pem {
    chain: Vec<u8>,
    key: Vec<u8>,
}

struct Identity {
    pem: Pem,
    certificate: CertificateDer<'static>,
    acceptor: TlsAcceptor,
}

fn unusable(flag: &str, path: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot use {flag} {}: {cause}", path.display())
}

impl Files {
    fn read(&self) -> Result<Pem, String> {
        let read = |flag, path| renewable::read(path).map_err(|error| unusable(flag, path, error));
        Ok(Pem { chain: read("--tls-cert", &self.chain)?, key: read("--tls-key", &self.key)? })
    }

    fn identity(&self, pem: Pem) -> Result<Identity, String> {
        let chain =
            tls::certificates(&pem.chain).map_err(|cause| unusable("--tls-cert", &self.chain, cause))?;
        let certificate = chain[0].clone();
        // The parser's own message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(&pem.key)
            .map_err(|_| unusable("--tls-key", &self.key, "it holds no unencrypted PEM private key"))?;
        let mut settings = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => {
                    unusable("--tls-key", &self.key, "it is not the key of --tls-cert")
                }
                other => format!("cannot use --tls-cert with --tls-key: {other}"),
            })?;
        settings.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Identity { pem, certificate, acceptor: Arc::new(settings).into() })
    }
}

impl Tls {
    pub(crate) fn load(config: &Config) -> Result<Self, StartError> {
        let authorities = Renewable::open(config.tls_ca.as_deref(), None, tls::certificates)
            .map_err(|cause| StartError::Config(format!("cannot use --tls-ca {cause}")))?;
        let trust = Trust::new(authorities);
        let Some((chain, key)) = config.tls.clone() else { return Ok(Self { own: None, trust }) };
        let files = Files { chain, key };
        let identity = files.read().and_then(|pem| files.identity(pem)).map_err(StartError::Config)?;
        Ok(Self { own: Some((files, watch::Sender::new(identity))), trust })
    }

    /// Serves new connections with whatever good pair the files hold. Open ones are not touched.
    ///
    /// A change counts once two looks in a row have found the same. A chain that is half written can be
    /// valid PEM, and two files are never replaced at the same instant.
    pub(crate) async fn follow_renewals(self: Arc<Self>) {
        let Some((files, identity)) = &self.own else { return };
        if !renewable::can_read_again(&files.chain) || !renewable::can_read_again(&files.key) {
            return;
        }
        let mut before = None;
        let mut warned: Option<Instant> = None;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let to_read = files.clone();
            let Ok(found) = tokio::task::spawn_blocking(move || to_read.read()).await else { return };
            if before.as_ref() != Some(&found) {
                (before, warned) = (Some(found), None);
                continue;
            }
            let is_in_use = found.as_ref().is_ok_and(|pem| *pem == identity.borrow().pem);
            if is_in_use || warned.is_some_and(|at| at.elapsed() < WARN_EVERY) {
                continue;
            }
            match found.and_then(|pem| files.identity(pem)) {
                Ok(renewed) => {
                    identity.send_replace(renewed);
                    tracing::info!("now serving the renewed certificate in {}", files.chain.display());
                }
                Err(cause) => {
                    warned = Some(Instant::now());
                    tracing::error!("{cause}; still serving the certificate from before");
                }
            }
        }
    }

    pub(super) fn acceptor(&self) -> Option<TlsAcceptor> {
        self.own.as_ref().map(|(_, identity)| identity.borrow().acceptor.clone())
    }

    /// Shakes hands with another replica. Replicas often share one certificate, so a server trusts its own.
    pub(super) async fn secure(&self, host: &str, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let own = self.own.as_ref().map(|(_, identity)| identity.borrow().certificate.clone());
        let connector = self.trust.connector(own).await?;
        let secured = tokio::time::timeout(HANDSHAKE_TIMEOUT, connector.secure(host, socket)).await?;
        secured.inspect_err(|_| self.trust.doubt())
    }
}
