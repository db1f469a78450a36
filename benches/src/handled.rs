//! milena's handler consumers, for `cargo xtask bench`.

use std::cell::Cell;
use std::future::{Ready, ready};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bench_harness::{Call, Job, Meter, Report, Tally};
use milena::worker::{Batch, Builder, HandlerResult, Plain, Record};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Notify;

use crate::job::{BATCH_RECORDS, consuming_client};

thread_local! {
    /// A lock for each record would charge the handlers for work that `recv()` is spared.
    static TALLY: Cell<Tally> = const { Cell::new(Tally { records: 0, checksum: 0 }) };
}
static FIRST_CAME: Notify = Notify::const_new();
static LAST_CAME: Notify = Notify::const_new();

/// Reads the job's records in batches like those of `recv()`: as large, and never waited for.
pub(crate) async fn consume(job: &Job, call: Call, meter: Meter) -> Result<Report> {
    let flavor = Handle::current().runtime_flavor();
    ensure!(flavor == RuntimeFlavor::CurrentThread, "the handlers' tally needs one thread");
    let client = consuming_client(job)?;
    let each = matches!(call, Call::BatchEach | Call::ThrottledEach | Call::KeyOrderedEach);
    match call {
        Call::Batch | Call::BatchEach => {
            let consumer = client.batch_consumer(&job.group).batch_records(BATCH_RECORDS);
            read_all(consumer.max_wait(Duration::ZERO), each, job, meter).await
        }
        Call::Throttled | Call::ThrottledEach => {
            let consumer = client.throttled_consumer(&job.group).batch_records(BATCH_RECORDS);
            read_all(consumer.max_wait(Duration::ZERO), each, job, meter).await
        }
        // Its batches are of one key, and no two records share one.
        Call::KeyOrdered | Call::KeyOrderedEach => {
            read_all(client.key_ordered_consumer(&job.group), each, job, meter).await
        }
        Call::EnqueueAll => bail!("{call:?} does not consume"),
    }
}

async fn read_all<M: Plain>(
    consumer: Builder<M>,
    each: bool,
    job: &Job,
    mut meter: Meter,
) -> Result<Report> {
    let (consumer, records) = (consumer.topics([&job.topic]), job.records);
    let one = move |record: Record| {
        count(records, |tally| {
            tally.add(record.key().unwrap_or_default(), record.value().unwrap_or_default());
        })
    };
    let many = move |batch: Batch| {
        count(records, |tally| {
            for record in batch.iter() {
                tally.add(record.key().unwrap_or_default(), record.value().unwrap_or_default());
            }
        })
    };
    let running =
        async move { if each { consumer.run_each(one).await } else { consumer.run(many).await } };
    let measuring = async move {
        FIRST_CAME.notified().await;
        meter.first_record();
        LAST_CAME.notified().await;
        meter.stop(TALLY.get())
    };
    tokio::select! {
        ended = running => bail!("the consumer ended early: {:?}", ended?),
        report = measuring => report,
    }
}

#[inline]
fn count(records: u64, add: impl FnOnce(&mut Tally)) -> Ready<HandlerResult> {
    let mut tally = TALLY.get();
    if tally.records == 0 {
        FIRST_CAME.notify_one();
    }
    add(&mut tally);
    TALLY.set(tally);
    if tally.records >= records {
        LAST_CAME.notify_one();
    }
    ready(Ok(()))
}
