//! Makes room when data that nobody is reading fills the budget while some reader has none.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::consumer::core::actions::Log;
use crate::consumer::core::context::Context;
use crate::consumer::core::partitions::{PartitionId, Partitions};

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

/// Drops at least `excess` bytes, of paused partitions first. It is the last resort, since the data
/// must be fetched again.
pub(super) fn evict(cx: &mut Context, mut excess: usize) {
    let holders = cx.partitions.iter().filter(|(_, it)| !it.buffer.is_empty());
    let mut holders: Vec<_> =
        holders.map(|(id, it)| (it.assignment.is_paused(), it.buffer.bytes(), id)).collect();
    holders.sort_unstable();
    while excess > 0
        && let Some((_, bytes, id)) = holders.pop()
        && let Some(partition) = cx.partitions.change(id)
    {
        excess = excess.saturating_sub(bytes);
        partition.evict();
        cx.actions.logs.push(Log::Evicted(partition.name().clone()));
    }
}
