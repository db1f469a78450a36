//! Setting up a [`Table`].

use std::sync::Arc;

use super::loader::Loader;
use super::progress::Progress;
use super::{Inner, Source, Table};
use crate::Client;
use crate::consumer::{ConsumerBuilder, Guarantee, ResetPolicy};
use crate::error::Result;
use crate::sync::AbortOnDrop;
use crate::topic::check_name;

impl Client {
    /// Starts to set up a [`Table`] of this topic, which is usually a compacted one.
    pub fn table(&self, topic: impl AsRef<str>) -> TableBuilder {
        let (client, topic) = (self.clone(), topic.as_ref().into());
        TableBuilder { client, topic, consumer: self.consumer(), max_bytes: 1 << 30 }
    }
}

/// The settings of a [`Table`].
#[derive(Debug)]
#[must_use = "a builder does nothing until `whole` or `co_partitioned` is called"]
pub struct TableBuilder {
    client: Client,
    topic: Arc<str>,
    consumer: ConsumerBuilder,
    max_bytes: usize,
}

impl TableBuilder {
    /// The most memory for the rows. A table that outgrows it fails. The default is 1 GiB.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// Reaches the settings for fetching, such as the buffer and the isolation. A table has no
    /// group and commits nothing, whatever they say.
    pub fn consumer(mut self, change: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder) -> Self {
        self.consumer = change(self.consumer);
        self
    }

    /// Starts to read every partition, present or future, from its beginning.
    pub fn whole(self) -> Result<Table> {
        self.build(true)
    }

    /// Makes a table that stays empty until a handler consumer is [given](crate::worker::Builder::table)
    /// it. It then holds partition N for as long as that consumer has partition N of any topic. The
    /// topics must have as many partitions as this one, and place their keys in the same way.
    pub fn co_partitioned(self) -> Result<Table> {
        self.build(false)
    }

    fn build(self, is_whole: bool) -> Result<Table> {
        let Self { client, topic, mut consumer, max_bytes } = self;
        check_name(&topic)?;
        consumer.config.group.id = None;
        let consumer = (consumer.guarantee(Guarantee::AtLeastOnce).reset(ResetPolicy::Earliest))
            .end_of_partition_events(true)
            .build()?;
        let (rows, progress) = (Arc::default(), Arc::new(Progress::new(is_whole)));
        let loader = Loader {
            cluster: client.cluster().clone(),
            topic: topic.clone(),
            consumer: consumer.clone(),
            rows: Arc::clone(&rows),
            progress: progress.clone(),
            max_bytes,
        };
        let _loader = AbortOnDrop(client.cluster().spawn(loader.run()));
        let source = Some(Source { client, consumer, _loader });
        Ok(Table(Arc::new(Inner { topic, rows, progress, source })))
    }
}
