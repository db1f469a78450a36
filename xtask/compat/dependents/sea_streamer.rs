//! SeaStreamer: produces, reads in a group, commits, resumes and rewinds.

use std::env;
use std::ops::Range;

use anyhow::Result;
use sea_streamer_kafka::{AutoOffsetReset, KafkaConsumer, KafkaConsumerOptions, KafkaStreamer};
use sea_streamer_types::{
    Buffer, Consumer, ConsumerGroup, ConsumerMode, ConsumerOptions, Message, Producer, SeqPos,
    ShardId, StreamKey, Streamer,
};

#[tokio::main]
async fn main() -> Result<()> {
    let uri = format!("kafka://{}", env::var("MILENA_TEST_BROKERS")?).parse()?;
    let streamer = KafkaStreamer::connect(uri, Default::default()).await?;
    let topics = [StreamKey::new("sea-streamer")?];
    let [topic] = &topics;

    let producer = streamer.create_producer(topic.clone(), Default::default()).await?;
    for number in 0..100 {
        assert_eq!(*producer.send(number.to_string())?.await?.sequence(), number);
    }
    producer.end().await?;

    let mut options = KafkaConsumerOptions::new(ConsumerMode::LoadBalanced);
    options.set_consumer_group(ConsumerGroup::new("sea-streamer"))?;
    options.set_auto_offset_reset(AutoOffsetReset::Earliest).set_enable_auto_commit(false);
    let mut first = streamer.create_consumer(&topics, options.clone()).await?;
    expect(&first, 0..100).await?;
    first.commit(topic, &ShardId::new(0), &60).await?;
    drop(first);

    let mut second = streamer.create_consumer(&topics, options).await?;
    expect(&second, 60..100).await?;
    second.assign((topic.clone(), ShardId::new(0)))?;
    second.rewind(SeqPos::At(25)).await?;
    expect(&second, 25..100).await?;
    println!("produced 100 records, read them, resumed at a commit and rewound");
    Ok(())
}

async fn expect(consumer: &KafkaConsumer, numbers: Range<u64>) -> Result<()> {
    for number in numbers {
        assert_eq!(consumer.next().await?.message().as_str()?, number.to_string());
    }
    Ok(())
}
