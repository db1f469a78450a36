//! A panic on the producer's own task, from the application's code that runs there.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};

use futures_util::FutureExt;
use milena::{Client, ErrorKind};

use super::*;
use crate::support::{client_builder, mock};

/// A client whose connector panics once the flag is set.
fn fragile(cluster: &MockCluster) -> (Client, Arc<AtomicBool>) {
    let broken = Arc::new(AtomicBool::new(false));
    let (flag, brokers) = (broken.clone(), cluster.clone());
    let client = client_builder(cluster).connector(move |host: String, port| {
        assert!(!flag.load(Relaxed), "on purpose");
        std::future::ready(brokers.connect(&host, port))
    });
    (client.build().unwrap(), broken)
}

#[tokio::test(start_paused = true)]
async fn every_waiter_fails_and_learns_whether_its_record_was_sent() {
    let cluster = mock(1, &[("t", 1)]);
    let (client, broken) = fragile(&cluster);
    let producer = client.producer().batch_records(1).buffer_records(2).build().unwrap();
    let hold = cluster.inject(Fault::on(Api::Produce).hold().disconnect());
    let mut deliveries = enqueue(&producer, 0, 0..2);
    hold.wait_for_hits(1).await;
    broken.store(true, Relaxed);
    hold.release();

    let (blocked, flush) =
        tokio::join!(failure(producer.enqueue(numbered(2))), failure(producer.flush()));
    assert_eq!([blocked.kind(), flush.kind()], [ErrorKind::Internal; 2]);
    assert!(failure(deliveries.remove(0)).await.may_have_been_written());
    assert!(!failure(deliveries.remove(0)).await.may_have_been_written());
    assert!(failure(producer.send(numbered(3))).await.is_fatal());
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_under_way_has_an_unknown_outcome() {
    let cluster = mock(1, &[("t", 1)]);
    let (client, broken) = fragile(&cluster);
    let producer = client.producer().transactional_id("ledger").build().unwrap();
    let transaction = producer.begin().await.unwrap();
    producer.send(numbered(0)).await.unwrap();
    cluster.inject(Fault::on(Api::EndTxn).disconnect().after_applying());
    broken.store(true, Relaxed);

    let error = failure(transaction.commit()).await;
    assert_eq!(numbers_of(cluster.committed_records("t", 0).unwrap()), [0]);
    assert!(error.kind() == ErrorKind::Internal && error.may_have_been_written(), "{error:?}");
}

#[tokio::test(start_paused = true)]
async fn flush_reports_a_batch_whose_outcome_was_lost() {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("on purpose");
        }
    }

    let cluster = mock(1, &[("t", 2)]);
    let producer = builder(&cluster).linger(MINUTE).build().unwrap();
    producer.partition_count("t").await.unwrap();
    producer.send(numbered(0).partition(0)).await.unwrap();
    cluster.inject(refuse(Api::Produce, ErrorCode::POLICY_VIOLATION).partition("t", 1));
    let mut written = enqueue(&producer, 0, 1..2).remove(0);
    enqueue(&producer, 1, 2..3);
    let waker = Waker::from(Arc::new(Panics));
    assert!(written.poll_unpin(&mut Context::from_waker(&waker)).is_pending());

    assert_eq!(failure(producer.flush()).await.kind(), ErrorKind::Internal);
    assert_eq!((log(&cluster, 0), log(&cluster, 1)), (upto(2), vec![]));
}
