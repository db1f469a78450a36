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
use super::policy::FinalAction;
use super::process::KEPT_NOTHING_DELAY;
use super::{Failure, Summary};
use crate::share::ShareBatch;
use crate::sync::lock;

/// Kafka's default, for a group whose config cannot be read.
const USUAL_DELIVERY_LIMIT: u32 = 5;

/// What all the jobs of a run share.
pub(super) struct Jobs {
    engine: Arc<Engine>,
    pool: Arc<HandlerPool>,
    /// How often the broker delivers a record before it drops it, if it has told.
    known_limit: Option<u32>,
}

enum Verdict {
    Accept,
    Reject,
    Release,
    ReleaseAfter(Duration),
}

impl Jobs {
    pub(super) fn new(engine: Arc<Engine>, known_limit: Option<u32>) -> Self {
        Self { engine, pool: HandlerPool::numbered_from(0), known_limit }
    }

    pub(super) fn delivery_limit(&self) -> u32 {
        self.known_limit.unwrap_or(USUAL_DELIVERY_LIMIT)
    }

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
            let last_chance =
                slices.first().filter(|_| failures + 1 >= self.delivery_limit()).cloned();
            if !self.admit(&mut caller, &mut slices).await
                && !self.admit_while_stopping(&mut caller, &mut slices, last_chance).await
            {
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

    /// Releasing a record on its last delivery would drop it without a call, as would happen to the
    /// neighbours of a record that stops each run.
    async fn admit_while_stopping<'a>(
        &'a self,
        caller: &mut Caller<'a>,
        slices: &mut Vec<RecordSlice>,
        last_chance: Option<RecordSlice>,
    ) -> bool {
        let (Some(slice), control) = (last_chance, &self.engine.control) else { return false };
        caller.release();
        caller.set_permit(control.limiter.admit(1, slice.records.size()).await);
        let may_start =
            slice.phase() != Phase::Ended && !control.is_paused(slice.records.topic_partition());
        *slices = vec![slice];
        may_start
    }

    async fn after_failure(&self, slice: RecordSlice, failure: Failure) -> Verdict {
        let (engine, deliveries) = (&*self.engine, slice.failures);
        let policy = &engine.options.on_failure;
        // The broker drops a record after its last delivery. So a dead letter is written by then,
        // and a stop leaves one delivery for the next run, whatever retries are left.
        let limit = self.delivery_limit();
        let must_act = match policy.final_action {
            FinalAction::DeadLetter(_) => deliveries >= limit,
            FinalAction::Stop => deliveries + 1 >= limit,
            FinalAction::Skip => false,
        };
        if policy.retries_in_place(&failure, deliveries) && !must_act {
            if self.known_limit.is_some_and(|limit| deliveries >= limit) {
                engine.count(Summary { skipped: 1, ..Summary::default() });
                let (partition, offset) = (slice.records.topic_partition(), slice.first_offset());
                tracing::warn!(
                    error = %failure, %partition, offset, deliveries,
                    "a record failed its last delivery, so the broker drops it"
                );
                return Verdict::Release;
            }
            let delay = policy.delay_after(deliveries);
            engine.count(Summary { retried: 1, ..Summary::default() });
            let left_out = lock(&engine.retry_warnings).admit(Instant::now());
            if let Some(left_out) = left_out {
                tracing::warn!(
                    error = %failure, partition = %slice.records.topic_partition(),
                    offset = slice.first_offset(), deliveries, ?delay,
                    warnings_left_out = Some(left_out).filter(|&n| n > 0),
                    "the handler failed; releasing the record"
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
                engine.fail(match deliveries >= limit {
                    true => error.advise(format_args!(
                        "the broker drops it after this delivery, number {deliveries}"
                    )),
                    false => {
                        error.advise(format_args!("this was delivery {deliveries} of {limit}"))
                    }
                });
                Verdict::Release
            }
        }
    }
}
