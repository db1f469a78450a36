//! Producing with `BaseProducer` and with `FutureProducer`.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use bench_harness::{BUFFER_BYTES, Corpus, Job, Meter, Record, Report, Sender, Tally};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, FutureProducer, FutureRecord, ProducerContext,
};
use rdkafka::{ClientConfig, ClientContext};

const QUEUE_FULL: KafkaError = KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull);
/// Serving delivery reports often frees records while they are still in the cache.
const POLL_EVERY: usize = 1024;
/// It cost less CPU than the default of 100,000, and than no limit but the bytes.
const SHORT_QUEUE: usize = 20_000;
const DEFAULT_QUEUE: usize = 100_000;
const BRIEFLY: Duration = Duration::from_millis(1);

pub(crate) fn with_callbacks(job: &Job, corpus: &Corpus, meter: Meter) -> Result<Report> {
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
        }
    }

    // `flush` polls in steps of 100 ms, which would count against the throughput.
    let outcomes = rdkafka::producer::Producer::context(&producer);
    while outcomes.acknowledged.load(Ordering::Relaxed) < job.records {
        if let Some(error) = outcomes.failure.get() {
            bail!(error.clone());
        }
        producer.poll(BRIEFLY);
    }
    meter.stop(Tally::acknowledged(outcomes.acknowledged.load(Ordering::Relaxed)))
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
