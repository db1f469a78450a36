//! How far a producer's resident memory rises while its buffer is full.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use bench_harness::{BUFFER_BYTES, Meter, Report, Tally};
use clap::ValueEnum;
use milena::producer::{Producer, Record};
use milena::{Client, Compression, ErrorKind};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::topic::with_topic;

const MIB: f64 = (1 << 20) as f64;
const ADDRESS_LIMIT: u64 = 1_500_000_000;
/// Five requests to one broker. Compressed copies are made when the buffer is already full.
const IN_FLIGHT_BYTES: f64 = 5e6;
const LARGE_RECORD_BYTES: usize = 140_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A cluster on which to make topics, which are deleted afterwards. It must be slower than the
    /// producer, or the buffer never fills.
    brokers: String,
    /// Run only these cases, comma-separated.
    #[arg(long = "case", value_delimiter = ',')]
    cases: Vec<Case>,
    /// The producer's `buffer.memory`.
    #[arg(long, default_value_t = BUFFER_BYTES)]
    budget: usize,
    /// Be the process that is measured, and write to this topic.
    #[arg(long, hide = true)]
    topic: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// Keyed records of 1 KB to 1,000 partitions.
    Keyed,
    /// The same to 8 partitions, which are known before the first record.
    Narrow,
    /// The first with LZ4, which shrinks them by only a fifth.
    Compressed,
    /// Records of 8 bytes to 100 partitions, each in a batch of its own.
    Unbatched,
    /// Bursts of 1 KB records to 5,000 partitions, before and after a large record to each.
    Burst,
}

impl Case {
    fn name(self) -> String {
        self.to_possible_value().map_or_else(String::new, |value| value.get_name().to_owned())
    }

    fn partitions(self) -> i32 {
        match self {
            Self::Keyed | Self::Compressed => 1000,
            Self::Narrow => 8,
            Self::Unbatched => 100,
            Self::Burst => 5000,
        }
    }
}

/// Prints a table, and fails if any case passes 1.25 times the budget and 1 KiB a partition.
pub(crate) fn run(args: Args) -> Result<()> {
    if let (Some(topic), [case]) = (&args.topic, &args.cases[..]) {
        let limit = Some(ADDRESS_LIMIT);
        setrlimit(Resource::As, Rlimit { current: limit, maximum: limit })?;
        println!("{}", runtime()?.block_on(produce(&args, *case, topic))?);
        return Ok(());
    }
    runtime()?.block_on(compare(&args))
}

/// The number of threads is fixed, because the allocator reserves addresses for each of them.
fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?)
}

async fn compare(args: &Args) -> Result<()> {
    let client = Client::connect(&args.brokers).await?;
    println!("| case | peak over idle, MiB | limit, MiB | seconds | CPU, ns per record |");
    println!("|---|--:|--:|--:|--:|");
    let mut failed = Vec::new();
    for &case in if args.cases.is_empty() { Case::value_variants() } else { &args.cases } {
        let measure = async |topic: &str| Ok(in_own_process(args, case, topic));
        let copies = if case == Case::Compressed { IN_FLIGHT_BYTES } else { 0.0 };
        let limit = args.budget as f64 * 1.25 + f64::from(case.partitions()) * 1024.0 + copies;
        let name = case.name();
        match with_topic(&client, case.partitions(), measure).await? {
            Ok(Report { peak_memory, elapsed, cpu, tally, .. }) => {
                let (peak, limit) = (peak_memory as f64 / MIB, limit / MIB);
                let (seconds, cpu) = (elapsed.as_secs_f64(), cpu.as_nanos() as u64 / tally.records);
                println!("| {name} | {peak:.1} | {limit:.1} | {seconds:.1} | {cpu} |");
                failed.extend((peak > limit).then_some(name));
            }
            Err(error) => {
                println!("| {name} | {error} | {:.1} | | |", limit / MIB);
                failed.push(name);
            }
        }
    }
    ensure!(failed.is_empty(), "not within the limit: {}", failed.join(", "));
    Ok(())
}

