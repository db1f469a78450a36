//! Decoding the key or value of a consumed record.

use super::{Decode, Input, Part};
use crate::consumer::{Record, RecordRef};
use crate::error::Result;

impl RecordRef<'_> {
    /// The value, decoded, or `None` for a tombstone.
    ///
    /// An error names the record. One that [is retriable](crate::Error::is_retriable) comes from a
    /// schema registry that is down: call this again, and do not mark the record done meanwhile.
    #[inline]
    pub fn decode_value<D: Decode>(
        &self,
        codec: &D,
    ) -> impl Future<Output = Result<Option<D::Value>>> + Send {
        self.decode_and_locate(codec, Part::Value)
    }

    /// Like [`decode_value`](Self::decode_value), for the key.
    #[inline]
    pub fn decode_key<D: Decode>(
        &self,
        codec: &D,
    ) -> impl Future<Output = Result<Option<D::Value>>> + Send {
        self.decode_and_locate(codec, Part::Key)
    }

    /// `None` if the codec has no shortcut for this record, and `Some(None)` for a null.
    #[inline(always)]
    pub(crate) fn decode_now<D: Decode>(&self, codec: &D, part: Part) -> Option<Option<D::Value>> {
        match Input::of(self, part) {
            Some(input) => codec.decode_now(&input).map(Some),
            None => Some(None),
        }
    }

    /// It takes no shortcut, and its error does not say where the record is.
    pub(crate) async fn decode<D: Decode>(
        &self,
        codec: &D,
        part: Part,
    ) -> Result<Option<D::Value>> {
        let Some(input) = Input::of(self, part) else { return Ok(None) };
        let decoded = codec.decode(input).await;
        decoded.map(Some).map_err(|error| error.context(format_args!("cannot decode the {part}")))
    }

    #[inline(always)]
    async fn decode_and_locate<D: Decode>(
        &self,
        codec: &D,
        part: Part,
    ) -> Result<Option<D::Value>> {
        if let Some(decoded) = self.decode_now(codec, part) {
            return Ok(decoded);
        }
        let decoded = self.decode(codec, part).await;
        decoded.map_err(|error| error.in_partition(self.topic_partition()).at_offset(self.offset()))
    }
}

impl Record {
    /// See [`RecordRef::decode_value`].
    #[inline]
    pub async fn decode_value<D: Decode>(&self, codec: &D) -> Result<Option<D::Value>> {
        self.to_ref().decode_value(codec).await
    }

    /// See [`RecordRef::decode_key`].
    #[inline]
    pub async fn decode_key<D: Decode>(&self, codec: &D) -> Result<Option<D::Value>> {
        self.to_ref().decode_key(codec).await
    }
}
