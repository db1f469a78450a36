//! Tracking the metadata of the topics in use.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use uuid::Uuid;

use super::Driver;
use super::complete::call_handler;
use crate::cluster::{self, Metadata, TrackedTopic};
use crate::error::{Error, ErrorKind, Result};
use crate::producer::accumulator::{
    AppendError, BatchContext, Buffered, IncomingRecord, MemorySource, OpenBatch,
};
use crate::producer::delivery::{Outcome, PendingRecord, Promise};
use crate::producer::owner::Owners;
use crate::producer::partitioner::Partitions;
use crate::producer::record::SendOptions;
use crate::producer::report::{Contents, PartitionCountChange, Purge};
use crate::record::{BatchWriter, Headers};
use crate::topic::TopicPartition;

/// librdkafka asks again about a missing topic only once a second, by when such a delivery timeout
/// has run out. Tests of timeouts count on that.
const TOO_SHORT_FOR_A_NEW_TOPIC: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Topic {
    /// The sender index of each partition. It never shrinks, even if the topic is recreated with
    /// fewer partitions.
    pub(super) senders: Vec<usize>,
    /// `None` once the topic is out of use.
    interest: Option<TrackedTopic>,
    id: Option<Uuid>,
    /// The number of partitions that records were last spread over.
    count: Option<i32>,
    routed: bool,
    /// The last route, which is used again if the topic comes back into use with the same count.
    partitions: Option<Arc<Partitions>>,
    /// It has been asked for since the last idle check.
    wanted: bool,
    waiters: Vec<oneshot::Sender<Result<i32>>>,
}

impl Driver {
    pub(super) fn load_topic(
        &mut self,
        name: &Arc<str>,
        reply: Option<oneshot::Sender<Result<i32>>>,
    ) {
        self.track_topic(name);
        if let Some(topic) = self.topics.get_mut(name) {
            topic.wanted = true;
            topic.waiters.retain(|waiter| !waiter.is_closed());
            topic.waiters.extend(reply);
        }
        if self.settings.is_idempotent() && self.producer_id.id_and_epoch.is_none() {
            self.request_producer_id();
        }
        // Ignore a cached error, which may be out of date. Only the coming refresh may fail
        // records.
        if let Some(view) = self.cluster.metadata().topic(name) {
            self.apply_topic_metadata(view);
        }
    }

    pub(super) fn track_topic(&mut self, name: &Arc<str>) {
        let topic = self.topics.entry(name.clone()).or_default();
        if topic.interest.is_none() {
            topic.interest = Some(self.cluster.track(name, self.settings.auto_create_topics));
            if !topic.senders.is_empty() {
                self.cluster.request_refresh();
            }
        }
    }

