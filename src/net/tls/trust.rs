//! Whom the client trusts, and the check of a broker's certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::Tls;
use super::errors::webpki_cause;
use super::material::Wanted;
use crate::error::{Error, Result};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts anything.
    chains: Option<Arc<WebPkiServerVerifier>>,
    /// A broker may show one of these itself, as Java allows: self-signed ones are used that way.
    pinned: Vec<CertificateDer<'static>>,
    skips_host_name: bool,
    schemes: Vec<SignatureScheme>,
}

impl Verifier {
    pub(super) fn new(settings: &Tls, provider: &Arc<CryptoProvider>) -> Result<Self> {
        let mut verifier = Self {
            chains: None,
            pinned: Vec::new(),
            skips_host_name: settings.skips_host_name,
            schemes: provider.signature_verification_algorithms.supported_schemes(),
        };
        if settings.skips_verification {
            if !settings.revocations.is_empty() {
                return Err(Error::config("revocation lists are set, but verification is off"));
            }
            return Ok(verifier);
        }

        let mut roots = RootCertStore::empty();
        for material in &settings.trusted {
            let contents = material.open(Wanted::Certificates)?;
            let certificates = [contents.certificates, contents.other_certificates].concat();
            let (usable, _) = roots.add_parsable_certificates(certificates.iter().cloned());
            if usable == 0 {
                return Err(Error::config(format!("{material} holds no certificate to trust")));
            }
            verifier.pinned.extend(certificates);
        }
        if settings.trusts_system || settings.trusted.is_empty() {
            add_system_roots(&mut roots)?;
        }

        let mut chains =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                .only_check_end_entity_revocation()
                .enforce_revocation_expiration();
        for material in &settings.revocations {
            let lists = material.open(Wanted::Revocations)?.revocations;
            if lists.is_empty() {
                return Err(Error::config(format!("{material} holds no revocation list")));
            }
            chains = chains.with_crls(lists);
            // A pinned certificate skips the chain check, and so would skip the revocation check
            // too.
            verifier.pinned.clear();
        }
        let chains = chains.build().map_err(|cause| {
            Error::config("the trusted certificates or revocation lists are unusable")
                .caused_by(cause)
        })?;
        Ok(Self { chains: Some(chains), ..verifier })
    }
}

fn add_system_roots(roots: &mut RootCertStore) -> Result<()> {
    let (usable, _) =
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if usable > 0 {
        return Ok(());
    }
    // If the environment names a trust store, do not fall back to the built-in roots.
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if let Some(name) = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().find(is_set) {
        return Err(Error::config(format!("{name} leads to no certificate to trust")));
    }
    roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    Ok(())
}

impl ServerCertVerifier for Verifier {
    /// webpki checks the dates, then the chain, then the name. So a fault in a later step, which is
    /// all that is ever forgiven here, means that the earlier ones passed.
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use rustls::Error::InvalidCertificate;
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };

        let outcome = match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(InvalidCertificate(fault))
                if self.pinned.contains(certificate) && lacks_only_an_issuer(&fault) =>
            {
                verify_server_name(&certificate.try_into()?, name)
            }
            outcome => outcome.map(drop),
        };
        match outcome {
            Err(InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if self.skips_host_name => {}
            outcome => outcome?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match &self.chains {
            Some(chains) => chains.verify_tls12_signature(message, certificate, signature),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match &self.chains {
            Some(chains) => chains.verify_tls13_signature(message, certificate, signature),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}

fn lacks_only_an_issuer(fault: &CertificateError) -> bool {
    *fault == CertificateError::UnknownIssuer
        || webpki_cause(fault) == Some(&webpki::Error::CaUsedAsEndEntity)
}
