//! Sees records through to their end: the handler, its retries, and the failure policy.

use std::time::Duration;

use tokio::sync::SemaphorePermit;

use super::Failure;
use super::engine::Engine;
use super::handler::Crew;
use super::lease::{self, Part, Phase};

/// How long records wait when the handler kept none of them, so that its lane does not spin.
pub(super) const DECLINED_DELAY: Duration = Duration::from_millis(100);

impl Engine {
    /// Says whether every record was finished. If not, the partition is going or the consumer is
    /// stopping, and nothing that must come after them may start.
    pub(super) async fn settle(&self, crew: &Crew, mut parts: Vec<Part>) -> bool {
        let mut unfinished = lease::count(&parts);
        let mut failures = 0;
        // Cut off by the handler, these wait until the records before them are settled.
        let mut later = Vec::new();
        loop {
            let Some(slot) = self.admit(&mut parts).await else { return unfinished == 0 };
            let outcome = self.call(crew, &mut parts, failures + 1).await;
            drop(slot);

            if let Some(outcome) = outcome {
                let is_declined = outcome.is_declined();
                later.splice(..0, outcome.untouched);
                // Under at-most-once they are committed, so the next owner would not get them.
                if is_declined && self.terms.at_most_once {
                    tokio::time::sleep(DECLINED_DELAY).await;
                } else if is_declined {
                    self.back_off(&mut later, DECLINED_DELAY).await;
                }
                let handled = finish(&outcome.finished);
                self.count(|summary| summary.handled += handled as u64);
                unfinished -= handled;

                failures = failures.saturating_add(u32::from(!outcome.failed.is_empty()));
                let (again, spent): (Vec<_>, Vec<_>) = (outcome.failed.into_iter())
                    .partition(|(_, why)| self.options.on_failure.retries_in_place(why, failures));
                if !spent.is_empty() {
                    match self.dispose(&spent, failures).await {
                        Ok(disposed) => self.count(|summary| summary.add(&disposed)),
                        Err(error) => {
                            self.fail(error);
                            return false;
                        }
                    }
                    unfinished -= finish(spent.iter().map(|(part, _)| part));
                }
                if let Some(why) = again.first().map(|(_, why)| why.clone()) {
                    parts = again.into_iter().map(|(part, _)| part).collect();
                    let waiting = parts.len();
                    self.wait_to_retry(&mut parts, failures, &why).await;
                    if parts.len() < waiting && !self.terms.at_most_once {
                        later.retain(|part| self.is_calm(part));
                    }
                }
            }
            if parts.is_empty() {
                (parts, failures) = (std::mem::take(&mut later), 0);
            }
        }
    }

    /// Waits for the limits to allow a call, and drops the parts that may no longer start.
    /// It gives `None` when none are left.
    pub(super) async fn admit(&self, parts: &mut Vec<Part>) -> Option<Option<SemaphorePermit<'_>>> {
        loop {
            parts.retain(|part| self.may_start(part));
            if parts.is_empty() {
                return None;
            }
            let active = parts.iter().filter(|part| part.phase() == Phase::Active);
            let slot = tokio::select! {
                biased;
                slot = self.pace.admit(lease::count(parts), lease::size(parts)) => slot,
                () = lease::any_reaches(active, Phase::Draining) => continue,
                () = lease::any_reaches(parts.iter(), Phase::Over) => continue,
            };
            parts.retain(|part| self.may_start(part) && part.try_start());
            return (!parts.is_empty()).then_some(slot);
        }
    }

    pub(super) async fn wait_to_retry(&self, parts: &mut Vec<Part>, failures: u32, why: &Failure) {
        let (count, delay) = (lease::count(parts), self.options.on_failure.delay_after(failures));
        self.count(|summary| summary.retried += count as u64);
        tracing::warn!(error = %why, records = count, ?delay, "the handler failed; retrying");
        self.back_off(parts, delay).await;
    }

    /// A wait holds up no rebalance and no shutdown: parts that drain are left to the next owner.
    pub(super) async fn back_off(&self, parts: &mut Vec<Part>, delay: Duration) {
        let until = tokio::time::Instant::now() + delay;
        loop {
            parts.retain(|part| self.is_calm(part));
            let draining = lease::any_reaches(parts.iter(), Phase::Draining);
            if parts.is_empty() || tokio::time::timeout_at(until, draining).await.is_err() {
                return;
            }
        }
    }

    fn is_calm(&self, part: &Part) -> bool {
        part.phase() == Phase::Active && !self.stopping.is_raised()
    }
}

/// Marks the records done, unless their time is over, and gives the number marked.
pub(super) fn finish<'a>(parts: impl IntoIterator<Item = &'a Part>) -> usize {
    let current = parts.into_iter().filter(|part| part.phase() != Phase::Over);
    current.inspect(|part| part.records.done()).map(|part| part.records.len()).sum()
}
