//! Committing an unchanged offset again, so that the coordinator does not expire it.

use milena::consumer::Offset;
use tokio::time::sleep;

use super::*;

fn by_hand(cluster: &MockCluster) -> ConsumerBuilder {
    assigned(&client(cluster), 0..1).group(GROUP)
}

/// A cluster with ten records, all of which an earlier consumer has committed with a note.
async fn caught_up() -> MockCluster {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    let earlier = client(&cluster).consumer().group(GROUP).build().unwrap();
    let offset = Offset::new(10).with_leader_epoch(0).with_metadata("row 17");
    earlier.commit_offsets([((TOPIC, 0), offset)]).await.unwrap();
    cluster
}

fn commits(cluster: &MockCluster) -> usize {
    cluster.request_count(Api::OffsetCommit)
}

#[tokio::test(start_paused = true)]
async fn a_quiet_partition_assigned_by_hand_is_committed_at_every_interval() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    let consumer = by_hand(&cluster).build().unwrap();
    read(&consumer, 10).await;
    sleep(Duration::from_secs(32)).await;
    assert_eq!((committed(&cluster, 0), commits(&cluster)), (Some(10), 6));
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_was_only_found_is_renewed_as_it_is_on_request_and_on_closing() {
    let cluster = caught_up().await;
    let consumer = by_hand(&cluster).build().unwrap();
    consumer.position((TOPIC, 0)).await.unwrap();
    consumer.commit().await.unwrap();
    assert_eq!(commits(&cluster), 2);
    consumer.close().await.unwrap();
    assert_eq!(commits(&cluster), 3);
    let stored = cluster.committed(GROUP, TOPIC, 0).unwrap();
    assert_eq!((stored.offset(), stored.leader_epoch(), stored.metadata()), (10, 0, "row 17"));
}

/// Under KIP-848 an old commit expires as soon as its group is empty for a moment.
#[tokio::test(start_paused = true)]
async fn a_member_renews_what_it_finds_and_then_every_ten_minutes() {
    let cluster = caught_up().await;
    let builder = member(&cluster).set("group.protocol", "consumer");
    let consumer = builder.set("fetch.max.wait.ms", "10000").build().unwrap();
    for (minutes, expected) in [(1, 2), (8, 2), (2, 3)] {
        let quiet = tokio::time::timeout(Duration::from_secs(60 * minutes), consumer.recv());
        quiet.await.unwrap_err();
        assert_eq!(commits(&cluster), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_marks_nothing_does_not_renew_over_a_newer_commit() {
    let cluster = caught_up().await;
    append(&cluster, 0, 10..20);
    let consumer = by_hand(&cluster).build().unwrap();
    let _in_hand = recv(&consumer).await;
    cluster.commit(GROUP, TOPIC, 0, 20).unwrap();
    assert_silent(&consumer).await;
    consumer.close().await.unwrap();
    assert_eq!(committed(&cluster, 0), Some(20));
}

#[tokio::test(start_paused = true)]
async fn a_refused_renewal_is_no_error_unless_it_was_asked_for() {
    let cluster = caught_up().await;
    let _owner = member(&cluster).auto_commit(false).build().unwrap();
    cluster.wait_until(|it| it.group(GROUP).is_some_and(|group| group.members().len() == 1)).await;
    let onlooker = by_hand(&cluster).build().unwrap();
    assert_silent(&onlooker).await;
    assert!(commits(&cluster) > 1);
    onlooker.commit().await.unwrap_err();
    onlooker.close().await.unwrap();
}
