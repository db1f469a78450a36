//! Confluent's `confluent-kafka` crate as a contender in `cargo xtask bench`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use bench_harness::{
    BUFFER_BYTES, Client, Corpus, Job, Meter, PARTITION_FETCH_BYTES, Queue, Receiver, Record,
    Report, Scenario, Sender, Tally, Transactional,
};
use bytes::Bytes;
use confluent_kafka::common::serialization::{ByteArraySerializer, BytesDeserializer};
use confluent_kafka::common::{Error, KafkaFuture};
use confluent_kafka::consumer::{Consumer, ConsumerConfig, KafkaConsumer};
use confluent_kafka::producer::{
    Callback, KafkaProducer, Producer, ProducerConfig, ProducerRecord, RecordMetadata,
};

struct Confluent;

impl Client for Confluent {
    type Sender = Writer;
    type Receiver = Reader;

    fn prefers_one_thread(scenario: Scenario) -> bool {
        !matches!(scenario, Scenario::Produce | Scenario::Consume)
    }

    async fn sender(job: &Job) -> Result<Writer> {
        Writer::new(job, &[])
    }

    async fn queue(job: &Job) -> Result<impl Queue> {
        Writer::new(job, &[])
    }

    async fn transactional(job: &Job) -> Result<impl Transactional> {
        let writer = Writer::new(job, &[("transactional.id", &job.group)])?;
        writer.producer.init_transactions().await?;
        Ok(writer)
    }

    async fn receiver(job: &Job) -> Result<Reader> {
        let config = ConsumerConfig::new(&properties(
            job,
            &[
                ("group.id", &job.group),
                // It has no other.
                ("group.protocol", "consumer"),
                ("auto.offset.reset", "earliest"),
            ],
            &[
                ("isolation.level", &"read_committed"),
                ("fetch.max.bytes", &BUFFER_BYTES),
                ("max.partition.fetch.bytes", &PARTITION_FETCH_BYTES),
                ("fetch.max.wait.ms", &job.fetch_wait_ms),
                ("max.poll.records", &5000),
            ],
        ))?;
        // This deserializer shares the response's buffer.
        let mut consumer =
            KafkaConsumer::new(config, BytesDeserializer::new(), BytesDeserializer::new())?;
        consumer.subscribe_with_topics(vec![job.topic.clone()]).await?;
        Ok(Reader { consumer, timeout: job.poll_timeout() })
    }

    async fn produce(job: &Job, corpus: &'static Corpus, mut meter: Meter) -> Result<Report> {
        // A static, so that boxing the callback allocates nothing.
        static ACKNOWLEDGED: AtomicU64 = AtomicU64::new(0);
        let count = |_: Option<&RecordMetadata>, error: Option<&Error>| {
            ACKNOWLEDGED.fetch_add(error.is_none().into(), Ordering::Relaxed);
        };
        let writer = Self::sender(job).await?;
        let mut records = corpus.records(job.records);
        if job.await_first
            && let Some(first) = records.next()
        {
            writer.enqueue(first, Some(Box::new(count))).await?;
            writer.producer.flush().await?;
            meter.first_record();
        }
        for record in records {
            writer.enqueue(record, Some(Box::new(count))).await?;
        }
        writer.producer.flush().await?;
        meter.stop(Tally::acknowledged(ACKNOWLEDGED.load(Ordering::Relaxed)))
    }
}

struct Writer {
    producer: KafkaProducer<Vec<u8>, Vec<u8>>,
    topic: String,
}

impl Writer {
    fn new(job: &Job, needed: &[(&str, &str)]) -> Result<Self> {
        let config = ProducerConfig::new(&properties(
            job,
            needed,
            &[
                ("acks", &"all"),
                ("enable.idempotence", &true),
                ("compression.type", &job.compression),
                ("batch.size", &job.batch_bytes),
                ("linger.ms", &job.linger_ms),
                ("buffer.memory", &BUFFER_BYTES),
            ],
        ))?;
        let producer =
            KafkaProducer::new(config, ByteArraySerializer::new(), ByteArraySerializer::new())?;
        Ok(Self { producer, topic: job.topic.clone() })
    }

    /// Through the `send` that borrows the key and the value.
    async fn enqueue(
        &self,
        (key, value): Record,
        callback: Option<Box<dyn Callback>>,
    ) -> Result<KafkaFuture<RecordMetadata>, Error> {
        let record = ProducerRecord::with_key(self.topic.clone(), Some(&key[..]), Some(value));
        self.producer.send(record, callback).await
    }
}

impl Sender for Writer {
    async fn send_all(&self, records: impl ExactSizeIterator<Item = Record> + Send) -> Result<()> {
        let mut futures = Vec::with_capacity(records.len());
        for record in records {
            futures.push(self.enqueue(record, None).await?);
        }
        for future in futures {
            future.get().await?;
        }
        Ok(())
    }
}

impl Queue for Writer {
    async fn push(&self, record: Record) -> Result<()> {
        Ok(self.enqueue(record, None).await.map(drop)?)
    }
}

impl Transactional for Writer {
    async fn commit_all(&self, records: impl Iterator<Item = Record>) -> Result<()> {
        self.producer.begin_transaction()?;
        for record in records {
            self.push(record).await?;
        }
        Ok(self.producer.commit_transaction().await?)
    }
}

struct Reader {
    consumer: KafkaConsumer<Bytes, Bytes>,
    timeout: Duration,
}

impl Receiver for Reader {
    async fn receive(&mut self, mut each: impl FnMut(&[u8], &[u8]) + Send) -> Result<()> {
        for record in &self.consumer.poll(self.timeout).await? {
            each(record.key().map_or(&[], |key| key), record.value().map_or(&[], |value| value));
        }
        Ok(())
    }
}

fn properties(
    job: &Job,
    needed: &[(&str, &str)],
    own: &[(&str, &dyn ToString)],
) -> HashMap<String, String> {
    let mut all = [&[("bootstrap.servers", job.brokers.as_str())], needed].concat();
    if !job.defaults {
        // The socket buffers are left to the kernel, since the defaults are small.
        all.extend([("send.buffer.bytes", "-1"), ("receive.buffer.bytes", "-1")]);
    }
    if let Some(ca) = &job.ca {
        all.push(("security.protocol", "SSL"));
        all.extend([("ssl.truststore.type", "PEM"), ("ssl.truststore.location", ca)]);
    }
    let all = all.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
    all.chain(job.over(own)).collect()
}

fn main() -> Result<()> {
    bench_harness::main::<Confluent>()
}
