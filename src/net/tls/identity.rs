//! The client's certificate and its key.

use rustls::InconsistentKeys;
use rustls::crypto::CryptoProvider;
use rustls::sign::CertifiedKey;

use super::Tls;
use super::material::Wanted;
use super::settings::Identity;
use crate::config::Secret;
use crate::error::{Error, Result};

pub(super) fn load(settings: &Tls, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
    let password = settings.key_password.as_ref().map(Secret::expose);
    let Some(Identity { chain, key }) = &settings.identity else {
        return match password {
            Some(_) => Err(Error::config("a key's password is set, but no client certificate")),
            None => Ok(None),
        };
    };
    let key_source = key.as_ref().unwrap_or(chain);
    let mut contents = key_source.open(Wanted::Keys { password })?;
    if key.is_some() {
        contents.certificates = chain.open(Wanted::Certificates)?.certificates;
    }
    if contents.certificates.is_empty() {
        return Err(Error::config(format!("{chain} holds no client certificate")));
    }
    let [private_key] = <[_; 1]>::try_from(contents.keys).map_err(|keys| {
        Error::config(format!("{key_source} holds {} private keys, and one is needed", keys.len()))
    })?;
    let private_key = provider.key_provider.load_private_key(private_key).map_err(|_| {
        Error::config(format!("{key_source}: the private key is damaged or of an unsupported kind"))
            .advise("RSA of 2048 bits or more, P-256, P-384 and Ed25519 work everywhere")
    })?;

    let certified = CertifiedKey::new(contents.certificates, private_key);
    match certified.keys_match() {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err(Error::config(format!(
                "the private key in {key_source} is not that of the first certificate in {chain}"
            )))
        }
        // rustls cannot parse an X.509 v1 certificate, which a broker may accept all the same.
        _ => Ok(Some(certified)),
    }
}
