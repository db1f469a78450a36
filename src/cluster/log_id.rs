//! Which log an offset belongs to.
//!
//! After a topic is recreated or the cluster is replaced, the same name means another log. The old
//! log's offsets are valid numbers there too, so a broker would store them, and the group would
//! skip records.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use uuid::Uuid;

use super::Metadata;
use crate::error::{Error, ErrorKind, Result};
use crate::net::Connection;
use crate::wire;

/// What tells a topic from others that have had its name. Parts that are unknown match anything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct LogId {
    /// A hash of the cluster's id, so that offsets can be copied without counting references.
    cluster: Option<u64>,
    topic: Option<Uuid>,
}

/// How a topic's name came to mean another log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LogChange {
    TopicRecreated,
    ClusterChanged,
}

impl LogId {
    pub(crate) fn of(metadata: &Metadata, topic: &str) -> Self {
        Self {
            cluster: metadata.cluster_id.as_deref().map(fingerprint),
            topic: metadata.topic(topic).and_then(|topic| topic.id),
        }
    }

    pub(crate) fn topic_id(self) -> Option<Uuid> {
        self.topic
    }

    /// For an offset that the application gives for a topic that it is not reading.
    pub(crate) fn of_any_topic(self) -> Self {
        Self { topic: None, ..self }
    }

    /// Fills the unknown parts from `earlier`. The topic id is unknown, for example, while brokers
    /// report that the topic does not exist.
    pub(crate) fn or(self, earlier: Self) -> Self {
        Self { cluster: self.cluster.or(earlier.cluster), topic: self.topic.or(earlier.topic) }
    }

    pub(crate) fn change_to(self, later: Self) -> Option<LogChange> {
        if differ(self.cluster, later.cluster) {
            return Some(LogChange::ClusterChanged);
        }
        differ(self.topic, later.topic).then_some(LogChange::TopicRecreated)
    }

    pub(crate) fn is_in_another_cluster_than(self, metadata: &Metadata) -> bool {
        differ(self.cluster, metadata.cluster_id.as_deref().map(fingerprint))
    }

    pub(crate) fn is_in_the_former_cluster(self, metadata: &Metadata) -> bool {
        let former = metadata.former_cluster_id.as_deref().map(fingerprint);
        former.is_some() && self.cluster == former
    }
}

impl LogChange {
    /// Why an offset of the old log is not committed.
    pub(crate) fn refusal(self) -> Error {
        let text = match self {
            Self::TopicRecreated => "the offset is of a topic that was deleted and recreated",
            Self::ClusterChanged => "the offset is of another cluster, which the client has left",
        };
        Error::new(ErrorKind::NotAssigned, text)
    }
}

/// The cluster id and topic ids as the broker that will store the offsets knows them.
#[derive(Default)]
pub(crate) struct BrokerLogs {
    cluster: Option<u64>,
    topics: BTreeMap<String, Result<Option<Uuid>>>,
}

impl BrokerLogs {
    /// Asks about the topics whose ids are known, if there are any. The cached metadata will not
    /// do, since a consumer that is not fetching can be minutes behind.
    pub(crate) async fn ask(connection: &Connection, logs: Vec<(&str, LogId)>) -> Result<Self> {
        let names: BTreeSet<&str> =
            logs.into_iter().filter(|(_, log)| log.topic.is_some()).map(|(name, _)| name).collect();
        if names.is_empty() {
            return Ok(Self::default());
        }
        let topic = |name| MetadataRequestTopic::default().with_name(Some(wire::topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(names.into_iter().map(topic).collect()))
            .with_allow_auto_topic_creation(false);
        // The commit itself has not been sent, so its error must not say that it may have been
        // written.
        let response = connection.call(&request).await.map_err(|it| it.maybe_written(false))?;
        Error::check(response.error_code).map_err(|error| error.retriable(true))?;
        let topics = response.topics.into_iter().filter_map(|topic| {
            let id = Some(topic.topic_id).filter(|id| !id.is_nil());
            Some((topic.name?.to_string(), Error::check(topic.error_code).map(|()| id)))
        });
        let cluster = response.cluster_id.as_deref().map(fingerprint);
        Ok(Self { cluster, topics: topics.collect() })
    }

    /// Fails unless the broker's topic of this name is the one that `log` identifies.
    pub(crate) fn check(&self, topic: &str, log: LogId) -> Result<()> {
        // A producer may keep offsets in another cluster than their consumer reads.
        if log.topic.is_none() || differ(log.cluster, self.cluster) {
            return Ok(());
        }
        let left_out = || Error::protocol("the metadata leaves out the topic").retriable(true);
        let id = self.topics.get(topic).ok_or_else(left_out)?.clone()?;
        if differ(log.topic, id) { Err(LogChange::TopicRecreated.refusal()) } else { Ok(()) }
    }
}

fn differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one != other)
}

fn fingerprint(cluster_id: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(cluster_id)
}
