//! Whether a mix of keyed, unkeyed and explicit records flows as fast as keyed ones alone.

use anyhow::{Result, ensure};
use bench_harness::{Corpus, Meter, Report, Tally};
use milena::Client;
use milena::producer::Record;

use crate::topic::with_topic;

const TARGET: f64 = 0.9;

/// The size of the run.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The bootstrap addresses.
    #[arg(long, env = "KAFKA_BROKERS")]
    brokers: String,
    /// Records of 100 bytes in each run.
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    records: u64,
    /// The topic's partitions.
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(i32).range(1..))]
    partitions: i32,
    /// Runs of each stream, taken in turns.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

#[derive(Clone, Copy)]
enum Stream {
    Keyed,
    Mixed,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> Result<()> {
    let client = Client::connect(&args.brokers).await?;
    let reports =
        with_topic(&client, args.partitions, async |topic| take_turns(&client, topic, &args).await)
            .await;

    println!("stream  records/s (slowest to fastest)       CPU ns/record  allocations/record");
    let [keyed, mixed] = reports?;
    let keyed = summarise("keyed", keyed);
    let ratio = summarise("mixed", mixed) / keyed;
    println!("mixed reaches {:.0}% of keyed", ratio * 100.0);
    ensure!(ratio >= TARGET, "the target is {:.0}%", TARGET * 100.0);
    Ok(())
}

async fn take_turns(client: &Client, topic: &str, args: &Args) -> Result<[Vec<Report>; 2]> {
    let corpus = Corpus::generate(100);
    // Once unmeasured, to warm the broker up.
    produce(client, topic, &corpus, Stream::Keyed, args).await?;
    let (mut keyed, mut mixed) = (Vec::new(), Vec::new());
    for _ in 0..args.runs {
        keyed.push(produce(client, topic, &corpus, Stream::Keyed, args).await?);
        mixed.push(produce(client, topic, &corpus, Stream::Mixed, args).await?);
    }
    Ok([keyed, mixed])
}

/// With default settings. Closing fails unless every record was acknowledged.
async fn produce(
    client: &Client,
    topic: &str,
    corpus: &Corpus,
    stream: Stream,
    args: &Args,
) -> Result<Report> {
    let producer = client.producer().build()?;
    producer.partition_count(topic).await?;
    let meter = Meter::start();
    for (number, (key, value)) in (0u64..).zip(corpus.records(args.records)) {
        let record = Record::to(topic).value(value);
        let record = match (stream, number % 3) {
            (Stream::Keyed, _) | (Stream::Mixed, 0) => record.key(key),
            (Stream::Mixed, 1) => record,
            (Stream::Mixed, _) => {
                record.key(key).partition((number / 3 % args.partitions as u64) as i32)
            }
        };
        producer.enqueue(record).await?;
    }
    producer.close().await?;
    meter.stop(Tally { records: args.records, ..Tally::default() })
}

/// Prints the medians, and gives that of the throughput.
fn summarise(name: &str, reports: Vec<Report>) -> f64 {
    let sorted = |figure: fn(&Report) -> f64| {
        let mut figures: Vec<f64> =
            reports.iter().map(|report| figure(report) / report.tally.records as f64).collect();
        figures.sort_by(f64::total_cmp);
        figures
    };
    let (middle, last) = (reports.len() / 2, reports.len() - 1);
    let seconds = sorted(|report| report.elapsed.as_secs_f64());
    let cpu = sorted(|report| report.cpu.as_nanos() as f64)[middle];
    let allocations = sorted(|report| report.allocations as f64)[middle];
    let [median, slowest, fastest] = [middle, last, 0].map(|index| seconds[index].recip());
    println!(
        "{name}  {median:>10.0} ({slowest:>9.0} to {fastest:>9.0})  {cpu:>14.0}  {allocations:>18.4}"
    );
    median
}
