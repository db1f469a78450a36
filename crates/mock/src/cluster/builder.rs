//! Settings for a new cluster.

use std::io;
use std::time::Duration;

use super::{MockCluster, invalid};
use crate::Api;
use crate::state::{Settings, bounded};

const MAX_BROKERS: usize = 1000;

/// Settings for a [`MockCluster`]. The defaults are Kafka 4's unless a method says otherwise.
///
/// ```
/// # fn main() -> std::io::Result<()> {
/// let cluster = milena_mock::MockCluster::builder().brokers(3).auto_create_topics(6).start()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(super) brokers: usize,
    pub(super) in_memory: bool,
    pub(super) own_thread: bool,
    pub(super) first_port: u16,
    pub(super) settings: Settings,
    kafka_2_1: bool,
}

impl Builder {
    pub(super) fn new() -> Self {
        let settings = Settings {
            cluster_id: None,
            auto_create_partitions: None,
            initial_rebalance_delay: Duration::ZERO,
            min_session_timeout: Duration::from_secs(6),
            consumer_protocol: true,
            consumer_heartbeat_interval: Duration::from_secs(5),
            consumer_session_timeout: Duration::from_secs(45),
            transaction_version: 2,
            features_epoch: 0,
            retention_bytes: None,
        };
        Self {
            brokers: 1,
            in_memory: false,
            own_thread: false,
            first_port: 0,
            settings,
            kafka_2_1: false,
        }
    }

    /// The number of brokers, whose ids count from 1. The default is one.
    pub fn brokers(mut self, count: usize) -> Self {
        self.brokers = count;
        self
    }

    /// The id that the cluster reports. All mock clusters have the same one by default, so give
    /// each its own where a client must tell them apart.
    pub fn cluster_id(mut self, id: impl Into<String>) -> Self {
        self.settings.cluster_id = Some(id.into());
        self
    }

    /// Opens no sockets. Clients come in through [`MockCluster::connect`], which makes a paused
    /// clock usable.
    pub fn in_memory(mut self) -> Self {
        self.in_memory = true;
        self
    }

    /// Listens on this port and the ones after it. By default the system chooses.
    pub fn port(mut self, first: u16) -> Self {
        self.first_port = first;
        self
    }

    /// Runs on a thread of its own even inside a tokio runtime, for clients that block.
    pub fn own_thread(mut self) -> Self {
        self.own_thread = true;
        self
    }

    /// Creates unknown topics, with this many partitions, for Metadata requests that allow it.
    /// Unlike in Kafka, this is off by default.
    pub fn auto_create_topics(mut self, partitions: i32) -> Self {
        self.settings.auto_create_partitions = Some(partitions);
        self
    }

    /// Deletes a partition's oldest batches to keep it within this size. By default all is kept.
    pub fn retention_bytes(mut self, bytes: usize) -> Self {
        self.settings.retention_bytes = Some(bytes);
        self
    }

    /// `group.initial.rebalance.delay.ms`. Unlike in Kafka, the default is zero.
    pub fn initial_rebalance_delay(mut self, delay: Duration) -> Self {
        self.settings.initial_rebalance_delay = bounded(delay);
        self
    }

    /// `group.min.session.timeout.ms`, which is 6 s by default.
    pub fn min_session_timeout(mut self, timeout: Duration) -> Self {
        self.settings.min_session_timeout = timeout;
        self
    }

    /// Turns the consumer protocol (KIP-848) off. Its APIs are still listed, and answer
    /// UNSUPPORTED_VERSION.
    pub fn without_consumer_protocol(mut self) -> Self {
        self.settings.consumer_protocol = false;
        self
    }

    /// `group.consumer.heartbeat.interval.ms`, which is 5 s by default.
    pub fn consumer_heartbeat_interval(mut self, interval: Duration) -> Self {
        self.settings.consumer_heartbeat_interval = bounded(interval);
        self
    }

    /// `group.consumer.session.timeout.ms`, which is 45 s by default.
    pub fn consumer_session_timeout(mut self, timeout: Duration) -> Self {
        self.settings.consumer_session_timeout = bounded(timeout);
        self
    }

    /// The finalized level of `transaction.version`, which is 2 by default.
    pub fn transaction_version(mut self, level: i16) -> Self {
        self.settings.transaction_version = level;
        self
    }

    /// Offers only the APIs and versions that Kafka 2.1 has.
    pub fn kafka_2_1(mut self) -> Self {
        self.kafka_2_1 = true;
        self.without_consumer_protocol().transaction_version(0)
    }

    /// Starts the cluster on the current tokio runtime or, outside one, on a thread of its own.
    ///
    /// A current runtime must have its timers enabled, and its I/O too if there are sockets.
    pub fn start(self) -> io::Result<MockCluster> {
        if !(1..=MAX_BROKERS).contains(&self.brokers) {
            return Err(invalid(format!("a mock cluster has 1 to {MAX_BROKERS} brokers")));
        }
        if !(1..=255).contains(&self.settings.cluster_id().len()) {
            return Err(invalid("a cluster id is 1 to 255 bytes long"));
        }
        let cluster = MockCluster::launch(&self)?;
        for &api in Api::ALL.iter().filter(|_| self.kafka_2_1) {
            cluster.cap_version(api, api.newest_in_kafka_2_1());
        }
        Ok(cluster)
    }
}
