//! The record accumulator, which the application's threads append to and the driver drains.
//!
//! Appending a record takes one lock, that of its partition's queue. The other locks are taken once
//! for each batch, or while a topic's partitions are still unknown.

mod batch_queue;
mod budget;
mod compressors;
mod context;
pub(super) mod cost;
mod deadlines;
mod flush_tracker;
mod pool;
mod routes;
mod split;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;

use batch_queue::Stick;
pub(super) use batch_queue::{BatchQueue, IncomingRecord, OpenBatch};
use budget::Budget;
pub(super) use budget::Permit;
use compressors::Compressors;
pub(super) use context::{AppendError, BatchContext, MemorySource};
use cost::BatchExtras;
pub(super) use deadlines::deadline_passed;
pub(super) use flush_tracker::FlushGuard;
use flush_tracker::FlushTracker;
use pool::{BufferPool, contiguous_capacity};
use routes::Routes;

use super::commands::{Command, DriverCommands};
use super::delivery::Appended;
use super::partitioner::{Choice, PartitionRules, Partitioner, Partitions};
use super::sequencer::{ProducerIdAndEpoch, REMEMBERED_BATCHES};
use super::unreported::UnreportedFailures;
use crate::config::{ClientSettings, ProducerSettings};
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::{PartitionGauges, PartitionMetrics};
use crate::record::{Header, PAGE_SIZE};
use crate::sync::{AtomicUsize, lock};
use crate::topic::{self, MAX_NAME_LEN, TopicPartition};

/// Upper bounds on the bytes that a Produce request adds around its batches. The first is for each
/// request, besides the client id and the transactional id. The second is for each partition,
/// besides its topic's name.
const REQUEST_OVERHEAD: usize = 40;
pub(super) const PARTITION_OVERHEAD: usize = 16;
/// The size of a full batch without `batch.size`, unless its partition is backed up.
const USUAL_BATCH_BYTES: usize = 256 << 10;
/// The largest that such a batch grows to. Brokers and the hosted services take this by default.
const LARGEST_BATCH_BYTES: usize = 1_000_000;
/// The longest topic name that librdkafka asks a broker about.
const LONGEST_UNCHECKED_NAME: usize = 512;

/// How much is waiting for its outcome, sent or not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Buffered {
    records: usize,
    bytes: usize,
    sent_records: usize,
    sent_bytes: usize,
}

impl Buffered {
    /// The number of records.
    pub fn records(&self) -> usize {
        self.records
    }

    /// Their encoded size, before compression.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The part that has not been sent to a broker even once.
    #[must_use]
    #[doc(hidden)]
    pub fn unsent(&self) -> Self {
        Self::default().plus(self.records - self.sent_records, self.bytes - self.sent_bytes)
    }

    pub(super) fn plus(self, records: usize, bytes: usize) -> Self {
        Self { records: self.records + records, bytes: self.bytes + bytes, ..self }
    }

    fn all_sent(self) -> Self {
        Self { sent_records: self.records, sent_bytes: self.bytes, ..self }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            sent_records: self.sent_records + other.sent_records,
            sent_bytes: self.sent_bytes + other.sent_bytes,
            ..self.plus(other.records, other.bytes)
        }
    }
}

/// The batches that the driver has not taken yet, and the state that it shares with the
/// application's threads.
///
/// A topic is *routed* once its partitions are known, and then each has a [`BatchQueue`]. Until
/// then the topic's records wait in one *unrouted* queue.
///
/// Invariants:
///
/// - Records keep their order. A route is published only while the topic's unrouted queue is empty,
///   so a new record cannot overtake one that waited for metadata.
/// - Each batch holds a [`Permit`] for its memory and a [`FlushGuard`] until it has its outcome.
/// - A record is appended whole or not at all, and appending never waits for memory.
/// - `unrouted` or `queues` may be locked before a queue's own lock, but never after it.
pub(crate) struct Accumulator {
    pub(super) budget: Arc<Budget>,
    pub(super) flush_tracker: Arc<FlushTracker>,
    pub(super) commands: Arc<DriverCommands>,
    pub(super) pool: BufferPool,
    pub(super) rules: PartitionRules,
    pub(super) unreported: Arc<UnreportedFailures>,
    /// A copy for the application to read. The driver has the original.
    pub(super) id_and_epoch: Mutex<Option<ProducerIdAndEpoch>>,
    /// The bytes that one request has for its batches and their per-partition overhead.
    pub(super) request_room: usize,
    leaves_names_to_brokers: bool,
    batch_bytes: usize,
    grows_batches: bool,
    batch_records: usize,
    compressors: Option<Arc<Compressors>>,
    routes: Routes,
    /// The records of topics whose partitions are not known yet. Routes change only under this
    /// lock.
    unrouted: Mutex<BTreeMap<Arc<str>, Arc<BatchQueue>>>,
    queues: Mutex<Vec<Arc<BatchQueue>>>,
    /// The length of `queues`, for threads that hold a queue's lock and so must not take that one.
    partition_count: AtomicUsize,
}

