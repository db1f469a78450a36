//! RSA-PSS signatures on certificates (RFC 8017, section 8.1.2).
//!
//! The crypto providers take only a salt as long as the hash, and OpenSSL 3.0 signs with the
//! longest that fits. Nothing here is secret, so nothing needs to run in constant time.

use crypto_bigint::BoxedUint;
use crypto_bigint::modular::{BoxedMontyForm, BoxedMontyParams};
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::der::Encode;
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::oid::db::rfc5912 as oid;
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};
use yasna::{ASN1Result, BERReader, Tag};

use super::Fault;
use super::algorithms::{Lacking, RsaKey};

pub(super) const OID: ObjectIdentifier = oid::ID_RSASSA_PSS;

pub(super) fn verify(
    key: &SubjectPublicKeyInfoOwned,
    algorithm: &AlgorithmIdentifierOwned,
    message: &[u8],
    signature: &[u8],
) -> Result<(), Fault> {
    let Parameters { hash, salt_size } = Parameters::of(algorithm)?;
    // A key may be bound to one hash, and to a least size of salt.
    if key.algorithm.oid == OID && key.algorithm.parameters.is_some() {
        let bound = Parameters::of(&key.algorithm)?;
        if bound.hash != hash || bound.salt_size > salt_size {
            return Err(Fault::BadSignature);
        }
    }
    let key = RsaKey::of(key).ok_or(Fault::BadSignature)?;
    if let Some(lacking) = key.lacking() {
        return Err(Fault::Lacking(lacking));
    }
    let is_encoding_of = match hash {
        oid::ID_SHA_256 => is_encoding_of::<Sha256>,
        oid::ID_SHA_384 => is_encoding_of::<Sha384>,
        oid::ID_SHA_512 => is_encoding_of::<Sha512>,
        other => return Err(Fault::Lacking(Lacking::named_by(other))),
    };
    let encoded = undo_signing(&key, signature).ok_or(Fault::BadSignature)?;
    let is_right = is_encoding_of(&encoded, key.bits() - 1, message, salt_size);
    if is_right { Ok(()) } else { Err(Fault::BadSignature) }
}

struct Parameters {
    hash: ObjectIdentifier,
    salt_size: usize,
}

impl Parameters {
    fn of(algorithm: &AlgorithmIdentifierOwned) -> Result<Self, Fault> {
        fn hash(reader: BERReader<'_, '_>) -> ASN1Result<String> {
            reader.read_sequence(|fields| {
                let name = fields.next().read_oid()?.to_string();
                fields.read_optional(|field| field.read_null()).map(|_| name)
            })
        }
        fn mask(reader: BERReader<'_, '_>) -> ASN1Result<(String, String)> {
            reader.read_sequence(|f| Ok((f.next().read_oid()?.to_string(), hash(f.next())?)))
        }
        let der = algorithm.parameters.as_ref().ok_or(Fault::Unreadable)?.to_der()?;
        let fields = yasna::parse_der(&der, |reader| {
            reader.read_sequence(|fields| {
                Ok((
                    fields.read_optional(|f| f.read_tagged(Tag::context(0), hash))?,
                    fields.read_optional(|f| f.read_tagged(Tag::context(1), mask))?,
                    fields.read_optional(|f| f.read_tagged(Tag::context(2), |n| n.read_u16()))?,
                ))
            })
        });
        match fields.map_err(|_| Fault::Unreadable)? {
            (None, ..) => Err(Fault::Lacking(Lacking::named_by(oid::ID_SHA_1))),
            (Some(hash), Some((mask, mask_hash)), salt_size)
                if mask == oid::ID_MGF_1.to_string() && mask_hash == hash =>
            {
                let hash = hash.parse().map_err(|_| Fault::Unreadable)?;
                Ok(Self { hash, salt_size: salt_size.unwrap_or(20).into() })
            }
            _ => Err(Fault::Unreadable),
        }
    }
}

/// Raises the signature to the public exponent. The result is as long as the modulus.
fn undo_signing(key: &RsaKey, signature: &[u8]) -> Option<Vec<u8>> {
    let size = key.modulus.len();
    let number = |bytes: &[u8]| BoxedUint::from_be_slice(bytes, size as u32 * 8).ok();
    let (modulus, base) = (number(&key.modulus)?, number(signature)?);
    if signature.len() != size || base >= modulus || key.exponent < 3 {
        return None;
    }
    let params = BoxedMontyParams::new_vartime(modulus.to_odd().into_option()?);
    let power = BoxedMontyForm::new(base, &params).pow(&key.exponent.into()).retrieve();
    let bytes = power.to_be_bytes();
    Some(bytes[bytes.len() - size..].to_vec())
}

/// Whether `encoded`, a number of `bits` bits, is the PSS encoding of `message`.
fn is_encoding_of<H: Digest>(
    encoded: &[u8],
    bits: usize,
    message: &[u8],
    salt_size: usize,
) -> bool {
    let (unused, encoded) = encoded.split_at(encoded.len() - bits.div_ceil(8));
    let [body @ .., 0xbc] = encoded else { return false };
    let (masked, hash) = body.split_at(body.len() - <H as Digest>::output_size());
    let used_of_first_byte = 0xff >> (encoded.len() * 8 - bits);
    if unused.iter().any(|&byte| byte != 0) || masked[0] & !used_of_first_byte != 0 {
        return false;
    }
    let mask = (0_u32..)
        .flat_map(|n| H::new().chain_update(hash).chain_update(n.to_be_bytes()).finalize());
    let mut block = Vec::from_iter(masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask));
    block[0] &= used_of_first_byte;

    let Some(salt_start) = block.len().checked_sub(salt_size) else { return false };
    let ([zeros @ .., 1], salt) = block.split_at(salt_start) else { return false };
    let expected = H::digest([&[0; 8], &H::digest(message)[..], salt].concat());
    zeros.iter().all(|&byte| byte == 0) && expected[..] == *hash
}
