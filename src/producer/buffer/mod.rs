//! What senders and the producer's task share: the way from a record to its partition's batch.
//!
//! A record takes one lock, its partition's. All else that is shared is touched once per batch.

mod budget;
mod claim;
pub(super) mod cost;
mod inbox;
mod ledger;
mod pool;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;

use budget::Budget;
pub(super) use budget::Permit;
pub(super) use claim::{Claim, Denial, Funds};
use cost::Notes;
use inbox::Stick;
pub(super) use inbox::{Entry, Inbox, OpenBatch};
use ledger::Ledger;
pub(super) use ledger::Ticket;
use pool::{Pool, whole_capacity};

use super::delivery::Slot;
use super::mailbox::{Command, Mailbox};
use super::partitioner::{Choice, Partitioner, Partitions, Rules};
use super::sequencer::Identity;
use super::unseen::UnseenFailures;
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::{PartitionGauges, PartitionMetrics};
use crate::record::{Header, PAGE_SIZE};
use crate::sync::{AtomicUsize, lock};
use crate::topic::{self, MAX_NAME_LEN, TopicPartition};

/// Upper bounds on what a produce request adds: once, besides the client's and the transactional
/// id, and for each batch, besides its topic's name.
const REQUEST_OVERHEAD: usize = 40;
pub(super) const SLOT_OVERHEAD: usize = 16;

/// How much is waiting for its outcome, sent or not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Buffered {
    records: usize,
    bytes: usize,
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

    pub(super) fn plus(self, records: usize, bytes: usize) -> Self {
        Self { records: self.records + records, bytes: self.bytes + bytes }
    }
}

pub(crate) struct Buffer {
    pub(super) budget: Arc<Budget>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) pool: Pool,
    pub(super) rules: Rules,
    pub(super) unseen: Arc<UnseenFailures>,
    /// For the application to read. The task has its own.
    pub(super) identity: Mutex<Option<Identity>>,
    /// The room for batches and their slots in one request.
    pub(super) request_room: usize,
    batch_bytes: usize,
    batch_records: usize,
    routes: ArcSwap<BTreeMap<Arc<str>, Arc<Partitions>>>,
    /// Topics without a route. A route is published only under this lock, once the topic's inbox
    /// here is empty, so that no record overtakes one that waited.
    unrouted: Mutex<BTreeMap<Arc<str>, Arc<Inbox>>>,
    lanes: Mutex<Vec<Arc<Inbox>>>,
    /// For senders, which must not take the lock on `lanes` while they hold an inbox's.
    lane_count: AtomicUsize,
}

impl Buffer {
    pub(super) fn new(
        settings: &ProducerSettings,
        client_id: &str,
        partitioner: Option<Arc<dyn Partitioner>>,
    ) -> Self {
        let ids = client_id.len() + settings.transactional_id.as_ref().map_or(0, String::len);
        let request_room = settings.max_request_bytes.saturating_sub(REQUEST_OVERHEAD + ids);
        let batch_room = request_room.saturating_sub(SLOT_OVERHEAD + MAX_NAME_LEN);
        let budget = Budget::new(settings);
        let mailbox = Arc::<Mailbox>::default();
        Self {
            pool: Pool::new(budget.clone()),
            budget,
            ledger: Arc::new(Ledger::new(mailbox.clone())),
            mailbox,
            rules: Rules::new(settings, partitioner),
            unseen: Arc::default(),
            identity: Mutex::default(),
            request_room,
            batch_bytes: settings.batch_bytes.min(batch_room),
            batch_records: settings.batch_records,
            routes: ArcSwap::default(),
            unrouted: Mutex::default(),
            lanes: Mutex::default(),
            lane_count: 0.into(),
        }
    }

    #[inline]
    pub(super) fn accept<'a, H: Iterator<Item = Header<'a>> + Clone>(
        &self,
        topic: &str,
        entry: &Entry<'a, H>,
        mut funds: Funds<'_>,
    ) -> Result<Slot, Denial> {
        self.ledger.check()?;
        let size = entry.record.size_alone();
        if size + SLOT_OVERHEAD + topic.len() > self.request_room || size > self.budget.capacity() {
            return Err(self.too_large(topic, size).into());
        }
        loop {
            if let Some(partitions) = self.routes.load().get(topic) {
                return self.place(partitions, entry, funds);
            }
            if let Some(slot) = self.hold(topic, entry, &mut funds)? {
                return Ok(slot);
            }
        }
    }

    #[inline]
    pub(super) fn place<'a, H: Iterator<Item = Header<'a>> + Clone>(
        &self,
        partitions: &Partitions,
        entry: &Entry<'a, H>,
        mut funds: Funds<'_>,
    ) -> Result<Slot, Denial> {
        let (index, mut stick) = match self.rules.choose(partitions, entry.partition, entry.key)? {
            Choice::Fixed(index) => (index, Stick::No),
            Choice::Sticky(index) => (index, Stick::Continue),
        };
        let mut inbox = &*partitions.inboxes()[index];
        loop {
            match inbox.append(self, entry, &mut funds, stick)? {
                Some(slot) => return Ok(slot),
                None => (inbox, stick) = (partitions.unstick(index), Stick::Start),
            }
        }
    }

