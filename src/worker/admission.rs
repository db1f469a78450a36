//! What a call waits for before it begins: a resume, the limits, and its turn on the runtime.

use super::assignment::{self, Phase, RecordSlice};
use super::caller::Caller;
use super::engine::{Engine, Mode};
use super::read_ahead::{self, Share};

impl Engine {
    /// Waits until a call may begin, and drops the slices that may no longer start. If it returns
    /// `false`, any that are left must go back to their lane's reader.
    pub(super) async fn admit<'a>(
        &'a self,
        caller: &mut Caller<'a>,
        slices: &mut Vec<RecordSlice>,
    ) -> bool {
        if self.control.limiter.has_rate() {
            caller.release();
        }
        let mut has_had_turn = false;
        loop {
            let changed = self.control.changed();
            slices.retain(|slice| self.may_start(slice));
            if slices.is_empty() || self.must_put_back(slices) {
                return false;
            }
            let is_paused = self.must_wait_for_resume(slices);
            if caller.has_permit() && !is_paused {
                if has_had_turn || !self.turns.is_slice_used() {
                    slices.retain(RecordSlice::try_start);
                    return !slices.is_empty();
                }
                caller.end_burst();
                self.turns.wait_for_turn().await;
                has_had_turn = true;
                continue;
            }

            caller.release();
            let (count, size) = (assignment::count(slices), assignment::size(slices));
            let held = size + caller.bytes_behind;
            tokio::select! {
                biased;
                permit = self.control.limiter.admit(count, size), if !is_paused => {
                    caller.set_permit(permit);
                }
                () = changed => {}
                () = self.hold_until_phase_changes(slices, held, is_paused) => {}
            }
        }
    }

    /// Whether a call may start with these records. During a revocation or a shutdown, records are
    /// normally left to the next owner. The exceptions are those that would be lost (at-most-once
    /// has committed them already), and those that would hold back the commit of later records that
    /// have started.
    pub(super) fn may_start(&self, slice: &RecordSlice) -> bool {
        let partition = slice.partition();
        match partition.phase() {
            Phase::Ended => false,
            _ if self.control.error().is_some() || partition.is_sought() => false,
            Phase::Active if !self.control.is_stopping() => true,
            _ if self.consumer_config.at_most_once => true,
            // Only a key-ordered lane can have started later records. In an ordered lane they were
            // at most in the same call, and were truncated too.
            _ => {
                self.options.mode == Mode::KeyOrdered
                    && slice.decide_if_overtaken()
                    && !partition.is_paused()
            }
        }
    }

    /// An ordered lane may have other partitions to serve, so it does not wait with paused records.
    /// It also makes a batch anew that has become too large for the rate.
    ///
    /// At-most-once cannot put records back, since a reader drops them at a revocation.
    fn must_put_back(&self, slices: &[RecordSlice]) -> bool {
        if self.options.mode == Mode::KeyOrdered || self.consumer_config.at_most_once {
            return false;
        }
        let is_too_large = || {
            let (records, bytes) = self.control.limiter.one_second();
            let count = assignment::count(slices);
            count > records || (count > 1 && assignment::size(slices) > bytes)
        };
        slices.iter().any(|slice| slice.partition().is_paused())
            || (self.control.limiter.has_rate() && is_too_large())
    }

    fn must_wait_for_resume(&self, slices: &[RecordSlice]) -> bool {
        slices.iter().any(|slice| slice.partition().is_paused())
            && slices.iter().all(|slice| slice.phase() == Phase::Active)
            // A batch consumer's one lane must not stop for some of its partitions.
            && (self.options.mode != Mode::Batched || self.control.is_all_paused())
    }

    /// Meanwhile the `held` bytes of a throttled lane count as read ahead. A key-ordered lane counts
    /// its own.
    async fn hold_until_phase_changes(&self, slices: &[RecordSlice], held: usize, is_paused: bool) {
        let counts = self.options.mode == Mode::Throttled && !is_paused;
        let mut share = counts.then(|| Share::new(&self.read_ahead));
        share.iter_mut().for_each(|share| share.set(held, read_ahead::LIMIT));

        let active = slices.iter().map(RecordSlice::partition).filter(|it| it.is_active());
        let draining = assignment::any_partition_reaches(active, Phase::Draining);
        // A phase may have changed since the caller looked, and would then not be waited for.
        let is_as_before = slices.iter().all(|slice| self.may_start(slice))
            && is_paused == self.must_wait_for_resume(slices);
        if is_as_before {
            tokio::select! {
                biased;
                () = draining => {}
                () = assignment::any_reaches(slices, Phase::Ended) => {}
            }
        }
    }
}
