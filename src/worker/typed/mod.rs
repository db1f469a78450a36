//! Handlers whose records are decoded for them.

mod batch;
mod builder;
mod decoding;
mod record;

pub use batch::{TypedBatch, TypedRecordRef};
pub use builder::Typed;
pub use record::TypedRecord;

use super::Failure;
use crate::consumer::RecordRef;
use crate::error::Result;
use crate::typed::{Decode, Part};

/// A key and a value, either of which may be null.
type Parts<K, V> = (Option<K>, Option<V>);

#[inline(always)]
fn decode_parts_now<K: Decode, V: Decode>(
    record: &RecordRef<'_>,
    keys: &K,
    values: &V,
) -> Option<Parts<K::Value, V::Value>> {
    Some((record.decode_now(keys, Part::Key)?, record.decode_now(values, Part::Value)?))
}

/// Decoding the same bytes again would fail again, so a failure is permanent. The engine itself
/// knows one that is the schema registry's fault.
async fn decode_parts<K: Decode, V: Decode>(
    record: &RecordRef<'_>,
    keys: &K,
    values: &V,
) -> Result<Parts<K::Value, V::Value>, Failure> {
    let key = record.decode(keys, Part::Key).await.map_err(Failure::permanent)?;
    Ok((key, record.decode(values, Part::Value).await.map_err(Failure::permanent)?))
}
