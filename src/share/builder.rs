//! Setting up a [`ShareConsumer`].

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::messages::GroupId;

use super::driver::{Driver, Joining};
use super::messages::Sender;
use super::shared::Shared;
use super::{AcquireMode, ShareConsumer};
use crate::Client;
use crate::config::{Config, Guarantee, ResetPolicy, SHARE_RESET};
use crate::consumer::{ConsumerBuilder, Member};
use crate::error::{Error, Result};
use crate::wire::str_bytes;

impl Client {
    /// Starts to set up a member of a [share group](crate::share), from the consumer properties that
    /// the client was given. It needs Kafka 4.2.
    pub fn share_consumer(&self) -> ShareConsumerBuilder {
        ShareConsumerBuilder::from_settings(self, self.consumer())
    }
}

/// The settings for a new [`ShareConsumer`]. A bad setting is reported by [`build`](Self::build).
#[derive(Clone)]
#[must_use]
pub struct ShareConsumerBuilder {
    client: Client,
    settings: ConsumerBuilder,
}

impl ShareConsumerBuilder {
    pub(crate) fn from_settings(client: &Client, settings: ConsumerBuilder) -> Self {
        Self { client: client.clone(), settings }
    }

    /// The share group. No consumer group may have the same id.
    #[doc(alias = "group.id")]
    pub fn group(self, id: impl AsRef<str>) -> Self {
        self.set("group.id", id)
    }

    /// Subscribes to these topics.
    pub fn topics(self, topics: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { settings: self.settings.topics(topics), ..self }
    }

    /// Where the group starts in a partition that it has not read before: the earliest record, or
    /// the end. **Without this a new group starts at the end**, unless its config says otherwise.
    ///
    /// This is the whole group's `share.auto.offset.reset`, which the consumer writes to the brokers
    /// before it joins.
    #[doc(alias = "share.auto.offset.reset")]
    pub fn reset(self, policy: ResetPolicy) -> Self {
        self.set(SHARE_RESET, reset_value(policy))
    }

    /// The most records to acquire at a time. The default is 500. The consumer starts with one, and
    /// takes more only while they are finished well within their locks.
    #[doc(alias = "max.poll.records")]
    pub fn max_poll_records(self, count: usize) -> Self {
        Self { settings: self.settings.max_poll_records(count), ..self }
    }

    /// How strictly the broker keeps to the number of records asked for. By default it does.
    #[doc(alias = "share.acquire.mode")]
    pub fn acquire_mode(self, mode: AcquireMode) -> Self {
        self.with(|config| config.share.acquire_mode = mode)
    }

    /// Renews the lock of each record for as long as the application holds it, so that work may take
    /// any time. Work that hangs then keeps its record for ever. It is off by default.
    pub fn auto_renew(self, on: bool) -> Self {
        self.with(|config| config.share.auto_renew = on)
    }

    /// Sets a consumer property by its Java or librdkafka name. Those of offsets, isolation and
    /// assignors mean nothing to a share group.
    pub fn set(self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        Self { settings: self.settings.set(key, value), ..self }
    }

    fn with(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.settings.config);
        self
    }

    /// Makes the consumer, which joins its group in the background. It acquires nothing until
    /// [`recv`](ShareConsumer::recv) is called.
    pub fn build(self) -> Result<ShareConsumer> {
        let (config, subscription) = self.settings.for_share_group()?;
        if config.consumer.guarantee != Guarantee::AtLeastOnce {
            return Err(Error::config("a share consumer accepts only finished records")
                .advise("leave commit.guarantee at at_least_once"));
        }
        if config.consumer.has_own_reset && config.share.reset.is_none() {
            tracing::warn!("a share group ignores auto.offset.reset; set {SHARE_RESET}");
        }
        let cluster = self.client.cluster();
        // Timers must follow the client's clock, whichever thread builds the consumer.
        let _clock = cluster.runtime().enter();
        // Kafka 4.1 takes only a UUID in its own text form.
        let member_id = URL_SAFE_NO_PAD.encode(cluster.rng().u128(..).to_be_bytes());
        let (member, events) =
            Member::start_in_share_group(cluster, &config.group, member_id.clone())?;
        let shared = Arc::new(Shared::new(cluster, &config, member));
        let sender = Sender {
            group_id: GroupId(str_bytes(&shared.group)),
            member_id: str_bytes(&member_id),
            acquire_mode: config.share.acquire_mode,
        };
        let joining =
            Joining { client: self.client.clone(), subscription, reset: config.share.reset };
        cluster.spawn(Driver::new(shared.clone(), sender).run(joining, events));
        Ok(ShareConsumer::new(shared))
    }
}

/// The property refuses `none`, with a message that lists what a share group has.
pub(crate) fn reset_value(policy: ResetPolicy) -> &'static str {
    match policy {
        ResetPolicy::Earliest => "earliest",
        ResetPolicy::Latest => "latest",
        ResetPolicy::Error => "none",
    }
}

impl fmt::Debug for ShareConsumerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ShareConsumerBuilder").field(&self.settings).finish()
    }
}
