//! Produces through the 0.39 facade and consumes through the 0.40 one.

use std::time::Duration;

use rdkafka_0_39::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka_0_40::consumer::{BaseConsumer, Consumer};
use rdkafka_0_40::error::KafkaResult;
use rdkafka_0_40::mocking::MockCluster;
use rdkafka_0_40::{ClientConfig, Message};

fn main() -> KafkaResult<()> {
    let cluster = MockCluster::new(1)?;
    cluster.create_topic("greetings", 1, 1)?;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap_servers());

    let producer: BaseProducer = config.create()?;
    producer.send(BaseRecord::to("greetings").key("k").payload("hello")).map_err(|(why, _)| why)?;
    producer.flush(Duration::from_secs(60))?;

    let consumer: BaseConsumer =
        config.set("group.id", "readers").set("auto.offset.reset", "earliest").create()?;
    consumer.subscribe(&["greetings"])?;
    let message = consumer.iter().next().expect("the iterator never ends")?;
    assert_eq!(message.payload(), Some(b"hello".as_slice()));
    println!("a record went in through 0.39 and came out through 0.40");
    Ok(())
}
