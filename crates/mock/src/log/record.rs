//! Records, and their encoding inside a batch.

use bytes::{BufMut, Bytes};

/// A record in a partition's log, or one to [append](crate::MockCluster::append) to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub(super) offset: i64,
    pub(super) timestamp: Option<i64>,
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Vec<(Bytes, Option<Bytes>)>,
}

impl Record {
    /// A record with this value and no key.
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        Self { offset: -1, timestamp: None, key: None, value: copy(value), headers: Vec::new() }
    }

    /// A record with this key and a null value.
    pub fn tombstone(key: impl AsRef<[u8]>) -> Self {
        Self { value: None, ..Self::new([]).with_key(key) }
    }

    /// Sets the key.
    #[must_use]
    pub fn with_key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.key = copy(key);
        self
    }

    /// Adds a header.
    #[must_use]
    pub fn with_header(mut self, key: impl AsRef<[u8]>, value: Option<&[u8]>) -> Self {
        self.headers.push((Bytes::copy_from_slice(key.as_ref()), value.and_then(copy)));
        self
    }

    /// Sets the time in milliseconds since 1970. The default is the cluster's time.
    #[must_use]
    pub fn with_timestamp(mut self, timestamp: i64) -> Self {
        self.timestamp = Some(timestamp);
        self
    }

    /// Its offset, or -1 if it did not come from a log.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Its time in milliseconds since 1970, or -1.
    pub fn timestamp(&self) -> i64 {
        self.timestamp.unwrap_or(-1)
    }

    /// Its key.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// Its value.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// Its headers' keys and values, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.headers.iter().map(|(key, value)| (&key[..], value.as_deref()))
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>, base_offset: i64, base_timestamp: i64) {
        let mut body = vec![0];
        put_varint(&mut body, self.timestamp().wrapping_sub(base_timestamp));
        put_varint(&mut body, self.offset.wrapping_sub(base_offset));
        put_field(&mut body, self.key());
        put_field(&mut body, self.value());
        put_varint(&mut body, self.headers.len() as i64);
        for (key, value) in self.headers() {
            put_field(&mut body, Some(key));
            put_field(&mut body, value);
        }
        put_field(out, Some(&body));
    }
}

impl From<&str> for Record {
    fn from(value: &str) -> Self {
        Self::new(value)
    }
}

impl From<String> for Record {
    fn from(value: String) -> Self {
        Self::new(value)
    }
}

impl From<Vec<u8>> for Record {
    fn from(value: Vec<u8>) -> Self {
        Self::new(value)
    }
}

/// A well-formed record, borrowed from its batch.
pub(super) struct RawRecord<'a> {
    pub(super) timestamp_delta: i64,
    pub(super) offset_delta: i64,
    pub(super) key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a [u8],
}

impl<'a> RawRecord<'a> {
    pub(super) fn take(input: &mut &'a [u8]) -> Option<Self> {
        let (_attributes, mut body) = take_field(input)??.split_first()?;
        let timestamp_delta = take_varint(&mut body)?;
        let offset_delta = take_varint(&mut body)?;
        let key = take_field(&mut body)?;
        let value = take_field(&mut body)?;
        let header_count = u64::try_from(take_varint(&mut body)?).ok()?;
        let headers = body;
        for _ in 0..header_count {
            take_header(&mut body)?;
        }
        body.is_empty().then_some(Self { timestamp_delta, offset_delta, key, value, headers })
    }

    pub(super) fn to_record(&self, payload: &Bytes, offset: i64, timestamp: i64) -> Record {
        let share = |part: &[u8]| payload.slice_ref(part);
        let mut rest = self.headers;
        let headers = std::iter::from_fn(|| take_header(&mut rest));
        Record {
            offset,
            timestamp: Some(timestamp),
            key: self.key.map(share),
            value: self.value.map(share),
            headers: headers.map(|(key, value)| (share(key), value.map(share))).collect(),
        }
    }
}

fn copy(bytes: impl AsRef<[u8]>) -> Option<Bytes> {
    Some(Bytes::copy_from_slice(bytes.as_ref()))
}

fn take_header<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((take_field(input)??, take_field(input)?))
}

/// The outer `None` is for malformed input, the inner for null.
fn take_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(take_varint(input)?) {
        Ok(length) => input.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

fn take_varint(input: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |field| field.len() as i64));
    out.put_slice(field.unwrap_or_default());
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    crate::net::put_unsigned_varint(out, ((value << 1) ^ (value >> 63)) as u64);
}
