//! Consuming with `BaseConsumer` and with `StreamConsumer`.

use std::time::Duration;

use anyhow::Result;
use bench_harness::{BUFFER_BYTES, Job, PARTITION_FETCH_BYTES, Receiver};
use rdkafka::Message;
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer, StreamConsumer};

pub(crate) struct Polled {
    pub(crate) consumer: BaseConsumer,
    pub(crate) timeout: Duration,
}

impl Receiver for Polled {
    async fn receive(&mut self, each: impl FnMut(&[u8], &[u8]) + Send) -> Result<()> {
        if let Some(message) = self.consumer.poll(self.timeout) {
            show(&message?, each);
        }
        Ok(())
    }
}

pub(crate) struct Streamed(pub(crate) StreamConsumer);

impl Receiver for Streamed {
    async fn receive(&mut self, each: impl FnMut(&[u8], &[u8]) + Send) -> Result<()> {
        show(&self.0.recv().await?, each);
        Ok(())
    }
}

fn show(message: &impl Message, mut each: impl FnMut(&[u8], &[u8])) {
    each(message.key().unwrap_or_default(), message.payload().unwrap_or_default());
}

pub(crate) fn subscribe<C: Consumer + FromClientConfig>(job: &Job) -> Result<C> {
    let mut config = crate::config(
        job,
        &[
            ("partition.assignment.strategy", &"cooperative-sticky"),
            ("heartbeat.interval.ms", &job.heartbeat_ms),
            ("check.crcs", &true),
            ("max.partition.fetch.bytes", &PARTITION_FETCH_BYTES),
            ("fetch.max.bytes", &BUFFER_BYTES),
            ("fetch.wait.max.ms", &job.fetch_wait_ms),
            ("queued.max.messages.kbytes", &(BUFFER_BYTES / 1024)),
            // By default it stops fetching for a second whenever its queue fills.
            ("fetch.queue.backoff.ms", &1),
        ],
    );
    config.set("group.id", &job.group).set("auto.offset.reset", "earliest");
    let consumer: C = config.create()?;
    consumer.subscribe(&[&job.topic])?;
    Ok(consumer)
}
