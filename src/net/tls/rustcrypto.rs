//! The RustCrypto provider, with the checks and limits that it lacks.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, KeyProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, alg_id,
};
use rustls::sign::SigningKey;
use rustls::{CipherSuite, CipherSuiteCommon, SupportedCipherSuite, Tls13CipherSuite};
use yasna::Tag;

use super::x509::RsaKey;

/// How many records the other providers encrypt under one AES-GCM key before they change it.
const RECORDS_PER_KEY: u64 = 1 << 24;

pub(super) fn provider() -> CryptoProvider {
    // rustls wants its algorithms to be static, so they are made and leaked once.
    static PROVIDER: LazyLock<CryptoProvider> = LazyLock::new(|| {
        tracing::warn!(
            "TLS runs on the RustCrypto provider, which is alpha, because this CPU has no other \
             without C; milena's `ring` and `aws-lc-rs` features are the mature choices"
        );
        let base = rustls_rustcrypto::provider();
        let WebPkiSupportedAlgorithms { all, mapping } = base.signature_verification_algorithms;
        let mapping =
            mapping.iter().map(|&(scheme, algorithms)| (scheme, with_min_rsa_size(algorithms)));
        CryptoProvider {
            cipher_suites: base.cipher_suites.iter().copied().filter_map(vetted).collect(),
            signature_verification_algorithms: WebPkiSupportedAlgorithms {
                all: with_min_rsa_size(all),
                mapping: mapping.collect::<Vec<_>>().leak(),
            },
            key_provider: &Keys,
            ..base
        }
    });
    PROVIDER.clone()
}

fn vetted(suite: SupportedCipherSuite) -> Option<SupportedCipherSuite> {
    match (suite.suite(), suite) {
        // These subtract the tag's size from a record's without a check.
        (
            CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
            | CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
            _,
        ) => None,
        (_, SupportedCipherSuite::Tls13(suite)) => {
            let common =
                CipherSuiteCommon { confidentiality_limit: RECORDS_PER_KEY, ..suite.common };
            Some((&*Box::leak(Box::new(Tls13CipherSuite { common, ..*suite }))).into())
        }
        _ => Some(suite),
    }
}

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

fn with_min_rsa_size(algorithms: &[Algorithm]) -> &'static [Algorithm] {
    let wrap = |&inner: &Algorithm| Box::leak(Box::new(MinRsaKeySize(inner))) as Algorithm;
    algorithms.iter().map(wrap).collect::<Vec<_>>().leak()
}

/// Refuses the short RSA keys that the algorithm inside would accept.
#[derive(Debug)]
struct MinRsaKeySize(Algorithm);

impl SignatureVerificationAlgorithm for MinRsaKeySize {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let is_rsa = self.public_key_alg_id() == alg_id::RSA_ENCRYPTION;
        if is_rsa && RsaKey::parse(public_key).is_none_or(|key| key.is_too_short()) {
            return Err(InvalidSignature);
        }
        self.0.verify_signature(public_key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0.signature_alg_id()
    }
}

/// Also loads `EC PRIVATE KEY`s, by putting them in the PKCS#8 wrapper that the provider wants.
#[derive(Debug)]
struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(
        &self,
        key: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        let wrapped = match &key {
            PrivateKeyDer::Sec1(key) => sec1_to_pkcs8(key.secret_sec1_der()),
            _ => None,
        };
        let key = wrapped.map_or(key, |der| PrivateKeyDer::Pkcs8(der.into()));
        rustls_rustcrypto::sign::any_supported_type(&key)
    }
}

fn sec1_to_pkcs8(key: &[u8]) -> Option<Vec<u8>> {
    let curve = yasna::parse_der(key, |reader| {
        reader.read_sequence(|fields| {
            let _version_and_secret = (fields.next().read_u8()?, fields.next().read_bytes()?);
            let curve = fields.next().read_tagged(Tag::context(0), |field| field.read_oid())?;
            fields.read_optional(|field| field.read_der()).map(|_public_key| curve)
        })
    })
    .ok()?;
    Some(yasna::construct_der(|writer| {
        writer.write_sequence(|fields| {
            fields.next().write_u8(0);
            fields.next().write_sequence(|algorithm| {
                algorithm.next().write_oid(&vec![1, 2, 840, 10045, 2, 1].into());
                algorithm.next().write_oid(&curve);
            });
            fields.next().write_bytes(key);
        });
    }))
}
