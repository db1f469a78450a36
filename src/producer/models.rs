//! Enqueues, flushes and closes on threads of their own, racing with the producer's real task.
//!
//! No socket moves while the threads run. So the broker here offers no Produce version that the
//! producer can use, and each batch fails at the moment when it would be sent. That takes it
//! through the same queue, budget, flush tracking and completion as any other outcome.
//!
//! Batches linger and no timer fires, so every wake-up that is missed shows as a deadlock.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use milena_mock::{Api, MockCluster};
use shuttle::thread::JoinHandle;

use super::{Producer, ProducerBuilder, Purge, Record};
use crate::sync::model::{self, block_on, spawn};
use crate::{Client, ErrorKind};

const SCHEDULES: usize = 300;
const BUDGET: usize = 6144;

/// A producer whose task is one of the model's threads.
struct Fixture {
    producer: Producer,
    task: JoinHandle<()>,
    _cluster: MockCluster,
}

impl Fixture {
    fn new(settings: impl FnOnce(ProducerBuilder) -> ProducerBuilder) -> Self {
        Self::prepared(settings, async |_| ()).0
    }

    /// `prepare` runs before the threads do, and so can talk to the broker.
    fn prepared<T>(
        settings: impl FnOnce(ProducerBuilder) -> ProducerBuilder,
        prepare: impl AsyncFnOnce(&Producer) -> T,
    ) -> (Self, T) {
        let (cluster, producer, task, prepared) = model::run_tasks(async {
            let cluster = MockCluster::in_memory(1).unwrap();
            cluster.create_topic("t", 2).unwrap();
            cluster.cap_version(Api::Produce, -1);
            let brokers = cluster.clone();
            let client = Client::builder().brokers(cluster.bootstrap()).seed(1);
            let client = client.connector(move |host: String, port| {
                std::future::ready(brokers.connect(&host, port))
            });
            let builder = client.build().unwrap().producer().buffer_bytes(BUDGET);
            let builder = settings(builder.linger(Duration::from_secs(10)));
            let (producer, driver) = builder.assemble().unwrap();
            let warm_up = async {
                // This loads the metadata and opens the connection.
                if !producer.is_transactional() {
                    producer.send(record(0)).await.unwrap_err();
                }
                prepare(&producer).await
            };
            let Either::Left((prepared, task)) =
                select(Box::pin(warm_up), Box::pin(driver.run())).await
            else {
                panic!("the producer's task has ended");
            };
            (cluster, producer.clone(), task, prepared)
        });
        (Self { producer, task: spawn(move || block_on(task)), _cluster: cluster }, prepared)
    }

    /// Runs `work` on a thread, with a handle of its own.
    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Producer) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let producer = self.producer.clone();
        spawn(move || work(&producer))
    }

    /// Ends the producer's task, and checks that all room has come back.
    fn finish(self) {
        let _ = block_on(self.producer.close());
        self.task.join().unwrap();
        let accumulator = self.producer.accumulator();
        assert!(accumulator.flush_tracker.is_empty());
        assert_eq!(accumulator.budget.free(), BUDGET, "room was lost or made up");
    }
}

fn record(partition: i32) -> Record<'static> {
    Record::to("t").partition(partition).value([0; 1000])
}

#[test]
fn close_waits_for_no_timer_and_every_record_that_it_let_in_has_an_outcome() {
    model::check(SCHEDULES, || {
        let fixture = Fixture::new(|builder| builder);
        let senders = [0, 1].map(|partition| {
            fixture.spawn(move |producer| producer.try_enqueue(record(partition)).ok())
        });
        let closed = block_on(fixture.producer.close());
        let deliveries = senders.map(|sender| sender.join().unwrap());
        assert_eq!(closed.is_err(), deliveries.iter().any(Option::is_some));
        for delivery in deliveries.into_iter().flatten() {
            assert_eq!(block_on(delivery).unwrap_err().kind(), ErrorKind::Unsupported);
        }
        fixture.finish();
    });
}

#[test]
fn a_transaction_ends_without_a_timer_though_a_sender_is_being_turned_away() {
    model::check(SCHEDULES, || {
        let (fixture, transaction) = Fixture::prepared(
            |builder| builder.transactional_id("ledger"),
            async |producer| {
                producer.partition_count("t").await.unwrap();
                producer.begin().await.unwrap()
            },
        );
        let all_room = block_on(fixture.producer.accumulator().budget.reserve(BUDGET));
        let sender = fixture.spawn(|producer| assert!(producer.try_enqueue(record(0)).is_err()));
        block_on(transaction.commit()).unwrap();
        sender.join().unwrap();
        drop(all_room);
        fixture.finish();
    });
}

#[test]
fn each_handles_flush_reports_its_own_failure_whoever_else_flushes_or_purges() {
    model::check(SCHEDULES, || {
        let fixture = Fixture::new(|builder| builder);
        let senders = [(); 2].map(|()| {
            fixture.spawn(|producer| {
                producer.try_enqueue(record(0)).unwrap();
                block_on(producer.flush()).unwrap_err();
            })
        });
        let _ = block_on(fixture.producer.flush());
        block_on(fixture.producer.purge(Purge::All));
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        block_on(fixture.producer.flush()).unwrap();
        fixture.finish();
    });
}

#[test]
fn flushes_of_one_handle_on_two_threads_both_report_a_failure_that_they_waited_for() {
    model::check(SCHEDULES, || {
        let fixture = Fixture::new(|builder| builder);
        let awaited = fixture.producer.try_enqueue(record(1)).unwrap();
        fixture.producer.try_enqueue(record(0)).unwrap();
        let flushes = [fixture.producer.flush(), fixture.producer.flush()];
        let flushes = flushes.map(|flush| spawn(move || block_on(flush).unwrap_err()));
        block_on(awaited).unwrap_err();
        flushes.into_iter().for_each(|flush| drop(flush.join().unwrap()));
        fixture.finish();
    });
}

#[test]
fn senders_that_wait_for_room_never_sit_out_a_linger() {
    model::check(SCHEDULES, || {
        let fixture = Fixture::new(|builder| builder);
        let large = Arc::new([0; BUDGET / 2]);
        let senders = [0, 1, 1].map(|partition| {
            let large = large.clone();
            fixture.spawn(move |producer| {
                block_on(producer.enqueue(record(partition))).unwrap();
                block_on(producer.enqueue(record(partition).value(&large[..]))).unwrap();
            })
        });
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        let report = block_on(fixture.producer.flush()).unwrap_err().to_string();
        assert!(report.contains("6 records failed"), "{report}");
        fixture.finish();
    });
}
