//! The scenario of a steady rate. Its own work for a record is a reading of the clock and the
//! checksum, so that tens of thousands a second still measure the client.

use std::time::Instant;

use anyhow::{Context, Result};
use tokio::time::interval;

use crate::latency::PACE;
use crate::{Client, Corpus, Job, Meter, Receiver, Record, Report, Tally};

/// A producer whose acknowledgements nobody awaits.
#[expect(async_fn_in_trait, reason = "this runs only on the main task")]
pub trait Queue {
    /// Hands a record over. One that fails later never arrives, and the job runs out of time.
    async fn push(&self, record: Record) -> Result<()>;
}

pub(crate) async fn run<C: Client>(job: &Job, corpus: &'static Corpus) -> Result<Report> {
    let (queue, mut receiver) = (C::queue(job).await?, C::receiver(job).await?);
    let (count, burst) = (job.records, job.burst.get());
    let mut arrivals = Arrivals { times: vec![None; count as usize], tally: Tally::default() };
    let mut bursts = Vec::with_capacity(count as usize / burst + 1);
    // Once the first record has gone round, both ends are known to be ready.
    queue.push(corpus.record(0)).await?;
    arrivals.wait_for(1, &mut receiver).await?;

    let meter = Meter::start();
    let reading = tokio::spawn(async move {
        arrivals.wait_for(count, &mut receiver).await?;
        // The consumer must not close while the meter runs.
        anyhow::Ok((arrivals, receiver))
    });
    let mut ticks = interval(PACE);
    for start in (1..count).step_by(burst) {
        ticks.tick().await;
        bursts.push(Instant::now());
        for number in (start..count).take(burst) {
            queue.push(corpus.record(number)).await?;
        }
    }
    let (arrivals, _receiver) = reading.await??;
    let report = meter.stop(arrivals.tally)?;

    let times = arrivals.times[1..].iter().enumerate();
    let latencies = times.map(|(index, &arrived)| Some(arrived? - bursts[index / burst]));
    let latencies = latencies.collect::<Option<_>>().context("a record never came")?;
    Ok(Report { latencies, ..report })
}

struct Arrivals {
    /// By the record's number.
    times: Vec<Option<Instant>>,
    tally: Tally,
}

impl Arrivals {
    async fn wait_for(&mut self, records: u64, receiver: &mut impl Receiver) -> Result<()> {
        while self.tally.records < records {
            receiver.receive(|key, value| self.add(key, value)).await?;
        }
        Ok(())
    }

    /// A stray record has no place for its time, and spoils the checksum.
    fn add(&mut self, key: &[u8], value: &[u8]) {
        let number = key.try_into().map_or(u64::MAX, u64::from_be_bytes);
        if let Some(time) = self.times.get_mut(number as usize) {
            *time = Some(Instant::now());
        }
        self.tally.add(key, value);
    }
}
