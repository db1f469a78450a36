//! Completing batches: success, failure, discarding, and the reports to the application.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::Driver;
use super::partition_sender::Batch;
use crate::error::{Error, ErrorKind};
use crate::producer::accumulator::{Accumulator, BatchContext, Buffered, OpenBatch};
use crate::producer::delivery::Outcome;
use crate::producer::owner::{OwnerId, Owners};
use crate::producer::report::{AppendInfo, Contents, Discarded, Failed, Purge, Written};
use crate::record::Records;
use crate::warning_limit::WarningLimit;

/// A broker that refuses records names each one, so each fails as a batch of its own.
pub(super) fn warning_limit() -> WarningLimit {
    WarningLimit::new(10, Duration::from_secs(10))
}

pub(super) enum CompletedBatch {
    Written(Batch, AppendInfo),
    Failed { failed: Failed, context: BatchContext, purged_by: Option<OwnerId> },
}

impl Driver {
    pub(super) fn written(&mut self, batch: Batch, append_info: AppendInfo) {
        self.cluster.meters().batch_written(batch.sealed.count(), batch.sealed.size());
        self.completed.push(CompletedBatch::Written(batch, append_info));
    }

    pub(super) fn fail_sealed(&mut self, sender_index: usize, batch: Batch, error: Error) {
        self.fail_in_partition(sender_index, batch.sealed.records(), batch.context, error);
    }

    pub(super) fn fail_open(&mut self, sender_index: usize, batch: OpenBatch, error: Error) {
        self.fail_in_partition(
            sender_index,
            batch.writer.into_records(),
            batch.context,
            error.maybe_written(false),
        );
    }

    pub(super) fn fail_unrouted(&mut self, topic: &Arc<str>, batch: OpenBatch, error: Error) {
        let contents = Contents {
            topic: topic.clone(),
            records: batch.writer.into_records(),
            explicit: batch.explicit,
            ..Contents::default()
        };
        self.fail(contents, batch.context, error.in_topic(topic.clone()).maybe_written(false));
    }

    fn fail_in_partition(
        &mut self,
        index: usize,
        records: Records,
        context: BatchContext,
        error: Error,
    ) {
        let error = self.end_if_gapless(error);
        let sender = &self.senders[index];
        if let Some(manager) = self.transactions.as_mut().filter(|_| sender.sequencer.has_gap()) {
            manager.machine.sequence_gap();
        }
        let contents = Contents {
            topic: sender.partition.shared_topic().clone(),
            partition: Some(sender.partition.partition()),
            records,
            ..Contents::default()
        };
        self.fail(contents, context, error.in_partition(&self.senders[index].partition));
    }

    /// Takes the error of a batch that has failed. Under `gapless` it becomes fatal, and what has
    /// not been sent is discarded. The broker refuses what is in flight behind the gap.
    fn end_if_gapless(&mut self, error: Error) -> Error {
        let applies = self.settings.gapless && self.transactions.is_none();
        if !applies || error.kind() == ErrorKind::Aborted || self.discarding.is_some() {
            return error;
        }
        let text = "discarded, since an earlier batch has failed";
        self.discarding = Some(Error::new(ErrorKind::Aborted, text).caused_by(error.clone()));
        self.accumulator.flush_tracker.close(error.clone().maybe_written(false).fatal());
        error.fatal()
    }

    pub(super) fn fail(
        &mut self,
        mut contents: Contents,
        mut context: BatchContext,
        mut error: Error,
    ) {
        if let Some(manager) = &mut self.transactions {
            error = manager.machine.record_failed(error);
        }
        self.cluster.meters().records_failed(contents.records.len());
        contents.tokens = std::mem::take(&mut context.tokens);
        let failed = Failed::new(error, contents);
        self.completed.push(CompletedBatch::Failed { failed, context, purged_by: None });
    }

