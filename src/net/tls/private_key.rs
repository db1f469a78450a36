//! A private key that signs something other than a handshake.

use std::path::PathBuf;

use rustls::SignatureScheme;
use rustls::sign::Signer;

use super::material::{Material, Wanted};
use super::{Tls, provider};
use crate::config::Secret;
use crate::error::{Error, Result};

#[derive(Clone)]
pub(in crate::net) struct PrivateKey {
    material: Material,
    password: Option<Secret>,
}

impl PrivateKey {
    pub(in crate::net) fn in_file(path: PathBuf, password: Option<Secret>) -> Self {
        Self { material: Material::File { path, password: password.clone() }, password }
    }

    pub(in crate::net) fn in_text(pem: Secret, password: Option<Secret>) -> Self {
        Self { material: Material::Text(pem), password }
    }

    /// Reads the key as it is now. `None` if it is of another kind than `scheme` needs.
    pub(in crate::net) fn signer(
        &self,
        scheme: SignatureScheme,
    ) -> Result<Option<Box<dyn Signer>>> {
        let password = self.password.as_ref().map(Secret::expose);
        let contents = self.material.open(Wanted::Keys { password })?;
        let mut keys =
            contents.keys.into_iter().chain(contents.entries.into_iter().map(|it| it.key));
        let unusable = || Error::config(format!("{} holds no usable private key", self.material));
        let key = keys.next().ok_or_else(unusable)?;
        let key = provider::choose(&Tls::new())?.key_provider.load_private_key(key);
        Ok(key.map_err(|_| unusable())?.choose_scheme(&[scheme]))
    }
}