impl Accumulator {
    pub(super) fn new(
        settings: &ProducerSettings,
        client: &ClientSettings,
        partitioner: Option<Arc<dyn Partitioner>>,
        runtime: &Handle,
    ) -> Self {
        let ids =
            client.client_id.len() + settings.transactional_id.as_ref().map_or(0, String::len);
        let request_room = settings.max_request_bytes.saturating_sub(REQUEST_OVERHEAD + ids);
        let batch_room = request_room.saturating_sub(PARTITION_OVERHEAD + MAX_NAME_LEN);
        let budget = Budget::new(settings);
        let commands = Arc::<DriverCommands>::default();
        Self {
            pool: BufferPool::new(budget.clone()),
            budget,
            flush_tracker: Arc::new(FlushTracker::new(commands.clone())),
            compressors: match client.seed {
                // Other threads would keep a seeded run from repeating itself.
                Some(_) => None,
                None => Compressors::new(settings, runtime, &commands),
            },
            commands,
            rules: PartitionRules::new(settings, partitioner),
            unreported: Arc::default(),
            id_and_epoch: Mutex::default(),
            request_room,
            leaves_names_to_brokers: settings.librdkafka_rules,
            batch_bytes: settings.batch_bytes.unwrap_or(USUAL_BATCH_BYTES).min(batch_room),
            grows_batches: settings.grows_batches(),
            batch_records: settings.batch_records,
            routes: Routes::default(),
            unrouted: Mutex::default(),
            queues: Mutex::default(),
            partition_count: 0.into(),
        }
    }

    #[inline(always)]
    pub(super) fn append<'a, H: Iterator<Item = Header<'a>> + Clone, T: Appended>(
        &self,
        topic: &str,
        incoming: &IncomingRecord<'a, H>,
        memory: MemorySource<'_>,
    ) -> Result<T, AppendError> {
        self.flush_tracker.check_accepting()?;
        let is_too_large = |size: usize| {
            size + PARTITION_OVERHEAD + topic.len() > self.request_room
                || size > self.budget.capacity()
        };
        if is_too_large(incoming.record.size_bound())
            && is_too_large(incoming.record.size_alone())
            && !incoming.options.is_some_and(|options| options.is_forwarded)
        {
            return Err(self.too_large(topic, incoming.record.size_alone()).into());
        }
        match self.routes.kept(topic) {
            Some(partitions) => self.append_routed(partitions, incoming, memory),
            None => self.append_by_name(topic, incoming, memory),
        }
    }

    // `append` and `append_routed` have no loop. The compiler would prepare for a second round, which
    // hardly ever comes, at a cost to every record.
    #[inline(never)]
    fn append_by_name<'a, H: Iterator<Item = Header<'a>> + Clone, T: Appended>(
        &self,
        topic: &str,
        incoming: &IncomingRecord<'a, H>,
        mut memory: MemorySource<'_>,
    ) -> Result<T, AppendError> {
        let mut routes;
        let partitions = loop {
            routes = self.routes.all();
            if let Some(partitions) = routes.get(topic) {
                break partitions;
            }
            if let Some(pending) = self.append_unrouted(topic, incoming, &mut memory)? {
                return Ok(pending);
            }
        };
        self.append_routed(partitions, incoming, memory)
    }

