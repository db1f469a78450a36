//! A call of a handler that a test makes up.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Batch, Context, Failure, Handle, Record};
use crate::record::{BatchWriter, NewRecord};
use crate::topic::TopicPartition;
use crate::{consumer, producer};

/// The records for a handler under test, and afterwards what it has said about them.
///
/// ```
/// use milena::producer::Record;
/// use milena::testing::Call;
/// use milena::worker::{Batch, HandlerResult};
///
/// async fn two_at_a_time(mut batch: Batch) -> HandlerResult {
///     batch.truncate(2);
///     Ok(())
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let call = Call::new(["a", "b", "c"].map(|value| Record::to("orders").value(value)));
/// two_at_a_time(call.batch()).await.unwrap();
/// assert_eq!(call.kept(), 2);
/// # }
/// ```
#[derive(Debug)]
pub struct Call {
    records: Vec<producer::Record<'static>>,
    first_offset: i64,
    context: Context,
}

impl Call {
    /// The records keep their order. One without a partition is in partition 0, and one without a
    /// timestamp has none. Each partition's offsets count from 0.
    pub fn new<'a>(records: impl IntoIterator<Item = producer::Record<'a>>) -> Self {
        let records = records.into_iter().map(producer::Record::into_owned).collect();
        Self { records, first_offset: 0, context: Context::new(Handle::new(Arc::default()), None) }
    }

    /// Counts each partition's offsets from this one.
    #[must_use]
    pub fn first_offset(self, offset: i64) -> Self {
        Self { first_offset: offset.clamp(0, i64::MAX / 2), ..self }
    }

    /// Makes this the given try for the records. The default is 1.
    #[must_use]
    pub fn attempt(self, attempt: u32) -> Self {
        let mut context = Context::new(self.handle().clone(), None);
        context.begin(0, attempt, &[]);
        Self { context, ..self }
    }

    /// The records for a handler of batches.
    pub fn batch(&self) -> Batch {
        Batch::new(self.consumer_batches(), self.context.clone())
    }

    /// The records for a handler that takes one at a time.
    pub fn records(&self) -> Vec<Record> {
        let records = self.consumer_batches().into_iter().flatten();
        records.map(|record| Record::new(record, self.context.clone())).collect()
    }

    /// The records as [`Consumer::recv`](consumer::Consumer::recv) gives them: a batch for each
    /// stretch of one partition.
    pub fn consumer_batches(&self) -> Vec<consumer::Batch> {
        let place = |record: &producer::Record<'_>| {
            TopicPartition::new(record.get_topic(), record.get_partition().unwrap_or(0))
        };
        let (mut batches, mut next_offsets) = (Vec::new(), BTreeMap::new());
        for stretch in self.records.chunk_by(|a, b| place(a) == place(b)) {
            let mut writer = BatchWriter::new(Vec::new());
            for it in stretch {
                let time = it.get_timestamp().unwrap_or(-1);
                writer.append(&NewRecord::new(
                    time,
                    it.get_key(),
                    it.get_value(),
                    it.get_headers(),
                ));
            }
            let offset = next_offsets.entry(place(&stretch[0])).or_insert(self.first_offset);
            let records = writer.into_records().starting_at(*offset);
            *offset += stretch.len() as i64;
            batches.push(consumer::Batch::made_up(place(&stretch[0]), records));
        }
        batches
    }

    /// The records that the handler has named with [`Batch::fail`], in order.
    pub fn failed(&self) -> Vec<(consumer::Record, Failure)> {
        let mut failed = self.context.record_results().failed;
        let with_failure = |record: consumer::Record| {
            let failure = failed.remove(&(record.topic_partition().clone(), record.offset()))?;
            Some((record, failure))
        };
        self.consumer_batches().into_iter().flatten().filter_map(with_failure).collect()
    }

    /// How many records the handler has kept: all, unless it has called [`Batch::truncate`].
    pub fn kept(&self) -> usize {
        self.context.record_results().kept.unwrap_or(self.records.len())
    }

    /// The handle that the handler sees. [`Handle::is_paused`] and [`Handle::health`] show whether
    /// it has paused or stopped the consumer, and [`Handle::stop`] makes the call
    /// [drain](Context::is_draining).
    pub fn handle(&self) -> &Handle {
        self.context.handle()
    }

    /// Makes the call [cancelled](Context::is_cancelled).
    pub fn cancel(&self) {
        self.context.cancel();
    }
}
