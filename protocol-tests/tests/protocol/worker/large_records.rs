//! Failed records that are as large as a topic allows, or larger.

use milena::producer::Record;
use milena::worker::{Batch, HandlerResult, OnFailure};
use milena::{Client, Compression, consumer};
use milena_mock::{MockCluster, TopicSpec};

use super::{Seen, committed, start};
use crate::support::{client, in_time, mock};

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

/// The topic `t` with this record between two small ones, and a dead-letter topic with this limit.
async fn around(record: Record<'_>, limit: usize) -> (MockCluster, Client) {
    let cluster = mock(1, &[("t", 1), ("out", 1)]);
    for topic in ["dead", "retry"] {
        cluster.create_topic_with(TopicSpec::new(topic, 1).max_message_bytes(limit)).unwrap();
    }
    let kafka = client(&cluster);
    let producer = kafka.producer().max_request_bytes(50 << 20).buffer_bytes(100 << 20);
    let producer = producer.compression(Compression::Zstd).build().unwrap();
    for record in [Record::to("t").value("small"), record, Record::to("t").value("small")] {
        producer.send(record).await.unwrap();
    }
    (cluster, kafka)
}

async fn dead_letters(kafka: &Client) -> Vec<consumer::Record> {
    let reader = kafka.consumer().assign([(("dead", 0), consumer::Position::Beginning)]);
    let (reader, mut letters) = (reader.build().unwrap(), Vec::new());
    while letters.len() < 3 {
        letters.extend(in_time("dead letters", reader.recv()).await.unwrap());
    }
    letters.sort_by_key(|letter| letter.header_text("milena-origin-offset").map(str::to_owned));
    letters
}

async fn fail_each(batch: Batch) -> HandlerResult {
    batch.iter().for_each(|record| batch.fail(&record, "on purpose"));
    Ok(())
}

/// Fails all three records, in a transaction or not, and gives the large one's dead letter.
async fn dead_letter(record: Record<'_>, limit: usize, exactly_once: bool) -> consumer::Record {
    let (cluster, kafka) = around(record, limit).await;
    let policy = OnFailure::retry_topic("retry", 2).then_dead_letter("dead");
    let run = async {
        if exactly_once {
            let builder = kafka.exactly_once_consumer("g", "id").topics(["t"]).on_failure(policy);
            builder.stop_at_end().run(|batch, _| fail_each(batch)).await
        } else {
            let builder = kafka.batch_consumer("g").topics(["t"]).on_failure(policy);
            builder.stop_at_end().run(fail_each).await
        }
    };
    assert_eq!(in_time("the run", run).await.unwrap().dead_lettered(), 3);
    assert_eq!(committed(&cluster, 0), 3);
    let mut letters = dead_letters(&kafka).await;
    assert!(letters.iter().all(|it| it.header_text("milena-attempts") == Some("3")));
    assert_eq!([letters[0].value(), letters[2].value()], [Some(&b"small"[..]); 2]);
    assert_eq!(letters[1].header_text("milena-origin-offset"), Some("1"));
    letters.remove(1)
}

#[tokio::test(start_paused = true)]
async fn whatever_was_read_is_forwarded_whole_to_a_topic_with_the_same_limit() {
    // The second fits only when compressed, and the third is larger than the producer's buffer.
    let words =
        noise(300_000).into_iter().flat_map(|n| format!("word {:03}, ", n % 64).into_bytes());
    for value in [noise(999_750), words.collect(), vec![7; 33 << 20]] {
        for exactly_once in [false, true] {
            let letter = dead_letter(Record::to("t").value(&value), 1_048_588, exactly_once).await;
            assert!(
                letter.value() == Some(&value) && letter.header_text("milena-omitted").is_none()
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_letter_that_the_topic_refuses_goes_without_its_value_or_with_only_its_origin() {
    let large = noise(50_000);
    for exactly_once in [false, true] {
        let record = Record::to("t").key("key").header("own", "header");
        let letter = dead_letter(record.clone().value(&large), 10_000, exactly_once).await;
        assert_eq!((letter.key(), letter.value()), (Some(&b"key"[..]), None));
        let headers = ["own", "milena-omitted"].map(|name| letter.header_text(name));
        assert_eq!(headers, [Some("header"), Some("value")]);

        let letter = dead_letter(record.key(&large), 10_000, exactly_once).await;
        assert_eq!((letter.key(), letter.header_text("own")), (None, None));
        assert_eq!(letter.header_text("milena-omitted"), Some("key,value,headers"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_the_retry_topic_refuses_is_retried_in_place_with_its_value() {
    let (_cluster, kafka) = around(Record::to("t").value(noise(50_000)), 10_000).await;
    let (builder, seen) = (kafka.throttled_consumer("g").topics(["t"]), Seen::new());
    let builder = builder.on_failure(OnFailure::retry_topic("retry", 2).then_skip());
    let run = start!(builder.stop_at_end(), seen => |record| {
        seen.push(record.value().unwrap().len());
        if record.offset() == 1 && record.attempt() == 1 {
            return Err("once".into());
        }
    });
    assert_eq!(run.end().await.unwrap().handled(), 3);
    assert_eq!(seen.all(), [5, 50_000, 50_000, 5]);
}
