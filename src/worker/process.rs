//! Processes records to completion: the handler, its retries, and the failure policy.

use std::time::Duration;

use tokio::sync::SemaphorePermit;

use super::Failure;
use super::assignment::{self, Phase, RecordSlice};
use super::call::Outcome;
use super::caller::Caller;
use super::engine::Engine;

/// How long records wait when the handler kept none of them, so that its lane does not spin.
pub(super) const KEPT_NOTHING_DELAY: Duration = Duration::from_millis(100);

impl Engine {
    /// Returns whether every record was finished. If not, the partition is being revoked or the
    /// consumer is stopping, and no record that must follow them may start.
    ///
    /// If one call finishes them all, `caller` is left ready for the next.
    pub(super) async fn process<'a>(
        &'a self,
        caller: &mut Caller<'a>,
        mut slices: Vec<RecordSlice>,
    ) -> bool {
        let mut unfinished = assignment::count(&slices);
        let mut failures = 0;
        // Records that the handler truncated wait here until those before them are processed.
        let mut later = Vec::new();
        loop {
            if !self.admit(caller, &mut slices).await {
                return unfinished == 0;
            }
            let outcome = self.call(caller, &mut slices, failures + 1).await;
            if let Some(Outcome { finished, .. }) = &outcome
                && let Some(first) = finished.first()
            {
                let handled = mark_done(finished);
                caller.count_handled(handled, first);
                unfinished -= handled;
                if unfinished == 0 {
                    return true;
                }
            }
            caller.release();

            if let Some(outcome) = outcome {
                let kept_nothing = outcome.kept_nothing();
                later.splice(..0, outcome.truncated);
                // At-most-once has committed them, so they cannot be left to the next owner, as
                // `back_off` might do.
                if kept_nothing && self.consumer_config.at_most_once {
                    tokio::time::sleep(KEPT_NOTHING_DELAY).await;
                } else if kept_nothing {
                    self.back_off(&mut later, KEPT_NOTHING_DELAY).await;
                }

                failures = failures.saturating_add(u32::from(!outcome.failed.is_empty()));
                let (to_retry, exhausted): (Vec<_>, Vec<_>) = (outcome.failed.into_iter())
                    .partition(|(_, why)| self.options.on_failure.retries_in_place(why, failures));
                if !exhausted.is_empty() {
                    match self.apply_failure_policy(&exhausted, failures).await {
                        Ok(counts) => self.count(|summary| summary.add(&counts)),
                        Err(error) => {
                            self.fail(error);
                            return false;
                        }
                    }
                    unfinished -= mark_done(exhausted.iter().map(|(slice, _)| slice));
                }
                if let Some(why) = to_retry.first().map(|(_, why)| why.clone()) {
                    slices = to_retry.into_iter().map(|(slice, _)| slice).collect();
                    let waiting = slices.len();
                    self.wait_to_retry(&mut slices, failures, &why).await;
                    if slices.len() < waiting && !self.consumer_config.at_most_once {
                        later.retain(|slice| self.may_wait(slice));
                    }
                }
            }
            if slices.is_empty() {
                (slices, failures) = (std::mem::take(&mut later), 0);
            }
        }
    }

    /// Waits for the limits to allow a call, and drops the slices that may no longer start. It
    /// returns whether any are left.
    pub(super) async fn admit<'a>(
        &'a self,
        caller: &mut Caller<'a>,
        slices: &mut Vec<RecordSlice>,
    ) -> bool {
        if !caller.has_permit() || self.limiter.has_rate() {
            caller.release();
            caller.set_permit(self.wait_for_permit(slices).await);
        }
        slices.retain(|slice| self.may_start(slice) && slice.try_start());
        !slices.is_empty()
    }

    async fn wait_for_permit(&self, slices: &mut Vec<RecordSlice>) -> Option<SemaphorePermit<'_>> {
        loop {
            slices.retain(|slice| self.may_start(slice));
            if slices.is_empty() {
                return None;
            }
            let active = slices.iter().filter(|slice| slice.phase() == Phase::Active);
            let (count, size) = (assignment::count(slices), assignment::size(slices));
            tokio::select! {
                biased;
                permit = self.limiter.admit(count, size) => return permit,
                () = assignment::any_reaches(active, Phase::Draining) => {}
                () = assignment::any_reaches(slices.iter(), Phase::Ended) => {}
            }
        }
    }

    pub(super) async fn wait_to_retry(
        &self,
        slices: &mut Vec<RecordSlice>,
        failures: u32,
        why: &Failure,
    ) {
        let (count, delay) =
            (assignment::count(slices), self.options.on_failure.delay_after(failures));
        self.count(|summary| summary.retried += count as u64);
        tracing::warn!(error = %why, records = count, ?delay, "the handler failed; retrying");
        self.back_off(slices, delay).await;
    }

    /// Sleeps for `delay`. Slices whose partition starts to drain are dropped and left to the next
    /// owner, so the wait delays no rebalance or shutdown.
    pub(super) async fn back_off(&self, slices: &mut Vec<RecordSlice>, delay: Duration) {
        let until = tokio::time::Instant::now() + delay;
        loop {
            slices.retain(|slice| self.may_wait(slice));
            let draining = assignment::any_reaches(slices.iter(), Phase::Draining);
            if slices.is_empty() || tokio::time::timeout_at(until, draining).await.is_err() {
                return;
            }
        }
    }

    fn may_wait(&self, slice: &RecordSlice) -> bool {
        slice.phase() == Phase::Active && !self.stopping.is_raised()
    }
}

/// Marks the records done, unless their assignment has ended, and returns how many it marked.
pub(super) fn mark_done<'a>(slices: impl IntoIterator<Item = &'a RecordSlice>) -> usize {
    let current = slices.into_iter().filter(|slice| slice.phase() != Phase::Ended);
    current.inspect(|slice| slice.records.done()).map(|slice| slice.records.len()).sum()
}
