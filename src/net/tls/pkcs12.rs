//! PKCS#12 stores (RFC 7292), as far as their certificates and private keys.

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use yasna::{ASN1Result, BERReader, Tag};

use super::material::{Contents, KeyEntry, Wanted};
use super::pbe::{self, Algorithm, Budget, KdfParams, damaged};
use super::x509::Certificate;
use crate::error::{Error, Result};

const DATA: &str = "1.2.840.113549.1.7.1";
const ENCRYPTED_DATA: &str = "1.2.840.113549.1.7.6";
const KEY_BAG: &str = "1.2.840.113549.1.12.10.1.1";
const ENCRYPTED_KEY_BAG: &str = "1.2.840.113549.1.12.10.1.2";
const CERTIFICATE_BAG: &str = "1.2.840.113549.1.12.10.1.3";
/// Marks a key, and the certificate that it belongs to.
const LOCAL_KEY_ID: &str = "1.2.840.113549.1.9.21";
/// Java's mark on a certificate that is stored as trusted, and not as part of a chain.
const TRUSTED: &str = "2.16.840.1.113894.746875.1.1";

/// Whether the bytes open with a sequence whose first field is the version, 3.
pub(super) fn is_store(bytes: &[u8]) -> bool {
    let [0x30, length, rest @ ..] = bytes else { return false };
    let length_bytes = usize::from(length.saturating_sub(0x80));
    rest.get(length_bytes..).is_some_and(|fields| fields.starts_with(&[2, 1, 3]))
}

pub(super) fn read(
    bytes: &[u8],
    password: &str,
    wanted: Wanted<'_>,
    budget: &mut Budget,
) -> Result<Contents> {
    let mut contents = Contents::default();
    let (mut keys, mut leaves) = (Vec::new(), Vec::new());
    for part in TypedValue::list(&checked_payload(bytes, password, budget)?)? {
        for bag in TypedValue::list(&part.payload(password, budget)?)? {
            let id = bag.attribute(LOCAL_KEY_ID).cloned();
            match (&*bag.kind, wanted) {
                (CERTIFICATE_BAG, _) => {
                    let wrapper =
                        yasna::parse_ber(&bag.value, TypedValue::read).map_err(damaged)?;
                    let certificate = CertificateDer::from(wrapper.octets()?);
                    if id.is_some() {
                        leaves.push((id, certificate.clone()));
                        contents.certificates.insert(0, certificate);
                    } else if bag.attribute(TRUSTED).is_some() {
                        contents.other_certificates.push(certificate);
                    } else {
                        contents.certificates.push(certificate);
                    }
                }
                (KEY_BAG, Wanted::Keys { .. }) => keys.push((id, bag.value)),
                (ENCRYPTED_KEY_BAG, Wanted::Keys { password: own }) => {
                    keys.push((id, pbe::decrypt_stored_key(&bag.value, own, password, budget)?));
                }
                _ => {}
            }
        }
    }

    let has_several_keys = keys.len() > 1;
    for (id, key) in keys {
        let key = PrivateKeyDer::Pkcs8(key.into());
        match leaves.iter().find(|(leaf_id, _)| has_several_keys && *leaf_id == id) {
            Some((_, leaf)) => {
                let chain = chain_from(leaf, &contents);
                contents.entries.push(KeyEntry { key, chain });
            }
            None => contents.keys.push(key),
        }
    }
    Ok(contents)
}

