//! What a typed handler of batches is given.

use std::fmt;
use std::ops::Deref;

use super::{Parts, decode_parts, decode_parts_now};
use crate::consumer::RecordRef;
use crate::typed::Decode;
use crate::worker::{Batch, Context, Failure};

/// The records of one call that have decoded, as in a [`Batch`]. The others have been named as
/// failed already, and follow the failure policy once the handler returns.
pub struct TypedBatch<K, V> {
    batch: Batch,
    /// One for each record of `batch`, and `None` for one that did not decode.
    decoded: Vec<Option<Parts<K, V>>>,
    len: usize,
}

impl<K, V> TypedBatch<K, V> {
    /// Decodes a batch as a typed consumer does, for a [`Handler`](crate::worker::Handler), a
    /// `tower` service or a handler under test. Unlike a typed consumer's, it may be empty.
    ///
    /// It fails only because of a schema registry, with a failure for the handler to return.
    pub async fn decode(
        batch: Batch,
        keys: &impl Decode<Value = K>,
        values: &impl Decode<Value = V>,
    ) -> Result<Self, Failure>
    where
        K: Send,
        V: Send,
    {
        let (mut decoded, mut len) = (Vec::with_capacity(batch.len()), batch.len());
        for record in &batch {
            if let parts @ Some(_) = decode_parts_now(&record, keys, values) {
                decoded.push(parts);
                continue;
            }
            match decode_parts(&record, keys, values).await {
                Ok(parts) => decoded.push(Some(parts)),
                Err(failure) if failure.registry_fault().is_some() => return Err(failure),
                Err(failure) => {
                    batch.fail(&record, failure);
                    decoded.push(None);
                    len -= 1;
                }
            }
        }
        Ok(Self { batch, decoded, len })
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no records, as after `truncate(0)`.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The records.
    pub fn iter(&self) -> impl Iterator<Item = TypedRecordRef<'_, K, V>> {
        let all = self.batch.iter().zip(&self.decoded);
        all.filter_map(|(record, parts)| Some(TypedRecordRef { record, parts: parts.as_ref()? }))
    }

    /// Each record's value, or `None` for a tombstone. It is quicker than [`iter`](Self::iter).
    pub fn values(&self) -> impl Iterator<Item = Option<&V>> {
        self.decoded.iter().flatten().map(|(_, value)| value.as_ref())
    }

    /// Each record's key and value, owned.
    pub fn into_parts(self) -> impl Iterator<Item = (Option<K>, Option<V>)> {
        self.decoded.into_iter().flatten()
    }

    /// See [`Batch::context`].
    pub fn context(&self) -> &Context {
        self.batch.context()
    }

    /// See [`Batch::fail`].
    pub fn fail(&self, record: &RecordRef<'_>, error: impl Into<Failure>) {
        self.batch.fail(record, error);
    }

    /// See [`Batch::truncate`].
    pub fn truncate(&mut self, len: usize) {
        let mut places = self.decoded.iter().enumerate().filter(|(_, parts)| parts.is_some());
        if let Some((first_left, _)) = places.nth(len) {
            self.batch.truncate(first_left);
            self.decoded.truncate(first_left);
            self.len = len;
        }
    }

    /// See [`Batch::attempt`].
    pub fn attempt(&self, record: &RecordRef<'_>) -> u32 {
        self.batch.attempt(record)
    }
}

impl<K, V> fmt::Debug for TypedBatch<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.batch.fmt(f)
    }
}

/// A record of a [`TypedBatch`]. It has the other methods of a [`RecordRef`], such as `offset`.
pub struct TypedRecordRef<'a, K, V> {
    record: RecordRef<'a>,
    parts: &'a Parts<K, V>,
}

impl<'a, K, V> TypedRecordRef<'a, K, V> {
    /// The key, unless it is null.
    #[inline]
    pub fn key(&self) -> Option<&'a K> {
        self.parts.0.as_ref()
    }

    /// The value, or `None` for a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&'a V> {
        self.parts.1.as_ref()
    }

    /// The record as it was read, with its bytes.
    pub fn raw(&self) -> &RecordRef<'a> {
        &self.record
    }
}

impl<'a, K, V> Deref for TypedRecordRef<'a, K, V> {
    type Target = RecordRef<'a>;

    fn deref(&self) -> &RecordRef<'a> {
        &self.record
    }
}

/// Leaves out the data, which may be secret.
impl<K, V> fmt::Debug for TypedRecordRef<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record.fmt(f)
    }
}
