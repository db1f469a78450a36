//! One delivery of one record of a share group: its call, and the acknowledgement that follows.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::assignment::{AssignedPartition, Phase, PollLock, RecordSlice};
use super::caller::Caller;
use super::engine::Engine;
use super::forward::Refusals;
use super::handler::HandlerPool;
use super::process::KEPT_NOTHING_DELAY;
use super::{Failure, Summary};
use crate::share::ShareBatch;
use crate::sync::lock;

/// What all the jobs of a run share.
pub(super) struct Jobs {
    pub(super) engine: Arc<Engine>,
    pub(super) pool: Arc<HandlerPool>,
    /// The delivery at which the failure policy takes its last step at the latest.
    pub(super) delivery_limit: Option<u32>,
}

enum Verdict {
    Accept,
    Reject,
    Release,
    ReleaseAfter(Duration),
}

impl Jobs {
    /// The record's lock stands in for the assignment of a partition: when it is lost, the
    /// assignment ends, which cancels the call.
    pub(super) async fn run(self: Arc<Self>, mut record: ShareBatch) {
        // A slow job must not keep the whole record batch alive that it came in.
        record.detach();
        let name = record.records().topic_partition().clone();
        let assigned = AssignedPartition::new(name, PollLock::default(), false);
        let mut slice = assigned.track(record.records().clone());
        slice.failures = record.delivery_count() - 1;

        let mut work = pin!(self.work(slice));
        let control = &self.engine.control;
        let interruptions = async {
            let mut lost = pin!(record.lost());
            tokio::select! {
                biased;
                () = &mut lost => {}
                () = control.stopping() => {
                    assigned.advance_to(Phase::Draining);
                    lost.await;
                }
            }
            assigned.advance_to(Phase::Ended);
            std::future::pending().await
        };
        let verdict = tokio::select! {
            biased;
            never = interruptions => never,
            verdict = &mut work => verdict,
        };
        match verdict {
            Verdict::Accept => drop(record.accept()),
            Verdict::Reject => drop(record.reject()),
            Verdict::Release => drop(record),
            Verdict::ReleaseAfter(delay) => record.release_after(delay),
        }
    }

    async fn work(&self, slice: RecordSlice) -> Verdict {
        let (engine, failures) = (&*self.engine, slice.failures);
        let (mut caller, mut slices) = (Caller::new(engine, &self.pool), vec![slice]);
        loop {
            if !self.admit(&mut caller, &mut slices).await {
                return Verdict::Release;
            }
            let Some(mut outcome) = engine.call(&mut caller, &mut slices).await else {
                return Verdict::Release;
            };
            if let Some(finished) = outcome.finished.first() {
                caller.count_handled(1, finished);
                return Verdict::Accept;
            }
            caller.release();
            if let Some((slice, failure)) = outcome.failed.pop() {
                return self.after_failure(slice, failure).await;
            }
            // The handler has put the record off, or waits for a schema registry. It stays here,
            // since a release would use up one of its deliveries.
            slices = outcome.truncated;
            slices.iter_mut().for_each(|slice| slice.failures = failures);
            engine.back_off(&mut slices, KEPT_NOTHING_DELAY).await;
        }
    }

    /// The consumer delivers nothing that is paused, but a pause may come while a record waits here.
    async fn admit<'a>(&'a self, caller: &mut Caller<'a>, slices: &mut Vec<RecordSlice>) -> bool {
        loop {
            let changed = self.engine.control.changed();
            if !self.engine.admit(caller, slices).await {
                return false;
            }
            if !self.engine.control.is_paused(slices[0].records.topic_partition()) {
                return true;
            }
            caller.release();
            tokio::select! {
                biased;
                () = changed => {}
                () = slices[0].partition().reaches(Phase::Draining) => {}
            }
        }
    }

    async fn after_failure(&self, slice: RecordSlice, failure: Failure) -> Verdict {
        let (engine, deliveries) = (&*self.engine, slice.failures);
        let policy = &engine.options.on_failure;
        let is_last = self.delivery_limit.is_some_and(|limit| deliveries >= limit);
        if policy.retries_in_place(&failure, deliveries) && !is_last {
            let delay = policy.delay_after(deliveries);
            engine.count(Summary { retried: 1, ..Summary::default() });
            let left_out = lock(&engine.retry_warnings).admit(Instant::now());
            if let Some(left_out) = left_out {
                tracing::warn!(
                    error = %failure, partition = %slice.records.topic_partition(),
                    offset = slice.first_offset(), deliveries, ?delay,
                    warnings_left_out = Some(left_out).filter(|&n| n > 0),
                    "the handler failed; the record comes again, unless it has had its last delivery"
                );
            }
            return Verdict::ReleaseAfter(delay);
        }
        match engine.apply_failure_policy(vec![(slice, failure)], &mut Refusals::default()).await {
            Ok(applied) => {
                let verdict = match applied.summary {
                    Summary { skipped: 1.., .. } => Verdict::Reject,
                    // A broker that keeps dead letters itself would make a second of a rejection.
                    Summary { dead_lettered: 1.., .. } => Verdict::Accept,
                    _ => Verdict::Release,
                };
                engine.count(applied.summary);
                verdict
            }
            Err(error) => {
                engine.fail(error);
                Verdict::Release
            }
        }
    }
}
