//! A message's headers.

use std::fmt;

use super::{FromBytes, ToBytes};

/// One header. Its value may be null, which differs from empty.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Header<'a, V> {
    /// The name, which may repeat within a message.
    pub key: &'a str,
    /// The value.
    pub value: Option<V>,
}

/// Headers in the order in which they were added.
pub trait Headers {
    /// How many there are.
    fn count(&self) -> usize;

    /// The header at an index.
    ///
    /// # Panics
    ///
    /// If there is none, as with a slice. [`try_get`](Self::try_get) does not.
    fn get(&self, idx: usize) -> Header<'_, &[u8]> {
        let Some(header) = self.try_get(idx) else {
            let count = self.count();
            panic!("headers index out of bounds: the count is {count} but the index is {idx}");
        };
        header
    }

    /// Like [`get`](Self::get), with the value viewed as a `V`.
    fn get_as<V>(&self, idx: usize) -> Result<Header<'_, &V>, V::Error>
    where
        V: FromBytes + ?Sized,
    {
        viewed(self.get(idx))
    }

    /// The header at an index, if there is one.
    fn try_get(&self, idx: usize) -> Option<Header<'_, &[u8]>>;

    /// Like [`try_get`](Self::try_get), with the value viewed as a `V`.
    fn try_get_as<V>(&self, idx: usize) -> Option<Result<Header<'_, &V>, V::Error>>
    where
        V: FromBytes + ?Sized,
    {
        self.try_get(idx).map(viewed)
    }

    /// All of them.
    fn iter(&self) -> HeadersIter<'_, Self>
    where
        Self: Sized,
    {
        HeadersIter { headers: self, next: 0 }
    }
}

fn viewed<'a, V: FromBytes + ?Sized>(
    Header { key, value }: Header<'a, &'a [u8]>,
) -> Result<Header<'a, &'a V>, V::Error> {
    Ok(Header { key, value: value.map(V::from_bytes).transpose()? })
}

/// The iterator of [`Headers::iter`].
pub struct HeadersIter<'a, H> {
    headers: &'a H,
    next: usize,
}

impl<'a, H: Headers> Iterator for HeadersIter<'a, H> {
    type Item = Header<'a, &'a [u8]>;

    fn next(&mut self) -> Option<Self::Item> {
        self.headers.try_get(self.next).inspect(|_| self.next += 1)
    }
}

/// The headers of a [`BorrowedMessage`](super::BorrowedMessage).
pub struct BorrowedHeaders {
    /// Every key and value, one after another. The keys are UTF-8.
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    key_end: usize,
    value_end: Option<usize>,
}

impl BorrowedHeaders {
    /// A copy that can outlive the message.
    pub fn detach(&self) -> OwnedHeaders {
        OwnedHeaders(Self { bytes: self.bytes.clone(), spans: self.spans.clone() })
    }

    /// `None` if there are no headers. In keys, bytes that are not UTF-8 become U+FFFD.
    pub(super) fn copy<'a>(
        headers: impl Iterator<Item = milena::Header<'a>> + Clone,
    ) -> Option<Self> {
        let (count, size) = headers.clone().fold((0, 0), |(count, size), header| {
            (count + 1, size + header.key_bytes().len() + header.value().map_or(0, <[u8]>::len))
        });
        let mut copy = Self { bytes: Vec::with_capacity(size), spans: Vec::with_capacity(count) };
        headers.for_each(|header| copy.push(&header.key(), header.value()));
        (count > 0).then_some(copy)
    }

    /// Keys and values, without checking the keys again.
    pub(crate) fn raw(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.spans.iter().map(|span| self.parts(span))
    }

    /// About what they take in a batch.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len() + 2 * self.spans.len()
    }

    fn parts(&self, span: &Span) -> (&[u8], Option<&[u8]>) {
        let value = span.value_end.map(|end| &self.bytes[span.key_end..end]);
        (&self.bytes[span.start..span.key_end], value)
    }

    fn push(&mut self, key: &str, value: Option<&[u8]>) {
        let start = self.bytes.len();
        self.bytes.reserve(key.len() + value.map_or(0, <[u8]>::len));
        self.bytes.extend_from_slice(key.as_bytes());
        self.bytes.extend_from_slice(value.unwrap_or_default());
        let value_end = value.map(|_| self.bytes.len());
        self.spans.push(Span { start, key_end: start + key.len(), value_end });
    }
}

impl Headers for BorrowedHeaders {
    fn count(&self) -> usize {
        self.spans.len()
    }

    fn try_get(&self, idx: usize) -> Option<Header<'_, &[u8]>> {
        let (key, value) = self.parts(self.spans.get(idx)?);
        Some(Header { key: std::str::from_utf8(key).ok()?, value })
    }
}

/// Headers to send, or to keep.
pub struct OwnedHeaders(pub(super) BorrowedHeaders);

impl OwnedHeaders {
    /// No headers.
    pub fn new() -> Self {
        Self::new_with_capacity(0)
    }

    /// No headers, and room for this many.
    pub fn new_with_capacity(initial_capacity: usize) -> Self {
        let mut spans = Vec::new();
        let _only_a_hint = spans.try_reserve_exact(initial_capacity);
        Self(BorrowedHeaders { bytes: Vec::new(), spans })
    }

    /// Adds a header after the others, even one with the same key.
    pub fn insert<V>(mut self, header: Header<'_, &V>) -> Self
    where
        V: ToBytes + ?Sized,
    {
        self.0.push(header.key, header.value.map(V::to_bytes));
        self
    }

    /// The same headers, as a borrowed message has them.
    pub fn as_borrowed(&self) -> &BorrowedHeaders {
        &self.0
    }
}

impl Default for OwnedHeaders {
    fn default() -> Self {
        Self::new()
    }
}

impl Headers for OwnedHeaders {
    fn count(&self) -> usize {
        self.0.count()
    }

    fn try_get(&self, idx: usize) -> Option<Header<'_, &[u8]>> {
        self.0.try_get(idx)
    }
}

impl Clone for OwnedHeaders {
    fn clone(&self) -> Self {
        self.0.detach()
    }
}

/// Leaves out the values, which rdkafka never shows and which may be credentials.
impl fmt::Debug for OwnedHeaders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = Vec::from_iter(self.iter().map(|header| header.key));
        f.debug_struct("OwnedHeaders").field("keys", &keys).finish_non_exhaustive()
    }
}
