//! Cuts a share consumer's records out of one partition's fetched data. The broker sends whole record
//! batches, and names apart the offsets that it has acquired, which may be fewer.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use bytes::{Buf, Bytes};

use super::{AbortedTransactions, Batch, Decompression, KeptAlive, scan};
use crate::cluster::LogId;
use crate::config::ConsumerSettings;
use crate::consumer::offset::{AssignmentEpoch, OffsetAndEpoch, Origin};
use crate::error::{Error, Result};
use crate::record::{self, Decompressor};
use crate::topic::TopicPartition;

/// About how much is decompressed at a time.
const RUN_BYTES: usize = 256 << 10;

/// Acquired offsets that have been delivered equally often.
pub(crate) struct AcquiredRange {
    pub(crate) first: i64,
    pub(crate) last: i64,
    pub(crate) delivery_count: u32,
}

/// Gives each acquired offset to exactly one [`Piece`], in order.
pub(crate) struct AcquiredData {
    partition: TopicPartition,
    log: LogId,
    ranges: VecDeque<AcquiredRange>,
    data: Bytes,
    /// The stretches of the data that are not decompressed yet, without control batches. Each comes
    /// with the offset after it.
    segments: VecDeque<(Range<usize>, OffsetAndEpoch)>,
    /// Why what follows the segments cannot be read.
    damage: Option<Error>,
    /// The records below `opened_to` that are not taken yet, or why those cannot be read.
    opened: Result<Option<Batch>>,
    opened_to: i64,
}

pub(crate) struct Piece {
    pub(crate) offsets: RangeInclusive<i64>,
    pub(crate) content: Content,
}

pub(crate) enum Content {
    /// The `gaps` are offsets that have no record, as after compaction or at a transaction's marker.
    Records {
        records: Batch,
        delivery_count: u32,
        gaps: Vec<RangeInclusive<i64>>,
    },
    Gap,
    Unreadable(Error),
}

impl AcquiredData {
    /// Ranges that are impossible or overlap an earlier one are left out. It is `None` if that
    /// leaves none.
    pub(crate) fn new(
        partition: TopicPartition,
        log: LogId,
        data: &Bytes,
        mut ranges: Vec<AcquiredRange>,
        settings: &ConsumerSettings,
    ) -> Option<Self> {
        ranges.retain(|it| 0 <= it.first && it.first <= it.last && it.last < i64::MAX);
        ranges.sort_by_key(|it| it.first);
        ranges.dedup_by(|later, earlier| later.first <= earlier.last);
        let from = ranges.first()?.first;
        let mut acquired = Self {
            partition,
            log,
            ranges: ranges.into(),
            data: data.clone(),
            segments: VecDeque::new(),
            damage: None,
            opened: Ok(None),
            opened_to: 0,
        };
        acquired.scan(from, settings);
        Some(acquired)
    }

    fn scan(&mut self, from: i64, settings: &ConsumerSettings) {
        // The broker has left aborted records out of the ranges, if the group's config asks for that.
        let scan = scan(&self.data, from, AbortedTransactions::new([]), settings);
        (self.segments, self.damage) = (scan.segments.into(), scan.unreadable.map(|it| it.error));
    }

    /// The offsets that no piece has been given yet.
    pub(crate) fn offsets(&self) -> impl Iterator<Item = RangeInclusive<i64>> {
        self.ranges.iter().map(|range| range.first..=range.last)
    }

    pub(crate) fn highest_delivery_count(&self) -> u32 {
        self.ranges.iter().map(|range| range.delivery_count).max().unwrap_or(0)
    }

    /// The next piece, with at most `most` records.
    pub(crate) fn take(
        &mut self,
        most: usize,
        decompressor: &mut Decompressor,
        settings: &ConsumerSettings,
    ) -> Option<Piece> {
        let &AcquiredRange { first, last, delivery_count } = self.ranges.front()?;
        while self.opened_to <= first {
            (self.opened, self.opened_to) = self.open(first, decompressor, settings);
        }
        let last = last.min(self.opened_to - 1);
        let opened = match &mut self.opened {
            Ok(Some(opened)) => opened,
            Ok(None) => return Some(self.cut(last, Content::Gap)),
            Err(error) => {
                let error = error.clone().in_partition(&self.partition).at_offset(first);
                return Some(self.cut(last, Content::Unreadable(error)));
            }
        };
        opened.skip(opened.count_through(first - 1, usize::MAX));
        let records = opened.take_front(opened.count_through(last, most));
        let Some(last) = records.last().map(|record| record.offset()) else {
            return Some(self.cut(last, Content::Gap));
        };
        let gaps = gaps(&records, first, last);
        Some(self.cut(last, Content::Records { records, delivery_count, gaps }))
    }

