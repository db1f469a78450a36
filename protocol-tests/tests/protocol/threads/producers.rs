//! Senders on shared and cloned handles, whose flushes race one another and two closes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use milena::producer::{Delivery, Producer, Record};
use milena::{ErrorCode, ErrorKind};
use milena_mock::{Api, Fault};
use tokio::sync::Semaphore;
use tokio::task::{unconstrained, yield_now};

use super::*;
use crate::support::mock;

/// The first half share one handle, and the others have a clone each.
const SENDERS: u8 = 6;

#[derive(Debug)]
struct Settings {
    linger: Duration,
    batch_records: usize,
    buffer_records: usize,
    /// How many records are accepted before the closes begin.
    records: u32,
    cuts: usize,
}

fn choose(rng: &mut Rng) -> Settings {
    Settings {
        // With the longest, only a flush, a close or a full buffer sends a batch in time.
        linger: rng.choice([Duration::ZERO, Duration::from_millis(1), 2 * HANG]).unwrap(),
        batch_records: rng.choice([1, 7, 1000]).unwrap(),
        buffer_records: rng.choice([5, 50, 5000]).unwrap(),
        records: rng.u32(1..400),
        cuts: rng.choice([0, 10]).unwrap(),
    }
}

/// For each partition and offset, the value that a receipt says is there.
type Receipts = Vec<((i32, i64), Vec<u8>)>;

struct Sender {
    id: u8,
    producer: Arc<Producer>,
    rng: Rng,
    accepted: Arc<Semaphore>,
    unflushed: Vec<(Vec<u8>, Delivery)>,
    receipts: Receipts,
}

impl Sender {
    /// Sends until the producer is closed.
    async fn run(mut self) -> Receipts {
        for number in 0_u32.. {
            let value = [&[self.id][..], &number.to_be_bytes()].concat();
            let mut record = Record::to("t").value(value.clone());
            if self.rng.bool() {
                record = record.partition(self.rng.i32(0..PARTITIONS));
            }
            let outcome = match self.rng.bool() {
                true => self.producer.enqueue(record).await,
                false => self.producer.try_enqueue(record).map_err(Into::into),
            };
            match outcome {
                Ok(delivery) => {
                    self.unflushed.push((value, delivery));
                    self.accepted.add_permits(1);
                }
                Err(error) if error.kind() == ErrorKind::BufferFull => {}
                Err(error) if error.kind() == ErrorKind::Closed => break,
                Err(error) => panic!("a record was refused: {error}"),
            }
            match self.rng.u8(..40) {
                0 | 1 => allow_refusal(self.flush().await),
                2 if self.id >= SENDERS / 2 => self.lose_a_record().await,
                3..10 => yield_now().await,
                _ => {}
            }
        }
        allow_refusal(self.flush().await);
        self.receipts
    }

    async fn flush(&mut self) -> milena::Result<()> {
        let outcome = self.producer.flush().await;
        for (value, delivery) in self.unflushed.drain(..) {
            let receipt = unconstrained(delivery).now_or_never();
            let receipt = receipt.expect("a flush ended before its record").unwrap();
            self.receipts.push(((receipt.partition(), receipt.offset().unwrap()), value));
        }
        outcome
    }

    async fn lose_a_record(&mut self) {
        if self.producer.enqueue(Record::to("refused").value("lost")).await.map(drop).is_ok() {
            self.flush().await.expect_err("a flush said Ok over a lost record");
        }
    }
}

/// Any handle may be the first to hear of a record that was meant to be lost.
fn allow_refusal(outcome: milena::Result<()>) {
    if let Err(error) = outcome {
        assert_eq!(error.code(), Some(ErrorCode::POLICY_VIOLATION), "{error}");
    }
}

async fn round(settings: Settings, mut rng: Rng) {
    let cluster = mock(BROKERS as usize, &[("t", PARTITIONS), ("refused", 1)]);
    let refusal = ErrorCode::POLICY_VIOLATION.number();
    cluster.inject(Fault::on(Api::Produce).partition("refused", 0).error(refusal).always());
    let producer = (hasty_client(&cluster, "producer").producer().linger(settings.linger))
        .batch_records(settings.batch_records)
        .buffer_records(settings.buffer_records)
        .delivery_timeout(4 * HANG);
    let (shared, accepted) = (Arc::new(producer.build().unwrap()), Arc::new(Semaphore::new(0)));

    let cuts = tokio::spawn(cut_connections(cluster.clone(), settings.cuts));
    let senders = (0..SENDERS).map(|id| {
        let producer = if id < SENDERS / 2 { shared.clone() } else { Arc::new((*shared).clone()) };
        let (rng, accepted) = (rng.fork(), accepted.clone());
        let sender = Sender { id, producer, rng, accepted, unflushed: vec![], receipts: vec![] };
        tokio::spawn(sender.run())
    });
    let senders = try_join_all(senders.collect::<Vec<_>>());
    let closes = async {
        accepted.acquire_many(settings.records).await.unwrap().forget();
        try_join_all(
            [(*shared).clone(), (*shared).clone()]
                .map(|producer| tokio::spawn(async move { allow_refusal(producer.close().await) })),
        )
        .await
    };
    let (receipts, _) = tokio::try_join!(senders, closes).unwrap();
    cuts.abort();
    assert_eq!(shared.buffered().records(), 0);
    check(&cluster, receipts.concat());
}

/// The log holds the accepted records and no others, each once and in its sender's order.
fn check(cluster: &MockCluster, mut receipts: Receipts) {
    let mut log = Receipts::new();
    for partition in 0..PARTITIONS {
        let mut latest = BTreeMap::new();
        for record in cluster.records("t", partition).unwrap() {
            let value = record.value().unwrap().to_vec();
            let before = latest.insert(value[0], value.clone());
            assert!(before.as_ref() < Some(&value), "{value:?} comes after {before:?}");
            log.push(((partition, record.offset()), value));
        }
    }
    receipts.sort_unstable();
    assert_eq!(receipts, log);
}

#[test]
fn racing_flushes_and_closes_lose_and_repeat_no_record() {
    stress(choose, round);
}
