//! Makes room when data that nobody is reading fills the budget while some reader has none.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::consumer::core::actions::Log;
use crate::consumer::core::context::Context;
use crate::consumer::core::partitions::{PartitionId, Partitions};
use crate::warning_limit::WarningLimit;

const WAIT_WHILE_IDLE: Duration = Duration::from_millis(100);
const WAIT_WHILE_READING: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// The unread part of a response that has mostly been read.
struct Remains {
    segments: Vec<(PartitionId, Bytes)>,
    unread: usize,
    charged: usize,
}

/// The data to copy, about `enough` bytes of it, so that whole responses can be freed. One paused
/// partition's segment keeps its whole response alive.
pub(super) fn worth_copying(partitions: &Partitions, enough: usize) -> Vec<(PartitionId, Bytes)> {
    let mut indexes = HashMap::new();
    let mut responses: Vec<Remains> = Vec::new();
    for (id, partition) in partitions.iter() {
        for segment in partition.buffer.segments() {
            let index = *indexes.entry(Arc::as_ptr(&segment.charge)).or_insert_with(|| {
                let charged = segment.charge.bytes();
                responses.push(Remains { segments: Vec::new(), unread: 0, charged });
                responses.len() - 1
            });
            responses[index].segments.push((id, segment.data.clone()));
            responses[index].unread += segment.data.len();
        }
    }
    responses.retain(|it| it.unread < it.charged / 8 * 7);
    responses.sort_by_key(|it| Reverse(it.charged - it.unread));
    let mut copied = 0;
    responses.retain(|it| {
        let is_needed = copied < enough;
        copied += it.unread;
        is_needed
    });
    responses.into_iter().flat_map(|it| it.segments).collect()
}

/// Drops unread data. That is the last resort, since it must be fetched again.
pub(super) struct Evictor {
    delivered_at: Instant,
    evicted_at: Instant,
    /// What has been dropped since the last warning.
    unreported: usize,
    warnings: WarningLimit,
}

impl Evictor {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            delivered_at: now,
            evicted_at: now,
            unreported: 0,
            warnings: WarningLimit::new(1, WARNING_INTERVAL),
        }
    }

    pub(super) fn note_delivery(&mut self, now: Instant) {
        self.delivered_at = now;
    }

    /// When to evict for a broker that has waited for budget `since` then. While other readers are
    /// taking records, room is likely to come by itself.
    pub(super) fn due_at(&self, since: Instant) -> Instant {
        let since = since.max(self.evicted_at);
        (since.max(self.delivered_at) + WAIT_WHILE_IDLE).min(since + WAIT_WHILE_READING)
    }

    /// Drops at least `excess` bytes, of paused partitions first.
    pub(super) fn evict(&mut self, cx: &mut Context, mut excess: usize) {
        self.evicted_at = cx.now;
        let holders = cx.partitions.iter().filter(|(_, it)| !it.buffer.is_empty());
        let mut holders: Vec<_> =
            holders.map(|(id, it)| (it.assignment.is_paused(), it.buffer.bytes(), id)).collect();
        holders.sort_unstable();
        while excess > 0
            && let Some((_, bytes, id)) = holders.pop()
            && let Some(partition) = cx.partitions.change(id)
        {
            excess = excess.saturating_sub(bytes);
            self.unreported = self.unreported.saturating_add(bytes);
            partition.evict();
            cx.actions.logs.push(Log::Evicted(partition.name().clone()));
        }
        if self.unreported > cx.settings.consumer.buffer_bytes
            && self.warnings.admit(cx.now).is_some()
        {
            cx.actions
                .logs
                .push(Log::EvictingOften { bytes: std::mem::take(&mut self.unreported) });
        }
    }
}
