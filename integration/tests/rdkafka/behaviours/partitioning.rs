//! Which partition a record goes to. A difference here would move keys without any error.

use std::collections::BTreeSet;

use integration::{PATIENCE, Properties};
use rdkafka::Message;
use rdkafka::producer::Producer;

use super::support::{config, record, reporting, topic, until};

const PARTITIONS: i32 = 7;
const KEYS: [&str; 6] =
    ["a", "key", "user-1", "order:20394", "Grüße", "0123456789abcdef0123456789abcdef!"];
const BY_CRC32: [i32; 6] = [4, 5, 5, 0, 2, 3];
const BY_MURMUR2: [i32; 6] = [5, 4, 3, 2, 4, 4];
const BY_FNV1A: [i32; 6] = [6, 4, 1, 1, 5, 5];

const NOT_STICKY: (&str, &str) = ("sticky.partitioning.linger.ms", "0");

fn partitions_of(topic: &str, properties: Properties, keys: &[Option<&str>]) -> Vec<i32> {
    let (producer, reports) = reporting(&config(properties));
    // Librdkafka sticks to a partition only once it knows the leaders.
    producer.send(record(topic, 0).partition(0)).unwrap();
    producer.flush(PATIENCE).unwrap();
    for (id, key) in keys.iter().enumerate() {
        let mut record = record(topic, id);
        record.key = *key;
        producer.send(record).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    let mut reports = reports.all().split_off(1);
    reports.sort_by_key(|report| report.id);
    assert!(reports.len() == keys.len() && reports.iter().all(|report| report.error.is_none()));
    reports.iter().map(|report| report.message.partition()).collect()
}

fn spread_of(topic: &str, properties: Properties, key: Option<&str>) -> BTreeSet<i32> {
    partitions_of(topic, properties, &[key; 100]).into_iter().collect()
}

#[test]
fn keys_go_by_crc32_unless_another_partitioner_is_named() {
    let (topic, keys) = (topic(PARTITIONS), KEYS.map(Some));
    assert_eq!(partitions_of(&topic, &[], &keys), BY_CRC32);
    for (name, expected) in [
        ("consistent", BY_CRC32),
        ("consistent_random", BY_CRC32),
        ("murmur2", BY_MURMUR2),
        ("murmur2_random", BY_MURMUR2),
        ("fnv1a", BY_FNV1A),
        ("fnv1a_random", BY_FNV1A),
    ] {
        assert_eq!(partitions_of(&topic, &[("partitioner", name)], &keys), expected, "{name}");
    }
}

#[test]
fn null_and_empty_keys_stick_to_one_partition_and_then_move_on() {
    let topic = topic(PARTITIONS);
    for key in [None, Some("")] {
        let for_long = [("sticky.partitioning.linger.ms", "600000")];
        assert_eq!(spread_of(&topic, &for_long, key).len(), 1, "{key:?}");

        let (producer, reports) = reporting(&config(&[]));
        until("a second partition to be used", || {
            let mut record = record(&topic, 0);
            record.key = key;
            producer.send(record).unwrap();
            producer.flush(PATIENCE).unwrap();
            let reports = reports.all();
            let first = reports[0].message.partition();
            reports.iter().any(|report| report.message.partition() != first).then_some(())
        });
    }
}

#[test]
fn each_partitioner_has_its_own_rule_for_null_and_empty_keys() {
    let topic = topic(PARTITIONS);
    // `None` stands for a random partition.
    for (name, for_null, for_empty) in [
        ("consistent", Some(0), Some(0)),
        ("consistent_random", None, None),
        ("murmur2", Some(2), Some(2)),
        ("murmur2_random", None, Some(2)),
        ("fnv1a", Some(2), Some(2)),
        ("fnv1a_random", None, Some(2)),
    ] {
        for (key, expected) in [(None, for_null), (Some(""), for_empty)] {
            let spread = spread_of(&topic, &[("partitioner", name), NOT_STICKY], key);
            let only = spread.first().copied().filter(|_| spread.len() == 1);
            assert_eq!(only, expected, "{name} put {key:?} in {spread:?}");
        }
    }
}

#[test]
fn the_random_partitioner_ignores_keys() {
    let spread = spread_of(&topic(PARTITIONS), &[("partitioner", "random"), NOT_STICKY], Some("k"));
    assert!(spread.len() > 1);
}
