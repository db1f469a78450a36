//! The configs of topics, brokers and groups.

use std::fmt;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    alter_configs_request as whole, incremental_alter_configs_request as incremental,
};
use kafka_protocol::protocol::StrBytes;

use super::dispatch::{Call, Item, ItemResults, Route, without_input};
use super::{Admin, Outcomes};
use crate::error::Error;
use crate::wire::str_bytes;

/// Something that has configs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ConfigResource {
    /// A topic, by name.
    Topic(String),
    /// One broker, by id.
    Broker(i32),
    /// The defaults of all brokers.
    AllBrokers,
    /// A group, by id. It needs Kafka 4.0.
    Group(String),
}

impl ConfigResource {
    pub(crate) fn to_wire(&self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, str_bytes(name)),
            Self::Broker(id) => (4, str_bytes(&id.to_string())),
            Self::AllBrokers => (4, StrBytes::new()),
            Self::Group(id) => (32, str_bytes(id)),
        }
    }

    fn from_wire(kind: i8, name: &str) -> Option<Self> {
        match (kind, name) {
            (2, name) => Some(Self::Topic(name.to_owned())),
            (4, "") => Some(Self::AllBrokers),
            (4, id) => id.parse().ok().map(Self::Broker),
            (32, id) => Some(Self::Group(id.to_owned())),
            _ => None,
        }
    }

    fn route(&self) -> Route {
        match self {
            Self::Broker(id) => Route::Broker(*id),
            _ => Route::Controller,
        }
    }
}

impl Item for ConfigResource {
    fn label(&self, error: Error) -> Error {
        match self {
            Self::Topic(name) => error.context(format_args!("the configs of topic {name:?}")),
            Self::Broker(id) => error.context(format_args!("the configs of broker {id}")),
            Self::AllBrokers => error.context(format_args!("the default configs of all brokers")),
            Self::Group(id) => error.context(format_args!("the configs of group {id:?}")),
        }
    }
}

coded! {
    /// Where a config's value comes from.
    pub enum ConfigSource {
        /// Set on the topic.
        Topic = 1,
        /// Set on the broker while it runs.
        Broker = 2,
        /// Set for all brokers while they run.
        AllBrokers = 3,
        /// The broker's properties file.
        BrokerFile = 4,
        /// Kafka's default.
        Default = 5,
        /// Set on the group.
        Group = 8,
    }
}

description! {
    /// One config and its value.
    pub struct ConfigEntry {
        /// Its name.
        name: String => &str,
        /// Its value. `None` if it has none, or if it is sensitive.
        value: Option<String> => Option<&str>,
        /// Where the value comes from.
        source: ConfigSource,
        /// Whether it can change only with a restart.
        is_read_only: bool,
        /// Whether the broker withholds the value.
        is_sensitive: bool,
    }
}

/// A change to one config.
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigChange {
    name: String,
    operation: i8,
    value: Option<String>,
}

impl ConfigChange {
    /// Gives it this value.
    pub fn set(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name: name.into(), operation: 0, value: Some(value.into()) }
    }

    /// Puts it back to its default.
    pub fn delete(name: impl Into<String>) -> Self {
        Self { name: name.into(), operation: 1, value: None }
    }

    /// Adds an item to a config that is a list.
    pub fn append(name: impl Into<String>, item: impl Into<String>) -> Self {
        Self { operation: 2, ..Self::set(name, item) }
    }

    /// Takes an item out of a config that is a list.
    pub fn subtract(name: impl Into<String>, item: impl Into<String>) -> Self {
        Self { operation: 3, ..Self::set(name, item) }
    }
}

