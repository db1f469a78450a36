//! Configuration, by librdkafka's property names.

mod checks;
mod keys;
mod native;
mod reference;
mod translate;
mod value;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

pub use native::NativeClientConfig;
pub use reference::property_reference;
pub(crate) use translate::{Setup, TokenSource};

use crate::client::ClientContext;
use crate::error::{KafkaError, KafkaResult};
use crate::logging;
use crate::types::RDKafkaConfRes;

/// Whether `Debug` and errors leave out the value. It goes by words, so that it also covers names
/// that are misspelt or are the Java client's.
fn is_secret(name: &str) -> bool {
    const WORDS: [&str; 7] =
        ["password", "passphrase", "secret", "key.pem", "jaas", "user.info", "oauthbearer.config"];
    WORDS.iter().any(|word| name.contains(word))
}

/// The error's text shows the value, unless that is a secret.
fn refused(kind: RDKafkaConfRes, text: String, name: &str, value: &str) -> KafkaError {
    let value = if is_secret(name) { "" } else { value };
    KafkaError::ClientConfig(kind, text, name.to_owned(), value.to_owned())
}

/// The severity of a log line, as in syslog.
#[derive(Debug, Clone, Copy)]
pub enum RDKafkaLogLevel {
    /// Logged as an error.
    Emerg = 0,
    /// Logged as an error.
    Alert = 1,
    /// Logged as an error.
    Critical = 2,
    /// Logged as an error.
    Error = 3,
    /// Logged as a warning.
    Warning = 4,
    /// Logged as information.
    Notice = 5,
    /// Logged as information.
    Info = 6,
    /// Logged for debugging.
    Debug = 7,
}

type Properties = HashMap<String, String>;

pub(crate) type Rewriter = Arc<dyn Fn(&str, u16) -> (String, u16) + Send + Sync>;

/// Properties for a client. They are checked when the client is created.
#[derive(Clone)]
pub struct ClientConfig {
    properties: Properties,
    pub(crate) rewriter: Option<Rewriter>,
    /// The most detailed lines that reach [`ClientContext::log`]. It starts as the level that the
    /// logger has for the target `librdkafka`.
    pub log_level: RDKafkaLogLevel,
}

impl ClientConfig {
    /// No properties.
    pub fn new() -> Self {
        Self { properties: HashMap::new(), rewriter: None, log_level: logging::enabled_level() }
    }

    /// The properties that were set, with passwords masked. A copy made from it has lost them.
    #[cfg(not(before_0_39))]
    pub fn config_map(&self) -> BTreeMap<&str, &str> {
        const PASSWORDS: [&str; 5] = [
            "sasl.oauthbearer.client.secret",
            "sasl.password",
            "ssl.key.password",
            "ssl.keystore.password",
            "ssl.truststore.password",
        ];
        let shown = self.properties.iter().map(|(key, value)| {
            let is_masked = PASSWORDS.contains(&key.as_str());
            (key.as_str(), if is_masked { "[sanitized for safety]" } else { value })
        });
        shown.collect()
    }

    /// The properties that were set, passwords included.
    #[cfg(before_0_39)]
    pub fn config_map(&self) -> &HashMap<String, String> {
        &self.properties
    }

    /// The value that was set under exactly this name. For defaults and aliases, see
    /// [`NativeClientConfig::get`].
    pub fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    /// Sets a property.
    pub fn set<K, V>(&mut self, key: K, value: V) -> &mut Self
    where
        K: Into<String>,
        V: Into<String>,
    {
        self.properties.insert(key.into(), value.into());
        self
    }

    /// Unsets a property.
    pub fn remove<'a>(&'a mut self, key: &str) -> &'a mut Self {
        self.properties.remove(key);
        self
    }

    /// Sets [`log_level`](Self::log_level).
    pub fn set_log_level(&mut self, log_level: RDKafkaLogLevel) -> &mut Self {
        self.log_level = log_level;
        self
    }

    /// Dials another host and port than a broker's own, as a tunnel needs. rdkafka lacks this.
    ///
    /// `rewrite` is asked before every connection, to bootstrap addresses too, on a thread that it
    /// may block. Certificates are still checked against the broker's own name.
    ///
    /// ```
    /// let mut config = milena_rdkafka::ClientConfig::new();
    /// config.rewrite_broker_addresses(|_host, port| ("127.0.0.1".to_owned(), port));
    /// ```
    pub fn rewrite_broker_addresses(
        &mut self,
        rewrite: impl Fn(&str, u16) -> (String, u16) + Send + Sync + 'static,
    ) -> &mut Self {
        self.rewriter = Some(Arc::new(rewrite));
        self
    }

    /// Checks each property by itself.
    pub fn create_native_config(&self) -> KafkaResult<NativeClientConfig> {
        NativeClientConfig::parse(&self.properties)
    }

    /// Makes a producer, consumer or admin client. It does not wait for a broker.
    pub fn create<T: FromClientConfig>(&self) -> KafkaResult<T> {
        T::from_config(self)
    }

    /// Like [`create`](Self::create), with callbacks.
    pub fn create_with_context<C, T>(&self, context: C) -> KafkaResult<T>
    where
        C: ClientContext,
        T: FromClientConfigAndContext<C>,
    {
        T::from_config_and_context(self, context)
    }
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ClientConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = BTreeMap::from_iter(self.properties.iter().filter(|(key, _)| !is_secret(key)));
        f.debug_struct("ClientConfig")
            .field("log_level", &self.log_level)
            .field("conf_map", &shown)
            .finish()
    }
}

impl FromIterator<(String, String)> for ClientConfig {
    fn from_iter<I>(iter: I) -> Self
    where
        I: IntoIterator<Item = (String, String)>,
    {
        Self { properties: iter.into_iter().collect(), ..Self::new() }
    }
}

impl Extend<(String, String)> for ClientConfig {
    fn extend<I>(&mut self, iter: I)
    where
        I: IntoIterator<Item = (String, String)>,
    {
        self.properties.extend(iter);
    }
}

/// What [`ClientConfig::create`] can make.
pub trait FromClientConfig: Sized {
    /// Makes one with the default context.
    fn from_config(_: &ClientConfig) -> KafkaResult<Self>;
}

/// What [`ClientConfig::create_with_context`] can make.
pub trait FromClientConfigAndContext<C: ClientContext>: Sized {
    /// Makes one with this context.
    fn from_config_and_context(_: &ClientConfig, _: C) -> KafkaResult<Self>;
}
