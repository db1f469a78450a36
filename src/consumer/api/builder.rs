//! Setting up a [`Consumer`].

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Consumer, Handle};
use crate::client::Client;
use crate::config::{Config, GroupProtocol, Guarantee, Isolation, ResetPolicy, Value, bounded};
use crate::consumer::assignor::Assignor;
use crate::consumer::group::{Subscription, whole_name};
use crate::consumer::position::Position;
use crate::consumer::tasks;
use crate::error::{Error, Result};
use crate::topic::TopicPartition;

impl Client {
    /// Starts to set up a consumer, from the consumer properties that the client was given.
    pub fn consumer(&self) -> ConsumerBuilder {
        ConsumerBuilder {
            client: self.clone(),
            config: self.config().clone(),
            topics: None,
            pattern: None,
            partitions: Vec::new(),
            assignors: Vec::new(),
            first_error: None,
        }
    }
}

/// The settings for a new [`Consumer`]. A bad setting is reported by [`build`](Self::build).
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use milena::consumer::{Position, ResetPolicy};
///
/// // A member of a group.
/// let member = kafka
///     .consumer()
///     .group("billing")
///     .topics(["orders"])
///     .reset(ResetPolicy::Latest)
///     .set("fetch.max.bytes", "10000000")
///     .build()?;
///
/// // The last 100 offsets of one partition and what follows them, without a group.
/// let tail = kafka.consumer().assign([(("orders", 0), Position::BeforeEnd(100))]).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    pub(crate) config: Config,
    topics: Option<Vec<String>>,
    pattern: Option<String>,
    partitions: Vec<(TopicPartition, Position)>,
    assignors: Vec<Arc<dyn Assignor>>,
    first_error: Option<Error>,
}

impl ConsumerBuilder {
    /// The consumer group. Subscribing and committing need one.
    #[doc(alias = "group.id")]
    pub fn group(mut self, id: impl AsRef<str>) -> Self {
        self.config.group.id = Value::new(id.as_ref()).optional();
        self
    }

    /// Subscribes to these topics.
    pub fn topics(mut self, topics: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let topics = topics.into_iter().map(|topic| topic.as_ref().to_owned());
        self.topics.get_or_insert_default().extend(topics);
        self
    }