/// Leaves out the value, which may be a password.
impl fmt::Debug for ConfigChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigChange").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Admin {
    /// Every config of each resource, by name.
    pub async fn describe_configs(
        &self,
        resources: impl IntoIterator<Item = ConfigResource>,
    ) -> Outcomes<ConfigResource, Vec<ConfigEntry>> {
        self.dispatch(without_input(resources), ConfigResource::route, describe).await
    }

    /// Changes some configs and leaves the others as they are. It needs Kafka 2.3.
    #[doc(alias = "incrementalAlterConfigs")]
    pub async fn alter_configs(
        &self,
        changes: impl IntoIterator<Item = (ConfigResource, impl IntoIterator<Item = ConfigChange>)>,
    ) -> Outcomes<ConfigResource> {
        let changes: Vec<_> = changes
            .into_iter()
            .map(|(resource, changes)| (resource, Vec::from_iter(changes)))
            .collect();
        self.dispatch(changes, ConfigResource::route, alter).await
    }

    /// Sets these configs, and puts all the resource's others back to their defaults.
    pub async fn replace_configs<N: Into<String>, V: Into<String>>(
        &self,
        configs: impl IntoIterator<Item = (ConfigResource, impl IntoIterator<Item = (N, V)>)>,
    ) -> Outcomes<ConfigResource> {
        let set = |(name, value)| ConfigChange::set(name, value);
        let configs: Vec<_> = (configs.into_iter())
            .map(|(resource, configs)| (resource, configs.into_iter().map(set).collect()))
            .collect();
        self.dispatch(configs, ConfigResource::route, replace).await
    }
}

type Changes = Vec<(ConfigResource, Vec<ConfigChange>)>;

async fn describe(
    call: Call,
    resources: Vec<(ConfigResource, ())>,
) -> ItemResults<ConfigResource, Vec<ConfigEntry>> {
    let resources = resources.iter().map(|(resource, ())| {
        let (kind, name) = resource.to_wire();
        DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configuration_keys(None)
    });
    let request = DescribeConfigsRequest::default().with_resources(resources.collect());
    let results = call.read(&request).await?.results.into_iter().filter_map(|result| {
        let entries = result.configs.iter().map(|config| ConfigEntry {
            name: config.name.to_string(),
            value: config.value.as_deref().map(str::to_owned),
            source: ConfigSource::from_code(config.config_source),
            is_read_only: config.read_only,
            is_sensitive: config.is_sensitive,
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        let outcome = Error::check_with(result.error_code, result.error_message.as_deref());
        let resource = ConfigResource::from_wire(result.resource_type, &result.resource_name)?;
        Some((resource, outcome.map(|()| entries)))
    });
    Ok(results.collect())
}

async fn alter(call: Call, changes: Changes) -> ItemResults<ConfigResource, ()> {
    let resources = changes.iter().map(|(resource, changes)| {
        let configs = changes.iter().map(|change| {
            incremental::AlterableConfig::default()
                .with_name(str_bytes(&change.name))
                .with_config_operation(change.operation)
                .with_value(change.value.as_deref().map(str_bytes))
        });
        let (kind, name) = resource.to_wire();
        incremental::AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configs(configs.collect())
    });
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(resources.collect())
        .with_validate_only(call.validate_only());
    let results = call.submit(&request).await?.responses.into_iter();
    Ok(outcomes(results.map(|r| (r.resource_type, r.resource_name, r.error_code, r.error_message))))
}

async fn replace(call: Call, configs: Changes) -> ItemResults<ConfigResource, ()> {
    let resources = configs.iter().map(|(resource, configs)| {
        let configs = configs.iter().map(|config| {
            whole::AlterableConfig::default()
                .with_name(str_bytes(&config.name))
                .with_value(config.value.as_deref().map(str_bytes))
        });
        let (kind, name) = resource.to_wire();
        whole::AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configs(configs.collect())
    });
    let request = AlterConfigsRequest::default()
        .with_resources(resources.collect())
        .with_validate_only(call.validate_only());
    let results = call.submit(&request).await?.responses.into_iter();
    Ok(outcomes(results.map(|r| (r.resource_type, r.resource_name, r.error_code, r.error_message))))
}

fn outcomes(
    results: impl Iterator<Item = (i8, StrBytes, i16, Option<StrBytes>)>,
) -> Vec<(ConfigResource, crate::Result<()>)> {
    results
        .filter_map(|(kind, name, code, message)| {
            Some((
                ConfigResource::from_wire(kind, &name)?,
                Error::check_with(code, message.as_deref()),
            ))
        })
        .collect()
}
