//! Writes records with every codec, in batches large and small, and reads them back.

use std::time::Duration;

use milena_rdkafka::consumer::{BaseConsumer, Consumer};
use milena_rdkafka::mocking::MockCluster;
use milena_rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use milena_rdkafka::{ClientConfig, Message};

const PATIENCE: Duration = Duration::from_secs(60);

fn main() {
    let cluster = MockCluster::new(1).unwrap();
    let values = Vec::from_iter(
        [1, 100, 70_000]
            .map(|count| String::from_iter((0..count).map(|n: u64| format!("{},", n * n % 9973)))),
    );
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        cluster.create_topic(codec, 1, 1).unwrap();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap_servers()).set("compression.type", codec);
        let producer: BaseProducer = config.create().unwrap();
        for value in &values {
            producer.send(BaseRecord::to(codec).key("k").payload(value)).unwrap();
            producer.flush(PATIENCE).unwrap();
        }

        config
            .set("group.id", codec)
            .set("auto.offset.reset", "earliest")
            .set("check.crcs", "true");
        let consumer: BaseConsumer = config.create().unwrap();
        consumer.subscribe(&[codec]).unwrap();
        for value in &values {
            let message =
                (0..3).find_map(|_| consumer.poll(PATIENCE)).expect("a message is missing");
            assert!(message.unwrap().payload() == Some(value.as_bytes()), "{codec} has changed it");
        }
    }
    println!("every codec works with the oldest versions");
}
