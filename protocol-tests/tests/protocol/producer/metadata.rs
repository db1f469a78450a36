//! Topics and leaders that appear, move and vanish.

use std::sync::mpsc;

use milena::ErrorKind;
use tokio::time::{Instant, sleep};

use super::*;
use crate::support::logs::Logs;
use crate::support::{client_builder, mock};

#[tokio::test(start_paused = true)]
async fn records_keep_their_order_through_the_wait_for_a_new_topic() {
    let cluster = mock(1, &[("other", 1)]);
    let producer = builder(&cluster).batch_records(7).build().unwrap();
    let mut deliveries = enqueue(&producer, 0, 0..50);
    producer.send(Record::to("other")).await.unwrap();
    sleep(Duration::from_secs(10)).await;
    cluster.create_topic("t", 1).unwrap();
    for number in 50..200 {
        deliveries.extend(enqueue(&producer, 0, number..number + 1));
        sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(offsets(deliveries).await, Vec::from_iter(0..200));
    assert_eq!(log(&cluster, 0), upto(200));
}

#[tokio::test(start_paused = true)]
async fn a_missing_topic_fails_after_its_grace_period_and_is_then_left_alone() {
    let cluster = mock(1, &[]);
    let producer = producer(&cluster);
    let start = Instant::now();
    let error = failure(producer.send(numbered(0))).await;
    assert!(error.kind() == ErrorKind::UnknownTopic && error.topic() == Some("t"));
    assert!((30..33).contains(&start.elapsed().as_secs()));
    sleep(MINUTE / 6).await;
    let requests = cluster.request_count(Api::Metadata);
    sleep(MINUTE).await;
    assert!(requests < 100 && cluster.request_count(Api::Metadata) == requests);

    cluster.create_topic("t", 1).unwrap();
    producer.send(numbered(1)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn topics_are_created_unless_that_is_turned_off() {
    let cluster = MockCluster::builder().in_memory().auto_create_topics(1).start().unwrap();
    let timid = builder(&cluster).set("allow.auto.create.topics", "false").build().unwrap();
    assert_eq!(failure(timid.send(numbered(0))).await.kind(), ErrorKind::UnknownTopic);
    producer(&cluster).send(numbered(0)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_topic_fails_at_once_and_works_once_it_is_allowed() {
    let cluster = mock(1, &[("t", 1)]);
    let denial = refuse(Api::Metadata, ErrorCode::TOPIC_AUTHORIZATION_FAILED).topic("t").always();
    let denial = cluster.inject(denial);
    let (producer, start) = (producer(&cluster), Instant::now());
    assert_eq!(failure(producer.send(numbered(0))).await.kind(), ErrorKind::Authorization);
    assert!(start.elapsed() < Duration::from_secs(1));
    denial.release();
    producer.send(numbered(1)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_briefly_unknown_keeps_its_records_and_sequence_numbers() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = producer(&cluster);
    producer.send(numbered(0)).await.unwrap();
    for api in [Api::Metadata, Api::Produce] {
        cluster.inject(refuse(api, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION).topic("t").times(5));
    }
    producer.send(numbered(1)).await.unwrap();
    assert_eq!(stamps(&cluster, 0), [(0, 0), (0, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_hinted_leader_is_followed_at_once_and_stale_metadata_does_not_undo_it() {
    let cluster = mock(2, &[("t", 1)]);
    let producer = producer(&cluster);
    producer.send(numbered(0)).await.unwrap();
    (1..=2).for_each(|broker| cluster.freeze_metadata(broker).unwrap());
    cluster.move_leader("t", 0, 2).unwrap();
    let start = Instant::now();
    producer.send(numbered(1)).await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
    sleep(MINUTE).await;
    producer.send(numbered(2)).await.unwrap();
    let brokers: Vec<_> = cluster.requests(Api::Produce).iter().map(|r| r.broker()).collect();
    assert_eq!(brokers, [1, 1, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn leaders_are_followed_without_epochs_hints_or_topic_ids() {
    let cluster = MockCluster::builder().brokers(3).in_memory().kafka_2_1().start().unwrap();
    cluster.create_topic("t", 1).unwrap();
    let producer = producer(&cluster);
    for (number, leader) in (0..).zip([1, 2, 3, 1]) {
        cluster.move_leader("t", 0, leader).unwrap();
        producer.send(numbered(number)).await.unwrap();
    }
    assert_eq!(log(&cluster, 0), upto(4));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_offers_topic_ids_without_having_any_is_sent_names() {
    let cluster = mock(1, &[("t", 1)]);
    cluster.cap_version(Api::Metadata, 9);
    producer(&cluster).send(numbered(0)).await.unwrap();
    assert_eq!(cluster.requests(Api::Produce)[0].version(), 12);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_or_moved_broker_is_left_for_its_successor() {
    let cluster = mock(3, &[("t", 1)]);
    let producer = producer(&cluster);
    producer.send(numbered(0)).await.unwrap();
    cluster.move_broker(1).unwrap();
    producer.send(numbered(1)).await.unwrap();
    cluster.stop_broker(1).unwrap();
    producer.send(numbered(2)).await.unwrap();
    assert_eq!(log(&cluster, 0), upto(3));
}

#[tokio::test(start_paused = true)]
async fn a_recreated_or_grown_topic_is_reported_and_written_to() {
    let logs = Logs::capture(tracing::Level::WARN);
    let cluster = mock(2, &[("t", 3)]);
    let (report, changes) = mpsc::channel();
    let client = client_builder(&cluster).set("metadata.max.age.ms", "1000").build().unwrap();
    let producer = (client.producer().linger(MINUTE / 6))
        .on_partition_count_change(move |c| report.send((c.before(), c.after())).unwrap())
        .build()
        .unwrap();
    cluster.move_leader("t", 0, 2).unwrap();
    offsets(enqueue(&producer, 0, 0..2)).await;

    let (kept, orphan) = (enqueue(&producer, 0, 2..3), enqueue(&producer, 2, 3..4).remove(0));
    cluster.delete_topic("t").unwrap();
    cluster.create_topic("t", 2).unwrap();
    assert_eq!(failure(orphan).await.kind(), ErrorKind::UnknownPartition);
    assert_eq!(offsets(kept).await, [0]);
    assert!(logs.text().contains("recreated"), "{}", logs.text());

    cluster.grow_topic("t", 4).unwrap();
    sleep(Duration::from_secs(3)).await;
    assert_eq!(offsets(enqueue(&producer, 2, 4..5)).await, [0]);
    assert_eq!(changes.try_iter().collect::<Vec<_>>(), [(3, 2), (2, 4)]);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_fails_its_records_without_a_storm_of_requests() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = producer(&cluster);
    producer.send(numbered(0)).await.unwrap();
    cluster.delete_topic("t").unwrap();
    assert_eq!(failure(producer.send(numbered(1))).await.kind(), ErrorKind::UnknownTopic);
    assert!(cluster.all_requests().len() < 150, "{}", cluster.all_requests().len());
}

#[tokio::test(start_paused = true)]
async fn an_idle_topic_is_no_longer_followed_and_its_numbering_goes_on() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = producer(&cluster);
    producer.send(numbered(0)).await.unwrap();
    sleep(MINUTE * 15).await;
    let requests = cluster.request_count(Api::Metadata);
    sleep(MINUTE * 15).await;
    assert_eq!(cluster.request_count(Api::Metadata), requests);
    producer.send(numbered(1)).await.unwrap();
    assert_eq!(stamps(&cluster, 0), [(0, 0), (0, 1)]);
}

#[tokio::test(start_paused = true)]
async fn refused_credentials_fail_records_at_once_unless_they_are_to_be_waited_out() {
    let cluster = mock(1, &[("t", 1)]);
    let refusal = refuse(Api::ApiVersions, ErrorCode::SASL_AUTHENTICATION_FAILED).always();
    let refusal = cluster.inject(refusal);
    let start = Instant::now();
    let error = failure(producer(&cluster).send(numbered(0))).await;
    assert!(error.kind() == ErrorKind::Authentication && start.elapsed().as_secs() == 0, "{error}");

    let patient = builder(&cluster).wait_out_refusals(true).build().unwrap();
    let deliveries = enqueue(&patient, 0, 1..2);
    sleep(MINUTE).await;
    refusal.release();
    assert_eq!(offsets(deliveries).await, [0]);
}
