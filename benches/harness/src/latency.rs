//! The scenarios in which a client mostly waits.

use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc;
use tokio::time::{interval, sleep};

use crate::{Client, Corpus, Job, Meter, Receiver, Record, Report, Scenario, Sender, Tally};

pub(crate) const PACE: Duration = Duration::from_millis(1);
const SETTLING: Duration = Duration::from_millis(500);
/// Two heartbeats and a commit.
const IDLING: Duration = Duration::from_secs(6);

pub(crate) async fn awaited<C: Client>(
    job: &Job,
    corpus: &'static Corpus,
    meter: Meter,
) -> Result<Report> {
    let (sender, mut latencies) = (C::sender(job).await?, Vec::new());
    for record in corpus.records(job.records) {
        let sent = Instant::now();
        sender.send_all(iter::once(record)).await?;
        latencies.push(sent.elapsed());
    }
    Ok(Report { latencies, ..meter.stop(Tally::acknowledged(job.records))? })
}

pub(crate) async fn paced<C: Client>(
    job: &Job,
    corpus: &'static Corpus,
    meter: Meter,
) -> Result<Report> {
    let mut circuit = Circuit::open::<C>(job, corpus).await?;
    let has_newcomer = job.scenario == Scenario::Rebalance;
    let (outbox, sender) = (circuit.outbox.clone(), Arc::clone(&circuit.sender));
    let pace = async {
        let (mut ticks, mut sent) = (interval(PACE), Vec::new());
        for record in corpus.records(job.records).skip(1) {
            ticks.tick().await;
            sent.push(Instant::now());
            spawn_send(&sender, record, &outbox);
        }
        Ok(sent)
    };
    let collect = async {
        if has_newcomer {
            circuit.wait_for(job.records / 5).await?;
            spawn_receive(C::receiver(job).await?, true, &circuit.outbox);
        }
        circuit.wait_for(job.records).await
    };
    let (sent, ()) = tokio::try_join!(pace, collect)?;
    ensure!(circuit.newcomer_has_read == has_newcomer, "the rebalance did not end in time");
    let arrivals = circuit.arrivals.iter().skip(1).flatten();
    let latencies = arrivals.zip(sent).map(|(arrived, sent)| *arrived - sent).collect();
    Ok(Report { latencies, ..meter.stop(circuit.tally)? })
}

pub(crate) async fn idle<C: Client>(job: &Job, corpus: &'static Corpus) -> Result<Report> {
    let mut circuit = Circuit::open::<C>(job, corpus).await?;
    sleep(SETTLING).await;
    let meter = Meter::start();
    sleep(IDLING).await;
    while let Ok(news) = circuit.inbox.try_recv() {
        news?;
    }
    meter.stop(circuit.tally)
}

/// A producer and the consumers that read it.
struct Circuit<S> {
    sender: Arc<S>,
    outbox: Outbox,
    inbox: mpsc::UnboundedReceiver<Result<Arrival>>,
    /// When each record first came. A rebalance may bring one twice.
    arrivals: Vec<Option<Instant>>,
    tally: Tally,
    newcomer_has_read: bool,
}

type Outbox = mpsc::UnboundedSender<Result<Arrival>>;

struct Arrival {
    at: Instant,
    key: Vec<u8>,
    value: Vec<u8>,
    at_newcomer: bool,
}

impl<S: Sender> Circuit<S> {
    /// Returns once the first record has gone round, so that both ends are known to be ready.
    async fn open<C: Client<Sender = S>>(job: &Job, corpus: &'static Corpus) -> Result<Self> {
        let (outbox, inbox) = mpsc::unbounded_channel();
        let sender = Arc::new(C::sender(job).await?);
        spawn_receive(C::receiver(job).await?, false, &outbox);
        spawn_send(&sender, corpus.record(0), &outbox);
        let (arrivals, tally) = (vec![None; job.records as usize], Tally::default());
        let mut circuit = Self { sender, outbox, inbox, arrivals, tally, newcomer_has_read: false };
        circuit.wait_for(1).await?;
        Ok(circuit)
    }

    async fn wait_for(&mut self, records: u64) -> Result<()> {
        while self.tally.records < records {
            let arrival = self.inbox.recv().await.context("the consumers have stopped")??;
            let number = u64::from_be_bytes(arrival.key[..].try_into()?);
            let first = self.arrivals.get_mut(number as usize).context("a stray record came")?;
            if first.is_none() {
                *first = Some(arrival.at);
                self.tally.add(&arrival.key, &arrival.value);
            }
            self.newcomer_has_read |= arrival.at_newcomer;
        }
        Ok(())
    }
}

/// On a task of its own, so that a slow send does not hold up the next and hide its own delay.
fn spawn_send(sender: &Arc<impl Sender>, record: Record, outbox: &Outbox) {
    let (sender, outbox) = (Arc::clone(sender), outbox.clone());
    tokio::spawn(async move {
        if let Err(error) = sender.send_all(iter::once(record)).await {
            let _ = outbox.send(Err(error));
        }
    });
}

fn spawn_receive(mut receiver: impl Receiver, at_newcomer: bool, outbox: &Outbox) {
    let outbox = outbox.clone();
    tokio::spawn(async move {
        let each = |key: &[u8], value: &[u8]| {
            let (at, key, value) = (Instant::now(), key.to_vec(), value.to_vec());
            let _ = outbox.send(Ok(Arrival { at, key, value, at_newcomer }));
        };
        loop {
            if let Err(error) = receiver.receive(each).await {
                break drop(outbox.send(Err(error)));
            }
        }
    });
}
