//! Offsets of a topic that is deleted and made again while its consumer is busy.

use integration::release::offered;
use integration::{Kafka, Message, Properties, eventually, in_time, native, unique};
use milena::ErrorKind;
use milena::consumer::{Consumer, ConsumerBuilder, Event, Position, ResetReason};

const CLASSIC: Properties = &[];
const SERVER_SIDE: Properties = &[("group.protocol", "consumer")];

/// A consumer that has done 1,000 records and fetches nothing more, as with a full buffer. Its topic
/// has then been made again with 5,000 records, numbered from 10,000.
async fn left_behind(topic: &str, builder: ConsumerBuilder) -> Consumer {
    let kafka = Kafka::shared();
    native::produce(&kafka, topic, &[], &Message::numbered(0..1000, 1)).await;
    let builder = builder.set("auto.commit.interval.ms", "3600000").set("fetch.max.wait.ms", "10");
    let consumer = builder.build().unwrap();
    let mut batches = Vec::new();
    while batches.iter().map(milena::consumer::Batch::len).sum::<usize>() < 1000 {
        batches.push(in_time("records", consumer.recv()).await.unwrap());
    }
    consumer.pause([(topic, 0)]).unwrap();

    kafka.delete_topic(topic).await;
    eventually("the deletion", async || kafka.partitions(topic).await.is_empty()).await;
    kafka.create_topic(topic, 1, &[]).await;
    native::produce(&kafka, topic, &[], &Message::numbered(10_000..15_000, 1)).await;
    batches.iter().for_each(milena::consumer::Batch::done);
    consumer
}

#[tokio::test]
async fn a_busy_member_skips_nothing_of_a_topic_made_again() {
    let kafka = Kafka::shared();
    for properties in offered([SERVER_SIDE, CLASSIC]) {
        let topic = kafka.topic("busy", 1).await;
        let builder = kafka.client().consumer().group(unique("busy")).topics([&topic]);
        let builder = properties.iter().fold(builder, |it, (key, value)| it.set(key, value));
        let consumer = left_behind(&topic, builder).await;
        // A classic coordinator knows nothing of topics, and so revokes nothing.
        if properties == CLASSIC {
            assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::NotAssigned);
            consumer.resume([(topic.as_str(), 0)]).unwrap();
        }

        let mut reasons = Vec::new();
        let batch = loop {
            match in_time("an event", consumer.next_event()).await.unwrap() {
                Event::Reset(reset) => reasons.push(reset.reason()),
                Event::Records(batch) => break batch,
                _ => {}
            }
        };
        assert_eq!(batch.iter().next().unwrap().offset(), 0);
        assert_eq!(reasons, [ResetReason::TopicRecreated]);
    }
}

#[tokio::test]
async fn a_transaction_commits_no_offset_to_a_topic_made_again() {
    let kafka = Kafka::shared();
    let (topic, client) = (kafka.topic("staged", 1).await, kafka.client());
    let partition = (topic.as_str(), 0);
    let builder = client.consumer().group(unique("staged")).auto_commit(false);
    let consumer = left_behind(&topic, builder.assign([(partition, Position::Beginning)])).await;

    let producer = client.producer().transactional_id(unique("staged")).build().unwrap();
    let transaction = producer.begin().await.unwrap();
    let group = consumer.group_metadata().unwrap();
    let error = transaction.send_offsets([(partition, 1000)], &group).await.unwrap_err();
    assert!(error.must_abort() && error.to_string().contains("recreated"), "{error}");
    transaction.abort().await.unwrap();
    assert!(consumer.committed([partition]).await.unwrap().is_empty());
}
