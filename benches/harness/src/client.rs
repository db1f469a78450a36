//! What a Rust client supplies, and the scenarios that run flat out.

use std::sync::Arc;

use anyhow::{Result, bail};
use clap::Parser;
use tokio::runtime;
use tokio::task::JoinSet;

use crate::{
    Corpus, Job, Meter, Queue, Record, Report, Scenario, Tally, Transactional, allocator, latency,
    steady, transactions,
};

/// How many tasks share a producer.
const TASKS: u64 = 100;
/// How many records each of them sends before it waits for their acknowledgements.
const CHUNK: u64 = 250;

/// A Kafka client.
#[expect(async_fn_in_trait, reason = "these run only on the main task")]
pub trait Client {
    /// Its producer.
    type Sender: Sender;
    /// Its group consumer.
    type Receiver: Receiver;

    /// Whether it does best with all of tokio on one thread. Tasks that share a producer never are.
    fn prefers_one_thread(_: Scenario) -> bool {
        true
    }

    /// Makes a producer.
    async fn sender(job: &Job) -> Result<Self::Sender>;

    /// Makes a producer for [`Scenario::Steady`].
    async fn queue(job: &Job) -> Result<impl Queue>;

    /// Makes a producer whose transactional id is the name of the job's group.
    async fn transactional(job: &Job) -> Result<impl Transactional>;

    /// Makes a member of the job's group, subscribed to its topic.
    async fn receiver(job: &Job) -> Result<Self::Receiver>;

    /// [`Scenario::Produce`], which heeds [`Job::await_first`], and stops the meter at the last
    /// acknowledgement.
    async fn produce(job: &Job, corpus: &'static Corpus, meter: Meter) -> Result<Report>;

    /// [`Scenario::Consume`].
    async fn consume(job: &Job, meter: Meter) -> Result<Report> {
        Self::receiver(job).await?.read_all(job, meter).await
    }

    /// [`Scenario::Stream`].
    async fn stream(job: &Job, meter: Meter) -> Result<Report> {
        Self::receiver(job).await?.read_all(job, meter).await
    }

    /// [`Scenario::ShareGroup`], for a client that has a [`ShareReceiver`](crate::ShareReceiver).
    async fn share_group(_: &Job, _: Meter) -> Result<Report> {
        bail!("this client has no share consumer")
    }
}

/// A producer.
pub trait Sender: Send + Sync + 'static {
    /// Sends the records without waiting between them, then awaits each acknowledgement.
    fn send_all(
        &self,
        records: impl ExactSizeIterator<Item = Record> + Send,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// A consumer.
pub trait Receiver: Send + 'static {
    /// Waits once for records, and shows the key and the value of any that came.
    fn receive(
        &mut self,
        each: impl FnMut(&[u8], &[u8]) + Send,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Reads the job's records, and stops the meter at the last.
    fn read_all(&mut self, job: &Job, mut meter: Meter) -> impl Future<Output = Result<Report>> {
        async move {
            let tally = read(self, job, &mut meter).await?;
            meter.stop(tally)
        }
    }
}

/// Reads the job's records, and tells the meter of the first.
pub(crate) async fn read(
    receiver: &mut (impl Receiver + ?Sized),
    job: &Job,
    meter: &mut Meter,
) -> Result<Tally> {
    let mut tally = Tally::default();
    while tally.records < job.records {
        let each = |key: &[u8], value: &[u8]| {
            if tally.records == 0 {
                meter.first_record();
            }
            tally.add(key, value);
        };
        receiver.receive(each).await?;
    }
    Ok(tally)
}

/// Does the job that the command line describes, and prints what it cost.
pub fn main<C: Client>() -> Result<()> {
    /// Runs one job of the benchmark, and prints what it cost.
    #[derive(Parser)]
    struct Args {
        #[command(flatten)]
        job: Job,
    }
    run::<C>(&Args::parse().job)
}

/// Does a job, and prints what it cost.
pub fn run<C: Client>(job: &Job) -> Result<()> {
    allocator::set_counting(job.count_allocations);
    let corpus = Box::leak(Box::new(Corpus::load(&job.corpus)?));
    let one_thread = job.scenario != Scenario::Shared && C::prefers_one_thread(job.scenario);
    let mut runtime = if job.one_thread.unwrap_or(one_thread) {
        runtime::Builder::new_current_thread()
    } else {
        runtime::Builder::new_multi_thread()
    };
    let runtime = runtime.enable_all().build()?;
    let report = runtime.block_on(async {
        let meter = Meter::start();
        match job.scenario {
            Scenario::Produce => C::produce(job, corpus, meter).await,
            Scenario::Consume => C::consume(job, meter).await,
            Scenario::Shared => shared::<C>(job, corpus, meter).await,
            Scenario::Stream => C::stream(job, meter).await,
            Scenario::ShareGroup => C::share_group(job, meter).await,
            Scenario::Awaited => latency::awaited::<C>(job, corpus, meter).await,
            Scenario::EndToEnd | Scenario::Rebalance => {
                latency::paced::<C>(job, corpus, meter).await
            }
            Scenario::Steady => steady::run::<C>(job, corpus).await,
            Scenario::Transactions => transactions::run::<C>(job, corpus, meter).await,
            Scenario::Idle => latency::idle::<C>(job, corpus).await,
        }
    })?;
    println!("{report}");
    // Some clients take seconds to shut down, which is no part of any figure.
    std::process::exit(0)
}

async fn shared<C: Client>(job: &Job, corpus: &'static Corpus, meter: Meter) -> Result<Report> {
    let (sender, count) = (Arc::new(C::sender(job).await?), job.records);
    let tasks = JoinSet::from_iter((0..TASKS).map(|task| {
        let sender = Arc::clone(&sender);
        async move {
            let mut acknowledged = 0;
            for start in (task * CHUNK..count).step_by((TASKS * CHUNK) as usize) {
                let size = CHUNK.min(count - start);
                let numbers = (0..size as u32).map(|index| start + u64::from(index));
                sender.send_all(numbers.map(|number| corpus.record(number))).await?;
                acknowledged += size;
            }
            anyhow::Ok(acknowledged)
        }
    }));
    meter.stop(Tally::acknowledged(tasks.join_all().await.into_iter().sum::<Result<_>>()?))
}
