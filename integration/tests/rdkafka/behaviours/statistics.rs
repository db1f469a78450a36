//! The figures that applications turn into gauges and health checks.

use integration::{Kafka, PATIENCE};
use milena_mock::{Api, Fault};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, ClientContext, Offset, Statistics};

use super::faults::address_that_hangs_up;
use super::support::{
    EVENTS, Notes, POLL, at, config, config_for, expect_offsets, faulty_cluster, in_group, topic,
    topic_holding, until,
};

const OFTEN: (&str, &str) = ("statistics.interval.ms", "50");

type Reports = Notes<Statistics>;

impl ClientContext for Reports {
    fn stats(&self, statistics: Statistics) {
        self.push(statistics);
    }
}

impl ConsumerContext for Reports {}

fn watched(config: &ClientConfig) -> (FutureProducer<Reports>, Reports) {
    let reports = Reports::default();
    (config.create_with_context(reports.clone()).unwrap(), reports)
}

fn send(producer: &FutureProducer<Reports>, topic: &str, value: &str) {
    drop(
        producer
            .send_result(FutureRecord::<str, _>::to(topic).partition(0).payload(value))
            .unwrap(),
    );
}

#[track_caller]
fn latest(reports: &Reports, is_wanted: impl Fn(&Statistics) -> bool) -> Statistics {
    until("the statistics", || reports.all().pop().filter(&is_wanted))
}

#[test]
fn message_bytes_are_those_of_keys_and_values() {
    let topic = topic(2);
    let (producer, reports) = watched(&config(&[OFTEN, ("enable.idempotence", "true")]));
    send(&producer, &topic, "abc");
    producer.flush(PATIENCE).unwrap();
    let all = latest(&reports, |all| all.txmsgs > 0 && all.msg_cnt == 0);
    let partitions = &all.topics[&topic].partitions;
    let written = &partitions[&0];
    assert_eq!((all.txmsgs, all.txmsg_bytes, written.txmsgs, written.txbytes), (1, 3, 1, 3));
    assert_eq!((written.next_ack_seq, written.acked_msgid, written.msgs_inflight), (1, 1, 0));
    assert_eq!((partitions.len(), partitions[&1].leader, partitions[&1].txmsgs), (3, 1, 0));

    let config = in_group(&topic, &[OFTEN]);
    let consumer: BaseConsumer<_> = config.create_with_context(Reports::default()).unwrap();
    consumer.assign(&at(&topic, Offset::Beginning)).unwrap();
    expect_offsets(&consumer, 0..1);
    let all = until("the statistics", || {
        assert!(consumer.poll(POLL).is_none());
        consumer.context().all().pop().filter(|all| all.rxmsgs > 0)
    });
    let partitions = &all.topics[&topic].partitions;
    let read = &partitions[&0];
    assert_eq!((all.rxmsgs, all.rxmsg_bytes, read.rxmsgs, read.rxbytes), (1, 3, 1, 3));
    assert_eq!((read.desired, partitions[&1].desired), (true, false));
}

#[test]
fn a_broker_counts_its_requests_by_kind_and_each_topic_its_own_batches() {
    let (small, large) = (topic(1), topic(1));
    let (producer, reports) = watched(&config(&[OFTEN]));
    for (topic, size) in [(&small, 1), (&large, 5000)] {
        send(&producer, topic, &"x".repeat(size));
        producer.flush(PATIENCE).unwrap();
    }
    let last = latest(&reports, |all| all.txmsgs == 2 && all.msg_cnt == 0);
    let broker = last.brokers.values().find(|broker| broker.nodeid == 1).unwrap();
    assert_eq!(broker.req["Produce"], 2);
    assert!(broker.req["ApiVersion"] > 0 && broker.wakeups > Some(0));

    let all = reports.all();
    let brokers = all.iter().flat_map(|all| all.brokers.values());
    assert!(brokers.filter_map(|it| it.outbuf_latency.as_ref()).any(|window| window.cnt > 0));
    let bytes = |topic| -> i64 {
        all.iter().filter_map(|all| all.topics.get(topic)).map(|it| it.batchsize.sum).sum()
    };
    assert_eq!((bytes(&small), bytes(&large)), (69, 5070));
}

#[test]
fn bootstrap_addresses_leave_the_statistics_once_the_brokers_are_known() {
    let brokers = format!("{},{}", address_that_hangs_up(), Kafka::shared().bootstrap());
    let topic = topic(1);
    // Each tries the addresses in an order of its own.
    for _ in 0..8 {
        let (producer, reports) = watched(&config_for(&brokers, &[OFTEN]));
        send(&producer, &topic, "abc");
        latest(&reports, |all| {
            all.txmsgs == 1 && all.brokers.values().all(|it| (it.nodeid, &*it.state) == (1, "UP"))
        });
    }
}

#[test]
fn every_broker_of_the_cluster_is_listed_whether_or_not_it_is_used() {
    let cluster = faulty_cluster(3, 1);
    let (producer, reports) = watched(&config_for(&cluster.bootstrap(), &[OFTEN]));
    send(&producer, EVENTS, "abc");
    let all = latest(&reports, |all| all.txmsgs == 1 && all.brokers.len() == 3);
    assert!(all.brokers.values().all(|it| it.source == "learned" && it.state != "DOWN"));
}

#[test]
fn a_partition_has_many_batches_in_flight_without_idempotence() {
    let cluster = faulty_cluster(1, 1);
    let (producer, reports) =
        watched(&config_for(&cluster.bootstrap(), &[OFTEN, ("batch.num.messages", "2")]));
    let held = cluster.inject(Fault::on(Api::Produce).hold());
    (0..40).for_each(|_| send(&producer, EVENTS, "abc"));
    let all = latest(&reports, |all| all.brokers.values().any(|it| it.waitresp_msg_cnt == 40));
    assert!(all.brokers.values().any(|broker| broker.waitresp_cnt >= 20));
    let partition = &all.topics[EVENTS].partitions[&0];
    assert_eq!((partition.msgs_inflight, partition.msgq_cnt + partition.xmit_msgq_cnt), (40, 0));
    held.release();
    producer.flush(PATIENCE).unwrap();
}

/// A context that keeps the JSON, as applications do that parse it themselves.
type RawReports = Notes<serde_json::Value>;

impl ClientContext for RawReports {
    fn stats_raw(&self, json: &[u8]) {
        self.push(serde_json::from_slice(json).unwrap());
    }
}

impl ConsumerContext for RawReports {}

#[test]
fn a_member_of_a_group_is_up_and_its_json_has_the_fields_that_the_structs_lack() {
    let topic = topic_holding(1);
    let consumer: BaseConsumer<_> =
        in_group(&topic, &[OFTEN]).create_with_context(RawReports::default()).unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    expect_offsets(&consumer, 0..1);
    consumer.commit_consumer_state(CommitMode::Sync).unwrap();
    let json = until("the commit to show", || {
        consumer.poll(POLL);
        let json = consumer.context().all().pop()?;
        (json["topics"][&topic]["partitions"]["0"]["commited_offset"] == 1).then_some(json)
    });
    assert_eq!([&json["cgrp"]["state"], &json["cgrp"]["join_state"]], ["up", "steady"]);
    let topic = &json["topics"][&topic];
    assert!(topic["age"].is_i64(), "{topic}");
    for epoch in ["leader_epoch", "stored_leader_epoch", "committed_leader_epoch"] {
        assert!(topic["partitions"]["0"][epoch].is_i64(), "{topic}");
    }
}
