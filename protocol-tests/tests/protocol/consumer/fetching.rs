//! Fetch sessions, leaders, followers and failing brokers.

use milena::ErrorKind;
use milena_mock::Fault;
use tokio::time::Instant;

use super::*;
use crate::support::client_builder;

#[tokio::test(start_paused = true)]
async fn a_session_names_only_what_changed_and_forgets_a_paused_partition() {
    let cluster = cluster(1, 3);
    let consumer = reader(&cluster, 0..3);
    assert_silent(&consumer).await;
    let (_, idle) = fetches(&cluster).pop().unwrap();
    assert!(idle.session_id != 0 && idle.session_epoch > 1 && idle.topics.is_empty(), "{idle:?}");

    consumer.pause([(TOPIC, 2)]).unwrap();
    append(&cluster, 1, 0..3);
    read(&consumer, 3).await;
    assert_silent(&consumer).await;
    let forgotten = fetches(&cluster).into_iter().flat_map(|(_, it)| it.forgotten_topics_data);
    assert_eq!(forgotten.flat_map(|topic| topic.partitions).collect::<Vec<_>>(), [2]);
    assert_eq!((fetch_offsets(&cluster, 0), fetch_offsets(&cluster, 1)), (vec![0], vec![0, 3]));

    append(&cluster, 2, 0..2);
    consumer.resume([(TOPIC, 2)]).unwrap();
    assert_eq!(recv(&consumer).await.partition(), 2);
}

#[tokio::test(start_paused = true)]
async fn reading_goes_on_after_an_evicted_session_a_lost_reply_or_a_throttle() {
    let cluster = cluster(1, 2);
    let consumer = reader(&cluster, 0..2);
    let fault = |fault: Fault| drop(cluster.inject(fault));
    let troubles: [&dyn Fn(); 5] = [
        &|| cluster.evict_fetch_sessions(),
        &|| fault(Fault::on(Api::Fetch).after_applying().disconnect()),
        &|| fault(Fault::on(Api::Fetch).after_applying().drop()),
        &|| fault(Fault::on(Api::Fetch).error(71)),
        &|| fault(Fault::on(Api::Fetch).times(3).throttle(Duration::from_millis(700))),
    ];
    assert_silent(&consumer).await;
    for (offset, trouble) in (0..).zip(troubles) {
        trouble();
        tokio::time::sleep(Duration::from_millis(600)).await;
        append(&cluster, 0, 0..1);
        append(&cluster, 1, 0..1);
        assert_eq!(read(&consumer, 2).await, [offset, offset]);
        assert_silent(&consumer).await;
    }
    let full = fetches(&cluster).iter().filter(|(_, fetch)| fetch.session_epoch == 0).count();
    assert_eq!(full, 5, "each trouble but the throttle costs one full fetch");
}

#[tokio::test(start_paused = true)]
async fn every_fetch_version_works() {
    for version in 4..=17 {
        let cluster = cluster(1, 2);
        cluster.cap_version(Api::Fetch, version);
        let consumer = reader(&cluster, 0..2);
        for round in 0..3 {
            append(&cluster, 1, 0..1);
            assert_eq!(read(&consumer, 1).await, [round], "version {version}");
        }
        assert!(cluster.requests(Api::Fetch).iter().all(|it| it.version() == version));
    }
}

#[tokio::test(start_paused = true)]
async fn a_moved_leader_is_followed_by_its_hint_with_nothing_lost_or_repeated() {
    let cluster = cluster(3, 1);
    let consumer = reader(&cluster, 0..1);
    append(&cluster, 0, 0..1);
    read(&consumer, 1).await;
    cluster.inject(Fault::on(Api::Metadata).always().error(0).delay(A_WHILE * 100));
    let started = Instant::now();
    cluster.move_leader(TOPIC, 0, 2).unwrap();
    append(&cluster, 0, 1..2);
    assert_eq!(read(&consumer, 1).await, [1]);
    assert!(started.elapsed() < Duration::from_secs(1));
    assert_eq!(consumer.status()[0].broker(), Some(2));

    cluster.clear_faults();
    cluster.stop_broker(2).unwrap();
    append(&cluster, 0, 2..3);
    assert_eq!(read(&consumer, 1).await, [2]);
    assert_silent(&consumer).await;
}

