//! Which partition a record goes to.

use milena::ErrorKind;
use milena::producer::{Partitions, Unkeyed};
use tokio::time::sleep;

use super::*;
use crate::support::{assert_says, mock};

async fn partition_of(producer: &Producer, key: Option<&str>) -> i32 {
    producer.send(numbered(0).maybe_key(key)).await.unwrap().partition()
}

async fn key_for(producer: &Producer, partition: i32) -> String {
    for key in (0..100).map(|n| format!("key {n}")) {
        let probe = producer.enqueue(Record::to("probe").key(&key)).await.unwrap();
        producer.flush().await.unwrap();
        if probe.await.unwrap().partition() == partition {
            return key;
        }
    }
    panic!("no key maps to {partition}");
}

fn counts(cluster: &MockCluster, partitions: i32) -> Vec<usize> {
    (0..partitions).map(|partition| log(cluster, partition).len()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_mix_of_unkeyed_keyed_and_explicit_records_makes_one_batch_for_each_partition() {
    let cluster = mock(3, &[("t", 4), ("probe", 4)]);
    let producer = builder(&cluster).unkeyed(Unkeyed::RoundRobin).linger(MINUTE).build().unwrap();
    let (a, b) = (key_for(&producer, 2).await, key_for(&producer, 1).await);
    producer.partition_count("t").await.unwrap();
    for number in 1..=9 {
        let record = match number {
            2 | 5 => numbered(number).key(&a),
            6 => numbered(number).partition(3),
            7 => numbered(number).key(&b),
            _ => numbered(number),
        };
        producer.enqueue(record).await.unwrap();
        sleep(Duration::from_millis(20)).await;
    }
    producer.flush().await.unwrap();
    for (partition, expected) in (0..).zip([&[1, 9][..], &[3, 7], &[2, 4, 5], &[6, 8]]) {
        assert_eq!(log(&cluster, partition), expected);
        assert_eq!(cluster.batches("t", partition).unwrap().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn each_named_partitioner_has_its_hash_and_its_rule_for_missing_keys() {
    // The partitions among 100 of the key "foobar", of an empty key, and of no key.
    for (name, keyed, empty, none) in [
        ("murmur2_random", 66, Some(81), None),
        ("murmur2", 66, Some(81), Some(81)),
        ("consistent_random", 69, None, None),
        ("consistent", 69, Some(0), Some(0)),
        ("fnv1a_random", 76, Some(35), None),
        ("fnv1a", 76, Some(35), Some(35)),
    ] {
        let cluster = mock(1, &[("t", 100)]);
        let producer = builder(&cluster).set("partitioner", name).build().unwrap();
        for (key, expected) in [(Some("foobar"), Some(keyed)), (Some(""), empty), (None, none)] {
            let (first, second) =
                (partition_of(&producer, key).await, partition_of(&producer, key).await);
            assert_eq!((first == second).then_some(first), expected, "{name}, key {key:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn unkeyed_records_fill_one_batch_at_a_time_and_spread_evenly() {
    let cluster = mock(1, &[("t", 4)]);
    let producer = builder(&cluster).batch_records(10).linger(MINUTE).build().unwrap();
    (0..80).for_each(|number| drop(producer.try_enqueue(numbered(number)).unwrap()));
    producer.flush().await.unwrap();
    assert_eq!(counts(&cluster, 4), [20; 4]);
    assert!(log(&cluster, 0).chunks(10).all(|batch| batch[9] == batch[0] + 9));
}

#[tokio::test(start_paused = true)]
async fn unkeyed_records_avoid_a_leaderless_partition_and_keyed_ones_wait_for_it() {
    for unkeyed in [Unkeyed::Sticky, Unkeyed::RoundRobin, Unkeyed::Random] {
        let cluster = mock(3, &[("t", 3), ("probe", 3)]);
        cluster.move_leader("t", 1, None).unwrap();
        let producer = builder(&cluster).unkeyed(unkeyed).build().unwrap();
        let key = key_for(&producer, 1).await;
        let keyed = producer.enqueue(numbered(99).key(&key)).await.unwrap();
        for _ in 0..20 {
            assert_ne!(partition_of(&producer, None).await, 1);
        }
        assert!(counts(&cluster, 3)[0] > 0 && counts(&cluster, 3)[2] > 0);
        cluster.move_leader("t", 1, 2).unwrap();
        assert_eq!(keyed.await.unwrap().partition(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn unkeyed_records_avoid_a_slow_or_unreachable_broker_until_it_recovers() {
    for slow in [true, false] {
        let cluster = mock(2, &[("t", 2)]);
        let producer = builder(&cluster).batch_records(1).build().unwrap();
        producer.partition_count("t").await.unwrap();
        if slow {
            cluster.inject(Fault::on(Api::Produce).broker(2).hold());
        } else {
            cluster.set_reachable(2, false).unwrap();
        }
        let stream = async || {
            for number in 0..100 {
                producer.enqueue(numbered(number)).await.unwrap();
                sleep(Duration::from_millis(10)).await;
            }
        };
        stream().await;
        assert!(counts(&cluster, 2)[0] >= 95, "{:?}", counts(&cluster, 2));

        cluster.clear_faults();
        cluster.set_reachable(2, true).unwrap();
        producer.flush().await.unwrap();
        stream().await;
        assert!(counts(&cluster, 2)[1] >= 45, "{:?}", counts(&cluster, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn an_explicit_partition_keeps_its_key_and_a_missing_one_fails_alone() {
    let cluster = mock(1, &[("t", 2)]);
    let producer = producer(&cluster);
    let [before, missing, after] =
        [1, 2, 1].map(|p| producer.try_enqueue(numbered(0).key("k").partition(p)).unwrap());
    assert_says(&failure(missing).await, "partitions 0 to 1");
    assert_eq!(offsets(vec![before, after]).await, [0, 1]);
    assert_eq!(cluster.records("t", 1).unwrap()[0].key(), Some(&b"k"[..]));
    let rejected = producer.try_enqueue(numbered(0).partition(-1)).unwrap_err();
    assert_eq!(rejected.error().kind(), ErrorKind::UnknownPartition);
}

#[tokio::test(start_paused = true)]
async fn a_custom_partitioner_sees_the_key_the_count_and_what_is_available() {
    let cluster = mock(1, &[("t", 5)]);
    cluster.move_leader("t", 4, None).unwrap();
    let rule = |key: Option<&[u8]>, partitions: &Partitions| match key? {
        b"last" => (0..partitions.count()).rfind(|&p| partitions.is_available(p)),
        b"beyond" => Some(partitions.count()),
        b"panic" => panic!("on purpose"),
        _ => None,
    };
    let producer = builder(&cluster).partitioner(rule).build().unwrap();
    // The first of these is placed by the producer's task, and the second by its sender.
    for _ in 0..2 {
        let error = failure(producer.send(numbered(0).key("panic"))).await;
        assert_eq!(error.kind(), ErrorKind::Handler);
    }
    assert_eq!(partition_of(&producer, Some("last")).await, 3);
    assert_eq!(partition_of(&producer, Some("foobar")).await, 1);
    let error = failure(producer.send(numbered(0).key("beyond"))).await;
    assert_eq!(error.kind(), ErrorKind::UnknownPartition);
}
