//! Batches that no ordinary producer writes, sent in a Produce request of our own. What the broker
//! stores, and Java and librdkafka both read past, milena must read too.

mod batch;

use batch::{Batch, Record, gzip, lz4, zstd};
use bytes::{Bytes, BytesMut};
use integration::{Kafka, Message, Stored, in_time, java, librdkafka, native, unique};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse, RequestHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use milena::consumer::Position;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The first version with zstd, which every release under test has.
const PRODUCE_VERSION: i16 = 7;

/// Returns the broker's error code. The shared broker leads every partition.
async fn produce(kafka: &Kafka, topic: &str, partition: i32, batch: &Batch) -> i16 {
    let records = Some(batch.encode().into());
    let data = PartitionProduceData::default().with_index(partition).with_records(records);
    let topic = TopicProduceData::default()
        .with_name(TopicName(StrBytes::from_string(topic.to_owned())))
        .with_partition_data(vec![data]);
    let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000);
    let header = RequestHeader::default()
        .with_request_api_key(ApiKey::Produce as i16)
        .with_request_api_version(PRODUCE_VERSION);
    let mut frame = BytesMut::new();
    header.encode(&mut frame, 1).unwrap();
    request.with_topic_data(vec![topic]).encode(&mut frame, PRODUCE_VERSION).unwrap();

    let exchange = async {
        let mut socket = TcpStream::connect(kafka.bootstrap()).await?;
        socket.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).await?;
        let mut response = vec![0; socket.read_u32().await? as usize];
        socket.read_exact(&mut response).await?;
        std::io::Result::Ok(Bytes::from(response))
    };
    let mut body = in_time("the broker's answer", exchange).await.unwrap().split_off(4);
    let response = ProduceResponse::decode(&mut body, PRODUCE_VERSION).unwrap();
    response.responses[0].partition_responses[0].error_code
}

/// Gives each batch a partition, in which it lies between the ordinary records "0" and "4".
async fn topic_of(kafka: &Kafka, batches: &[(&str, Batch)]) -> String {
    let count = batches.len() as i32;
    let topic = kafka.topic("hand-made", count).await;
    let in_each = |value| Vec::from_iter((0..count).map(|p| Message::new(value).partition(p)));
    librdkafka::produce(kafka, &topic, &[], &in_each("0")).await;
    for (partition, (name, batch)) in (0..).zip(batches) {
        assert_eq!(produce(kafka, &topic, partition, batch).await, 0, "the broker refused {name}");
    }
    librdkafka::produce(kafka, &topic, &[], &in_each("4")).await;
    topic
}

/// What Java and librdkafka read. They fetch one batch at a time, since an offset from beyond its
/// batch makes Java drop the rest of the fetch.
async fn read_by_peers(kafka: &Kafka, topic: &str) -> [Vec<Stored>; 2] {
    let singly = [("max.partition.fetch.bytes", "1")];
    [java::read_all(kafka, topic, &singly).await, librdkafka::read_all(kafka, topic, &singly).await]
}

fn in_partition(records: &[Stored], partition: i32) -> Vec<(i64, u64)> {
    let records = records.iter().filter(|record| record.partition == partition);
    records.map(|record| (record.offset, record.number())).collect()
}

const ALL_FIVE: [(i64, u64); 5] = [(0, 0), (1, 1), (2, 2), (3, 3), (4, 4)];

#[tokio::test]
async fn records_with_wrong_offset_deltas_are_read_where_the_broker_counted_them() {
    let batches = [
        ("equal deltas", Batch::with_deltas([0, 0, 0])),
        ("a repeated delta", Batch::with_deltas([0, 2, 2])),
        ("falling deltas", Batch::with_deltas([2, 1, 0])),
        ("deltas from one", Batch::with_deltas([1, 2, 3])),
        ("a negative delta", Batch::with_deltas([0, -1, 2])),
        ("a delta far beyond the batch", Batch::with_deltas([0, 1_000_000, 2])),
    ];
    let kafka = Kafka::shared();
    let topic = topic_of(&kafka, &batches).await;

    let peers = read_by_peers(&kafka, &topic).await;
    let ours = native::read_all(&kafka, &topic, &[]).await;
    for (partition, (name, _)) in (0..).zip(&batches) {
        for peer in &peers {
            // It may have skipped the last record, if the batch claims that one's offset.
            let has_passed = in_partition(peer, partition).iter().any(|&(offset, _)| offset == 4);
            assert!(has_passed, "a peer stopped at {name}");
        }
        assert_eq!(in_partition(&ours, partition), ALL_FIVE, "{name}");
    }
}

