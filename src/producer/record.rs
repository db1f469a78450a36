//! A record on its way to a producer.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use bytes::Bytes;
use tokio::time::Instant;

use crate::error::Error;
use crate::record::{Header, Headers, RecordView};

/// A record to send. Its parts may be borrowed or owned, and are copied once, into a batch.
///
/// ```
/// # use milena::producer::Record;
/// let buffer = vec![1, 2, 3];
/// let borrowed = Record::to("orders").key("u1").value(&buffer);
/// let owned = Record::to("orders").value(format!("order {}", 7)).header("source", "web");
/// let tombstone = Record::to("orders").key("u1");
/// ```
#[doc(alias("ProducerRecord", "FutureRecord", "BaseRecord"))]
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "a record does nothing until it is given to a producer"]
pub struct Record<'a> {
    topic: Cow<'a, str>,
    partition: Option<i32>,
    key: Option<Data<'a>>,
    value: Option<Data<'a>>,
    timestamp: Option<i64>,
    token: u64,
    /// `None` until one is set, which makes a plain record cheaper to build and to drop.
    extras: Option<Extras<'a>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
struct Extras<'a> {
    /// Most records have few headers, and those cost no allocation.
    first_headers: [Option<HeaderParts<'a>>; 2],
    more_headers: Vec<HeaderParts<'a>>,
    options: SendOptions,
}

impl<'a> Extras<'a> {
    #[inline(never)]
    fn of_headers(headers: Headers<'a>) -> Option<Self> {
        let mut record = Record::to("");
        for header in headers {
            record.push_header((header.key_bytes().into(), header.value().map(Into::into)));
        }
        record.extras
    }
}

/// How to send a record. None of it reaches the broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) struct SendOptions {
    pub(super) deadline: Option<Instant>,
    /// See [`Record::forwarded`].
    pub(super) is_forwarded: bool,
    /// A record that was handed back must not go through the `before_send` hooks twice.
    pub(super) has_passed_hooks: bool,
}

type HeaderParts<'a> = (Data<'a>, Option<Data<'a>>);

impl<'a> Record<'a> {
    /// A record for `topic`, with a null key and a null value so far.
    #[inline]
    pub fn to(topic: impl Into<Cow<'a, str>>) -> Self {
        Self {
            topic: topic.into(),
            partition: None,
            key: None,
            value: None,
            timestamp: None,
            token: 0,
            extras: None,
        }
    }

    /// Sets the key. An empty key is still a key.
    #[inline]
    pub fn key(self, key: impl Into<Data<'a>>) -> Self {
        self.maybe_key(Some(key))
    }

    /// Sets the key, or makes it null.
    #[inline]
    pub fn maybe_key(mut self, key: Option<impl Into<Data<'a>>>) -> Self {
        self.key = key.map(Into::into);
        self
    }

    /// Sets the value. A record without one is a tombstone, and one with an empty value is not.
    #[inline]
    pub fn value(self, value: impl Into<Data<'a>>) -> Self {
        self.maybe_value(Some(value))
    }

    /// Sets the value, or makes it null.
    #[inline]
    pub fn maybe_value(mut self, value: Option<impl Into<Data<'a>>>) -> Self {
        self.value = value.map(Into::into);
        self
    }

    /// Adds a header. Headers keep their order, and names may repeat.
    #[inline]
    pub fn header(self, name: impl Into<Data<'a>>, value: impl Into<Data<'a>>) -> Self {
        self.nullable_header(name, Some(value))
    }

    /// Adds a header whose value may be null.
    #[inline]
    pub fn nullable_header(
        mut self,
        name: impl Into<Data<'a>>,
        value: Option<impl Into<Data<'a>>>,
    ) -> Self {
        self.push_header((name.into(), value.map(Into::into)));
        self
    }

    #[inline]
    fn push_header(&mut self, header: HeaderParts<'a>) {
        let extras = self.extras.get_or_insert_default();
        match extras.first_headers.iter_mut().find(|slot| slot.is_none()) {
            Some(slot) => *slot = Some(header),
            None => extras.more_headers.push(header),
        }
    }

    /// A record that has been in a batch. It is built in place, since a `Record` is large and each
    /// setter would move it.
    #[inline(always)]
    pub(super) fn from_view(
        topic: &'a str,
        partition: Option<i32>,
        token: u64,
        view: RecordView<'a>,
    ) -> Self {
        Self {
            topic: topic.into(),
            partition,
            key: view.key.map(Into::into),
            value: view.value.map(Into::into),
            timestamp: Some(view.timestamp),
            token,
            extras: if view.headers.is_empty() { None } else { Extras::of_headers(view.headers) },
        }
    }

    /// Removes every header of this name.
    pub fn without_header(mut self, name: impl AsRef<[u8]>) -> Self {
        let Some(Extras { first_headers, more_headers, .. }) = &mut self.extras else {
            return self;
        };
        let all = std::mem::take(first_headers).into_iter().flatten();
        (all.chain(std::mem::take(more_headers)))
            .filter(|(key, _)| **key != *name.as_ref())
            .fold(self, |record, (key, value)| record.nullable_header(key, value))
    }

    /// Sends the record to this partition, whatever its key. The key is still written.
    #[inline]
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Sets the time, in milliseconds since the Unix epoch. The default is the time of enqueueing.
    #[inline]
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    /// Attaches a number that comes back with the record's outcome in the success and failure
    /// handlers. It is not sent to the broker. The default is 0.
    #[inline]
    pub fn token(mut self, token: u64) -> Self {
        self.token = token;
        self
    }

