//! The options that say whose configs are meant, and the names of those resources.

use anyhow::{Result, ensure};
use milena::admin::{BrokerDescription, ConfigEntry, ConfigResource, ConfigSource};
use serde_json::Value;

use crate::admin::Session;

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub(crate) struct Resources {
    /// This topic's configs; may be repeated
    #[arg(short, long = "topic", value_name = "NAME")]
    topics: Vec<String>,

    /// This broker's; may be repeated
    #[arg(long = "broker", value_name = "ID")]
    broker_ids: Vec<i32>,

    /// The defaults of all brokers
    #[arg(long)]
    broker_defaults: bool,

    /// This group's; may be repeated
    #[arg(short, long = "group", value_name = "GROUP")]
    groups: Vec<String>,
}

impl Resources {
    /// Every config of each resource. The resources that fail are reported.
    pub(super) async fn describe(
        &self,
        session: &mut Session,
    ) -> Result<Vec<(ConfigResource, Vec<ConfigEntry>)>> {
        // The library would wait for such a broker to come back.
        if !self.broker_ids.is_empty() {
            let running = running_brokers(session).await?;
            for id in &self.broker_ids {
                ensure!(
                    running.contains(id),
                    "broker {id} is not among the running ones, {running:?}"
                );
            }
        }
        let resources = (self.topics.iter().cloned().map(ConfigResource::Topic))
            .chain(self.broker_ids.iter().copied().map(ConfigResource::Broker))
            .chain(self.broker_defaults.then_some(ConfigResource::AllBrokers))
            .chain(self.groups.iter().cloned().map(ConfigResource::Group));
        let outcomes = session.admin.describe_configs(resources).await;
        Ok(session.successes(outcomes))
    }
}

pub(super) async fn running_brokers(session: &Session) -> Result<Vec<i32>> {
    Ok(session
        .admin
        .describe_cluster()
        .await?
        .brokers()
        .iter()
        .map(BrokerDescription::id)
        .collect())
}

/// The source of the configs that are set on the resource itself, and its name.
fn parts(resource: &ConfigResource) -> (ConfigSource, Option<String>) {
    match resource {
        ConfigResource::Topic(name) => (ConfigSource::Topic, Some(name.clone())),
        ConfigResource::Broker(id) => (ConfigSource::Broker, Some(id.to_string())),
        ConfigResource::AllBrokers => (ConfigSource::AllBrokers, None),
        ConfigResource::Group(id) => (ConfigSource::Group, Some(id.clone())),
        _ => (ConfigSource::Unknown, None),
    }
}

pub(super) fn is_set_on(resource: &ConfigResource, config: &ConfigEntry) -> bool {
    config.source() == parts(resource).0
}

pub(super) fn source_name(source: ConfigSource) -> Option<&'static str> {
    match source {
        ConfigSource::Topic => Some("topic"),
        ConfigSource::Broker => Some("broker"),
        ConfigSource::AllBrokers => Some("broker-defaults"),
        ConfigSource::BrokerFile => Some("broker-file"),
        ConfigSource::Default => Some("default"),
        ConfigSource::Group => Some("group"),
        _ => None,
    }
}

/// Such as `topic orders`.
pub(super) fn title(resource: &ConfigResource) -> String {
    let (source, name) = parts(resource);
    Vec::from_iter(source_name(source).into_iter().chain(name.as_deref())).join(" ")
}

/// Adds the resource's kind and name to an object.
pub(super) fn row(resource: &ConfigResource, mut fields: Value) -> Value {
    let (source, name) = parts(resource);
    fields["resource"] = source_name(source).into();
    fields["name"] = name.into();
    fields
}
