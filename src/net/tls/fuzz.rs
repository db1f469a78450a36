//! Fuzz targets for a broker's certificates, and for files of certificates and keys.
//!
//! `seeds/make.sh` writes their seeds.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName,
    SignatureVerificationAlgorithm, UnixTime,
};
use x509_cert::der::{Reader, SliceReader};

use super::material::{self, Material, Wanted};
use super::pbe::Budget;
use super::verifier::Verifier;
use super::x509::{Certificate, RevocationList};
use super::{Tls, errors, provider};
use crate::config::Secret;
use crate::fuzz::Target;

/// A byte of options, and then in DER a broker's certificate, any intermediates and revocation
/// lists, and the CA that is trusted.
pub(crate) const CERTIFICATES: Target = Target { name: "certificates", seeds: chains, run: verify };

/// A byte of options, and a file in any of the formats for certificates and keys.
pub(crate) const KEY_STORES: Target = Target { name: "key-stores", seeds: stores, run: open };

const BY_ADDRESS: u8 = 1;
const STRICT: u8 = 2;
const ANY_HOST: u8 = 4;
/// In 2065, when every seed is valid.
const NOW: Duration = Duration::from_secs(3_000_000_000);

const KEYS: u8 = 1;
const REVOCATIONS: u8 = 2;
/// Without it, the checksum of a JKS store does not stand between a change and the parser.
const STORE_PASSWORD: u8 = 4;
const PASSWORD: &str = "secret";
/// A real file's budget would let one input take seconds.
const ITERATIONS: u32 = 64;

/// Takes any signature, or no changed certificate would get as far as the checks of its chain.
#[derive(Debug)]
struct Credulous(&'static dyn SignatureVerificationAlgorithm);

impl SignatureVerificationAlgorithm for Credulous {
    fn verify_signature(&self, _: &[u8], _: &[u8], _: &[u8]) -> Result<(), InvalidSignature> {
        Ok(())
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0.signature_alg_id()
    }
}

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = provider::choose(&Tls::new()).expect("this CPU has a provider");
    let all = &mut Arc::make_mut(&mut provider).signature_verification_algorithms.all;
    *all = Vec::from_iter(all.iter().map(|&it| &*Box::leak(Box::new(Credulous(it))) as _)).leak();
    provider
});

fn seed(options: u8, file: &[u8]) -> Vec<u8> {
    [&[options], file].concat()
}

fn chains() -> Vec<Vec<u8>> {
    vec![
        seed(STRICT, include_bytes!("seeds/plain.chain")),
        seed(0, include_bytes!("seeds/constrained.chain")),
        seed(BY_ADDRESS, include_bytes!("seeds/constrained.chain")),
        seed(0, include_bytes!("seeds/version-1.chain")),
        seed(ANY_HOST, include_bytes!("seeds/pss.chain")),
    ]
}

fn verify(input: &[u8]) -> bool {
    let [options, bytes @ ..] = input else { return false };
    let Ok(mut reader) = SliceReader::new(bytes) else { return false };
    let values = Vec::from_iter(std::iter::from_fn(|| reader.tlv_bytes().ok()));
    let [leaf, between @ .., ca] = &values[..] else { return false };

    let pem = |label: &str, der: &[u8]| {
        format!("-----BEGIN {label}-----{}-----END {label}-----", BASE64_STANDARD.encode(der))
    };
    let mut settings = Tls::new().ca_pem(pem("CERTIFICATE", ca));
    (settings.is_strict, settings.skips_host_name) =
        (options & STRICT != 0, options & ANY_HOST != 0);
    let mut intermediates = Vec::new();
    for &der in between {
        match RevocationList::parse(der) {
            Ok(_) => settings.revocations.push(Material::Text(Secret::new(pem("X509 CRL", der)))),
            Err(_) => intermediates.push(CertificateDer::from(der)),
        }
    }
    let Ok(verifier) = Verifier::new(&settings, &PROVIDER) else { return false };

    let host = if options & BY_ADDRESS != 0 { "10.0.0.1" } else { "b.kafka.test" };
    let host = ServerName::try_from(host).expect("both are valid");
    let now = UnixTime::since_unix_epoch(NOW);
    let outcome = verifier.verify_server_cert(&(*leaf).into(), &intermediates, &host, &[], now);
    // The explanation quotes the certificates.
    outcome.map_err(|cause| errors::of_handshake(io::Error::other(cause)).to_string()).is_ok()
}

fn stores() -> Vec<Vec<u8>> {
    vec![
        seed(KEYS | STORE_PASSWORD, include_bytes!("seeds/aes.p12")),
        seed(KEYS | STORE_PASSWORD, include_bytes!("seeds/legacy.p12")),
        seed(KEYS, include_bytes!("seeds/open.p12")),
        seed(KEYS | STORE_PASSWORD, include_bytes!("seeds/store.jks")),
        seed(KEYS, include_bytes!("seeds/store.jks")),
        seed(KEYS, include_bytes!("seeds/md5.p8")),
        seed(KEYS, include_bytes!("seeds/jceks.p8")),
        seed(KEYS, include_bytes!("seeds/sections.txt")),
        seed(REVOCATIONS, include_bytes!("seeds/sections.txt")),
        seed(0, include_bytes!("seeds/bundle.p7b")),
    ]
}

fn open(input: &[u8]) -> bool {
    let [options, file @ ..] = input else { return false };
    let wanted = match options & (KEYS | REVOCATIONS) {
        0 => Wanted::Certificates,
        REVOCATIONS => Wanted::Revocations,
        _ => Wanted::Keys { password: Some(PASSWORD) },
    };
    let password = (options & STORE_PASSWORD != 0).then_some(PASSWORD);
    let contents = material::read_bytes(file.to_vec(), password, wanted, &mut Budget(ITERATIONS));
    contents.is_ok_and(|it| it.certificates.iter().all(|der| Certificate::parse(der).is_ok()))
}