    /// Drops the record if it is still unsent at this time. It then fails with a
    /// [`Timeout`](crate::ErrorKind::Timeout) that says it was not written, and the others of its
    /// batch go on. Once it has been sent, only the delivery timeout applies.
    pub fn deadline(mut self, deadline: impl Into<std::time::Instant>) -> Self {
        self.options_mut().deadline = Some(deadline.into().into());
        self
    }

    /// Marks a copy of a record that was read from Kafka. The original may have been larger than
    /// this producer's limits, and may have fitted its topic only because it was compressed. So
    /// those limits do not apply, and a large copy is compressed.
    pub(crate) fn forwarded(mut self) -> Self {
        self.options_mut().is_forwarded = true;
        self
    }

    #[inline]
    pub(super) fn options(&self) -> Option<&SendOptions> {
        self.extras.as_ref().map(|extras| &extras.options)
    }

    pub(super) fn options_mut(&mut self) -> &mut SendOptions {
        &mut self.extras.get_or_insert_default().options
    }

    /// The topic.
    #[inline]
    pub fn get_topic(&self) -> &str {
        &self.topic
    }

    /// The partition, if one was chosen.
    #[inline]
    pub fn get_partition(&self) -> Option<i32> {
        self.partition
    }

    /// The key, unless it is null.
    #[inline]
    pub fn get_key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The value, unless it is null.
    #[inline]
    pub fn get_value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// The headers, in order.
    #[inline]
    pub fn get_headers(&self) -> impl Iterator<Item = Header<'_>> + Clone {
        let (first, more): (&[_], &[_]) =
            self.extras.as_ref().map_or((&[], &[]), |it| (&it.first_headers, &it.more_headers));
        let all = first.iter().map_while(Option::as_ref).chain(more);
        all.map(|(name, value)| Header::new(&**name, value.as_deref()))
    }

    /// The time, if one was set.
    #[inline]
    pub fn get_timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    /// The token.
    #[inline]
    pub fn get_token(&self) -> u64 {
        self.token
    }

    /// Copies whatever is borrowed.
    pub fn into_owned(self) -> Record<'static> {
        let own = |(name, value): HeaderParts<'_>| (name.into_owned(), value.map(Data::into_owned));
        Record {
            topic: Cow::Owned(self.topic.into_owned()),
            partition: self.partition,
            key: self.key.map(Data::into_owned),
            value: self.value.map(Data::into_owned),
            timestamp: self.timestamp,
            token: self.token,
            extras: self.extras.map(|extras| Extras {
                first_headers: extras.first_headers.map(|header| header.map(own)),
                more_headers: extras.more_headers.into_iter().map(own).collect(),
                options: extras.options,
            }),
        }
    }
}

/// The bytes of a key, value or header: made from a reference to anything that holds bytes, or
/// from a `String`, `Vec<u8>`, byte array or `Bytes`.
#[derive(Clone)]
pub struct Data<'a>(Holder<'a>);

#[derive(Clone)]
enum Holder<'a> {
    Borrowed(&'a [u8]),
    Owned(Vec<u8>),
    Shared(Bytes),
    /// Enough for an integer or a UUID.
    Inline([u8; INLINE], u8),
}

const INLINE: usize = 16;

impl Data<'_> {
    fn into_owned(self) -> Data<'static> {
        Data(match self.0 {
            Holder::Borrowed(bytes) => Holder::Owned(bytes.to_vec()),
            Holder::Owned(bytes) => Holder::Owned(bytes),
            Holder::Shared(bytes) => Holder::Shared(bytes),
            Holder::Inline(bytes, len) => Holder::Inline(bytes, len),
        })
    }
}

impl Deref for Data<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Holder::Borrowed(bytes) => bytes,
            Holder::Owned(bytes) => bytes,
            Holder::Shared(bytes) => bytes,
            Holder::Inline(bytes, len) => &bytes[..usize::from(*len)],
        }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Data<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self(Holder::Borrowed(bytes.as_ref()))
    }
}

impl From<Vec<u8>> for Data<'_> {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self(Holder::Owned(bytes))
    }
}

impl From<String> for Data<'_> {
    #[inline]
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<Bytes> for Data<'_> {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self(Holder::Shared(bytes))
    }
}

impl<const N: usize> From<[u8; N]> for Data<'_> {
    #[inline]
    fn from(array: [u8; N]) -> Self {
        let mut bytes = [0; INLINE];
        match bytes.get_mut(..N) {
            Some(start) => start.copy_from_slice(&array),
            None => return array.to_vec().into(),
        }
        Self(Holder::Inline(bytes, N as u8))
    }
}

impl PartialEq for Data<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Data<'_> {}

impl fmt::Debug for Data<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}

/// A record that is handed back, and why.
pub struct Rejected<'a>(Box<(Error, Record<'a>)>);

impl<'a> Rejected<'a> {
    pub(super) fn new(error: Error, record: Record<'a>) -> Self {
        Self(Box::new((error, record)))
    }

    /// Why the record came back.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The record, ready to be sent again.
    pub fn into_record(self) -> Record<'a> {
        self.0.1
    }
}

impl From<Rejected<'_>> for Error {
    fn from(rejected: Rejected<'_>) -> Self {
        rejected.0.0
    }
}

/// Shows only the error, which keeps the record's contents out of logs.
impl fmt::Debug for Rejected<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl fmt::Display for Rejected<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl std::error::Error for Rejected<'_> {}
