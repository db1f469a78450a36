//! Producing with `BaseProducer`, `FutureProducer` and `ThreadedProducer`.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use bench_harness::{
    BUFFER_BYTES, Corpus, Job, Meter, Queue, Record, Report, Sender, Tally, Transactional,
};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseProducer, BaseRecord, DefaultProducerContext, DeliveryResult, FutureProducer, FutureRecord,
    Producer, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientConfig, ClientContext};

const QUEUE_FULL: KafkaError = KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull);
/// Serving delivery reports often frees records while they are still in the cache.
const POLL_EVERY: usize = 1024;
/// It cost less CPU than the default of 100,000, and than no limit but the bytes.
const SHORT_QUEUE: usize = 20_000;
const DEFAULT_QUEUE: usize = 100_000;
const BRIEFLY: Duration = Duration::from_millis(1);
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn with_callbacks(job: &Job, corpus: &Corpus, mut meter: Meter) -> Result<Report> {
    let producer: BaseProducer<Outcomes> =
        config(job, SHORT_QUEUE).create_with_context(Outcomes::default())?;
    for (index, (key, value)) in corpus.records(job.records).enumerate() {
        let mut record = BaseRecord::to(&job.topic).key(&key).payload(value);
        while let Err((error, returned)) = producer.send(record) {
            if error != QUEUE_FULL {
                bail!(error);
            }
            record = returned;
            producer.poll(BRIEFLY);
        }
        if index % POLL_EVERY == 0 {
            producer.poll(Duration::ZERO);
            if index == 0 && job.await_first {
                wait_for(&producer, 1)?;
                meter.first_record();
            }
        }
    }
    meter.stop(Tally::acknowledged(wait_for(&producer, job.records)?))
}

/// Polls until so many records have been acknowledged in all, and returns their count. `flush` polls
/// in steps of 100 ms, which would count against the throughput.
fn wait_for(producer: &BaseProducer<Outcomes>, records: u64) -> Result<u64> {
    let outcomes = producer.context();
    while outcomes.acknowledged.load(Ordering::Relaxed) < records {
        if let Some(error) = outcomes.failure.get() {
            bail!(error.clone());
        }
        producer.poll(BRIEFLY);
    }
    Ok(outcomes.acknowledged.load(Ordering::Relaxed))
}

pub(crate) struct Committer {
    producer: BaseProducer<Outcomes>,
    topic: String,
}

impl Committer {
    pub(crate) fn new(job: &Job) -> Result<Self> {
        let mut config = config(job, DEFAULT_QUEUE);
        // The others cut the linger short when they commit. Here the records are awaited first.
        config
            .set("transactional.id", &job.group)
            .set("linger.ms", job.tuned("linger.ms", 1.0)?.to_string());
        let producer: BaseProducer<_> = config.create_with_context(Outcomes::default())?;
        producer.init_transactions(TRANSACTION_TIMEOUT)?;
        Ok(Self { producer, topic: job.topic.clone() })
    }
}

impl Transactional for Committer {
    async fn commit_all(&self, records: impl Iterator<Item = Record>) -> Result<()> {
        let mut sent = self.producer.context().acknowledged.load(Ordering::Relaxed);
        self.producer.begin_transaction()?;
        for (key, value) in records {
            let record = BaseRecord::to(&self.topic).key(&key).payload(value);
            self.producer.send(record).map_err(|(error, _)| error)?;
            sent += 1;
        }
        // A commit would `flush` them, and so take 100 ms.
        wait_for(&self.producer, sent)?;
        Ok(self.producer.commit_transaction(TRANSACTION_TIMEOUT)?)
    }
}

pub(crate) struct Threaded {
    producer: ThreadedProducer<DefaultProducerContext>,
    topic: String,
}

impl Threaded {
    pub(crate) fn new(job: &Job) -> Result<Self> {
        Ok(Self { producer: config(job, DEFAULT_QUEUE).create()?, topic: job.topic.clone() })
    }
}

impl Queue for Threaded {
    async fn push(&self, (key, value): Record) -> Result<()> {
        let record = BaseRecord::to(&self.topic).key(&key).payload(value);
        Ok(self.producer.send(record).map_err(|(error, _)| error)?)
    }
}

pub(crate) struct Futures {
    producer: FutureProducer,
    topic: String,
}

impl Futures {
    pub(crate) fn new(job: &Job) -> Result<Self> {
        Ok(Self { producer: config(job, DEFAULT_QUEUE).create()?, topic: job.topic.clone() })
    }
}

impl Sender for Futures {
    async fn send_all(&self, records: impl ExactSizeIterator<Item = Record> + Send) -> Result<()> {
        let mut deliveries = Vec::with_capacity(records.len());
        for (key, value) in records {
            let record = FutureRecord::to(&self.topic).key(&key).payload(value);
            deliveries.push(self.producer.send_result(record).map_err(|(error, _)| error)?);
        }
        for delivery in deliveries {
            delivery.await?.map_err(|(error, _)| error)?;
        }
        Ok(())
    }
}

fn config(job: &Job, queued_records: usize) -> ClientConfig {
    crate::config(
        job,
        &[
            ("enable.idempotence", &true),
            ("acks", &"all"),
            ("partitioner", &"murmur2_random"),
            ("linger.ms", &job.linger_ms),
            ("batch.size", &job.batch_bytes),
            ("compression.type", &job.compression),
            ("queue.buffering.max.messages", &queued_records),
            ("queue.buffering.max.kbytes", &(BUFFER_BYTES / 1024)),
        ],
    )
}

#[derive(Default)]
struct Outcomes {
    acknowledged: AtomicU64,
    failure: OnceLock<KafkaError>,
}

impl ClientContext for Outcomes {}

impl ProducerContext for Outcomes {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        match outcome {
            Ok(_) => drop(self.acknowledged.fetch_add(1, Ordering::Relaxed)),
            Err((error, _)) => drop(self.failure.set(error.clone())),
        }
    }
}
