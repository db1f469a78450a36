//! The exactly-once consumer.

use std::time::Duration;

use milena::producer::{Producer, Record};
use milena::worker::{Batch, Builder, ExactlyOnce, HandlerResult, OnFailure};
use milena::{ErrorCode, ErrorKind};
use milena_mock::{Api, Fault, MockCluster};
use tokio::time::sleep;

use super::{SECOND, committed, filled};
use crate::support::{client, eventually, in_time};

fn with_output(partitions: i32, records: usize) -> MockCluster {
    let cluster = filled(partitions, records);
    cluster.create_topic("out", partitions).unwrap();
    cluster.create_topic("dead", 1).unwrap();
    cluster
}

fn copier(cluster: &MockCluster, id: &str) -> Builder<ExactlyOnce> {
    client(cluster).exactly_once_consumer("g", id).topics(["t"]).batch_size(3)
}

async fn copy(batch: &Batch, output: &Producer, time: Duration) -> HandlerResult {
    for record in batch {
        output
            .send(Record::to("out").partition(record.partition()).maybe_value(record.value()))
            .await?;
    }
    sleep(time).await;
    Ok(())
}

fn visible(cluster: &MockCluster, topic: &str, partition: i32) -> Vec<usize> {
    let records = cluster.committed_records(topic, partition).unwrap();
    records.iter().map(|r| str::from_utf8(r.value().unwrap()).unwrap().parse().unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn the_copy_is_exact_through_aborts_and_lost_replies() {
    for version in [1, 2] {
        let cluster = with_output(1, 20);
        cluster.set_transaction_version(version);
        let illegal_generation = ErrorCode::ILLEGAL_GENERATION.number();
        cluster.inject(Fault::on(Api::TxnOffsetCommit).skip(1).error(illegal_generation));
        cluster.inject(Fault::on(Api::EndTxn).skip(3).disconnect().after_applying());
        cluster.inject(
            Fault::on(Api::Produce).skip(17).error(ErrorCode::TRANSACTION_ABORTABLE.number()),
        );

        let run = copier(&cluster, "a").stop_at_end();
        let run =
            run.run(|batch, output| async move { copy(&batch, &output, Duration::ZERO).await });
        assert_eq!(in_time("the end", run).await.unwrap().handled(), 20);
        assert_eq!(visible(&cluster, "out", 0), Vec::from_iter(0..20));
        assert!(cluster.records("out", 0).unwrap().len() > 20);
        assert_eq!((committed(&cluster, 0), cluster.request_count(Api::OffsetCommit)), (20, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_copy_is_exact_when_calls_are_cancelled_or_evicted() {
    for strategy in ["range", "cooperative-sticky"] {
        let cluster = with_output(2, 30);
        for id in ["a", "b"] {
            let member = copier(&cluster, id)
                .revocation_grace(SECOND)
                .set("partition.assignment.strategy", strategy);
            tokio::spawn(
                member.run(|batch, output| async move { copy(&batch, &output, 7 * SECOND).await }),
            );
            sleep(16 * SECOND).await;
        }
        cluster.evict_member("g", cluster.group("g").unwrap().members()[0].id()).unwrap();
        eventually("the end", || (0..2).all(|partition| committed(&cluster, partition) == 30))
            .await;
        for partition in 0..2 {
            assert_eq!(visible(&cluster, "out", partition), Vec::from_iter(0..30));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_output_of_a_failed_call_is_aborted_and_its_dead_letters_committed() {
    let cluster = with_output(1, 9);
    let run = (copier(&cluster, "a")
        .stop_at_end()
        .on_failure(OnFailure::retry(1).then_dead_letter("dead")))
    .run(|batch, output| async move {
        copy(&batch, &output, Duration::ZERO).await?;
        if batch.iter().any(|record| record.offset() == 4) { Err("no".into()) } else { Ok(()) }
    });
    in_time("the end", run).await.unwrap();
    assert_eq!(visible(&cluster, "out", 0), [0, 1, 2, 6, 7, 8]);
    assert_eq!(visible(&cluster, "dead", 0), [3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_fenced_instance_stops_and_commits_nothing() {
    let cluster = with_output(1, 3);
    let zombie = copier(&cluster, "a")
        .run(|batch, output| async move { copy(&batch, &output, 9 * SECOND).await });
    let zombie = tokio::spawn(zombie);
    sleep(SECOND).await;
    client(&cluster)
        .producer()
        .transactional_id("a")
        .build()
        .unwrap()
        .init_transactions()
        .await
        .unwrap();

    assert_eq!(in_time("the error", zombie).await.unwrap().unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!((visible(&cluster, "out", 0), committed(&cluster, 0)), (vec![], 0));
}

#[tokio::test(start_paused = true)]
async fn an_abort_that_the_handler_reports_in_its_own_words_skips_nothing() {
    let cluster = with_output(1, 6);
    cluster.inject(Fault::on(Api::Produce).error(ErrorCode::TRANSACTION_ABORTABLE.number()));
    let run = copier(&cluster, "a").stop_at_end().on_failure(OnFailure::skip());
    let run = run.run(|batch, output| async move {
        Ok(copy(&batch, &output, Duration::ZERO).await.map_err(|e| format!("copying: {e}"))?)
    });
    in_time("the end", run).await.unwrap();
    assert_eq!(visible(&cluster, "out", 0), Vec::from_iter(0..6));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_keeps_nothing_commits_nothing() {
    let cluster = with_output(1, 3);
    let run = copier(&cluster, "a").run(|mut batch, output| async move {
        copy(&batch, &output, Duration::ZERO).await?;
        batch.truncate(0);
        batch.context().stop();
        Ok(())
    });
    in_time("the end", run).await.unwrap();
    assert_eq!((visible(&cluster, "out", 0), committed(&cluster, 0)), (vec![], 0));
}

#[tokio::test(start_paused = true)]
async fn a_long_rebalance_does_not_end_the_run_however_often_it_aborts() {
    let cluster = filled(1, 3);
    let behind = ErrorCode::ILLEGAL_GENERATION.number();
    cluster.inject(Fault::on(Api::TxnOffsetCommit).times(30).error(behind));
    let consumer = client(&cluster).exactly_once_consumer("g", "copier").topics(["t"]);
    let run = consumer.stop_at_end().run(|_, _| async { Ok(()) });
    assert_eq!(in_time("the end", run).await.unwrap().handled(), 3);
    assert_eq!(committed(&cluster, 0), 3);
}