    /// Discards records at the request of the handle `by`. It gets the count, so its next flush
    /// does not report them again.
    pub(super) fn purge(&mut self, scope: Purge, by: &OwnerId, error: &Error) -> Discarded {
        let earlier = self.completed.len();
        self.discard(scope, error);
        let mut discarded = Discarded::default();
        for batch in &mut self.completed[earlier..] {
            if let CompletedBatch::Failed { failed, purged_by, .. } = batch {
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
        for sender_index in 0..self.senders.len() {
            self.discard_partition(sender_index, scope, error);
        }
        if scope != Purge::InFlight {
            self.discard_unrouted(error);
        }
    }

    pub(super) fn discard_partition(&mut self, index: usize, scope: Purge, error: &Error) {
        if self.senders[index].is_idle() {
            return;
        }
        let error = self.explain(index, error.clone());
        loop {
            let sequencer = &mut self.senders[index].sequencer;
            let Some((batch, uncertain)) = (match scope {
                Purge::Queued => sequencer.give_up_next(),
                Purge::All => sequencer.give_up_oldest(),
                Purge::InFlight => sequencer.give_up_in_flight(),
            }) else {
                break;
            };
            self.fail_sealed(index, batch, error.clone().maybe_written(uncertain));
        }
        while scope != Purge::InFlight
            && let Some(batch) = self.senders[index].queue.take()
        {
            self.fail_open(index, batch, error.clone());
        }
        self.senders[index].publish_count();
        self.publish_availability(index);
    }

    pub(super) fn discard_unrouted_if_asked(&mut self) {
        if let Some(reason) = self.discarding.clone() {
            self.discard_unrouted(&reason);
        }
    }

    fn discard_unrouted(&mut self, error: &Error) {
        for (topic, queue) in self.accumulator.unrouted_queues() {
            while let Some(batch) = queue.take() {
                self.fail_unrouted(&topic, batch, self.explain_unrouted(&topic, error.clone()));
            }
            queue.set_taken(Buffered::default());
        }
    }

    /// Resolves deliveries and calls the handlers. The order matters. Memory is released first, so
    /// that a woken caller can enqueue again. The flush guard is dropped last, so that a flush
    /// waits for the handlers.
    pub(super) fn report_outcomes(&mut self) {
        let Self { completed, handlers, accumulator, failure_warnings, now, .. } = self;
        for batch in completed.drain(..) {
            match batch {
                CompletedBatch::Written(Batch { sealed, context, .. }, append_info) => {
                    drop(context.permit);
                    context.promise.complete(Outcome::Written(append_info.clone()));
                    if let Some(handler) = &mut handlers.success {
                        let contents = Contents {
                            topic: append_info.partition.shared_topic().clone(),
                            partition: Some(append_info.partition.partition()),
                            records: sealed.records(),
                            tokens: context.tokens,
                            explicit: Vec::new(),
                        };
                        let written = Written { append_info, size: sealed.size(), contents };
                        call_handler(accumulator, "success", &Owners::default(), || {
                            handler(written)
                        });
                    }
                    accumulator.pool.give(sealed.into_buffers());
                }
                CompletedBatch::Failed { failed, context, purged_by } => {
                    drop(context.permit);
                    let (error, records) = (failed.error(), failed.count());
                    if error.kind() != ErrorKind::Aborted
                        && let Some(left_out) = failure_warnings.admit(*now)
                    {
                        let left_out = (left_out > 0).then_some(left_out);
                        tracing::warn!(records, %error, left_out, "records were not delivered");
                    }
                    let owners = context.promise.owners();
                    let runs = owners.runs(records).filter(|_| handlers.failure.is_none());
                    let unreported = runs.filter_map(|(run, owner)| {
                        let unreported = match &purged_by {
                            None => accumulator.unreported.add(owner, error, run.len()),
                            Some(purger) if purger == owner => return None,
                            Some(_) => accumulator.unreported.add_reported(owner, error, run.len()),
                        };
                        Some((run, unreported))
                    });
                    context.promise.complete(Outcome::Failed(failed.clone(), unreported.collect()));
                    if let Some(handler) = &mut handlers.failure {
                        call_handler(accumulator, "failure", owners, || handler(failed));
                    }
                }
            }
        }
    }
}

/// Calls one of the application's handlers. A panic becomes an error of the next flush on any
/// handle, and of the next flush of each of `owners`.
pub(super) fn call_handler(
    accumulator: &Accumulator,
    name: &str,
    owners: &Owners,
    handler: impl FnOnce(),
) {
    if catch_unwind(AssertUnwindSafe(handler)).is_err() {
        let error = Error::new(ErrorKind::Handler, format!("the {name} handler panicked"));
        owners.all().for_each(|owner| drop(accumulator.unreported.add(owner, &error, 1)));
    }
}
