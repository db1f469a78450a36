//! Messages, their headers and their bytes.

mod borrowed;
mod bytes;
mod headers;
mod owned;
mod recycled;

use std::time::SystemTime;

pub use borrowed::BorrowedMessage;
pub(crate) use borrowed::Produced;
pub use bytes::{FromBytes, ToBytes};
pub use headers::{BorrowedHeaders, Header, Headers, HeadersIter, OwnedHeaders};
use milena::TimestampType;
pub use owned::OwnedMessage;

use crate::error::KafkaError;
use crate::util::millis_to_epoch;

/// What a delivery callback gets: the message as it was written, or with the reason why it was not.
pub type DeliveryResult<'a> = Result<BorrowedMessage<'a>, (KafkaError, BorrowedMessage<'a>)>;

/// A message's time, in milliseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timestamp {
    /// It has none.
    NotAvailable,
    /// Set by the producer.
    CreateTime(i64),
    /// Set by the broker.
    LogAppendTime(i64),
}

impl Timestamp {
    /// The time, whoever set it. -1 counts as none.
    pub fn to_millis(self) -> Option<i64> {
        match self {
            Self::CreateTime(time) | Self::LogAppendTime(time) if time != -1 => Some(time),
            _ => None,
        }
    }

    /// The present, as a [`CreateTime`](Self::CreateTime).
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub(crate) fn from_native(time: Option<i64>, kind: TimestampType) -> Self {
        match (time, kind) {
            (None | Some(-1), _) => Self::NotAvailable,
            (Some(time), TimestampType::LogAppendTime) => Self::LogAppendTime(time),
            (Some(time), _) => Self::CreateTime(time),
        }
    }
}

impl From<i64> for Timestamp {
    fn from(millis: i64) -> Self {
        Self::CreateTime(millis)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        millis_to_epoch(time).into()
    }
}

/// What borrowed and owned messages have in common.
#[allow(unsafe_code, reason = "rdkafka's trait has an unsafe method")]
pub trait Message {
    /// The type of its headers.
    type Headers: Headers;

    /// The key. An empty one is not the same as none.
    fn key(&self) -> Option<&[u8]>;

    /// The value, or `None` for a tombstone.
    fn payload(&self) -> Option<&[u8]>;

    /// The value, to change in place.
    ///
    /// # Safety
    ///
    /// This crate's messages ask for nothing: one that shares its bytes copies them first.
    unsafe fn payload_mut(&mut self) -> Option<&mut [u8]>;

    /// The topic's name.
    fn topic(&self) -> &str;

    /// The partition's number.
    fn partition(&self) -> i32;

    /// The offset in the partition.
    fn offset(&self) -> i64;

    /// The time.
    fn timestamp(&self) -> Timestamp;

    /// The value as a `str` or another type that borrows from it.
    fn payload_view<P: ?Sized + FromBytes>(&self) -> Option<Result<&P, P::Error>> {
        Some(P::from_bytes(self.payload()?))
    }

    /// The key as a `str` or another type that borrows from it.
    fn key_view<K: ?Sized + FromBytes>(&self) -> Option<Result<&K, K::Error>> {
        Some(K::from_bytes(self.key()?))
    }

    /// The headers, if it has any.
    fn headers(&self) -> Option<&Self::Headers>;
}
