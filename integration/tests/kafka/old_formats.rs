//! Message formats 0 and 1, as milena, Java and librdkafka read them.
//!
//! Kafka stopped writing them in 3.0, and still serves the logs that hold them. The logs that
//! Kafka 2.8.2 wrote for the first test here are the vectors that the second has any release serve.

use std::fs;
use std::path::Path;

use integration::{Kafka, Message, Stored, eventually, in_time, java, librdkafka, native, unique};
use milena::admin::ConfigResource;
use milena::consumer::Position;

const TIME: i64 = 1_700_000_000_000;
const CODECS: [&str; 4] = ["none", "gzip", "snappy", "lz4"];
/// Five records go in each codec's batch. The last two roll the log, so that it can be compacted.
const END: i64 = 22;

struct Log {
    name: &'static str,
    /// The release that brought the format, which is how a topic's properties name it.
    format: &'static str,
    timestamp_type: &'static str,
    is_compacted: bool,
}

const FORMAT_0: Log =
    Log { name: "format-0", format: "0.9.0", timestamp_type: "CreateTime", is_compacted: false };
const FORMAT_1: Log = Log { name: "format-1", format: "0.10.2", ..FORMAT_0 };
const LOGS: [Log; 5] = [
    FORMAT_0,
    FORMAT_1,
    Log { name: "format-1-log-append-time", timestamp_type: "LogAppendTime", ..FORMAT_1 },
    Log { name: "format-0-compacted", is_compacted: true, ..FORMAT_0 },
    Log { name: "format-1-compacted", is_compacted: true, ..FORMAT_1 },
];

/// Of each five records, compaction keeps the second and the fourth.
fn has_its_own_key(offset: i64) -> bool {
    matches!(offset % 5, 1 | 3) || offset >= 20
}

fn message(offset: i64) -> Message {
    let key = if has_its_own_key(offset) { offset } else { 20 };
    Message::new(format!("value {offset}")).key(key.to_string()).timestamp(TIME + 10 * offset)
}

impl Log {
    fn offsets(&self) -> Vec<i64> {
        (0..END).filter(|&offset| !self.is_compacted || has_its_own_key(offset)).collect()
    }

    async fn assert_all_three_read_it(&self, kafka: &Kafka, topic: &str) {
        let name = self.name;
        let by_java = java::read_all(kafka, topic, &[]).await;
        let content = |record: &Stored| (record.offset, record.key.clone(), record.value.clone());
        let sent = |offset| (offset, message(offset).key, message(offset).value);
        assert!(by_java.iter().map(content).eq(self.offsets().into_iter().map(sent)), "{name}");
        assert_eq!(librdkafka::read_all(kafka, topic, &[]).await, by_java, "librdkafka, {name}");
        // The small size cuts every fetch in the middle of a message.
        for size in ["1000000", "100"] {
            let ours = native::read_all(kafka, topic, &[("max.partition.fetch.bytes", size)]).await;
            assert_eq!(ours, by_java, "{name}");
        }
    }
}

#[tokio::test]
async fn what_the_broker_writes_in_an_old_format_is_read() {
    let kafka = Kafka::shared();
    for log in LOGS {
        let mut config = vec![
            ("message.format.version", log.format),
            ("message.timestamp.type", log.timestamp_type),
        ];
        if log.is_compacted {
            config.extend([("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")]);
            // Each append starts a segment, and only the last is safe from the cleaner.
            config.push(("segment.ms", "1"));
        }
        let topic = kafka.topic_with(log.name, 1, &config).await;
        let send = async |codec, messages: Vec<Message>| {
            let batching = [("compression.type", codec), ("linger.ms", "60000")];
            let properties = [&batching[..], &[("enable.idempotence", "false")]].concat();
            java::produce(&kafka, &topic, &properties, &messages).await;
        };
        for (first, codec) in (0..).step_by(5).zip(CODECS) {
            send(codec, (first..first + 5).map(message).collect()).await;
        }
        send("none", vec![message(20)]).await;
        send("none", vec![message(21)]).await;

        eventually("the log cleaner", async || {
            java::read_all(&kafka, &topic, &[]).await.len() == log.offsets().len()
        })
        .await;
        log.assert_all_three_read_it(&kafka, &topic).await;
    }
}

#[tokio::test]
async fn an_old_log_is_read_and_committed_up_to_the_new_records_behind_it() {
    let kafka = Kafka::shared();
    let vectors = Path::new(env!("CARGO_MANIFEST_DIR")).join("../src/record/tests/vectors");
    let data = broker_property(&kafka, "log.dirs").await;
    for log in LOGS {
        // A broker that finds a new partition's folder in place takes over the segments in it.
        let topic = unique(log.name);
        let folder = Path::new(&data).join(format!("{topic}-0"));
        fs::create_dir(&folder).unwrap();
        let segment = folder.join("00000000000000000000.log");
        fs::copy(vectors.join(log.name).with_extension("segment"), segment).unwrap();
        kafka.create_topic(&topic, 1, &[]).await;
        log.assert_all_three_read_it(&kafka, &topic).await;

        assert_eq!(native::produce(&kafka, &topic, &[], &[message(END)]).await, [(0, END)]);
        // Offset 8 is inside the gzip message.
        let consumer = kafka.client().consumer().group(&topic);
        let consumer = consumer.assign([((&*topic, 0), Position::Offset(8))]).build().unwrap();
        let mut read = Vec::new();
        while read.last() != Some(&END) {
            let batch = in_time("records", consumer.recv()).await.unwrap();
            read.extend(batch.iter().map(|record| record.offset()));
            batch.done();
        }
        consumer.close().await.unwrap();
        let expected = log.offsets().into_iter().filter(|&offset| offset >= 8).chain([END]);
        assert_eq!(read, Vec::from_iter(expected), "{}", log.name);
        assert_eq!(java::committed(&kafka, &topic).await[&(topic, 0)], END + 1);
    }
}

async fn broker_property(kafka: &Kafka, name: &str) -> String {
    let admin = kafka.client().admin();
    let configs = admin.describe_configs([ConfigResource::Broker(1)]).await.all().unwrap();
    let property = configs[0].iter().find(|config| config.name() == name);
    property.and_then(|property| property.value()).unwrap().to_owned()
}
