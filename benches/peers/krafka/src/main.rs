//! krafka as a contender in `cargo xtask bench`.

mod share;

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use bench_harness::{
    BUFFER_BYTES, Client, Corpus, Job, Meter, PARTITION_FETCH_BYTES, Receiver, Record, Report,
    Sender, ShareReceiver, Tally,
};
use bytes::Bytes;
use krafka::auth::{AuthConfig, TlsConfig};
use krafka::consumer::{AutoOffsetReset, Consumer, IsolationLevel, PartitionAssignmentStrategy};
use krafka::producer::{Acks, DeliveryHandle, Producer};
use krafka::{Compression, Kafka};

struct Krafka;

impl Client for Krafka {
    type Sender = Writer;
    type Receiver = Reader;

    async fn sender(job: &Job) -> Result<Writer> {
        let compression = match job.compression.as_str() {
            "lz4" => Compression::Lz4,
            "zstd" => Compression::Zstd,
            _ => Compression::None,
        };
        let producer = connect(job)
            .await?
            .producer()
            .acks(Acks::All)
            .idempotent(true)
            .compression(compression)
            .batch_size(job.batch_bytes)
            .linger(job.linger())
            .buffer_memory(BUFFER_BYTES)
            .metrics_push(false);
        Ok(Writer { producer: producer.build().await?, topic: job.topic.clone() })
    }

    async fn receiver(job: &Job) -> Result<Reader> {
        let fetch_wait = Duration::from_millis(job.fetch_wait_ms.into());
        let consumer = connect(job)
            .await?
            .consumer(&job.group)
            .partition_assignment_strategy(PartitionAssignmentStrategy::CooperativeSticky)
            .heartbeat_interval(job.heartbeat())
            .auto_offset_reset(AutoOffsetReset::Earliest)
            .isolation_level(IsolationLevel::ReadCommitted)
            .fetch_max_bytes(BUFFER_BYTES as i32)
            .max_partition_fetch_bytes(PARTITION_FETCH_BYTES as i32)
            .fetch_max_wait(fetch_wait)
            // It reads ahead only as far as its buffer of records, which is 500 by default.
            .max_poll_records(job.tuned("max_poll_records", 5000)?)
            .max_buffered_records(job.tuned("max_buffered_records", 100_000)?)
            .metrics_push(false);
        let consumer = consumer.build().await?;
        consumer.subscribe([&job.topic]).await?;
        Ok(Reader { consumer, patience: 2 * fetch_wait })
    }

    /// Only a record's handle tells of its failure, so each is awaited.
    async fn produce(job: &Job, corpus: &'static Corpus, meter: Meter) -> Result<Report> {
        let (writer, window) = (Self::sender(job).await?, job.tuned("window", 25_000)?);
        let mut pending = VecDeque::with_capacity(window);
        for record in corpus.records(job.records) {
            if let Some(oldest) = (pending.len() == window).then(|| pending.pop_front()).flatten() {
                let _ = oldest.await?;
            }
            pending.push_back(writer.enqueue(record).await?);
        }
        for handle in pending {
            let _ = handle.await?;
        }
        meter.stop(Tally::acknowledged(job.records))
    }

    async fn share_group(job: &Job, meter: Meter) -> Result<Report> {
        share::Member::join(job).await?.accept_all(job, meter).await
    }
}

struct Writer {
    producer: Producer,
    topic: String,
}

impl Writer {
    async fn enqueue(&self, (key, value): Record) -> krafka::Result<DeliveryHandle> {
        let record = krafka::Record::new(&self.topic, Bytes::from_static(value));
        self.producer.enqueue(record.key(Bytes::copy_from_slice(&key))).await
    }
}

impl Sender for Writer {
    async fn send_all(&self, records: impl ExactSizeIterator<Item = Record> + Send) -> Result<()> {
        let mut handles = Vec::with_capacity(records.len());
        for record in records {
            handles.push(self.enqueue(record).await?);
        }
        for handle in handles {
            let _ = handle.await?;
        }
        Ok(())
    }
}

struct Reader {
    consumer: Consumer,
    /// Longer than a fetch may wait, and not much longer: a rebalance waits for the poll to end.
    patience: Duration,
}

impl Receiver for Reader {
    async fn receive(&mut self, mut each: impl FnMut(&[u8], &[u8]) + Send) -> Result<()> {
        for record in &self.consumer.poll(self.patience).await? {
            let (key, value) = (record.key.as_deref(), record.value.as_deref());
            each(key.unwrap_or_default(), value.unwrap_or_default());
        }
        Ok(())
    }
}

async fn connect(job: &Job) -> Result<Kafka> {
    let mut builder = Kafka::builder(&job.brokers);
    if let Some(ca) = &job.ca {
        builder = builder.security(AuthConfig::ssl(TlsConfig::new().with_ca_cert(ca)));
    }
    Ok(builder.connect().await?)
}

fn main() -> Result<()> {
    bench_harness::main::<Krafka>()
}
