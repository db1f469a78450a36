//! Java's own key stores, JKS and JCEKS, as far as their certificates and private keys.

use bytes::Buf;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha1::{Digest, Sha1};

use super::material::{Contents, KeyEntry, Wanted};
use super::pbe::{self, Budget};
use crate::error::{Error, Result};

const MAGICS: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];
/// The format hashes these words between the password and the contents.
const CHECKSUM_SALT: &str = "Mighty Aphrodite";
const CHECKSUM_SIZE: usize = 20;

const PRIVATE_KEY: u32 = 1;
const TRUSTED_CERTIFICATE: u32 = 2;

pub(super) fn is_store(bytes: &[u8]) -> bool {
    MAGICS.iter().any(|magic| bytes.starts_with(magic))
}

/// As in Java, the checksum is not checked without a password. Certificates are not encrypted.
pub(super) fn read(
    bytes: &[u8],
    password: Option<&str>,
    wanted: Wanted<'_>,
    budget: &mut Budget,
) -> Result<Contents> {
    let (body, checksum) = bytes.split_last_chunk::<CHECKSUM_SIZE>().ok_or_else(damaged)?;
    let entries = Fields { rest: body, names_types: false }.entries()?;
    let password = password.filter(|password| !password.is_empty());
    if let Some(password) = password {
        let hash = Sha1::new().chain_update(pbe::utf16(password)).chain_update(CHECKSUM_SALT);
        if hash.chain_update(body).finalize()[..] != checksum[..] {
            return Err(Error::config("the password is wrong, or the store is damaged"));
        }
    }

    let mut contents = Contents::default();
    let mut locked = None;
    for Entry { key, mut chain } in entries {
        match (key, wanted) {
            (Some(key), Wanted::Keys { password: own }) => {
                match pbe::decrypt_stored_key(key, own, password.unwrap_or_default(), budget) {
                    Ok(key) => contents
                        .entries
                        .push(KeyEntry { key: PrivateKeyDer::Pkcs8(key.into()), chain }),
                    Err(error) => locked = Some(error),
                }
            }
            // Of a key's chain, Java trusts only the first certificate.
            _ => {
                chain.truncate(1);
                contents.other_certificates.extend(chain);
            }
        }
    }
    match locked {
        Some(error) if contents.entries.is_empty() => Err(error.advise("set ssl.key.password")),
        _ => Ok(contents),
    }
}

struct Entry<'a> {
    /// Encrypted.
    key: Option<&'a [u8]>,
    chain: Vec<CertificateDer<'static>>,
}

struct Fields<'a> {
    rest: &'a [u8],
    /// From version 2 on, each certificate follows the name of its type.
    names_types: bool,
}

impl<'a> Fields<'a> {
    fn entries(mut self) -> Result<Vec<Entry<'a>>> {
        let _magic = self.number()?;
        self.names_types = self.number()? >= 2;
        (0..self.number()?).map(|_| self.entry()).collect()
    }

    fn entry(&mut self) -> Result<Entry<'a>> {
        let (kind, _alias, _created) = (self.number()?, self.text()?, self.take(8)?);
        let (key, certificates) = match kind {
            PRIVATE_KEY => (Some(self.bytes()?), self.number()?),
            TRUSTED_CERTIFICATE => (None, 1),
            // A secret key is a serialised Java object, whose length is not given.
            _ => {
                return Err(Error::config(
                    "it holds an entry that is no certificate or private key",
                )
                .advise("convert it with: keytool -importkeystore -deststoretype PKCS12"));
            }
        };
        Ok(Entry {
            key,
            chain: (0..certificates).map(|_| self.certificate()).collect::<Result<_>>()?,
        })
    }

    fn certificate(&mut self) -> Result<CertificateDer<'static>> {
        if self.names_types {
            self.text()?;
        }
        Ok(self.bytes()?.to_vec().into())
    }

    fn number(&mut self) -> Result<u32> {
        self.rest.try_get_u32().map_err(|_| damaged())
    }

    fn text(&mut self) -> Result<&'a [u8]> {
        let size = self.rest.try_get_u16().map_err(|_| damaged())?;
        self.take(size.into())
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let size = self.number()?;
        self.take(size as usize)
    }

    fn take(&mut self, size: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..size).ok_or_else(damaged)
    }
}

fn damaged() -> Error {
    Error::config("it is damaged")
}
