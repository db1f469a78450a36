//! How long each way of reading takes to drain a backlog, beside `recv()`, as topics get wider.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use milena::Client;
use milena::admin::OffsetAt;
use milena::consumer::RecordRef;
use milena::producer::Record;
use milena::worker::{Batch, Builder};
use rdkafka::consumer::{Consumer as _, StreamConsumer};
use rdkafka::{ClientConfig, Message};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::heap::with_peak_heap;
use crate::topic::{median, unique_name, with_topic};

/// The most that a reader may take, in multiples of `recv()`'s time.
const TARGET: f64 = 1.5;
const GIVE_UP: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A cluster on which to make topics, which are deleted afterwards.
    brokers: String,
    /// The widths to measure.
    #[arg(long, value_delimiter = ',', default_value = "8,100,1000")]
    partitions: Vec<i32>,
    /// The size of the backlog. Every record has a key of its own.
    #[arg(long, default_value_t = 1_500_000)]
    records: u64,
    /// The size of each value.
    #[arg(long, default_value_t = 1000)]
    bytes: usize,
    /// The batch size of the exactly-once consumer. At its default of 500, the time is that of the
    /// transactions, however the records are fetched.
    #[arg(long, default_value_t = 50_000)]
    transaction_records: usize,
    /// The readers to compare with `recv()`.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "batch,throttled,key-ordered,exactly-once,split-queues"
    )]
    readers: Vec<Reader>,
    /// How many times each reader drains the topic. The median counts.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Reader {
    Recv,
    Batch,
    Throttled,
    KeyOrdered,
    /// Those two with a handler of single records.
    ThrottledEach,
    KeyOrderedEach,
    ExactlyOnce,
    /// The drop-in, with a task for each partition's queue.
    SplitQueues,
}

/// Prints a table, and fails if a reader misses the target.
#[tokio::main]
pub(crate) async fn run(args: Args) -> Result<()> {
    bench_harness::set_counting(false);
    let client = Client::connect(&args.brokers).await?;
    let readers: Vec<Reader> = [Reader::Recv].into_iter().chain(args.readers.clone()).collect();
    println!(
        "| partitions | reader | seconds | times recv | fetched / written | peak heap, MiB |\n|--:|---|--:|--:|--:|--:|"
    );
    let mut missed = Vec::new();
    for &partitions in &args.partitions {
        let runs = with_topic(&client, partitions, async |topic| {
            let sizes = fill(&client, topic, partitions, &args).await?;
            let backlog = Backlog { args: &args, topic, sizes };
            // Counting the heap slows a reader down, so it has a run of its own. These also warm the
            // broker up.
            let mut heaps = Vec::new();
            for &reader in &readers {
                let (run, heap) = with_peak_heap(backlog.drain(reader)).await;
                heaps.push(run.map(|_| heap >> 20)?);
            }
            let mut runs = vec![Vec::new(); readers.len()];
            for _ in 0..args.runs {
                for (&reader, runs) in readers.iter().zip(&mut runs) {
                    runs.push(backlog.drain(reader).await?);
                }
            }
            Ok((runs, heaps))
        });
        let (runs, heaps) = runs.await?;
        let seconds = |runs: &[Run]| median(runs.iter().map(|it| it.time.as_secs_f64()).collect());
        for ((reader, own), heap) in readers.iter().zip(&runs).zip(heaps) {
            let times = seconds(own) / seconds(&runs[0]);
            let fetched = own.iter().filter_map(|run| run.fetched_bytes).max();
            let written = (args.records * args.bytes as u64) as f64;
            let fetched = fetched.map_or(String::new(), |it| format!("{:.2}", it as f64 / written));
            println!(
                "| {partitions} | {reader:?} | {:.2} | {times:.2} | {fetched} | {heap} |",
                seconds(own)
            );
            missed.extend((times > TARGET).then(|| format!("{reader:?} at {partitions}")));
        }
    }
    ensure!(missed.is_empty(), "over {TARGET} times recv's time: {}", missed.join(", "));
    Ok(())
}

/// Returns the number of records in each partition.
async fn fill(client: &Client, topic: &str, partitions: i32, args: &Args) -> Result<Vec<u64>> {
    let (producer, mut value) = (client.producer().build()?, vec![0; args.bytes]);
    let mut rng = fastrand::Rng::with_seed(1);
    for number in 0..args.records {
        rng.fill(&mut value);
        producer.enqueue(Record::to(topic).key(number.to_string()).value(&value[..])).await?;
    }
    producer.close().await?;
    let ends = (0..partitions).map(|partition| ((topic, partition), OffsetAt::End));
    let mut sizes = vec![0; partitions as usize];
    for (name, end) in client.admin().list_offsets(ends).await {
        sizes[name.partition() as usize] = end?.offset().try_into()?;
    }
    Ok(sizes)
}

#[derive(Clone)]
struct Run {
    /// From making the client until the last record is in the application's hands.
    time: Duration,
    fetched_bytes: Option<u64>,
}

/// Counts the records that have arrived, and notes when the last does.
#[derive(Clone)]
struct Progress {
    records_left: Arc<[Counter]>,
    partitions_left: Arc<AtomicU64>,
    finished_at: watch::Sender<Option<Instant>>,
}

/// One for each partition, on a cache line of its own. Two processors that shared a counter would
/// slow the readers that count single records.
#[repr(align(128))]
struct Counter(AtomicU64);

