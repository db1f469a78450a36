//! milena as a contender in `cargo xtask bench`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use bench_harness::{
    BUFFER_BYTES, Call, Corpus, Job, Meter, PARTITION_FETCH_BYTES, Queue, Receiver, Report,
    Scenario, Sender, ShareReceiver, Tally, Transactional,
};
use futures_util::StreamExt;
use milena::Client;
use milena::consumer::{Consumer, RecordStream};
use milena::producer::{Producer, ProducerBuilder, Record};

/// The most records that a consumer hands over at once.
pub(crate) const BATCH_RECORDS: usize = 5000;
/// How many records a call that takes many is given.
const CHUNK_RECORDS: usize = 1000;

pub(crate) struct Milena;

impl bench_harness::Client for Milena {
    type Sender = Futures;
    type Receiver = Batches;

    fn prefers_one_thread(scenario: Scenario) -> bool {
        scenario != Scenario::Stream
    }

    async fn sender(job: &Job) -> Result<Futures> {
        Ok(Futures { producer: producer(job)?.build()?, topic: job.topic.clone() })
    }

    async fn queue(job: &Job) -> Result<impl Queue> {
        Self::sender(job).await
    }

    async fn transactional(job: &Job) -> Result<impl Transactional> {
        let producer = producer(job)?.transactional_id(&job.group).build()?;
        producer.init_transactions().await?;
        Ok(Futures { producer, topic: job.topic.clone() })
    }

    async fn receiver(job: &Job) -> Result<Batches> {
        consumer(job).map(Batches)
    }

    async fn produce(job: &Job, corpus: &'static Corpus, mut meter: Meter) -> Result<Report> {
        let acknowledged = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&acknowledged);
        let producer = producer(job)?
            .on_success(move |written| {
                counter.fetch_add(written.count() as u64, Ordering::Relaxed);
            })
            .build()?;
        let mut records = corpus.records(job.records);
        if job.await_first
            && let Some((key, value)) = records.next()
        {
            producer.enqueue(Record::to(&job.topic).key(key).value(value)).await?;
            producer.flush().await?;
            meter.first_record();
        }
        if job.call == Some(Call::EnqueueAll) {
            for _ in (0..job.records).step_by(CHUNK_RECORDS) {
                let chunk = records.by_ref().take(CHUNK_RECORDS);
                let chunk = chunk.map(|(key, value)| Record::to(&job.topic).key(key).value(value));
                producer.enqueue_all(chunk).await?;
            }
        } else {
            for (key, value) in records {
                producer.enqueue(Record::to(&job.topic).key(key).value(value)).await?;
            }
        }
        producer.close().await?;
        meter.stop(Tally::acknowledged(acknowledged.load(Ordering::Relaxed)))
    }

    async fn consume(job: &Job, meter: Meter) -> Result<Report> {
        match job.call {
            Some(call) => crate::handled::consume(job, call, meter).await,
            None => Self::receiver(job).await?.read_all(job, meter).await,
        }
    }

    async fn stream(job: &Job, meter: Meter) -> Result<Report> {
        let consumer = consumer(job)?;
        Records(consumer.records()).read_all(job, meter).await
    }

    async fn share_group(job: &Job, meter: Meter) -> Result<Report> {
        crate::share::Member::join(job)?.accept_all(job, meter).await
    }
}

pub(crate) struct Futures {
    producer: Producer,
    topic: String,
}

impl Sender for Futures {
    async fn send_all(
        &self,
        records: impl ExactSizeIterator<Item = bench_harness::Record> + Send,
    ) -> Result<()> {
        let mut deliveries = Vec::with_capacity(records.len());
        for (key, value) in records {
            let record = Record::to(&self.topic).key(key).value(value);
            deliveries.push(self.producer.enqueue(record).await?);
        }
        for delivery in deliveries {
            delivery.await?;
        }
        Ok(())
    }
}

impl Queue for Futures {
    async fn push(&self, (key, value): bench_harness::Record) -> Result<()> {
        self.producer.enqueue(Record::to(&self.topic).key(key).value(value)).await?;
        Ok(())
    }
}

impl Transactional for Futures {
    async fn commit_all(&self, records: impl Iterator<Item = bench_harness::Record>) -> Result<()> {
        let transaction = self.producer.begin().await?;
        for record in records {
            self.push(record).await?;
        }
        Ok(transaction.commit().await?)
    }
}

pub(crate) struct Batches(Consumer);

impl Receiver for Batches {
    async fn receive(&mut self, mut each: impl FnMut(&[u8], &[u8]) + Send) -> Result<()> {
        let batch = self.0.recv().await?;
        for record in &batch {
            each(record.key().unwrap_or_default(), record.value().unwrap_or_default());
        }
        batch.done();
        Ok(())
    }
}

struct Records(RecordStream);

impl Receiver for Records {
    async fn receive(&mut self, mut each: impl FnMut(&[u8], &[u8]) + Send) -> Result<()> {
        let record = self.0.next().await.context("the stream ended")??;
        each(record.key().unwrap_or_default(), record.value().unwrap_or_default());
        record.done();
        Ok(())
    }
}

pub(crate) fn client(job: &Job, properties: &[(&str, &dyn ToString)]) -> Result<Client> {
    let mut client = Client::builder().brokers(&job.brokers);
    if let Some(ca) = &job.ca {
        client = client.set("security.protocol", "SSL").set("ssl.ca.location", ca);
    }
    Ok(client.set_all(job.over(properties)).build()?)
}

fn producer(job: &Job) -> Result<ProducerBuilder> {
    let properties: &[(_, &dyn ToString)] = &[
        ("compression.type", &job.compression),
        ("batch.size", &job.batch_bytes),
        ("linger.ms", &job.linger_ms),
        ("buffer.memory", &BUFFER_BYTES),
    ];
    Ok(client(job, properties)?.producer())
}

fn consumer(job: &Job) -> Result<Consumer> {
    Ok(consuming_client(job)?.consumer().group(&job.group).topics([&job.topic]).build()?)
}

pub(crate) fn consuming_client(job: &Job) -> Result<Client> {
    let properties: &[(_, &dyn ToString)] = &[
        ("partition.assignment.strategy", &"cooperative-sticky"),
        ("heartbeat.interval.ms", &job.heartbeat_ms),
        ("max.partition.fetch.bytes", &PARTITION_FETCH_BYTES),
        ("fetch.max.bytes", &BUFFER_BYTES),
        ("fetch.max.wait.ms", &job.fetch_wait_ms),
        ("queued.max.messages.kbytes", &(BUFFER_BYTES >> 10)),
        ("max.poll.records", &BATCH_RECORDS),
    ];
    client(job, properties)
}
