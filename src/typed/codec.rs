//! The two traits of a codec, and what they are given.

use std::fmt;

use bytes::Bytes;

use crate::consumer::RecordRef;
use crate::error::Result;
use crate::record::Header;

/// Turns a `T` into the bytes of a key or value.
///
/// ```
/// use std::net::Ipv4Addr;
/// use milena::typed::{Encode, Output};
///
/// struct Address;
///
/// impl Encode<Ipv4Addr> for Address {
///     async fn encode(&self, value: &Ipv4Addr, output: &mut Output<'_>) -> milena::Result<()> {
///         output.bytes().extend_from_slice(&value.octets());
///         Ok(())
///     }
/// }
/// ```
#[doc(alias = "Serializer")]
pub trait Encode<T: ?Sized>: Send + Sync {
    /// Appends the bytes to `output`. See [`Error::invalid_data`](crate::Error::invalid_data) and the
    /// functions beside it for the errors to give.
    fn encode(&self, value: &T, output: &mut Output<'_>)
    -> impl Future<Output = Result<()>> + Send;
}

/// Turns the bytes of a key or value into a [`Value`](Self::Value). A null one never reaches it.
///
/// ```
/// use std::net::Ipv4Addr;
/// use milena::typed::{Decode, Input};
///
/// struct Address;
///
/// impl Decode for Address {
///     type Value = Ipv4Addr;
///
///     async fn decode(&self, input: Input<'_>) -> milena::Result<Ipv4Addr> {
///         let octets: [u8; 4] = input.bytes().try_into().map_err(milena::Error::invalid_data)?;
///         Ok(octets.into())
///     }
/// }
/// ```
#[doc(alias = "Deserializer")]
pub trait Decode: Send + Sync + 'static {
    /// What it makes.
    type Value: Send + 'static;

    /// In a handler consumer an error fails the record for good, unless its kind is
    /// [`Registry`](crate::ErrorKind::Registry). The future may be dropped at any time.
    fn decode(&self, input: Input<'_>) -> impl Future<Output = Result<Self::Value>> + Send;

    /// A shortcut that is tried first, and saves the cost of a future. It gives what
    /// [`decode`](Self::decode) would, or `None` if that would wait or fail. The default is `None`.
    #[inline]
    fn decode_now(&self, _: &Input<'_>) -> Option<Self::Value> {
        None
    }
}

/// One of the two parts of a record that a codec works on. It is displayed as `key` or `value`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Part {
    /// The key.
    Key,
    /// The value.
    Value,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Key => "key",
            Self::Value => "value",
        })
    }
}

/// The bytes to decode, and what else of their record a codec may need.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    bytes: &'a [u8],
    part: Part,
    source: Source<'a>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Record(&'a RecordRef<'a>),
    Elsewhere { topic: &'a str, headers: &'a [Header<'a>] },
}

impl<'a> Input<'a> {
    /// For bytes that do not come with one of milena's records, such as a table's values.
    pub fn new(topic: &'a str, part: Part, bytes: &'a [u8], headers: &'a [Header<'a>]) -> Self {
        Self { bytes, part, source: Source::Elsewhere { topic, headers } }
    }

    /// One part of a record, unless it is null.
    #[inline]
    pub fn of(record: &'a RecordRef<'a>, part: Part) -> Option<Self> {
        let bytes = match part {
            Part::Key => record.key(),
            Part::Value => record.value(),
        };
        Some(Self { bytes: bytes?, part, source: Source::Record(record) })
    }

    /// The key or value.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Which of the two it is.
    #[inline]
    pub fn part(&self) -> Part {
        self.part
    }

    /// The topic that it was read from.
    pub fn topic(&self) -> &'a str {
        match self.source {
            Source::Record(record) => record.topic(),
            Source::Elsewhere { topic, .. } => topic,
        }
    }

    /// The value of the last header of this name, unless it is null.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        let header = match self.source {
            Source::Record(record) => record.headers().get(name),
            Source::Elsewhere { headers, .. } => {
                headers.iter().rfind(|header| header.key_bytes() == name.as_bytes()).copied()
            }
        };
        header?.value()
    }

    /// A record's bytes are shared, and any others are copied.
    #[inline]
    pub(super) fn to_bytes(self) -> Bytes {
        match (self.source, self.part) {
            (Source::Record(record), Part::Key) => record.key_bytes().unwrap_or_default(),
            (Source::Record(record), Part::Value) => record.value_bytes().unwrap_or_default(),
            (Source::Elsewhere { .. }, _) => Bytes::copy_from_slice(self.bytes),
        }
    }
}

/// Leaves out the data, which may be secret.
impl fmt::Debug for Input<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut input = f.debug_struct("Input");
        input.field("topic", &self.topic()).field("part", &self.part).finish_non_exhaustive()
    }
}

/// Where a codec puts a key or value, and any headers that must go with it.
pub struct Output<'a> {
    topic: &'a str,
    part: Part,
    bytes: &'a mut Vec<u8>,
    headers: Vec<(&'static str, Vec<u8>)>,
}

impl<'a> Output<'a> {
    /// For encoding by hand, without a [`TypedProducer`](super::TypedProducer). It empties `bytes`.
    #[inline]
    pub fn new(topic: &'a str, part: Part, bytes: &'a mut Vec<u8>) -> Self {
        bytes.clear();
        Self { topic, part, bytes, headers: Vec::new() }
    }

    /// The topic that it goes to.
    #[inline]
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// Whether it is the key or the value.
    #[inline]
    pub fn part(&self) -> Part {
        self.part
    }

    /// The bytes so far.
    #[inline]
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        self.bytes
    }

    /// Adds a header to the record.
    pub fn add_header(&mut self, name: &'static str, value: Vec<u8>) {
        self.headers.push((name, value));
    }

    /// The headers that were added, in order.
    #[inline]
    pub fn into_headers(self) -> Vec<(&'static str, Vec<u8>)> {
        self.headers
    }
}

/// Leaves out the data, which may be secret.
impl fmt::Debug for Output<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut output = f.debug_struct("Output");
        output.field("topic", &self.topic).field("part", &self.part).finish_non_exhaustive()
    }
}
