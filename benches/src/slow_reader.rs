//! How much heap a consumer takes while it slowly reads 1,000 partitions of well-compressed data.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use milena::Client;
use milena::admin::NewTopic;
use milena::consumer::Position;
use milena::producer::Record;

use crate::heap::with_peak_heap;

const MIB: usize = 1 << 20;
const PARTITIONS: i32 = 1000;
const RECORDS_EACH: usize = 600;
const RECORD_BYTES: usize = 1000;
/// The rest of a record is padding, so the topic compresses about eleven to one.
const RANDOM_BYTES: usize = 80;
const BATCH_BYTES: usize = 256 << 10;
const BUDGETS: [usize; 2] = [4 * MIB, 32 * MIB];
/// What the consumer may take beyond its budget, as docs/consuming.md states it.
const ALLOWANCE: usize = 8 * MIB;

/// Prints a table, and fails if the heap passes the budget and the allowance.
#[tokio::main]
pub(crate) async fn run(brokers: &str) -> Result<()> {
    let admin = Client::connect(brokers).await?.admin();
    let topic = format!("slow-reader-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_millis());
    admin.create_topics([NewTopic::new(&topic).partitions(PARTITIONS)]).await.all()?;
    let outcome = fill_and_read(brokers, &topic).await;
    admin.delete_topics([topic]).await.all()?;
    outcome
}

async fn fill_and_read(brokers: &str, topic: &str) -> Result<()> {
    fill(&Client::connect(brokers).await?, topic).await?;
    println!("| budget, MiB | peak heap, MiB | fetched, MiB |\n|--:|--:|--:|");
    let mut within = true;
    for budget in BUDGETS {
        let (fetched, peak) = with_peak_heap(read(brokers, topic, budget)).await;
        let mib = |bytes: usize| bytes as f64 / MIB as f64;
        let fetched = mib(usize::try_from(fetched?)?);
        println!("| {} | {:.1} | {fetched:.0} |", mib(budget), mib(peak));
        ensure!(peak > 0, "the heap is not being counted");
        within &= peak <= budget + ALLOWANCE;
    }
    ensure!(within, "the heap passed the budget by more than {} MiB", ALLOWANCE / MIB);
    Ok(())
}

async fn fill(client: &Client, topic: &str) -> Result<()> {
    let producer = client.producer().set("compression.type", "lz4").set("linger.ms", "1000");
    let producer = producer.set("batch.size", &BATCH_BYTES.to_string()).build()?;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut value = [b' '; RECORD_BYTES];
    for partition in 0..PARTITIONS {
        for _ in 0..RECORDS_EACH {
            rng.fill(&mut value[..RANDOM_BYTES]);
            drop(producer.enqueue(Record::to(topic).partition(partition).value(&value[..])).await?);
        }
    }
    Ok(producer.close().await?)
}

/// Reads the whole topic with a client of its own, and returns the bytes that it fetched.
async fn read(brokers: &str, topic: &str, budget: usize) -> Result<u64> {
    let client = Client::connect(brokers).await?;
    let partitions = (0..PARTITIONS).map(|partition| (topic, partition));
    let consumer = (client.consumer().group(topic).auto_commit(false))
        .buffer_bytes(budget)
        .max_poll_records(200)
        .build()?;
    consumer.assign(partitions.map(|partition| (partition, Position::Beginning)))?;

    let mut counts = vec![0; PARTITIONS as usize];
    while counts.iter().any(|&count| count < RECORDS_EACH) {
        let batch = consumer.recv().await?;
        let count = &mut counts[batch.partition() as usize];
        ensure!(batch.first().map(|it| it.offset()) == Some(*count as i64), "a gap or a repeat");
        *count += batch.len();
        batch.done();
        std::thread::sleep(Duration::from_micros(500));
    }
    consumer.close().await?;
    Ok(client.metrics().brokers().iter().map(|broker| broker.bytes_received()).sum())
}
