//! What an assignor is shown: the members, and the topics that they subscribe to.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::topic::TopicPartition;

/// A group at the moment of a rebalance.
#[derive(Debug, Clone)]
pub struct Group {
    members: Vec<Member>,
    topics: Vec<Topic>,
    topic_indexes: HashMap<Arc<str>, usize>,
    /// For each topic, the indexes of its subscribers, ascending and never empty.
    subscribers: Vec<Vec<usize>>,
}

impl Group {
    /// Describes a group, to test an assignor with. Of members with one id, or topics with one
    /// name, the first counts.
    pub fn new(
        members: impl IntoIterator<Item = Member>,
        topics: impl IntoIterator<Item = Topic>,
    ) -> Self {
        let mut members: Vec<_> = members.into_iter().collect();
        members.sort_by(|a, b| a.id.cmp(&b.id));
        members.dedup_by(|a, b| a.id == b.id);
        members.sort_by_cached_key(Member::sort_key);

        let mut subscribers_by_topic: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, member) in members.iter().enumerate() {
            for topic in member.topics() {
                subscribers_by_topic.entry(topic).or_default().push(index);
            }
        }
        let mut topics: Vec<_> = topics.into_iter().filter(|t| t.partition_count > 0).collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        let (subscribers, topics): (_, Vec<_>) = topics
            .into_iter()
            .filter_map(|t| Some((subscribers_by_topic.remove(t.name())?, t)))
            .unzip();
        let topic_indexes = topics.iter().map(|topic| topic.name.clone()).zip(0..).collect();
        Self { members, topics, topic_indexes, subscribers }
    }

    /// The members, in the order that Java's assignors use: static members by instance id, then
    /// the others by member id.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The topics that exist and have a subscriber, by name.
    pub fn topics(&self) -> &[Topic] {
        &self.topics
    }

    /// The members that subscribe to one of [`topics`](Self::topics), in the order of
    /// [`members`](Self::members).
    pub fn subscribers(&self, topic: &str) -> impl Iterator<Item = &Member> + use<'_> {
        let indexes = self.topic_indexes.get(topic).map_or(&[][..], |&t| &self.subscribers[t]);
        indexes.iter().map(|&member| &self.members[member])
    }

    pub(super) fn topics_with_subscribers(&self) -> impl Iterator<Item = (&Topic, &[usize])> {
        self.topics.iter().zip(self.subscribers.iter().map(Vec::as_slice))
    }

    pub(super) fn is_subscribed(&self, member: usize, topic: usize) -> bool {
        self.subscribers[topic].binary_search(&member).is_ok()
    }

    /// The index of the partition's topic and its own, if the group has such a partition.
    pub(super) fn locate(&self, partition: &TopicPartition) -> Option<(usize, usize)> {
        let topic = *self.topic_indexes.get(partition.topic())?;
        let index = usize::try_from(partition.partition()).ok()?;
        (index < self.topics[topic].len()).then_some((topic, index))
    }

    /// One `value` for each partition, to be indexed by what [`locate`](Self::locate) gives.
    pub(super) fn table<T: Clone>(&self, value: T) -> Vec<Vec<T>> {
        self.topics.iter().map(|topic| vec![value.clone(); topic.len()]).collect()
    }
}

/// One member, as its JoinGroup subscription describes it. It may be any client, and the partitions
/// that it reports as owned may be stale.
#[derive(Debug, Clone)]
pub struct Member {
    id: String,
    topics: Vec<Arc<str>>,
    pub(super) instance_id: Option<String>,
    pub(super) rack: Option<String>,
    owned: Vec<TopicPartition>,
    generation: Option<i32>,
    pub(super) user_data: Option<Bytes>,
}

impl Member {
    /// A member that subscribes to `topics` and owns nothing.
    pub fn new(id: impl Into<String>, topics: impl IntoIterator<Item: Into<Arc<str>>>) -> Self {
        let mut topics: Vec<_> = topics.into_iter().map(Into::into).collect();
        topics.sort_unstable();
        topics.dedup();
        Self {
            id: id.into(),
            topics,
            instance_id: None,
            rack: None,
            owned: Vec::new(),
            generation: None,
            user_data: None,
        }
    }