    /// Subscribes to every topic, present or future, whose whole name matches this regular
    /// expression.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.pattern = Some(pattern.into());
        self
    }

    /// Leaves the topics whose whole name matches this regular expression out of every
    /// subscription. A broker that matches the pattern itself, under KIP-848, does not.
    #[doc(alias = "topic.blacklist")]
    pub fn exclude(mut self, pattern: &str) -> Self {
        match whole_name(pattern) {
            Ok(regex) => self.config.consumer.excluded_topics = Some(regex),
            Err(error) => self.first_error = self.first_error.or(Some(error)),
        }
        self
    }

    /// Reads these partitions without subscribing. See [`Consumer::assign`].
    pub fn assign<P: Into<TopicPartition>>(
        mut self,
        partitions: impl IntoIterator<Item = (P, Position)>,
    ) -> Self {
        self.partitions.extend(partitions.into_iter().map(|(name, start)| (name.into(), start)));
        self
    }

    /// Where to start without a commit, or outside the log. The default is the earliest offset.
    #[doc(alias = "auto.offset.reset")]
    pub fn reset(mut self, policy: ResetPolicy) -> Self {
        (self.config.consumer.reset, self.config.consumer.has_own_reset) = (policy, true);
        self
    }

    /// Which records of transactions to see. The default is the committed ones.
    #[doc(alias = "isolation.level")]
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.config.consumer.isolation = isolation;
        self
    }

    /// What is committed. The default is what has been marked done.
    #[doc(alias = "commit.guarantee")]
    pub fn guarantee(mut self, guarantee: Guarantee) -> Self {
        self.config.consumer.guarantee = guarantee;
        self
    }

    /// Whether to commit periodically, before giving up a partition, and on close. It is on by
    /// default.
    #[doc(alias = "enable.auto.commit")]
    pub fn auto_commit(mut self, on: bool) -> Self {
        self.config.consumer.auto_commit = on;
        self
    }

    /// The time between automatic commits. The default is 5 seconds.
    #[doc(alias = "auto.commit.interval.ms")]
    pub fn auto_commit_interval(mut self, interval: Duration) -> Self {
        self.config.consumer.auto_commit_interval = bounded(interval);
        self
    }

    /// Also sends [`Event::Committed`](super::Event::Committed) for automatic commits that succeed.
    pub fn commit_events(mut self, on: bool) -> Self {
        self.config.consumer.commit_events = on;
        self
    }

    /// Sends [`Event::EndOfPartition`](super::Event::EndOfPartition).
    #[doc(alias = "enable.partition.eof")]
    pub fn end_of_partition_events(mut self, on: bool) -> Self {
        self.config.consumer.end_of_partition_events = on;
        self
    }

    /// How long a revocation that [`Consumer::recv`] or a record stream answers waits for records
    /// that other tasks still hold. The default is 5 seconds.
    #[doc(alias = "revocation.grace.ms")]
    pub fn revocation_grace(mut self, grace: Duration) -> Self {
        self.config.consumer.revocation_grace = Some(bounded(grace));
        self
    }

    /// The most records in one [`Batch`](crate::consumer::Batch). The default is 500.
    #[doc(alias = "max.poll.records")]
    pub fn max_poll_records(mut self, count: usize) -> Self {
        self.config.consumer.max_poll_records = count;
        self
    }

    /// The budget for all that the consumer buffers. The default is 32 MiB.
    #[doc(alias("consumer.buffer.bytes", "queued.max.messages.kbytes"))]
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.config.consumer.buffer_bytes = bytes;
        self
    }

    /// How much data a broker waits for before it answers a fetch. The default is one byte.
    #[doc(alias = "fetch.min.bytes")]
    pub fn fetch_min_bytes(mut self, bytes: usize) -> Self {
        self.config.consumer.fetch_min_bytes = bytes;
        self
    }

    /// The longest that a broker waits for that data. The default is 500 milliseconds.
    #[doc(alias("fetch.max.wait.ms", "fetch.wait.max.ms"))]
    pub fn fetch_max_wait(mut self, wait: Duration) -> Self {
        self.config.consumer.fetch_max_wait = bounded(wait);
        self
    }

    /// Makes the consumer a static member, which keeps its partitions over a quick restart.
    #[doc(alias = "group.instance.id")]
    pub fn instance_id(mut self, id: impl AsRef<str>) -> Self {
        self.config.group.instance_id = Value::new(id.as_ref()).optional();
        self
    }

    /// How the group agrees on who reads what. The default is the classic protocol.
    #[doc(alias = "group.protocol")]
    pub fn group_protocol(mut self, protocol: GroupProtocol) -> Self {
        self.config.group.protocol = protocol;
        self
    }

    /// How long the group waits for a member that has gone silent. The default is 45 seconds.
    #[doc(alias = "session.timeout.ms")]
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.config.group.session_timeout = bounded(timeout);
        self
    }

    /// The time between heartbeats. The default is 3 seconds.
    #[doc(alias = "heartbeat.interval.ms")]
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.config.group.heartbeat_interval = bounded(interval);
        self
    }

    /// How long the application may stay away from reading before the consumer leaves its group,
    /// and how long it may take over a revocation. The default is 5 minutes.
    #[doc(alias = "max.poll.interval.ms")]
    pub fn max_poll_interval(mut self, interval: Duration) -> Self {
        self.config.group.max_poll_interval = bounded(interval);
        self
    }

    /// Offers this assignor to the group, after those added before and in place of the defaults.
    #[doc(alias = "partition.assignment.strategy")]
    pub fn assignor(mut self, assignor: impl Assignor + 'static) -> Self {
        self.assignors.push(Arc::new(assignor));
        self
    }

    /// Declares that one member must get partition N of each of these topics.
    pub fn co_partitioned(mut self, topics: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let topics = topics.into_iter().map(|topic| topic.as_ref().to_owned());
        self.config.group.co_partitioned.push(topics.collect());
        self
    }

    /// Follows librdkafka where milena otherwise differs. This is for the rdkafka drop-in.
    ///
    /// - An `Assigned` event only offers partitions. What is read is what the application
    ///   [`assign`](Consumer::assign)s, whether or not it was offered.
    /// - A member may commit partitions that it does not own, which can undo another's commits.
    /// - Each `subscribe` starts an eager group's rebalance, even with the same topics.
    /// - Each refusal of a fetch is reported, unless it only means that the leader has moved.
    #[doc(hidden)]
    pub fn librdkafka_rules(mut self, on: bool) -> Self {
        self.config.consumer.assigns_itself = on;
        self.config.consumer.reports_each_refusal = on;
        self
    }

    /// Sets a consumer property by its Java or librdkafka name. Those of connections belong to the
    /// client, and are refused.
    #[doc(alias(
        "fetch.max.bytes",
        "max.partition.fetch.bytes",
        "fetch.message.max.bytes",
        "max.decompressed.batch.bytes",
        "check.crcs",
        "allow.auto.create.topics",
        "group.remote.assignor"
    ))]
    pub fn set(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let outcome = self.config.set_for_role(key.as_ref(), value.as_ref());
        self.first_error = self.first_error.or(outcome.err());
        self
    }

    /// Whether the topic is among those named, or matches the pattern.
    pub(crate) fn subscribes_to(&self, topic: &str) -> bool {
        Subscription::new(self.topics.iter().flatten(), self.pattern.as_deref())
            .is_ok_and(|it| it.topics().any(|name| name == topic) || it.pattern_matches(topic))
    }

    /// The checked settings and topics, for a member of a share group.
    pub(crate) fn for_share_group(self) -> Result<(Config, Subscription)> {
        self.first_error.map_or(Ok(()), Err)?;
        self.config.consumer.validate()?;
        if self.pattern.is_some() || !self.partitions.is_empty() || self.topics.is_none() {
            return Err(Error::config("a share group needs the names of its topics")
                .advise("it takes no pattern, and no partitions"));
        }
        let subscription = Subscription::new(self.topics.unwrap_or_default(), None)?;
        let auto_create = self.config.consumer.auto_create_topics;
        Ok((self.config, subscription.auto_create(auto_create)))
    }

    /// Makes the consumer, which joins its group and starts fetching in the background.
    pub fn build(self) -> Result<Consumer> {
        self.first_error.map_or(Ok(()), Err)?;
        self.config.consumer.validate()?;
        let subscription = (self.topics.is_some() || self.pattern.is_some())
            .then(|| Subscription::new(self.topics.unwrap_or_default(), self.pattern.as_deref()))
            .transpose()?;
        if self.config.group.id.is_none() {
            if subscription.is_some() {
                return Err(Error::config("subscribing to topics needs a group")
                    .advise("set group.id, or assign partitions"));
            }
            if self.config.consumer.guarantee == Guarantee::AtMostOnce {
                return Err(Error::config("at-most-once delivery needs a group to commit to")
                    .advise("set group.id"));
            }
        }
        if subscription.is_some() && !self.partitions.is_empty() {
            return Err(Error::config("a consumer either subscribes or is assigned partitions"));
        }

        let shared = tasks::start(self.client.cluster(), &self.config, self.assignors)?;
        let consumer = Consumer(Arc::new(Handle(shared)));
        match subscription {
            Some(subscription) => consumer.core().subscribe(subscription)?,
            None => consumer.assign(self.partitions)?,
        }
        Ok(consumer)
    }
}

impl fmt::Debug for ConsumerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerBuilder")
            .field("topics", &self.topics)
            .field("pattern", &self.pattern)
            .field("partitions", &self.partitions)
            .field("consumer", &self.config.consumer)
            .field("group", &self.config.group)
            .finish_non_exhaustive()
    }
}
