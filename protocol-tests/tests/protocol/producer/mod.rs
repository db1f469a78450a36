//! The producer against the mock cluster.

mod backpressure;
mod batching;
mod closing;
mod deadlines;
mod failover;
mod flushing;
mod hooks;
mod idempotence;
mod long_links;
mod many;
mod memory;
mod metadata;
mod panics;
mod partitioning;
mod services;
mod storm;
mod transactions;

use std::ops::Range;
use std::time::Duration;

use milena::producer::{Delivery, Producer, ProducerBuilder, Record};
use milena::{Error, ErrorCode};
use milena_mock::{Api, Fault, MockCluster};

use crate::support::{client, in_time};

/// A linger that a test would notice having sat out.
const MINUTE: Duration = Duration::from_secs(60);

fn builder(cluster: &MockCluster) -> ProducerBuilder {
    client(cluster).producer()
}

fn producer(cluster: &MockCluster) -> Producer {
    builder(cluster).build().unwrap()
}

/// Most tests write numbers to the topic "t".
fn numbered(number: u32) -> Record<'static> {
    Record::to("t").value(number.to_string())
}

fn enqueue(producer: &Producer, partition: i32, numbers: Range<u32>) -> Vec<Delivery> {
    numbers.map(|n| producer.try_enqueue(numbered(n).partition(partition)).unwrap()).collect()
}

async fn offsets(deliveries: Vec<Delivery>) -> Vec<i64> {
    let receipts = in_time("receipts", futures_util::future::try_join_all(deliveries)).await;
    receipts.unwrap().iter().map(|receipt| receipt.offset().unwrap()).collect()
}

async fn failure<T: std::fmt::Debug>(call: impl Future<Output = Result<T, Error>>) -> Error {
    in_time("a failure", call).await.unwrap_err()
}

fn numbers_of(records: Vec<milena_mock::Record>) -> Vec<u32> {
    let number = |value: &[u8]| str::from_utf8(value).unwrap().trim().parse().unwrap();
    records.iter().map(|record| number(record.value().unwrap())).collect()
}

fn log(cluster: &MockCluster, partition: i32) -> Vec<u32> {
    numbers_of(cluster.records("t", partition).unwrap())
}

/// The epoch and first sequence number of each batch of records.
fn stamps(cluster: &MockCluster, partition: i32) -> Vec<(i16, i32)> {
    let batches = cluster.batches("t", partition).unwrap();
    let batches = batches.iter().filter(|batch| !batch.is_control());
    batches.map(|batch| (batch.producer_epoch(), batch.base_sequence())).collect()
}

fn refuse(api: Api, code: ErrorCode) -> Fault {
    Fault::on(api).error(code.number())
}

fn upto(end: u32) -> Vec<u32> {
    (0..end).collect()
}
