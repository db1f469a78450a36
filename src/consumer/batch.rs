//! Records of one partition, handed over together.

use std::fmt;
use std::iter::FusedIterator;
use std::ops::Range;
use std::sync::Arc;

use super::engine::{Marks, Origin, Place};
use super::{Offset, Record, RecordRef};
use crate::record::{Cursor, RecordView, Records, RecordsIter};
use crate::topic::TopicPartition;

/// Records of one partition, in order. A batch from a consumer is never empty.
///
/// Cloning or splitting a batch copies no records, and each part can go to a task of its own. Any
/// part, and any [`Record`] from it, keeps the whole fetch response or decompressed data alive,
/// outside the consumer's byte budget: copy what you keep for long.
///
/// Dropping a batch does not mark it [`done`](Self::done).
#[derive(Clone)]
pub struct Batch {
    run: Arc<Run>,
    start: Spot,
    end: Extent,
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
    pub fn len(&self) -> usize {
        self.end.records - self.start.index
    }

    /// Whether all records have been taken out.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that the records take without compression, a few bytes of framing each included.
    pub fn size(&self) -> usize {
        self.end.bytes - self.start.extent().bytes
    }

    /// The records, borrowed. For owned ones, use `into_iter`.
    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        self.iter_from(self.start)
    }

    /// The first record.
    pub fn first(&self) -> Option<RecordRef<'_>> {
        self.iter().next()
    }

    /// The last record. Finding it may walk the records before it.
    pub fn last(&self) -> Option<RecordRef<'_>> {
        let mut last = self.start;
        last.skip(&self.run, self.len().checked_sub(1)?);
        self.iter_from(last).next()
    }

    /// Marks every record as finished, so that it can be committed. This takes no lock, and may be
    /// called from any task, any number of times.
    pub fn done(&self) {
        if let Some(marks) = &self.run.marks {
            marks.mark_range(self.start.index..self.end.records);
        }
    }

    /// Splits off the first `count` records, or all if there are fewer.
    #[must_use = "records that are dropped are never marked done"]
    pub fn take_front(&mut self, count: usize) -> Self {
        let start = self.start;
        self.skip(count);
        Self { run: self.run.clone(), start, end: self.start.extent() }
    }

    /// Splits off as many of the first records as stay within both limits, but at least one.
    #[must_use = "records that are dropped are never marked done"]
    pub fn take_front_within(&mut self, count: usize, size: usize) -> Self {
        let mut front = self.clone().take_front(count.max(1));
        if front.size() > size {
            let limit = self.start.extent().bytes + size;
            let mut spot = self.start;
            let fits = |_: &usize| spot.read(&self.run).is_some() && spot.extent().bytes <= limit;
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
        let (slot, view) = self.start.read(&self.run)?;
        Some(RecordRef { run: &self.run, slot, view }.to_record())
    }

    pub(super) fn new(
        partition: TopicPartition,
        origin: Origin,
        leader_epoch: Option<i32>,
        parts: Vec<Records>,
        with_marks: bool,
    ) -> Self {
        let records = parts.iter().map(Records::len).sum();
        let end = Extent { records, bytes: parts.iter().map(Records::size).sum() };
        let marks = with_marks.then(|| marks_for(&parts, records)).flatten().map(Arc::new);
        let start = Spot { left: parts.first().map_or(0, Records::len), ..Spot::default() };
        Self { run: Arc::new(Run { partition, origin, leader_epoch, parts, marks }), start, end }
    }

    pub(super) fn marks(&self) -> Option<&Arc<Marks>> {
        self.run.marks.as_ref()
    }

    /// The place of the first record.
    pub(super) fn start(&self) -> Option<Place> {
        Some(Place { offset: self.first()?.offset(), epoch: self.run.leader_epoch })
    }

    pub(super) fn skip(&mut self, count: usize) {
        self.start.skip(&self.run, count.min(self.len()));
    }

    #[inline]
    fn iter_from(&self, Spot { index, part, cursor, left, .. }: Spot) -> Iter<'_> {
        let records = self.run.parts.get(part).map(|part| part.iter_from(cursor, left));
        let (records, indexes) = (records.unwrap_or_default(), index..self.end.records);
        Iter { run: &self.run, indexes, part, records }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("partition", &self.run.partition)
            .field("first_offset", &self.first().map(|record| record.offset()))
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
        let slot = Slot { index, part: self.part, cursor: self.records.cursor() };
        Some(RecordRef { run: self.run, slot, view: self.records.next()? })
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

/// Record batches that were expanded together. All that is cut from them shares this.
pub(super) struct Run {
    pub(super) partition: TopicPartition,
    origin: Origin,
    pub(super) leader_epoch: Option<i32>,
    /// None of them is empty.
    pub(super) parts: Vec<Records>,
    marks: Option<Arc<Marks>>,
}

impl Run {
    #[inline]
    pub(super) fn mark(&self, slot: Slot) {
        if let Some(marks) = &self.marks {
            marks.mark(slot.index);
        }
    }

    pub(super) fn offset_after(&self, offset: i64) -> Offset {
        Offset::at(Place { offset: offset + 1, epoch: self.leader_epoch }, self.origin)
    }
}

fn marks_for(parts: &[Records], count: usize) -> Option<Marks> {
    let (first, last) = (parts.first()?.first_offset()?, parts.last()?.last_offset()?);
    Some(if usize::try_from(last - first) == Ok(count - 1) {
        Marks::consecutive(first, count)
    } else {
        Marks::listed(parts.iter().flat_map(Records::iter).map(|record| record.offset).collect())
    })
}

/// Where one record is in its run.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    index: usize,
    pub(super) part: usize,
    pub(super) cursor: Cursor,
}

/// How much of a run lies before some place.
#[derive(Clone, Copy)]
struct Extent {
    records: usize,
    bytes: usize,
}

/// A place between two records of a run.
#[derive(Clone, Copy, Default)]
struct Spot {
    index: usize,
    part: usize,
    cursor: Cursor,
    /// The records that remain in the part.
    left: usize,
    /// The size of the parts before.
    bytes: usize,
}

impl Spot {
    fn extent(&self) -> Extent {
        Extent { records: self.index, bytes: self.bytes + self.cursor.position() }
    }

    #[inline(always)]
    fn read<'a>(&mut self, run: &'a Run) -> Option<(Slot, RecordView<'a>)> {
        if self.left == 0 {
            self.leave_part(run);
        }
        let slot = Slot { index: self.index, part: self.part, cursor: self.cursor };
        let view = run.parts.get(self.part)?.read(&mut self.cursor)?;
        (self.index, self.left) = (self.index + 1, self.left - 1);
        Some((slot, view))
    }

    #[inline]
    fn leave_part(&mut self, run: &Run) {
        *self = Self {
            index: self.index + self.left,
            part: self.part + 1,
            cursor: Cursor::default(),
            left: run.parts.get(self.part + 1).map_or(0, Records::len),
            bytes: self.bytes + run.parts.get(self.part).map_or(0, Records::size),
        };
    }

    /// Steps over whole parts without reading them. The run must have `count` more records.
    fn skip(&mut self, run: &Run, count: usize) {
        let end = self.index + count;
        while self.index < end && self.index + self.left <= end {
            self.leave_part(run);
        }
        if let Some(part) = run.parts.get(self.part) {
            part.step_over(&mut self.cursor, end - self.index);
            (self.index, self.left) = (end, self.left - (end - self.index));
        }
    }
}