#[tokio::test]
async fn a_commit_inside_a_batch_of_equal_offset_deltas_resumes_at_the_next_record() {
    let (kafka, group) = (Kafka::shared(), unique("hand-made"));
    let topic = topic_of(&kafka, &[("equal deltas", Batch::with_deltas([0, 0, 0]))]).await;
    for expected in ALL_FIVE {
        let consumer = kafka.client().consumer().group(&group);
        let consumer = consumer.assign([((&*topic, 0), Position::Committed)]).build().unwrap();
        let first = in_time("a record", consumer.recv()).await.unwrap().take_front(1);
        assert_eq!(in_partition(&[native::to_stored(&first.first().unwrap())], 0), [expected]);
        first.done();
        consumer.close().await.unwrap();
    }
    assert_eq!(java::committed(&kafka, &group).await[&(topic, 0)], 5);
}

#[tokio::test]
async fn unusual_encodings_are_read_as_java_and_librdkafka_read_them() {
    let sound = || Batch::with_deltas([0, 1, 2]);
    let middle = |change: fn(&mut Record)| {
        let mut batch = sound();
        change(&mut batch.records[1]);
        batch
    };
    let batches = [
        ("unknown attributes", Batch { attributes: 0xff80, ..sound() }),
        ("a delete horizon", Batch { attributes: 0x40, ..sound() }),
        ("a wrong greatest timestamp", Batch { max_timestamp: -7, ..sound() }),
        ("a record's attributes", middle(|record| record.attributes = 0xf7)),
        ("a padded varint", middle(|record| record.offset_delta = vec![0x82, 0x80, 0x80, 0])),
        (
            "a timestamp delta with bits beyond the 64th",
            middle(|record| record.timestamp_delta = [&[0x80; 9][..], &[0x7e]].concat()),
        ),
        (
            "an empty key with bits beyond the 32nd",
            middle(|record| record.key = vec![0x80, 0x80, 0x80, 0x80, 0x20]),
        ),
        (
            "a header count with bits beyond the 32nd",
            middle(|record| record.headers = vec![0x80, 0x80, 0x80, 0x80, 0x20]),
        ),
        ("gzip and then padding", sound().compressed(1, |it| [gzip(it), vec![0; 40]].concat())),
        ("LZ4 that states a size of zero", sound().compressed(3, |it| lz4(it, Some(0), 0))),
        ("LZ4 whose end is marked as stored", sound().compressed(3, |it| lz4(it, None, 1 << 31))),
        ("zstd with a window of 128 MiB", sound().compressed(4, |it| zstd(it, 27))),
    ];
    assert_all_read_alike(&batches).await;
}

#[tokio::test]
async fn zstd_between_skippable_frames_is_read_as_java_and_librdkafka_read_it() {
    let batch = Batch::with_deltas([0, 1, 2]).compressed(4, |it| {
        let skippable = [0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9];
        [&skippable, &zstd(it, 10)[..], &skippable].concat()
    });
    assert_all_read_alike(&[("skippable frames", batch)]).await;
}

async fn assert_all_read_alike(batches: &[(&str, Batch)]) {
    let kafka = Kafka::shared();
    let topic = topic_of(&kafka, batches).await;

    let [by_java, by_librdkafka] = read_by_peers(&kafka, &topic).await;
    for (partition, (name, _)) in (0..).zip(batches) {
        assert_eq!(in_partition(&by_java, partition), ALL_FIVE, "Java, {name}");
        assert_eq!(in_partition(&by_librdkafka, partition), ALL_FIVE, "librdkafka, {name}");
    }
    assert_eq!(native::read_all(&kafka, &topic, &[]).await, by_java);
}

/// These are the checks that milena's reader keeps.
#[tokio::test]
async fn the_broker_refuses_the_batches_that_milena_calls_malformed() {
    let sound = || Batch::with_deltas([0, 1, 2]);
    let middle = |headers: &[u8]| {
        let mut batch = sound();
        batch.records[1].headers = headers.to_vec();
        batch
    };
    let kafka = Kafka::shared();
    let topic = kafka.topic("hand-made", 1).await;
    for (name, batch) in [
        ("more records than offsets", Batch { last_offset_delta: 0, ..sound() }),
        ("a negative last offset delta", Batch { last_offset_delta: -1, ..sound() }),
        ("more records than it states", Batch { count: 2, last_offset_delta: 1, ..sound() }),
        ("fewer records than it states", Batch { count: 4, last_offset_delta: 3, ..sound() }),
        ("records under a count of zero", Batch { count: 0, ..sound() }),
        ("a negative count", Batch { count: -1, ..sound() }),
        ("a byte after the records", sound().compressed(0, |it| [it, &[0]].concat())),
        ("a byte after the headers", middle(&[0, 0])),
        ("a negative header count", middle(&[1])),
        ("a null header key", middle(&[2, 1, 1])),
        ("a missing header", middle(&[2])),
        ("an unknown codec", sound().compressed(5, <[u8]>::to_vec)),
        ("gzip cut short", sound().compressed(1, |it| gzip(it)[..gzip(it).len() - 1].to_vec())),
        ("a control batch", Batch { attributes: 0x20, ..sound() }),
    ] {
        assert_ne!(produce(&kafka, &topic, 0, &batch).await, 0, "the broker stored {name}");
    }
    assert_eq!(produce(&kafka, &topic, 0, &sound()).await, 0);
}
