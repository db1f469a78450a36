//! krafka as a contender in `cargo xtask bench`.

mod share;

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use bench_harness::{
    BUFFER_BYTES, Client, Corpus, Job, Meter, PARTITION_FETCH_BYTES, Queue, Receiver, Record,
    Report, Sender, ShareReceiver, Tally, Transactional,
};
use bytes::Bytes;
use krafka::auth::{AuthConfig, TlsConfig};
use krafka::consumer::{AutoOffsetReset, Consumer, IsolationLevel, PartitionAssignmentStrategy};
use krafka::producer::{Acks, DeliveryHandle, Producer, ProducerBuilder, TransactionalProducer};
use krafka::{Compression, Kafka};

struct Krafka;

impl Client for Krafka {
    type Sender = Writer;
    type Receiver = Reader;

    async fn sender(job: &Job) -> Result<Writer> {
        Ok(Writer { producer: producer(job).await?.build().await?, topic: job.topic.clone() })
    }

    async fn queue(job: &Job) -> Result<impl Queue> {
        Self::sender(job).await
    }

    async fn transactional(job: &Job) -> Result<impl Transactional> {
        let producer = producer(job).await?.build_transactional(&job.group).await?;
        Ok(Committer { producer, topic: job.topic.clone() })
    }

    async fn receiver(job: &Job) -> Result<Reader> {
        let mut consumer =
            connect(job).await?.consumer(&job.group).auto_offset_reset(AutoOffsetReset::Earliest);
        if !job.defaults {
            consumer = consumer
                .partition_assignment_strategy(PartitionAssignmentStrategy::CooperativeSticky)
                .heartbeat_interval(job.heartbeat())
                .isolation_level(IsolationLevel::ReadCommitted)
                .fetch_max_bytes(BUFFER_BYTES as i32)
                .max_partition_fetch_bytes(PARTITION_FETCH_BYTES as i32)
                .fetch_max_wait(Duration::from_millis(job.fetch_wait_ms.into()))
                // It reads ahead only as far as its buffer of records, which is 500 by default.
                .max_poll_records(job.tuned("max_poll_records", 5000)?)
                .max_buffered_records(job.tuned("max_buffered_records", 100_000)?)
                .metrics_push(false);
        }
        let consumer = consumer.build().await?;
        consumer.subscribe([&job.topic]).await?;
        Ok(Reader { consumer, timeout: job.poll_timeout() })
    }

    /// Only a record's handle tells of its failure, so each is awaited.
    async fn produce(job: &Job, corpus: &'static Corpus, mut meter: Meter) -> Result<Report> {
        let (writer, window) = (Self::sender(job).await?, job.tuned("window", 25_000)?);
        let mut pending = VecDeque::with_capacity(window);
        let mut records = corpus.records(job.records);
        if job.await_first
            && let Some(first) = records.next()
        {
            let handle = writer.enqueue(first).await?;
            writer.producer.flush().await?;
            let _ = handle.await?;
            meter.first_record();
        }
        for record in records {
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
    async fn enqueue(&self, record: Record) -> krafka::Result<DeliveryHandle> {
        self.producer.enqueue(addressed(&self.topic, record)).await
    }
}

fn addressed(topic: &str, (key, value): Record) -> krafka::Record {
    krafka::Record::new(topic, Bytes::from_static(value)).key(Bytes::copy_from_slice(&key))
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

impl Queue for Writer {
    async fn push(&self, record: Record) -> Result<()> {
        Ok(self.enqueue(record).await.map(drop)?)
    }
}

struct Committer {
    producer: TransactionalProducer,
    topic: String,
}

impl Transactional for Committer {
    async fn commit_all(&self, records: impl Iterator<Item = Record>) -> Result<()> {
        self.producer.begin()?;
        for record in records {
            drop(self.producer.enqueue(addressed(&self.topic, record)).await?);
        }
        Ok(self.producer.commit().await?)
    }
}

struct Reader {
    consumer: Consumer,
    timeout: Duration,
}

impl Receiver for Reader {
    async fn receive(&mut self, mut each: impl FnMut(&[u8], &[u8]) + Send) -> Result<()> {
        for record in &self.consumer.poll(self.timeout).await? {
            let (key, value) = (record.key.as_deref(), record.value.as_deref());
            each(key.unwrap_or_default(), value.unwrap_or_default());
        }
        Ok(())
    }
}

async fn producer(job: &Job) -> Result<ProducerBuilder> {
    let producer = connect(job).await?.producer();
    if job.defaults {
        return Ok(producer);
    }
    let compression = match job.compression.as_str() {
        "lz4" => Compression::Lz4,
        "zstd" => Compression::Zstd,
        _ => Compression::None,
    };
    Ok(producer
        .acks(Acks::All)
        .idempotent(true)
        .compression(compression)
        .batch_size(job.batch_bytes)
        .linger(job.linger())
        .buffer_memory(BUFFER_BYTES)
        .metrics_push(false))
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
