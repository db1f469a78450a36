//! Following the metadata of the topics in use.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use uuid::Uuid;

use super::Driver;
use super::settle::guard;
use crate::cluster::{self, Interest, Metadata};
use crate::error::{Error, ErrorKind, Result};
use crate::producer::buffer::{Buffered, Claim, Denial, Entry, Funds, OpenBatch};
use crate::producer::delivery::{Outcome, Promise, Slot};
use crate::producer::owner::Owners;
use crate::producer::partitioner::Partitions;
use crate::producer::report::{Contents, PartitionCountChange, Purge};
use crate::record::{BatchWriter, Compressor, Headers};
use crate::topic::TopicPartition;

#[derive(Default)]
pub(super) struct Topic {
    /// By partition. It keeps those that a topic of the same name once had.
    pub(super) lanes: Vec<usize>,
    /// `None` once the topic is out of use.
    interest: Option<Interest>,
    id: Option<Uuid>,
    /// The number of partitions that records were last spread over.
    count: Option<i32>,
    routed: bool,
    /// It has been asked for since the last tidying.
    wanted: bool,
    waiters: Vec<oneshot::Sender<Result<i32>>>,
}

impl Driver {
    pub(super) fn follow(&mut self, name: &Arc<str>, reply: Option<oneshot::Sender<Result<i32>>>) {
        self.keep_following(name);
        if let Some(topic) = self.topics.get_mut(name) {
            topic.wanted = true;
            topic.waiters.retain(|waiter| !waiter.is_closed());
            topic.waiters.extend(reply);
        }
        if self.settings.is_idempotent() && self.id.identity.is_none() {
            self.ask_for_id();
        }
        // An error here is old news, and only the coming refresh may fail records.
        if let Some(view) = self.cluster.metadata().topic(name) {
            self.adopt(view);
        }
    }

    pub(super) fn keep_following(&mut self, name: &Arc<str>) {
        let topic = self.topics.entry(name.clone()).or_default();
        if topic.interest.is_none() {
            topic.interest = Some(self.cluster.track(name, self.settings.auto_create_topics));
            if !topic.lanes.is_empty() {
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
        for (broker, sink) in &mut self.sinks {
            let address = metadata.broker(*broker).map(|broker| &broker.address);
            sink.connection.take_if(|held| address.is_some_and(|a| *a != held.endpoint().address));
        }
        let followed = self.topics.iter().filter(|(_, topic)| topic.interest.is_some());
        for name in followed.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            match (metadata.topic(&name), self.lasting_error(&metadata, &name)) {
                (Some(view), _) => self.adopt(view),
                (None, Some(error)) => self.give_up(&name, &error),
                (None, None) => {}
            }
        }
    }

    fn lasting_error(&self, metadata: &Metadata, name: &str) -> Option<Error> {
        if let Some(error) = metadata.last_error() {
            return Some(self.be_patient(error.clone())).filter(|error| !error.is_retriable());
        }
        let error = metadata.topic_error(name)?;
        (metadata.is_missing(name) || !error.is_retriable()).then(|| error.clone().retriable(false))
    }

    fn adopt(&mut self, view: &cluster::Topic) {
        let Some(mut topic) = self.topics.get_mut(&view.name).map(std::mem::take) else {
            return;
        };
        let recreated = topic.id.is_some() && view.id.is_some() && topic.id != view.id;
        topic.id = view.id.or(topic.id);
        if recreated {
            tracing::warn!(topic = &*view.name, "the topic was deleted and made again");
        }
        while topic.lanes.len() < view.partitions.len() {
            let partition = TopicPartition::new(view.name.clone(), topic.lanes.len() as i32);
            let number = topic.lanes.first().copied().unwrap_or(self.lanes.len());
            topic.lanes.push(self.add_lane(partition, number));
        }
        let count = view.partitions.len() as i32;
        let before = topic.count.replace(count).filter(|&before| before != count);
        let reroute = !std::mem::replace(&mut topic.routed, true) || before.is_some();
        let (lanes, waiters) = (topic.lanes.clone(), std::mem::take(&mut topic.waiters));
        self.topics.insert(view.name.clone(), topic);

        for (partition, &index) in lanes.iter().enumerate() {
            self.set_leader(index, view.partitions.get(partition), recreated);
        }
        if reroute {
            self.route(&view.name, &lanes[..view.partitions.len()]);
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
        let lane = &mut self.lanes[index];
        let (leader, epoch) = view.map_or((None, None), |view| (view.leader, view.leader_epoch));
        if view.is_none() {
            lane.leader = None;
            let error = Error::new(ErrorKind::UnknownPartition, "the partition no longer exists");
            return self.discard_lane(index, Purge::Queued, &error);
        }
        if (leader, epoch) == (lane.leader, lane.leader_epoch) && !recreated {
            return;
        }
        // A newer leader is worth trying at once. One that only differs may be flapping.
        if let Some((_, retry_at)) = lane.setback.as_mut().filter(|_| epoch > lane.leader_epoch) {
            *retry_at = self.now;
        }
        (lane.leader, lane.leader_epoch) = (leader, epoch);
        lane.sequencer.leader_changed();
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
            guard(&self.buffer, "partition count", &Owners::default(), || handler(change));
        }
    }

    /// Places the records that waited for the topic's partitions, then lets senders place theirs.
    fn route(&mut self, name: &Arc<str>, lanes: &[usize]) {
        let inboxes = lanes.iter().map(|&lane| self.lanes[lane].inbox.clone()).collect();
        let cursor = self.buffer.rules.first_cursor(&mut self.cluster.rng());
        let partitions = Arc::new(Partitions::new(name.clone(), inboxes, cursor));
        while !self.buffer.try_route(name, Some(&partitions)) {
            let Some(held) = self.buffer.held(name) else { continue };
            while let Some(batch) = held.take() {
                self.place(name, &partitions, batch);
                held.set_taken(Buffered::default());
            }
        }
        lanes.iter().for_each(|&lane| self.schedule(lane));
    }

    fn place(&mut self, name: &Arc<str>, partitions: &Partitions, batch: OpenBatch) {
        let OpenBatch { writer, mut claim, explicit, .. } = batch;
        let sealed = writer.seal(&mut Compressor::default());
        let records = sealed.records();
        self.buffer.pool.give(sealed.into_buffers());
        let mut slots = Vec::with_capacity(records.len());
        for ((index, view), partition) in records.iter().enumerate().zip(explicit) {
            let (token, owner) = (claim.token(index), &claim.promise.owners().of(index).clone());
            let entry = Entry { key: view.key, record: view.into(), partition, token, owner };
            slots.push(match self.buffer.place(partitions, &entry, Funds::Moved(&mut claim)) {
                Ok(slot) => slot,
                Err(denial) => self.turn_down(name, &entry, &mut claim, denial),
            });
        }
        claim.promise.keep(Outcome::Moved(slots));
    }

    /// Fails one record that has no place among the topic's partitions.
    fn turn_down<'a>(
        &mut self,
        topic: &Arc<str>,
        entry: &Entry<'a, Headers<'a>>,
        from: &mut Claim,
        denial: Denial,
    ) -> Slot {
        let mut writer = BatchWriter::new(Vec::new());
        writer.append(&entry.record);
        let mut claim = Claim {
            promise: Promise::new(&self.buffer),
            permit: from.permit.split_off(0, 1),
            ticket: from.ticket.clone(),
            opened: from.opened,
            tokens: vec![entry.token],
        };
        let slot = claim.promise.add(0, entry.owner);
        let contents = Contents {
            topic: topic.clone(),
            records: writer.into_records(),
            explicit: vec![entry.partition],
            ..Contents::default()
        };
        self.fail(contents, claim, denial.into_error());
        slot
    }

