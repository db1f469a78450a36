//! What the consumer makes of the stored batches: gaps, transactions and damage.

use milena::consumer::{Isolation, Position};
use milena::{ErrorKind, TimestampType};
use milena_mock::Record;

use super::*;
use crate::support::assert_says;

const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const COUNT: usize = 57;

/// A sound batch of the records at these offsets, to be damaged.
pub(super) fn encoded(offsets: Range<i64>) -> Vec<u8> {
    let scratch = cluster(1, 1);
    append(&scratch, 0, offsets.clone());
    let mut bytes = scratch.batches(TOPIC, 0).unwrap()[0].bytes().to_vec();
    bytes[..8].copy_from_slice(&offsets.start.to_be_bytes());
    bytes
}

pub(super) fn with_new_crc(mut bytes: Vec<u8>) -> Vec<u8> {
    let crc = crc32c::crc32c(&bytes[ATTRIBUTES..]);
    bytes[CRC..ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
    bytes
}

#[tokio::test(start_paused = true)]
async fn borrowed_and_owned_records_show_every_field() {
    let cluster = cluster(1, 2);
    let full = Record::new("paid").with_key("").with_timestamp(1234);
    let full = full.with_header("a", Some(b"1")).with_header("a", None);
    cluster.append(TOPIC, 1, [full, Record::tombstone("gone")]).unwrap();

    let batch = recv(&reader(&cluster, 0..2)).await;
    let (borrowed, owned) = (batch.first().unwrap(), batch.clone().pop_front().unwrap());
    for record in [borrowed, owned.to_ref()] {
        assert_eq!((record.topic(), record.partition(), record.offset()), (TOPIC, 1, 0));
        assert_eq!((record.key(), record.value()), (Some(&b""[..]), Some(&b"paid"[..])));
        assert_eq!(record.timestamp(), Some(1234));
        assert_eq!(record.timestamp_type(), TimestampType::CreateTime);
        let headers: Vec<_> = record.headers().map(|it| (it.key_bytes(), it.value())).collect();
        assert_eq!(headers, [(&b"a"[..], Some(&b"1"[..])), (b"a", None)]);
    }
    assert_eq!(owned.value_bytes().unwrap(), "paid");
    assert!(!format!("{owned:?}").contains("paid"));
    let tombstone = batch.last().unwrap().to_record();
    drop(batch);
    assert_eq!((tombstone.key(), tombstone.value()), (Some(&b"gone"[..]), None));
}

#[tokio::test(start_paused = true)]
async fn a_batch_splits_by_count_and_by_size_across_stored_batches() {
    let cluster = cluster(1, 1);
    for start in [10, 13, 16] {
        append(&cluster, 0, start..start + 3);
    }
    let mut batch = recv(&reader(&cluster, 0..1)).await;
    let each = batch.size() / 9;
    assert!(batch.take_front(0).is_empty());
    assert_eq!(offsets(&batch.take_front_within(5, 0)), [0]);
    let front = batch.take_front_within(9, 4 * each - 1);
    assert_eq!((offsets(&front), front.size()), (vec![1, 2, 3], 3 * each));
    assert_eq!(front.last().unwrap().offset(), 3);
    assert_eq!(offsets(&batch.take_front_within(2, usize::MAX)), [4, 5]);
    assert_eq!(batch.clone().into_iter().map(|it| it.offset()).collect::<Vec<_>>(), [6, 7, 8]);
    assert_eq!(offsets(&batch.take_front(usize::MAX)), [6, 7, 8]);
    assert!(batch.is_empty() && batch.last().is_none() && batch.size() == 0);
}

#[tokio::test(start_paused = true)]
async fn batches_that_compaction_cut_or_emptied_are_passed() {
    let cluster = cluster(1, 1);
    for start in [0, 5, 10, 15] {
        append(&cluster, 0, start..start + 5);
    }
    cluster.compact(TOPIC, 0, |record| [1, 3, 12].contains(&record.offset())).unwrap();

    let consumer = member(&cluster).set("max.partition.fetch.bytes", "1").build().unwrap();
    assert_eq!(read(&consumer, 3).await, [1, 3, 12]);
    assert_silent(&consumer).await;
    assert_eq!(fetch_offsets(&cluster, 0), [0, 5, 10, 15, 20]);
    assert_eq!(committed(&cluster, 0), Some(20));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_may_start_inside_one_batch_and_end_inside_another() {
    let cluster = cluster(1, 1);
    for start in (0..100).step_by(10) {
        append(&cluster, 0, start..start + 10);
    }
    let one_and_a_half = cluster.batches(TOPIC, 0).unwrap()[1].bytes().len() * 3 / 2;
    let started = tokio::time::Instant::now();
    let consumer = (client(&cluster).consumer().assign([((TOPIC, 0), Position::Offset(14))]))
        .set("max.partition.fetch.bytes", one_and_a_half.to_string());
    assert_eq!(read(&consumer.build().unwrap(), 86).await, range(14..100));
    assert!(started.elapsed() < Duration::from_millis(80), "a cut-off batch caused a backoff");
}

#[tokio::test(start_paused = true)]
async fn markers_never_show_and_aborted_or_open_records_only_on_request() {
    let cluster = cluster(1, 1);
    let write = |producer| cluster.append_transactional(TOPIC, 0, producer, ["a", "b"]).unwrap();
    let end = |producer, commit| cluster.append_marker(TOPIC, 0, producer, commit).unwrap();
    assert_eq!([write(1), write(2), write(3)], [0, 2, 4]);
    append(&cluster, 0, 6..7);
    assert_eq!([end(3, false), end(2, true), write(1), end(1, false)], [7, 8, 9, 11]);
    // The producer that just aborted commits, and another aborts with nothing written.
    assert_eq!([write(1), end(1, true), end(4, false), write(2)], [12, 14, 15, 16]);

    for fetch_size in ["1", "1000000"] {
        let builder =
            member(&cluster).group(fetch_size).set("max.partition.fetch.bytes", fetch_size);
        let consumer = builder.build().unwrap();
        assert_eq!(read(&consumer, 5).await, [2, 3, 6, 12, 13]);
        assert_silent(&consumer).await;
        let status = consumer.status().remove(0);
        assert_eq!((status.committed(), status.lag()), (Some(16), Some(0)));
        assert_eq!(status.watermarks().map(|it| (it.end(), it.high())), Some((16, 18)));
        assert_eq!(consumer.watermarks((TOPIC, 0)).await.ok(), status.watermarks());
    }

    let everything = assigned(&client(&cluster), 0..1).isolation(Isolation::ReadUncommitted);
    let expected = [0, 1, 2, 3, 4, 5, 6, 9, 10, 12, 13, 16, 17];
    assert_eq!(read(&everything.build().unwrap(), 13).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_batch_stops_its_partition_until_the_application_skips_it() {
    let damaged = |at: usize, byte: u8| {
        let mut bytes = encoded(3..6);
        bytes[at] = byte;
        bytes
    };
    let cases = [
        (damaged(COUNT + 10, 0xff), "checksum"),
        // These would make the batch pass for a transaction marker, or for a much longer one.
        (damaged(ATTRIBUTES + 1, 0x20), "checksum"),
        (damaged(ATTRIBUTES + 2, 0x7f), "checksum"),
        (with_new_crc(damaged(COUNT, 0x7f)), "records but holds 3"),
        (with_new_crc(damaged(ATTRIBUTES + 1, 7)), "unknown compression codec"),
        (with_new_crc(damaged(ATTRIBUTES + 1, 1)), "not valid gzip"),
    ];
    for (bytes, complaint) in cases {
        let cluster = cluster(1, 2);
        append(&cluster, 0, 0..3);
        cluster.append_raw(TOPIC, 0, bytes, 3).unwrap();
        append(&cluster, 0, 6..9);
        let consumer = member(&cluster).build().unwrap();

        assert_eq!(read(&consumer, 3).await, [0, 1, 2]);
        let error = failure(&consumer).await;
        assert_says(&error, complaint);
        assert_eq!(
            (error.topic(), error.partition(), error.offset()),
            (Some(TOPIC), Some(0), Some(3))
        );

        append(&cluster, 1, 0..2);
        assert_eq!(recv(&consumer).await.partition(), 1);
        let fetched = fetch_offsets(&cluster, 0);
        assert_says(&failure(&consumer).await, complaint);
        assert_eq!(fetch_offsets(&cluster, 0), fetched);
        assert_eq!(committed(&cluster, 0), Some(3));

        assert_eq!(consumer.skip_corrupt((TOPIC, 1)).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(consumer.skip_corrupt((TOPIC, 0)).unwrap(), 6);
        assert_eq!(read(&consumer, 3).await, [6, 7, 8]);
        consumer.close().await.unwrap();
        assert_eq!(committed(&cluster, 0), Some(9));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_message_format_stops_its_partition_with_a_clear_error() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..2);
    let mut unknown = encoded(2..3);
    unknown[16] = 3;
    cluster.append_raw(TOPIC, 0, unknown, 1).unwrap();
    append(&cluster, 0, 3..5);

    let consumer = reader(&cluster, 0..1);
    assert_eq!(read(&consumer, 2).await, [0, 1]);
    let error = failure(&consumer).await;
    assert_eq!((error.kind(), error.offset()), (ErrorKind::CorruptData, Some(2)));
    assert_says(&error, "unknown format version 3");
    consumer.skip_corrupt((TOPIC, 0)).unwrap();
    assert_eq!(read(&consumer, 2).await, [3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_expands_past_the_limit_is_refused() {
    let cluster = cluster(1, 1);
    let client = client(&cluster);
    let producer = client.producer().set("compression.type", "zstd").build().unwrap();
    producer.send(milena::producer::Record::to(TOPIC).value(vec![0; 500_000])).await.unwrap();

    let consumer = assigned(&client, 0..1).set("max.decompressed.batch.bytes", "100000");
    let error = failure(&consumer.build().unwrap()).await;
    assert_eq!(error.kind(), ErrorKind::CorruptData);
    assert_says(&error, "decompresses past the limit");
    assert_says(&error, "raise max.decompressed.batch.bytes");
    assert!(recv(&reader(&cluster, 0..1)).await.size() > 500_000);
}

#[tokio::test(start_paused = true)]
async fn a_large_record_batch_can_be_cut_anywhere_also_after_a_seek_into_it() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..1500);
    for from in [0, 7, 64, 1400] {
        let start = [((TOPIC, 0), Position::Offset(from))];
        let consumer = client(&cluster).consumer().assign(start).set("max.poll.records", "2000");
        let whole = recv(&consumer.build().unwrap()).await;
        for count in 0..whole.len() {
            let mut rest = whole.clone();
            let front = rest.take_front(count);
            assert_eq!((front.len(), front.size() + rest.size()), (count, whole.size()));
            let (next, offset) = (rest.pop_front().unwrap(), from + count as i64);
            assert_eq!((next.offset(), next.key()), (offset, None));
            assert_eq!(next.value(), Some(offset.to_string().as_bytes()));
        }
    }
}
