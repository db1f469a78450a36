//! partitionline as a contender in `cargo xtask bench`.

use std::fs;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use bench_harness::{
    BUFFER_BYTES, Client, Corpus, Job, Meter, PARTITION_FETCH_BYTES, Queue, Receiver, Record,
    Report, Scenario, Sender, Tally, Transactional,
};
use bytes::Bytes;
use partitionline::{
    Compression, ConsumerConfig, ConsumerGroup, Error, IsolationLevel, ProduceRecord, Producer,
    ProducerConfig, TlsConfig,
};

struct Partitionline;

impl Client for Partitionline {
    type Sender = Writer;
    type Receiver = Reader;

    async fn sender(job: &Job) -> Result<Writer> {
        Writer::new(job, producer_config(job)?).await
    }

    async fn queue(job: &Job) -> Result<impl Queue> {
        Self::sender(job).await
    }

    async fn transactional(job: &Job) -> Result<impl Transactional> {
        let transactional_id = Some(job.group.clone());
        Writer::new(job, ProducerConfig { transactional_id, ..producer_config(job)? }).await
    }

    async fn receiver(job: &Job) -> Result<Reader> {
        let defaults =
            ConsumerConfig { tls: tls(job)?, ..ConsumerConfig::bootstrap([&job.brokers]) };
        if job.defaults {
            return Ok(Reader(ConsumerGroup::join(defaults, &job.group, &job.topic).await?));
        }
        let config = ConsumerConfig {
            isolation_level: IsolationLevel::ReadCommitted,
            enable_auto_commit: true,
            heartbeat_interval: job.heartbeat(),
            max_wait_ms: job.fetch_wait_ms.into(),
            max_bytes: BUFFER_BYTES as i32,
            max_partition_fetch_bytes: PARTITION_FETCH_BYTES as i32,
            ..defaults
        };
        // Under the cooperative assignor a newcomer fails to join, or spins with no partitions.
        Ok(Reader(ConsumerGroup::join_sticky(config, &job.group, &job.topic).await?))
    }

    /// As in its own benchmark: `try_send`, and `flush` to learn of any failure.
    async fn produce(job: &Job, corpus: &'static Corpus, mut meter: Meter) -> Result<Report> {
        let writer = Self::sender(job).await?;
        let mut records = corpus.records(job.records);
        if job.await_first
            && let Some(first) = records.next()
        {
            writer.push(first).await?;
            writer.producer.flush().await?;
            meter.first_record();
        }
        for record in records {
            writer.push(record).await?;
        }
        writer.producer.flush().await?;
        meter.stop(Tally::acknowledged(job.records))
    }
}

struct Writer {
    producer: Producer,
    topic: Arc<str>,
}

impl Writer {
    async fn new(job: &Job, config: ProducerConfig) -> Result<Self> {
        Ok(Self { producer: Producer::new(config).await?, topic: job.topic.as_str().into() })
    }

    fn record(&self, (key, value): Record) -> ProduceRecord {
        let record = ProduceRecord::to(Arc::clone(&self.topic));
        record.key(Bytes::copy_from_slice(&key)).value(Bytes::from_static(value))
    }
}

impl Sender for Writer {
    async fn send_all(&self, records: impl ExactSizeIterator<Item = Record> + Send) -> Result<()> {
        self.producer.send_all(records.map(|record| self.record(record))).await?;
        Ok(())
    }
}

impl Queue for Writer {
    async fn push(&self, record: Record) -> Result<()> {
        while let Err(error) = self.producer.try_send(self.record(record)) {
            if !matches!(error, Error::QueueFull) {
                bail!(error);
            }
            // Its own benchmark spins here, which would be charged to it as CPU.
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        Ok(())
    }
}

impl Transactional for Writer {
    async fn commit_all(&self, records: impl Iterator<Item = Record>) -> Result<()> {
        self.producer.begin_transaction().await?;
        for record in records {
            self.push(record).await?;
        }
        Ok(self.producer.commit_transaction().await?)
    }
}

struct Reader(ConsumerGroup);

impl Receiver for Reader {
    async fn receive(&mut self, mut each: impl FnMut(&[u8], &[u8]) + Send) -> Result<()> {
        // The timeout of `poll_timeout` is only another way to set the wait of a fetch.
        for record in &self.0.poll().await? {
            each(record.key().unwrap_or_default(), record.value().unwrap_or_default());
        }
        Ok(())
    }
}

fn producer_config(job: &Job) -> Result<ProducerConfig> {
    let defaults = ProducerConfig { tls: tls(job)?, ..ProducerConfig::bootstrap([&job.brokers]) };
    if job.defaults {
        return Ok(defaults);
    }
    let is_flat_out =
        matches!(job.scenario, Scenario::Produce | Scenario::Shared) && job.records > 1;
    Ok(ProducerConfig {
        acks: -1,
        enable_idempotence: true,
        compression: Compression::from_name(&job.compression)?,
        linger: job.linger(),
        // This bounds a whole request. The others may put up to 1 MiB of batches in one.
        batch_bytes: job.tuned("batch_bytes", 1_000_000)?,
        buffer_memory: BUFFER_BYTES,
        // Its default of 8 is cheaper flat out, and slower to start.
        connections: job.tuned("connections", if is_flat_out { 8 } else { 1 })?,
        max_in_flight: 5,
        ..defaults
    })
}

fn tls(job: &Job) -> Result<Option<TlsConfig>> {
    let ca_pem = job.ca.as_ref().map(fs::read).transpose()?;
    Ok(ca_pem.is_some().then(|| TlsConfig { ca_pem, ..TlsConfig::default() }))
}

fn main() -> Result<()> {
    // It would choose ring, which is slower than what the other peers have.
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.install_default().map_err(|_| anyhow!("rustls has a provider already"))?;
    bench_harness::main::<Partitionline>()
}
