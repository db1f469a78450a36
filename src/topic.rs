//! The name of a partition, and the rules for topic names.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};

/// One partition of one topic. Cloning it costs a reference count.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    topic: Arc<str>,
    partition: i32,
}

impl TopicPartition {
    /// Names partition `partition` of `topic`.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number, counted from 0.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    pub(crate) fn shared_topic(&self) -> &Arc<str> {
        &self.topic
    }
}

impl<T: Into<Arc<str>>> From<(T, i32)> for TopicPartition {
    fn from((topic, partition): (T, i32)) -> Self {
        Self::new(topic, partition)
    }
}

impl From<&TopicPartition> for TopicPartition {
    fn from(partition: &TopicPartition) -> Self {
        partition.clone()
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

impl fmt::Debug for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) const MAX_NAME_LEN: usize = 249;

/// Refuses a name that no broker would accept, before it can spoil a request shared with others.
pub(crate) fn check_name(topic: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if matches!(topic, "" | "." | "..") || topic.len() > MAX_NAME_LEN || !topic.chars().all(allowed)
    {
        let shown: String = topic.chars().take(MAX_NAME_LEN).collect();
        return Err(Error::new(
            ErrorKind::InvalidInput,
            format!(
                "{shown:?} is not a valid topic name: use 1 to {MAX_NAME_LEN} letters, digits, \
                 '.', '_' and '-'"
            ),
        ));
    }
    Ok(())
}

/// Nests entries under their topics, as requests do. Topics come in order of name.
pub(crate) fn by_topic<'a, T>(
    entries: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> BTreeMap<Arc<str>, Vec<T>> {
    let mut topics: BTreeMap<Arc<str>, Vec<T>> = BTreeMap::new();
    for (partition, entry) in entries {
        topics.entry(partition.topic.clone()).or_default().push(entry);
    }
    topics
}

/// The partitions that a response lists under one topic. They share its name.
pub(crate) fn partitions_of(topic: &str, numbers: &[i32]) -> impl Iterator<Item = TopicPartition> {
    let topic = Arc::<str>::from(topic);
    numbers.iter().map(move |&number| TopicPartition::new(topic.clone(), number))
}
