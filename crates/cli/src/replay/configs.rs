//! The configs of a topic, as far as they can be read: that takes a right which replay does not need.

use std::str::FromStr;

use milena::Client;
use milena::admin::{ConfigEntry, ConfigResource};

pub(super) struct Configs(Vec<ConfigEntry>);

impl Configs {
    pub(super) async fn of(client: &Client, topic: &str) -> Self {
        let configs = client.admin().describe_configs([ConfigResource::Topic(topic.into())]).await;
        Self(configs.all().unwrap_or_default().pop().unwrap_or_default())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|config| config.name() == name)?.value()
    }

    /// An unsigned `N` also gives `None` for -1, which is no limit.
    pub(super) fn number<N: FromStr>(&self, name: &str) -> Option<N> {
        self.get(name)?.parse().ok()
    }

    pub(super) fn has_policy(&self, policy: &str) -> bool {
        self.get("cleanup.policy").is_some_and(|policies| policies.contains(policy))
    }

    /// The limit of `retention.ms` or `retention.bytes`, if the topic deletes records by it.
    pub(super) fn retention(&self, name: &str) -> Option<u64> {
        self.number(name).filter(|_| self.has_policy("delete"))
    }
}
