//! Holds the mock cluster to account: real Kafka passes its dialogues, and real clients can use it.

#[path = "../../../crates/mock/tests/mock/dialogues/mod.rs"]
mod dialogues;

use integration::{Kafka, Member, Message, Stored, eventually, java, librdkafka};
use milena_mock::MockCluster;

/// Whether other tests use a dialogue's broker at the same time.
const BROKER_IS_SHARED: bool = true;

/// The address of a broker for the dialogues, and what keeps it running.
fn broker() -> (String, Kafka) {
    let kafka = Kafka::shared();
    (kafka.bootstrap().to_owned(), kafka)
}

/// A mock with one topic. The peers reach it through a property that overrides their brokers.
/// Heartbeats keep their default interval, for the reason at [`librdkafka::slow_heartbeats`].
fn mock(transaction_version: i16, partitions: i32) -> (MockCluster, String) {
    let builder = MockCluster::builder().brokers(3).own_thread();
    let cluster = builder.transaction_version(transaction_version).start().unwrap();
    cluster.create_topic("t", partitions).unwrap();
    let bootstrap = cluster.bootstrap();
    (cluster, bootstrap)
}

async fn read_with_librdkafka(bootstrap: &str, count: usize) -> Vec<Stored> {
    let properties = [("bootstrap.servers", bootstrap)];
    let mut member = librdkafka::join(&Kafka::shared(), "readers", &["t"], &properties);
    eventually("the records", async || member.record_count() >= count).await;
    member.leave().await;
    member.records()
}

fn numbers(records: &[Stored]) -> Vec<u64> {
    records.iter().map(Stored::number).collect()
}

#[tokio::test]
async fn the_mock_reads_and_serves_every_codec_of_both_peers() {
    let kafka = Kafka::shared();
    let message = Message::new("compressible ".repeat(10_000)).key("k").header("h", "v");
    for (id, codec) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let (cluster, bootstrap) = mock(2, 1);
        let properties = [("bootstrap.servers", &*bootstrap), ("compression.type", codec)];
        java::produce(&kafka, "t", &properties, std::slice::from_ref(&message)).await;
        librdkafka::produce(&kafka, "t", &properties, std::slice::from_ref(&message)).await;

        let batches = cluster.batches("t", 0).unwrap();
        assert_eq!(Vec::from_iter(batches.iter().map(|batch| batch.codec())), [id; 2]);
        for record in cluster.records("t", 0).unwrap() {
            assert_eq!(record.value(), message.value.as_deref());
        }
        let by_java = java::read_all(&kafka, "t", &properties[..1]).await;
        let by_librdkafka = read_with_librdkafka(&bootstrap, 2).await;
        let values = by_java.into_iter().chain(by_librdkafka).map(|record| record.value);
        assert!(values.eq(vec![message.value.clone(); 4]), "{codec}");
    }
}

#[tokio::test]
async fn peers_share_a_group_on_the_mock_under_both_protocols() {
    let kafka = Kafka::shared();
    for protocol in ["classic", "consumer"] {
        let (cluster, bootstrap) = mock(2, 4);
        let properties = [("bootstrap.servers", &*bootstrap), ("group.protocol", protocol)];
        let mut members = [
            java::join(&kafka, "g", &["t"], &properties).await,
            librdkafka::join(&kafka, "g", &["t"], &properties),
        ];
        eventually("an even split", async || members.iter().all(|m| m.assignment().len() == 2))
            .await;
        let group = cluster.group("g").unwrap();
        assert!(group.members().iter().map(|member| member.partitions().len()).eq([2, 2]));

        librdkafka::produce(&kafka, "t", &properties[..1], &Message::numbered(0..100, 4)).await;
        eventually("every record", async || members.iter().all(|m| m.record_count() == 50)).await;
        for member in &mut members {
            member.leave().await;
        }
        let mut read = numbers(&members.iter().flat_map(Member::records).collect::<Vec<_>>());
        read.sort_unstable();
        assert_eq!(read, Vec::from_iter(0..100));
        for partition in 0..4 {
            assert_eq!(cluster.committed("g", "t", partition).map(|it| it.offset()), Some(25));
        }
    }
}

#[tokio::test]
async fn java_runs_transactions_on_the_mock_in_both_versions() {
    let kafka = Kafka::shared();
    for (version, last_epoch) in [(1, 0), (2, 2)] {
        let (cluster, bootstrap) = mock(version, 1);
        let brokers = ("bootstrap.servers", &*bootstrap);
        let producer = java::Producer::open(&kafka, &[brokers, ("transactional.id", "x")]).await;
        producer.begin().await;
        producer.send("t", &Message::numbered(0..2, 1)).await;
        producer.abort().await;
        producer.begin().await;
        producer.send("t", &Message::numbered(2..4, 1)).await;
        producer.commit().await;

        assert_eq!(cluster.batches("t", 0).unwrap().pop().unwrap().producer_epoch(), last_epoch);
        let committed = [brokers, ("isolation.level", "read_committed")];
        assert_eq!(numbers(&java::read_all(&kafka, "t", &committed).await), [2, 3]);
        assert_eq!(numbers(&read_with_librdkafka(&bootstrap, 2).await), [2, 3]);
    }
}
