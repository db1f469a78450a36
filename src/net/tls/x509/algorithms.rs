//! Naming an algorithm that the crypto provider lacks.

use std::fmt;
use std::ops::RangeInclusive;

use rustls::crypto::WebPkiSupportedAlgorithms;
use x509_cert::der::Decode;
use x509_cert::der::asn1::{ObjectIdentifier, UintRef};
use x509_cert::der::oid::db::rfc5912::{ID_EC_PUBLIC_KEY, RSA_ENCRYPTION};
use x509_cert::spki::SubjectPublicKeyInfoOwned;

use super::{Certificate, pss, signature};

/// The sizes that every provider takes.
const RSA_BITS: RangeInclusive<usize> = 2048..=8192;

const NAMES: &[(&str, &str, Remedy)] = &[
    ("1.3.132.0.35", "the curve P-521", Remedy::AwsLc),
    ("1.2.840.10045.4.3.4", "ECDSA with SHA-512", Remedy::AwsLc),
    ("1.2.840.113549.1.1.10", "a key that is only for RSA-PSS", Remedy::None),
    ("1.3.101.113", "Ed448", Remedy::None),
    ("1.3.132.0.10", "the curve secp256k1", Remedy::None),
    ("1.3.132.0.33", "the curve P-224", Remedy::None),
    ("1.3.36.3.3.2.8.1.1.7", "the curve brainpoolP256r1", Remedy::None),
    ("1.3.36.3.3.2.8.1.1.11", "the curve brainpoolP384r1", Remedy::None),
    ("1.3.36.3.3.2.8.1.1.13", "the curve brainpoolP512r1", Remedy::None),
    ("1.2.840.10040.4.1", "DSA", Remedy::None),
    ("2.16.840.1.101.3.4.3.2", "DSA with SHA-256", Remedy::None),
    ("1.2.840.113549.1.1.14", "RSA with SHA-224", Remedy::None),
    ("1.2.840.10045.4.3.1", "ECDSA with SHA-224", Remedy::None),
    ("1.2.840.113549.1.1.4", "RSA with MD5", Remedy::TooWeak),
    ("1.2.840.113549.1.1.5", "RSA with SHA-1", Remedy::TooWeak),
    ("1.2.840.10045.4.1", "ECDSA with SHA-1", Remedy::TooWeak),
    ("1.2.840.10040.4.3", "DSA with SHA-1", Remedy::TooWeak),
    ("1.3.14.3.2.26", "SHA-1", Remedy::TooWeak),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Remedy {
    AwsLc,
    None,
    TooWeak,
}

/// It is displayed as the algorithm's name, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::net::tls) struct Lacking {
    name: String,
    remedy: Remedy,
}

impl Lacking {
    pub(super) fn named_by(oid: ObjectIdentifier) -> Self {
        let oid = oid.to_string();
        match NAMES.iter().find(|(known, ..)| *known == oid) {
            Some(&(_, name, remedy)) => Self { name: name.to_owned(), remedy },
            None => Self { name: format!("the algorithm {oid}"), remedy: Remedy::None },
        }
    }
}

impl fmt::Display for Lacking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REISSUE: &str =
            "issue it again with RSA of 2048 bits, P-256, P-384 or Ed25519, and with SHA-256";
        let name = &self.name;
        match self.remedy {
            Remedy::AwsLc => write!(
                f,
                "{name}, which this build lacks; milena's `aws-lc-rs` feature has it, and compiles C"
            ),
            Remedy::None => write!(f, "{name}, which no feature of milena has; {REISSUE}"),
            Remedy::TooWeak => write!(f, "{name}, which is too weak; {REISSUE}"),
        }
    }
}

pub(in crate::net::tls) fn lacking_key(
    key: &SubjectPublicKeyInfoOwned,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Option<Lacking> {
    if algorithms.all.iter().any(|it| signature::is(&key.algorithm, &it.public_key_alg_id())) {
        return RsaKey::of(key)?.lacking();
    }
    let parameters = key.algorithm.parameters.as_ref();
    let curve = parameters.filter(|_| key.algorithm.oid == ID_EC_PUBLIC_KEY);
    Some(Lacking::named_by(curve.and_then(|c| c.decode_as().ok()).unwrap_or(key.algorithm.oid)))
}

/// A root's signature on itself is never checked.
pub(in crate::net::tls) fn lacking_in_chain<'a>(
    mut chain: impl Iterator<Item = &'a Certificate>,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Option<Lacking> {
    chain.find_map(|certificate| {
        let signature = certificate.signed().lacking(algorithms);
        lacking_key(certificate.key(), algorithms)
            .or(signature.filter(|_| !certificate.is_self_issued()))
    })
}

pub(in crate::net::tls) struct RsaKey {
    /// Big-endian, with no zeros in front.
    pub(super) modulus: Vec<u8>,
    pub(super) exponent: u64,
}

impl RsaKey {
    pub(super) fn of(key: &SubjectPublicKeyInfoOwned) -> Option<Self> {
        [RSA_ENCRYPTION, pss::OID].contains(&key.algorithm.oid).then_some(())?;
        Self::parse(key.subject_public_key.as_bytes()?)
    }

    pub(in crate::net::tls) fn parse(der: &[u8]) -> Option<Self> {
        let numbers = Vec::<UintRef<'_>>::from_der(der).ok()?;
        let [modulus, exponent] = numbers[..] else { return None };
        let mut digits = exponent.as_bytes().iter();
        let exponent =
            digits.try_fold(0_u64, |n, &digit| Some(n.checked_mul(256)? + u64::from(digit)))?;
        Some(Self { modulus: modulus.as_bytes().to_vec(), exponent })
    }

    pub(super) fn bits(&self) -> usize {
        self.modulus.len() * 8
            - self.modulus.first().map_or(0, |byte| byte.leading_zeros() as usize)
    }

    pub(in crate::net::tls) fn is_too_short(&self) -> bool {
        self.bits() < *RSA_BITS.start()
    }

    pub(super) fn lacking(&self) -> Option<Lacking> {
        let bits = self.bits();
        let remedy = if self.is_too_short() { Remedy::TooWeak } else { Remedy::None };
        (!RSA_BITS.contains(&bits)).then(|| Lacking { name: format!("RSA of {bits} bits"), remedy })
    }
}
