//! Giving batches their outcomes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::Driver;
use super::lane::Batch;
use crate::error::{Error, ErrorKind};
use crate::producer::buffer::{Buffer, Buffered, Claim, OpenBatch};
use crate::producer::delivery::Outcome;
use crate::producer::owner::{OwnerId, Owners};
use crate::producer::report::{Contents, Discarded, Failed, Placement, Purge, Written};
use crate::record::Records;

pub(super) enum Settlement {
    Written(Batch, Placement),
    Failed { failed: Failed, claim: Claim, purged_by: Option<OwnerId> },
}

impl Driver {
    pub(super) fn written(&mut self, batch: Batch, placement: Placement) {
        self.cluster.meters().batch_written(batch.sealed.count(), batch.sealed.size());
        self.settled.push(Settlement::Written(batch, placement));
    }

    pub(super) fn fail_sealed(&mut self, lane: usize, batch: Batch, error: Error) {
        self.fail_in_lane(lane, batch.sealed.records(), batch.claim, error);
    }

    pub(super) fn fail_open(&mut self, lane: usize, batch: OpenBatch, error: Error) {
        self.fail_in_lane(
            lane,
            batch.writer.into_records(),
            batch.claim,
            error.maybe_written(false),
        );
    }

    pub(super) fn fail_held(&mut self, topic: &Arc<str>, batch: OpenBatch, error: Error) {
        let contents = Contents {
            topic: topic.clone(),
            records: batch.writer.into_records(),
            explicit: batch.explicit,
            ..Contents::default()
        };
        self.fail(contents, batch.claim, error.in_topic(topic.clone()).maybe_written(false));
    }

    fn fail_in_lane(&mut self, index: usize, records: Records, claim: Claim, error: Error) {
        let lane = &self.lanes[index];
        if let Some(session) = self.transactions.as_mut().filter(|_| lane.sequencer.has_gap()) {
            session.machine.sequence_gap();
        }
        let contents = Contents {
            topic: lane.partition.shared_topic().clone(),
            partition: Some(lane.partition.partition()),
            records,
            ..Contents::default()
        };
        self.fail(contents, claim, error.in_partition(&self.lanes[index].partition));
    }

    pub(super) fn fail(&mut self, mut contents: Contents, mut claim: Claim, mut error: Error) {
        if let Some(session) = &mut self.transactions {
            error = session.machine.record_failed(error);
        }
        self.cluster.meters().records_failed(contents.records.len());
        contents.tokens = std::mem::take(&mut claim.tokens);
        let failed = Failed::new(error, contents);
        self.settled.push(Settlement::Failed { failed, claim, purged_by: None });
    }

    /// Discards records for a handle that is told how many, so that its `flush` need not tell again.
    pub(super) fn purge(&mut self, scope: Purge, by: &OwnerId, error: &Error) -> Discarded {
        let earlier = self.settled.len();
        self.discard(scope, error);
        let mut discarded = Discarded::default();
        for settlement in &mut self.settled[earlier..] {
            if let Settlement::Failed { failed, purged_by, .. } = settlement {
                *purged_by = Some(by.clone());
                match failed.error().may_have_been_written() {
                    true => discarded.unknown += failed.count(),
                    false => discarded.not_written += failed.count(),
                }
            }
        }
        discarded
    }

    pub(super) fn discard(&mut self, scope: Purge, error: &Error) {
        for lane in 0..self.lanes.len() {
            self.discard_lane(lane, scope, error);
        }
        self.discard_held(error);
    }

    pub(super) fn discard_lane(&mut self, index: usize, scope: Purge, error: &Error) {
        if self.lanes[index].is_idle() {
            return;
        }
        let error = self.explain(index, error.clone());
        loop {
            let sequencer = &mut self.lanes[index].sequencer;
            let Some((batch, uncertain)) = (match scope {
                Purge::Queued => sequencer.give_up_next(),
                Purge::All => sequencer.give_up_oldest(),
            }) else {
                break;
            };
            self.fail_sealed(index, batch, error.clone().maybe_written(uncertain));
        }
        while let Some(batch) = self.lanes[index].inbox.take() {
            self.fail_open(index, batch, error.clone());
        }
        self.lanes[index].publish_count();
        self.publish_availability(index);
    }

    pub(super) fn discard_held_if_asked(&mut self) {
        if let Some(reason) = self.discarding.clone() {
            self.discard_held(&reason);
        }
    }

    fn discard_held(&mut self, error: &Error) {
        for (topic, inbox) in self.buffer.all_held() {
            while let Some(batch) = inbox.take() {
                self.fail_held(&topic, batch, self.explain_held(&topic, error.clone()));
            }
            inbox.set_taken(Buffered::default());
        }
    }

    /// Room is released before a delivery is ready, so that its owner can use it, and the ticket
    /// last, so that a flush waits for the handlers.
    pub(super) fn report(&mut self) {
        let Self { settled, handlers, buffer, .. } = self;
        for settlement in settled.drain(..) {
            match settlement {
                Settlement::Written(Batch { sealed, claim, .. }, placement) => {
                    drop(claim.permit);
                    claim.promise.keep(Outcome::Written(placement.clone()));
                    if let Some(handler) = &mut handlers.success {
                        let contents = Contents {
                            topic: placement.partition.shared_topic().clone(),
                            partition: Some(placement.partition.partition()),
                            records: sealed.records(),
                            tokens: claim.tokens,
                            explicit: Vec::new(),
                        };
                        let written = Written { placement, contents };
                        guard(buffer, "success", &Owners::default(), || handler(written));
                    }
                    buffer.pool.give(sealed.into_buffers());
                }
                Settlement::Failed { failed, claim, purged_by } => {
                    drop(claim.permit);
                    let (error, records) = (failed.error(), failed.count());
                    if error.kind() != ErrorKind::Aborted {
                        tracing::warn!(records, %error, "records were not delivered");
                    }
                    let owners = claim.promise.owners();
                    let runs = owners.runs(records).filter(|_| handlers.failure.is_none());
                    let unseen = runs.filter_map(|(run, owner)| {
                        let unseen = match &purged_by {
                            None => buffer.unseen.add(owner, error, run.len()),
                            Some(purger) if purger == owner => return None,
                            Some(_) => buffer.unseen.add_reported(owner, error, run.len()),
                        };
                        Some((run, unseen))
                    });
                    claim.promise.keep(Outcome::Failed(failed.clone(), unseen.collect()));
                    if let Some(handler) = &mut handlers.failure {
                        guard(buffer, "failure", owners, || handler(failed));
                    }
                }
            }
        }
    }
}

/// Turns a handler's panic into an error of the next flush, and of the next of each of `owners`.
pub(super) fn guard(buffer: &Buffer, name: &str, owners: &Owners, handler: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(handler)).is_err() {
        let error = Error::new(ErrorKind::Handler, format!("the {name} handler panicked"));
        owners.all().for_each(|owner| drop(buffer.unseen.add(owner, &error, 1)));
    }
}
