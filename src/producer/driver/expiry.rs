//! The delivery timeout.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Driver;
use crate::error::{Error, ErrorKind};
use crate::producer::buffer::{Buffered, OpenBatch};

impl Driver {
    /// Makes sure that a batch which has just been opened is looked at in time.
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
        let overdue = |batch: &OpenBatch| batch.claim.opened + timeout <= now;
        let mut oldest: Option<Instant> = None;

        for index in 0..self.lanes.len() {
            while self.oldest_sealed(index).is_some_and(|opened| opened + timeout <= now) {
                let error = self.explain(index, error.clone());
                if let Some((batch, uncertain)) = self.lanes[index].sequencer.give_up_oldest() {
                    self.fail_sealed(index, batch, error.maybe_written(uncertain));
                }
            }
            while let Some(batch) = self.lanes[index].inbox.take_if(overdue) {
                self.fail_open(index, batch, self.explain(index, error.clone()));
            }
            let lane = &self.lanes[index];
            lane.publish_count();
            lane.inbox.close_if_older_than(max_age, now);
            oldest =
                oldest.into_iter().chain(self.oldest_sealed(index).or(lane.inbox.oldest())).min();
            self.schedule(index);
        }
        for (topic, inbox) in self.buffer.all_held() {
            while let Some(batch) = inbox.take_if(overdue) {
                self.fail_held(&topic, batch, self.explain_held(&topic, error.clone()));
            }
            inbox.set_taken(Buffered::default());
            inbox.close_if_older_than(max_age, now);
            oldest = oldest.into_iter().chain(inbox.oldest()).min();
        }
        self.next_expiry = oldest.map(|opened| (opened + timeout).min(now + interval));
    }

    fn oldest_sealed(&self, lane: usize) -> Option<Instant> {
        self.lanes[lane].sequencer.batches().next().map(|batch| batch.claim.opened)
    }

    /// Adds to a timeout what has been in the lane's way.
    pub(super) fn explain(&self, index: usize, error: Error) -> Error {
        if error.kind() != ErrorKind::Timeout {
            return error;
        }
        let lane = &self.lanes[index];
        let cause = match lane.leader {
            None => self.cluster.metadata().leader(&lane.partition).err(),
            Some(_) if lane.blocked => self.id.failure.clone().or(self.buffer.mailbox.setback()),
            Some(leader) => self.sinks.get(&leader).and_then(|sink| Some(sink.failure.clone()?.0)),
        };
        match cause.or_else(|| Some(lane.setback.clone()?.0)) {
            Some(cause) => error.caused_by(cause),
            None => error.advise("the broker has not answered"),
        }
    }

    pub(super) fn explain_held(&self, topic: &Arc<str>, error: Error) -> Error {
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

/// A batch takes records for at most two of these, so none expires much before its own time.
fn sweep_interval(timeout: Duration) -> Duration {
    (timeout / 16).max(Duration::from_millis(1))
}
