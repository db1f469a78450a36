//! The settings of TLS, as the application gives them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, SupportedProtocolVersion};

use super::material::Material;
use crate::config::Secret;
use crate::error::{Error, Result};

/// TLS settings: the CAs that a client trusts, and its own certificate. Give it to
/// [`ClientBuilder::tls`](crate::ClientBuilder::tls).
///
/// Files are read when the client is built, and again for a new connection if they have changed.
///
/// ```no_run
/// # async fn example() -> milena::Result<()> {
/// use milena::security::Tls;
///
/// // Mutual TLS with a private CA. For a public CA, `Tls::new()` is enough.
/// let tls = Tls::new().ca_file("ca.pem").identity_files("client.pem", "client.key");
/// let kafka = milena::Client::builder().brokers("kafka:9093").tls(tls).connect().await?;
/// # Ok(()) }
/// ```
#[doc(alias = "ssl")]
#[derive(Clone, Default)]
#[must_use]
pub struct Tls {
    pub(super) trusted: Vec<Material>,
    pub(super) trusts_system: bool,
    pub(super) revocations: Vec<Material>,
    pub(super) identity: Option<Identity>,
    pub(super) key_password: Option<Secret>,
    pub(super) skips_host_name: bool,
    pub(super) skips_verification: bool,
    pub(super) is_strict: bool,
    pub(super) versions: Option<Vec<&'static SupportedProtocolVersion>>,
    pub(super) cipher_suites: Option<Vec<String>>,
    pub(super) provider: Option<Arc<CryptoProvider>>,
    whole: Option<Arc<ClientConfig>>,
}

#[derive(Debug, Clone)]
pub(super) struct Identity {
    pub(super) chain: Material,
    /// `None` where it is kept with the chain.
    pub(super) key: Option<Material>,
}

impl Tls {
    /// Trusts the system's certificate store or, where there is none, Mozilla's roots, which are
    /// built in. Naming a CA replaces those.
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves everything to a configuration of rustls. Any other TLS setting is then an error.
    pub fn from_rustls(config: impl Into<Arc<ClientConfig>>) -> Self {
        Self { whole: Some(config.into()), ..Self::default() }
    }

