//! The consumer, through its public API.

mod budget;
mod commits;
mod connections;
mod fetch_sizes;
mod fetching;
mod formats;
mod lag;
mod lifecycle;
mod long_links;
mod positions;
mod reading;
mod rebalances;
mod records;
mod renewals;
mod services;
mod slow_links;
mod stale_leaders;

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::protocol::Decodable;
use milena::consumer::{Batch, Consumer, ConsumerBuilder, Event, Position, Reset};
use milena::{Client, Error};
use milena_mock::{Api, MockCluster};

use crate::support::{client, eventually, in_time};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
/// Longer than any fetch or backoff, and shorter than the time until an outage is reported.
const A_WHILE: Duration = Duration::from_secs(10);

fn cluster(brokers: usize, partitions: i32) -> MockCluster {
    crate::support::mock(brokers, &[(TOPIC, partitions)])
}

/// Appends one record batch whose values are these numbers.
fn append(cluster: &MockCluster, partition: i32, numbers: Range<i64>) {
    cluster.append(TOPIC, partition, numbers.map(|number| number.to_string())).unwrap();
}

/// Appends record batches of one record each.
fn append_sized(cluster: &MockCluster, partition: i32, batches: usize, size: usize) {
    for _ in 0..batches {
        cluster.append(TOPIC, partition, [vec![b'x'; size]]).unwrap();
    }
}

fn assigned(client: &Client, partitions: Range<i32>) -> ConsumerBuilder {
    client.consumer().assign(partitions.map(|partition| ((TOPIC, partition), Position::Committed)))
}

/// A consumer of these partitions that has no group.
fn reader(cluster: &MockCluster, partitions: Range<i32>) -> Consumer {
    assigned(&client(cluster), partitions).build().unwrap()
}

fn member(cluster: &MockCluster) -> ConsumerBuilder {
    client(cluster).consumer().group(GROUP).topics([TOPIC])
}

fn committed(cluster: &MockCluster, partition: i32) -> Option<i64> {
    cluster.committed(GROUP, TOPIC, partition).map(|commit| commit.offset())
}

fn offsets(batch: &Batch) -> Vec<i64> {
    batch.iter().map(|record| record.offset()).collect()
}

fn range(offsets: Range<i64>) -> Vec<i64> {
    offsets.collect()
}

async fn recv(consumer: &Consumer) -> Batch {
    in_time("records", consumer.recv()).await.unwrap()
}

async fn failure(consumer: &Consumer) -> Error {
    in_time("an error", consumer.recv()).await.unwrap_err()
}

async fn event(consumer: &Consumer) -> Event {
    in_time("an event", consumer.next_event()).await.unwrap()
}

async fn reset(consumer: &Consumer) -> Reset {
    match event(consumer).await {
        Event::Reset(reset) => reset,
        other => panic!("expected a reset, not {other:?}"),
    }
}

/// Reads at least `count` records, marks them done, and returns their offsets.
async fn read(consumer: &Consumer, count: usize) -> Vec<i64> {
    let mut seen = Vec::new();
    while seen.len() < count {
        let batch = recv(consumer).await;
        seen.extend(offsets(&batch));
        batch.done();
    }
    seen
}

async fn assert_silent(consumer: &Consumer) {
    let outcome = tokio::time::timeout(A_WHILE, consumer.recv()).await;
    assert!(outcome.is_err(), "expected nothing, not {outcome:?}");
}

async fn until_buffered(consumer: &Consumer, partitions: usize) {
    let buffered = || consumer.status().iter().filter(|it| it.buffered_bytes() > 0).count();
    eventually("data to be fetched", || buffered() >= partitions).await;
}

/// Every fetch so far, with the broker that got it.
fn fetches(cluster: &MockCluster) -> Vec<(i32, FetchRequest)> {
    let decode = |request: milena_mock::Request| {
        let mut body = Bytes::copy_from_slice(request.body());
        (request.broker(), FetchRequest::decode(&mut body, request.version()).unwrap())
    };
    cluster.requests(Api::Fetch).into_iter().map(decode).collect()
}

/// The offsets that fetches have named for a partition, in order.
fn fetch_offsets(cluster: &MockCluster, partition: i32) -> Vec<i64> {
    let topics = fetches(cluster).into_iter().flat_map(|(_, fetch)| fetch.topics);
    let named = topics.flat_map(|topic| topic.partitions).filter(|it| it.partition == partition);
    named.map(|it| it.fetch_offset).collect()
}
