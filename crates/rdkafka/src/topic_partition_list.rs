//! Lists of partitions, each with an offset.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use milena::TopicPartition;

use crate::bindings::{
    RD_KAFKA_OFFSET_BEGINNING, RD_KAFKA_OFFSET_END, RD_KAFKA_OFFSET_INVALID,
    RD_KAFKA_OFFSET_STORED, RD_KAFKA_OFFSET_TAIL_BASE,
};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use crate::wait::lock;

const BEGINNING: i64 = RD_KAFKA_OFFSET_BEGINNING as i64;
const END: i64 = RD_KAFKA_OFFSET_END as i64;
const STORED: i64 = RD_KAFKA_OFFSET_STORED as i64;
const TAIL_BASE: i64 = RD_KAFKA_OFFSET_TAIL_BASE as i64;
pub(crate) const INVALID: i64 = RD_KAFKA_OFFSET_INVALID as i64;

/// A place in a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Offset {
    /// The oldest message that is kept.
    Beginning,
    /// Where the next message will go.
    End,
    /// The group's committed offset.
    Stored,
    /// No place. To an assignment it means [`Stored`](Self::Stored).
    Invalid,
    /// This offset, which must not be negative.
    Offset(i64),
    /// This many offsets before the end, which must be at least 1.
    OffsetTail(i64),
}

impl Offset {
    /// Reads librdkafka's encoding, in which the other variants are negative numbers.
    pub fn from_raw(raw_offset: i64) -> Self {
        match raw_offset {
            BEGINNING => Self::Beginning,
            END => Self::End,
            STORED => Self::Stored,
            INVALID => Self::Invalid,
            ..=TAIL_BASE => Self::OffsetTail(TAIL_BASE - raw_offset),
            _ => Self::Offset(raw_offset),
        }
    }

    /// Writes librdkafka's encoding, unless the number is out of its variant's range.
    pub fn to_raw(self) -> Option<i64> {
        match self {
            Self::Beginning => Some(BEGINNING),
            Self::End => Some(END),
            Self::Stored => Some(STORED),
            Self::Invalid => Some(INVALID),
            Self::Offset(offset @ 0..) => Some(offset),
            Self::OffsetTail(count @ 1..) => TAIL_BASE.checked_sub(count),
            Self::Offset(_) | Self::OffsetTail(_) => None,
        }
    }
}

/// Applications change entries through a shared list, in `pre_rebalance` above all.
struct Entry {
    name: TopicPartition,
    values: Mutex<Values>,
}

#[derive(Clone)]
struct Values {
    offset: Offset,
    metadata: Option<Arc<str>>,
    error: Option<RDKafkaErrorCode>,
}

impl Clone for Entry {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), values: Mutex::new(lock(&self.values).clone()) }
    }
}

/// One entry of a [`TopicPartitionList`]. Changing it changes the list.
pub struct TopicPartitionListElem<'a> {
    entry: &'a Entry,
    /// Keeps borrowed text alive while another handle replaces it.
    metadata: OnceLock<Option<Arc<str>>>,
}

impl<'a> TopicPartitionListElem<'a> {
    /// The topic's name.
    pub fn topic(&self) -> &str {
        self.entry.name.topic()
    }

    /// How the call that filled the list went for this partition.
    pub fn error(&self) -> KafkaResult<()> {
        lock(&self.entry.values).error.map_or(Ok(()), |code| Err(KafkaError::OffsetFetch(code)))
    }

    /// The partition's number, or -1 for a whole topic.
    pub fn partition(&self) -> i32 {
        self.entry.name.partition()
    }

    /// The offset.
    pub fn offset(&self) -> Offset {
        lock(&self.entry.values).offset
    }

    /// Sets the offset, unless it has no [raw form](Offset::to_raw).
    pub fn set_offset(&mut self, offset: Offset) -> KafkaResult<()> {
        self.put_offset(checked(offset)?);
        Ok(())
    }

    /// The text that is committed with the offset.
    pub fn metadata(&self) -> &str {
        let text = self.metadata.get_or_init(|| lock(&self.entry.values).metadata.clone());
        text.as_deref().unwrap_or_default()
    }

