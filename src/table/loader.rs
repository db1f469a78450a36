//! The task that reads a table's partitions into its rows.

use std::sync::Arc;

use futures_util::StreamExt;

use super::progress::Progress;
use super::rows::Rows;
use crate::cluster::Cluster;
use crate::consumer::{Batch, Consumer, Event, Position};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

pub(super) struct Loader {
    pub(super) cluster: Cluster,
    pub(super) topic: Arc<str>,
    pub(super) consumer: Consumer,
    pub(super) rows: Arc<Rows>,
    pub(super) progress: Arc<Progress>,
    pub(super) max_bytes: usize,
}

impl Loader {
    pub(super) async fn run(self) {
        let Err(error) = self.read().await;
        let error = error.context(format_args!("the table {}", self.topic)).retriable(false);
        if error.kind() != ErrorKind::Closed {
            tracing::warn!(%error, "the table is no longer updated");
        }
        self.progress.fail(error);
        let _closed = self.consumer.close().await;
    }

    async fn read(&self) -> Result<std::convert::Infallible> {
        let _interest = self.cluster.track(&self.topic, false);
        let (mut metadata, mut events) = (self.cluster.watch(), self.consumer.events());
        let mut count = 0;
        metadata.mark_changed();
        loop {
            tokio::select! {
                biased;
                () = metadata.changed() => {
                    // A topic that is unknown for a moment keeps its rows.
                    let known = self.cluster.metadata().topic(&self.topic).map(|it| it.partitions.len());
                    count = known.map_or(count, |known| known as i32);
                    self.follow_claims(count)?;
                }
                () = self.progress.claims_changed() => self.follow_claims(count)?,
                event = events.next() => match event.ok_or_else(|| Error::task_ended(false))? {
                    Ok(event) => self.on_event(event)?,
                    Err(error) if error.is_retriable() => self.progress.note_passing_error(error),
                    Err(error) => return Err(error),
                },
            }
        }
    }

    fn follow_claims(&self, count: i32) -> Result<()> {
        let [dropped, added] = self.progress.plan(count);
        let name = |&number: &i32| TopicPartition::new(self.topic.clone(), number);
        self.consumer.unassign(dropped.iter().map(name))?;
        self.rows.remove_partitions(&dropped);
        self.consumer.assign(added.iter().map(|number| (name(number), Position::Beginning)))
    }

    fn on_event(&self, event: Event) -> Result<()> {
        match event {
            Event::Records(batch) => return self.apply(&batch),
            // This passes what has no records, such as a transaction's marker.
            Event::EndOfPartition { partition, offset } => {
                self.progress.note_applied(partition.partition(), offset);
            }
            // The rows may have records that the log has lost, or lack tombstones that it has.
            Event::Reset(reset) => {
                let number = reset.partition().partition();
                self.progress.note_restart(number);
                self.rows.remove_partitions(&[number].into());
                self.consumer.seek(reset.partition(), Position::Beginning)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn apply(&self, batch: &Batch) -> Result<()> {
        let mut next_offset = 0;
        let records = batch.iter().filter_map(|record| {
            next_offset = record.offset() + 1;
            Some((record.key()?, record.value(), record.timestamp().unwrap_or(-1)))
        });
        if self.rows.apply(batch.partition(), records) > self.max_bytes {
            let text = format!("its rows take more than {} bytes", self.max_bytes);
            return Err(
                Error::new(ErrorKind::BufferFull, text).advise("raise TableBuilder::max_bytes")
            );
        }
        self.progress.note_applied(batch.partition(), next_offset);
        Ok(())
    }
}

/// However the task ends, nobody must wait for it for ever.
impl Drop for Loader {
    fn drop(&mut self) {
        self.progress.fail(Error::task_ended(std::thread::panicking()));
    }
}
