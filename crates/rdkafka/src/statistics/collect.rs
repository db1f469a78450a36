//! From milena's metrics to librdkafka's statistics.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use milena::metrics::{BrokerMetrics, Metrics};

use super::window::{Samples, between};
use super::{Broker, Partition, Statistics, Topic, TopicPartition};
use crate::client::ClientInner;
use crate::topic_partition_list::INVALID;
use crate::util::current_time_millis;

/// Shared, so that the `ts` of all clients can be compared.
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The kinds of request that a broker's `req` always has, by the client's role.
const REQUESTS: [(&str, &str); 2] = [
    (
        "producer",
        "Produce InitProducerId AddPartitionsToTxn AddOffsetsToTxn EndTxn TxnOffsetCommit",
    ),
    ("consumer", "Fetch OffsetCommit OffsetFetch JoinGroup Heartbeat LeaveGroup SyncGroup"),
];
const REQUESTS_OF_BOTH: &str =
    "ApiVersion FindCoordinator ListOffsets Metadata SaslAuthenticate SaslHandshake";

pub(crate) struct Collector {
    kafka: milena::Client,
    blank: Statistics,
    /// What librdkafka puts before a broker's address.
    scheme: String,
    started: Instant,
    /// A broker that is needed is dialled again within this time of a failure.
    redial_time: Duration,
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
        let backoff = client.config.interval("reconnect.backoff.max.ms").unwrap_or_default();
        let redial_time = 2 * backoff.max(Duration::from_secs(1));
        let (ages, before) = Default::default();
        Self { kafka, blank, scheme, started, redial_time, ages, before }
    }

    /// The report as JSON, which has a few more fields than the structs.
    pub(crate) fn report(
        &mut self,
        unserved: usize,
        complete: impl FnOnce(&mut Statistics),
    ) -> serde_json::Result<Vec<u8>> {
        let mut json = serde_json::to_value(self.collect(unserved, complete))?;
        for (name, topic) in json["topics"].as_object_mut().into_iter().flatten() {
            topic["age"] = (self.ages.of(name, "topic", &"").as_millis() as u64).into();
            for (_, partition) in topic["partitions"].as_object_mut().into_iter().flatten() {
                // librdkafka keeps this misspelt twin for those who came to rely on it.
                partition["commited_offset"] = partition["committed_offset"].clone();
                for epoch in ["leader_epoch", "stored_leader_epoch", "committed_leader_epoch"] {
                    partition[epoch] = (-1).into();
                }
            }
        }
        serde_json::to_vec(&json)
    }

    fn collect(&mut self, unserved: usize, complete: impl FnOnce(&mut Statistics)) -> Statistics {
        let metrics = self.kafka.metrics();
        let dialled = Vec::from_iter(metrics.brokers().iter().map(|broker| self.broker(broker)));
        let total = |metric: fn(&Broker) -> u64| dialled.iter().map(metric).sum::<u64>() as i64;
        let mut all = Statistics {
            ts: EPOCH.elapsed().as_micros() as i64,
            time: current_time_millis() / 1000,
            age: self.started.elapsed().as_micros() as i64,
            replyq: unserved as i64,
            tx: total(|broker| broker.tx),
            tx_bytes: total(|broker| broker.txbytes),
            rx: total(|broker| broker.rx),
            rx_bytes: total(|broker| broker.rxbytes),
            ..self.blank.clone()
        };
        complete(&mut all);

        all.metadata_cache_cnt = all.topics.len() as i64;
        let mut brokers = self.listed(dialled);
        for topic in Vec::from_iter(all.topics.values_mut()) {
            topic.metadata_age = metrics.metadata_age().unwrap_or_default().as_millis() as i64;
            self.place_partitions(topic, &mut brokers);
        }
        all.brokers = brokers.into_iter().map(|broker| (broker.name.clone(), broker)).collect();
        let partitions = Vec::from_iter(all.topics.values().flat_map(|it| it.partitions.values()));
        let total =
            |metric: fn(&&Partition) -> u64| partitions.iter().map(metric).sum::<u64>() as i64;
        (all.txmsgs, all.txmsg_bytes) = (total(|it| it.txmsgs), total(|it| it.txbytes));
        (all.rxmsgs, all.rxmsg_bytes) = (total(|it| it.rxmsgs), total(|it| it.rxbytes));

        let mut millis = |field, state: &String| self.ages.of("", field, state).as_millis() as i64;
        if let Some(group) = &mut all.cgrp {
            let is_connected = all.brokers.values().any(|broker| broker.state == "UP");
            group.state = if is_connected { "up" } else { "query-coord" }.to_owned();
            group.stateage = millis("group", &group.state);
        }
        if let Some(eos) = &mut all.eos {
            eos.idemp_stateage = millis("idempotence", &eos.idemp_state);
            eos.txn_stateage = millis("transaction", &eos.txn_state);
        }
        self.before = metrics;
        all
    }

    /// The cluster's brokers, dialled or not. Until those are known, the bootstrap addresses.
    fn listed(&mut self, mut dialled: Vec<Broker>) -> Vec<Broker> {
        let known = self.kafka.known_brokers();
        if known.is_empty() {
            return dialled;
        }
        let entry =
            |(id, address): (i32, String)| match dialled.iter().position(|it| it.nodeid == id) {
                Some(index) => dialled.swap_remove(index),
                None => self.broker_at(Some(id), &address, &BrokerMetrics::default()),
            };
        known.into_iter().map(entry).collect()
    }

    /// Adds the topic's unused partitions, and notes which broker serves each.
    fn place_partitions(&self, topic: &mut Topic, brokers: &mut [Broker]) {
        let count = self.kafka.known_partition_count(&topic.topic).unwrap_or(0);
        for number in 0..count {
            topic.partitions.entry(number).or_insert_with(|| unused_partition(number));
        }
        for (&number, partition) in BTreeMap::from_iter(&mut topic.partitions).split_off(&0) {
            let name = milena::TopicPartition::new(topic.topic.as_str(), number);
            partition.leader = self.kafka.leader(&name).unwrap_or(-1);
            partition.unknown = number >= count;
            if partition.broker < 0 {
                partition.broker = partition.leader;
            }
            let serves = |it: &&mut Broker| it.nodeid >= 0 && it.nodeid == partition.broker;
            if let Some(broker) = brokers.iter_mut().find(serves) {
                let entry = TopicPartition { topic: topic.topic.clone(), partition: number };
                broker.toppars.insert(name.to_string(), entry);
                broker.waitresp_msg_cnt += partition.msgs_inflight;
            }
        }
    }

    fn broker(&mut self, broker: &BrokerMetrics) -> Broker {
        self.broker_at(broker.id(), broker.address(), broker)
    }

    fn broker_at(&mut self, id: Option<i32>, address: &str, broker: &BrokerMetrics) -> Broker {
        let label = id.map_or("bootstrap".to_owned(), |id| id.to_string());
        let name = format!("{}{address}/{label}", self.scheme);
        // A failure long ago says nothing of a broker that has not been needed since.
        let is_failing = self.ages.of(&name, "errors", &broker.errors()) < self.redial_time
            && broker.last_error().is_some();
        let state = match broker.open_connections() {
            1.. => "UP",
            0 if is_failing => "DOWN",
            0 => "INIT",
        };
        let of_role = REQUESTS.iter().filter(|(role, _)| *role == self.blank.client_type);
        let usual = of_role
            .map(|(_, names)| *names)
            .chain([REQUESTS_OF_BOTH])
            .flat_map(str::split_whitespace);
        let req = (usual.map(|api| (api, 0)).chain(broker.requests_by_api()))
            .map(|(api, count)| (api.replace("ApiVersions", "ApiVersion"), count as i64))
            .collect();
        let (tx, rx) = (broker.requests(), broker.round_trip_micros().count());
        let is_same =
            |it: &&BrokerMetrics| (it.id(), it.address()) == (broker.id(), broker.address());
        let unknown = BrokerMetrics::default();
        let before = self.before.brokers().iter().find(is_same).unwrap_or(&unknown);
        let throttled = broker.throttled().saturating_sub(before.throttled());
        let mut throttle = Samples::default();
        if !throttled.is_zero() {
            throttle.add(throttled.as_millis() as i64);
        }
        let mut age = |field, value: &dyn ToString| self.ages.of(&name, field, value).as_micros();
        Broker {
            nodeid: id.unwrap_or(-1),
            nodename: address.to_owned(),
            source: if id.is_some() { "learned" } else { "configured" }.to_owned(),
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
            wakeups: Some(tx + rx),
            connects: Some(broker.connects() as i64),
            disconnects: Some(broker.connects() as i64 - broker.open_connections() as i64),
            int_latency: Some(between(before.batch_wait_micros(), broker.batch_wait_micros())),
            outbuf_latency: Some(between(
                before.request_wait_micros(),
                broker.request_wait_micros(),
            )),
            rtt: Some(between(before.round_trip_micros(), broker.round_trip_micros())),
            throttle: Some(throttle.into_window()),
            req,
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
