//! The sizes of fetches, and the connections that a consumer holds.

use std::sync::Arc;

use milena_mock::{Api, MockCluster};
use milena_rdkafka::consumer::{BaseConsumer, Consumer};

use crate::support::{Diary, PATIENCE, POLL, Properties, TOPIC, config, next_offset, until};

fn cluster(brokers: usize, partitions: i32) -> MockCluster {
    let cluster = MockCluster::builder().brokers(brokers).own_thread().start().unwrap();
    cluster.create_topic(TOPIC, partitions).unwrap();
    cluster
}

fn member(cluster: &MockCluster, properties: Properties<'_>, diary: &Diary) -> BaseConsumer<Diary> {
    let mut config = config(properties);
    config.set("bootstrap.servers", cluster.bootstrap()).set("group.id", "readers");
    let config = config.set("auto.offset.reset", "earliest");
    let consumer: BaseConsumer<Diary> = config.create_with_context(diary.clone()).unwrap();
    consumer.subscribe(&[TOPIC]).unwrap();
    consumer
}

#[test]
fn a_settled_consumer_holds_two_more_connections_than_there_are_brokers() {
    let cluster = cluster(3, 6);
    cluster.append(TOPIC, 0, ["value"]).unwrap();
    let consumer = member(&cluster, &[], &Diary::default());
    next_offset(&consumer);
    (0..6).for_each(|partition| _ = consumer.fetch_watermarks(TOPIC, partition, PATIENCE).unwrap());
    assert!(cluster.connection_count() > 5);
    let settle = |condition: &dyn Fn() -> bool| {
        until("the consumer to settle", || {
            (consumer.poll(POLL).is_none() && condition()).then_some(())
        });
    };
    settle(&|| cluster.connection_count() <= 5);

    let (dials, heartbeats) =
        (cluster.request_count(Api::ApiVersions), cluster.request_count(Api::Heartbeat));
    settle(&|| cluster.request_count(Api::Heartbeat) > heartbeats + 1);
    assert_eq!((cluster.connection_count(), cluster.request_count(Api::ApiVersions)), (5, dials));
}

#[test]
fn a_raised_fetch_size_is_honoured_or_the_queue_is_named() {
    let raised = ("max.partition.fetch.bytes", "25000000");
    for properties in [&[raised][..], &[raised, ("queued.max.messages.kbytes", "65536")]] {
        let (cluster, diary) = (cluster(1, 1), Diary::default());
        (0..24).for_each(|_| _ = cluster.append(TOPIC, 0, [vec![0; 1_000_000]]).unwrap());
        let consumer = member(&cluster, properties, &diary);
        (0..24).for_each(|offset| assert_eq!(next_offset(&consumer), offset));
        // A fetch of the idle session names no partition, so it is shorter than the first.
        let sizes = Vec::from_iter(cluster.requests(Api::Fetch).iter().map(|it| it.body().len()));
        let named = sizes.iter().filter(|&&size| size >= sizes[0]).count();
        let is_capped = properties.len() == 2;
        assert!(if is_capped { named >= 3 } else { named <= 2 }, "{sizes:?}");
        let warns =
            |line: &String| line.contains("`queued.max.messages.kbytes` keeps them smaller");
        assert_eq!(diary.read().logs.iter().any(warns), is_capped);
    }
}

#[test]
fn split_queues_of_a_wide_topic_are_drained_in_few_fetches() {
    let cluster = cluster(1, 2000);
    for partition in 0..2000 {
        cluster.append(TOPIC, partition, vec![vec![0; 1000]; 20]).unwrap();
    }
    let consumer = Arc::new(member(&cluster, &[], &Diary::default()));
    let queues =
        Vec::from_iter((0..2000).map(|it| consumer.split_partition_queue(TOPIC, it).unwrap()));
    let mut left = 40_000;
    until("every message", || {
        assert!(consumer.poll(POLL).is_none());
        for queue in &queues {
            left -= std::iter::from_fn(|| queue.poll(std::time::Duration::ZERO)).flatten().count();
        }
        (left == 0).then_some(())
    });
    let fetches = cluster.request_count(Api::Fetch);
    assert!(fetches < 100, "{fetches} fetches");
}
