//! The scenario of one transaction after another.

use std::time::Instant;

use anyhow::Result;

use crate::{Client, Corpus, Job, Meter, Record, Report, Tally};

/// How many records a transaction holds.
pub const TRANSACTION_RECORDS: usize = 100;

/// A transactional producer.
#[expect(async_fn_in_trait, reason = "this runs only on the main task")]
pub trait Transactional {
    /// Begins a transaction, sends the records without waiting between them, and commits.
    async fn commit_all(&self, records: impl Iterator<Item = Record>) -> Result<()>;
}

pub(crate) async fn run<C: Client>(
    job: &Job,
    corpus: &'static Corpus,
    meter: Meter,
) -> Result<Report> {
    let (producer, mut latencies) = (C::transactional(job).await?, Vec::new());
    for start in (0..job.records).step_by(TRANSACTION_RECORDS) {
        let (numbers, begun) = ((start..job.records).take(TRANSACTION_RECORDS), Instant::now());
        producer.commit_all(numbers.map(|number| corpus.record(number))).await?;
        latencies.push(begun.elapsed());
    }
    Ok(Report { latencies, ..meter.stop(Tally::acknowledged(job.records))? })
}
