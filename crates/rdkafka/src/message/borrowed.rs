//! A message that stays in the client's buffers.

use std::fmt;
use std::sync::OnceLock;

use milena::{consumer, producer};

use super::recycled::Recycled;
use super::{BorrowedHeaders, Message, OwnedHeaders, OwnedMessage, Timestamp};
use crate::topic_partition_list::INVALID;

/// A message that was consumed, or whose delivery is being reported.
///
/// It keeps alive the whole response that it arrived in, so [`detach`](Self::detach) what you keep
/// for long.
pub struct BorrowedMessage<'a>(Source<'a>);

// As wide as rdkafka, which published crates assert at compile time.
const _: () = assert!(size_of::<BorrowedMessage<'_>>() == 2 * size_of::<usize>());

enum Source<'a> {
    Consumed(Recycled),
    Produced(&'a Produced<'a>),
}

/// Copied when they are first asked for.
type LazyHeaders = OnceLock<Option<BorrowedHeaders>>;

pub(super) struct Consumed {
    record: consumer::Record,
    headers: LazyHeaders,
    changed_payload: Option<Box<[u8]>>,
}

/// A message whose delivery is being reported.
pub(crate) struct Produced<'a> {
    record: &'a producer::Record<'a>,
    offset: i64,
    timestamp: Timestamp,
    headers: LazyHeaders,
}

impl<'a> Produced<'a> {
    /// `append_time` is the broker's, which replaces the record's own.
    #[inline]
    pub(crate) fn new(
        record: &'a producer::Record<'a>,
        offset: Option<i64>,
        append_time: Option<i64>,
    ) -> Self {
        let own_time =
            record.get_timestamp().map_or(Timestamp::NotAvailable, Timestamp::CreateTime);
        let timestamp = append_time.map_or(own_time, Timestamp::LogAppendTime);
        Self { record, offset: offset.unwrap_or(INVALID), timestamp, headers: OnceLock::new() }
    }

    #[inline]
    pub(crate) fn message(&self) -> BorrowedMessage<'_> {
        BorrowedMessage(Source::Produced(self))
    }
}

impl BorrowedMessage<'_> {
    /// The key's length, or 0 without one.
    pub fn key_len(&self) -> usize {
        self.key().map_or(0, <[u8]>::len)
    }

    /// The value's length, or 0 without one.
    pub fn payload_len(&self) -> usize {
        self.payload().map_or(0, <[u8]>::len)
    }

    /// A copy that owns its data.
    pub fn detach(&self) -> OwnedMessage {
        OwnedMessage::new(
            self.payload().map(Vec::from),
            self.key().map(Vec::from),
            self.topic().to_owned(),
            self.timestamp(),
            self.partition(),
            self.offset(),
            self.copy_headers().map(OwnedHeaders),
        )
    }

    #[inline]
    pub(crate) fn consumed(record: consumer::Record) -> Self {
        let message = Consumed { record, headers: OnceLock::new(), changed_payload: None };
        Self(Source::Consumed(Recycled::new(message)))
    }

    /// What to commit once this message is dealt with.
    pub(crate) fn next_offset(&self) -> consumer::Offset {
        let offset = consumer::Offset::new(self.offset().saturating_add(1));
        match &self.0 {
            Source::Consumed(it) => {
                offset.with_leader_epoch(it.record.leader_epoch().unwrap_or(-1))
            }
            Source::Produced(_) => offset,
        }
    }

    fn copy_headers(&self) -> Option<BorrowedHeaders> {
        match &self.0 {
            Source::Consumed(it) => BorrowedHeaders::copy(it.record.headers()),
            Source::Produced(it) => BorrowedHeaders::copy(it.record.get_headers()),
        }
    }
}

impl Message for BorrowedMessage<'_> {
    type Headers = BorrowedHeaders;

    #[inline]
    fn key(&self) -> Option<&[u8]> {
        match &self.0 {
            Source::Consumed(it) => it.record.key(),
            Source::Produced(it) => it.record.get_key(),
        }
    }

    #[inline]
    fn payload(&self) -> Option<&[u8]> {
        match &self.0 {
            Source::Consumed(it) => it.changed_payload.as_deref().or_else(|| it.record.value()),
            Source::Produced(it) => it.record.get_value(),
        }
    }

    #[allow(unsafe_code, reason = "the trait's method is unsafe")]
    unsafe fn payload_mut(&mut self) -> Option<&mut [u8]> {
        // A delivery callback has only a shared reference.
        let Source::Consumed(it) = &mut self.0 else { return None };
        if it.changed_payload.is_none() {
            it.changed_payload = it.record.value().map(Box::from);
        }
        it.changed_payload.as_deref_mut()
    }

    #[inline]
    fn topic(&self) -> &str {
        match &self.0 {
            Source::Consumed(it) => it.record.topic(),
            Source::Produced(it) => it.record.get_topic(),
        }
    }

    #[inline]
    fn partition(&self) -> i32 {
        match &self.0 {
            Source::Consumed(it) => it.record.partition(),
            Source::Produced(it) => it.record.get_partition().unwrap_or(-1),
        }
    }

    #[inline]
    fn offset(&self) -> i64 {
        match &self.0 {
            Source::Consumed(it) => it.record.offset(),
            Source::Produced(it) => it.offset,
        }
    }

    fn timestamp(&self) -> Timestamp {
        match &self.0 {
            Source::Consumed(it) => {
                let record = it.record.to_ref();
                Timestamp::from_native(record.timestamp(), record.timestamp_type())
            }
            Source::Produced(it) => it.timestamp,
        }
    }

    fn headers(&self) -> Option<&BorrowedHeaders> {
        let headers = match &self.0 {
            Source::Consumed(it) => &it.headers,
            Source::Produced(it) => &it.headers,
        };
        headers.get_or_init(|| self.copy_headers()).as_ref()
    }
}

impl fmt::Debug for BorrowedMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}
