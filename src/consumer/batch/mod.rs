//! Records from the fetch response to the application's hands.
//!
//! [`scan`] finds the record batches in a response. [`decompress`] turns some of them into a
//! [`Run`], and every [`Batch`] and [`Record`] is a view of one run. Nothing here takes a lock.

mod acquired;
mod decompress;
mod done_bits;
mod kept_alive;
mod record;
mod run;
mod scan;

use std::fmt;
use std::iter::FusedIterator;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use self::acquired::{AcquiredData, AcquiredRange, Content, Piece};
pub(super) use self::decompress::{Decompressed, Decompression, Unreadable};
pub(super) use self::done_bits::DoneBits;
pub(super) use self::kept_alive::{KeptAlive, Memory};
pub use self::record::{Record, RecordRef};
pub(crate) use self::run::ReadStamp;
use self::run::{Prefix, RecordLocation, Run, RunCursor};
pub(super) use self::scan::{AbortedTransactions, Scan, scan};
use super::offset::{Offset, OffsetAndEpoch};
use crate::record::RecordsIter;
use crate::topic::TopicPartition;

/// Records of one partition, in order. A batch from a consumer is never empty.
///
/// Cloning or splitting a batch copies no records, and each part can go to a task of its own. Any
/// part, and any [`Record`] from it, keeps the whole fetch response or decompressed data alive,
/// outside the consumer's byte budget: copy what you keep for long.
///
/// Dropping a batch does not mark it [`done`](Self::done).
///
/// ```no_run
/// # fn example(mut batch: milena::consumer::Batch) {
/// while !batch.is_empty() {
///     let chunk = batch.take_front(100);
///     for record in &chunk {
///         println!("{} at {}: {:?}", chunk.topic(), record.offset(), record.value());
///     }
///     chunk.done();
/// }
/// # }
/// ```
#[doc(alias = "ConsumerRecords")]
#[derive(Clone)]
pub struct Batch {
    run: Arc<Run>,
    start: RunCursor,
    end: Prefix,
}

