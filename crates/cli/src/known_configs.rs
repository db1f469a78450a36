//! Configs as far as they can be read. That takes a right of its own, which a subcommand that only
//! consults them must not need.

use std::str::FromStr;

use milena::admin::{Admin, ConfigEntry, ConfigResource};

pub(crate) struct KnownConfigs(Vec<ConfigEntry>);

impl KnownConfigs {
    pub(crate) async fn of(admin: &Admin, resource: ConfigResource) -> Self {
        let configs = admin.describe_configs([resource]).await;
        Self(configs.all().unwrap_or_default().pop().unwrap_or_default())
    }

    pub(crate) async fn of_topic(admin: &Admin, topic: &str) -> Self {
        Self::of(admin, ConfigResource::Topic(topic.into())).await
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|config| config.name() == name)?.value()
    }

    /// An unsigned `N` also gives `None` for -1, which is no limit.
    pub(crate) fn number<N: FromStr>(&self, name: &str) -> Option<N> {
        self.get(name)?.parse().ok()
    }

    pub(crate) fn has_policy(&self, policy: &str) -> bool {
        self.get("cleanup.policy").is_some_and(|policies| policies.contains(policy))
    }

    /// The limit of `retention.ms` or `retention.bytes`, if the topic deletes records by it.
    pub(crate) fn retention(&self, name: &str) -> Option<u64> {
        self.number(name).filter(|_| self.has_policy("delete"))
    }
}
