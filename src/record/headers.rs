//! A record's headers, parsed only when they are asked for.

use std::borrow::Cow;
use std::fmt;
use std::iter::FusedIterator;

use super::varint;

/// One header of a record: a key, and a value that may be null.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Header<'a> {
    key: &'a [u8],
    value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// A header with this key and value. Other clients expect the key to be UTF-8.
    #[inline]
    pub fn new(key: &'a (impl AsRef<[u8]> + ?Sized), value: Option<&'a [u8]>) -> Self {
        Self { key: key.as_ref(), value }
    }

    /// The key as text. Bytes that are not UTF-8 become U+FFFD.
    #[inline]
    pub fn key(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.key)
    }

    /// The key exactly as it was written.
    #[inline]
    pub fn key_bytes(&self) -> &'a [u8] {
        self.key
    }

    /// The value. `None` is a null value, which differs from an empty one.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }
}

impl fmt::Debug for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\": ", self.key.escape_ascii())?;
        match self.value {
            Some(value) => write!(f, "\"{}\"", value.escape_ascii()),
            None => f.write_str("null"),
        }
    }
}

/// An iterator over a record's headers, in the order in which they were written. A key may repeat.
#[derive(Clone, Default)]
pub struct Headers<'a> {
    count: u32,
    encoded: &'a [u8],
}

impl<'a> Headers<'a> {
    /// Whether no headers are left.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The last header with this key, which by Kafka's convention is the one that counts.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Header<'a>> {
        self.clone().filter(|header| header.key == key.as_ref()).last()
    }

    /// Reads the count, and leaves the headers behind it unread.
    #[inline(always)]
    pub(super) fn parse(input: &'a [u8]) -> Option<Self> {
        // Most records have none.
        if input == [0] {
            return Some(Self::default());
        }
        let (count, encoded) = varint::read_length(input)?;
        Some(Self { count: u32::try_from(count?).ok()?, encoded })
    }

    /// The count, and the bytes that follow it.
    pub(super) fn encoded(&self) -> (u32, &'a [u8]) {
        (self.count, self.encoded)
    }

    /// Whether the bytes hold exactly the stated number of headers.
    #[inline]
    pub(super) fn are_well_formed(mut self) -> bool {
        while self.next().is_some() {}
        self.count == 0 && self.encoded.is_empty()
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        let count = self.count.checked_sub(1)?;
        let (key, rest) = varint::read_bytes(self.encoded)?;
        let (value, encoded) = varint::read_nullable(rest)?;
        *self = Self { count, encoded };
        Some(Header { key, value })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count as usize, Some(self.count as usize))
    }
}

impl ExactSizeIterator for Headers<'_> {}

impl FusedIterator for Headers<'_> {}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.clone()).finish()
    }
}