impl Batch {
    /// The partition that the records come from.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.run.partition
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        self.run.partition.topic()
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.run.partition.partition()
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.end.records - self.start.index
    }

    /// Whether all records have been taken out.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that the records take without compression, a few bytes of framing each included.
    pub fn size(&self) -> usize {
        self.end.bytes - self.start.prefix().bytes
    }

    /// The records, borrowed. For owned ones, use `into_iter`.
    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        self.iter_from(self.start)
    }

    /// The first record.
    #[inline]
    pub fn first(&self) -> Option<RecordRef<'_>> {
        let mut cursor = Some(self.start).filter(|_| !self.is_empty())?;
        let (location, view) = cursor.read(&self.run)?;
        Some(RecordRef { run: &self.run, location, view })
    }

    /// The offset of the first record, which seldom needs that record to be read.
    #[inline]
    pub(crate) fn first_offset(&self) -> Option<i64> {
        match self.run.consecutive_from {
            Some(first) => (!self.is_empty()).then(|| first + self.start.index as i64),
            None => self.first().map(|record| record.offset()),
        }
    }

    /// The last record. Finding it may walk the records before it.
    pub fn last(&self) -> Option<RecordRef<'_>> {
        let mut last = self.start;
        last.skip(&self.run, self.len().checked_sub(1)?);
        self.iter_from(last).next()
    }

    /// Marks every record as finished, so that it can be committed. This takes no lock, and may be
    /// called from any task, any number of times.
    #[doc(alias = "store_offset")]
    pub fn done(&self) {
        self.run.mark_range(self.start.index..self.end.records);
    }

    /// Splits off the first `count` records, or all if there are fewer.
    #[must_use = "records that are dropped are never marked done"]
    pub fn take_front(&mut self, count: usize) -> Self {
        let start = self.start;
        self.skip(count);
        Self { run: self.run.clone(), start, end: self.start.prefix() }
    }

    /// Splits off as many of the first records as stay within both limits, but at least one.
    #[must_use = "records that are dropped are never marked done"]
    pub fn take_front_within(&mut self, count: usize, size: usize) -> Self {
        let mut front = self.clone().take_front(count.max(1));
        if front.size() > size {
            let limit = self.start.prefix().bytes + size;
            let mut cursor = self.start;
            let fits =
                |_: &usize| cursor.read(&self.run).is_some() && cursor.prefix().bytes <= limit;
            front = front.take_front((0..front.len()).take_while(fits).count().max(1));
        }
        self.skip(front.len());
        front
    }

    /// Takes the first record out.
    #[inline]
    pub fn pop_front(&mut self) -> Option<Record> {
        if self.is_empty() {
            return None;
        }
        let (location, view) = self.start.read(&self.run)?;
        Some(RecordRef { run: &self.run, location, view }.to_record())
    }

    /// The offset to commit if the first record is to be read again.
    pub(crate) fn start_offset(&self) -> Option<Offset> {
        Some(self.run.offset_after(self.first_offset()? - 1))
    }

    /// Moves the records to memory of their own, so that they keep nothing else alive.
    pub(crate) fn detach(&mut self) {
        if !(self.run.is_copy() && self.len() == self.run.end().records) {
            *self = Self::new(self.run.copy(self.start, self.len()));
        }
    }

    /// Records that no consumer has read.
    #[cfg(feature = "test-util")]
    pub(crate) fn made_up(partition: TopicPartition, records: crate::record::Records) -> Self {
        let assignment = super::offset::AssignmentEpoch::Manual(0);
        let origin = super::offset::Origin { assignment, log: crate::cluster::LogId::default() };
        Self::new(Run::new(partition, origin, None, vec![records], false))
    }

    fn new(run: Run) -> Self {
        let (start, end) = (run.start(), run.end());
        Self { run: Arc::new(run), start, end }
    }

    pub(super) fn done_bits(&self) -> Option<&Arc<DoneBits>> {
        self.run.done_bits.as_ref()
    }

    /// The offset of the first record.
    pub(super) fn start(&self) -> Option<OffsetAndEpoch> {
        Some(OffsetAndEpoch { offset: self.first_offset()?, epoch: self.run.leader_epoch })
    }

    /// How many records have this offset or a lower one, but no more than `most`.
    fn count_through(&self, offset: i64, most: usize) -> usize {
        match self.run.parts.last().and_then(|part| part.last_offset()) {
            Some(last) if last <= offset => self.len().min(most),
            _ => self.iter().take(most).take_while(|record| record.offset() <= offset).count(),
        }
    }

    pub(super) fn skip(&mut self, count: usize) {
        self.start.skip(&self.run, count.min(self.len()));
    }

    #[inline]
    fn iter_from(&self, RunCursor { index, part, cursor, left, .. }: RunCursor) -> Iter<'_> {
        let records = self.run.parts.get(part).map(|part| part.iter_from(cursor, left));
        let (records, indexes) = (records.unwrap_or_default(), index..self.end.records);
        Iter { run: &self.run, indexes, part, records }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("partition", &self.run.partition)
            .field("first_offset", &self.first_offset())
            .field("len", &self.len())
            .finish()
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = RecordRef<'a>;
    type IntoIter = Iter<'a>;

    #[inline]
    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl IntoIterator for Batch {
    type Item = Record;
    type IntoIter = IntoIter;

    fn into_iter(self) -> IntoIter {
        IntoIter(self)
    }
}

/// The borrowed records of a [`Batch`].
#[derive(Clone)]
pub struct Iter<'a> {
    run: &'a Arc<Run>,
    indexes: Range<usize>,
    part: usize,
    /// What is left of that part.
    records: RecordsIter<'a>,
}

impl<'a> Iterator for Iter<'a> {
    type Item = RecordRef<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<RecordRef<'a>> {
        let index = self.indexes.next()?;
        if self.records.len() == 0 {
            self.part += 1;
            self.records = self.run.parts.get(self.part)?.iter();
        }
        let location = RecordLocation { index, part: self.part, cursor: self.records.cursor() };
        Some(RecordRef { run: self.run, location, view: self.records.next()? })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indexes.size_hint()
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl FusedIterator for Iter<'_> {}

impl fmt::Debug for Iter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").field("len", &self.len()).finish()
    }
}

/// The owned records of a [`Batch`].
#[derive(Debug, Clone)]
pub struct IntoIter(Batch);

impl Iterator for IntoIter {
    type Item = Record;

    #[inline]
    fn next(&mut self) -> Option<Record> {
        self.0.pop_front()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len(), Some(self.0.len()))
    }
}

impl ExactSizeIterator for IntoIter {}

impl FusedIterator for IntoIter {}