/// A store keeps the certificates of all its keys in one heap, so they are sorted out by name.
fn chain_from(leaf: &CertificateDer<'static>, store: &Contents) -> Vec<CertificateDer<'static>> {
    let all = store.certificates.iter().chain(&store.other_certificates).filter(|it| *it != leaf);
    let mut unused =
        Vec::from_iter(all.filter_map(|der| Some((der, Certificate::parse(der).ok()?))));
    let (mut chain, mut last) = (vec![leaf.clone()], Certificate::parse(leaf).ok());
    while let Some(below) = last.filter(|it| !it.is_self_issued())
        && let Some(at) = unused.iter().position(|(_, it)| it.subject() == below.issuer())
    {
        let (der, issuer) = unused.remove(at);
        chain.push(der.clone());
        last = Some(issuer);
    }
    chain
}

/// The store's list of parts, once its MAC, if it has one, has shown the password to be right.
fn checked_payload(bytes: &[u8], password: &str, budget: &mut Budget) -> Result<Vec<u8>> {
    let read_mac = |reader: BERReader<'_, '_>| {
        reader.read_sequence(|fields| {
            let (hash, mac) = (fields.next())
                .read_sequence(|f| Ok((Algorithm::read(f.next())?, f.next().read_bytes()?)))?;
            let salt = fields.next().read_bytes()?;
            let iterations = fields.read_optional(|field| field.read_u32())?.unwrap_or(1);
            Ok((hash, mac, KdfParams { salt, iterations }))
        })
    };
    let (content, mac) = yasna::parse_ber(bytes, |reader| {
        reader.read_sequence(|fields| {
            let _version = fields.next().read_u8()?;
            Ok((TypedValue::read(fields.next())?, fields.read_optional(read_mac)?))
        })
    })
    .map_err(damaged)?;
    let payload = content.octets()?;
    if let Some((hash, mac, kdf)) = mac {
        hash.check_mac(kdf, &payload, &mac, password, budget)?;
    }
    Ok(payload)
}

/// The shape that parts, bags and certificates share: a type, a value, and perhaps attributes.
struct TypedValue {
    kind: String,
    value: Vec<u8>,
    attributes: Vec<(String, Vec<u8>)>,
}

impl TypedValue {
    fn read(reader: BERReader<'_, '_>) -> ASN1Result<Self> {
        let attribute = |reader: BERReader<'_, '_>| {
            reader.read_sequence(|fields| {
                let name = fields.next().read_oid()?.to_string();
                fields.next().read_der().map(|values| (name, values))
            })
        };
        reader.read_sequence(|fields| {
            let kind = fields.next().read_oid()?.to_string();
            let value = fields.next().read_tagged(Tag::context(0), |value| value.read_der())?;
            let attributes = fields.read_optional(|set| set.collect_set_of(attribute))?;
            Ok(Self { kind, value, attributes: attributes.unwrap_or_default() })
        })
    }

    fn list(bytes: &[u8]) -> Result<Vec<Self>> {
        yasna::parse_ber(bytes, |reader| reader.collect_sequence_of(Self::read)).map_err(damaged)
    }

    fn attribute(&self, wanted: &str) -> Option<&Vec<u8>> {
        self.attributes.iter().find(|(name, _)| name == wanted).map(|(_, values)| values)
    }

    fn octets(&self) -> Result<Vec<u8>> {
        yasna::parse_ber(&self.value, |reader| reader.read_bytes()).map_err(damaged)
    }

    /// A part's list of bags.
    fn payload(&self, password: &str, budget: &mut Budget) -> Result<Vec<u8>> {
        match &*self.kind {
            DATA => return self.octets(),
            ENCRYPTED_DATA => {}
            _ => {
                return Err(Error::config("it is not protected by a password, but by another key"));
            }
        }
        let (algorithm, data) = yasna::parse_ber(&self.value, |reader| {
            reader.read_sequence(|fields| {
                let _version = fields.next().read_u8()?;
                fields.next().read_sequence(|fields| {
                    let _kind = fields.next().read_oid()?;
                    let algorithm = Algorithm::read(fields.next())?;
                    let data =
                        fields.next().read_tagged_implicit(Tag::context(0), |d| d.read_bytes());
                    Ok((algorithm, data?))
                })
            })
        })
        .map_err(damaged)?;
        algorithm.decrypt(&data, password, budget)
    }
}
