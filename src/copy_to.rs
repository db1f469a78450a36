//! From a consumed record to one to send. It is here because neither role imports the other.

use std::borrow::Cow;

use crate::consumer::{self, RecordRef};
use crate::producer::Record;

impl<'a> RecordRef<'a> {
    /// A record for `topic` that borrows this one's key, value and headers.
    ///
    /// It gets its partition and timestamp as any new record does. With the old timestamp,
    /// retention could delete it as it arrives.
    pub fn copy_to(&self, topic: impl Into<Cow<'a, str>>) -> Record<'a> {
        let copy = Record::to(topic).maybe_key(self.key()).maybe_value(self.value());
        self.headers().fold(copy, |copy, it| copy.nullable_header(it.key_bytes(), it.value()))
    }
}

impl consumer::Record {
    /// See [`RecordRef::copy_to`].
    pub fn copy_to<'a>(&'a self, topic: impl Into<Cow<'a, str>>) -> Record<'a> {
        self.to_ref().copy_to(topic)
    }
}
