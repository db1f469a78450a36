//! Record batches: their layout, checksums and compression.
//!
//! Writing goes from a [`BatchWriter`] to a [`SealedBatch`] to bytes. Reading goes from bytes,
//! through [`batches`], to a [`RawBatch`], its [`Records`], and a [`RecordView`] of each.
//! Messages of the formats before Kafka 0.11 take the same path, and are converted when opened.

mod codec;
mod copy;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod headers;
mod layout;
mod legacy;
mod raw;
mod records;
mod rewrite;
mod sealed;
mod varint;
mod view;
mod writer;

#[cfg(test)]
mod tests;

pub(crate) use codec::{Compressor, Decompressor};
pub use headers::{Header, Headers};
pub(crate) use raw::{Batches, Marker, RawBatch, batches};
pub(crate) use records::{Cursor, Records, RecordsIter, Span};
pub(crate) use sealed::{CompressedPayload, ProducerStamp, SealedBatch, StampedBatch};
pub use view::TimestampType;
pub(crate) use view::{RecordView, SharedRecord};
pub(crate) use writer::{BatchWriter, NewRecord, PAGE_SIZE};
