//! The client's certificates and their keys, and the choice of one for a broker.

use std::sync::{Arc, Once};

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::UnixTime;
use rustls::sign::CertifiedKey;
use x509_cert::der::Decode;
use x509_cert::name::Name;
use x509_cert::spki::SubjectPublicKeyInfoOwned;

use super::Tls;
use super::material::{KeyEntry, Material, Wanted};
use super::settings::Identity;
use super::x509::{self, Certificate, name_as_text};
use crate::config::Secret;
use crate::error::{Error, Result};

#[derive(Debug)]
pub(super) struct Identities {
    all: Vec<Candidate>,
    warning: Once,
}

#[derive(Debug)]
struct Candidate {
    key: Arc<CertifiedKey>,
    /// `None` if any of it does not parse. The broker is then left to judge.
    chain: Option<Vec<Certificate>>,
}

pub(super) fn load(settings: &Tls, provider: &CryptoProvider) -> Result<Option<Identities>> {
    let password = settings.key_password.as_ref().map(Secret::expose);
    let Some(identity) = &settings.identity else {
        return match password {
            Some(_) => Err(Error::config("a key's password is set, but no client certificate")),
            None => Ok(None),
        };
    };
    // A store may hold keys for other uses beside those that TLS can sign with.
    let (mut all, mut first_error) = (Vec::new(), None);
    for entry in entries(identity, password)? {
        match Candidate::new(entry, identity, provider) {
            Ok(candidate) => all.push(candidate),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    match first_error {
        Some(error) if all.is_empty() => Err(error),
        _ => Ok(Some(Identities { all, warning: Once::new() })),
    }
}

fn key_source(identity: &Identity) -> &Material {
    identity.key.as_ref().unwrap_or(&identity.chain)
}

fn entries(identity: &Identity, password: Option<&str>) -> Result<Vec<KeyEntry>> {
    let (chain, key_source) = (&identity.chain, key_source(identity));
    let mut contents = key_source.open(Wanted::Keys { password })?;
    if identity.key.is_some()
        && identity.chain.path().is_none_or(|it| Some(it) != key_source.path())
    {
        contents.certificates = chain.open(Wanted::Certificates)?.certificates;
        contents.keys.extend(contents.entries.drain(..).map(|entry| entry.key));
    }
    if !contents.entries.is_empty() {
        return Ok(contents.entries);
    }
    if contents.certificates.is_empty() {
        return Err(Error::config(format!("{chain} holds no client certificate")));
    }
    let [key] = <[_; 1]>::try_from(contents.keys).map_err(|keys| {
        Error::config(format!("{key_source} holds {} private keys, and one is needed", keys.len()))
    })?;
    Ok(vec![KeyEntry { key, chain: contents.certificates }])
}

impl Candidate {
    fn new(entry: KeyEntry, identity: &Identity, provider: &CryptoProvider) -> Result<Self> {
        let (chain_source, key_source) = (&identity.chain, key_source(identity));
        let Some(leaf) = entry.chain.first() else {
            return Err(Error::config(format!("{chain_source} holds no client certificate")));
        };
        let leaf = Certificate::parse(leaf).ok();
        let key = provider.key_provider.load_private_key(entry.key).map_err(|_| {
            let algorithms = &provider.signature_verification_algorithms;
            match leaf.as_ref().and_then(|leaf| x509::lacking_key(leaf.key(), algorithms)) {
                Some(lacking) => {
                    Error::config(format!("{key_source}: the client certificate uses {lacking}"))
                }
                None => Error::config(format!(
                    "{key_source}: the private key is damaged or of an unsupported kind"
                ))
                .advise("RSA of 2048 bits or more, P-256, P-384 and Ed25519 work everywhere"),
            }
        })?;
        let own = key.public_key().and_then(|der| SubjectPublicKeyInfoOwned::from_der(&der).ok());
        if own
            .zip(leaf)
            .is_some_and(|(own, leaf)| own.subject_public_key != leaf.key().subject_public_key)
        {
            return Err(Error::config(format!(
                "the private key in {key_source} is not that of the first certificate in {chain_source}"
            )));
        }
        let chain = entry.chain.iter().map(|der| Certificate::parse(der).ok()).collect();
        Ok(Self { key: Arc::new(CertifiedKey::new(entry.chain, key)), chain })
    }

    /// A broker that trusts the client's certificate itself lists that one's subject.
    fn is_among(&self, listed: &[String]) -> bool {
        let Some(chain) = &self.chain else { return true };
        let mut names = chain.iter().flat_map(|it| [it.issuer(), it.subject()]);
        listed.is_empty() || names.any(|name| listed.contains(&name_as_text(name)))
    }

    fn is_out_of_date(&self) -> bool {
        self.chain.iter().flatten().any(|it| it.check_dates(UnixTime::now()).is_err())
    }
}

impl ResolvesClientCert for Identities {
    /// A broker that only requests a certificate serves a client without one, and drops a client
    /// that shows one from a CA that it does not know.
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let as_text = |der: &&[u8]| Name::from_der(der).map(|name| name_as_text(&name));
        let listed = Vec::from_iter(issuers.iter().flat_map(as_text));
        let fitting = (self.all.iter())
            .filter(|it| it.is_among(&listed) && it.key.key.choose_scheme(schemes).is_some());
        let chosen = fitting.min_by_key(|it| it.is_out_of_date());
        match chosen {
            None => self.warning.call_once(|| {
                tracing::warn!(
                    issuers = ?&listed[..listed.len().min(10)],
                    "no client certificate is sent, since none fits the issuers that the broker lists"
                );
            }),
            Some(it) if it.is_out_of_date() => self.warning.call_once(|| {
                tracing::warn!("the client certificate or its chain has expired, or is not valid yet");
            }),
            Some(_) => {}
        }
        chosen.map(|it| it.key.clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}