    /// Keeps the record until its topic has a route. `None` means that it has one now.
    #[cold]
    fn hold<'a, H: Iterator<Item = Header<'a>> + Clone>(
        &self,
        topic: &str,
        entry: &Entry<'a, H>,
        funds: &mut Funds<'_>,
    ) -> Result<Option<Slot>, Denial> {
        let mut unrouted = lock(&self.unrouted);
        if self.routes.load().contains_key(topic) {
            return Ok(None);
        }
        if let Some(inbox) = unrouted.get(topic) {
            return inbox.append(self, entry, funds, Stick::No);
        }
        topic::check_name(topic)?;
        let (topic, inbox) = (Arc::<str>::from(topic), Inbox::new(None, self.batch_bytes));
        let slot = inbox.append(self, entry, funds, Stick::No)?;
        unrouted.insert(topic.clone(), Arc::new(inbox));
        self.mailbox.post(Command::Follow { topic, reply: None });
        Ok(slot)
    }

    #[cold]
    fn too_large(&self, topic: &str, size: usize) -> Error {
        if let Err(error) = topic::check_name(topic) {
            return error;
        }
        let room = self.request_room.saturating_sub(SLOT_OVERHEAD + topic.len());
        let (limit, setting) = match self.budget.capacity() {
            capacity if capacity < room => (capacity, "buffer.memory"),
            _ => (room, "max.request.size"),
        };
        let message =
            format!("the record takes {size} bytes, and {setting} leaves room for {limit}");
        Error::new(ErrorKind::RecordTooLarge, message).in_topic(topic)
    }

    /// Whether the budget has ample room for a full batch in every partition.
    fn has_few_lanes(&self) -> bool {
        let all_full = self.lane_count.load(Relaxed).saturating_mul(self.batch_bytes);
        all_full <= self.budget.capacity() / 4 * 3
    }

    /// Room for one record, or `None` once the producer is closed.
    pub(super) async fn wait_for_room(&self, size: usize) -> Option<Permit> {
        // The record may open a batch that gets a whole buffer. What is not needed goes back.
        let whole = whole_capacity(size, self.batch_bytes, self.batch_bytes);
        let room = (whole.min(self.budget.slack()), size.div_ceil(PAGE_SIZE));
        let mut room = pin!(self.budget.reserve(cost::of_batch(room, Notes::default())));
        poll_fn(|cx| {
            let room = room.as_mut().poll(cx);
            if room.is_pending() {
                // Only now that we are in line can no lingering batch take more.
                self.hurry();
            }
            room
        })
        .await
    }

    /// Ends the lingering of every batch so far, and gives the first generation after them.
    pub(super) fn hurry(&self) -> u64 {
        if self.ledger.end_generation() {
            self.mailbox.hurry();
        }
        self.ledger.generation()
    }

    pub(super) fn add_lane(&self, lane: usize, partition: TopicPartition) -> Arc<Inbox> {
        let inbox = Arc::new(Inbox::new(Some((lane, partition)), self.batch_bytes));
        lock(&self.lanes).push(inbox.clone());
        self.lane_count.fetch_add(1, Relaxed);
        inbox
    }

    pub(super) fn held(&self, topic: &str) -> Option<Arc<Inbox>> {
        lock(&self.unrouted).get(topic).cloned()
    }

    pub(super) fn all_held(&self) -> Vec<(Arc<str>, Arc<Inbox>)> {
        lock(&self.unrouted).iter().map(|(topic, inbox)| (topic.clone(), inbox.clone())).collect()
    }

    /// Sets or removes the topic's route, unless records are still held for it.
    pub(super) fn try_route(&self, topic: &Arc<str>, route: Option<&Arc<Partitions>>) -> bool {
        let mut unrouted = lock(&self.unrouted);
        if unrouted.get(topic).is_some_and(|inbox| inbox.oldest().is_some()) {
            return false;
        }
        unrouted.remove(topic);
        let mut routes = BTreeMap::clone(&self.routes.load());
        match route {
            Some(route) => routes.insert(topic.clone(), route.clone()),
            None => routes.remove(topic),
        };
        self.routes.store(Arc::new(routes));
        true
    }

    pub(super) fn buffered(&self) -> Buffered {
        let add = |sum: Buffered, inbox: &Arc<Inbox>| {
            let buffered = inbox.buffered();
            sum.plus(buffered.records, buffered.bytes)
        };
        let held = lock(&self.unrouted).values().fold(Buffered::default(), add);
        lock(&self.lanes).iter().fold(held, add)
    }

    pub(super) fn buffered_by_partition(&self) -> BTreeMap<TopicPartition, Buffered> {
        let lanes = lock(&self.lanes);
        lanes
            .iter()
            .filter_map(|inbox| Some((inbox.partition()?.clone(), inbox.buffered())))
            .collect()
    }
}

impl PartitionGauges for Buffer {
    fn report(&self, into: &mut Vec<PartitionMetrics>) {
        let partitions = self.buffered_by_partition().into_iter();
        into.extend(partitions.map(|(name, held)| PartitionMetrics::produced(name, held.bytes)));
    }
}
