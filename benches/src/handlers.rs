//! What the handler consumers add to the handler's own time, on one filled partition.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bench_harness::Corpus;
use futures_util::future::try_join_all;
use milena::Client;
use milena::producer::Record;
use milena::worker::{Builder, Plain};

use crate::topic::{median, unique_name, with_topic};

const SIZES: [usize; 6] = [1, 10, 100, 500, 1000, 5000];
const HANDLER_TIME: Duration = Duration::from_millis(10);
const FEW_RECORDS: usize = 10_000;
const MANY_RECORDS: usize = 2_000_000;
const RUNS: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The bootstrap addresses.
    #[arg(long, env = "KAFKA_BROKERS")]
    brokers: String,
    /// The `pause-resume` program of the rdkafka peer.
    #[arg(long, default_value = "target/peers/release/pause-resume")]
    peer: PathBuf,
}

#[tokio::main]
pub(crate) async fn run(args: Args) -> Result<()> {
    let client = Client::connect(&args.brokers).await?;
    with_topic(&client, 1, async |topic| {
        fill(&client, topic).await?;
        empty_handler(&client, topic, &args).await?;
        slow_handler(&client, topic).await
    })
    .await
}

async fn fill(client: &Client, topic: &str) -> Result<()> {
    // The Java client's batch size. Larger ones would cost the peer more, which fetches them again.
    let producer = client.producer().batch_bytes(16 << 10).build()?;
    for (key, value) in Corpus::generate(100).records(MANY_RECORDS as u64) {
        producer.enqueue(Record::to(topic).key(key).value(value)).await?;
    }
    Ok(producer.close().await?)
}

async fn empty_handler(client: &Client, topic: &str, args: &Args) -> Result<()> {
    println!("An empty handler, in records a second, the median of {RUNS}:\n");
    println!(
        "| batch size | batch | throttled | throttled / batch | rdkafka, pausing | throttled / rdkafka |"
    );
    println!("|--:|--:|--:|--:|--:|--:|");
    for size in SIZES {
        let records = MANY_RECORDS.min(size * 200_000);
        let mut rates = [const { Vec::new() }; 3];
        for _ in 0..RUNS {
            let batch = client.batch_consumer(unique_name()).batch_records(size);
            rates[0].push(time(batch, topic, records, Duration::ZERO).await?.rate());
            let throttled = client.throttled_consumer(unique_name()).batch_records(size);
            rates[1].push(time(throttled, topic, records, Duration::ZERO).await?.rate());
            rates[2].push(peer_rate(args, topic, size)?);
        }
        let [batch, throttled, peer] = rates.map(median);
        let (share, times) = (100.0 * throttled / batch, throttled / peer);
        println!(
            "| {size} | {batch:.0} | {throttled:.0} | {share:.0}% | {peer:.0} | {times:.0}x |"
        );
    }
    Ok(())
}

fn peer_rate(args: &Args, topic: &str, size: usize) -> Result<f64> {
    let mut peer = Command::new(&args.peer);
    let output = peer.args([&args.brokers, topic, &unique_name(), &size.to_string()]).output();
    let output = output.with_context(|| format!("cannot run {}", args.peer.display()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(str::from_utf8(&output.stdout)?.trim().parse()?)
}

async fn slow_handler(client: &Client, topic: &str) -> Result<()> {
    let batch = |size| time_slow(client.batch_consumer(unique_name()).batch_records(size), topic);
    let throttled =
        |size| time_slow(client.throttled_consumer(unique_name()).batch_records(size), topic);
    let keyed =
        |lanes| time_slow(client.key_ordered_consumer(unique_name()).concurrency(lanes), topic);

    // The long runs sleep nearly all the time, so they share their two minutes.
    let (long, short) = SIZES.split_at(2);
    let pairs =
        try_join_all(long.iter().map(async |&size| tokio::try_join!(batch(size), throttled(size))));
    let (mut pairs, one_lane) = tokio::try_join!(pairs, keyed(1))?;
    for &size in short {
        pairs.push((batch(size).await?, throttled(size).await?));
    }
    let many_lanes = keyed(64).await?;

    println!("\n{FEW_RECORDS} records and a handler of {HANDLER_TIME:?}, one run each:\n");
    println!("| batch size | in the handler | batch adds | throttled adds |\n|--:|--:|--:|--:|");
    for (size, (batch, throttled)) in SIZES.iter().zip(pairs) {
        println!("| {size} | {:.2?} | {} | {} |", batch.inside, batch.added(), throttled.added());
    }
    let (one, many) = (one_lane.total, many_lanes.total);
    println!(
        "\nKey-ordered: {one:.2?} with 1 lane, {many:.2?} with 64, {:.1} times as fast",
        one.div_duration_f64(many)
    );
    Ok(())
}

/// From the start of the first call to the end of the last.
#[derive(Clone, Copy, Default)]
struct Timing {
    first_call: Option<Instant>,
    total: Duration,
    inside: Duration,
    begun: usize,
    records: usize,
}

impl Timing {
    fn rate(&self) -> f64 {
        self.records as f64 / self.total.as_secs_f64()
    }

    fn added(&self) -> String {
        let added = self.total.saturating_sub(self.inside);
        format!("{added:.2?} ({:.2}%)", 100.0 * added.div_duration_f64(self.inside))
    }
}

async fn time_slow<M: Plain>(consumer: Builder<M>, topic: &str) -> Result<Timing> {
    time(consumer, topic, FEW_RECORDS, HANDLER_TIME).await
}

async fn time<M: Plain>(
    consumer: Builder<M>,
    topic: &str,
    records: usize,
    work: Duration,
) -> Result<Timing> {
    let timing = Arc::new(Mutex::new(Timing::default()));
    let shared = timing.clone();
    let handler = move |batch: milena::worker::Batch| {
        let shared = shared.clone();
        async move {
            let start = Instant::now();
            let first_call = {
                let mut timing = shared.lock().unwrap();
                timing.begun += batch.len();
                if timing.begun >= records {
                    batch.context().stop();
                }
                *timing.first_call.get_or_insert(start)
            };
            if !work.is_zero() {
                tokio::time::sleep(work).await;
            }
            let (end, mut timing) = (Instant::now(), shared.lock().unwrap());
            timing.inside += end - start;
            timing.total = end - first_call;
            timing.records += batch.len();
            Ok(())
        }
    };
    let handled = consumer.topics([topic]).run(handler).await?.handled();
    ensure!(handled >= records as u64, "only {handled} of {records} records were handled");
    Ok(*timing.lock().unwrap())
}
