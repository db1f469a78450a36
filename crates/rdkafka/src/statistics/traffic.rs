//! What a client has written or read, counted for its statistics.

use std::collections::BTreeMap;
use std::sync::Mutex;

use milena::TopicPartition;

use super::Statistics;
use super::window::Samples;
use crate::config::NativeClientConfig;
use crate::wait::lock;

/// What librdkafka counts as a message's bytes.
#[inline]
pub(crate) fn size_of_message(key: Option<&[u8]>, value: Option<&[u8]>) -> u64 {
    (key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len)) as u64
}

/// By topic first, so that a name can be looked up without allocating.
pub(crate) struct Traffic(Mutex<BTreeMap<String, TopicTraffic>>);

#[derive(Default)]
struct TopicTraffic {
    /// Messages and their bytes.
    partitions: BTreeMap<i32, (u64, u64)>,
    /// These two cover the time since the last report.
    batch_messages: Samples,
    batch_bytes: Samples,
}

impl Traffic {
    /// Counting costs time for each message, so it is done only if there are statistics.
    pub(crate) fn if_wanted(config: &NativeClientConfig) -> Option<Self> {
        config.interval("statistics.interval.ms").map(|_| Self(Mutex::default()))
    }

    pub(crate) fn add(&self, topic: &str, partition: i32, messages: u64, bytes: u64) {
        self.change(topic, |topic| {
            let totals = topic.partitions.entry(partition).or_default();
            *totals = (totals.0 + messages, totals.1 + bytes);
        });
    }

    pub(crate) fn add_batch(&self, topic: &str, messages: usize, bytes: usize) {
        self.change(topic, |topic| {
            topic.batch_messages.add(messages as i64);
            topic.batch_bytes.add(bytes as i64);
        });
    }

    /// Each partition with its messages and their bytes.
    pub(crate) fn totals(&self) -> Vec<(TopicPartition, u64, u64)> {
        let mut all = Vec::new();
        for (name, topic) in &*lock(&self.0) {
            all.extend(topic.partitions.iter().map(|(&partition, &(messages, bytes))| {
                (TopicPartition::new(name.as_str(), partition), messages, bytes)
            }));
        }
        all
    }

    /// Fills in each topic's windows, and starts new ones.
    pub(crate) fn describe_batches(&self, statistics: &mut Statistics) {
        for (name, traffic) in &mut *lock(&self.0) {
            if let Some(topic) = statistics.topics.get_mut(name) {
                topic.batchcnt = std::mem::take(&mut traffic.batch_messages).into_window();
                topic.batchsize = std::mem::take(&mut traffic.batch_bytes).into_window();
            }
        }
    }

    fn change(&self, topic: &str, change: impl FnOnce(&mut TopicTraffic)) {
        let mut topics = lock(&self.0);
        match topics.get_mut(topic) {
            Some(known) => change(known),
            None => change(topics.entry(topic.to_owned()).or_default()),
        }
    }
}
