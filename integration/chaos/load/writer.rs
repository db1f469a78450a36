//! The load's producer. Each round gives every partition one record, numbered by the round.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use integration::{Cutter, Kafka};
use milena::producer::{Producer, Record, Written};
use proof::apps::Signal;
use proof::tally;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, sleep};

use super::group::SharedTally;
use super::{KEYS, Size, TOPIC, client};
use crate::stage::RECOVERY;

/// It gives each of many partitions a batch that is worth a broker's while.
const LINGER: Duration = Duration::from_millis(250);
const TICK: Duration = Duration::from_millis(10);
/// The writer waits for a group that is this many seconds' worth of records behind. So the rate
/// that it reports is one that the handlers kept up with too.
const MAX_LAG: i64 = 60;

pub(super) struct Writer {
    pub(super) cutter: Cutter,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Shared {
    rounds: AtomicI64,
    stop: Signal,
    violation: OnceLock<String>,
}

impl Writer {
    pub(super) fn start(kafka: &Kafka, size: Size, tallies: Vec<SharedTally>) -> Self {
        let (cutter, shared) = (Cutter::new(), Arc::<Shared>::default());
        let (on_success, on_failure) = (shared.clone(), shared.clone());
        // A record that was given up would move all later ones off the offsets of their numbers.
        let producer = (client(kafka, &cutter, "load-writer").producer().delivery_timeout(None))
            .linger(LINGER)
            .max_block(RECOVERY)
            .on_success(move |written| on_success.check_receipt(&written))
            .on_failure(move |failed| on_failure.report(failed.error()));
        let (producer, theirs) = (producer.build().expect("valid settings"), shared.clone());
        let task = tokio::spawn(async move {
            if let Err(error) = theirs.write(&producer, size, &tallies).await {
                theirs.report(error);
            }
        });
        Self { cutter, shared, task }
    }

    /// How many records each partition has been sent.
    pub(super) fn rounds(&self) -> i64 {
        self.shared.rounds.load(SeqCst)
    }

    /// Waits until all is acknowledged, and gives the first thing that went wrong.
    pub(super) async fn stop(&mut self) -> Vec<String> {
        self.shared.stop.raise();
        (&mut self.task).await.expect("the writer does not panic");
        Vec::from_iter(self.shared.violation.get().cloned())
    }
}

impl Shared {
    /// Sends by the clock, and so makes up for the time that a fault has cost it.
    async fn write(
        &self,
        producer: &Producer,
        size: Size,
        tallies: &[SharedTally],
    ) -> milena::Result<()> {
        let (started, partitions) = (Instant::now(), i64::from(size.partitions));
        let rounds_a_second = size.rate / partitions;
        while !self.stop.is_raised() {
            let slowest = tallies.iter().map(|tally| tally.lock().unwrap().reached()).min();
            let allowed = slowest.unwrap_or(0) + MAX_LAG * rounds_a_second;
            let due = started.elapsed().as_millis() as i64 * rounds_a_second / 1000;
            for round in self.rounds.load(SeqCst)..due.min(allowed) {
                for partition in 0..size.partitions {
                    let (key, value) = ([(round % KEYS) as u8], tally::value(partition, round));
                    let record = Record::to(TOPIC).partition(partition).token(round as u64);
                    drop(producer.enqueue(record.key(&key[..]).value(&value[..])).await?);
                }
                self.rounds.store(round + 1, SeqCst);
                yield_now().await;
            }
            sleep(TICK).await;
        }
        producer.close_within(RECOVERY).await?;
        let (records, time) = (self.rounds.load(SeqCst) * partitions, started.elapsed());
        println!(
            "load: {records} records to {partitions} partitions in {time:.0?}, which is {:.0} a \
             second of the {} asked for",
            records as f64 / time.as_secs_f64(),
            size.rate,
        );
        Ok(())
    }

    fn check_receipt(&self, written: &Written) {
        let (number, offset) = (written.tokens().next(), written.first_offset());
        if offset.is_some_and(|offset| Some(offset as u64) != number) {
            let partition = written.partition();
            self.report(format!("record {number:?} of {partition} was acknowledged at {offset:?}"));
        }
    }

    fn report(&self, problem: impl std::fmt::Display) {
        self.violation.get_or_init(|| format!("the load's writer: {problem}"));
    }
}
