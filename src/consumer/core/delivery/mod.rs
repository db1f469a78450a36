//! Hands records and events to readers.
//!
//! The position moves only in the call that returns the records, so every read is cancel-safe.

mod queues;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;

use tokio::time::Instant;

use self::queues::Queues;
pub(crate) use self::queues::{WaiterId, Yield};
use super::actions::Actions;
use super::budget::Budget;
use super::commit::Commits;
use super::context::Context;
use super::notices::Notice;
use super::partition::{Partition, PartitionEvent, QueueId, StreamCounter};
use super::partitions::{PartitionId, Version};
use crate::config::Guarantee;
use crate::consumer::batch::{Batch, Decompressed, Decompression, Unreadable};
use crate::topic::TopicPartition;

/// How much is decompressed at a time: enough to spread the cost of the lock and the allocations,
/// and little enough to be still in the processor's cache when it is read.
const RUN_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(crate) struct ReadKind {
    pub(crate) is_stream: bool,
    /// The reader's own limit, which is at least 1. `max.poll.records` applies too.
    pub(crate) max_records: usize,
}

/// What a reader finds at its queue.
pub(crate) enum Output {
    Notice(Notice),
    Records(Batch),
    /// Records that a stream must count one by one before it hands them over.
    StreamRecords(Batch, Arc<StreamCounter>),
    /// The reader is to run this without the lock, bring the result back, and ask again.
    Decompress(DecompressionJob),
    /// The queue's next records wait for their commit, under at-most-once.
    AwaitingCommit,
    Empty,
}

pub(crate) struct DecompressionJob {
    pub(crate) work: Decompression,
    version: Version,
}

/// The partitions of a queue take turns, one run each.
///
/// A partition is ready in its queue whenever it has output, except while a reader decompresses
/// its next run.
pub(super) struct Delivery {
    queues: Queues,
    /// For records that are decompressed and not yet handed over.
    budget: Budget,
    /// The partitions whose open run is charged to that budget.
    charged: BTreeSet<PartitionId>,
}

impl Delivery {
    pub(super) fn new(budget: Budget, now: Instant) -> Self {
        Self { queues: Queues::new(now), budget, charged: BTreeSet::new() }
    }

    pub(super) fn on_partition_changed(&mut self, cx: &mut Context, id: PartitionId) {
        let partition = cx.partitions.get(id);
        if !partition.is_some_and(|it| it.buffer.has_charged_run()) {
            self.charged.remove(&id);
        }
        match partition.filter(|it| it.has_output()).map(|it| it.delivery.queue()) {
            Some(queue) => {
                self.queues.push_back(queue, id);
                self.queues.wake(queue, &mut cx.actions, cx.now);
            }
            None => self.queues.remove(id),
        }
    }

    pub(super) fn on_new_notice(&mut self, cx: &mut Context) {
        // A stream that is in the middle of a batch must come back for the notice.
        cx.partitions.update_positions();
        self.queues.wake(QueueId::MAIN, &mut cx.actions, cx.now);
    }

    /// The next output of one of the queue's partitions.
    pub(super) fn next(
        &mut self,
        cx: &mut Context,
        commits: &mut Commits,
        queue: QueueId,
        read: ReadKind,
    ) -> Output {
        while let Some(id) = self.queues.first_ready(queue) {
            let output = self.output_of(cx, commits, id, read);
            let partition = cx.partitions.get(id);
            // A partition keeps its turn while it has an open run, so that few runs are in memory.
            if output.is_none() || !partition.is_some_and(|it| it.buffer.has_open_run()) {
                self.queues.remove(id);
            }
            match output {
                // Marking it as changed would wake this very reader, or set a second to the same job.
                Some(output @ (Output::Decompress(_) | Output::AwaitingCommit)) => return output,
                Some(output) => {
                    cx.partitions.mark_changed(id);
                    return output;
                }
                None => {
                    cx.partitions.mark_changed(id);
                    self.on_partition_changed(cx, id);
                }
            }
        }
        Output::Empty
    }

    pub(super) fn on_decompressed(
        &mut self,
        cx: &mut Context,
        job: &DecompressionJob,
        outcome: Result<Decompressed, Unreadable>,
    ) {
        let id = job.version.id;
        // A seek may have come in between, or another reader of the same queue.
        let is_current = |it: &Partition| {
            Version::of(id, it) == job.version
                && !it.buffer.has_open_run()
                && it.buffer.position().is_some_and(|at| at.offset == job.work.from)
                && it
                    .buffer
                    .segments()
                    .next()
                    .is_some_and(|it| it.data.len() == job.work.data.len())
        };
        if !cx.partitions.change(id).is_some_and(|it| is_current(it)) {
            return;
        }
        let allocated = outcome.as_ref().map_or(0, |run| run.allocated);
        while allocated > self.budget.free()
            && let Some(other) = self.charged.pop_last()
        {
            cx.partitions.change(other).map(Partition::drop_run);
        }
        let Some(partition) = cx.partitions.change(id) else { return };
        match outcome {
            Ok(run) => {
                let charge = run.memory.clone().map(|it| self.budget.charge(allocated).of(it));
                partition.open_run(run, charge);
                self.charged.extend(partition.buffer.has_charged_run().then_some(id));
                self.queues.push_front(partition.delivery.queue(), id);
            }
            Err(unreadable) => partition.stop_at(unreadable, cx.now),
        }
    }

