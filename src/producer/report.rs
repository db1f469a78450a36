//! What the application's handlers are told.

use std::fmt;
use std::sync::Arc;

use super::Record;
use crate::error::Error;
use crate::record::{RecordView, Records};
use crate::topic::TopicPartition;

/// Where a batch is in the log.
#[derive(Debug, Clone)]
pub(crate) struct AppendInfo {
    pub(super) partition: TopicPartition,
    pub(super) first_offset: Option<i64>,
    pub(super) append_time: Option<i64>,
}

impl AppendInfo {
    pub(super) fn offset_of(&self, index: usize) -> Option<i64> {
        self.first_offset?.checked_add(index as i64)
    }
}

/// The records of a batch that has its outcome.
#[derive(Clone, Default)]
pub(crate) struct Contents {
    pub(super) topic: Arc<str>,
    pub(super) partition: Option<i32>,
    pub(super) records: Records,
    /// These two may be shorter than the records.
    pub(super) tokens: Vec<u64>,
    pub(super) explicit: Vec<Option<i32>>,
}

impl Contents {
    fn token(&self, index: usize) -> u64 {
        self.tokens.get(index).copied().unwrap_or(0)
    }

    fn tokens(&self) -> impl ExactSizeIterator<Item = u64> {
        (0..self.records.len()).map(|index| self.token(index))
    }

    #[inline]
    fn records(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        self.records.iter().enumerate().map(|(index, view)| self.rebuild(index, view))
    }

    #[inline(always)]
    fn rebuild<'a>(&'a self, index: usize, view: RecordView<'a>) -> Record<'a> {
        let partition = self.partition.or_else(|| self.explicit.get(index).copied().flatten());
        Record::from_view(&self.topic, partition, self.token(index), view)
    }
}

/// Records of one partition that were written, one after another. Keeping it keeps their memory,
/// outside the producer's budget.
#[derive(Clone)]
pub struct Written {
    pub(super) append_info: AppendInfo,
    pub(super) size: usize,
    pub(super) contents: Contents,
}

impl Written {
    /// The topic.
    pub fn topic(&self) -> &str {
        self.append_info.partition.topic()
    }

    /// The partition.
    pub fn partition(&self) -> i32 {
        self.append_info.partition.partition()
    }

    /// The first record's offset, where it is known. The others follow without a gap.
    pub fn first_offset(&self) -> Option<i64> {
        self.append_info.first_offset
    }

    /// The time that the broker gave all these records in place of their own, if it did.
    pub fn log_append_time(&self) -> Option<i64> {
        self.append_info.append_time
    }

    /// The number of records, which is at least 1.
    pub fn count(&self) -> usize {
        self.contents.records.len()
    }

    /// The size of their batch as it was sent, after compression.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Each record's [token](Record::token), without decoding the records.
    pub fn tokens(&self) -> impl ExactSizeIterator<Item = u64> {
        self.contents.tokens()
    }

    /// The records, with their tokens.
    pub fn records(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        self.contents.records()
    }
}

impl fmt::Debug for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records written to {}", self.count(), self.append_info.partition)
    }
}

/// Records of one topic that failed together. Cloning it costs a reference count, and keeping it
/// keeps their memory, outside the producer's budget.
#[derive(Clone)]
pub struct Failed(Arc<(Error, Contents)>);

impl Failed {
    pub(super) fn new(error: Error, contents: Contents) -> Self {
        Self(Arc::new((error, contents)))
    }

    pub(super) fn without_records(error: Error) -> Self {
        Self::new(error, Contents::default())
    }

    /// Why they failed. It also says whether they
    /// [may have been written](Error::may_have_been_written).
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.0.1.topic
    }

    /// The partition, unless they failed before they were given one.
    pub fn partition(&self) -> Option<i32> {
        self.0.1.partition
    }

    /// The number of records, which is at least 1.
    pub fn count(&self) -> usize {
        self.0.1.records.len()
    }

    /// Each record's [token](Record::token), without decoding the records.
    pub fn tokens(&self) -> impl ExactSizeIterator<Item = u64> {
        self.0.1.tokens()
    }

    /// The records, ready to be sent again, with the timestamps and partitions that they were given.
    pub fn records(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        self.0.1.records()
    }

    pub(super) fn record(&self, index: usize) -> Record<'_> {
        let contents = &self.0.1;
        match contents.records.iter().nth(index) {
            Some(view) => contents.rebuild(index, view),
            None => Record::to(self.topic()),
        }
    }
}

impl fmt::Debug for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records failed: {}", self.count(), self.error())
    }
}

/// A topic has gained partitions, or was recreated with another number. Keys now go elsewhere.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionCountChange {
    pub(super) topic: Arc<str>,
    pub(super) before: i32,
    pub(super) after: i32,
}

impl PartitionCountChange {
    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The number of partitions that earlier records were spread over.
    pub fn before(&self) -> i32 {
        self.before
    }

    /// The number from now on.
    pub fn after(&self) -> i32 {
        self.after
    }
}

/// Which records [`Producer::purge`](super::Producer::purge) discards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purge {
    /// All but those whose request awaits a broker's answer.
    Queued,
    /// Those too. Their outcome is then unknown.
    All,
    /// Only those whose request awaits a broker's answer.
    InFlight,
}

/// How many records were discarded. Each also fails with [`Aborted`](crate::ErrorKind::Aborted).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Discarded {
    pub(super) not_written: usize,
    pub(super) unknown: usize,
}

impl Discarded {
    /// The records that are certainly not in the log.
    pub fn not_written(&self) -> usize {
        self.not_written
    }

    /// The records that had been sent, and may be in the log.
    pub fn unknown(&self) -> usize {
        self.unknown
    }
}

type Handler<T> = Option<Box<dyn FnMut(T) + Send>>;

#[derive(Default)]
pub(crate) struct Handlers {
    pub(super) success: Handler<Written>,
    pub(super) failure: Handler<Failed>,
    pub(super) partition_count: Handler<PartitionCountChange>,
}
