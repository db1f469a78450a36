//! Where reading starts, and what may move it.

use milena::ErrorKind;
use milena::consumer::{ResetPolicy, ResetReason};
use milena_mock::{Fault, Record};

use super::*;

#[tokio::test(start_paused = true)]
async fn every_kind_of_position_finds_its_offset() {
    let cluster = cluster(1, 1);
    for offset in 0..20 {
        cluster.append(TOPIC, 0, [Record::new("x").with_timestamp(1000 + offset * 10)]).unwrap();
    }
    cluster.delete_records(TOPIC, 0, 4).unwrap();
    cluster.commit(GROUP, TOPIC, 0, 9).unwrap();
    let consumer =
        assigned(&client(&cluster), 0..1).group(GROUP).auto_commit(false).build().unwrap();
    let cases = [
        (Position::Beginning, 4),
        (Position::End, 20),
        (Position::BeforeEnd(3), 17),
        (Position::BeforeEnd(u64::MAX), 4),
        (Position::Offset(7), 7),
        (Position::Time(1055), 6),
        (Position::Time(9999), 20),
        (Position::Committed, 9),
    ];
    for (position, expected) in cases {
        consumer.seek((TOPIC, 0), position).unwrap();
        assert_eq!(consumer.position((TOPIC, 0)).await.unwrap(), expected, "{position:?}");
        assert_eq!(read(&consumer, 20 - expected as usize).await, range(expected..20));
    }
    let found = consumer.offsets_for_times([((TOPIC, 0), 1100)]).await.unwrap();
    assert_eq!(Vec::from_iter(found), [((TOPIC, 0).into(), 10)]);
    let refused = |partition, to| consumer.seek((TOPIC, partition), to).unwrap_err().kind();
    assert_eq!(refused(0, Position::Offset(-1)), ErrorKind::InvalidInput);
    assert_eq!(refused(1, Position::End), ErrorKind::NotAssigned);
}

