//! The driver's state for one partition, and the decision whether that partition can send.

use std::sync::Arc;

use tokio::time::Instant;

use super::Driver;
use super::broker_sender::BrokerSender;
use crate::cluster::Backoff;
use crate::error::Error;
use crate::producer::accumulator::{BatchContext, BatchQueue, Buffered};
use crate::producer::report::Purge;
use crate::producer::sequencer::{Mode, RecordCount, Sequencer};
use crate::record::SealedBatch;
use crate::topic::TopicPartition;

pub(super) struct Batch {
    pub(super) sealed: SealedBatch,
    /// Before compression.
    pub(super) size: usize,
    pub(super) context: BatchContext,
}

impl RecordCount for Batch {
    fn count(&self) -> usize {
        self.sealed.count()
    }
}

/// Sends one partition's batches. Unsent ones are in `queue`, and move to `sequencer` at their
/// first attempt.
///
/// Invariants:
///
/// - A batch that awaits a retry goes before any batch in `queue`.
/// - All batches in flight went to one broker, `sent_to`. A new leader gets nothing until they have
///   completed.
/// - A broker's queue may hold stale entries. An entry counts only if `queued_at` names that
///   broker.
pub(super) struct PartitionSender {
    pub(super) partition: TopicPartition,
    pub(super) queue: Arc<BatchQueue>,
    pub(super) sequencer: Sequencer<Batch>,
    pub(super) leader: Option<i32>,
    pub(super) leader_epoch: Option<i32>,
    /// The broker that got the last batch.
    pub(super) sent_to: Option<i32>,
    /// The broker in whose `waiting_senders` this partition is.
    pub(super) queued_at: Option<i32>,
    /// It has a batch, and waits for a producer id or to be added to the transaction.
    pub(super) blocked: bool,
    /// It has sent something since the last idle check.
    pub(super) used: bool,
    /// A batch has been split for its size since the last success.
    pub(super) has_split: bool,
    /// Why the last attempt failed, and when the next may start.
    pub(super) last_failure: Option<(Error, Instant)>,
    pub(super) backoff: Backoff,
}

impl PartitionSender {
    pub(super) fn is_idle(&self) -> bool {
        self.sequencer.is_idle() && self.queue.oldest().is_none()
    }

    pub(super) fn publish_count(&self) {
        let add = |sum: Buffered, batch: &Batch| sum.plus(batch.count(), batch.size);
        self.queue.set_taken(self.sequencer.batches().fold(Buffered::default(), add));
    }
}

impl Driver {
    pub(super) fn add_partition(&mut self, partition: TopicPartition) -> usize {
        let mode = match &self.settings {
            _ if self.transactions.is_some() => Mode::Transactional,
            settings if settings.is_idempotent() => Mode::Idempotent,
            settings if settings.allow_reordering => Mode::Unordered,
            _ => Mode::Ordered,
        };
        let index = self.senders.len();
        self.senders.push(PartitionSender {
            queue: self.accumulator.add_partition(index, partition.clone()),
            sequencer: Sequencer::new(mode, self.settings.retries)
                .seeking_leader_freely(self.settings.librdkafka_rules),
            backoff: self.cluster.backoff(),
            partition,
            leader: None,
            leader_epoch: None,
            sent_to: None,
            queued_at: None,
            blocked: false,
            used: false,
            has_split: false,
            last_failure: None,
        });
        index
    }

    /// Puts the partition in its leader's queue, if it has a batch that may be sent.
    pub(super) fn schedule(&mut self, index: usize) {
        if let Some(reason) = self.discarding.clone() {
            self.discard_partition(index, Purge::Queued, &reason);
        }
        self.publish_availability(index);
        self.accumulator.compress_ahead(&self.senders[index].queue);
        let Some((broker, due)) = self.next_send(index) else { return };
        let broker_sender =
            self.brokers.entry(broker).or_insert_with(|| BrokerSender::new(&self.cluster, broker));
        broker_sender.due = Some(broker_sender.due.map_or(due, |earlier| earlier.min(due)));
        if self.senders[index].queued_at.replace(broker) != Some(broker) {
            broker_sender.waiting_senders.push_back(index);
        }
    }

    pub(super) fn schedule_blocked(&mut self) {
        for index in 0..self.senders.len() {
            if self.senders[index].blocked {
                self.schedule(index);
            }
        }
    }

    pub(super) fn reschedule_queued(&mut self) {
        let queued: Vec<usize> = self
            .brokers
            .values()
            .flat_map(|broker_sender| &broker_sender.waiting_senders)
            .copied()
            .collect();
        queued.into_iter().for_each(|index| self.schedule(index));
    }

    /// The broker for the partition's next batch, and when that batch is due. `None` if there is no
    /// batch, or it cannot be sent yet.
    pub(super) fn next_send(&mut self, index: usize) -> Option<(i32, Instant)> {
        let id_and_epoch = self.id_and_epoch();
        let sender = &mut self.senders[index];
        sender.blocked = false;
        let due = match sender.sequencer.next() {
            Some(_) => self.now,
            None => sender.queue.due(self.settings.max_linger())?,
        };
        let Some(leader) = sender.leader else {
            let topic = sender.partition.shared_topic().clone();
            self.track_topic(&topic);
            return None;
        };
        // Wait for the old leader's responses, or batches could be written out of order.
        let draining = sender.sequencer.has_in_flight() && sender.sent_to != Some(leader);
        if draining || !sender.sequencer.has_room() {
            return None;
        }
        let admitted = self
            .transactions
            .as_mut()
            .is_none_or(|manager| manager.machine.ensure_added(&sender.partition));
        if !admitted || !sender.sequencer.prepare(id_and_epoch) {
            sender.blocked = true;
            self.request_producer_id();
            return None;
        }
        Some((leader, sender.last_failure.as_ref().map_or(due, |(_, retry_at)| due.max(*retry_at))))
    }

    pub(super) fn publish_availability(&self, index: usize) {
        let sender = &self.senders[index];
        let reachable = |broker| {
            self.brokers.get(&broker).is_none_or(|broker_sender| broker_sender.failure.is_none())
        };
        // Once nothing is left to retry, the partition counts as available again. Otherwise it
        // would get no unkeyed records, and never show that it has recovered.
        let is_retrying = sender.last_failure.is_some() && !sender.sequencer.is_idle();
        sender.queue.set_available(sender.leader.is_some_and(reachable) && !is_retrying);
    }
}
