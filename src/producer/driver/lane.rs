//! One partition, as the producer's task sees it.

use std::sync::Arc;

use tokio::time::Instant;

use super::Driver;
use super::sink::Sink;
use crate::cluster::Backoff;
use crate::error::Error;
use crate::producer::buffer::{Buffered, Claim, Inbox};
use crate::producer::report::Purge;
use crate::producer::sequencer::{Counted, Mode, Sequencer};
use crate::record::{BatchWriter, Compressor, SealedBatch};
use crate::topic::TopicPartition;

pub(super) struct Batch {
    pub(super) sealed: SealedBatch,
    /// Before compression.
    pub(super) size: usize,
    pub(super) claim: Claim,
}

impl Batch {
    pub(super) fn seal(writer: BatchWriter, mut claim: Claim, compressor: &mut Compressor) -> Self {
        let (size, sealed) = (writer.size(), writer.seal(compressor));
        claim.permit.overdraw_by(sealed.copy_size());
        Self { sealed, size, claim }
    }
}

impl Counted for Batch {
    fn count(&self) -> usize {
        self.sealed.count()
    }
}

pub(super) struct Lane {
    pub(super) partition: TopicPartition,
    /// The same for all lanes of a topic, and cheaper to compare than its name.
    pub(super) topic_number: usize,
    pub(super) inbox: Arc<Inbox>,
    pub(super) sequencer: Sequencer<Batch>,
    pub(super) leader: Option<i32>,
    pub(super) leader_epoch: Option<i32>,
    /// The broker that got the last batch.
    pub(super) sent_to: Option<i32>,
    /// The broker in whose queue this lane is.
    pub(super) queued_at: Option<i32>,
    /// It has a batch, and waits for a producer id or to be added to the transaction.
    pub(super) blocked: bool,
    /// It has sent something since the last tidying.
    pub(super) used: bool,
    /// Why the last attempt failed, and when the next may start.
    pub(super) setback: Option<(Error, Instant)>,
    pub(super) backoff: Backoff,
}

impl Lane {
    pub(super) fn is_idle(&self) -> bool {
        self.sequencer.is_idle() && self.inbox.oldest().is_none()
    }

    pub(super) fn publish_count(&self) {
        let add = |sum: Buffered, batch: &Batch| sum.plus(batch.count(), batch.size);
        self.inbox.set_taken(self.sequencer.batches().fold(Buffered::default(), add));
    }
}

impl Driver {
    pub(super) fn add_lane(&mut self, partition: TopicPartition, topic_number: usize) -> usize {
        let mode = match &self.settings {
            _ if self.transactions.is_some() => Mode::Transactional,
            settings if settings.is_idempotent() => Mode::Idempotent,
            settings if settings.allow_reordering => Mode::Unordered,
            _ => Mode::Ordered,
        };
        let index = self.lanes.len();
        self.lanes.push(Lane {
            inbox: self.buffer.add_lane(index, partition.clone()),
            sequencer: Sequencer::new(mode, self.settings.retries),
            backoff: self.cluster.backoff(),
            partition,
            topic_number,
            leader: None,
            leader_epoch: None,
            sent_to: None,
            queued_at: None,
            blocked: false,
            used: false,
            setback: None,
        });
        index
    }

    /// Puts the lane in its leader's queue, if it has a batch that may go.
    pub(super) fn schedule(&mut self, index: usize) {
        if let Some(reason) = self.discarding.clone() {
            self.discard_lane(index, Purge::Queued, &reason);
        }
        self.publish_availability(index);
        let Some((broker, due)) = self.next_send(index) else { return };
        let sink = self.sinks.entry(broker).or_insert_with(|| Sink::new(&self.cluster, broker));
        sink.due = Some(sink.due.map_or(due, |earlier| earlier.min(due)));
        if self.lanes[index].queued_at.replace(broker) != Some(broker) {
            sink.queue.push_back(index);
        }
    }

    pub(super) fn schedule_blocked(&mut self) {
        for index in 0..self.lanes.len() {
            if self.lanes[index].blocked {
                self.schedule(index);
            }
        }
    }

    pub(super) fn reschedule_queued(&mut self) {
        let queued: Vec<usize> =
            self.sinks.values().flat_map(|sink| &sink.queue).copied().collect();
        queued.into_iter().for_each(|index| self.schedule(index));
    }

    /// Where the lane's next batch goes and when it is due, unless something is in its way.
    pub(super) fn next_send(&mut self, index: usize) -> Option<(i32, Instant)> {
        let identity = self.identity();
        let lane = &mut self.lanes[index];
        lane.blocked = false;
        let due = match lane.sequencer.next() {
            Some(_) => self.now,
            None => lane.inbox.due(self.settings.max_linger())?,
        };
        let Some(leader) = lane.leader else {
            let topic = lane.partition.shared_topic().clone();
            self.keep_following(&topic);
            return None;
        };
        // The old leader's answers come first, or batches could arrive out of order.
        let draining = lane.sequencer.has_in_flight() && lane.sent_to != Some(leader);
        if draining || !lane.sequencer.has_room() {
            return None;
        }
        let admitted = self
            .transactions
            .as_mut()
            .is_none_or(|session| session.machine.admits(&lane.partition));
        if !admitted || !lane.sequencer.prepare(identity) {
            lane.blocked = true;
            self.ask_for_id();
            return None;
        }
        Some((leader, lane.setback.as_ref().map_or(due, |(_, retry_at)| due.max(*retry_at))))
    }

    pub(super) fn publish_availability(&self, index: usize) {
        let lane = &self.lanes[index];
        let reachable = |broker| self.sinks.get(&broker).is_none_or(|sink| sink.failure.is_none());
        // With nothing left to retry, only a new batch can show whether the trouble has passed.
        let struggling = lane.setback.is_some() && !lane.sequencer.is_idle();
        lane.inbox.set_available(lane.leader.is_some_and(reachable) && !struggling);
    }
}
