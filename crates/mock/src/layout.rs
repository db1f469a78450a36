//! The cluster's metadata: brokers, topics, and who leads what.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::Code;

pub(crate) const MAX_NAME_BYTES: usize = 249;

/// A topic to [create](crate::MockCluster::create_topic_with), with its settings.
#[derive(Clone, Debug)]
#[must_use]
pub struct TopicSpec {
    pub(crate) name: String,
    pub(crate) partitions: i32,
    pub(crate) replication: Option<usize>,
    pub(crate) config: TopicConfig,
}

impl TopicSpec {
    /// A topic with Kafka's default settings and up to three replicas.
    pub fn new(name: impl Into<String>, partitions: i32) -> Self {
        let config =
            TopicConfig { max_message_bytes: 1_048_588, compacted: false, log_append_time: false };
        Self { name: name.into(), partitions, replication: None, config }
    }

    /// The number of replicas of each partition.
    pub fn replication(mut self, factor: usize) -> Self {
        self.replication = Some(factor);
        self
    }

    /// The largest batch that the topic takes (`max.message.bytes`).
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.config.max_message_bytes = bytes;
        self
    }

    /// Refuses records without a key, as `cleanup.policy=compact` does. Records are removed only
    /// by [`MockCluster::compact`](crate::MockCluster::compact).
    pub fn compacted(mut self) -> Self {
        self.config.compacted = true;
        self
    }

    /// Stamps produced batches with the cluster's time (`message.timestamp.type=LogAppendTime`).
    pub fn log_append_time(mut self) -> Self {
        self.config.log_append_time = true;
        self
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TopicConfig {
    pub(crate) max_message_bytes: usize,
    pub(crate) compacted: bool,
    pub(crate) log_append_time: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Layout {
    pub(crate) brokers: BTreeMap<i32, Broker>,
    pub(crate) controller: i32,
    pub(crate) topics: BTreeMap<String, Topic>,
    names: BTreeMap<Uuid, String>,
}

#[derive(Clone)]
pub(crate) struct Broker {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) rack: Option<String>,
    pub(crate) running: bool,
}

#[derive(Clone)]
pub(crate) struct Topic {
    pub(crate) id: Uuid,
    pub(crate) replication: usize,
    pub(crate) config: TopicConfig,
    pub(crate) partitions: Vec<Placement>,
}

#[derive(Clone)]
pub(crate) struct Placement {
    pub(crate) leader: Option<i32>,
    pub(crate) epoch: i32,
    /// Never empty.
    pub(crate) replicas: Vec<i32>,
    pub(crate) following: Following,
}

/// What a test has decided about a partition's followers.
#[derive(Clone, Default)]
pub(crate) struct Following {
    /// Where the leader sends every consumer, whatever its rack.
    pub(crate) preferred: Option<i32>,
    /// The ends of a follower's log, where they are not the leader's.
    pub(crate) start: Option<i64>,
    pub(crate) end: Option<i64>,
}

impl Placement {
    pub(crate) fn new(leader: Option<i32>, replicas: Vec<i32>) -> Self {
        Self { leader, epoch: 0, replicas, following: Following::default() }
    }

    /// Compares the leader epoch that a request carries, if any, with the true one.
    pub(crate) fn check_epoch(&self, claimed: i32) -> Result<(), Code> {
        match claimed {
            -1 => Ok(()),
            _ if claimed < self.epoch => Err(Code::FencedLeaderEpoch),
            _ if claimed > self.epoch => Err(Code::UnknownLeaderEpoch),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_replica(&self, broker: i32, claimed_epoch: i32) -> Result<(), Code> {
        if !self.replicas.contains(&broker) {
            return Err(Code::NotLeaderOrFollower);
        }
        self.check_epoch(claimed_epoch)
    }

    pub(crate) fn check_leader(&self, broker: i32, claimed_epoch: i32) -> Result<(), Code> {
        self.check_replica(broker, claimed_epoch)?;
        (self.leader == Some(broker)).then_some(()).ok_or(Code::NotLeaderOrFollower)
    }
}

impl Layout {
    pub(crate) fn running(&self) -> impl Iterator<Item = (i32, &Broker)> {
        self.brokers.iter().filter(|(_, broker)| broker.running).map(|(&id, broker)| (id, broker))
    }

    pub(crate) fn is_running(&self, id: i32) -> bool {
        self.brokers.get(&id).is_some_and(|broker| broker.running)
    }

    /// Replicas share one log, so every one that runs is in sync.
    pub(crate) fn in_sync(&self, placement: &Placement) -> impl Iterator<Item = i32> {
        placement.replicas.iter().copied().filter(|&id| self.is_running(id))
    }

    pub(crate) fn topic(&self, name: &str) -> Result<&Topic, Code> {
        self.topics.get(name).ok_or(Code::UnknownTopicOrPartition)
    }

    pub(crate) fn topic_mut(&mut self, name: &str) -> Result<&mut Topic, Code> {
        self.topics.get_mut(name).ok_or(Code::UnknownTopicOrPartition)
    }

    pub(crate) fn name_of(&self, id: Uuid) -> Result<&str, Code> {
        self.names.get(&id).map(String::as_str).ok_or(Code::UnknownTopicId)
    }

    /// The name of a topic that a request gives either by name or by id.
    pub(crate) fn resolve<'a>(&'a self, name: &'a str, id: Uuid) -> Result<&'a str, Code> {
        if name.is_empty() { self.name_of(id) } else { Ok(name) }
    }

    pub(crate) fn placement(&self, topic: &str, partition: i32) -> Result<&Placement, Code> {
        self.topic(topic)?.partitions.get(partition as usize).ok_or(Code::UnknownTopicOrPartition)
    }

    pub(crate) fn placement_mut(
        &mut self,
        topic: &str,
        partition: i32,
    ) -> Result<&mut Placement, Code> {
        let placements = &mut self.topic_mut(topic)?.partitions;
        placements.get_mut(partition as usize).ok_or(Code::UnknownTopicOrPartition)
    }

    /// The leader and its epoch, for an answer that redirects the client (KIP-951).
    pub(crate) fn leader_hint(&self, topic: &str, partition: i32) -> Option<(i32, i32)> {
        let placement = self.placement(topic, partition).ok()?;
        Some((placement.leader?, placement.epoch))
    }

    /// Partition `index` starts on broker `index % brokers + 1`, so that tests can predict it.
    pub(crate) fn place(&self, index: i32, replication: usize) -> Placement {
        let ring = self.brokers.keys().copied().cycle();
        let replicas = ring.skip(index as usize % self.brokers.len()).take(replication);
        let replicas: Vec<i32> = replicas.collect();
        let leader = replicas.iter().copied().find(|&id| self.is_running(id));
        Placement::new(leader, replicas)
    }

    pub(crate) fn insert_topic(&mut self, name: &str, topic: Topic) {
        self.names.insert(topic.id, name.to_owned());
        self.topics.insert(name.to_owned(), topic);
    }

    pub(crate) fn remove_topic(&mut self, name: &str) -> Result<(), Code> {
        let topic = self.topics.remove(name).ok_or(Code::UnknownTopicOrPartition)?;
        self.names.remove(&topic.id);
        Ok(())
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), Code> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let valid =
        !matches!(name, "" | "." | "..") && name.len() <= MAX_NAME_BYTES && name.bytes().all(legal);
    valid.then_some(()).ok_or(Code::InvalidTopicException)
}
