//! RustStream: publishes, acknowledges some records, and finds the rest after a restart.

use std::env;
use std::pin::pin;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use ruststream::{
    Broker, ConnectedBroker, IncomingMessage, OutgoingMessage, Publisher, Subscriber,
};
use ruststream_rdkafka::{Commit, KafkaBroker, KafkaPublish, KafkaTopic, StartOffset};

const TOPIC: &str = "rust-stream";

#[tokio::main]
async fn main() -> Result<()> {
    let broker = KafkaBroker::new([env::var("MILENA_TEST_BROKERS")?]).connect().await?;
    let publisher = broker.publisher(KafkaPublish::default());
    for number in 0..100_u8 {
        publisher.publish(OutgoingMessage::new(TOPIC, [number].as_slice()), None).await?;
    }

    for numbers in [0..40, 40..100] {
        let topic = KafkaTopic::new(TOPIC).group(TOPIC).start(StartOffset::Earliest);
        let mut subscriber = broker.subscribe_with(topic.commit(Commit::Tracked)).await?;
        let mut messages = pin!(subscriber.stream());
        for number in numbers {
            let message = messages.next().await.context("the stream ended")??;
            assert_eq!(message.payload(), [number]);
            message.ack().await?;
        }
    }
    broker.shutdown().await?;
    println!("published 100 records, acknowledged 40 and got the other 60 after a restart");
    Ok(())
}
