//! Uses all five series and rdkafka-sys in one program, each as its own signatures demand.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rdkafka_0_40::mocking::MockCluster;
use rdkafka_sys::{RDKafkaErrorCode, RDKafkaRespErr};

const PATIENCE: Duration = Duration::from_secs(60);

/// Counts the rebalances that have been carried out.
#[derive(Default)]
struct Rebalances(AtomicUsize);

/// The older series have types of their own, so one context can serve them all.
macro_rules! context {
    ($series:ident $(, $consumer:ty)?) => {
        impl $series::ClientContext for Rebalances {}

        impl $series::consumer::ConsumerContext for Rebalances {
            fn post_rebalance(&self, $(_: &$consumer,)? _: &$series::consumer::Rebalance<'_>) {
                self.0.fetch_add(1, SeqCst);
            }
        }
    };
}

context!(rdkafka_0_36);
context!(rdkafka_0_37, rdkafka_0_37::consumer::BaseConsumer<Self>);
context!(rdkafka_0_38, rdkafka_0_38::consumer::BaseConsumer<Self>);
context!(rdkafka_0_39, rdkafka_0_39::consumer::BaseConsumer<Self>);

/// Writes a record and reads it back in a group. Gives the delivery, and whether the producer's poll
/// ended with its report.
macro_rules! round_trip {
    ($series:ident, $cluster:expr) => {{
        use $series::consumer::{BaseConsumer, Consumer};
        use $series::producer::{BaseProducer, BaseRecord, FutureProducer, FutureRecord, Producer};
        use $series::{ClientConfig, Message};

        let topic = stringify!($series);
        $cluster.create_topic(topic, 1, 1).unwrap();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", $cluster.bootstrap_servers());
        let producer: FutureProducer = config.create().unwrap();
        let delivery = producer.send_result(FutureRecord::to(topic).key("k").payload("hello"));
        let delivery = futures_executor::block_on(delivery.unwrap()).unwrap().unwrap();

        let producer: BaseProducer = config.create().unwrap();
        producer.send(BaseRecord::to(topic).key("k").payload("again")).unwrap();
        let (started, timeout) = (Instant::now(), Duration::from_secs(5));
        producer.poll(timeout);
        let returns_early = started.elapsed() < timeout;
        assert_eq!(producer.in_flight_count(), 0);

        config.set("group.id", topic).set("auto.offset.reset", "earliest");
        let consumer: BaseConsumer<_> = config.create_with_context(Rebalances::default()).unwrap();
        consumer.subscribe(&[topic]).unwrap();
        let message = consumer.iter().next().expect("the iterator never ends").unwrap();
        assert_eq!(message.payload(), Some(b"hello".as_slice()));
        assert_eq!(consumer.context().0.load(SeqCst), 1);

        let missing = consumer.fetch_watermarks(topic, 7, PATIENCE).unwrap_err();
        assert_eq!(missing.rdkafka_error_code(), Some(RDKafkaErrorCode::UnknownPartition));
        // SAFETY: the client is alive, and owns the string.
        let name =
            unsafe { CStr::from_ptr(rdkafka_sys::rd_kafka_name(consumer.client().native_ptr())) };
        assert!(name.to_bytes().starts_with(b"rdkafka#consumer-"));
        (delivery, returns_early)
    }};
}

fn main() {
    let cluster = MockCluster::new(1).unwrap();
    let at_offset_0 =
        |(delivery, early): (rdkafka_0_40::producer::future_producer::Delivery, _)| {
            assert_eq!((delivery.offset, early), (0, false));
        };
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(round_trip!(rdkafka_0_36, cluster), ((0, 0), true)));
        scope.spawn(|| assert_eq!(round_trip!(rdkafka_0_37, cluster), ((0, 0), true)));
        scope.spawn(|| {
            let (delivery, returns_early) = round_trip!(rdkafka_0_38, cluster);
            assert_eq!((delivery.offset, returns_early), (0, false));
        });
        // These two share their types with each other and with `milena-rdkafka`.
        scope.spawn(|| at_offset_0(round_trip!(rdkafka_0_39, cluster)));
        scope.spawn(|| at_offset_0(round_trip!(rdkafka_0_40, cluster)));
    });

    let mut older = rdkafka_0_38::ClientConfig::new();
    let properties: &HashMap<String, String> = older.set("sasl.password", "hunter2").config_map();
    assert_eq!(properties["sasl.password"], "hunter2");
    assert!(!format!("{older:?}").contains("hunter2"));
    let mut list = rdkafka_0_37::TopicPartitionList::new();
    list.add_partition("t", 0);
    assert_eq!(format!("{list:?}"), r#"TPL {t/0: offset=Invalid metadata="", error=Ok(())}"#);

    let producer: rdkafka_0_38::producer::BaseProducer = older.create().unwrap();
    // SAFETY: these take no pointers, and their strings are static.
    unsafe {
        assert_eq!(rdkafka_sys::rd_kafka_wait_destroyed(10), -1);
        drop(producer);
        assert_eq!(rdkafka_sys::rd_kafka_wait_destroyed(60_000), 0);
        assert_eq!(rdkafka_sys::rd_kafka_thread_cnt(), 0);
        let code = RDKafkaRespErr::RD_KAFKA_RESP_ERR__QUEUE_FULL;
        assert_eq!(CStr::from_ptr(rdkafka_sys::rd_kafka_err2name(code)), c"_QUEUE_FULL");
        assert_eq!(CStr::from_ptr(rdkafka_sys::rd_kafka_err2str(code)), c"Local: Queue full");
        let version = CStr::from_ptr(rdkafka_sys::rd_kafka_version_str()).to_str().unwrap();
        let both = (rdkafka_sys::rd_kafka_version(), version.to_owned());
        assert_eq!(both, rdkafka_0_36::util::get_rdkafka_version());
    }
    println!("a record went in and came out through each of the five series");
}
