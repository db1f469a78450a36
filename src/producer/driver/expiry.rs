//! The delivery timeout, and the deadlines of single records.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Driver;
use crate::error::{Error, ErrorKind};
use crate::producer::accumulator::{Buffered, OpenBatch, deadline_passed};

/// Looking for records past their deadline visits every partition, so it is done this often at most.
const DEADLINE_CHECK_INTERVAL: Duration = Duration::from_millis(5);

impl Driver {
    /// Schedules an expiry check for a new batch, unless one is scheduled already.
    pub(super) fn watch_for_expiry(&mut self) {
        if let (None, Some(timeout)) = (self.next_expiry, self.settings.delivery_timeout) {
            self.next_expiry = Some(self.now + sweep_interval(timeout));
        }
    }

    pub(super) fn expire(&mut self) {
        let Some(timeout) = self.settings.delivery_timeout else { return };
        if self.next_expiry.take_if(|at| *at <= self.now).is_none() {
            return;
        }
        let error = Error::new(ErrorKind::Timeout, format!("not delivered within {timeout:?}"));
        let (now, interval) = (self.now, sweep_interval(timeout));
        let max_age = interval.max(self.settings.max_linger());
        let overdue = |batch: &OpenBatch| batch.context.opened + timeout <= now;
        let mut oldest: Option<Instant> = None;

        for index in 0..self.senders.len() {
            while self.oldest_sealed(index).is_some_and(|opened| opened + timeout <= now) {
                let error = self.explain(index, error.clone());
                if let Some((batch, uncertain)) = self.senders[index].sequencer.give_up_oldest() {
                    self.fail_sealed(index, batch, error.maybe_written(uncertain));
                }
            }
            while let Some(batch) = self.senders[index].queue.take_if(overdue) {
                self.fail_open(index, batch, self.explain(index, error.clone()));
            }
            let sender = &self.senders[index];
            sender.publish_count();
            sender.queue.close_if_older_than(max_age, now);
            oldest =
                oldest.into_iter().chain(self.oldest_sealed(index).or(sender.queue.oldest())).min();
            self.schedule(index);
        }
        for (topic, queue) in self.accumulator.unrouted_queues() {
            while let Some(batch) = queue.take_if(overdue) {
                self.fail_unrouted(&topic, batch, self.explain_unrouted(&topic, error.clone()));
            }
            queue.set_taken(Buffered::default());
            queue.close_if_older_than(max_age, now);
            oldest = oldest.into_iter().chain(queue.oldest()).min();
        }
        self.next_expiry = oldest.map(|opened| (opened + timeout).min(now + interval));
    }

    pub(super) fn drop_past_deadline(&mut self) {
        if self.next_deadline.take_if(|at| *at <= self.now).is_none() {
            return;
        }
        let mut later = Vec::new();
        for index in 0..self.senders.len() {
            let queue = &self.senders[index].queue;
            let (late, next) = queue.take_past_deadline(&self.accumulator, self.now);
            later.extend(next);
            for batch in late {
                self.fail_past_deadline(index, batch);
                self.schedule(index);
            }
        }
        for (topic, queue) in self.accumulator.unrouted_queues() {
            let (late, next) = queue.take_past_deadline(&self.accumulator, self.now);
            later.extend(next);
            for batch in late {
                self.fail_unrouted(&topic, batch, self.explain_unrouted(&topic, deadline_passed()));
            }
        }
        self.next_deadline =
            later.into_iter().min().map(|at| at.max(self.now + DEADLINE_CHECK_INTERVAL));
    }

    pub(super) fn fail_past_deadline(&mut self, index: usize, batch: OpenBatch) {
        self.fail_open(index, batch, self.explain(index, deadline_passed()));
    }

    fn oldest_sealed(&self, sender_index: usize) -> Option<Instant> {
        self.senders[sender_index].sequencer.batches().next().map(|batch| batch.context.opened)
    }

    /// Adds to a timeout the most likely reason why the partition could not send.
    pub(super) fn explain(&self, index: usize, error: Error) -> Error {
        if error.kind() != ErrorKind::Timeout {
            return error;
        }
        let sender = &self.senders[index];
        let cause = match sender.leader {
            None => self.cluster.metadata().leader(&sender.partition).err(),
            Some(_) if sender.blocked => {
                self.producer_id.failure.clone().or(self.accumulator.commands.transaction_error())
            }
            Some(leader) => self
                .brokers
                .get(&leader)
                .and_then(|broker_sender| Some(broker_sender.failure.clone()?.0)),
        };
        match cause.or_else(|| Some(sender.last_failure.clone()?.0)) {
            Some(cause) => error.caused_by(cause),
            None => error.advise("the broker has not answered"),
        }
    }

    pub(super) fn explain_unrouted(&self, topic: &Arc<str>, error: Error) -> Error {
        if error.kind() != ErrorKind::Timeout {
            return error;
        }
        let metadata = self.cluster.metadata();
        match metadata.last_error().or(metadata.topic_error(topic)) {
            Some(cause) => error.caused_by(cause.clone()),
            None => error.advise("no broker has described the topic yet"),
        }
    }
}

/// The time between expiry checks. A batch expires as a whole, counted from its first record. Each
/// check closes batches older than this or the linger, so that no record expires much too early.
fn sweep_interval(timeout: Duration) -> Duration {
    (timeout / 16).max(Duration::from_millis(1))
}
