//! The metrics as the application reads them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Distribution;
use crate::error::Error;
use crate::topic::TopicPartition;

/// A snapshot of the metrics of a client and everything built from it. Counts start when the client
/// is built.
///
/// ```no_run
/// # fn example(kafka: milena::Client) {
/// let metrics = kafka.metrics();
/// println!("{} written, {} failed", metrics.records_written(), metrics.records_failed());
/// for broker in metrics.brokers() {
///     println!("{}: p99 {} µs", broker.address(), broker.round_trip_micros().quantile(0.99));
/// }
/// # }
/// ```
#[doc(alias = "Statistics")]
#[derive(Debug, Clone, Default)]
pub struct Metrics {
    pub(super) brokers: Vec<BrokerMetrics>,
    pub(super) partitions: Vec<PartitionMetrics>,
    pub(super) batch_records: Distribution,
    pub(super) batch_bytes: Distribution,
    pub(super) batch_retries: u64,
    pub(super) records_failed: u64,
    pub(super) records_delivered: u64,
    pub(super) bytes_delivered: u64,
    pub(super) rebalances: u64,
    pub(super) commits: u64,
    pub(super) commits_failed: u64,
    pub(super) metadata_age: Option<Duration>,
}

impl Metrics {
    /// Each broker that the client has tried to reach, by id, and then the bootstrap addresses.
    pub fn brokers(&self) -> &[BrokerMetrics] {
        &self.brokers
    }

    /// Each partition that a producer writes or a consumer reads, once for each that does.
    pub fn partitions(&self) -> &[PartitionMetrics] {
        &self.partitions
    }

    /// Records that brokers have acknowledged.
    pub fn records_written(&self) -> u64 {
        self.batch_records.sum()
    }

    /// Records that were accepted for sending and ended in an error.
    pub fn records_failed(&self) -> u64 {
        self.records_failed
    }

    /// The number of records in each acknowledged batch.
    pub fn batch_records(&self) -> &Distribution {
        &self.batch_records
    }

    /// The size of each acknowledged batch, after compression.
    pub fn batch_bytes(&self) -> &Distribution {
        &self.batch_bytes
    }

    /// How often a batch had to be sent again.
    pub fn batch_retries(&self) -> u64 {
        self.batch_retries
    }

    /// Records that consumers have handed to the application.
    pub fn records_delivered(&self) -> u64 {
        self.records_delivered
    }

    /// The size of the delivered records, after decompression.
    pub fn bytes_delivered(&self) -> u64 {
        self.bytes_delivered
    }

    /// Rebalances that consumers have completed.
    pub fn rebalances(&self) -> u64 {
        self.rebalances
    }

    /// Commits that succeeded.
    pub fn commits(&self) -> u64 {
        self.commits
    }

    /// Commits that failed.
    pub fn commits_failed(&self) -> u64 {
        self.commits_failed
    }

    /// The time since metadata was last read, if it ever was.
    pub fn metadata_age(&self) -> Option<Duration> {
        self.metadata_age
    }
}

/// The metrics for one broker, over all the client's connections to it.
#[derive(Debug, Clone, Default)]
pub struct BrokerMetrics {
    pub(super) id: Option<i32>,
    pub(super) address: String,
    pub(super) open_connections: usize,
    pub(super) connects: u64,
    pub(super) errors: u64,
    pub(super) last_error: Option<Error>,
    pub(super) requests_by_api: BTreeMap<&'static str, u64>,
    pub(super) request_wait_micros: Distribution,
    pub(super) requests_in_flight: usize,
    pub(super) timeouts: u64,
    pub(super) batch_retries: u64,
    pub(super) batch_wait_micros: Distribution,
    pub(super) bytes_sent: u64,
    pub(super) bytes_received: u64,
    pub(super) round_trip_micros: Distribution,
    pub(super) throttled: Duration,
}

impl BrokerMetrics {
    /// The broker's id, or `None` for a bootstrap address.
    pub fn id(&self) -> Option<i32> {
        self.id
    }

    /// The address of the last connection attempt, as `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Connections that are ready for requests. Idle ones close, so 0 need not mean a failure.
    pub fn open_connections(&self) -> usize {
        self.open_connections
    }

    /// Connections that have finished their handshake, open or not.
    pub fn connects(&self) -> u64 {
        self.connects
    }

    /// Connection attempts that failed, and connections that broke with a request in flight.
    pub fn errors(&self) -> u64 {
        self.errors
    }

    /// The latest such failure, unless a connection has been made since.
    pub fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    /// Requests sent.
    pub fn requests(&self) -> u64 {
        self.requests_by_api.values().sum()
    }

    /// Requests sent, by the name of their API, such as `Produce`.
    pub fn requests_by_api(&self) -> impl Iterator<Item = (&str, u64)> {
        self.requests_by_api.iter().map(|(api, count)| (*api, *count))
    }

    /// Microseconds that each request waited for its connection, as under a throttle.
    pub fn request_wait_micros(&self) -> &Distribution {
        &self.request_wait_micros
    }

    /// Requests that await their response, fetches included.
    pub fn requests_in_flight(&self) -> usize {
        self.requests_in_flight
    }

    /// The [`errors`](Self::errors) that were timeouts.
    pub fn timeouts(&self) -> u64 {
        self.timeouts
    }

    /// How often a batch that was sent here had to be sent again.
    pub fn batch_retries(&self) -> u64 {
        self.batch_retries
    }

    /// Microseconds from each batch's first record to its first sending.
    pub fn batch_wait_micros(&self) -> &Distribution {
        &self.batch_wait_micros
    }

    /// Bytes sent, not counting those that TLS adds.
    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent
    }

    /// Bytes received, not counting those that TLS adds.
    pub fn bytes_received(&self) -> u64 {
        self.bytes_received
    }

    /// Microseconds from each request to its response, which includes a fetch's wait for data.
    pub fn round_trip_micros(&self) -> &Distribution {
        &self.round_trip_micros
    }

    /// The total time for which the broker has throttled the client.
    pub fn throttled(&self) -> Duration {
        self.throttled
    }
}

/// The metrics for one partition, in one producer or consumer.
#[derive(Debug, Clone)]
pub struct PartitionMetrics {
    partition: TopicPartition,
    consumed: bool,
    buffered_bytes: usize,
    lag: Option<u64>,
    done_lag: Option<u64>,
}

impl PartitionMetrics {
    pub(crate) fn produced(partition: TopicPartition, buffered_bytes: usize) -> Self {
        Self { partition, consumed: false, buffered_bytes, lag: None, done_lag: None }
    }

    pub(crate) fn consumed(
        partition: TopicPartition,
        buffered_bytes: usize,
        lag: Option<u64>,
        done_lag: Option<u64>,
    ) -> Self {
        Self { partition, consumed: true, buffered_bytes, lag, done_lag }
    }

    /// Which partition.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// Whether the metrics are a consumer's. If not, they are a producer's.
    pub fn is_consumed(&self) -> bool {
        self.consumed
    }

    /// Bytes fetched and not yet handed over, or enqueued and not yet acknowledged.
    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// How many offsets a consumer's position is behind the end, once it knows both.
    pub fn lag(&self) -> Option<u64> {
        self.lag
    }

    /// How many offsets lie between a consumer's first record that is not done and the end. Unlike
    /// [`lag`](Self::lag), it counts the records that a stuck handler holds, so alert on this one.
    pub fn done_lag(&self) -> Option<u64> {
        self.done_lag
    }
}
