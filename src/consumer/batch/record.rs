//! One consumed record, borrowed or owned.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::run::{ReadStamp, RecordLocation, Run};
use crate::consumer::offset::Offset;
use crate::record::{Headers, RecordView, SharedRecord, Span, TimestampType};
use crate::topic::TopicPartition;

/// A record that borrows from its [`Batch`](super::Batch).
#[doc(alias = "BorrowedMessage")]
#[derive(Clone)]
pub struct RecordRef<'a> {
    pub(super) run: &'a Arc<Run>,
    pub(super) location: RecordLocation,
    pub(super) view: RecordView<'a>,
}

/// A record that can outlive its batch and go to another task. Making or cloning one costs a
/// reference count, and it keeps as much memory alive as its [`Batch`](super::Batch) does.
#[doc(alias("ConsumerRecord", "OwnedMessage"))]
#[derive(Clone)]
pub struct Record {
    run: Arc<Run>,
    location: RecordLocation,
    offset: i64,
    /// Reading these two needs no parsing.
    key: Span,
    value: Span,
}

/// The methods that both kinds of record have. `$life` is how long their data can be borrowed.
macro_rules! accessors {
    ($life:lifetime) => {
        /// The partition that the record comes from.
        #[inline]
        pub fn topic_partition(&self) -> &$life TopicPartition {
            &self.run.partition
        }

        /// The topic's name.
        #[inline]
        pub fn topic(&self) -> &$life str {
            self.run.partition.topic()
        }

        /// The partition's number.
        #[inline]
        pub fn partition(&self) -> i32 {
            self.run.partition.partition()
        }

        /// The epoch of the leader that wrote the record, if the broker keeps it.
        #[inline]
        pub fn leader_epoch(&self) -> Option<i32> {
            self.run.leader_epoch
        }

        /// Milliseconds since the Unix epoch, if the record has a timestamp.
        #[inline]
        pub fn timestamp(&self) -> Option<i64> {
            Some(self.view().timestamp).filter(|&time| time != -1)
        }

        /// Who set the timestamp.
        #[inline]
        pub fn timestamp_type(&self) -> TimestampType {
            self.view().timestamp_type
        }

        /// The key. An empty key is not the same as none.
        #[inline]
        pub fn key(&self) -> Option<&$life [u8]> {
            self.key_and_value().0
        }

        /// The value, or `None` for a tombstone.
        #[inline]
        pub fn value(&self) -> Option<&$life [u8]> {
            self.key_and_value().1
        }

        /// The key as shared bytes, without a copy.
        pub fn key_bytes(&self) -> Option<Bytes> {
            self.share().key_bytes()
        }

        /// The value as shared bytes, without a copy.
        pub fn value_bytes(&self) -> Option<Bytes> {
            self.share().value_bytes()
        }

        /// The headers, in order and with any repeats.
        #[inline]
        pub fn headers(&self) -> Headers<$life> {
            self.view().headers
        }

        /// The value of the last header of this name, as text. It is `None` if there is no such
        /// header, or if its value is null or not UTF-8.
        pub fn header_text(&self, name: &str) -> Option<&$life str> {
            str::from_utf8(self.headers().get(name)?.value()?).ok()
        }

        /// Marks the record as finished. It is committed once all before it are done too. This
        /// takes no lock, and may be called from any task.
        #[inline]
        pub fn done(&self) {
            self.run.mark(self.location);
        }

        /// What to give [`commit_offsets`](crate::consumer::Consumer::commit_offsets) to commit everything
        /// up to and including this record. It is refused once the partition has been given up,
        /// even if it has come back since.
        pub fn next_offset(&self) -> Offset {
            self.run.offset_after(self.offset())
        }

        fn share(&self) -> SharedRecord {
            self.run.parts[self.location.part].share(&self.view())
        }

        /// Leaves out the data, which may be secret.
        fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.debug_struct(name)
                .field("partition", &self.run.partition)
                .field("offset", &self.offset())
                .finish_non_exhaustive()
        }
    };
}

impl<'a> RecordRef<'a> {
    /// The record's offset in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.view.offset
    }

    accessors!('a);

    /// An owned record, for the cost of a reference count.
    #[inline]
    pub fn to_record(&self) -> Record {
        let (location, RecordView { offset, key, value, .. }) = (self.location, self.view());
        let part = &self.run.parts[location.part];
        let (key, value) = (part.span_of(key), part.span_of(value));
        Record { run: self.run.clone(), location, offset, key, value }
    }

    pub(crate) fn read_at(&self) -> ReadStamp {
        self.run.read_at
    }

    #[inline(always)]
    fn key_and_value(&self) -> (Option<&'a [u8]>, Option<&'a [u8]>) {
        (self.view.key, self.view.value)
    }

    #[inline(always)]
    fn view(&self) -> RecordView<'a> {
        self.view.clone()
    }
}

impl Record {
    /// The record's offset in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.offset
    }

    accessors!('_);

    /// The record as a [`RecordRef`], which is the cheaper way to read several fields.
    #[inline]
    pub fn to_ref(&self) -> RecordRef<'_> {
        RecordRef { run: &self.run, location: self.location, view: self.view() }
    }

    #[inline(always)]
    fn key_and_value(&self) -> (Option<&[u8]>, Option<&[u8]>) {
        let part = &self.run.parts[self.location.part];
        (part.field(self.key), part.field(self.value))
    }

    #[inline(always)]
    fn view(&self) -> RecordView<'_> {
        let RecordLocation { part, mut cursor, .. } = self.location;
        self.run.parts[part].read(&mut cursor).expect("the record was read here before")
    }
}

impl<'a> From<&'a Record> for RecordRef<'a> {
    fn from(record: &'a Record) -> Self {
        record.to_ref()
    }
}

impl<'a> From<&RecordRef<'a>> for RecordRef<'a> {
    fn from(record: &RecordRef<'a>) -> Self {
        record.clone()
    }
}

impl fmt::Debug for RecordRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("RecordRef", f)
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("Record", f)
    }
}
