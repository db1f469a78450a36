//! Writes the core's log lines.

use crate::consumer::core::Log;
use crate::consumer::reset::{Reset, ResetReason};

pub(super) fn write(line: Log) {
    match line {
        Log::Reset { reset, skips_old_records } => write_reset(reset, skips_old_records),
        Log::Retrying(partition, error) => tracing::debug!(%partition, %error, "retrying"),
        Log::CannotRead(partition, error) => {
            tracing::warn!(%partition, %error, "the partition cannot be read");
        }
        Log::SkippedBatch { partition, resumed_at: offset } => {
            tracing::warn!(%partition, offset, "skipping an unreadable batch on request");
        }
        Log::Evicted(partition) => {
            tracing::debug!(%partition, "dropping unread data to make room for others");
        }
        Log::EvictingOften { bytes } => tracing::warn!(
            "{bytes} bytes were dropped unread and must be fetched again, since the buffer cannot \
             hold a record batch for every queue: raise consumer.buffer.bytes or \
             queued.max.messages.kbytes"
        ),
        Log::FetchesCapped { setting, wanted, limit, needed } => tracing::warn!(
            "{setting} allows fetches of {wanted} bytes, but {limit} keeps them smaller: raise it \
             to {needed}"
        ),
        Log::CommitsHeldUp { partition, offset, is_dropped: dropped } => tracing::warn!(
            %partition, offset, dropped,
            "commits are held up by a record that is not marked done"
        ),
        Log::AutoCommitFailed(error) => tracing::warn!(%error, "an automatic commit failed"),
        Log::RenewalFailed(error) => {
            tracing::warn!(%error, "an unchanged offset could not be committed again");
        }
        Log::Stalled(error) => tracing::warn!(%error),
    }
}

fn write_reset(Reset { partition, reason, from, to }: Reset, skips_old_records: bool) {
    if reason != ResetReason::NoCommit {
        tracing::warn!(%partition, ?reason, from, to, "the position was reset");
    } else if skips_old_records && to > 0 {
        tracing::warn!(%partition, to, "no commit: auto.offset.reset=latest skips older records");
    } else {
        tracing::debug!(%partition, to, "no commit: starting by the reset policy");
    }
}