    pub(super) fn queue_of(&self, partition: &TopicPartition) -> QueueId {
        self.queues.queue_of(partition)
    }

    pub(super) fn split(&mut self, cx: &mut Context, names: &[TopicPartition]) -> QueueId {
        let queue = self.queues.split(names);
        self.move_to_their_queues(cx, names);
        queue
    }

    pub(super) fn merge(&mut self, cx: &mut Context, queue: QueueId, names: &[TopicPartition]) {
        self.queues.merge(queue, names);
        self.move_to_their_queues(cx, names);
    }

    pub(super) fn should_yield(&mut self, queue: QueueId, now: Instant) -> Option<Yield> {
        self.queues.should_yield(queue, now)
    }

    pub(super) fn wait(&mut self, queue: QueueId, waker: Waker) -> WaiterId {
        self.queues.wait(queue, waker)
    }

    pub(super) fn stop_waiting(&mut self, cx: &mut Context, queue: QueueId, id: WaiterId) {
        cx.actions.drop.extend(self.queues.stop_waiting(queue, id, cx.now));
    }

    pub(super) fn waited_at(&self, now: Instant) -> Instant {
        self.queues.waited_at(now)
    }

    pub(super) fn wake_all(&mut self, actions: &mut Actions) {
        self.queues.wake_all(actions);
    }

    fn move_to_their_queues(&mut self, cx: &mut Context, names: &[TopicPartition]) {
        for name in names {
            if let Some(partition) = cx.partitions.change_named(name) {
                // This stops a stream of the old queue.
                partition.buffer.update_position();
                partition.delivery.set_queue(self.queues.queue_of(name));
            }
        }
    }

    /// Returns nothing if the partition's turn is over.
    fn output_of(
        &self,
        cx: &mut Context,
        commits: &mut Commits,
        id: PartitionId,
        read: ReadKind,
    ) -> Option<Output> {
        let partition = cx.partitions.change_quietly(id)?;
        let had_open_run = partition.buffer.has_open_run();
        partition.buffer.update_position();
        if !partition.has_output() || had_open_run != partition.buffer.has_open_run() {
            return None;
        }
        if let Some(event) = partition.take_event() {
            return Some(Output::Notice(match event {
                PartitionEvent::Reset(reset) => Notice::Reset(reset),
                PartitionEvent::Failed(error) => Notice::Failed(error),
                PartitionEvent::End(end) => Notice::EndOfPartition(partition.name().clone(), end),
            }));
        }
        if !had_open_run {
            return self.job_for(cx, id).map(Output::Decompress);
        }

        let most = cx.settings.consumer.max_poll_records;
        let count = most.min(read.max_records);
        if cx.settings.consumer.guarantee == Guarantee::AtMostOnce
            && partition.commit.confirmed() < Some(partition.buffer.offset_after(count)?.offset)
        {
            // A stream's own limit only makes it yield, and it comes back for the rest at once.
            let end = partition.buffer.offset_after(if read.is_stream { most } else { count })?;
            commits.commit_before_delivery(cx, id, end);
            return Some(Output::AwaitingCommit);
        }
        match read.is_stream {
            true => (partition.buffer.share_with_stream(count))
                .map(|(records, counter)| Output::StreamRecords(records, counter)),
            false => partition.buffer.take(count).map(Output::Records),
        }
    }

    fn job_for(&self, cx: &Context, id: PartitionId) -> Option<DecompressionJob> {
        let (partition, settings) = (cx.partitions.get(id)?, &cx.settings.consumer);
        let segment = partition.buffer.segments().next()?;
        let work = Decompression {
            partition: partition.name().clone(),
            origin: partition.origin(),
            data: segment.data.clone(),
            data_memory: segment.charge.memory().clone(),
            kept_alive: cx.kept_alive.clone(),
            from: partition.buffer.position()?.offset,
            // Every queue may have a run open, and the last batch of each passes this limit.
            enough: (self.budget.limit() / 2 / self.queues.len()).clamp(1, RUN_BYTES),
            max_batch_bytes: settings.max_decompressed_bytes,
            check_crcs: settings.check_crcs,
            with_done_bits: cx.settings.has_group && settings.guarantee == Guarantee::AtLeastOnce,
        };
        Some(DecompressionJob { work, version: Version::of(id, partition) })
    }
}
