//! Checking a signature with the crypto provider's algorithms.

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::SignatureVerificationAlgorithm;
use x509_cert::der::asn1::{AnyRef, BitString};
use x509_cert::der::{Decode, Encode, Reader, SliceReader};
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};

use super::algorithms::{Lacking, lacking_key};
use super::{Fault, pss};

/// The part of a certificate or a revocation list that its issuer signed, with the signature.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Signed {
    /// As it arrived. Encoding the parsed fields again could give other bytes.
    message: Vec<u8>,
    algorithm: AlgorithmIdentifierOwned,
    signature: Vec<u8>,
}

impl Signed {
    pub(super) fn new(
        whole: &[u8],
        algorithm: &AlgorithmIdentifierOwned,
        signature: &BitString,
    ) -> Result<Self, Fault> {
        Ok(Self {
            message: SliceReader::new(AnyRef::from_der(whole)?.value())?.tlv_bytes()?.to_vec(),
            algorithm: algorithm.clone(),
            signature: signature.as_bytes().ok_or(Fault::Unreadable)?.to_vec(),
        })
    }

    pub(super) fn is_pss(&self) -> bool {
        self.algorithm.oid == pss::OID
    }

    pub(super) fn verify(
        &self,
        key: &SubjectPublicKeyInfoOwned,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Fault> {
        if self.is_pss() {
            return pss::verify(key, &self.algorithm, &self.message, &self.signature);
        }
        if let Some(lacking) = lacking_key(key, algorithms).or_else(|| self.lacking(algorithms)) {
            return Err(Fault::Lacking(lacking));
        }
        let fitting =
            algorithms.all.iter().filter(|it| is(&self.algorithm, &it.signature_alg_id()));
        verify_with_any(fitting.copied(), key, &self.message, &self.signature)
    }

    pub(super) fn lacking(&self, algorithms: &WebPkiSupportedAlgorithms) -> Option<Lacking> {
        let is_known = algorithms.all.iter().any(|it| is(&self.algorithm, &it.signature_alg_id()));
        (!is_known && !self.is_pss()).then(|| Lacking::named_by(self.algorithm.oid))
    }
}

/// With whichever of `algorithms` is for that kind of key.
pub(in crate::net::tls) fn verify_with_any(
    algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    key: &SubjectPublicKeyInfoOwned,
    message: &[u8],
    signature: &[u8],
) -> Result<(), Fault> {
    let key_bytes = key.subject_public_key.as_bytes().ok_or(Fault::Unreadable)?;
    let mut fitting = algorithms.filter(|it| is(&key.algorithm, &it.public_key_alg_id()));
    let is_right = fitting.any(|it| it.verify_signature(key_bytes, message, signature).is_ok());
    if is_right { Ok(()) } else { Err(Fault::BadSignature) }
}

/// rustls names an algorithm by the contents of its identifier.
pub(super) fn is(algorithm: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    algorithm
        .to_der()
        .is_ok_and(|der| AnyRef::from_der(&der).is_ok_and(|it| it.value() == contents))
}