/// The kernel keeps only one peak for a process, so each case needs a new one.
fn in_own_process(args: &Args, case: Case, topic: &str) -> Result<Report> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["producer-memory", &args.brokers, "--case", &case.name(), "--topic", topic]);
    let output = command.args(["--budget", &args.budget.to_string()]).output()?;
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{}", output.status);
    Report::parse(str::from_utf8(&output.stdout)?.trim())
}

/// The report's memory is the peak less that of a producer which has written one record elsewhere.
async fn produce(args: &Args, case: Case, topic: &str) -> Result<Report> {
    let client = Client::connect(&args.brokers).await?;
    let written = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&written);
    let builder = client.producer().buffer_bytes(args.budget).on_success(move |batch| {
        counter.fetch_add(batch.count() as u64, Ordering::Relaxed);
    });
    let producer = match case {
        Case::Keyed | Case::Narrow | Case::Burst => builder,
        Case::Compressed => builder.compression(Compression::Lz4),
        Case::Unbatched => builder.batch_records(1),
    };
    let mut writer = Writer::new(producer.build()?, topic);
    let warm_up = async |other: &str| Ok(writer.producer.send(Record::to(other)).await?);
    with_topic(&client, 1, warm_up).await?;
    written.store(0, Ordering::Relaxed);
    if case == Case::Narrow {
        writer.producer.partition_count(topic).await?;
    }
    let idle = Meter::start().stop(Tally::acknowledged(0))?.peak_memory;

    let meter = Meter::start();
    // A task moves between threads, and so draws on more of the allocator's arenas than `main`.
    let writer = tokio::spawn(async move { writer.write(case).await.map(|()| writer) }).await??;
    let written = written.load(Ordering::Relaxed);
    ensure!(written == writer.sent, "{written} records of {} were written", writer.sent);
    ensure!(writer.found_buffer_full, "the buffer never filled: use a slower broker");
    let report = meter.stop(Tally::acknowledged(written))?;
    let peak_memory = report.peak_memory.checked_sub(idle).context("the peak fell")?;
    Ok(Report { peak_memory, ..report })
}

struct Writer {
    producer: Producer,
    topic: String,
    value: Vec<u8>,
    rng: fastrand::Rng,
    sent: u64,
    found_buffer_full: bool,
}

impl Writer {
    fn new(producer: Producer, topic: &str) -> Self {
        let (value, rng) = (vec![b' '; LARGE_RECORD_BYTES], fastrand::Rng::with_seed(1));
        Self { producer, topic: topic.to_owned(), value, rng, sent: 0, found_buffer_full: false }
    }

    async fn write(&mut self, case: Case) -> Result<()> {
        match case {
            Case::Keyed | Case::Narrow | Case::Compressed => self.keyed(300_000, 1000).await?,
            Case::Unbatched => self.keyed(600_000, 8).await?,
            Case::Burst => {
                self.keyed(100_000, 1000).await?;
                // Each partition now expects its next batch to be large too.
                for partition in 0..case.partitions() {
                    let record = Record::to(&self.topic).partition(partition).value(&self.value);
                    self.producer.enqueue(record).await?;
                    self.sent += 1;
                }
                self.producer.flush().await?;
                self.keyed(100_000, 1000).await?;
            }
        }
        Ok(self.producer.close().await?)
    }

    async fn keyed(&mut self, records: u64, size: usize) -> Result<()> {
        for _ in 0..records {
            self.rng.fill(&mut self.value[..size * 4 / 5]);
            let key = self.sent.to_be_bytes();
            let record = Record::to(&self.topic).key(&key[..]).value(&self.value[..size]);
            match self.producer.try_enqueue(record) {
                Ok(_) => tokio::task::coop::consume_budget().await,
                Err(full) if full.error().kind() == ErrorKind::BufferFull => {
                    self.found_buffer_full = true;
                    self.producer.enqueue(full.into_record()).await?;
                }
                Err(refused) => return Err(milena::Error::from(refused).into()),
            }
            self.sent += 1;
        }
        Ok(())
    }
}
