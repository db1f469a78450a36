//! What the scheduler has learnt about each partition, and the status and size that follow from it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::candidates::Status;
use super::memory::Memory;
use super::request::{PartitionFetch, SessionEntry};
use super::sizes::{RecordSizes, Sizes};
use crate::consumer::core::context::Context;
use crate::consumer::core::partition::{Need, Partition};
use crate::consumer::core::partitions::{PartitionId, Version};

/// A partition's broker, and its status there.
pub(super) type Placement = Option<(i32, Status)>;

/// Has an entry for each assigned partition. `busy` and the memory's count of unread bytes are sums
/// over those entries.
pub(super) struct Backlogs {
    entries: BTreeMap<PartitionId, Entry>,
    sizes: Sizes,
    /// How many partitions have a backlog or unread data, and so compete for the budget.
    busy: usize,
}

#[derive(Default)]
struct Entry {
    placement: Placement,
    buffered: usize,
    is_busy: bool,
    /// The number of the response that last had records for it.
    turn: u64,
    record_sizes: Option<RecordSizes>,
    /// The watermarks promised records, and the broker sent none though it had room. Compaction at
    /// the end of a log does that, and so does a service that loads its data in the background.
    came_back_empty: bool,
}

impl Backlogs {
    pub(super) fn new(sizes: Sizes) -> Self {
        Self { entries: BTreeMap::new(), sizes, busy: 0 }
    }

    pub(super) fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    pub(super) fn placement(&self, id: PartitionId) -> Placement {
        self.entries.get(&id)?.placement
    }

    /// Looks at a partition that has changed, come or gone. Returns where it was, and where it is.
    pub(super) fn update(
        &mut self,
        cx: &Context,
        memory: &mut Memory,
        id: PartitionId,
    ) -> (Placement, Placement) {
        let Some(partition) = cx.partitions.get(id) else {
            let gone = self.entries.remove(&id).unwrap_or_default();
            memory.on_buffer_resized(gone.buffered, 0);
            self.busy -= usize::from(gone.is_busy);
            return (gone.placement, None);
        };
        let entry = self.entries.entry(id).or_default();
        let (buffered, assigned) = (partition.buffer.bytes(), cx.partitions.len());
        let is_behind = lag(partition) > 0 && !entry.came_back_empty;
        let is_busy = buffered > 0 || (is_behind && !partition.assignment.is_paused());
        memory.on_buffer_resized(std::mem::replace(&mut entry.buffered, buffered), buffered);
        self.busy = self.busy - usize::from(entry.is_busy) + usize::from(is_busy);
        entry.is_busy = is_busy;

        // A partition is fetched while it holds less than one fetch, so it can come to hold two.
        let full_at = || match is_behind {
            true => self
                .sizes
                .in_batches(self.sizes.when_behind(assigned, self.busy), entry.record_sizes),
            false if memory.has_plenty() => self.sizes.when_caught_up(assigned, entry.record_sizes),
            false => self.sizes.share(assigned),
        };
        let is_held = || {
            partition.assignment.is_paused()
                || partition.fetch.waits_for_reader()
                || (buffered > 0 && buffered >= full_at())
        };
        let status = match (partition.need(), partition.failures.retry_at()) {
            (Need::Nothing, _) => Status::Stopped,
            (_, Some(at)) if at > cx.now => Status::BackingOff(at),
            (Need::Records(_), _)
                if partition.fetch.waits_for_reader() && partition.assignment.may_deliver() =>
            {
                Status::WaitsForReader
            }
            (Need::Records(_), _) if is_held() => {
                match is_behind && partition.assignment.may_deliver() {
                    true => Status::Full(partition.fetch.active_at()),
                    false => Status::Held(partition.fetch.active_at()),
                }
            }
            (Need::Records(_), _) if is_behind => {
                let is_empty = buffered == 0 && partition.assignment.may_deliver();
                let empty_in = is_empty.then(|| partition.delivery.queue());
                Status::Behind { turn: entry.turn, empty_in }
            }
            (Need::Records(_), _) => Status::CaughtUp,
            _ => Status::Held(partition.fetch.active_at()),
        };
        let placement = partition.route.broker().map(|broker| (broker, status));
        (std::mem::replace(&mut entry.placement, placement), placement)
    }

    /// What to ask of a partition that has caught up.
    pub(super) fn poll(&self, cx: &Context, id: PartitionId) -> Option<PartitionFetch> {
        let size =
            self.sizes.when_caught_up(cx.partitions.len(), self.entries.get(&id)?.record_sizes);
        self.describe(cx, id, size, false)
    }

    /// What to ask of a partition with a backlog, roughly within `bounds`, and how much of that
    /// it is likely to send.
    pub(super) fn take_turn(
        &self,
        cx: &Context,
        id: PartitionId,
        bounds: &RangeInclusive<usize>,
        is_awaited: bool,
    ) -> Option<(PartitionFetch, usize)> {
        let record_sizes = self.entries.get(&id)?.record_sizes;
        let size = self.sizes.when_behind(cx.partitions.len(), self.busy);
        let size = if is_awaited { size.max(self.sizes.one_poll(record_sizes)) } else { size };
        let size = self.sizes.in_batches(size.min(*bounds.end()), record_sizes);
        let size = size.max(self.sizes.on_long_link(*bounds.start(), record_sizes));
        let expected = self.sizes.expected(size, lag(cx.partitions.get(id)?), record_sizes);
        Some((PartitionFetch { is_awaited, ..self.describe(cx, id, size, true)? }, expected))
    }

    pub(super) fn on_records(&mut self, id: PartitionId, record_sizes: RecordSizes, response: u64) {
        self.sizes.note(record_sizes);
        if let Some(entry) = self.entries.get_mut(&id) {
            (entry.turn, entry.record_sizes, entry.came_back_empty) =
                (response, Some(record_sizes), false);
        }
    }

    /// A partition with a backlog has got nothing, in a response that had room for all it asked.
    ///
    /// If other partitions had records, its first batch is probably larger than what it asked for.
    /// Otherwise it counts as caught up until it gets some: in every fetch, it soon comes first in
    /// one, and it keeps no other partition from its turn.
    pub(super) fn on_passed_over(&mut self, asked: &PartitionFetch, others_had_records: bool) {
        let Some(entry) = self.entries.get_mut(&asked.version.id) else { return };
        match self.sizes.doubled(asked.entry.max_bytes, entry.record_sizes) {
            Some(doubled) if others_had_records => entry.record_sizes = Some(doubled),
            _ => entry.came_back_empty = true,
        }
    }

    fn describe(
        &self,
        cx: &Context,
        id: PartitionId,
        max_bytes: usize,
        expects_records: bool,
    ) -> Option<PartitionFetch> {
        let partition = cx.partitions.get(id)?;
        let Need::Records(offset) = partition.need() else { return None };
        let (topic_id, leader_epoch) =
            (partition.log.current().topic_id(), partition.route.leader_epoch());
        Some(PartitionFetch {
            name: partition.name().clone(),
            entry: SessionEntry { topic_id, offset, max_bytes, leader_epoch },
            turn: self.entries.get(&id)?.turn,
            lacks_watermarks: partition.fetch.watermarks().is_none(),
            version: Version::of(id, partition),
            expects_records,
            is_awaited: false,
        })
    }
}

/// How many offsets lie between the fetch position and the end, as far as that is known.
fn lag(partition: &Partition) -> u64 {
    match (partition.need(), partition.fetch.watermarks()) {
        (Need::Records(offset), Some(ends)) => {
            ends.end.saturating_sub(offset).try_into().unwrap_or(0)
        }
        _ => 0,
    }
}
