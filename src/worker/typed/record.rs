//! What a typed handler of single records is given.

use std::fmt;
use std::ops::Deref;

use super::{decode_parts, decode_parts_now};
use crate::consumer::RecordRef;
use crate::typed::Decode;
use crate::worker::{Context, Failure, Record};

/// A record with its key and value decoded. It has the other methods of a [`Record`], such as
/// `offset` and `context`. A part that was given no codec is [`Undecoded`](crate::typed::Undecoded).
#[derive(Clone)]
pub struct TypedRecord<K, V> {
    record: Record,
    key: Option<K>,
    value: Option<V>,
}

impl<K, V> TypedRecord<K, V> {
    /// Decodes a record as a typed consumer does, for a `tower` service or a handler under test.
    /// The failure is one for the handler to return.
    pub async fn decode(
        record: Record,
        keys: &impl Decode<Value = K>,
        values: &impl Decode<Value = V>,
    ) -> Result<Self, Failure> {
        let (key, value) = decode_parts(&record.to_ref(), keys, values).await?;
        Ok(Self { record, key, value })
    }

    #[inline(always)]
    pub(super) fn decode_now(
        record: &RecordRef<'_>,
        context: &Context,
        keys: &impl Decode<Value = K>,
        values: &impl Decode<Value = V>,
    ) -> Option<Self> {
        let (key, value) = decode_parts_now(record, keys, values)?;
        Some(Self { record: Record::new(record.to_record(), context.clone()), key, value })
    }

    /// The key, unless it is null.
    #[inline]
    pub fn key(&self) -> Option<&K> {
        self.key.as_ref()
    }

    /// The value, or `None` for a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&V> {
        self.value.as_ref()
    }

    /// The key and the value, owned.
    #[inline]
    pub fn into_parts(self) -> (Option<K>, Option<V>) {
        (self.key, self.value)
    }

    /// The record as it was read, with its bytes.
    pub fn raw(&self) -> &Record {
        &self.record
    }
}

impl<K, V> Deref for TypedRecord<K, V> {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

/// Leaves out the data, which may be secret.
impl<K, V> fmt::Debug for TypedRecord<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record.fmt(f)
    }
}
