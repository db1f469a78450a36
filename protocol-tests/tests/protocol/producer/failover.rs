//! The bootstrap address comes to lead to another cluster, as in a failover to a mirror.

use std::sync::atomic::Ordering;

use milena::Client;

use super::*;
use crate::support::{assert_says, failing_over};

/// The old and the new cluster, a client of the old one, and a way to switch it.
fn clusters() -> ([MockCluster; 2], Client, impl Fn()) {
    let [old, new] = ["old", "new"].map(|id| {
        let cluster = MockCluster::builder().cluster_id(id).in_memory().start().unwrap();
        cluster.create_topic("t", 1).unwrap();
        cluster
    });
    let (kafka, switched) = failing_over(&old, &new);
    let ended = old.clone();
    let switch = move || {
        switched.store(true, Ordering::Relaxed);
        ended.set_reachable(1, false).unwrap();
    };
    ([old, new], kafka, switch)
}

#[tokio::test(start_paused = true)]
async fn records_are_not_taken_for_those_of_a_producer_with_the_same_id_in_the_new_cluster() {
    let ([old, new], kafka, switch) = clusters();
    let (ours, theirs) = (kafka.producer().build().unwrap(), producer(&new));
    ours.send(numbered(0)).await.unwrap();
    for number in 100..103 {
        theirs.send(numbered(number)).await.unwrap();
    }
    assert_eq!(ours.id_and_epoch(), theirs.id_and_epoch());

    let held = old.inject(Fault::on(Api::Produce).hold());
    let under_way = enqueue(&ours, 0, 1..2);
    held.wait_for_hits(1).await;
    switch();
    assert_eq!(offsets(under_way).await, [3]);
    ours.send(numbered(2)).await.unwrap();
    theirs.send(numbered(103)).await.unwrap();
    assert_eq!(log(&new, 0), [100, 101, 102, 1, 2, 103]);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_does_not_go_on_in_the_new_cluster() {
    let ([_old, new], kafka, switch) = clusters();
    let transactional = |kafka: &Client| kafka.producer().transactional_id("x").build().unwrap();
    let (ours, theirs) = (transactional(&kafka), transactional(&client(&new)));
    let (transaction, other) = (ours.begin().await.unwrap(), theirs.begin().await.unwrap());
    ours.send(numbered(0)).await.unwrap();
    theirs.send(numbered(100)).await.unwrap();

    switch();
    for error in [failure(ours.send(numbered(1))).await, failure(transaction.commit()).await] {
        assert!(error.is_fatal(), "{error}");
        assert_says(&error, "another cluster");
    }
    other.commit().await.unwrap();
    assert_eq!(log(&new, 0), [100]);
    transactional(&kafka).begin().await.unwrap().commit().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_cut_off_by_the_switch_may_have_happened() {
    let ([old, new], kafka, switch) = clusters();
    let producer = kafka.producer().transactional_id("x").build().unwrap();
    let transaction = producer.begin().await.unwrap();
    producer.send(numbered(0)).await.unwrap();
    let held = old.inject(Fault::on(Api::EndTxn).hold());
    let cut_off = async {
        held.wait_for_hits(1).await;
        switch();
    };
    let (error, ()) = tokio::join!(failure(transaction.commit()), cut_off);
    assert!(error.is_fatal() && error.may_have_been_written(), "{error}");
    assert!(new.all_requests().iter().all(|request| request.api() != Api::EndTxn));
}
