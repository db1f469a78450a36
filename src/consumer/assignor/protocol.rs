//! Subscriptions and assignments as they travel in JoinGroup and SyncGroup.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as Assigned;
use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition as Owned;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};

use super::group::known_generation;
use super::{Assignor, Group, Member, Topic, catching_panics};
use crate::error::{Error, Result};
use crate::topic::{self, TopicPartition, check_name, partitions_of};
use crate::wire::{decode_embedded, encode_embedded, str_bytes, topic_name};

/// This member's metadata for one assignor. `owned` is what it still reads, and `previous` its last
/// assignment, received in `generation` (-1 if there was none).
pub(crate) fn encode_subscription(
    assignor: &dyn Assignor,
    topics: &BTreeSet<Arc<str>>,
    owned: &[TopicPartition],
    previous: &[TopicPartition],
    generation: i32,
    rack: Option<&str>,
) -> Result<Bytes> {
    let owned = by_topic(owned).into_iter().map(|(topic, partitions)| {
        Owned::default().with_topic(topic_name(&topic)).with_partitions(partitions)
    });
    encode_embedded(
        &ConsumerProtocolSubscription::default()
            .with_topics(topics.iter().map(|topic| str_bytes(topic)).collect())
            .with_user_data(catching_panics(|| {
                Ok(assignor.user_data(previous, known_generation(generation)))
            })?)
            .with_owned_partitions(owned.collect())
            .with_generation_id(generation)
            .with_rack_id(rack.map(str_bytes)),
    )
}

/// The partitions in a SyncGroup response, sorted and without repeats.
pub(crate) fn decode_assignment(bytes: Bytes) -> Result<Vec<TopicPartition>> {
    // The coordinator sends no bytes at all to a member that the leader did not mention.
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let assignment: ConsumerProtocolAssignment = decode_embedded(bytes)?;
    let mut partitions = Vec::new();
    for entry in &assignment.assigned_partitions {
        check_name(&entry.topic).map_err(|e| Error::protocol("bad assignment").caused_by(e))?;
        partitions.extend(partitions_of(&entry.topic, &entry.partitions));
    }
    if let Some(negative) = partitions.iter().find(|partition| partition.partition() < 0) {
        return Err(Error::protocol("bad assignment: no such partition").in_partition(negative));
    }
    partitions.sort_unstable();
    partitions.dedup();
    Ok(partitions)
}

/// What the leader learns from its JoinGroup response, before it has the topics' metadata.
#[derive(Debug, Clone)]
pub(crate) struct Subscriptions(Vec<Member>);

impl Subscriptions {
    /// Takes each member's id, instance id and metadata. A member whose metadata cannot be read
    /// gets no partitions, so that one broken client does not stop the whole group.
    pub(crate) fn decode(
        members: impl IntoIterator<Item = (String, Option<String>, Bytes)>,
    ) -> Self {
        Self(members.into_iter().map(|(id, instance, bytes)| member(id, instance, bytes)).collect())
    }

    /// Every topic that any member subscribes to, leaving out names that no topic can have.
    pub(crate) fn topics(&self) -> BTreeSet<Arc<str>> {
        let names: BTreeSet<&str> = self.0.iter().flat_map(Member::topics).collect();
        names.into_iter().filter(|name| check_name(name).is_ok()).map(Arc::from).collect()
    }

    /// Each member's id and encoded assignment, as [`Group::assign`] decides it.
    pub(crate) fn assign(
        self,
        assignor: &dyn Assignor,
        topics: impl IntoIterator<Item = Topic>,
    ) -> Result<Vec<(String, Bytes)>> {
        let group = Group::new(self.0, topics);
        let plan = group.assign(assignor)?;
        let ids = group.members().iter().map(Member::id);
        ids.map(|id| Ok((id.to_owned(), encode_assignment(plan.partitions(id))?))).collect()
    }
}

fn member(id: String, instance_id: Option<String>, metadata: Bytes) -> Member {
    let subscription = decode_embedded(metadata).unwrap_or_else(|error| {
        tracing::warn!(member = id, %error, "a member of the group will get no partitions");
        ConsumerProtocolSubscription::default()
    });
    let owned = subscription.owned_partitions.iter();
    let owned = owned.flat_map(|entry| partitions_of(&entry.topic, &entry.partitions));
    let mut member = Member::new(id, subscription.topics.iter().map(|topic| topic.as_str()))
        .with_owned(owned, subscription.generation_id);
    member.instance_id = instance_id;
    member.rack = subscription.rack_id.map(|rack| rack.to_string());
    member.user_data = subscription.user_data;
    member
}

fn encode_assignment(partitions: &[TopicPartition]) -> Result<Bytes> {
    let entries = by_topic(partitions).into_iter().map(|(topic, partitions)| {
        Assigned::default().with_topic(topic_name(&topic)).with_partitions(partitions)
    });
    encode_embedded(
        &ConsumerProtocolAssignment::default().with_assigned_partitions(entries.collect()),
    )
}

pub(super) fn by_topic(partitions: &[TopicPartition]) -> BTreeMap<Arc<str>, Vec<i32>> {
    topic::by_topic(partitions.iter().map(|it| (it, it.partition())))
}
