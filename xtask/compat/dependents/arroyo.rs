//! Sentry's Arroyo: one processor copies a topic, and a second one checks the copy.

use std::env;
use std::error::Error;
use std::sync::mpsc::{self, Sender};

use sentry_arroyo::backends::Producer;
use sentry_arroyo::backends::kafka::InitialOffset;
use sentry_arroyo::backends::kafka::config::KafkaConfig;
use sentry_arroyo::backends::kafka::producer::KafkaProducer;
use sentry_arroyo::backends::kafka::types::KafkaPayload;
use sentry_arroyo::processing::StreamProcessor;
use sentry_arroyo::processing::strategies::noop::Noop;
use sentry_arroyo::processing::strategies::run_task::RunTask;
use sentry_arroyo::processing::strategies::{ProcessingStrategy, ProcessingStrategyFactory};
use sentry_arroyo::types::{Message, Topic, TopicOrPartition};

/// Hands each payload to the main loop.
struct Collect(Sender<KafkaPayload>);

impl ProcessingStrategyFactory<KafkaPayload> for Collect {
    fn create(&self) -> Box<dyn ProcessingStrategy<KafkaPayload>> {
        let sender = self.0.clone();
        let collect = move |message: Message<KafkaPayload>| {
            sender.send(message.payload().clone()).expect("the main loop outlives the processor");
            Ok(message)
        };
        Box::new(RunTask::new(collect, Noop {}))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let brokers = vec![env::var("MILENA_TEST_BROKERS")?];
    let producer = KafkaProducer::new(KafkaConfig::new_producer_config(brokers.clone(), None))?;
    let mut payloads: Vec<_> =
        (0..100).map(|number| KafkaPayload::new(None, None, Some(vec![number]))).collect();

    for name in ["arroyo", "arroyo-copy"] {
        let topic = Topic::new(name);
        for payload in payloads.drain(..) {
            producer.produce(&TopicOrPartition::Topic(topic), payload)?;
        }
        // The producer creates the topic, but does not say when it has.
        let creates = [("allow.auto.create.topics".to_owned(), "true".to_owned())];
        let (start, strict) = (InitialOffset::Earliest, false);
        let config = KafkaConfig::new_consumer_config(
            brokers.clone(),
            name.to_owned(),
            start,
            strict,
            60_000,
            Some(creates.into()),
        );
        let (sender, received) = mpsc::channel();
        let mut processor = StreamProcessor::with_kafka(config, Collect(sender), topic, None);
        while payloads.len() < 100 {
            processor.run_once()?;
            payloads.extend(received.try_iter());
        }
    }
    let values = payloads.iter().filter_map(KafkaPayload::payload).flatten().copied();
    assert!(values.eq(0..100));
    println!("100 records went through two stream processors in order");
    Ok(())
}
