//! A rustls configuration without crypto, for plain HTTP.
//!
//! reqwest wants a configuration whatever the URL, and rustls wants a cipher suite in each. Some
//! CPUs have no provider in the default build, and plain HTTP must work on them too.

use std::sync::Arc;

use rustls::crypto::cipher::{
    AeadKey, Iv, MessageDecrypter, MessageEncrypter, Tls13AeadAlgorithm, UnsupportedOperationError,
};
use rustls::crypto::hash::{self, Hash, HashAlgorithm};
use rustls::crypto::hmac::{self, Hmac};
use rustls::crypto::tls13::HkdfUsingHmac;
use rustls::crypto::{
    ActiveKeyExchange, CipherSuiteCommon, CryptoProvider, GetRandomFailed, KeyProvider,
    SecureRandom, SupportedKxGroup, WebPkiSupportedAlgorithms,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;
use rustls::{
    CipherSuite, ClientConfig, ConnectionTrafficSecrets, NamedGroup, RootCertStore,
    SupportedCipherSuite, Tls13CipherSuite,
};

use crate::error::{Error, Result};

const NEVER_USED: &str = "a handshake needs random bytes and a key share before a cipher suite";

static SUITE: Tls13CipherSuite = Tls13CipherSuite {
    common: CipherSuiteCommon {
        suite: CipherSuite::TLS13_AES_128_GCM_SHA256,
        hash_provider: &NoCrypto,
        confidentiality_limit: 0,
    },
    hkdf_provider: &HkdfUsingHmac(&NoCrypto),
    aead_alg: &NoCrypto,
    quic: None,
};

/// A handshake with it fails before a byte is sent. Only a proxy's URL can ask for one.
pub(in crate::net) fn config() -> Result<ClientConfig> {
    let provider = CryptoProvider {
        cipher_suites: vec![SupportedCipherSuite::Tls13(&SUITE)],
        kx_groups: vec![&NoCrypto],
        signature_verification_algorithms: WebPkiSupportedAlgorithms { all: &[], mapping: &[] },
        secure_random: &NoCrypto,
        key_provider: &NoCrypto,
    };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(|cause| Error::config("cannot set up plain HTTP").caused_by(cause))?;
    Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

#[derive(Debug)]
struct NoCrypto;

fn refusal() -> rustls::Error {
    rustls::Error::General("there is no crypto for TLS".to_owned())
}

impl SupportedKxGroup for NoCrypto {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, rustls::Error> {
        Err(refusal())
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}

impl SecureRandom for NoCrypto {
    fn fill(&self, _: &mut [u8]) -> Result<(), GetRandomFailed> {
        Err(GetRandomFailed)
    }
}

impl KeyProvider for NoCrypto {
    fn load_private_key(
        &self,
        _: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Err(refusal())
    }
}

impl Hash for NoCrypto {
    fn start(&self) -> Box<dyn hash::Context> {
        unreachable!("{NEVER_USED}")
    }

    fn hash(&self, _: &[u8]) -> hash::Output {
        unreachable!("{NEVER_USED}")
    }

    fn output_len(&self) -> usize {
        0
    }

    fn algorithm(&self) -> HashAlgorithm {
        HashAlgorithm::NONE
    }
}

impl Hmac for NoCrypto {
    fn with_key(&self, _: &[u8]) -> Box<dyn hmac::Key> {
        unreachable!("{NEVER_USED}")
    }

    fn hash_output_len(&self) -> usize {
        0
    }
}

impl Tls13AeadAlgorithm for NoCrypto {
    fn encrypter(&self, _: AeadKey, _: Iv) -> Box<dyn MessageEncrypter> {
        unreachable!("{NEVER_USED}")
    }

    fn decrypter(&self, _: AeadKey, _: Iv) -> Box<dyn MessageDecrypter> {
        unreachable!("{NEVER_USED}")
    }

    fn key_len(&self) -> usize {
        0
    }

    fn extract_keys(
        &self,
        _: AeadKey,
        _: Iv,
    ) -> Result<ConnectionTrafficSecrets, UnsupportedOperationError> {
        Err(UnsupportedOperationError)
    }
}

#[cfg(test)]
mod tests {
    use rustls::ClientConnection;

    use super::*;

    #[test]
    fn a_handshake_is_refused_before_it_begins() {
        let host = "proxy.test".try_into().unwrap();
        ClientConnection::new(Arc::new(config().unwrap()), host).unwrap_err();
    }
}