    /// Sets the text that is committed with the offset.
    pub fn set_metadata<M>(&mut self, metadata: M)
    where
        M: AsRef<str>,
    {
        let text = Some(metadata.as_ref()).filter(|text| !text.is_empty()).map(Arc::from);
        lock(&self.entry.values).metadata = text;
        self.metadata.take();
    }

    pub(crate) fn name(&self) -> &'a TopicPartition {
        &self.entry.name
    }

    pub(crate) fn put_offset(&self, offset: Offset) {
        lock(&self.entry.values).offset = offset;
    }

    pub(crate) fn put_error(&self, error: Option<RDKafkaErrorCode>) {
        lock(&self.entry.values).error = error;
    }

    fn new(entry: &'a Entry) -> Self {
        Self { entry, metadata: OnceLock::new() }
    }
}

fn checked(offset: Offset) -> KafkaResult<Offset> {
    let refusal = KafkaError::SetPartitionOffset(RDKafkaErrorCode::InvalidArgument);
    offset.to_raw().map(|_| offset).ok_or(refusal)
}

impl<'a> PartialEq for TopicPartitionListElem<'a> {
    fn eq(&self, other: &TopicPartitionListElem<'a>) -> bool {
        (self.name(), self.offset(), self.metadata())
            == (other.name(), other.offset(), other.metadata())
    }
}

impl fmt::Debug for TopicPartitionListElem<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopicPartitionListElem")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .field("metadata", &self.metadata())
            .field("error", &self.error())
            .finish()
    }
}

/// Partitions in the order in which they were added. Equality ignores that order.
#[derive(Clone)]
pub struct TopicPartitionList(Vec<Entry>);

impl TopicPartitionList {
    /// An empty list.
    pub fn new() -> Self {
        Self::with_capacity(5)
    }

    /// An empty list with room for `capacity` entries, or for as many as memory allows.
    pub fn with_capacity(capacity: usize) -> Self {
        let mut entries = Vec::new();
        let _only_a_hint = entries.try_reserve_exact(capacity);
        Self(entries)
    }

    /// A list of the map's entries, in order of topic and partition.
    pub fn from_topic_map(topic_map: &HashMap<(String, i32), Offset>) -> KafkaResult<Self> {
        let mut entries = Vec::from_iter(topic_map);
        entries.sort_by_key(|(name, _)| *name);
        let mut list = Self::with_capacity(entries.len());
        for ((topic, partition), offset) in entries {
            list.add_partition(topic, *partition).set_offset(*offset)?;
        }
        Ok(list)
    }