    #[inline(always)]
    pub(super) fn append_routed<'a, H: Iterator<Item = Header<'a>> + Clone, T: Appended>(
        &self,
        partitions: &Partitions,
        incoming: &IncomingRecord<'a, H>,
        mut memory: MemorySource<'_>,
    ) -> Result<T, AppendError> {
        let (index, stick) =
            match self.rules.choose(partitions, incoming.partition, incoming.key)? {
                Choice::Fixed(index) => (index, Stick::No),
                Choice::Sticky(index) => (index, Stick::Continue),
            };
        match partitions.queues()[index].append(self, incoming, &mut memory, stick)? {
            Some(pending) => Ok(pending),
            None => self.append_unstuck(partitions, index, incoming, memory),
        }
    }

    /// Moves on from the sticky partition at `index`, whose batch is full or gone.
    #[cold]
    fn append_unstuck<'a, H: Iterator<Item = Header<'a>> + Clone, T: Appended>(
        &self,
        partitions: &Partitions,
        index: usize,
        incoming: &IncomingRecord<'a, H>,
        mut memory: MemorySource<'_>,
    ) -> Result<T, AppendError> {
        let queue = partitions.unstick(index);
        let pending = queue.append_rarely(self, incoming, &mut memory, Stick::Start)?;
        Ok(pending.expect("only `Stick::Continue` declines a record"))
    }

    /// Appends to the topic's unrouted queue, and asks the driver for metadata if that queue is
    /// new. `None` means that the topic has just been routed, so the caller should look again.
    #[cold]
    fn append_unrouted<'a, H: Iterator<Item = Header<'a>> + Clone, T: Appended>(
        &self,
        topic: &str,
        incoming: &IncomingRecord<'a, H>,
        memory: &mut MemorySource<'_>,
    ) -> Result<Option<T>, AppendError> {
        let mut unrouted = lock(&self.unrouted);
        if self.routes.all().contains_key(topic) {
            return Ok(None);
        }
        if let Some(queue) = unrouted.get(topic) {
            return queue.append_rarely(self, incoming, memory, Stick::No);
        }
        let can_be_asked_for =
            (1..=LONGEST_UNCHECKED_NAME).contains(&topic.len()) && !topic.contains('\0');
        if !(self.leaves_names_to_brokers && can_be_asked_for) {
            topic::check_name(topic)?;
        }
        let (topic, queue) = (Arc::<str>::from(topic), BatchQueue::new(None));
        let pending = queue.append_rarely(self, incoming, memory, Stick::No)?;
        unrouted.insert(topic.clone(), Arc::new(queue));
        self.commands.submit(Command::LoadTopic { topic, reply: None });
        Ok(pending)
    }

    #[cold]
    fn too_large(&self, topic: &str, size: usize) -> Error {
        if let Err(error) = topic::check_name(topic) {
            return error;
        }
        let room = self.request_room.saturating_sub(PARTITION_OVERHEAD + topic.len());
        let (limit, setting) = match self.budget.capacity() {
            capacity if capacity < room => (capacity, "buffer.memory"),
            _ => (room, "max.request.size"),
        };
        let message =
            format!("the record takes {size} bytes, and {setting} leaves room for {limit}");
        Error::new(ErrorKind::RecordTooLarge, message).in_topic(topic)
    }

    /// Whether the budget has ample room for a full batch in every partition.
    fn has_few_partitions(&self) -> bool {
        let all_full = self.partition_count.load(Relaxed).saturating_mul(self.batch_bytes);
        all_full <= self.budget.capacity() / 4 * 3
    }

    /// The size at which a backed-up partition's batches are full.
    ///
    /// Only five batches of a partition can be in flight, so on a long link their size sets its
    /// throughput. They grow only as far as the budget has room for five of every partition, and to
    /// a size of which a whole number fills a request.
    fn backed_up_batch_bytes(&self) -> usize {
        if !self.grows_batches {
            return self.batch_bytes;
        }
        let in_flight = self.partition_count.load(Relaxed).saturating_mul(REMEMBERED_BATCHES);
        let share = (self.budget.capacity() / in_flight.max(1)).max(1);
        let room = self.request_room.min(LARGEST_BATCH_BYTES);
        let size = room / room.div_ceil(share).max(1);
        size.saturating_sub(PARTITION_OVERHEAD + MAX_NAME_LEN).max(self.batch_bytes)
    }

