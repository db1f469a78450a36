//! What a handler of single records is given.

use std::fmt;
use std::ops::Deref;

use super::Context;
use crate::consumer::{self, RecordRef};

/// The record of one call. It has the methods of a [`consumer::Record`], such as `key` and `value`.
///
/// The handler's result decides whether it is finished, so there is no need to call `done`.
#[derive(Clone)]
pub struct Record {
    record: consumer::Record,
    context: Context,
}

impl Record {
    pub(super) fn new(record: consumer::Record, context: Context) -> Self {
        Self { record, context }
    }

    /// The worker's id, the signals to finish or give up, and the consumer's handle.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Which try this is, counted from 1, in place or through the retry topic. In a queue consumer
    /// it is the record's delivery count.
    pub fn attempt(&self) -> u32 {
        self.context.attempt(&self.to_ref())
    }
}

impl Deref for Record {
    type Target = consumer::Record;

    fn deref(&self) -> &consumer::Record {
        &self.record
    }
}

impl<'a> From<&'a Record> for RecordRef<'a> {
    fn from(record: &'a Record) -> Self {
        record.to_ref()
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record.fmt(f)
    }
}
