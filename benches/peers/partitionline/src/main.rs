//! partitionline as a contender in `cargo xtask bench`.

use std::fs;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use bench_harness::{
    BUFFER_BYTES, Client, Corpus, Job, Meter, PARTITION_FETCH_BYTES, Receiver, Record, Report,
    Sender, Tally,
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
        let config = ProducerConfig {
            acks: -1,
            enable_idempotence: true,
            compression: Compression::from_name(&job.compression)?,
            linger: job.linger(),
            // This bounds a whole request. The others may put up to 1 MiB of batches in one.
            batch_bytes: job.tuned("batch_bytes", 1_000_000)?,
            buffer_memory: BUFFER_BYTES,
            // Its default of 8 is cheaper flat out, and slower to start.
            connections: job.tuned("connections", if job.linger_ms > 0 { 8 } else { 1 })?,
            max_in_flight: 5,
            tls: tls(job)?,
            ..ProducerConfig::bootstrap([&job.brokers])
        };
        Ok(Writer { producer: Producer::new(config).await?, topic: job.topic.as_str().into() })
    }

    async fn receiver(job: &Job) -> Result<Reader> {
        let config = ConsumerConfig {
            isolation_level: IsolationLevel::ReadCommitted,
            enable_auto_commit: true,
            heartbeat_interval: job.heartbeat(),
            max_wait_ms: job.fetch_wait_ms.into(),
            max_bytes: BUFFER_BYTES as i32,
            max_partition_fetch_bytes: PARTITION_FETCH_BYTES as i32,
            tls: tls(job)?,
            ..ConsumerConfig::bootstrap([&job.brokers])
        };
        // Under the cooperative assignor a newcomer fails to join, or spins with no partitions.
        Ok(Reader(ConsumerGroup::join_sticky(config, &job.group, &job.topic).await?))
    }

    /// As in its own benchmark: `try_send`, and `flush` to learn of any failure.
    async fn produce(job: &Job, corpus: &'static Corpus, meter: Meter) -> Result<Report> {
        let writer = Self::sender(job).await?;
        for record in corpus.records(job.records) {
            while let Err(error) = writer.producer.try_send(writer.record(record)) {
                if !matches!(error, Error::QueueFull) {
                    bail!(error);
                }
                // Its own benchmark spins here, which would be charged to it as CPU.
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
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

struct Reader(ConsumerGroup);

impl Receiver for Reader {
    async fn receive(&mut self, mut each: impl FnMut(&[u8], &[u8]) + Send) -> Result<()> {
        for record in &self.0.poll().await? {
            each(record.key().unwrap_or_default(), record.value().unwrap_or_default());
        }
        Ok(())
    }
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