#[tokio::test(start_paused = true)]
async fn a_seek_straight_after_subscribing_applies_to_the_first_assignment_only() {
    let cluster = cluster(1, 2);
    append(&cluster, 0, 0..5);
    append(&cluster, 1, 0..5);
    let consumer = member(&cluster).build().unwrap();
    consumer.seek_all(Position::End).unwrap();
    consumer.seek((TOPIC, 1), Position::Offset(3)).unwrap();
    assert_eq!(read(&consumer, 2).await, [3, 4]);

    member(&cluster).build().unwrap().close().await.unwrap();
    let _joiner = member(&cluster).build().unwrap();
    assert_silent(&consumer).await;
    assert_eq!(consumer.assignment().len(), 1);
    assert_eq!([committed(&cluster, 0), committed(&cluster, 1)], [Some(5); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_lookup_is_never_taken_for_a_missing_commit() {
    let faults = [
        Fault::on(Api::OffsetFetch).times(3).disconnect(),
        Fault::on(Api::OffsetFetch).times(3).omit(),
        Fault::on(Api::OffsetFetch).times(3).error(14),
        Fault::on(Api::OffsetFetch).times(3).partition(TOPIC, 0).error(88),
    ];
    for fault in faults {
        let cluster = cluster(1, 1);
        append(&cluster, 0, 0..5);
        cluster.commit(GROUP, TOPIC, 0, 3).unwrap();
        let fault = cluster.inject(fault);
        assert_eq!(read(&member(&cluster).build().unwrap(), 2).await, [3, 4]);
        assert_eq!((fault.hits(), cluster.request_count(Api::ListOffsets)), (3, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_lookup_is_reported_and_tried_again() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..5);
    cluster.inject(Fault::on(Api::ListOffsets).omit());
    cluster.inject(Fault::on(Api::ListOffsets).disconnect());
    let denied = cluster.inject(Fault::on(Api::ListOffsets).always().error(29));
    let consumer = reader(&cluster, 0..1);
    assert_eq!(failure(&consumer).await.kind(), ErrorKind::Authorization);
    assert_silent(&consumer).await;
    assert!(denied.hits() < 20, "{} lookups in ten seconds", denied.hits());
    denied.release();
    assert_eq!(read(&consumer, 5).await, range(0..5));
}

#[tokio::test(start_paused = true)]
async fn each_policy_handles_a_missing_commit_and_an_offset_out_of_range() {
    for (commit, reason, kind) in [
        (None, ResetReason::NoCommit, ErrorKind::NoOffset),
        (Some(1), ResetReason::OutOfRange, ErrorKind::OffsetOutOfRange),
    ] {
        let cluster = cluster(1, 1);
        append_sized(&cluster, 0, 10, 1);
        cluster.delete_records(TOPIC, 0, 4).unwrap();
        commit.inspect(|&offset| cluster.commit(GROUP, TOPIC, 0, offset).unwrap());
        let builder = assigned(&client(&cluster), 0..1).group(GROUP).auto_commit(false);

        for (policy, offset) in [(ResetPolicy::Earliest, 4), (ResetPolicy::Latest, 10)] {
            let reset = reset(&builder.clone().reset(policy).build().unwrap()).await;
            assert_eq!(
                (reset.reason(), reset.previous(), reset.offset()),
                (reason, commit, offset)
            );
        }
        let consumer = builder.reset(ResetPolicy::Error).build().unwrap();
        assert_eq!(failure(&consumer).await.kind(), kind);
        consumer.seek((TOPIC, 0), Position::Offset(8)).unwrap();
        assert_eq!(read(&consumer, 2).await, [8, 9]);
    }
}

#[tokio::test(start_paused = true)]
async fn buffered_records_are_delivered_before_retention_resets_the_position() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..5);
    let consumer = client(&cluster).consumer().assign([((TOPIC, 0), Position::Beginning)]);
    let consumer = consumer.build().unwrap();
    until_buffered(&consumer, 1).await;
    append(&cluster, 0, 5..10);
    append(&cluster, 0, 10..12);
    cluster.delete_records(TOPIC, 0, 10).unwrap();
    tokio::time::sleep(A_WHILE).await;

    assert!(matches!(event(&consumer).await, Event::Records(it) if offsets(&it) == range(0..5)));
    let reset = reset(&consumer).await;
    assert_eq!((reset.previous(), reset.offset()), (Some(5), 10));
    assert_eq!(read(&consumer, 2).await, [10, 11]);
}

/// Replaces offsets 5 to 9 with a longer history.
fn elect_unclean_leader(cluster: &MockCluster) {
    cluster.truncate(TOPIC, 0, 5).unwrap();
    append(cluster, 0, 105..120);
}

fn two_batches() -> MockCluster {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..5);
    append(&cluster, 0, 5..10);
    cluster
}

#[tokio::test(start_paused = true)]
async fn a_log_that_was_cut_and_grew_back_is_read_from_where_it_diverged() {
    let cluster = two_batches();
    let consumer = reader(&cluster, 0..1);
    let strict = client(&cluster).consumer().assign([((TOPIC, 0), Position::Beginning)]);
    let strict = strict.reset(ResetPolicy::Error).build().unwrap();
    read(&consumer, 10).await;
    read(&strict, 10).await;

    cluster.inject(Fault::on(Api::OffsetForLeaderEpoch).times(2).error(75));
    cluster.inject(Fault::on(Api::OffsetForLeaderEpoch).times(2).omit());
    elect_unclean_leader(&cluster);
    let reset = reset(&consumer).await;
    assert_eq!(reset.reason(), ResetReason::Truncated);
    assert_eq!((reset.previous(), reset.offset()), (Some(10), 5));
    assert_eq!(recv(&consumer).await.first().unwrap().value(), Some(&b"105"[..]));

    let error = failure(&strict).await;
    assert_eq!((error.kind(), error.offset()), (ErrorKind::LogTruncated, Some(5)));
}

#[tokio::test(start_paused = true)]
async fn a_commit_carries_the_epoch_that_shows_a_later_truncation() {
    let cluster = two_batches();
    let first = member(&cluster).build().unwrap();
    read(&first, 10).await;
    first.close().await.unwrap();
    elect_unclean_leader(&cluster);
    assert_eq!(read(&member(&cluster).build().unwrap(), 15).await, range(5..20));
}

#[tokio::test(start_paused = true)]
async fn a_cut_in_records_not_yet_delivered_is_no_reset() {
    let cluster = two_batches();
    let consumer = assigned(&client(&cluster), 0..1).max_poll_records(3).build().unwrap();
    assert_eq!(read(&consumer, 3).await, [0, 1, 2]);
    elect_unclean_leader(&cluster);
    tokio::time::sleep(A_WHILE).await;

    let Event::Records(batch) = event(&consumer).await else { panic!("expected records") };
    let rest = recv(&consumer).await;
    let values: Vec<_> = batch.iter().chain(&rest).map(|it| it.value_bytes().unwrap()).collect();
    assert_eq!(values[..3], ["3", "4", "105"]);
}

#[tokio::test(start_paused = true)]
async fn a_topic_made_again_is_reported_and_read_from_its_beginning() {
    let cluster = two_batches();
    let consumer = assigned(&client(&cluster), 0..1).group(GROUP).reset(ResetPolicy::Latest);
    let consumer = consumer.build().unwrap();
    consumer.seek((TOPIC, 0), Position::Beginning).unwrap();
    let unfinished = recv(&consumer).await;

    cluster.delete_topic(TOPIC).unwrap();
    cluster.create_topic(TOPIC, 1).unwrap();
    append(&cluster, 0, 100..130);
    let reset = reset(&consumer).await;
    assert_eq!((reset.reason(), reset.offset()), (ResetReason::TopicRecreated, 0));
    assert_eq!(read(&consumer, 30).await, range(0..30));
    consumer.commit().await.unwrap();
    assert_eq!(committed(&cluster, 0), Some(30));
    drop(unfinished);
}

#[tokio::test(start_paused = true)]
async fn watermarks_wait_for_a_topic_that_has_no_leaders_yet() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..3);
    let leaderless = milena::ErrorCode::LEADER_NOT_AVAILABLE.number();
    cluster.inject(Fault::on(Api::Metadata).topic(TOPIC).error(leaderless).times(4));
    let consumer = client(&cluster).consumer().build().unwrap();
    assert_eq!(consumer.watermarks((TOPIC, 0)).await.unwrap().end(), 3);
}
