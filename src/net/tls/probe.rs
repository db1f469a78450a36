//! Finding out why a broker broke off a handshake.
//!
//! A broker whose key fits no algorithm that is offered gives no reason, and Java's may only close
//! the connection. This second handshake offers algorithms that the client lacks, to be shown the
//! certificate. It never finishes, and nothing is sent over it.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    ActiveKeyExchange, CryptoProvider, SupportedKxGroup, WebPkiSupportedAlgorithms,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, NamedGroup, SignatureScheme};

use super::x509::{self, Certificate, Fault};

/// ECDSA on P-521, Ed448, and the three schemes for a key that is only for RSA-PSS.
const LACKING_SCHEMES: [u16; 5] = [0x0603, 0x0808, 0x0809, 0x080a, 0x080b];

pub(super) fn config(provider: &CryptoProvider) -> Option<ClientConfig> {
    let verifier = KeyReporter(provider.signature_verification_algorithms);
    let mut provider = provider.clone();
    provider.kx_groups.push(&P521);
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions().ok()?.dangerous();
    Some(builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

fn given_up() -> rustls::Error {
    rustls::Error::HandshakeNotComplete
}

/// Refuses every certificate, with the name of its key's algorithm if that is lacking.
#[derive(Debug)]
struct KeyReporter(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for KeyReporter {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let lacking = x509::lacking_key(Certificate::parse(leaf)?.key(), &self.0);
        Err(lacking.map_or_else(given_up, |lacking| Fault::Lacking(lacking).into()))
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(given_up())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(given_up())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        [self.0.supported_schemes(), LACKING_SCHEMES.map(SignatureScheme::from).into()].concat()
    }
}

/// In TLS 1.2 a broker shows an EC key only if the client lists its curve for key exchange.
#[derive(Debug)]
struct P521;

impl SupportedKxGroup for P521 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, rustls::Error> {
        Err(given_up())
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
