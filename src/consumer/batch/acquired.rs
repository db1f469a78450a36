//! Cuts a share consumer's records out of one partition's fetched data. The broker sends whole record
//! batches, and names apart the offsets that it has acquired, which may be fewer.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use bytes::{Buf, Bytes};

use super::{AbortedTransactions, Batch, Decompression, KeptAlive, scan};
use crate::cluster::LogId;
use crate::config::ConsumerSettings;
use crate::consumer::offset::{AssignmentEpoch, Origin};
use crate::error::Error;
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
    /// The data that is not decompressed yet, without control batches. Each stretch comes with the
    /// offset after it.
    segments: VecDeque<(Bytes, i64)>,
    /// Why what follows the segments cannot be read.
    damage: Option<Error>,
    /// What is decompressed and not taken. It has every such record below `opened_to`.
    opened: Option<Batch>,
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
        // The broker has left aborted records out of the ranges, if the group's config asks for that.
        let scan = scan(data, ranges.first()?.first, AbortedTransactions::new([]), settings);
        let segments = scan.segments.into_iter().map(|(at, next)| (data.slice(at), next.offset));
        Some(Self {
            partition,
            log,
            ranges: ranges.into(),
            segments: segments.collect(),
            damage: scan.unreadable.map(|it| it.error),
            opened: None,
            opened_to: 0,
        })
    }

    /// The offsets that no piece has been given yet.
    pub(crate) fn offsets(&self) -> impl Iterator<Item = RangeInclusive<i64>> {
        self.ranges.iter().map(|range| range.first..=range.last)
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
            if let Err((error, resume_at)) = self.open(first, decompressor, settings) {
                let error = error.in_partition(&self.partition).at_offset(first);
                return Some(self.cut(last.min(resume_at - 1), Content::Unreadable(error)));
            }
        }
        let last = last.min(self.opened_to - 1);
        let Some(opened) = &mut self.opened else { return Some(self.cut(last, Content::Gap)) };
        opened.skip(opened.count_through(first - 1, usize::MAX));
        let records = opened.take_front(opened.count_through(last, most));
        let Some(last) = records.last().map(|record| record.offset()) else {
            return Some(self.cut(last, Content::Gap));
        };
        let gaps = gaps(&records, first, last);
        Some(self.cut(last, Content::Records { records, delivery_count, gaps }))
    }

    /// Uses up some data. An error comes with the offset at which to go on, which is above `from`.
    fn open(
        &mut self,
        from: i64,
        decompressor: &mut Decompressor,
        settings: &ConsumerSettings,
    ) -> Result<(), (Error, i64)> {
        self.opened = None;
        let Some((data, after)) = self.segments.front_mut() else {
            let missing = || Error::protocol("the broker acquired records and did not send them");
            return Err((
                self.damage.clone().unwrap_or_else(|| missing().retriable(true)),
                i64::MAX,
            ));
        };
        if data.is_empty() {
            self.opened_to = *after;
            self.segments.pop_front();
            return Ok(());
        }
        let kept_alive = KeptAlive::default();
        let decompression = Decompression {
            partition: self.partition.clone(),
            // No consumer ever has this epoch, so none commits the offset of such a record.
            origin: Origin { assignment: AssignmentEpoch::Group(0), log: self.log },
            data: data.clone(),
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
                data.advance(run.size);
                (self.opened, self.opened_to) = (Some(run.batch), run.next.offset);
                Ok(())
            }
            Err(unreadable) => {
                let batch = record::batches(data.clone()).next().and_then(Result::ok);
                data.advance(batch.map_or(data.len(), |batch| batch.size()));
                Err((unreadable.error, unreadable.resume_at))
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
