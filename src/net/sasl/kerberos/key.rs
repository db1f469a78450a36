//! A Kerberos key, and what is done with one (RFC 3961).

use picky_krb::crypto::CipherSuite;

use super::sha2_cipher;
use crate::error::{Error, ErrorKind, Result};

/// The encryption types, by their numbers. RC4 and DES are broken, and left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum KeyType {
    Aes128Sha1 = 17,
    Aes256Sha1 = 18,
    Aes128Sha256 = 19,
    Aes256Sha384 = 20,
}

impl KeyType {
    /// In the order that MIT's client prefers.
    pub(super) const ALL: [Self; 4] =
        [Self::Aes256Sha1, Self::Aes128Sha1, Self::Aes256Sha384, Self::Aes128Sha256];

    pub(super) fn numbered(number: i64) -> Result<Self> {
        Self::ALL.into_iter().find(|&known| known as i64 == number).ok_or_else(|| {
            let name = match number {
                1..=3 => "DES".to_owned(),
                16 => "3DES".to_owned(),
                23 | 24 => "RC4".to_owned(),
                25 | 26 => "Camellia".to_owned(),
                _ => format!("encryption type {number}"),
            };
            Error::new(
                ErrorKind::Unsupported,
                format!("a key is for {name}, which no feature of milena has"),
            )
            .advise("give the principal AES keys")
        })
    }

    /// What `krb5.conf` may call it.
    pub(super) fn names(self) -> &'static [&'static str] {
        match self {
            Self::Aes128Sha1 => &["aes128-cts-hmac-sha1-96", "aes128-cts", "aes128-sha1"],
            Self::Aes256Sha1 => &["aes256-cts-hmac-sha1-96", "aes256-cts", "aes256-sha1"],
            Self::Aes128Sha256 => &["aes128-cts-hmac-sha256-128", "aes128-sha2"],
            Self::Aes256Sha384 => &["aes256-cts-hmac-sha384-192", "aes256-sha2"],
        }
    }

    pub(super) fn checksum_number(self) -> u32 {
        match self {
            Self::Aes128Sha1 => 15,
            Self::Aes256Sha1 => 16,
            Self::Aes128Sha256 | Self::Aes256Sha384 => self as u32,
        }
    }

    /// `None` for those that picky-krb lacks.
    fn suite(self) -> Option<CipherSuite> {
        CipherSuite::try_from(self as usize).ok()
    }
}

/// Each use of a key derives another from it, so that no message can stand in for a different one.
#[derive(Clone, Copy)]
pub(super) enum Usage {
    Timestamp = 1,
    LoginReply = 3,
    TicketRequestChecksum = 6,
    TicketRequestAuthenticator = 7,
    TicketReply = 8,
    Authenticator = 11,
    ServiceReply = 12,
    WrappedByBroker = 22,
    WrappedByClient = 24,
}

#[derive(Clone)]
pub(super) struct Key {
    pub(super) kind: KeyType,
    bytes: Vec<u8>,
}

impl Key {
    pub(super) fn new(type_number: i64, bytes: &[u8]) -> Result<Self> {
        let kind = KeyType::numbered(type_number)?;
        let size =
            if matches!(kind, KeyType::Aes128Sha1 | KeyType::Aes128Sha256) { 16 } else { 32 };
        (bytes.len() == size).then(|| Self { kind, bytes: bytes.to_vec() }).ok_or_else(unusable)
    }

    pub(super) fn encrypt(&self, usage: Usage, plain: &[u8]) -> Result<Vec<u8>> {
        let encrypted = match self.kind.suite() {
            Some(suite) => suite.cipher().encrypt(&self.bytes, usage as i32, plain).ok(),
            None => sha2_cipher::encrypt(&self.bytes, usage as u32, plain),
        };
        encrypted.ok_or_else(unusable)
    }

    /// `None` unless it was encrypted with this key, and is unchanged.
    pub(super) fn decrypt(&self, usage: Usage, encrypted: &[u8]) -> Option<Vec<u8>> {
        match self.kind.suite() {
            Some(suite) => suite.cipher().decrypt(&self.bytes, usage as i32, encrypted).ok(),
            None => sha2_cipher::decrypt(&self.bytes, usage as u32, encrypted),
        }
    }

    pub(super) fn checksum(&self, usage: Usage, data: &[u8]) -> Result<Vec<u8>> {
        let Some(suite) = self.kind.suite() else {
            return Ok(sha2_cipher::checksum(&self.bytes, usage as u32, data));
        };
        let hasher = suite.cipher().checksum_type().hasher();
        hasher.checksum(&self.bytes, usage as i32, data).map_err(|_| unusable())
    }
}

fn unusable() -> Error {
    Error::new(ErrorKind::Authentication, "a Kerberos key is unusable")
}
