//! Where the client counts. Every call here is per request or per batch, never per record.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::{BrokerMetrics, Metrics, PartitionMetrics};
use crate::config::Address;
use crate::error::{Error, ErrorKind};
use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Meters {
    totals: Mutex<Metrics>,
    brokers: Mutex<BTreeMap<Peer, Arc<BrokerMeter>>>,
    gauges: Mutex<Vec<Weak<dyn PartitionGauges>>>,
    metadata_read_at: Mutex<Option<Instant>>,
}

/// By id where there is one, so that a broker which moves does not leave an entry behind.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Peer {
    Broker(i32),
    Bootstrap(Address),
}

/// A producer or consumer, asked for its partitions' metrics only when a snapshot is taken.
pub(crate) trait PartitionGauges: Send + Sync {
    fn report(&self, into: &mut Vec<PartitionMetrics>);
}

impl Meters {
    pub(crate) fn broker(&self, id: Option<i32>, address: &Address) -> Arc<BrokerMeter> {
        let peer = id.map_or_else(|| Peer::Bootstrap(address.clone()), Peer::Broker);
        let meter = lock(&self.brokers).entry(peer).or_default().clone();
        meter.update(|broker| (broker.id, broker.address) = (id, address.to_string()));
        meter
    }

    /// Drops the metrics of brokers that have left the cluster.
    pub(crate) fn retain_brokers(&self, is_member: impl Fn(i32) -> bool) {
        lock(&self.brokers).retain(|peer, meter| match *peer {
            Peer::Broker(id) => is_member(id) || Arc::strong_count(meter) > 1,
            Peer::Bootstrap(_) => true,
        });
    }

    pub(crate) fn watch_partitions(&self, gauges: Weak<dyn PartitionGauges>) {
        let mut all = lock(&self.gauges);
        all.retain(|gauges| gauges.strong_count() > 0);
        all.push(gauges);
    }

    /// A batch was acknowledged. `bytes` is its size on the wire.
    pub(crate) fn batch_written(&self, records: usize, bytes: usize) {
        let mut totals = lock(&self.totals);
        totals.batch_records.record(records as u64);
        totals.batch_bytes.record(bytes as u64);
    }

    /// A batch leaves for the first time.
    pub(crate) fn batch_sent(&self, broker: i32, waited: Duration) {
        self.update_broker(broker, |it| it.batch_wait_micros.record(waited.as_micros() as u64));
    }

    pub(crate) fn batch_retried(&self, broker: Option<i32>) {
        lock(&self.totals).batch_retries += 1;
        if let Some(broker) = broker {
            self.update_broker(broker, |it| it.batch_retries += 1);
        }
    }

    pub(crate) fn metadata_read(&self, now: Instant) {
        *lock(&self.metadata_read_at) = Some(now);
    }

    pub(crate) fn records_failed(&self, records: usize) {
        lock(&self.totals).records_failed += records as u64;
    }

    /// Records were handed to the application. `bytes` is their size after decompression.
    pub(crate) fn records_delivered(&self, records: usize, bytes: usize) {
        let mut totals = lock(&self.totals);
        totals.records_delivered += records as u64;
        totals.bytes_delivered += bytes as u64;
    }

    pub(crate) fn rebalanced(&self) {
        lock(&self.totals).rebalances += 1;
    }

    pub(crate) fn committed(&self, succeeded: bool) {
        let mut totals = lock(&self.totals);
        *if succeeded { &mut totals.commits } else { &mut totals.commits_failed } += 1;
    }

    pub(crate) fn snapshot(&self) -> Metrics {
        let mut metrics = lock(&self.totals).clone();
        metrics.metadata_age = lock(&self.metadata_read_at).map(|at| at.elapsed());
        metrics.brokers =
            lock(&self.brokers).values().map(|meter| lock(&meter.0).clone()).collect();
        // Asked outside our lock, since they take locks of their own.
        let gauges: Vec<_> = lock(&self.gauges).iter().filter_map(Weak::upgrade).collect();
        for gauges in gauges {
            gauges.report(&mut metrics.partitions);
        }
        metrics
    }

    fn update_broker(&self, id: i32, change: impl FnOnce(&mut BrokerMetrics)) {
        if let Some(meter) = lock(&self.brokers).get(&Peer::Broker(id)) {
            meter.update(change);
        }
    }
}

#[derive(Default)]
pub(crate) struct BrokerMeter(Mutex<BrokerMetrics>);

impl BrokerMeter {
    pub(crate) fn address(&self) -> String {
        lock(&self.0).address.clone()
    }

    pub(crate) fn connected(self: &Arc<Self>) -> OpenConnection {
        self.update(|broker| {
            broker.open_connections += 1;
            broker.connects += 1;
            broker.last_error = None;
        });
        OpenConnection(self.clone())
    }

    pub(crate) fn in_flight(self: &Arc<Self>) -> InFlight {
        self.update(|broker| broker.requests_in_flight += 1);
        InFlight(self.clone())
    }

    pub(crate) fn failed(&self, error: &Error) {
        self.update(|broker| {
            broker.errors += 1;
            broker.timeouts += u64::from(error.kind() == ErrorKind::Timeout);
            broker.last_error = Some(error.clone());
        });
    }

    pub(crate) fn sent(&self, api: &'static str, bytes: usize, waited: Duration) {
        self.update(|broker| {
            *broker.requests_by_api.entry(api).or_default() += 1;
            broker.request_wait_micros.record(waited.as_micros() as u64);
            broker.bytes_sent += bytes as u64;
        });
    }

    pub(crate) fn received(&self, bytes: usize) {
        self.update(|broker| broker.bytes_received += bytes as u64);
    }

    pub(crate) fn answered(&self, round_trip: Duration, throttle: Duration) {
        self.update(|broker| {
            broker.round_trip_micros.record(round_trip.as_micros() as u64);
            broker.throttled += throttle;
        });
    }

    fn update(&self, change: impl FnOnce(&mut BrokerMetrics)) {
        change(&mut lock(&self.0));
    }
}

/// Counts as one open connection until it is dropped.
pub(crate) struct OpenConnection(Arc<BrokerMeter>);

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.update(|broker| broker.open_connections -= 1);
    }
}

/// Counts as one request in flight until it is dropped.
pub(crate) struct InFlight(Arc<BrokerMeter>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.update(|broker| broker.requests_in_flight -= 1);
    }
}
