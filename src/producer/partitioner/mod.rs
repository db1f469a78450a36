//! Choosing a record's partition.

mod hash;
mod lookup;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::accumulator::BatchQueue;
use crate::config::{KeyHash, ProducerSettings, Unkeyed};
use crate::error::{Error, ErrorKind, Result};

/// Your own rule for placing records that name no partition.
///
/// It runs on the sending thread, or on the producer's task for records that were enqueued before
/// their topic's metadata arrived. It may be asked more than once about a record that has to wait
/// for room in the buffer. Closures implement it.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use milena::producer::Partitions;
///
/// let audit_to_last = |key: Option<&[u8]>, partitions: &Partitions| {
///     key?.starts_with(b"audit-").then_some(partitions.count() - 1)
/// };
/// let producer = kafka.producer().partitioner(audit_to_last).build()?;
/// # Ok(()) }
/// ```
pub trait Partitioner: Send + Sync + 'static {
    /// The record's partition, or `None` to leave the choice to the built-in rules.
    fn partition(&self, key: Option<&[u8]>, partitions: &Partitions) -> Option<i32>;
}

impl<F> Partitioner for F
where
    F: Fn(Option<&[u8]>, &Partitions) -> Option<i32> + Send + Sync + 'static,
{
    fn partition(&self, key: Option<&[u8]>, partitions: &Partitions) -> Option<i32> {
        self(key, partitions)
    }
}

/// A topic's partitions, as a [`Partitioner`] sees them.
pub struct Partitions {
    topic: Arc<str>,
    /// Never empty.
    queues: Vec<Arc<BatchQueue>>,
    /// The partitioner's position for records without a key.
    cursor: AtomicUsize,
}

impl Partitions {
    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// How many partitions there are, available or not. It is at least 1.
    pub fn count(&self) -> i32 {
        self.queues.len() as i32
    }

    /// Whether the partition has a leader, and the last attempt to write to it did not fail.
    pub fn is_available(&self, partition: i32) -> bool {
        let queue = usize::try_from(partition).ok().and_then(|index| self.queues.get(index));
        queue.is_some_and(|queue| queue.is_available())
    }

    pub(super) fn new(topic: Arc<str>, queues: Vec<Arc<BatchQueue>>, cursor: usize) -> Self {
        let cursor = AtomicUsize::new(cursor % queues.len());
        Self { topic, queues, cursor }
    }

    pub(super) fn queues(&self) -> &[Arc<BatchQueue>] {
        &self.queues
    }

    /// Moves on from a sticky partition whose batch is full or gone. If another thread has done so
    /// already, its choice stands.
    pub(super) fn unstick(&self, from: usize) -> &BatchQueue {
        let next = self.usable_from(from + 1);
        let moved = self.cursor.compare_exchange(from, next, Relaxed, Relaxed);
        &self.queues[moved.map_or_else(|theirs| theirs, |_| next)]
    }

    /// The first partition from `start` on that is available and not backed up, or failing that
    /// the least backed up.
    fn usable_from(&self, start: usize) -> usize {
        let count = self.queues.len();
        let mut best = (usize::MAX, start % count);
        for index in (start..start + count).map(|index| index % count) {
            match self.queues[index].congestion() {
                0 => return index,
                congestion if congestion < best.0 => best = (congestion, index),
                _ => {}
            }
        }
        best.1
    }

    fn next_in_turn(&self) -> usize {
        let mut chosen = 0;
        let _ = self.cursor.fetch_update(Relaxed, Relaxed, |cursor| {
            chosen = self.usable_from(cursor);
            Some(chosen + 1)
        });
        chosen
    }

    fn next_at_random(&self) -> usize {
        let seed = self.cursor.fetch_add(1, Relaxed);
        self.usable_from(fastrand::Rng::with_seed(seed as u64).usize(..self.queues.len()))
    }

    fn exactly(&self, partition: i32) -> Result<Choice> {
        match usize::try_from(partition) {
            Ok(index) if index < self.queues.len() => Ok(Choice::Fixed(index)),
            _ => {
                let last = self.count() - 1;
                let message = format!("no such partition; the topic has partitions 0 to {last}");
                Err(Error::new(ErrorKind::UnknownPartition, message)
                    .in_partition(&(self.topic.clone(), partition).into()))
            }
        }
    }
}

impl fmt::Debug for Partitions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} partitions of {}", self.count(), self.topic)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Choice {
    Fixed(usize),
    /// Holds only while the batch that earlier unkeyed records joined is still open.
    Sticky(usize),
}

pub(super) struct PartitionRules {
    custom: Option<Arc<dyn Partitioner>>,
    key_hash: KeyHash,
    unkeyed: Unkeyed,
}

impl PartitionRules {
    pub(super) fn new(settings: &ProducerSettings, custom: Option<Arc<dyn Partitioner>>) -> Self {
        Self { custom, key_hash: settings.key_hash, unkeyed: settings.unkeyed }
    }

    /// The first partition for records without a key. Round-robin promises to start at 0. The
    /// others start at random, or many short-lived producers would all write to partition 0.
    pub(super) fn first_cursor(&self, rng: &mut fastrand::Rng) -> usize {
        if self.unkeyed == Unkeyed::RoundRobin { 0 } else { rng.u32(..) as usize }
    }

    #[inline(always)]
    pub(super) fn choose(
        &self,
        partitions: &Partitions,
        explicit: Option<i32>,
        key: Option<&[u8]>,
    ) -> Result<Choice> {
        if let Some(partition) = explicit {
            return partitions.exactly(partition);
        }
        if let Some(custom) = &self.custom
            && let Some(partition) = ask(&**custom, partitions, key)?
        {
            return partitions.exactly(partition);
        }
        let key = match key {
            None | Some([]) if self.unkeyed == Unkeyed::AsEmptyKey => Some(&[][..]),
            Some([]) if self.key_hash == KeyHash::Crc32 => None,
            key => key,
        };
        let count = partitions.queues.len() as u32;
        if let Some(index) = key.and_then(|key| hash::partition(self.key_hash, key, count)) {
            return Ok(Choice::Fixed(index as usize));
        }
        Ok(match self.unkeyed {
            Unkeyed::RoundRobin => Choice::Fixed(partitions.next_in_turn()),
            Unkeyed::Random => Choice::Fixed(partitions.next_at_random()),
            Unkeyed::Sticky | Unkeyed::AsEmptyKey => {
                Choice::Sticky(partitions.cursor.load(Relaxed))
            }
        })
    }
}

#[inline(never)]
fn ask(
    custom: &dyn Partitioner,
    partitions: &Partitions,
    key: Option<&[u8]>,
) -> Result<Option<i32>> {
    catch_unwind(AssertUnwindSafe(|| custom.partition(key, partitions))).map_err(|_| {
        Error::new(ErrorKind::Handler, "the partitioner panicked")
            .in_topic(partitions.topic.clone())
    })
}
