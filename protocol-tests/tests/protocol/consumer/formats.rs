//! Batches that today's producers do not write: wrong offset deltas, and message formats 0 and 1.

use std::io::Write;

use bytes::BufMut;
use milena::ErrorKind;

use super::records::{encoded, with_new_crc};
use super::*;
use crate::support::assert_says;

const FIRST_RECORD: usize = 61;

/// A batch of the records at offsets 2, 3 and 4, which state these deltas instead.
fn with_deltas(deltas: [i8; 3]) -> Vec<u8> {
    let mut bytes = encoded(2..5);
    let records = bytes[FIRST_RECORD..].chunks_mut(8);
    for (record, delta) in records.zip(deltas) {
        // A record starts with its length, its attributes and its timestamp delta.
        record[3] = ((delta << 1) ^ (delta >> 7)) as u8;
    }
    with_new_crc(bytes)
}

fn message(format: u8, codec: u8, offset: i64, value: &[u8]) -> Vec<u8> {
    let mut body = vec![format, codec];
    if format == 1 {
        body.put_i64(1000 + offset);
    }
    body.put_i32(-1);
    body.put_i32(value.len() as i32);
    body.put_slice(value);
    let mut crc = flate2::Crc::new();
    crc.update(&body);
    let length = body.len() as u32 + 4;
    [&offset.to_be_bytes()[..], &length.to_be_bytes(), &crc.sum().to_be_bytes(), &body].concat()
}

fn plain(format: u8, offset: i64) -> Vec<u8> {
    message(format, 0, offset, offset.to_string().as_bytes())
}

/// A gzip message that holds a message for each offset.
fn wrapper(format: u8, offsets: Range<i64>) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    for offset in offsets.clone() {
        let stated = if format == 0 { offset } else { offset - offsets.start };
        gzip.write_all(&message(format, 0, stated, offset.to_string().as_bytes())).unwrap();
    }
    message(format, 1, offsets.end - 1, &gzip.finish().unwrap())
}

/// Twelve records: in format 0, then 1, then 2, as on a topic that has lived through upgrades.
fn upgraded_log() -> MockCluster {
    let cluster = cluster(1, 1);
    for (format, first) in [(0, 0), (1, 5)] {
        cluster.append_raw(TOPIC, 0, plain(format, first), 1).unwrap();
        cluster.append_raw(TOPIC, 0, plain(format, first + 1), 1).unwrap();
        cluster.append_raw(TOPIC, 0, wrapper(format, first + 2..first + 5), 3).unwrap();
    }
    append(&cluster, 0, 10..12);
    cluster
}

/// Has one member after another finish a single record, whose value must be its offset.
async fn assert_each_commit_resumes_at_the_next_record(cluster: &MockCluster, end: i64) {
    for offset in 0..end {
        let consumer = member(cluster).build().unwrap();
        let mut batch = recv(&consumer).await;
        let first = batch.pop_front().unwrap();
        assert_eq!((first.offset(), first.value()), (offset, Some(offset.to_string().as_bytes())));
        first.done();
        // A later record's mark must not carry the commit over those between.
        batch.iter().skip(1).for_each(|record| record.done());
        consumer.close().await.unwrap();
        assert_eq!(committed(cluster, 0), Some(offset + 1));
    }
}

#[tokio::test(start_paused = true)]
async fn records_with_wrong_offset_deltas_are_each_delivered_and_committed_once() {
    for deltas in [[0, 0, 0], [0, 2, 2], [2, 1, 0], [1, 2, 3], [-1, 0, 1], [0, 60, 2]] {
        let cluster = cluster(1, 1);
        append(&cluster, 0, 0..2);
        cluster.append_raw(TOPIC, 0, with_deltas(deltas), 3).unwrap();
        append(&cluster, 0, 5..7);
        assert_eq!(read(&reader(&cluster, 0..1), 7).await, range(0..7), "{deltas:?}");
        assert_each_commit_resumes_at_the_next_record(&cluster, 7).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_of_all_three_formats_is_read_wherever_a_fetch_is_cut() {
    let cluster = upgraded_log();
    for size in (1..450).step_by(7) {
        let consumer = assigned(&client(&cluster), 0..1);
        let consumer = consumer.set("max.partition.fetch.bytes", size.to_string()).build().unwrap();
        assert_eq!(read(&consumer, 12).await, range(0..12), "fetches of {size} bytes");
    }
}

#[tokio::test(start_paused = true)]
async fn commits_among_old_messages_resume_at_the_next_record() {
    assert_each_commit_resumes_at_the_next_record(&upgraded_log(), 12).await;
}

#[tokio::test(start_paused = true)]
async fn old_messages_have_no_leader_epoch_and_only_format_1_has_timestamps() {
    let batch = recv(&reader(&upgraded_log(), 0..1)).await;
    let times: Vec<_> = batch.iter().take(7).map(|record| record.timestamp()).collect();
    assert_eq!(times, [None, None, None, None, None, Some(1005), Some(1006)]);
    assert!(batch.iter().all(|it| it.leader_epoch().is_none() && it.headers().is_empty()));
}

#[tokio::test(start_paused = true)]
async fn skipping_a_damaged_old_message_loses_none_of_its_neighbours() {
    for (mut damaged, count) in [(plain(1, 2), 1), (wrapper(1, 2..5), 3), (encoded(2..5), 3)] {
        *damaged.last_mut().unwrap() ^= 1;
        let cluster = cluster(1, 1);
        cluster.append_raw(TOPIC, 0, [plain(1, 0), plain(1, 1)].concat(), 2).unwrap();
        cluster.append_raw(TOPIC, 0, damaged, count).unwrap();
        // This message states only its last offset, which is not where to go on.
        let next = 2 + i64::from(count);
        cluster.append_raw(TOPIC, 0, wrapper(1, next..next + 3), 3).unwrap();

        let consumer = reader(&cluster, 0..1);
        assert_eq!(read(&consumer, 2).await, [0, 1]);
        let error = failure(&consumer).await;
        assert_eq!(error.kind(), ErrorKind::CorruptData);
        assert_says(&error, "fails its checksum");
        assert_eq!(consumer.skip_corrupt((TOPIC, 0)).unwrap(), next);
        assert_eq!(read(&consumer, 3).await, range(next..next + 3));
    }
}