    /// Fails the topic's records. The next one to be sent asks about the topic afresh.
    fn give_up(&mut self, name: &Arc<str>, error: &Error) {
        while !self.release(name, error) {
            let Some(held) = self.buffer.held(name) else { continue };
            while let Some(batch) = held.take() {
                self.fail_held(name, batch, error.clone());
            }
        }
        for index in self.topics.get(name).map(|topic| topic.lanes.clone()).unwrap_or_default() {
            self.discard_lane(index, Purge::Queued, error);
        }
    }

    /// Stops following the topic, unless records are held for it.
    fn release(&mut self, name: &Arc<str>, error: &Error) -> bool {
        if !self.buffer.try_route(name, None) {
            return false;
        }
        let Some(topic) = self.topics.get_mut(name) else { return true };
        (topic.interest, topic.routed) = (None, false);
        topic.waiters.drain(..).for_each(|waiter| drop(waiter.send(Err(error.clone()))));
        for &index in &topic.lanes {
            (self.lanes[index].leader, self.lanes[index].leader_epoch) = (None, None);
        }
        if topic.lanes.is_empty() {
            self.topics.remove(name);
        }
        true
    }

    /// Lets go of the topics, sockets and buffers that have not been used for a while.
    pub(super) fn tidy(&mut self) {
        if self.now < self.next_tidying {
            return;
        }
        self.next_tidying = self.now + self.settings.topic_max_idle.max(Duration::from_secs(1));
        let mut idle = Vec::new();
        for (name, topic) in &mut self.topics {
            let mut used = std::mem::take(&mut topic.wanted);
            used |= topic.waiters.iter().any(|waiter| !waiter.is_closed());
            for &index in &topic.lanes {
                used |= std::mem::take(&mut self.lanes[index].used) || !self.lanes[index].is_idle();
            }
            if !used && topic.interest.is_some() {
                idle.push(name.clone());
            }
        }
        let unused = Error::new(ErrorKind::Closed, "the topic is no longer followed");
        idle.iter().for_each(|name| _ = self.release(name, &unused));
        let leads = |broker: i32| self.lanes.iter().any(|lane| lane.leader == Some(broker));
        self.sinks.retain(|broker, sink| !sink.is_idle() || leads(*broker));
        self.buffer.pool.clear();
    }
}
