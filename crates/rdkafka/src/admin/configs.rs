//! The configs of topics, groups and brokers.

use std::collections::HashMap;

use milena::admin as native;

use super::{AdminClient, AdminOptions, checked, item_results, named};
use crate::client::ClientContext;
use crate::error::{KafkaResult, RDKafkaErrorCode};

/// The configs of one resource, or why they could not be read.
pub type ConfigResourceResult = Result<ConfigResource, RDKafkaErrorCode>;

/// A resource, with the reason if its configs could not be changed.
pub type AlterConfigsResult =
    Result<OwnedResourceSpecifier, (OwnedResourceSpecifier, RDKafkaErrorCode)>;

/// Something that has configs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResourceSpecifier<'a> {
    /// A topic, by name.
    Topic(&'a str),
    /// A group, by id.
    Group(&'a str),
    /// A broker, by id.
    Broker(i32),
}

impl ResourceSpecifier<'_> {
    fn to_native(self) -> KafkaResult<native::ConfigResource> {
        Ok(match self {
            Self::Topic(name) => native::ConfigResource::Topic(checked(name)?),
            Self::Group(id) => native::ConfigResource::Group(checked(id)?),
            Self::Broker(id) => native::ConfigResource::Broker(id),
        })
    }
}

/// A [`ResourceSpecifier`] that owns its name.
#[derive(Debug, PartialEq, Eq)]
pub enum OwnedResourceSpecifier {
    /// A topic, by name.
    Topic(String),
    /// A group, by id.
    Group(String),
    /// A broker, by id.
    Broker(i32),
}

impl OwnedResourceSpecifier {
    fn from_native(resource: native::ConfigResource) -> Self {
        match resource {
            native::ConfigResource::Topic(name) => Self::Topic(name),
            native::ConfigResource::Group(id) => Self::Group(id),
            native::ConfigResource::Broker(id) => Self::Broker(id),
            _ => Self::Broker(-1),
        }
    }
}

/// Where a config's value comes from.
#[derive(Debug, PartialEq, Eq)]
pub enum ConfigSource {
    /// None of the others.
    Unknown,
    /// Set on the topic.
    DynamicTopic,
    /// Set on the broker while it runs.
    DynamicBroker,
    /// Set for all brokers while they run.
    DynamicDefaultBroker,
    /// The broker's properties file.
    StaticBroker,
    /// Kafka's default.
    Default,
}

/// One config and its value.
#[derive(Debug, PartialEq, Eq)]
pub struct ConfigEntry {
    /// Its name.
    pub name: String,
    /// Its value, unless it has none or is sensitive.
    pub value: Option<String>,
    /// Where the value comes from.
    pub source: ConfigSource,
    /// Whether it can change only with a restart.
    pub is_read_only: bool,
    /// Whether the value is Kafka's default.
    pub is_default: bool,
    /// Whether the broker withholds the value.
    pub is_sensitive: bool,
}

impl ConfigEntry {
    fn from_native(entry: &native::ConfigEntry) -> Self {
        let source = match entry.source() {
            native::ConfigSource::Topic => ConfigSource::DynamicTopic,
            native::ConfigSource::Broker => ConfigSource::DynamicBroker,
            native::ConfigSource::AllBrokers => ConfigSource::DynamicDefaultBroker,
            native::ConfigSource::BrokerFile => ConfigSource::StaticBroker,
            native::ConfigSource::Default => ConfigSource::Default,
            _ => ConfigSource::Unknown,
        };
        Self {
            name: entry.name().to_owned(),
            value: entry.value().map(str::to_owned),
            is_read_only: entry.is_read_only(),
            is_default: source == ConfigSource::Default,
            is_sensitive: entry.is_sensitive(),
            source,
        }
    }
}

/// A resource and its configs.
#[derive(Debug)]
pub struct ConfigResource {
    /// Which resource.
    pub specifier: OwnedResourceSpecifier,
    /// Its configs.
    pub entries: Vec<ConfigEntry>,
}

impl ConfigResource {
    /// The configs by name.
    pub fn entry_map(&self) -> HashMap<&str, &ConfigEntry> {
        HashMap::from_iter(self.entries.iter().map(|entry| (entry.name.as_str(), entry)))
    }

    /// One config.
    pub fn get(&self, name: &str) -> Option<&ConfigEntry> {
        self.entries.iter().find(|entry| entry.name == name)
    }
}

/// The configs that a resource is to have.
pub struct AlterConfig<'a> {
    /// Which resource.
    pub specifier: ResourceSpecifier<'a>,
    /// The values by name.
    pub entries: HashMap<&'a str, &'a str>,
}

type Replacement = (native::ConfigResource, Vec<(String, String)>);

impl<'a> AlterConfig<'a> {
    /// No configs so far.
    pub fn new(specifier: ResourceSpecifier<'_>) -> AlterConfig<'_> {
        AlterConfig { specifier, entries: HashMap::new() }
    }

    /// Adds a config.
    pub fn set(mut self, key: &'a str, value: &'a str) -> Self {
        self.entries.insert(key, value);
        self
    }

    fn to_native(&self) -> KafkaResult<Replacement> {
        let entries = self.entries.iter().map(|(key, value)| Ok((checked(key)?, checked(value)?)));
        let mut entries = entries.collect::<KafkaResult<Vec<_>>>()?;
        entries.sort();
        Ok((self.specifier.to_native()?, entries))
    }
}

impl<C: ClientContext> AdminClient<C> {
    /// Reads every config of each resource.
    pub fn describe_configs<'a, I>(
        &self,
        configs: I,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<ConfigResourceResult>>> + use<C, I>
    where
        I: IntoIterator<Item = &'a ResourceSpecifier<'a>>,
    {
        self.describe(configs.into_iter().map(|resource| resource.to_native()).collect(), opts)
    }

    /// Sets these configs, and puts each resource's others back to their defaults.
    pub fn alter_configs<'a, I>(
        &self,
        configs: I,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<AlterConfigsResult>>> + use<C, I>
    where
        I: IntoIterator<Item = &'a AlterConfig<'a>>,
    {
        self.replace(configs.into_iter().map(AlterConfig::to_native).collect(), opts)
    }

    // These two are apart from their callers so that the futures do not borrow the arguments.

    fn describe(
        &self,
        resources: KafkaResult<Vec<native::ConfigResource>>,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<ConfigResourceResult>>> + use<C> {
        self.start(opts, resources, |admin, resources| async move {
            let all = item_results(admin.describe_configs(resources).await)?.into_iter();
            Ok(Vec::from_iter(all.map(|(resource, entries)| {
                Ok(ConfigResource {
                    specifier: OwnedResourceSpecifier::from_native(resource),
                    entries: entries?.iter().map(ConfigEntry::from_native).collect(),
                })
            })))
        })
    }

    fn replace(
        &self,
        configs: KafkaResult<Vec<Replacement>>,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<AlterConfigsResult>>> + use<C> {
        self.start(opts, configs, |admin, configs| async move {
            let all = item_results(admin.replace_configs(configs).await)?.into_iter();
            Ok(all
                .map(|(it, result)| named((OwnedResourceSpecifier::from_native(it), result)))
                .collect())
        })
    }
}