    /// Trusts every certificate in a PEM file, or in the files of a directory.
    #[doc(alias("ssl.ca.location", "ssl.truststore.location"))]
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.trust_store(path.into(), None);
        self
    }

    /// Trusts every certificate in this PEM text.
    #[doc(alias("ssl.truststore.certificates", "ssl.ca.pem"))]
    pub fn ca_pem(mut self, pem: impl AsRef<str>) -> Self {
        self.trust_text(Some(Secret::new(pem)));
        self
    }

    /// Trusts every certificate in a PKCS#12 or JKS store.
    #[doc(alias("ssl.truststore.location", "ssl.truststore.password"))]
    pub fn ca_pkcs12(mut self, path: impl Into<PathBuf>, password: impl AsRef<str>) -> Self {
        self.trust_store(path.into(), Some(Secret::new(password)));
        self
    }

    /// Trusts what [`new`](Self::new) does, beside the CAs that are named.
    pub fn system_roots(self) -> Self {
        Self { trusts_system: true, ..self }
    }

    /// Checks brokers' certificates against the revocation lists in a PEM or DER file. One that no
    /// current list covers is refused too.
    #[doc(alias = "ssl.crl.location")]
    pub fn crl_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.revocations.push(Material::file(path));
        self
    }

    /// Sets the client certificate and chain, and the private key, from PEM files. One file may
    /// hold both.
    #[doc(alias("ssl.certificate.location", "ssl.key.location"))]
    pub fn identity_files(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.identity(Material::file(chain), Some(Material::file(key)))
    }

    /// Like [`identity_files`](Self::identity_files), from PEM text.
    #[doc(alias(
        "ssl.keystore.certificate.chain",
        "ssl.certificate.pem",
        "ssl.keystore.key",
        "ssl.key.pem"
    ))]
    pub fn identity_pem(self, chain: impl AsRef<str>, key: impl AsRef<str>) -> Self {
        self.identity(Material::Text(Secret::new(chain)), Some(Material::Text(Secret::new(key))))
    }

    /// Takes the client certificate from a PKCS#12 or JKS key store. Of several, each broker gets
    /// one from a CA that it lists.
    #[doc(alias("ssl.keystore.location", "ssl.keystore.password"))]
    pub fn identity_pkcs12(self, path: impl Into<PathBuf>, password: impl AsRef<str>) -> Self {
        let password = Some(Secret::new(password));
        self.identity(Material::File { path: path.into(), password }, None)
    }

    /// The password of an encrypted private key.
    #[doc(alias = "ssl.key.password")]
    pub fn key_password(self, password: impl AsRef<str>) -> Self {
        Self { key_password: Some(Secret::new(password)), ..self }
    }

    /// Uses this crypto, in place of the process's default or the one that the features choose.
    pub fn provider(self, provider: impl Into<Arc<CryptoProvider>>) -> Self {
        Self { provider: Some(provider.into()), ..self }
    }

    /// Holds private CAs to the rules of public ones. Without it, a CA that is named may sign the
    /// older forms that Java and OpenSSL take, such as X.509 v1 with the host as its common name.
    #[doc(alias = "ssl.strict.verification")]
    pub fn strict_verification(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// Accepts a certificate for any host. Anyone who has one from a trusted CA can then pose as a
    /// broker.
    #[doc(alias = "ssl.endpoint.identification.algorithm")]
    pub fn danger_skip_host_name_check(self) -> Self {
        Self { skips_host_name: true, ..self }
    }

    /// Accepts any certificate. Anyone on the network's path can then read the traffic, passwords
    /// included.
    #[doc(alias = "enable.ssl.certificate.verification")]
    pub fn danger_skip_verification(self) -> Self {
        Self { skips_verification: true, ..self }
    }

    fn identity(self, chain: Material, key: Option<Material>) -> Self {
        Self { identity: Some(Identity { chain, key }), ..self }
    }

    pub(in crate::net) fn trust_store(&mut self, path: PathBuf, password: Option<Secret>) {
        self.trusted.push(Material::File { path, password });
    }

    pub(in crate::net) fn trust_text(&mut self, pem: Option<Secret>) {
        self.trusted.extend(pem.map(Material::Text));
    }

    /// A path, or librdkafka's word for the system's store.
    pub(in crate::net) fn trust_location(&mut self, location: Option<String>) {
        match location.as_deref() {
            Some("probe") => self.trusts_system = true,
            path => self.trusted.extend(path.map(Material::file)),
        }
    }

    pub(in crate::net) fn names_its_trust(&self) -> bool {
        self.trusts_system || !self.trusted.is_empty()
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &Path> {
        let identity = self.identity.iter().flat_map(|id| id.key.iter().chain([&id.chain]));
        self.trusted.iter().chain(&self.revocations).chain(identity).filter_map(Material::path)
    }

    pub(super) fn whole_config(&self) -> Result<Option<Arc<ClientConfig>>> {
        let has_more = self.names_its_trust()
            || !self.revocations.is_empty()
            || self.identity.is_some()
            || self.key_password.is_some()
            || self.skips_host_name
            || self.skips_verification
            || self.is_strict
            || self.versions.is_some()
            || self.cipher_suites.is_some()
            || self.provider.is_some();
        if self.whole.is_some() && has_more {
            return Err(Error::config("Tls::from_rustls cannot be mixed with other TLS settings"));
        }
        Ok(self.whole.clone())
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("trusted", &self.trusted)
            .field("identity", &self.identity)
            .field("skips_host_name", &self.skips_host_name)
            .field("skips_verification", &self.skips_verification)
            .finish_non_exhaustive()
    }
}
