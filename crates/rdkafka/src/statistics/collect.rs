//! From milena's metrics to librdkafka's statistics.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use milena::metrics::{BrokerMetrics, Distribution, Metrics};

use super::{Broker, Partition, Statistics, Topic, TopicPartition, Window};
use crate::client::ClientInner;
use crate::topic_partition_list::INVALID;
use crate::util::current_time_millis;

/// Shared, so that the `ts` of all clients can be compared.
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(crate) struct Collector {
    kafka: milena::Client,
    blank: Statistics,
    /// What librdkafka puts before a broker's address.
    scheme: String,
    started: Instant,
    ages: Ages,
    /// The metrics at the last report. Windows cover the time since then.
    before: Metrics,
}

/// For each tracked field, its value at the last report and when a report first showed that value.
#[derive(Default)]
struct Ages(BTreeMap<(String, &'static str), (String, Instant)>);

impl Ages {
    fn of(&mut self, owner: &str, field: &'static str, value: &dyn ToString) -> Duration {
        let fresh = (value.to_string(), Instant::now());
        let seen = self.0.entry((owner.to_owned(), field)).or_insert_with(|| fresh.clone());
        if seen.0 != fresh.0 {
            *seen = fresh;
        }
        seen.1.elapsed()
    }
}

impl Collector {
    pub(crate) fn new(client: &ClientInner) -> Self {
        LazyLock::force(&EPOCH);
        let blank = Statistics {
            name: client.name.clone(),
            client_id: client.config.text("client.id").to_owned(),
            client_type: client.role.to_owned(),
            ..Statistics::default()
        };
        let scheme = match client.config.text("security.protocol") {
            "plaintext" => String::new(),
            protocol => format!("{protocol}://"),
        };
        let (kafka, started) = (client.kafka.clone(), Instant::now());
        Self { kafka, blank, scheme, started, ages: Ages::default(), before: Metrics::default() }
    }

    pub(crate) fn collect(
        &mut self,
        unserved: usize,
        complete: impl FnOnce(&mut Statistics),
    ) -> Statistics {
        let metrics = self.kafka.metrics();
        let brokers = Vec::from_iter(metrics.brokers().iter().map(|broker| self.broker(broker)));
        let total = |metric: fn(&Broker) -> u64| brokers.iter().map(metric).sum::<u64>() as i64;
        let mut all = Statistics {
            ts: EPOCH.elapsed().as_micros() as i64,
            time: current_time_millis() / 1000,
            age: self.started.elapsed().as_micros() as i64,
            replyq: unserved as i64,
            tx: total(|broker| broker.tx),
            tx_bytes: total(|broker| broker.txbytes),
            rx: total(|broker| broker.rx),
            rx_bytes: total(|broker| broker.rxbytes),
            txmsgs: metrics.records_written() as i64,
            txmsg_bytes: metrics.batch_bytes().sum() as i64,
            rxmsgs: metrics.records_delivered() as i64,
            rxmsg_bytes: metrics.bytes_delivered() as i64,
            brokers: brokers.into_iter().map(|broker| (broker.name.clone(), broker)).collect(),
            ..self.blank.clone()
        };
        complete(&mut all);

        all.metadata_cache_cnt = all.topics.len() as i64;
        let batches = (
            window(metrics.batch_bytes(), self.before.batch_bytes()),
            window(metrics.batch_records(), self.before.batch_records()),
        );
        let mut brokers = BTreeMap::from_iter(all.brokers.values_mut().map(|it| (it.nodeid, it)));
        for topic in Vec::from_iter(all.topics.values_mut()) {
            (topic.batchsize, topic.batchcnt) = batches.clone();
            topic.metadata_age = metrics.metadata_age().unwrap_or_default().as_millis() as i64;
            self.place_partitions(topic, &mut brokers);
        }
        let mut millis = |field, state: &String| self.ages.of("", field, state).as_millis() as i64;
        if let Some(group) = &mut all.cgrp {
            group.stateage = millis("group", &group.state);
        }
        if let Some(eos) = &mut all.eos {
            eos.idemp_stateage = millis("idempotence", &eos.idemp_state);
            eos.txn_stateage = millis("transaction", &eos.txn_state);
        }
        self.before = metrics;
        all
    }

    fn place_partitions(&self, topic: &mut Topic, brokers: &mut BTreeMap<i32, &mut Broker>) {
        for (&number, partition) in BTreeMap::from_iter(&mut topic.partitions).split_off(&0) {
            let name = milena::TopicPartition::new(topic.topic.as_str(), number);
            let leader = self.kafka.leader(&name);
            (partition.leader, partition.unknown) = (leader.unwrap_or(-1), leader.is_none());
            if partition.broker < 0 {
                partition.broker = partition.leader;
            }
            if let Some(broker) = brokers.get_mut(&partition.broker).filter(|it| it.nodeid >= 0) {
                let entry = TopicPartition { topic: topic.topic.clone(), partition: number };
                broker.toppars.insert(name.to_string(), entry);
            }
        }
    }

    fn broker(&mut self, broker: &BrokerMetrics) -> Broker {
        let id = broker.id().map_or("bootstrap".to_owned(), |id| id.to_string());
        let name = format!("{}{}/{id}", self.scheme, broker.address());
        let state = match (broker.open_connections(), broker.last_error()) {
            (1.., _) => "UP",
            (0, Some(_)) => "DOWN",
            (0, None) => "INIT",
        };
        let (tx, rx) = (broker.requests(), broker.round_trip_micros().count());
        let is_same =
            |it: &&BrokerMetrics| (it.id(), it.address()) == (broker.id(), broker.address());
        let unknown = BrokerMetrics::default();
        let before = self.before.brokers().iter().find(is_same).unwrap_or(&unknown);
        let throttled = broker.throttled().saturating_sub(before.throttled());
        let mut age = |field, value: &dyn ToString| self.ages.of(&name, field, value).as_micros();
        Broker {
            nodeid: broker.id().unwrap_or(-1),
            nodename: broker.address().to_owned(),
            source: if broker.id().is_some() { "learned" } else { "configured" }.to_owned(),
            state: state.to_owned(),
            stateage: age("state", &state) as i64,
            waitresp_cnt: broker.requests_in_flight() as i64,
            txretries: broker.batch_retries(),
            req_timeouts: broker.timeouts(),
            txbytes: broker.bytes_sent(),
            txerrs: broker.errors(),
            txidle: if tx == 0 { -1 } else { age("tx", &tx) as i64 },
            rxbytes: broker.bytes_received(),
            rxidle: if rx == 0 { -1 } else { age("rx", &rx) as i64 },
            wakeups: Some(0),
            connects: Some(broker.connects() as i64),
            disconnects: Some(broker.connects() as i64 - broker.open_connections() as i64),
            int_latency: Some(window(broker.batch_wait_micros(), before.batch_wait_micros())),
            outbuf_latency: Some(Window::default()),
            rtt: Some(window(broker.round_trip_micros(), before.round_trip_micros())),
            throttle: Some(one_value(throttled.as_millis() as i64)),
            tx,
            rx,
            name,
            ..Broker::default()
        }
    }
}

impl Statistics {
    /// A partition's entry, which is made if need be.
    pub(crate) fn partition(&mut self, name: &milena::TopicPartition) -> &mut Partition {
        let topic = self.topics.entry(name.topic().to_owned()).or_insert_with(|| Topic {
            topic: name.topic().to_owned(),
            partitions: [(-1, unused_partition(-1))].into(),
            ..Topic::default()
        });
        let number = name.partition();
        topic.partitions.entry(number).or_insert_with(|| unused_partition(number))
    }
}

fn unused_partition(partition: i32) -> Partition {
    Partition {
        partition,
        broker: -1,
        leader: -1,
        fetch_state: "none".to_owned(),
        query_offset: INVALID,
        app_offset: INVALID,
        stored_offset: INVALID,
        committed_offset: INVALID,
        eof_offset: INVALID,
        lo_offset: INVALID,
        hi_offset: INVALID,
        ls_offset: INVALID,
        consumer_lag: -1,
        consumer_lag_stored: -1,
        ..Partition::default()
    }
}

fn window(now: &Distribution, before: &Distribution) -> Window {
    const SAMPLES: u32 = 100;
    let values = now.since(before);
    let at = |quantile| values.quantile(quantile) as i64;
    let mean = values.sum().checked_div(values.count()).unwrap_or(0) as i64;
    let deviation = |n| (at((f64::from(n) + 0.5) / f64::from(SAMPLES)) - mean) as f64;
    let variance = (0..SAMPLES).map(|n| deviation(n).powi(2)).sum::<f64>() / f64::from(SAMPLES);
    Window {
        // An estimate, which may be too high.
        min: mean.min(values.min() as i64),
        max: values.max() as i64,
        avg: mean,
        sum: values.sum() as i64,
        cnt: values.count() as i64,
        stddev: variance.sqrt() as i64,
        p50: at(0.5),
        p75: at(0.75),
        p90: at(0.9),
        p95: at(0.95),
        p99: at(0.99),
        p99_99: at(0.9999),
        ..Window::default()
    }
}

fn one_value(value: i64) -> Window {
    let [min, max, avg, sum, p50, p75, p90, p95, p99, p99_99] = [value; 10];
    let cnt = i64::from(value > 0);
    Window { min, max, avg, sum, cnt, p50, p75, p90, p95, p99, p99_99, ..Window::default() }
}
