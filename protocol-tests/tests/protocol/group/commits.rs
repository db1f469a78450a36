//! Writing a group's offsets, and reading them back.

use std::time::Duration;

use kafka_protocol::messages::OffsetCommitRequest;
use milena::consumer::{Offset, Position};
use milena::{ErrorCode, ErrorKind};
use milena_mock::{Api, Fault};
use tokio::time::{Instant, sleep};

use super::rig::*;
use crate::support::logs::Logs;

/// A cluster whose commit requests `kafka-protocol` can decode.
fn rig_with_named_topics(mode: Mode) -> Rig {
    let rig = Rig::new(mode);
    rig.cap_version(Api::OffsetCommit, 9);
    rig
}

/// The offsets in each commit request so far.
fn sent(rig: &Rig) -> Vec<Vec<(i32, i64)>> {
    let offsets = |request: OffsetCommitRequest| {
        let partitions = request.topics.into_iter().flat_map(|topic| topic.partitions);
        partitions.map(|it| (it.partition_index, it.committed_offset)).collect()
    };
    rig.requests(Api::OffsetCommit).iter().map(decode).map(offsets).collect()
}

#[tokio::test(start_paused = true)]
async fn a_retried_commit_never_lands_after_a_newer_one() {
    let rig = rig_with_named_topics(EAGER);
    let app = rig.alone().await;
    let loading = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.number();
    let slow =
        rig.inject(Fault::on(Api::OffsetCommit).delay(Duration::from_secs(1)).error(loading));

    let newer = async {
        slow.wait_for_hits(1).await;
        tokio::try_join!(biased; app.commit(&[(0, 8)]), app.commit(&[(0, 9), (2, 1)]))
    };
    tokio::try_join!(app.commit(&[(0, 5), (1, 5)]), newer).unwrap();
    assert_eq!(sent(&rig), [vec![(0, 5), (1, 5)], vec![(0, 9), (1, 5), (2, 1)]]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_from_an_earlier_ownership_does_not_rewind_the_group() {
    for mode in MODES {
        let rig = Rig::new(mode);
        let app = rig.alone().await;
        let loading = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.number();
        let outage = rig.inject(Fault::on(Api::OffsetCommit).always().error(loading));
        let meanwhile = async {
            outage.wait_for_hits(1).await;
            rig.evict("a");
            rig.commit(GROUP, TOPIC, 0, 100).unwrap();
            app.until("a new ownership", |seen| seen.lost.len() == 4 && seen.owned.len() == 4)
                .await;
            outage.release();
        };
        let (result, ()) = tokio::join!(app.commit(&[(0, 5)]), meanwhile);
        assert_eq!(result.unwrap_err().kind(), ErrorKind::NotAssigned);
        assert_eq!(rig.stored(0), Some(100));
    }
}

#[tokio::test(start_paused = true)]
async fn partitions_are_released_only_after_their_last_commit_has_ended() {
    for mode in MODES {
        let rig = Rig::new(mode);
        rig.fill(3);
        let first = App::start(rig.member("a").set("auto.commit.interval.ms", "3600000"));
        first.reads(12).await;
        let loading = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.number();
        rig.inject(Fault::on(Api::OffsetCommit).times(20).error(loading));

        let second = App::start(rig.member("b")).owning(2).await;
        rig.fill(1);
        second.reads(2).await;
        assert!(second.seen(|seen| seen.records.iter().all(|(_, offset)| *offset == 3)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_waits_out_a_rebalance_and_then_counts() {
    let rig = Rig::new(COOPERATIVE);
    let (first, _second) = rig.pair().await;
    let kept = first.seen(|seen| seen.owned.first().unwrap().partition());
    let sync = rig.inject(Fault::on(Api::SyncGroup).client_id("a").hold());
    let _bystander = App::start(rig.consumer("c").topics(["elsewhere"]));
    sync.wait_for_hits(1).await;

    let commits = rig.request_count(Api::OffsetCommit);
    let meanwhile = async {
        sleep(Duration::from_secs(10)).await;
        assert_eq!(rig.request_count(Api::OffsetCommit), commits);
        sync.release();
    };
    let offsets = [(kept, 5)];
    tokio::join!(first.commit(&offsets), meanwhile).0.unwrap();
    assert_eq!(rig.stored(kept), Some(5));
    first.assert_untroubled();
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_behind_the_group_is_retried_and_costs_no_partition() {
    let cases = [
        (COOPERATIVE, ErrorCode::REBALANCE_IN_PROGRESS),
        (SERVER_SIDE, ErrorCode::STALE_MEMBER_EPOCH),
    ];
    for (mode, code) in cases {
        let rig = Rig::new(mode);
        let app = rig.alone().await;
        sleep(Duration::from_millis(500)).await;
        let heartbeats = rig.request_count(rig.heartbeat_api());
        rig.inject(Fault::on(Api::OffsetCommit).error(code.number()));

        app.commit(&[(0, 5)]).await.unwrap();
        assert_eq!(rig.stored(0), Some(5));
        assert_eq!(rig.request_count(rig.heartbeat_api()), heartbeats + 1);
        app.assert_untroubled();
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_fails_if_any_of_its_partitions_does() {
    let on_second = || Fault::on(Api::OffsetCommit).partition(TOPIC, 1);
    let faults = [
        on_second().error(ErrorCode::OFFSET_METADATA_TOO_LARGE.number()),
        on_second().error(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.number()),
        on_second().omit(),
    ];
    for fault in faults {
        let rig = Rig::new(EAGER);
        let app = rig.alone().await;
        rig.inject(fault);
        let error = app.commit(&[(0, 5), (1, 5)]).await.unwrap_err();
        assert_eq!((error.topic(), error.partition()), (Some(TOPIC), Some(1)));
        assert_eq!((rig.stored(0), rig.stored(1)), (Some(5), None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_automatic_commit_reaches_the_application() {
    let rig = Rig::new(EAGER);
    let denied = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
    rig.inject(Fault::on(Api::OffsetCommit).error(denied.number()));
    rig.fill(1);
    let app = rig.alone().await;
    app.until("a report", |seen| !seen.failed_commits.is_empty()).await;
    assert_eq!(app.seen(|seen| seen.failed_commits[0].code()), Some(denied));
    eventually("the next commit", || rig.stored(0) == Some(1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_keeps_failing_backs_off_and_ends_with_the_cause() {
    let rig = Rig::new(EAGER);
    let app = rig.alone().await;
    let loading = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;
    let fault = rig.inject(Fault::on(Api::OffsetCommit).times(1000).error(loading.number()));
    let start = Instant::now();
    let error = app.commit(&[(0, 5)]).await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Timeout, Some(loading)));
    assert_eq!(start.elapsed().as_secs(), 60);
    assert!(fault.hits() < 100, "{} attempts", fault.hits());
}

#[tokio::test(start_paused = true)]
async fn a_manual_assignment_commits_with_metadata_and_never_joins() {
    for mode in [EAGER, SERVER_SIDE] {
        let rig = Rig::new(mode);
        let consumer = rig.consumer("a").build().unwrap();
        consumer.assign([(partition(0), Position::Beginning)]).unwrap();
        let offset = Offset::new(5).with_leader_epoch(3).with_metadata("note");
        consumer.commit_offsets([(partition(0), offset.clone())]).await.unwrap();

        let stored = rig.committed(GROUP, TOPIC, 0).unwrap();
        assert_eq!((stored.offset(), stored.leader_epoch(), stored.metadata()), (5, 3, "note"));
        let read = consumer.committed([partition(0), partition(1)]).await.unwrap();
        assert_eq!(read, [(partition(0), offset)].into());
        assert_eq!(rig.request_count(rig.join_api()), 0);

        let _member = App::start(rig.member("b")).owning(4).await;
        let error = consumer.commit_offsets([(partition(0), Offset::new(6))]).await.unwrap_err();
        assert!(error.to_string().contains("only they can commit"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_manual_commit_gives_the_coordinator_a_moment_to_hear_of_the_topic() {
    for code in [ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, ErrorCode::UNKNOWN_TOPIC_ID] {
        let rig = Rig::new(EAGER);
        let consumer = rig.consumer("a").build().unwrap();
        consumer.assign([(partition(0), Position::Beginning)]).unwrap();
        let unknown = || Fault::on(Api::OffsetCommit).error(code.number());

        rig.inject(unknown().times(2));
        consumer.commit_offsets([(partition(0), Offset::new(5))]).await.unwrap();
        assert_eq!(rig.stored(0), Some(5));

        let for_good = rig.inject(unknown().always());
        let error = consumer.commit_offsets([(partition(0), Offset::new(6))]).await.unwrap_err();
        assert_eq!((error.kind(), for_good.hits()), (ErrorKind::UnknownTopic, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_look_up_is_never_taken_for_the_lack_of_a_commit() {
    let fetch = || Fault::on(Api::OffsetFetch).times(3);
    let on_first = || fetch().partition(TOPIC, 0);
    let faults = [
        fetch().disconnect(),
        fetch().drop(),
        fetch().error(ErrorCode::NOT_COORDINATOR.number()),
        fetch().error(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.number()),
        fetch().error(ErrorCode::STALE_MEMBER_EPOCH.number()),
        fetch().error(ErrorCode::GROUP_AUTHORIZATION_FAILED.number()),
        on_first().error(ErrorCode::UNSTABLE_OFFSET_COMMIT.number()),
        on_first().error(ErrorCode::TOPIC_AUTHORIZATION_FAILED.number()),
        on_first().omit(),
    ];
    for fault in faults {
        for version in [7, 9] {
            let rig = Rig::new(EAGER);
            rig.cap_version(Api::OffsetFetch, version);
            rig.fill(5);
            (0..4).for_each(|partition| rig.commit(GROUP, TOPIC, partition, 4).unwrap());
            let injected = rig.inject(fault.clone());

            let app = App::start(rig.member("a"));
            app.reads(4).await;
            assert!(app.seen(|seen| seen.records.iter().all(|(_, offset)| *offset == 4)));
            assert_eq!((app.seen(|seen| seen.resets), injected.hits()), (0, 3), "{fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_left_out_of_an_answer_is_asked_for_again() {
    let rig = Rig::new(EAGER);
    rig.commit(GROUP, TOPIC, 0, 4).unwrap();
    rig.inject(Fault::on(Api::OffsetFetch).omit());
    let read = rig.consumer("a").build().unwrap().committed([partition(0)]).await.unwrap();
    assert_eq!(read[&partition(0)].offset(), 4);
    assert_eq!(rig.request_count(Api::OffsetFetch), 2);
}

#[tokio::test(start_paused = true)]
async fn a_commit_runs_in_a_span_that_names_the_group_and_the_broker() {
    let rig = Rig::new(EAGER);
    let app = rig.alone().await;
    let logs = Logs::capture(tracing::Level::DEBUG);
    app.commit(&[(0, 1)]).await.unwrap();

    let text = logs.text();
    let span = text.lines().find(|line| line.contains("commit{")).expect("no span");
    assert!(span.contains("group.name=\"g\"") && span.contains("server.address="), "{span}");
}