impl Progress {
    fn new(sizes: &[u64]) -> Self {
        let filled = sizes.iter().filter(|&&size| size > 0).count() as u64;
        Self {
            records_left: sizes.iter().map(|&size| Counter(size.into())).collect(),
            partitions_left: Arc::new(filled.into()),
            finished_at: watch::Sender::new(None),
        }
    }

    fn count(&self, partition: i32, records: u64) {
        if self.records_left[partition as usize].0.fetch_sub(records, Relaxed) == records
            && self.partitions_left.fetch_sub(1, Relaxed) == 1
        {
            self.finished_at.send_replace(Some(Instant::now()));
        }
    }

    fn count_all<'a>(&self, records: impl Iterator<Item = RecordRef<'a>>) {
        let mut run = None;
        for record in records.filter(|record| record.value().is_some()) {
            if let Some((partition, count)) = run.take_if(|(it, _)| *it != record.partition()) {
                self.count(partition, count);
            }
            run.get_or_insert((record.partition(), 0)).1 += 1;
        }
        run.into_iter().for_each(|(partition, count)| self.count(partition, count));
    }

    fn finished(&self) -> impl Future<Output = ()> + use<> {
        let mut finished_at = self.finished_at.subscribe();
        async move { drop(finished_at.wait_for(Option::is_some).await) }
    }
}

struct Backlog<'a> {
    args: &'a Args,
    topic: &'a str,
    /// The number of records in each partition.
    sizes: Vec<u64>,
}

impl Backlog<'_> {
    /// Reads the topic with a new client, in a new group, and with the default settings.
    async fn drain(&self, reader: Reader) -> Result<Run> {
        let progress = Progress::new(&self.sizes);
        let started = Instant::now();
        let reading = tokio::time::timeout(GIVE_UP, self.read(reader, &progress)).await;
        let fetched_bytes = reading.unwrap_or(Ok(None))?;
        let finished_at = *progress.finished_at.borrow();
        Ok(Run { time: finished_at.map_or(GIVE_UP, |at| at - started), fetched_bytes })
    }

    /// Returns the bytes that were fetched, where the client tells.
    async fn read(&self, reader: Reader, progress: &Progress) -> Result<Option<u64>> {
        let client = Client::builder().brokers(&self.args.brokers).build()?;
        let (group, counter) = (unique_name(), progress.clone());
        let handler = move |batch: Batch| {
            counter.count_all(batch.iter());
            std::future::ready(Ok(()))
        };
        let counter = Arc::new(progress.clone());
        let each = move |record: milena::worker::Record| {
            counter.count(record.partition(), record.value().is_some().into());
            std::future::ready(Ok(()))
        };
        match reader {
            Reader::Recv => self.recv(&client, progress).await?,
            Reader::Batch => {
                self.until_drained(client.batch_consumer(group), progress).run(handler).await?;
            }
            Reader::Throttled => {
                self.until_drained(client.throttled_consumer(group), progress).run(handler).await?;
            }
            Reader::KeyOrdered => {
                self.until_drained(client.key_ordered_consumer(group), progress)
                    .run(handler)
                    .await?;
            }
            Reader::ThrottledEach => {
                self.until_drained(client.throttled_consumer(group), progress)
                    .run_each(each)
                    .await?;
            }
            Reader::KeyOrderedEach => {
                self.until_drained(client.key_ordered_consumer(group), progress)
                    .run_each(each)
                    .await?;
            }
            Reader::ExactlyOnce => {
                let consumer = client.exactly_once_consumer(group, unique_name());
                let consumer =
                    consumer.batch_records(self.args.transaction_records).batch_bytes(usize::MAX);
                self.until_drained(consumer, progress).run(move |batch, _| handler(batch)).await?;
            }
            Reader::SplitQueues => return self.split_queues(progress).await.map(|()| None),
        }
        Ok(Some(client.metrics().brokers().iter().map(|broker| broker.bytes_received()).sum()))
    }

    fn until_drained<M>(&self, consumer: Builder<M>, progress: &Progress) -> Builder<M> {
        consumer.topics([self.topic]).shutdown_on(progress.finished())
    }

    async fn recv(&self, client: &Client, progress: &Progress) -> Result<()> {
        let consumer = client.consumer().group(unique_name()).topics([self.topic]).build()?;
        while progress.finished_at.borrow().is_none() {
            let batch = consumer.recv().await?;
            progress.count_all(batch.iter());
            batch.done();
        }
        Ok(consumer.close().await?)
    }

    async fn split_queues(&self, progress: &Progress) -> Result<()> {
        let consumer: Arc<StreamConsumer> = Arc::new(
            ClientConfig::new()
                .set("bootstrap.servers", &self.args.brokers)
                .set("group.id", unique_name())
                .set("auto.offset.reset", "earliest")
                .create()?,
        );
        let mut tasks: JoinSet<Result<()>> = JoinSet::new();
        for partition in 0..self.sizes.len() as i32 {
            let queue =
                consumer.split_partition_queue(self.topic, partition).context("no queue")?;
            let progress = progress.clone();
            tasks.spawn(async move {
                loop {
                    progress.count(partition, u64::from(queue.recv().await?.payload().is_some()));
                }
            });
        }
        consumer.subscribe(&[self.topic])?;
        // Reading the main queue is what serves the rebalance.
        let outcome = tokio::select! {
            () = progress.finished() => Ok(()),
            Some(ended) = tasks.join_next() => ended?,
            stray = consumer.recv() => Err(anyhow::anyhow!("the main queue gave {:?}", stray.map(drop))),
        };
        tasks.shutdown().await;
        tokio::task::spawn_blocking(move || drop(consumer)).await?;
        outcome
    }
}
