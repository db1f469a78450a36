//! Processes records to completion: the handler, its retries, and the failure policy.

use std::time::Duration;

use tokio::time::Instant;

use super::assignment::{self, Phase, RecordSlice};
use super::call::Outcome;
use super::caller::Caller;
use super::engine::Engine;
use super::forward::Refusals;
use super::{Failure, Summary, read_ahead};
use crate::error::Result;
use crate::sync::lock;

/// How long records wait when the handler kept none of them, so that its lane does not spin.
pub(super) const KEPT_NOTHING_DELAY: Duration = Duration::from_millis(100);

/// What [`Engine::process`] tells its caller on the way.
pub(super) enum Step {
    /// The first call no longer has to wait.
    Admitted,
    /// A call has left records unfinished, which may take long from here on.
    Retrying,
}

impl Engine {
    /// Returns whether every record was finished. If not, no record that must follow them may
    /// start: the partition is being revoked or the consumer is stopping, or else they are left in
    /// `slices` to go back to their reader.
    ///
    /// If one call finishes all the records, `caller` is left ready for the next.
    pub(super) async fn process<'a>(
        &'a self,
        caller: &mut Caller<'a>,
        slices: &mut Vec<RecordSlice>,
        mut on_step: impl FnMut(Step),
    ) -> bool {
        let mut unfinished = assignment::count(slices);
        let mut is_first = true;
        // Records that the handler truncated wait here until those before them are processed.
        let mut later = Vec::new();
        let mut refusals = Refusals::default();
        loop {
            let may_begin = self.admit(caller, slices).await;
            if std::mem::take(&mut is_first) {
                on_step(Step::Admitted);
            }
            if !may_begin && (!slices.is_empty() || later.is_empty()) {
                slices.append(&mut later);
                return unfinished == 0;
            }
            // Other partitions of the lane may have records in `later`, even if these are dropped.
            let mut outcome = if may_begin { self.call(caller, slices).await } else { None };
            let kept_nothing = outcome.as_ref().is_some_and(Outcome::kept_nothing);
            if let Some(Outcome { finished, .. }) = &mut outcome
                && let Some(first) = finished.first()
            {
                let handled = mark_done(&*finished);
                caller.count_handled(handled, first);
                unfinished -= handled;
                finished.clear();
                // The list goes back to the lane, which so needs no new one for its next call.
                std::mem::swap(slices, finished);
                if unfinished == 0 {
                    return true;
                }
            }
            caller.release();
            on_step(Step::Retrying);

            if let Some(Outcome { failed, truncated, .. }) = outcome {
                later.splice(..0, truncated);
                if kept_nothing {
                    self.wait_after_keeping_nothing(&mut later).await;
                }
                // Few calls fail, and the box keeps the state of the others small.
                let dealt_with =
                    Box::pin(self.deal_with_failed(failed, slices, &mut refusals)).await;
                let Ok((finished, retry_cause)) = dealt_with.map_err(|error| self.fail(error))
                else {
                    return false;
                };
                unfinished -= finished;
                if let Some(why) = retry_cause {
                    let waiting = slices.len();
                    self.wait_to_retry(slices, &why).await;
                    if slices.len() < waiting && !self.consumer_config.at_most_once {
                        later.retain(|slice| self.may_wait(slice));
                    }
                }
            }
            if slices.is_empty() {
                slices.append(&mut later);
            }
        }
    }

    async fn wait_after_keeping_nothing(&self, slices: &mut Vec<RecordSlice>) {
        // At-most-once has committed them, so they cannot be left to the next owner, as `back_off`
        // might do.
        if self.consumer_config.at_most_once {
            tokio::time::sleep(KEPT_NOTHING_DELAY).await;
        } else {
            self.back_off(slices, KEPT_NOTHING_DELAY).await;
        }
    }

    /// Returns how many records the failure policy has finished. Those to try again are put in
    /// `to_retry`, and the first one's failure is returned too.
    async fn deal_with_failed(
        &self,
        failed: Vec<(RecordSlice, Failure)>,
        to_retry: &mut Vec<RecordSlice>,
        refusals: &mut Refusals,
    ) -> Result<(usize, Option<Failure>)> {
        let policy = &self.options.on_failure;
        let (mut in_place, exhausted): (Vec<_>, Vec<_>) =
            failed.into_iter().partition(|(it, why)| policy.retries_in_place(why, it.failures));
        let mut applied = self.apply_failure_policy(exhausted, refusals).await?;
        self.count(applied.summary);
        in_place.append(&mut applied.to_retry_in_place);
        let retry_cause = in_place.first().map(|(_, why)| why.clone());
        to_retry.extend(in_place.into_iter().map(|(slice, _)| slice));
        Ok((mark_done(&applied.finished), retry_cause))
    }

    pub(super) async fn wait_to_retry(&self, slices: &mut Vec<RecordSlice>, why: &Failure) {
        let failures = slices.first().map_or(1, |slice| slice.failures);
        let (count, delay) =
            (assignment::count(slices), self.options.on_failure.delay_after(failures));
        self.count(Summary { retried: count as u64, ..Summary::default() });
        let left_out = lock(&self.retry_warnings).admit(Instant::now());
        if let Some((left_out, first)) = left_out.zip(slices.first()) {
            tracing::warn!(
                error = %why, partition = %first.records.topic_partition(), offset = first.first_offset(),
                records = count, ?delay, warnings_left_out = Some(left_out).filter(|&n| n > 0),
                "the handler failed; retrying"
            );
        }
        read_ahead::copy_out(slices);
        self.back_off(slices, delay).await;
    }

    /// Sleeps for `delay`. Slices whose partition starts to drain are dropped and left to the next
    /// owner, so the wait delays no rebalance or shutdown.
    pub(super) async fn back_off(&self, slices: &mut Vec<RecordSlice>, delay: Duration) {
        let until = Instant::now() + delay;
        loop {
            slices.retain(|slice| self.may_wait(slice));
            let draining = assignment::any_reaches(slices, Phase::Draining);
            if slices.is_empty() || tokio::time::timeout_at(until, draining).await.is_err() {
                return;
            }
        }
    }

    fn may_wait(&self, slice: &RecordSlice) -> bool {
        slice.phase() == Phase::Active && !self.control.is_stopping()
    }
}

/// Marks the records done, unless their assignment has ended, and returns how many it marked.
pub(super) fn mark_done<'a>(slices: impl IntoIterator<Item = &'a RecordSlice>) -> usize {
    let current = slices.into_iter().filter(|slice| slice.phase() != Phase::Ended);
    current.inspect(|slice| slice.records.done()).map(|slice| slice.records.len()).sum()
}
