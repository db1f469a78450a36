//! The application's side of rebalances, and the deadline for its progress.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use milena::consumer::Revocation;
use milena::{ErrorKind, GroupProtocol};
use tokio::time::{Instant, sleep};

use super::*;
use crate::support::assert_says;

const MAX_POLL: Duration = Duration::from_secs(20);

fn members(cluster: &MockCluster) -> usize {
    cluster.group(GROUP).map_or(0, |group| group.members().len())
}

async fn revocation(consumer: &Consumer) -> Revocation {
    match event(consumer).await {
        Event::Revoked(revocation) => revocation,
        other => panic!("expected a revocation, not {other:?}"),
    }
}

/// A member that holds an unfinished batch of the only partition, whose group has a newcomer.
async fn challenged(
    tune: fn(ConsumerBuilder) -> ConsumerBuilder,
) -> (MockCluster, [Consumer; 2], Batch) {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    let owner = tune(member(&cluster)).max_poll_records(4).build().unwrap();
    let batch = recv(&owner).await;
    let newcomer = member(&cluster).build().unwrap();
    eventually("the revocation to begin", || owner.status()[0].buffered_bytes() == 0).await;
    (cluster, [owner, newcomer], batch)
}

#[tokio::test(start_paused = true)]
async fn plain_loops_and_streams_hand_over_with_no_repeats_under_every_protocol() {
    let protocols: [fn(ConsumerBuilder) -> ConsumerBuilder; 3] = [
        |builder| builder,
        |builder| builder.set("partition.assignment.strategy", "cooperative-sticky"),
        |builder| builder.group_protocol(GroupProtocol::Consumer),
    ];
    for protocol in protocols {
        let cluster = cluster(2, 4);
        (0..4).for_each(|partition| append(&cluster, partition, 0..500));
        let seen = Arc::new(Mutex::new(Vec::new()));
        let start = |streams: bool| {
            let consumer = protocol(member(&cluster)).max_poll_records(7).build().unwrap();
            let (reader, seen) = (consumer.clone(), seen.clone());
            let handle = async move |record: milena::consumer::Record| {
                sleep(Duration::from_millis(50)).await;
                seen.lock().unwrap().push((record.partition(), record.offset()));
                record.done();
            };
            tokio::spawn(async move {
                let mut records = reader.records();
                while streams && let Some(record) = records.next().await {
                    handle(record.unwrap()).await;
                }
                while let Ok(batch) = reader.recv().await {
                    for record in batch {
                        handle(record).await;
                    }
                }
            });
            consumer
        };
        let first = start(false);
        sleep(A_WHILE).await;
        let second = start(true);
        sleep(A_WHILE).await;
        let third = start(false);
        let all = [&first, &second, &third];
        eventually("three owners", || all.iter().all(|it| !it.assignment().is_empty())).await;
        assert!(seen.lock().unwrap().len() < 1500, "the rebalances must happen under load");
        second.unsubscribe();
        eventually("every record", || seen.lock().unwrap().len() >= 2000).await;
        sleep(A_WHILE).await;

        let mut seen = seen.lock().unwrap().clone();
        seen.sort_by_key(|(partition, _)| *partition);
        assert!(seen.into_iter().eq((0..4).flat_map(|n| (0..500).map(move |offset| (n, offset)))));
        assert_eq!(members(&cluster), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn the_application_chooses_where_a_new_partition_starts() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    let consumer = member(&cluster).build().unwrap();
    let Event::Assigned(assignment) = event(&consumer).await else { panic!("not assigned") };
    assert_silent(&consumer).await;
    assert_eq!(committed(&cluster, 0), None);
    consumer.seek(&assignment.partitions()[0], Position::Offset(7)).unwrap();
    drop(assignment);
    assert!(matches!(event(&consumer).await, Event::Records(it) if offsets(&it) == [7, 8, 9]));
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_waits_for_the_answer_and_commits_what_was_finished_meanwhile() {
    let (cluster, [owner, _newcomer], batch) = challenged(|builder| builder).await;
    let generation = cluster.group(GROUP).unwrap().generation();
    let revocation = revocation(&owner).await;
    assert_eq!(revocation.partitions(), [(TOPIC, 0).into()]);
    for _ in 0..10 {
        assert_silent(&owner).await;
    }
    assert_eq!(cluster.group(GROUP).unwrap().generation(), generation);

    owner.commit_offsets([((TOPIC, 0), 2)]).await.unwrap();
    batch.done();
    drop(revocation);
    assert!(matches!(event(&owner).await, Event::Assigned(_)));
    assert_eq!(committed(&cluster, 0), Some(4));
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_revocation_ends_at_its_deadline_without_losing_membership() {
    let (cluster, [owner, _newcomer], mut batch) =
        challenged(|builder| builder.max_poll_interval(MAX_POLL)).await;
    let revocation = revocation(&owner).await;
    batch.take_front(3).done();
    assert!(matches!(event(&owner).await, Event::Assigned(_)));
    let late = Instant::now().into_std().checked_duration_since(revocation.deadline());
    assert!(late.is_some_and(|late| late < Duration::from_secs(1)), "{late:?}");
    assert_eq!((committed(&cluster, 0), members(&cluster)), (Some(3), 2));
}

#[tokio::test(start_paused = true)]
async fn the_default_answer_waits_a_while_for_records_that_other_tasks_hold() {
    for (work, expected) in [(Duration::from_secs(2), Some(4)), (Duration::from_secs(8), None)] {
        let (cluster, [owner, _newcomer], batch) = challenged(|builder| builder).await;
        tokio::spawn(async move {
            sleep(work).await;
            batch.done();
        });
        // Any repeat that this member gets is left unfinished.
        let _ = tokio::time::timeout(A_WHILE, owner.recv()).await;
        sleep(A_WHILE).await;
        assert_eq!(committed(&cluster, 0), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn lost_partitions_stop_at_once_and_their_late_work_never_commits() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    let consumer = member(&cluster).max_poll_records(4).build().unwrap();
    let old = recv(&consumer).await;
    let id = cluster.group(GROUP).unwrap().members()[0].id().to_owned();
    cluster.evict_member(GROUP, &id).unwrap();
    sleep(A_WHILE).await;

    assert!(matches!(event(&consumer).await, Event::Lost(lost) if lost == [(TOPIC, 0).into()]));
    assert_eq!(offsets(&recv(&consumer).await), range(0..4));
    old.done();
    let late = consumer.commit_offsets([((TOPIC, 0), old.last().unwrap().next_offset())]);
    assert_eq!(late.await.unwrap_err().kind(), ErrorKind::NotAssigned);
    consumer.close().await.unwrap();
    assert_eq!(committed(&cluster, 0), None);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_has_not_read_yet_does_not_hold_up_a_rebalance() {
    let cluster = cluster(1, 2);
    let idle = member(&cluster).build().unwrap();
    eventually("its assignment", || idle.assignment().len() == 2).await;
    let other = member(&cluster).build().unwrap();
    sleep(A_WHILE).await;
    assert_eq!(other.assignment().len(), 1);
    assert!(matches!(event(&idle).await, Event::Assigned(it) if it.partitions().len() == 1));
}

#[tokio::test(start_paused = true)]
async fn a_stuck_application_leaves_the_group_is_told_why_and_rejoins() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    let consumer = member(&cluster).max_poll_interval(MAX_POLL).max_poll_records(4);
    let consumer = consumer.auto_commit_interval(MAX_POLL * 100).build().unwrap();
    read(&consumer, 4).await;
    sleep(MAX_POLL - Duration::from_secs(1)).await;
    assert_eq!(members(&cluster), 1);
    sleep(Duration::from_secs(4)).await;
    assert_eq!(members(&cluster), 0);

    let error = failure(&consumer).await;
    assert_eq!(error.kind(), ErrorKind::Stalled);
    assert_says(&error, "max.poll.interval.ms");
    assert!(matches!(event(&consumer).await, Event::Lost(_)));
    assert_eq!(read(&consumer, 6).await, range(4..10));
}

#[tokio::test(start_paused = true)]
async fn waiting_pausing_and_slow_streaming_all_count_as_progress() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    let consumer = member(&cluster).max_poll_interval(MAX_POLL).build().unwrap();
    let mut records = consumer.records();
    for _ in 0..9 {
        records.next().await.unwrap().unwrap().done();
        sleep(MAX_POLL / 2).await;
    }
    consumer.pause([(TOPIC, 0)]).unwrap();
    assert!(tokio::time::timeout(MAX_POLL * 5, consumer.recv()).await.is_err());
    for _ in 0..5 {
        sleep(MAX_POLL / 2).await;
        assert!(consumer.try_next_event().unwrap().is_none());
    }
    assert_eq!((cluster.group(GROUP).unwrap().generation(), members(&cluster)), (1, 1));
}
