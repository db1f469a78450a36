//! Makes room when data that nobody is reading fills the budget while some reader has none.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::consumer::engine::{Partition, Segment, State};

impl State {
    pub(super) fn make_room(&mut self) {
        // Expanded records point into the responses too.
        self.update_all(Partition::close_open);
        self.evict();
        self.copy_out_of_spent_responses();
    }

    /// The last resort, since the data must be fetched again. Partitions that keep to their shares
    /// never come to this.
    fn evict(&mut self) {
        let allowed = self.sources.budget.limit() / 4 * 3;
        let mut held: usize = self.partitions.values().map(|it| it.buffer.bytes()).sum();
        let mut holders: Vec<_> =
            self.partitions.values().filter(|it| !it.buffer.is_empty()).collect();
        holders.sort_by_key(|it| Reverse((it.paused, it.buffer.bytes())));
        let mut evicted = Vec::new();
        for holder in holders {
            if held <= allowed {
                break;
            }
            held -= holder.buffer.bytes();
            evicted.push(holder.name.clone());
        }
        for name in evicted {
            tracing::debug!(partition = %name, "dropping unread data to make room for others");
            self.update(&name, |partition| {
                partition.discard();
                partition.waits_for_reader = true;
            });
        }
    }

    /// One paused partition's slice keeps a whole response alive. A copy of it lets that go.
    fn copy_out_of_spent_responses(&mut self) {
        let mut indexes = HashMap::new();
        let mut responses: Vec<Vec<&mut Segment>> = Vec::new();
        for segment in self.partitions.values_mut().flat_map(|it| it.buffer.segments_mut()) {
            let index = *indexes.entry(Arc::as_ptr(&segment.lease)).or_insert_with(|| {
                responses.push(Vec::new());
                responses.len() - 1
            });
            responses[index].push(segment);
        }
        for segments in responses {
            let unread: usize = segments.iter().map(|segment| segment.data.len()).sum();
            if unread < segments[0].lease.bytes() / 8 * 7 {
                for segment in segments {
                    segment.data = Bytes::copy_from_slice(&segment.data);
                    segment.lease = Arc::new(self.sources.budget.charge(segment.data.len()));
                }
            }
        }
    }
}
