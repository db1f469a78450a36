//! What acknowledgements do to a share-partition.

use tokio::time::Instant;

use super::partition::{Lock, SharePartition, Span, isolate};
use super::{GroupConfig, ShareRecordState as RecordState};
use crate::Code;
use crate::state::millis;

const GAP: i8 = 0;
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;
const RENEW: i8 = 4;

/// An acknowledgement batch, with one type for all of its offsets or one for each.
pub(crate) struct Acknowledgement<'a> {
    pub(crate) first: i64,
    pub(crate) last: i64,
    pub(crate) types: &'a [i8],
}

impl Acknowledgement<'_> {
    /// Checks a partition's batches, whatever the state of their records.
    pub(crate) fn check(batches: &[Self], is_renew_ack: bool) -> Result<(), Code> {
        let types = GAP..=if is_renew_ack { RENEW } else { REJECT };
        // Kafka lets a batch start on the last offset of the one before.
        let mut floor = -1;
        let valid = batches.iter().all(|batch| {
            let count = i128::from(batch.last) - i128::from(batch.first) + 1;
            (std::mem::replace(&mut floor, batch.last)..=batch.last).contains(&batch.first)
                && [1, count].contains(&(batch.types.len() as i128))
                && batch.types.iter().all(|it| types.contains(it))
        });
        valid.then_some(()).ok_or(Code::InvalidRequest)
    }
}

impl SharePartition {
    /// Applies all of the batches, which have been checked, or none.
    pub(super) fn acknowledge(
        &mut self,
        member_id: &str,
        batches: &[Acknowledgement<'_>],
        config: &GroupConfig,
        now: Instant,
    ) -> Result<(), Code> {
        let (window, mut spans) = (self.window(), self.in_flight.clone());
        let expiry = now + millis(config.lock_duration_ms());
        // Nothing is known of the offsets before the start, so anything may be said of them.
        for batch in batches.iter().filter(|batch| batch.last >= window.start) {
            if window.is_empty() {
                return Err(Code::InvalidRecordState);
            }
            if batch.last >= window.end {
                return Err(Code::InvalidRequest);
            }
            let mut first = batch.first;
            for run in batch.types.chunk_by(i8::eq) {
                let whole = run.len() == batch.types.len();
                let end = if whole { batch.last + 1 } else { first + run.len() as i64 };
                for span in isolate(&mut spans, first..end) {
                    if !span.is_held_by(member_id) {
                        return Err(Code::InvalidRecordState);
                    }
                    apply(span, run[0], config, expiry)?;
                }
                first = end;
            }
        }
        self.in_flight = spans;
        self.tidy();
        Ok(())
    }
}

fn apply(span: &mut Span, kind: i8, config: &GroupConfig, expiry: Instant) -> Result<(), Code> {
    match kind {
        GAP => span.finish(RecordState::Gap),
        ACCEPT => span.finish(RecordState::Accepted),
        RELEASE => span.release(config),
        REJECT => span.finish(RecordState::Rejected),
        _ if config.may_renew() => span.lock = span.lock.take().map(|it| Lock { expiry, ..it }),
        _ => return Err(Code::InvalidRecordState),
    }
    Ok(())
}
