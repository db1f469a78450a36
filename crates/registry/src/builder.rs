//! The settings of a registry's client.

use std::path::Path;

use milena::registry::{Transport, TransportBuilder};
use milena::security::{Tls, TokenProvider};
use milena::{Config, Error, Result};

use crate::Registry;

/// The settings of a [`Registry`]. The first mistake among them is reported by
/// [`build`](Self::build).
///
/// It takes the same properties as a Kafka client, so one file or [`Config`] can serve both.
///
/// ```no_run
/// # fn example(password: &str) -> milena::Result<()> {
/// let registry = milena_registry::Registry::builder()
///     .url("https://registry.example.com")
///     .basic_auth("billing", password)
///     .set("auto.register.schemas", "false")
///     .build()?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct RegistryBuilder {
    transport: TransportBuilder,
    error: Option<Error>,
}

impl From<Config> for RegistryBuilder {
    fn from(config: Config) -> Self {
        Self { transport: Transport::builder(config), error: None }
    }
}

impl RegistryBuilder {
    /// The registry's URL, or those of several of its nodes, comma-separated.
    #[doc(alias = "schema.registry.url")]
    pub fn url(self, url: impl AsRef<str>) -> Self {
        self.set("schema.registry.url", url)
    }

    /// Logs in with a user and password, or an API key and its secret, whatever the properties say.
    #[doc(alias = "basic.auth.user.info")]
    pub fn basic_auth(self, user: impl AsRef<str>, password: impl AsRef<str>) -> Self {
        Self { transport: self.transport.basic_auth(user.as_ref(), password.as_ref()), ..self }
    }

    /// Logs in with this provider's tokens, whatever the properties say. It is asked before each
    /// request.
    #[doc(alias = "bearer.auth.token")]
    pub fn bearer_auth(self, provider: impl TokenProvider) -> Self {
        Self { transport: self.transport.bearer_auth(provider), ..self }
    }

    /// The settings of TLS for an `https` URL. The brokers' do not apply to it.
    pub fn tls(self, tls: Tls) -> Self {
        Self { transport: self.transport.tls(tls), ..self }
    }

    /// Sets a property by its name in Confluent's serializers.
    #[doc(alias(
        "basic.auth.credentials.source",
        "bearer.auth.credentials.source",
        "bearer.auth.issuer.endpoint.url",
        "bearer.auth.client.id",
        "bearer.auth.client.secret",
        "bearer.auth.scope",
        "bearer.auth.logical.cluster",
        "bearer.auth.identity.pool.id",
        "http.connect.timeout.ms",
        "http.read.timeout.ms",
        "max.retries",
        "retries.wait.ms",
        "retries.max.wait.ms",
        "max.schemas.per.subject",
        "cache.capacity",
        "latest.cache.ttl.sec",
        "normalize.schemas",
        "json.fail.invalid.schema"
    ))]
    pub fn set(self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.change(|config| config.set(key.as_ref(), value.as_ref()))
    }

    /// See [`Config::load_file`].
    pub fn load_file(self, path: impl AsRef<Path>) -> Self {
        self.change(|config| config.load_file(path))
    }

    /// See [`Config::load_env`].
    pub fn load_env(self) -> Self {
        self.change(Config::load_env)
    }

    /// Checks the settings and reads the files that they name. It sends nothing, and needs no
    /// runtime.
    pub fn build(self) -> Result<Registry> {
        self.error.map_or_else(|| Registry::over(self.transport.build()?), Err)
    }

    fn change(mut self, change: impl FnOnce(&mut Config) -> Result<()>) -> Self {
        self.error = self.error.or(change(self.transport.config()).err());
        self
    }
}