    /// Sets [`instance_id`](Self::instance_id).
    pub fn with_instance_id(self, instance_id: impl Into<String>) -> Self {
        Self { instance_id: Some(instance_id.into()), ..self }
    }

    /// Sets [`rack`](Self::rack).
    pub fn with_rack(self, rack: impl Into<String>) -> Self {
        Self { rack: Some(rack.into()), ..self }
    }

    /// Sets [`owned`](Self::owned) and [`generation`](Self::generation).
    pub fn with_owned(
        self,
        owned: impl IntoIterator<Item = TopicPartition>,
        generation: i32,
    ) -> Self {
        Self {
            owned: owned.into_iter().collect(),
            generation: known_generation(generation),
            ..self
        }
    }

    /// Sets [`user_data`](Self::user_data).
    pub fn with_user_data(self, user_data: impl Into<Bytes>) -> Self {
        Self { user_data: Some(user_data.into()), ..self }
    }

    /// The id that the coordinator gave it, which changes when it restarts.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its `group.instance.id`, if it is a static member.
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }

    /// Its `client.rack`.
    pub fn rack(&self) -> Option<&str> {
        self.rack.as_deref().filter(|rack| !rack.is_empty())
    }

    /// The topics that it subscribes to, by name. Some may not exist.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().map(|topic| &**topic)
    }

    /// The partitions that it is still reading. Only a cooperative member has any.
    pub fn owned(&self) -> &[TopicPartition] {
        &self.owned
    }

    /// The generation of its last assignment. Of two members that own one partition, the one with
    /// the lower generation is out of date.
    pub fn generation(&self) -> Option<i32> {
        self.generation
    }

    /// What its assignor's [`user_data`](super::Assignor::user_data) gave.
    pub fn user_data(&self) -> Option<&[u8]> {
        self.user_data.as_deref()
    }

    /// Java compares strings in UTF-16, whose order differs from UTF-8's.
    fn sort_key(&self) -> (bool, Vec<u16>) {
        let name = self.instance_id().unwrap_or(&self.id);
        (self.instance_id.is_none(), name.encode_utf16().collect())
    }
}

/// On the wire, -1 stands for no generation.
pub(super) fn known_generation(generation: i32) -> Option<i32> {
    (generation >= 0).then_some(generation)
}

/// A topic whose partitions are to be assigned.
#[derive(Debug, Clone)]
pub struct Topic {
    name: Arc<str>,
    partition_count: i32,
    replica_racks: Vec<Vec<String>>,
}

impl Topic {
    /// A topic whose replicas are in no known rack.
    pub fn new(name: impl Into<Arc<str>>, partition_count: i32) -> Self {
        Self { name: name.into(), partition_count: partition_count.max(0), replica_racks: vec![] }
    }

    /// Sets [`replica_racks`](Self::replica_racks), with one list for each partition from 0 on.
    pub fn with_replica_racks(
        self,
        racks: impl IntoIterator<Item: IntoIterator<Item: Into<String>>>,
    ) -> Self {
        let of_partition = racks.into_iter().take(self.len());
        let replica_racks = of_partition.map(|r| r.into_iter().map(Into::into).collect()).collect();
        Self { replica_racks, ..self }
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many partitions it has.
    pub fn partition_count(&self) -> i32 {
        self.partition_count
    }

    /// Its partitions, in order.
    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        (0..self.len()).map(|index| self.partition(index))
    }

    /// The racks that hold a replica of `partition`.
    pub fn replica_racks(&self, partition: i32) -> impl Iterator<Item = &str> {
        let racks = usize::try_from(partition).ok().and_then(|index| self.replica_racks.get(index));
        racks.into_iter().flatten().map(String::as_str)
    }

    pub(super) fn len(&self) -> usize {
        self.partition_count as usize
    }

    pub(super) fn partition(&self, index: usize) -> TopicPartition {
        TopicPartition::new(self.name.clone(), index as i32)
    }
}
