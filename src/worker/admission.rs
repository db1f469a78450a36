//! What a call waits for before it begins: a resume, the limits, and its turn on the runtime.

use super::assignment::{self, Phase, RecordSlice};
use super::caller::Caller;
use super::engine::{Engine, Mode};
use super::read_ahead::Share;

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
        // Within a burst there is seldom anything to wait for, or to drop.
        if let [slice] = &slices[..]
            && caller.has_permit()
            && !slice.partition().is_paused()
            && !self.turns.is_slice_used()
            && self.may_start(slice)
        {
            slices.pop_if(|slice| !slice.try_start());
            return !slices.is_empty();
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
                tokio::select! {
                    biased;
                    () = self.turns.wait_for_turn() => has_had_turn = true,
                    () = self.phase_changes(slices, is_paused) => {}
                }
                continue;
            }

            caller.release();
            let (count, size) = (assignment::count(slices), assignment::size(slices));
            // A key-ordered lane counts what it has read ahead by itself.
            let held = (self.options.mode == Mode::Throttled && !is_paused)
                .then_some(size + caller.bytes_behind);
            tokio::select! {
                biased;
                permit = self.control.limiter.admit(count, size), if !is_paused => {
                    caller.set_permit(permit);
                }
                () = changed => {}
                () = async {
                    let _share = held.map(|bytes| Share::of(&self.read_ahead, bytes));
                    self.phase_changes(slices, is_paused).await;
                } => {}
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

    async fn phase_changes(&self, slices: &[RecordSlice], is_paused: bool) {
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
