//! TLS with the levels of checking that `sslmode` names.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::der::Decode;
use x509_cert::{Certificate, Version};

use super::settings::{Check, TlsSettings};

pub(super) fn connector(settings: &TlsSettings) -> Result<MakeRustlsConnect, String> {
    let trusted = match &settings.roots {
        _ if settings.check < Check::Issuer => Vec::new(),
        Some(path) => certificates("sslrootcert", path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    let now = UnixTime::now();
    let (good, stale): (Vec<_>, Vec<_>) = trusted
        .iter()
        .cloned()
        .partition(|root| matches!(check_dates(root, now), Ok(()) | Err(CertificateError::BadEncoding)));
    roots.add_parsable_certificates(good);
    let mut stale_roots = RootCertStore::empty();
    stale_roots.add_parsable_certificates(stale);
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { check: settings.check, trusted, roots, stale_roots, algorithms };
    let versions =
        [(2, &TLS12), (3, &TLS13)].into_iter().filter(|(minor, _)| settings.versions.contains(minor));
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(&versions.map(|(_, version)| version).collect::<Vec<_>>())
        .map_err(|_| "ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3")?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let identity = settings.identity.as_ref().map(|(certificate, key)| identity(certificate, key, &provider));
    let mut config = match identity {
        None => builder.with_no_client_auth(),
        Some(Err(cause)) if settings.is_default_identity => {
            tracing::warn!(%cause, "the default client certificate is not sent to the database");
            builder.with_no_client_auth()
        }
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity?))),
    };
    config.enable_sni = settings.sni;
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

fn identity(certificate: &Path, key: &Path, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
    let bad_key = |error: &dyn std::fmt::Display| format!("sslkey {}: {error}", key.display());
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| bad_key(&error))?;
    let key = provider.key_provider.load_private_key(key).map_err(|error| bad_key(&error))?;
    let identity = CertifiedKey::new(certificates("sslcert", certificate)?, key);
    match identity.keys_match() {
        Err(error @ rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
            Err(bad_key(&error))
        }
        // Any other error is about a form that rustls cannot parse, such as version 1, and the database can.
        _ => Ok(identity),
    }
}

fn certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(format!("{parameter} {} holds no PEM certificate", path.display()))
        }
        Ok(found) => Ok(found),
        Err(error) => Err(format!("{parameter} {}: {error}", path.display())),
    }
}

/// rustls does not look at the dates of a certificate that is trusted as it is, and libpq does.
fn check_dates(certificate: &CertificateDer, now: UnixTime) -> Result<(), CertificateError> {
    let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let validity = parsed.tbs_certificate.validity;
    let [not_before, not_after] = [validity.not_before, validity.not_after]
        .map(|time| UnixTime::since_unix_epoch(time.to_unix_duration()));
    if now > not_after {
        Err(CertificateError::ExpiredContext { time: now, not_after })
    } else if now < not_before {
        Err(CertificateError::NotValidYetContext { time: now, not_before })
    } else {
        Ok(())
    }
}

/// Refuses a certificate of version 1 in words. The commands in PostgreSQL's manual make one.
fn check_version(certificate: &CertificateDer) -> Result<(), rustls::Error> {
    if Certificate::from_der(certificate).is_ok_and(|parsed| parsed.tbs_certificate.version == Version::V1) {
        return Err(rustls::Error::General(
            "the database's certificate is of X.509 version 1, which cannot be checked. Sign it again with a \
             subjectAltName: give `openssl x509 -req` an -extfile that has the line subjectAltName=DNS:HOST"
                .into(),
        ));
    }
    Ok(())
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    /// Those that are out of date, to say so.
    stale_roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// With nothing to check, the certificate is not even parsed: old forms of it are common on
    /// databases, and would be refused.
    fn signature(
        &self,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.check == Check::Nothing { Ok(HandshakeSignatureValid::assertion()) } else { verify() }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.check >= Check::Key {
            check_version(end_entity)?;
        }
        if self.check >= Check::Issuer {
            let parsed = ParsedCertificate::try_from(end_entity)?;
            let signed_by = |roots| {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    roots,
                    intermediates,
                    now,
                    self.algorithms.all,
                )
            };
            // A self-signed certificate is trusted by naming it as the root.
            if self.trusted.contains(end_entity) {
                check_dates(end_entity, now)?;
            } else if let Err(error) = signed_by(&self.roots) {
                let stale = "the root certificate has expired, or is not valid yet: renew it";
                return Err(
                    signed_by(&self.stale_roots).map_or(error, |()| rustls::Error::General(stale.into()))
                );
            }
            if self.check == Check::Host {
                verify_server_name(&parsed, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.signature(|| verify_tls12_signature(message, certificate, signed, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.signature(|| verify_tls13_signature(message, certificate, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