async fn reading_from_follower() -> (MockCluster, Consumer) {
    let cluster = cluster(3, 1);
    for broker in 1..=3 {
        cluster.set_rack(broker, &format!("rack-{broker}")).unwrap();
    }
    append(&cluster, 0, 0..5);
    let client = client_builder(&cluster).rack("rack-3").build().unwrap();
    let consumer = assigned(&client, 0..1).build().unwrap();
    assert_eq!(read(&consumer, 5).await, range(0..5));
    assert_eq!(consumer.status()[0].broker(), Some(3));
    (cluster, consumer)
}

#[tokio::test(start_paused = true)]
async fn any_failure_at_a_follower_leads_back_to_the_leader_without_a_reset() {
    let at_follower = || Fault::on(Api::Fetch).broker(3).always();
    for fault in [at_follower().error(1), at_follower().error(6), at_follower().disconnect()] {
        let (cluster, consumer) = reading_from_follower().await;
        let fault = cluster.inject(fault);
        fault.wait_for_hits(1).await;
        append(&cluster, 0, 5..8);
        assert!(matches!(event(&consumer).await, Event::Records(it) if offsets(&it) == [5, 6, 7]));
        assert_eq!((consumer.status()[0].broker(), fault.hits()), (Some(1), 1));
        assert_eq!(cluster.request_count(Api::ListOffsets), 1);

        fault.release();
        eventually("the follower again", || consumer.status()[0].broker() == Some(3)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_leader_is_asked_for_offsets_and_the_choice_of_follower_expires() {
    let (cluster, consumer) = reading_from_follower().await;
    consumer.seek((TOPIC, 0), Position::BeforeEnd(1)).unwrap();
    assert_eq!(read(&consumer, 1).await, [4]);
    assert!(cluster.requests(Api::ListOffsets).iter().all(|request| request.broker() == 1));

    cluster.set_rack(3, "far").unwrap();
    cluster.set_rack(2, "rack-3").unwrap();
    eventually("the nearer follower", || consumer.status()[0].broker() == Some(2)).await;
    append(&cluster, 0, 5..6);
    assert_eq!(read(&consumer, 1).await, [5]);
}

#[tokio::test(start_paused = true)]
async fn failing_partitions_back_off_together_and_are_reported_once_late() {
    let cluster = cluster(1, 50);
    let failing = cluster.inject(Fault::on(Api::Fetch).always().topic(TOPIC).error(56));
    let started = Instant::now();
    let consumer = reader(&cluster, 0..50);
    let error = failure(&consumer).await;
    assert!(error.is_retriable() && started.elapsed() >= Duration::from_secs(60), "{error}");
    assert!(failing.hits() < 100, "{} fetches in a minute", failing.hits());
    assert_silent(&consumer).await;

    failing.release();
    append(&cluster, 49, 0..1);
    assert_eq!(read(&consumer, 1).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_answers_at_once_with_nothing_is_not_hammered() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..1);
    let empty = cluster.inject(Fault::on(Api::Fetch).always().omit());
    let consumer = reader(&cluster, 0..1);
    let hammered = tokio::select! {
        biased;
        () = empty.wait_for_hits(100) => true,
        () = assert_silent(&consumer) => false,
    };
    assert!(!hammered);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_read_at_all_is_named_within_a_deadline() {
    let cluster = cluster(1, 1);
    assert_eq!(failure(&reader(&cluster, 5..6)).await.kind(), ErrorKind::UnknownPartition);
    let missing = client(&cluster).consumer().assign([(("absent", 0), Position::Beginning)]);
    assert_eq!(failure(&missing.build().unwrap()).await.kind(), ErrorKind::UnknownTopic);
    cluster.stop_broker(1).unwrap();
    assert_eq!(failure(&reader(&cluster, 0..1)).await.kind(), ErrorKind::Connection);
}

#[tokio::test(start_paused = true)]
async fn an_idle_partitions_long_poll_does_not_hold_up_a_busy_one() {
    let cluster = cluster(1, 2);
    append_sized(&cluster, 0, 200, 1000);
    let consumer = assigned(&client(&cluster), 0..2).set("max.partition.fetch.bytes", "3000");
    let consumer = consumer.max_poll_records(1).build().unwrap();
    let started = Instant::now();
    for _ in 0..200 {
        recv(&consumer).await;
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert!(started.elapsed() < Duration::from_millis(600), "{:?}", started.elapsed());
}
