//! Settings, as plain data, and the table of property names that sets them.
//!
//! The client's and the consumer's builder methods assign to the settings directly, so that a
//! program that sets no property by name does not link the table.

mod address;
mod client;
mod compression;
mod consumer;
mod foreign;
mod group;
mod ignored;
mod key;
mod producer;
mod properties;
mod reference;
mod registry;
mod secret;
mod security;
mod security_keys;
mod share;
mod sources;

pub(crate) use address::Address;
pub(crate) use client::{AddressFamily, ClientSettings};
pub use compression::Compression;
pub(crate) use consumer::ConsumerSettings;
pub use consumer::{Guarantee, Isolation, ResetPolicy};
pub use group::GroupProtocol;
pub(crate) use group::{GroupSettings, Strategy};
pub(crate) use key::{Key, Value, bounded, quoted_start, wire_millis};
pub(crate) use producer::ProducerSettings;
pub use producer::{Acks, KeyHash, Unkeyed};
pub(crate) use properties::decode as decode_text;
#[cfg(feature = "registry-transport")]
pub(crate) use registry::RegistryProperties;
pub(crate) use secret::Secret;
pub(crate) use security::Properties;
pub use share::AcquireMode;
pub(crate) use share::SHARE_RESET;

use crate::error::{Error, Result};

/// Each section is a module with a settings struct and its rows of the table, `KEYS`.
macro_rules! sections {
    ($($section:ident: $settings:ty,)*) => {
        /// Settings for a client and for the producers and consumers built from it, set by the
        /// property names of the Java client or of librdkafka.
        ///
        /// [`manual::properties`](crate::manual::properties) lists them all.
        ///
        /// ```no_run
        /// # async fn example() -> milena::Result<()> {
        /// use milena::{ClientBuilder, Config};
        ///
        /// let mut config = Config::new();
        /// config.load_file("client.properties")?;
        /// config.set("auto.offset.reset", "latest")?;
        /// let kafka = ClientBuilder::from(config).connect().await?;
        /// # Ok(()) }
        /// ```
        #[doc(alias("ClientConfig", "Properties"))]
        #[derive(Debug, Clone, Default)]
        pub struct Config {
            $(pub(crate) $section: $settings,)*
        }

        impl Config {
            /// Applies the value in every section that knows the key, and says whether any did.
            fn apply(&mut self, name: &str, value: Value<'_>) -> Result<bool, String> {
                Ok(false $(| key::apply($section::KEYS, &mut self.$section, name, value)?)*)
            }

            pub(crate) fn names() -> impl Iterator<Item = &'static str> {
                std::iter::empty()$(.chain(key::names($section::KEYS)))*
            }

            /// Every property with its default and meaning, as Markdown.
            pub fn reference() -> String {
                [reference::INTRODUCTION.to_owned(), $(
                    reference::section(stringify!($section), $section::KEYS),
                )*].concat()
            }
        }
    };
}

sections! {
    client: client::ClientSettings,
    security: security::Properties,
    producer: producer::ProducerSettings,
    consumer: consumer::ConsumerSettings,
    group: group::GroupSettings,
    share: share::ShareSettings,
    registry: registry::RegistryProperties,
    ignored: ignored::Ignored,
}

impl Config {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// For the builder of a producer or consumer, whose client is built already and would ignore
    /// a setting of its own.
    pub(crate) fn set_for_role(&mut self, key: &str, value: &str) -> Result<()> {
        let key = key.trim();
        if key::names(client::KEYS).chain(key::names(security::KEYS)).any(|name| name == key) {
            return Err(Error::config(format!("{key} concerns connections; set it on the client")));
        }
        self.set(key, value)
    }

    fn knows(key: &str) -> bool {
        let key = without_topic_prefix(key);
        Self::names().any(|name| name == key)
    }

    /// Sets one property. An unknown key or a bad value is an error that says what is accepted.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let key = key.trim();
        if self.registry.set(key, value) {
            return Ok(());
        }
        match self.apply(without_topic_prefix(key), Value::new(value)) {
            Ok(true) => Ok(()),
            Ok(false) => {
                Err(share::refuse_group_config(key)
                    .unwrap_or_else(|| key::unknown(key, Self::names())))
            }
            Err(problem) => Err(Error::config(format!("{key}: {problem}"))),
        }
    }
}

/// librdkafka lets the properties that it keeps for each topic be written with `topic.` in front.
fn without_topic_prefix(key: &str) -> &str {
    const FOR_EACH_TOPIC: &str = "acks auto.commit.enable auto.offset.reset compression.codec \
        compression.level compression.type consume.callback.max.messages delivery.timeout.ms \
        message.timeout.ms offset.store.method offset.store.path offset.store.sync.interval.ms \
        partitioner produce.offset.report queuing.strategy request.required.acks";
    let is_for_each_topic = |rest: &&str| FOR_EACH_TOPIC.split(' ').any(|name| name == *rest);
    key.strip_prefix("topic.").filter(is_for_each_topic).unwrap_or(key)
}
