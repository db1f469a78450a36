//! Walks the batch headers of one partition's fetched data, to find the next offset to fetch and
//! to leave out what the application must not see.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;

use super::decompress::Unreadable;
use crate::config::ConsumerSettings;
use crate::consumer::offset::OffsetAndEpoch;
use crate::error::Result;
use crate::record::{self, Marker, RawBatch};

#[derive(Default)]
pub(crate) struct Scan {
    /// Stretches of visible batches, each with the offset after it and any hidden ones behind it.
    pub(crate) segments: Vec<(Range<usize>, OffsetAndEpoch)>,
    pub(crate) largest_batch: usize,
    /// What follows the segments, if it cannot be read.
    pub(crate) unreadable: Option<Unreadable>,
}

/// Tracks which producers are inside an aborted transaction.
pub(crate) struct AbortedTransactions {
    /// First offsets and producer ids, the earliest last.
    ahead: Vec<(i64, i64)>,
    inside: BTreeSet<i64>,
}

impl AbortedTransactions {
    /// Some services send the list unsorted.
    pub(crate) fn new(transactions: impl IntoIterator<Item = (i64, i64)>) -> Self {
        let mut ahead: Vec<_> = transactions.into_iter().collect();
        ahead.sort_unstable_by(|a, b| b.cmp(a));
        Self { ahead, inside: BTreeSet::new() }
    }

    fn hides(&mut self, batch: &RawBatch, check_crc: bool) -> Result<bool> {
        while let Some((_, producer)) =
            self.ahead.pop_if(|(first, _)| *first <= batch.last_offset())
        {
            self.inside.insert(producer);
        }
        let producer = batch.producer_id();
        if !batch.is_control() {
            return Ok(batch.is_transactional() && self.inside.contains(&producer));
        }
        if self.inside.contains(&producer) && batch.marker(check_crc)? == Some(Marker::Abort) {
            self.inside.remove(&producer);
        }
        Ok(true)
    }
}

pub(crate) fn scan(
    data: &Bytes,
    from: i64,
    mut aborts: AbortedTransactions,
    settings: &ConsumerSettings,
) -> Scan {
    let (check_crc, limit) = (settings.check_crcs, settings.max_decompressed_bytes);
    let mut scan = Scan::default();
    let mut next = OffsetAndEpoch { offset: from, epoch: None };
    let mut start = 0;
    let mut batches = record::batches(data.clone());
    while let Some(batch) = batches.next() {
        let batch = match batch {
            Ok(batch) => batch,
            Err(error) => {
                return Scan { unreadable: Some(Unreadable::unframed(error, next.offset)), ..scan };
            }
        };
        let hidden = aborts.hides(&batch, check_crc).and_then(|hidden| {
            // Nobody opens a hidden batch, and a damaged header must not make records vanish.
            match hidden || batch.next_offset() <= next.offset {
                true if check_crc => batch.check_crc().map(|()| true),
                hidden => Ok(hidden),
            }
        });
        let hidden = match hidden {
            Ok(hidden) => hidden,
            Err(error) => {
                return Scan {
                    unreadable: Some(Unreadable::new(error, &batch, batches, next.offset, limit)),
                    ..scan
                };
            }
        };
        let end = start + batch.size();
        scan.largest_batch = scan.largest_batch.max(batch.size());
        if batch.next_offset() > next.offset {
            next = OffsetAndEpoch { offset: batch.next_offset(), epoch: batch.leader_epoch() };
            match scan.segments.last_mut() {
                Some((_, after)) if hidden => *after = next,
                Some((range, after)) if range.end == start => (range.end, *after) = (end, next),
                _ => scan.segments.push((if hidden { 0..0 } else { start..end }, next)),
            }
        }
        start = end;
    }
    scan
}

#[cfg(test)]
mod tests {
    use milena_mock::MockCluster;

    use super::*;

    #[tokio::test]
    async fn aborted_records_are_hidden_in_whatever_order_the_broker_lists_them() {
        let cluster = MockCluster::in_memory(1).unwrap();
        cluster.create_topic("t", 1).unwrap();
        for producer in 1..=3 {
            cluster.append_transactional("t", 0, producer, ["record"]).unwrap();
            cluster.append_marker("t", 0, producer, producer == 2).unwrap();
        }
        let stored = cluster.batches("t", 0).unwrap();
        let data: Bytes = stored.iter().flat_map(|batch| batch.bytes().to_vec()).collect();
        for aborted in [[(0, 1), (4, 3)], [(4, 3), (0, 1)]] {
            let scan =
                scan(&data, 0, AbortedTransactions::new(aborted), &ConsumerSettings::default());
            let segments: Vec<_> = scan
                .segments
                .into_iter()
                .map(|(range, next)| (data.slice(range), next.offset))
                .collect();
            assert_eq!(segments, [(Bytes::new(), 2), (stored[2].bytes().clone(), 6)]);
        }
    }
}
