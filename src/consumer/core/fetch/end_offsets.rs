//! Keeps the end offsets fresh for partitions that are not being fetched.
//!
//! Only a fetch response tells where a log ends. Without this, the lag of a partition that is
//! paused, or whose handler is stuck, would freeze in just the outage that it is watched for.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::request::{EndOffset, EndOffsetQuery};
use crate::consumer::core::context::Context;
use crate::consumer::core::partitions::PartitionId;
use crate::consumer::status::Watermarks;

/// With [`FRESH_FOR`] and the long poll that the request may wait behind, this stays under 10 s.
pub(crate) const END_OFFSETS_INTERVAL: Duration = Duration::from_secs(5);
const FRESH_FOR: Duration = Duration::from_secs(2);

/// The partitions whose end offset is old, by leader. `is_fetched` says whether one has been in a
/// fetch since some time.
pub(super) fn stale(
    cx: &Context,
    is_fetched: impl Fn(PartitionId, Instant) -> bool,
) -> BTreeMap<i32, Vec<PartitionId>> {
    let since = cx.now.checked_sub(FRESH_FOR).unwrap_or(cx.now);
    let mut by_leader: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, partition) in cx.partitions.iter() {
        if let Some(leader) = partition.route.leader()
            && partition.buffer.position().is_some()
            && !partition.assignment.is_revoking()
            && partition.fetch.watermarks_heard_at().is_none_or(|at| at < since)
            && !is_fetched(id, since)
        {
            by_leader.entry(leader).or_default().push(id);
        }
    }
    by_leader
}

pub(super) fn queries(cx: &Context, leader: i32, due: Vec<PartitionId>) -> Vec<EndOffsetQuery> {
    let query = |id| {
        let partition = cx.partitions.get(id).filter(|it| it.route.leader() == Some(leader))?;
        let (name, log) = (partition.name().clone(), partition.log.current());
        Some(EndOffsetQuery { name, needs_start: partition.fetch.watermarks().is_none(), id, log })
    };
    due.into_iter().filter_map(query).collect()
}

/// One request gives one offset for each partition, so the other two watermarks only keep in order.
pub(crate) fn on_end_offsets(cx: &mut Context, leader: i32, answers: Vec<EndOffset>) {
    for EndOffset { query, start, end } in answers {
        let Some(partition) = cx.partitions.change(query.id) else { continue };
        let known = partition.fetch.watermarks();
        if partition.log.current() == query.log
            && partition.route.leader() == Some(leader)
            && let Some(low) = start.or(known.map(|it| it.low))
        {
            let high = known.map_or(end, |it| it.high.max(end));
            partition.fetch.set_watermarks(Watermarks { low: low.min(end), high, end }, cx.now);
        }
    }
}
