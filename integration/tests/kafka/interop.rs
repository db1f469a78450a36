//! Records cross byte for byte between milena, the Java client and librdkafka.

use std::iter;

use bytes::Bytes;
use integration::{Kafka, Message, Stored, java, librdkafka, native};
use serde_json::json;

/// The partition that gets only [`bulk`] records, so that its batches are large.
const BULK: i32 = 1;
/// The block size of lz4 frames. Snappy's chunks are smaller still.
const ONE_BLOCK: u64 = 64 * 1024;
const SOME_DAY: i64 = 1_700_000_000_000;
const DAY: i64 = 24 * 60 * 60 * 1000;

#[derive(Clone, Copy, Debug)]
enum Library {
    Milena,
    Java,
    Librdkafka,
}

impl Library {
    const ALL: [Self; 3] = [Self::Milena, Self::Java, Self::Librdkafka];

    async fn write(
        self,
        kafka: &Kafka,
        topic: &str,
        codec: &str,
        all: &[Message],
    ) -> Vec<(i32, i64)> {
        // Time enough for the batches to fill.
        let properties =
            [("compression.type", codec), ("batch.size", "500000"), ("linger.ms", "1000")];
        match self {
            Self::Milena => native::produce(kafka, topic, &properties, all).await,
            Self::Java => java::produce(kafka, topic, &properties, all).await,
            Self::Librdkafka => librdkafka::produce(kafka, topic, &properties, all).await,
        }
    }

    async fn read(self, kafka: &Kafka, topic: &str) -> Vec<Stored> {
        match self {
            Self::Milena => native::read_all(kafka, topic, &[]).await,
            Self::Java => java::read_all(kafka, topic, &[]).await,
            Self::Librdkafka => librdkafka::read_all(kafka, topic, &[]).await,
        }
    }
}

#[tokio::test]
async fn uncompressed_records_cross_between_all_three_clients() {
    cross("none").await;
}

#[tokio::test]
async fn gzip_records_cross_between_all_three_clients() {
    cross("gzip").await;
}

#[tokio::test]
async fn snappy_records_cross_between_all_three_clients() {
    cross("snappy").await;
}

#[tokio::test]
async fn lz4_records_cross_between_all_three_clients() {
    cross("lz4").await;
}

#[tokio::test]
async fn zstd_records_cross_between_all_three_clients() {
    cross("zstd").await;
}

#[tokio::test]
async fn all_three_clients_read_the_time_that_the_broker_sets() {
    let kafka = Kafka::shared();
    let config = [("message.timestamp.type", "LogAppendTime")];
    let topic = kafka.topic_with("append-time", 2, &config).await;
    for writer in Library::ALL {
        writer.write(&kafka, &topic, "lz4", &awkward()).await;
    }

    let expected = Library::Java.read(&kafka, &topic).await;
    assert_eq!(expected.len(), 3 * awkward().len());
    assert!(
        expected.iter().all(|each| each.log_append_time && each.timestamp > SOME_DAY + 365 * DAY)
    );
    for reader in [Library::Milena, Library::Librdkafka] {
        assert_same(&reader.read(&kafka, &topic).await, &expected, &format!("read by {reader:?}"));
    }
}

/// Each client writes a topic, and each client reads it.
async fn cross(codec: &str) {
    let kafka = Kafka::shared();
    let messages = [awkward(), bulk()].concat();
    for writer in Library::ALL {
        let topic = kafka.topic(&format!("interop-{codec}"), 2).await;
        let places = writer.write(&kafka, &topic, codec, &messages).await;
        assert_eq!(places.len(), messages.len());
        let expected: Vec<_> =
            iter::zip(&messages, places).map(|(sent, place)| stored(&topic, sent, place)).collect();

        assert_batches_are_large_and_use(codec, &kafka, &topic, writer).await;
        for reader in Library::ALL {
            let route = format!("{codec} from {writer:?} to {reader:?}");
            assert_same(&reader.read(&kafka, &topic).await, &expected, &route);
        }
    }
}

/// A writer that ignored the codec, or sent small batches, would cross just as well.
async fn assert_batches_are_large_and_use(codec: &str, kafka: &Kafka, topic: &str, by: Library) {
    let args = json!({ "leader": kafka.bootstrap(), "topic": topic, "partition": BULK });
    let batches = java::call("Batches.describe", args).await;
    let is_proof = |batch: &serde_json::Value| {
        batch["codec"] == codec
            && batch["records"].as_u64() > Some(1)
            && batch["expandedBytes"].as_u64() > Some(2 * ONE_BLOCK)
    };
    assert!(batches.as_array().unwrap().iter().any(is_proof), "{by:?} wrote {batches}");
}

/// Names the first difference, where `assert_eq!` would print megabytes.
fn assert_same(read: &[Stored], expected: &[Stored], route: &str) {
    for (read, expected) in iter::zip(read, expected) {
        let brief = |record: &Stored| format!("{record:?}").chars().take(600).collect::<String>();
        assert!(read == expected, "{route}:\n  read {}\nwanted {}", brief(read), brief(expected));
    }
    assert_eq!(read.len(), expected.len(), "{route}");
}

fn stored(topic: &str, sent: &Message, (partition, offset): (i32, i64)) -> Stored {
    assert_eq!(Some(partition), sent.partition);
    let Message { timestamp, key, value, headers, .. } = sent.clone();
    let (topic, timestamp) = (topic.to_owned(), timestamp.unwrap());
    Stored { topic, partition, offset, timestamp, log_append_time: false, key, value, headers }
}

/// Records that tempt a client to merge, drop or reorder something.
fn awkward() -> Vec<Message> {
    let every_byte = Bytes::from_iter(0..=255);
    let kinds = [None, Some(Bytes::new()), Some(every_byte.clone())];
    let mut messages = Vec::new();
    for key in &kinds {
        for value in &kinds {
            messages.push(Message { key: key.clone(), value: value.clone(), ..Message::default() });
        }
    }

    let mut repeated = Message::new("headers").header("trace", "1").header("other", every_byte);
    repeated =
        repeated.header("trace", "2").header("trace", "1").header("", "").header("ключ", "é");
    repeated.headers.push(("null".to_owned(), None));
    messages.push(repeated);
    messages.push((0..200).fold(Message::default(), |many, n| many.header("n", n.to_string())));
    // Either side of the lengths at which a varint grows.
    for length in [63, 64, 8191, 8192] {
        messages.push(Message::new(vec![b'v'; length]).key(vec![b'k'; length]));
    }

    // Differences within a batch that are negative, and that do not fit in 32 bits.
    let times = [SOME_DAY, SOME_DAY - 1, SOME_DAY + 60 * DAY, 1].into_iter().cycle();
    iter::zip(messages, times).map(|(message, at)| message.partition(0).timestamp(at)).collect()
}

/// Enough for many blocks of any codec, with matches across blocks and a stretch that has none.
fn bulk() -> Vec<Message> {
    let mut rng = fastrand::Rng::with_seed(7);
    let noise = Bytes::from_iter(iter::repeat_with(|| rng.u8(..)).take(140_000));
    let text = |n: usize| format!("line {n} of a long and repetitive log. ").repeat(n % 20 + 1);
    let mut messages: Vec<_> =
        (0..1000).map(|n| Message::new(text(n)).key(n.to_string())).collect();
    messages.insert(500, Message::new(noise));
    messages.into_iter().map(|message| message.partition(BULK).timestamp(SOME_DAY)).collect()
}