    pub(super) fn metadata_changed(&mut self) {
        let metadata = self.cluster.metadata();
        if metadata.cluster_epoch() != self.cluster_epoch {
            self.cluster_changed(metadata.cluster_epoch());
            self.topics.values_mut().for_each(|topic| topic.id = None);
        }
        for (broker, broker_sender) in &mut self.brokers {
            let address = metadata.broker(*broker).map(|broker| &broker.address);
            broker_sender
                .connection
                .take_if(|held| address.is_some_and(|a| *a != held.endpoint().address));
        }
        let tracked = self.topics.iter().filter(|(_, topic)| topic.interest.is_some());
        for name in tracked.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            match (metadata.topic(&name), self.permanent_error(&metadata, &name)) {
                (Some(view), _) => self.apply_topic_metadata(view),
                (None, Some(error)) => self.fail_topic(&name, &error),
                (None, None) => {}
            }
        }
    }

    fn permanent_error(&self, metadata: &Metadata, name: &str) -> Option<Error> {
        if let Some(error) = metadata.last_error() {
            return Some(self.apply_wait_out_refusals(error.clone()))
                .filter(|error| !error.is_retriable());
        }
        let error = metadata.topic_error(name)?;
        if error.kind() == ErrorKind::UnknownTopic
            && self.settings.librdkafka_rules
            && self.settings.delivery_timeout.is_some_and(|it| it <= TOO_SHORT_FOR_A_NEW_TOPIC)
        {
            let text = "the delivery timeout is too short to wait for the topic to appear";
            return Some(Error::new(ErrorKind::Timeout, text));
        }
        (metadata.is_missing(name) || !error.is_retriable()).then(|| error.clone().retriable(false))
    }

    fn apply_topic_metadata(&mut self, view: &cluster::Topic) {
        let Some(mut topic) = self.topics.get_mut(&view.name).map(std::mem::take) else {
            return;
        };
        let recreated = topic.id.is_some() && view.id.is_some() && topic.id != view.id;
        topic.id = view.id.or(topic.id);
        if recreated {
            tracing::warn!(topic = &*view.name, "the topic was deleted and recreated");
        }
        while topic.senders.len() < view.partitions.len() {
            let partition = TopicPartition::new(view.name.clone(), topic.senders.len() as i32);
            topic.senders.push(self.add_partition(partition));
        }
        let count = view.partitions.len() as i32;
        let before = topic.count.replace(count).filter(|&before| before != count);
        let reroute = !std::mem::replace(&mut topic.routed, true) || before.is_some();
        let (senders, waiters) = (topic.senders.clone(), std::mem::take(&mut topic.waiters));
        self.topics.insert(view.name.clone(), topic);

        for (partition, &index) in senders.iter().enumerate() {
            self.set_leader(index, view.partitions.get(partition), recreated);
        }
        if reroute {
            self.route(&view.name, &senders[..view.partitions.len()]);
        }
        if let Some(before) = before {
            self.count_changed(PartitionCountChange {
                topic: view.name.clone(),
                before,
                after: count,
            });
        }
        waiters.into_iter().for_each(|waiter| drop(waiter.send(Ok(count))));
    }

    fn set_leader(&mut self, index: usize, view: Option<&cluster::Partition>, recreated: bool) {
        let sender = &mut self.senders[index];
        let (leader, epoch) = view.map_or((None, None), |view| (view.leader, view.leader_epoch));
        if view.is_none() {
            sender.leader = None;
            let error = Error::new(ErrorKind::UnknownPartition, "the partition no longer exists");
            return self.discard_partition(index, Purge::Queued, &error);
        }
        if (leader, epoch) == (sender.leader, sender.leader_epoch) && !recreated {
            return;
        }
        // A higher leader epoch means a real election, so retry at once. A change without one may
        // be brokers disagreeing, so the backoff stays.
        if let Some((_, retry_at)) =
            sender.last_failure.as_mut().filter(|_| epoch > sender.leader_epoch)
        {
            *retry_at = self.now;
        }
        (sender.leader, sender.leader_epoch) = (leader, epoch);
        sender.sequencer.leader_changed();
        self.schedule(index);
    }

    fn count_changed(&mut self, change: PartitionCountChange) {
        let PartitionCountChange { topic, before, after } = &change;
        tracing::warn!(
            topic = &**topic,
            before,
            after,
            "the partition count changed, so keys move"
        );
        if let Some(handler) = &mut self.handlers.partition_count {
            call_handler(&self.accumulator, "partition count", &Owners::default(), || {
                handler(change)
            });
        }
    }

    /// Moves the topic's unrouted records to their partitions, and then publishes the route so that
    /// new records go there directly.
    fn route(&mut self, name: &Arc<str>, senders: &[usize]) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        topic.partitions.take_if(|known| known.queues().len() != senders.len());
        let partitions = Arc::clone(topic.partitions.get_or_insert_with(|| {
            let queues = senders.iter().map(|&index| self.senders[index].queue.clone()).collect();
            let cursor = self.accumulator.rules.first_cursor(&mut self.cluster.rng());
            Arc::new(Partitions::new(name.clone(), queues, cursor))
        }));
        while !self.accumulator.try_route(name, Some(&partitions)) {
            let Some(unrouted) = self.accumulator.unrouted_queue(name) else { continue };
            while let Some(batch) = unrouted.take() {
                self.assign_partitions(name, &partitions, batch);
                unrouted.set_taken(Buffered::default());
            }
        }
        senders.iter().for_each(|&sender_index| self.schedule(sender_index));
    }

    fn assign_partitions(&mut self, name: &Arc<str>, partitions: &Partitions, batch: OpenBatch) {
        let OpenBatch { writer, mut context, explicit, deadlines, .. } = batch;
        let sealed = writer.seal();
        let records = sealed.records();
        self.accumulator.pool.give(sealed.into_buffers());
        let mut moved = Vec::with_capacity(records.len());
        for ((index, view), partition) in records.iter().enumerate().zip(explicit) {
            let (token, owner) =
                (context.token(index), &context.promise.owners().of(index).clone());
            let deadline = deadlines.as_ref().and_then(|deadlines| deadlines.of(index));
            let options = Some(&SendOptions { deadline, ..SendOptions::default() });
            let (key, record) = (view.key, view.into());
            let incoming = IncomingRecord { key, record, partition, token, owner, options };
            moved.push(
                match self.accumulator.append_routed(
                    partitions,
                    &incoming,
                    MemorySource::Moved(&mut context),
                ) {
                    Ok(pending) => pending,
                    Err(failure) => self.fail_unassignable(name, &incoming, &mut context, failure),
                },
            );
        }
        context.promise.complete(Outcome::Moved(moved));
    }

    /// Fails one unrouted record that cannot be given a partition, as when it names one that does
    /// not exist.
    fn fail_unassignable<'a>(
        &mut self,
        topic: &Arc<str>,
        incoming: &IncomingRecord<'a, Headers<'a>>,
        from: &mut BatchContext,
        failure: AppendError,
    ) -> PendingRecord {
        let mut writer = BatchWriter::new(Vec::new());
        writer.append(&incoming.record);
        let mut context = BatchContext {
            promise: Promise::new(&self.accumulator),
            permit: from.permit.split_off(0, 1),
            flush_guard: from.flush_guard.clone(),
            opened: from.opened,
            tokens: vec![incoming.token],
            must_compress: false,
        };
        let pending = context.promise.add(0, incoming.owner);
        let contents = Contents {
            topic: topic.clone(),
            records: writer.into_records(),
            explicit: vec![incoming.partition],
            ..Contents::default()
        };
        self.fail(contents, context, failure.into_error());
        pending
    }

    /// Fails the topic's records. The next one to be sent asks about the topic afresh.
    fn fail_topic(&mut self, name: &Arc<str>, error: &Error) {
        while !self.untrack_topic(name, error) {
            let Some(unrouted) = self.accumulator.unrouted_queue(name) else { continue };
            while let Some(batch) = unrouted.take() {
                self.fail_unrouted(name, batch, error.clone());
            }
        }
        for index in self.topics.get(name).map(|topic| topic.senders.clone()).unwrap_or_default() {
            self.discard_partition(index, Purge::Queued, error);
        }
    }

    /// Stops tracking the topic. Returns `false`, and changes nothing, while it has unrouted
    /// records.
    fn untrack_topic(&mut self, name: &Arc<str>, error: &Error) -> bool {
        if !self.accumulator.try_route(name, None) {
            return false;
        }
        let Some(topic) = self.topics.get_mut(name) else { return true };
        (topic.interest, topic.routed) = (None, false);
        topic.waiters.drain(..).for_each(|waiter| drop(waiter.send(Err(error.clone()))));
        for &index in &topic.senders {
            (self.senders[index].leader, self.senders[index].leader_epoch) = (None, None);
        }
        if topic.senders.is_empty() {
            self.topics.remove(name);
        }
        true
    }

    /// Releases idle topics and connections, and the spare buffers, once every
    /// `metadata.max.idle.ms`.
    pub(super) fn release_idle(&mut self) {
        if self.now < self.next_idle_check {
            return;
        }
        self.next_idle_check = self.now + self.settings.topic_max_idle.max(Duration::from_secs(1));
        let mut idle = Vec::new();
        for (name, topic) in &mut self.topics {
            let mut used = std::mem::take(&mut topic.wanted);
            used |= topic.waiters.iter().any(|waiter| !waiter.is_closed());
            for &index in &topic.senders {
                used |=
                    std::mem::take(&mut self.senders[index].used) || !self.senders[index].is_idle();
            }
            if !used && topic.interest.is_some() {
                idle.push(name.clone());
            }
        }
        let unused = Error::new(ErrorKind::Closed, "the topic is no longer tracked");
        idle.iter().for_each(|name| _ = self.untrack_topic(name, &unused));
        let leads = |broker: i32| self.senders.iter().any(|sender| sender.leader == Some(broker));
        self.brokers.retain(|broker, broker_sender| !broker_sender.is_idle() || leads(*broker));
        self.accumulator.release_spare();
    }
}
