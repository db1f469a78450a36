use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use milena_rdkafka::consumer::{CommitMode, Consumer};
use milena_rdkafka::producer::{BaseRecord, FutureProducer, Producer, ThreadedProducer};
use milena_rdkafka::statistics::{Broker, Window};
use milena_rdkafka::types::RDKafkaApiKey;
use milena_rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS;
use milena_rdkafka::{ClientContext, Statistics};

use crate::support::{
    Diary, PATIENCE, POLL, TOPIC, config, mock_holding, next_offset, on, subscribed, until,
};

const OFTEN: (&str, &str) = ("statistics.interval.ms", "20");

#[test]
fn an_idle_producer_reports_whether_its_broker_is_up() {
    let (mock, diary) = (mock_holding(0), Diary::default());
    let config = on(&mock, &[OFTEN, ("reconnect.backoff.max.ms", "100")]);
    let _producer: FutureProducer<_> = config.create_with_context(diary.clone()).unwrap();
    let name = format!("{}/1", mock.bootstrap_servers());
    let in_state = |state| {
        until(state, || {
            diary.read().statistics.pop()?.brokers.remove(&name).filter(|it| it.state == state)
        })
    };

    assert_eq!(in_state("UP").nodeid, 1);
    mock.broker_down(1).unwrap();
    in_state("DOWN");
    mock.broker_up(1).unwrap();
    assert!(in_state("UP").connects > Some(1));
}

#[test]
fn a_producer_counts_what_it_wrote() {
    let (mock, diary) = (mock_holding(0), Diary::default());
    let producer: ThreadedProducer<_> =
        on(&mock, &[OFTEN]).create_with_context(diary.clone()).unwrap();
    for id in 0..10 {
        producer.send(BaseRecord::with_opaque_to(TOPIC, id).key("k").payload("value")).unwrap();
    }
    producer.flush(PATIENCE).unwrap();

    let settled =
        || diary.read().statistics.pop().filter(|all| all.txmsgs == 10 && all.msg_cnt == 0);
    let all = until("the figures", settled);
    assert_eq!((all.client_type.as_str(), all.msg_size, all.msg_max), ("producer", 0, 100_000));
    let topic = &all.topics[TOPIC];
    let partition = &topic.partitions[&0];
    assert_eq!((partition.txmsgs, partition.txbytes, partition.leader), (10, 60, 1));
    assert_eq!(topic.partitions[&-1].leader, -1);
    let broker = all.brokers.values().find(|broker| broker.nodeid == 1).unwrap();
    assert!(broker.toppars.contains_key("events-0") && broker.txbytes > 60);
}

#[test]
fn each_window_covers_the_time_since_the_last_report() {
    let (mock, diary) = (mock_holding(0), Diary::default());
    mock.request_errors(RDKafkaApiKey::Produce, &[RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS]);
    let producer: ThreadedProducer<_> = on(&mock, &[OFTEN, ("enable.idempotence", "true")])
        .create_with_context(diary.clone())
        .unwrap();
    producer.send(BaseRecord::with_opaque_to(TOPIC, 0).key("k").payload("value")).unwrap();
    let broker = |all: &Statistics| all.brokers.values().find(|it| it.nodeid == 1).cloned();

    let reports = until("a report of an idle while", || {
        let reports = diary.read().statistics;
        let last = reports.last().filter(|all| all.txmsgs == 1 && all.msg_cnt == 0)?;
        (broker(last)?.rtt?.cnt == 0).then_some(reports)
    });
    let total = |window: fn(Broker) -> Option<Window>| -> i64 {
        reports.iter().filter_map(broker).filter_map(window).map(|window| window.cnt).sum()
    };
    let last = reports.last().unwrap();
    let (figures, eos) = (broker(last).unwrap(), last.eos.clone().unwrap());
    assert_eq!((total(|it| it.int_latency), total(|it| it.rtt)), (1, figures.rx as i64));
    assert_eq!((figures.txretries, figures.req_timeouts), (1, 0));
    assert!(eos.producer_id >= 0 && (eos.producer_epoch, eos.epoch_cnt) == (0, 1), "{eos:?}");
}

#[test]
fn a_consumers_lags_are_from_its_committed_and_its_stored_offset() {
    let (mock, diary) = (mock_holding(10), Diary::default());
    let manual = [OFTEN, ("enable.auto.commit", "false"), ("enable.auto.offset.store", "false")];
    let consumer = subscribed(&mock, &manual, diary.clone());
    (0..10).for_each(|offset| assert_eq!(next_offset(&consumer), offset));
    consumer.store_offset(TOPIC, 0, 2).unwrap();
    consumer.commit_consumer_state(CommitMode::Sync).unwrap();
    consumer.store_offset(TOPIC, 0, 5).unwrap();

    let (all, it) = until("the figures", || {
        consumer.poll(POLL);
        let all = diary.read().statistics.pop()?;
        let partition = all.topics.get(TOPIC)?.partitions.get(&0)?.clone();
        (partition.stored_offset == 6).then_some((all, partition))
    });
    assert_eq!((it.committed_offset, it.app_offset, it.hi_offset), (3, 10, 10));
    assert_eq!((it.next_offset, it.fetchq_cnt), (10, 0));
    assert_eq!((it.consumer_lag, it.consumer_lag_stored, all.rxmsgs), (7, 4, 10));
    let group = all.cgrp.unwrap();
    assert_eq!((group.join_state.as_str(), group.assignment_size), ("steady", 1));
}

/// Takes longer over statistics than their interval, so that more always arrive meanwhile.
#[derive(Default)]
struct Slow(Arc<AtomicUsize>);

impl ClientContext for Slow {
    fn stats(&self, _: Statistics) {
        std::thread::sleep(Duration::from_millis(50));
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

#[test]
fn statistics_keep_coming_to_a_slow_callback() {
    let context = Slow::default();
    let count = context.0.clone();
    let _producer: FutureProducer<_> = config(&[OFTEN]).create_with_context(context).unwrap();
    until("more statistics", || (count.load(Ordering::SeqCst) > 8).then_some(()));
}