    /// Has other threads compress the partition's waiting batches, if it is backed up.
    pub(super) fn compress_ahead(&self, queue: &Arc<BatchQueue>) {
        if let Some(compressors) = &self.compressors
            && queue.offer_for_compression()
        {
            compressors.add(queue.clone());
        }
    }

    /// The driver has taken a batch, which may have made room for another compressed copy.
    pub(super) fn resume_compressing(&self) {
        self.compressors.iter().for_each(Compressors::resume);
    }

    /// Frees the memory that is kept only for later batches.
    pub(super) fn release_spare(&self) {
        self.pool.clear();
        self.compressors.iter().for_each(|compressors| compressors.release_spare());
    }

    /// Waits for enough memory for one record. `None` once the producer is closed.
    pub(super) async fn wait_for_room(&self, size: usize) -> Option<Permit> {
        // The record may open a batch with a contiguous buffer, so ask for that much. The part that
        // is not used is released.
        let contiguous = contiguous_capacity(size, self.batch_bytes, self.batch_bytes);
        let room = (contiguous.min(self.budget.max_preallocation()), size.div_ceil(PAGE_SIZE));
        let mut room = pin!(self.budget.reserve(cost::of_batch(room, BatchExtras::default())));
        poll_fn(|cx| {
            let room = room.as_mut().poll(cx);
            if room.is_pending() {
                // Flush only once we are queued for memory. From then on released memory comes to
                // us first, so no new batch can take it and linger.
                self.begin_flush();
            }
            room
        })
        .await
    }

    /// Makes every existing batch ready to send at once. Returns the flush generation that follows
    /// theirs.
    pub(super) fn begin_flush(&self) -> u64 {
        if self.flush_tracker.end_generation() {
            self.commands.begin_flush();
        }
        self.flush_tracker.generation()
    }

    pub(super) fn add_partition(
        &self,
        sender_index: usize,
        partition: TopicPartition,
    ) -> Arc<BatchQueue> {
        let queue = Arc::new(BatchQueue::new(Some((sender_index, partition))));
        lock(&self.queues).push(queue.clone());
        self.partition_count.fetch_add(1, Relaxed);
        queue
    }

    pub(super) fn unrouted_queue(&self, topic: &str) -> Option<Arc<BatchQueue>> {
        lock(&self.unrouted).get(topic).cloned()
    }

    pub(super) fn unrouted_queues(&self) -> Vec<(Arc<str>, Arc<BatchQueue>)> {
        lock(&self.unrouted).iter().map(|(topic, queue)| (topic.clone(), queue.clone())).collect()
    }

    /// Sets or removes the topic's route. Returns `false`, and changes nothing, while the topic has
    /// unrouted records.
    pub(super) fn try_route(&self, topic: &Arc<str>, route: Option<&Arc<Partitions>>) -> bool {
        let mut unrouted = lock(&self.unrouted);
        if unrouted.get(topic).is_some_and(|queue| queue.oldest().is_some()) {
            return false;
        }
        unrouted.remove(topic);
        self.routes.set(topic, route);
        true
    }

    pub(super) fn buffered(&self) -> Buffered {
        let add = |sum: Buffered, queue: &Arc<BatchQueue>| sum.merge(queue.buffered());
        let unrouted = lock(&self.unrouted).values().fold(Buffered::default(), add);
        lock(&self.queues).iter().fold(unrouted, add)
    }

    pub(super) fn buffered_by_partition(&self) -> BTreeMap<TopicPartition, Buffered> {
        let queues = lock(&self.queues);
        queues
            .iter()
            .filter_map(|queue| Some((queue.partition()?.clone(), queue.buffered())))
            .collect()
    }
}

impl PartitionGauges for Accumulator {
    fn report(&self, into: &mut Vec<PartitionMetrics>) {
        let partitions = self.buffered_by_partition().into_iter();
        into.extend(
            partitions.map(|(name, buffered)| PartitionMetrics::produced(name, buffered.bytes)),
        );
    }
}