    /// Uses up some data, and gives what it holds and the offset after that.
    fn open(
        &mut self,
        from: i64,
        decompressor: &mut Decompressor,
        settings: &ConsumerSettings,
    ) -> (Result<Option<Batch>>, i64) {
        let Some((segment, after)) = self.segments.front_mut() else {
            let missing = Error::protocol("the broker acquired records and did not send them");
            return (Err(self.damage.take().unwrap_or(missing.retriable(true))), i64::MAX);
        };
        if segment.start == segment.end {
            let after = after.offset;
            self.segments.pop_front();
            return (Ok(None), after);
        }
        let kept_alive = KeptAlive::default();
        let decompression = Decompression {
            partition: self.partition.clone(),
            // No consumer ever has this epoch, so none commits the offset of such a record.
            origin: Origin { assignment: AssignmentEpoch::Group(0), log: self.log },
            data: self.data.slice(segment.clone()),
            data_memory: Some(kept_alive.track()),
            kept_alive,
            from,
            enough: RUN_BYTES,
            max_batch_bytes: settings.max_decompressed_bytes,
            check_crcs: settings.check_crcs,
            with_done_bits: false,
        };
        match decompression.run(decompressor) {
            Ok(run) => {
                segment.start += run.size;
                (Ok(Some(run.batch)), run.next.offset)
            }
            Err(unreadable) => {
                // The scan believed this batch's header, and may have taken later ones for old.
                let batch = record::batches(decompression.data).next().and_then(Result::ok);
                self.data.advance(batch.map_or(segment.end, |batch| segment.start + batch.size()));
                self.scan(unreadable.resume_at, settings);
                (Err(unreadable.error), unreadable.resume_at)
            }
        }
    }

    /// Takes the offsets up to `last` from the first range.
    fn cut(&mut self, last: i64, content: Content) -> Piece {
        let range = &mut self.ranges[0];
        let first = std::mem::replace(&mut range.first, last + 1);
        if last == range.last {
            self.ranges.pop_front();
        }
        Piece { offsets: first..=last, content }
    }
}

fn gaps(records: &Batch, mut next: i64, last: i64) -> Vec<RangeInclusive<i64>> {
    if usize::try_from(last - next) == Ok(records.len() - 1) {
        return Vec::new();
    }
    let before = |offset: i64| std::mem::replace(&mut next, offset + 1)..=offset - 1;
    records.iter().map(|record| record.offset()).map(before).filter(|gap| !gap.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use milena_mock::MockCluster;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const MARKER: i64 = 21;
    const END: i64 = 42;

    fn has_record(offset: i64) -> bool {
        (0..END).contains(&offset) && offset != MARKER && offset % 5 != 3
    }

    /// A compacted log, with a transaction's marker in the middle.
    static LOG: LazyLock<Bytes> = LazyLock::new(|| {
        let cluster = MockCluster::in_memory(1).unwrap();
        cluster.create_topic("t", 1).unwrap();
        cluster.append("t", 0, ["record"; 20]).unwrap();
        cluster.append_transactional("t", 0, 1, ["record"]).unwrap();
        cluster.append_marker("t", 0, 1, true).unwrap();
        (0..2).for_each(|_| _ = cluster.append("t", 0, ["record"; 10]).unwrap());
        cluster.compact("t", 0, |record| has_record(record.offset())).unwrap();
        cluster.batches("t", 0).unwrap().iter().flat_map(|it| it.bytes().to_vec()).collect()
    });

    /// Offsets that lie far beyond the log are left out, since there may be 2^63 of them.
    fn near_log(offsets: RangeInclusive<i64>) -> RangeInclusive<i64> {
        *offsets.start()..=(END + 9).min(*offsets.end())
    }

    fn check(ends: &[[i64; 2]], damaged_byte: Option<usize>, most: usize) {
        let mut data = LOG.to_vec();
        damaged_byte.into_iter().for_each(|at| data[at] ^= 0x10);
        let ranges =
            ends.iter().map(|&[first, last]| AcquiredRange { first, last, delivery_count: 1 });
        let (name, settings) = (TopicPartition::new("t", 0), ConsumerSettings::default());
        let data =
            AcquiredData::new(name, LogId::default(), &data.into(), ranges.collect(), &settings);
        let Some(mut data) = data else { return };

        let (acquired, mut covered) =
            (Vec::from_iter(data.offsets().flat_map(near_log)), Vec::new());
        while let Some(piece) = data.take(most, &mut Decompressor::default(), &settings) {
            let offsets = near_log(piece.offsets);
            let (with, without): (Vec<_>, Vec<_>) = offsets.clone().partition(|&it| has_record(it));
            match piece.content {
                Content::Records { records, gaps, .. } => {
                    assert!(records.len() <= most);
                    assert_eq!(Vec::from_iter(records.iter().map(|it| it.offset())), with);
                    assert_eq!(Vec::from_iter(gaps.into_iter().flatten()), without);
                }
                Content::Gap => assert_eq!(with, [0; 0]),
                Content::Unreadable(_) => {
                    assert!(damaged_byte.is_some() || *offsets.start() >= END)
                }
            }
            covered.extend(offsets);
        }
        assert_eq!(covered, acquired);
    }

    fn offset() -> impl Strategy<Value = i64> {
        prop_oneof![18 => -2..50i64, 1 => any::<i64>(), 1 => i64::MAX - 1..=i64::MAX]
    }

    /// No checksum covers a batch's first bytes, so no client can notice damage there.
    fn checked_byte() -> impl Strategy<Value = usize> {
        let (mut end, mut checked) = (0, Vec::new());
        for size in record::batches(LOG.clone()).map(|batch| batch.unwrap().size()) {
            checked.extend(end + 17..end + size);
            end += size;
        }
        proptest::sample::select(checked)
    }

    proptest! {
        #[test]
        fn whatever_a_broker_names_each_offset_is_in_one_piece_and_no_record_is_a_gap(
            ends in vec([offset(), offset()], 1..5),
            damaged_byte in proptest::option::of(checked_byte()),
            most in 1..30usize,
        ) {
            check(&ends, damaged_byte, most);
        }
    }
}
