//! Share consumers and queue consumers.

mod acquiring;
mod data;
mod faults;
mod joining;
mod queue;

use std::time::Duration;

use milena::Client;
use milena::consumer::ResetPolicy;
use milena::share::{ShareConsumer, ShareConsumerBuilder, ShareRecord};
use milena_mock::{Api, MockCluster, ShareRecordState};

use crate::support::{client, in_time, mock};

const GROUP: &str = "workers";
const TOPIC: &str = "jobs";
const SECOND: Duration = Duration::from_secs(1);
/// The mock's default, which is Kafka's.
const LOCK: Duration = Duration::from_secs(30);

/// Each partition has one record batch of `records`, and a broker of its own while they last.
fn jobs(brokers: usize, partitions: i32, records: usize) -> MockCluster {
    let cluster = mock(brokers, &[(TOPIC, partitions)]);
    cluster.set_group_config(GROUP, "share.heartbeat.interval.ms", "1000").unwrap();
    (0..partitions).for_each(|partition| add(&cluster, partition, records));
    cluster
}

fn add(cluster: &MockCluster, partition: i32, records: usize) {
    if records > 0 {
        cluster.append(TOPIC, partition, (0..records).map(|it| it.to_string())).unwrap();
    }
}

fn as_kafka_4_1(cluster: &MockCluster) {
    [Api::ShareFetch, Api::ShareAcknowledge]
        .into_iter()
        .for_each(|api| cluster.cap_version(api, 1));
}

fn builder(client: &Client) -> ShareConsumerBuilder {
    client.share_consumer().group(GROUP).topics([TOPIC]).reset(ResetPolicy::Earliest)
}

fn member(cluster: &MockCluster) -> ShareConsumer {
    builder(&client(cluster)).build().unwrap()
}

async fn take(consumer: &ShareConsumer, count: usize) -> Vec<ShareRecord> {
    let mut records = Vec::new();
    while records.len() < count {
        records.extend(in_time("records", consumer.recv()).await.unwrap());
    }
    records
}

async fn take_one(consumer: &ShareConsumer) -> ShareRecord {
    let [record] = take(consumer, 1).await.try_into().unwrap();
    record
}

/// The state and delivery count of each offset that the group has reached, over all partitions.
fn fates(cluster: &MockCluster) -> Vec<(ShareRecordState, u32)> {
    let partitions = cluster.topics().into_iter().find(|(name, _)| name == TOPIC).unwrap().1;
    let records =
        (0..partitions).flat_map(|it| cluster.share_records(GROUP, TOPIC, it).unwrap_or_default());
    records.map(|it| (it.state(), it.delivery_count() as u32)).collect()
}

fn count(cluster: &MockCluster, state: ShareRecordState) -> usize {
    fates(cluster).iter().filter(|fate| fate.0 == state).count()
}
