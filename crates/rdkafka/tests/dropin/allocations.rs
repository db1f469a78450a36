//! Memory is allocated for batches, and not for messages.

use futures_util::FutureExt;
use milena_rdkafka::Message;
use milena_rdkafka::consumer::{Consumer, DefaultConsumerContext};
use milena_rdkafka::producer::{BaseProducer, BaseRecord, FutureProducer, FutureRecord, Producer};

use crate::support::{PATIENCE, TOPIC, mock_holding, next_offset, on, subscribed};

const MESSAGES: usize = 10_000;

/// It counts what this thread allocates.
#[track_caller]
fn assert_few_allocations(work: impl FnOnce()) {
    let count = allocation_counter::measure(work).count_total;
    assert!(count < MESSAGES as u64 / 10, "{count} allocations for {MESSAGES} messages");
}

#[test]
fn sending_and_reporting_allocate_nothing_for_a_message() {
    let mock = mock_holding(0);
    let producer: BaseProducer = on(&mock, &[("linger.ms", "100000")]).create().unwrap();
    // Until its topic is known, how many batches are opened depends on a race with the I/O thread.
    producer.send(BaseRecord::to(TOPIC).key("k").payload("first")).unwrap();
    producer.flush(PATIENCE).unwrap();
    assert_few_allocations(|| {
        for _ in 0..MESSAGES {
            producer.send(BaseRecord::to(TOPIC).key("k").payload("value")).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    });
}

#[test]
fn a_delivery_future_allocates_nothing() {
    let mock = mock_holding(0);
    let producer: FutureProducer = on(&mock, &[("linger.ms", "100000")]).create().unwrap();
    drop(producer.send_result(FutureRecord::to(TOPIC).key("k").payload("first")).unwrap());
    producer.flush(PATIENCE).unwrap();
    assert_few_allocations(|| {
        let send = |_| producer.send_result(FutureRecord::to(TOPIC).key("k").payload("v")).unwrap();
        let deliveries = Vec::from_iter((0..MESSAGES).map(send));
        producer.flush(PATIENCE).unwrap();
        for (offset, delivery) in (1..).zip(deliveries) {
            assert_eq!(delivery.now_or_never().unwrap().unwrap().unwrap().offset, offset);
        }
    });
}

#[test]
fn polling_and_storing_allocate_nothing_for_a_message() {
    let mock = mock_holding(MESSAGES + 1);
    let manual = [("enable.auto.offset.store", "false")];
    let consumer = subscribed(&mock, &manual, DefaultConsumerContext);
    next_offset(&consumer);
    assert_few_allocations(|| {
        for _ in 0..MESSAGES {
            let message = consumer.poll(PATIENCE).unwrap().unwrap();
            assert_eq!(message.payload(), Some(b"value".as_slice()));
            consumer.store_offset_from_message(&message).unwrap();
        }
    });
}
