//! rust-rdkafka as a contender in `cargo xtask bench`. The drop-in runs this very source.

mod consume;
mod produce;

use anyhow::Result;
use bench_harness::{Client, Corpus, Job, Meter, Queue, Receiver, Report, Scenario, Transactional};
use rdkafka::ClientConfig;

use crate::consume::{Polled, Streamed};
use crate::produce::{Committer, Futures, Threaded};

struct Rdkafka;

impl Client for Rdkafka {
    type Sender = Futures;
    type Receiver = Streamed;

    fn prefers_one_thread(scenario: Scenario) -> bool {
        scenario != Scenario::Stream
    }

    async fn sender(job: &Job) -> Result<Futures> {
        Futures::new(job)
    }

    async fn queue(job: &Job) -> Result<impl Queue> {
        Threaded::new(job)
    }

    async fn transactional(job: &Job) -> Result<impl Transactional> {
        Committer::new(job)
    }

    async fn receiver(job: &Job) -> Result<Streamed> {
        consume::subscribe(job).map(Streamed)
    }

    async fn produce(job: &Job, corpus: &'static Corpus, meter: Meter) -> Result<Report> {
        produce::with_callbacks(job, corpus, meter)
    }

    async fn consume(job: &Job, meter: Meter) -> Result<Report> {
        let (consumer, timeout) = (consume::subscribe(job)?, job.poll_timeout());
        Polled { consumer, timeout }.read_all(job, meter).await
    }
}

fn main() -> Result<()> {
    bench_harness::main::<Rdkafka>()
}

fn config(job: &Job, tuning: &[(&str, &dyn ToString)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &job.brokers);
    if !job.defaults {
        config.set("socket.nagle.disable", "true");
    }
    if let Some(ca) = &job.ca {
        config.set("security.protocol", "ssl").set("ssl.ca.location", ca);
    }
    config.extend(job.over(tuning));
    config
}