    /// The number of entries.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// How many entries fit without growing.
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Adds a whole topic, as partition -1.
    pub fn add_topic_unassigned<'a>(&'a mut self, topic: &str) -> TopicPartitionListElem<'a> {
        self.add_partition(topic, -1)
    }

    /// Adds a partition with [`Offset::Invalid`], even if the list has it already.
    pub fn add_partition<'a>(
        &'a mut self,
        topic: &str,
        partition: i32,
    ) -> TopicPartitionListElem<'a> {
        self.push(TopicPartition::new(topic, partition), Offset::Invalid)
    }

    /// Adds the partitions from `start_partition` to `stop_partition`, both included.
    pub fn add_partition_range(&mut self, topic: &str, start_partition: i32, stop_partition: i32) {
        let topic = Arc::<str>::from(topic);
        for partition in start_partition..=stop_partition {
            self.push(TopicPartition::new(topic.clone(), partition), Offset::Invalid);
        }
    }

    /// Sets the offset of a partition that is in the list.
    pub fn set_partition_offset(
        &mut self,
        topic: &str,
        partition: i32,
        offset: Offset,
    ) -> KafkaResult<()> {
        let offset = checked(offset)?;
        let missing = KafkaError::SetPartitionOffset(RDKafkaErrorCode::UnknownPartition);
        self.find_partition(topic, partition).ok_or(missing)?.set_offset(offset)
    }

    /// [`add_partition`](Self::add_partition), then
    /// [`set_partition_offset`](Self::set_partition_offset).
    pub fn add_partition_offset(
        &mut self,
        topic: &str,
        partition: i32,
        offset: Offset,
    ) -> KafkaResult<()> {
        self.add_partition(topic, partition);
        self.set_partition_offset(topic, partition, offset)
    }

    /// The first entry for this partition.
    pub fn find_partition(
        &self,
        topic: &str,
        partition: i32,
    ) -> Option<TopicPartitionListElem<'_>> {
        self.iter().find(|entry| entry.partition() == partition && entry.topic() == topic)
    }

    /// Gives every entry the same offset.
    pub fn set_all_offsets(&mut self, offset: Offset) -> Result<(), KafkaError> {
        self.iter().try_for_each(|mut entry| entry.set_offset(offset))
    }

    /// All the entries.
    pub fn elements(&self) -> Vec<TopicPartitionListElem<'_>> {
        self.iter().collect()
    }

    /// The entries of one topic.
    pub fn elements_for_topic<'a>(&'a self, topic: &str) -> Vec<TopicPartitionListElem<'a>> {
        self.iter().filter(|entry| entry.topic() == topic).collect()
    }

    /// The offsets by topic and partition.
    pub fn to_topic_map(&self) -> HashMap<(String, i32), Offset> {
        self.iter().map(|it| ((it.topic().to_owned(), it.partition()), it.offset())).collect()
    }

    pub(crate) fn of(entries: impl IntoIterator<Item = (TopicPartition, Offset)>) -> Self {
        let mut list = Self::new();
        for (name, offset) in entries {
            list.push(name, offset);
        }
        list
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = TopicPartitionListElem<'_>> {
        self.0.iter().map(TopicPartitionListElem::new)
    }

    pub(crate) fn names(&self) -> Vec<TopicPartition> {
        self.0.iter().map(|entry| entry.name.clone()).collect()
    }

    pub(crate) fn push(
        &mut self,
        name: TopicPartition,
        offset: Offset,
    ) -> TopicPartitionListElem<'_> {
        let values = Mutex::new(Values { offset, metadata: None, error: None });
        self.0.push(Entry { name, values });
        TopicPartitionListElem::new(&self.0[self.0.len() - 1])
    }
}

impl PartialEq for TopicPartitionList {
    fn eq(&self, other: &Self) -> bool {
        self.count() == other.count()
            && self.iter().all(|it| other.find_partition(it.topic(), it.partition()) == Some(it))
    }
}

impl Default for TopicPartitionList {
    fn default() -> Self {
        Self::new()
    }
}

/// An entry whose offset has no raw form gets [`Offset::Invalid`] and an error.
impl FromIterator<(String, i32, Offset)> for TopicPartitionList {
    fn from_iter<I>(iter: I) -> Self
    where
        I: IntoIterator<Item = (String, i32, Offset)>,
    {
        let mut list = Self::new();
        for (topic, partition, offset) in iter {
            let mut entry = list.add_partition(&topic, partition);
            let refusal = entry.set_offset(offset).err();
            entry.put_error(refusal.and_then(|error| error.rdkafka_error_code()));
        }
        list
    }
}

impl FromIterator<((String, i32), Offset)> for TopicPartitionList {
    fn from_iter<I>(iter: I) -> Self
    where
        I: IntoIterator<Item = ((String, i32), Offset)>,
    {
        iter.into_iter().map(|((topic, partition), offset)| (topic, partition, offset)).collect()
    }
}

impl fmt::Debug for TopicPartitionList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !cfg!(before_0_38) {
            return f.debug_list().entries(self.iter()).finish();
        }
        let entries = self.iter().map(|it| {
            let (topic, partition) = (it.topic(), it.partition());
            let (offset, metadata, error) = (it.offset(), it.metadata(), it.error());
            format!("{topic}/{partition}: offset={offset:?} metadata={metadata:?}, error={error:?}")
        });
        write!(f, "TPL {{{}}}", Vec::from_iter(entries).join("; "))
    }
}
