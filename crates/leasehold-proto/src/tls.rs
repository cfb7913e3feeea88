//! The calling side of TLS, for clients, workers and standbys alike.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::renewable::Renewable;

/// The system's authorities are hundreds of files, so failures have them read again only this often.
const SYSTEM_REREAD: Duration = Duration::from_secs(2);

/// Certificates, as a PEM file has them.
pub type Certificates = Vec<CertificateDer<'static>>;

/// The cryptography of both sides.
pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The certificates in a PEM text. There is at least one.
pub fn certificates(pem: &[u8]) -> Result<Certificates, String> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err("it holds no PEM certificate".into()),
        Ok(found) => Ok(found),
        Err(error) => Err(format!("it is not PEM: {error}")),
    }
}

/// Whom a caller trusts: the authorities in a file, which is read for every connection, or else the
/// system's, which are read again after a handshake has failed.
#[derive(Debug)]
pub struct Trust {
    named: Option<Renewable<Certificates>>,
    cache: Mutex<Cache>,
}

#[derive(Debug, Default)]
struct Cache {
    /// The system's authorities, and when they were read.
    system: Option<(Instant, Certificates)>,
    /// The last connector, and whom it trusts.
    made: Option<(Certificates, Connector)>,
}

impl Trust {
    /// Trusts these authorities, or else the system's. Those are not read yet.
    pub fn new(named: Option<Renewable<Certificates>>) -> Self {
        Self { named, cache: Mutex::default() }
    }

    /// Fails if nobody is trusted.
    pub fn check(&self) -> Result<(), String> {
        self.connector_for(self.named.as_ref().map(Renewable::last), None).map(drop)
    }

    /// A connector for those who are trusted now. A server trusts its `own` certificate too.
    pub async fn connector(&self, own: Option<CertificateDer<'static>>) -> io::Result<Connector> {
        let named = match &self.named {
            Some(named) => Some(named.current().await),
            None => None,
        };
        self.connector_for(named, own).map_err(io::Error::other)
    }

    /// Notes that a handshake has failed.
    pub fn doubt(&self) {
        self.cache().system.take_if(|(read, _)| read.elapsed() > SYSTEM_REREAD);
    }

    fn connector_for(
        &self,
        named: Option<Certificates>,
        own: Option<CertificateDer<'static>>,
    ) -> Result<Connector, String> {
        let mut cache = self.cache();
        let read_system = || (Instant::now(), rustls_native_certs::load_native_certs().certs);
        let mut trusted = named.unwrap_or_else(|| cache.system.get_or_insert_with(read_system).1.clone());
        trusted.extend(own);
        if let Some((_, connector)) = cache.made.as_ref().filter(|(before, _)| *before == trusted) {
            return Ok(connector.clone());
        }
        let connector = Connector::new(trusted.clone()).inspect_err(|_| cache.system = None)?;
        cache.made = Some((trusted, connector.clone()));
        Ok(connector)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Starts TLS on connections to servers.
#[derive(Clone, Debug)]
pub struct Connector(Arc<ClientConfig>);

impl Connector {
    /// Trusts these authorities. A server's own certificate may be among them.
    fn new(trusted: Certificates) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let chains = (WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()).build())
            .map_err(|_| "no certificate authority is trusted: name a valid one with --tls-ca")?;
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { chains, trusted }))
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self(Arc::new(config)))
    }

    /// Shakes hands with `host`. An error names its remedy.
    pub async fn secure(&self, host: &str, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(self.0.clone()).connect(name, socket).await.map_err(explain)
    }
}

fn explain(error: io::Error) -> io::Error {
    use CertificateError::{BadSignature, Other, UnknownIssuer};
    io::Error::other(match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidCertificate(UnknownIssuer | BadSignature | Other(_))) => {
            "the server's TLS certificate is not from a trusted authority: name the right one with --tls-ca"
                .into()
        }
        Some(Error::InvalidCertificate(cause)) => format!("the server's TLS certificate is refused: {cause}"),
        Some(Error::InvalidMessage(_)) => {
            "the server does not speak TLS: use http://, or start it with --tls-cert and --tls-key".into()
        }
        _ => format!("the TLS handshake failed: {error}"),
    })
}

/// The usual checks, except that a certificate which is itself trusted needs no issuer. What
/// `openssl req -x509` makes is marked as an authority, and would otherwise be refused of a server.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chains.verify_server_cert(own, intermediates, host, ocsp, now) {
            // Its dates are checked before either of these is found.
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_)))
                if self.trusted.contains(own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, host)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
