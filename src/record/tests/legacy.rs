//! Message formats 0 and 1. The `.segment` vectors are logs that Kafka 2.8.2 wrote for
//! `what_the_broker_writes_in_an_old_format_is_read`: five records uncompressed, five each with
//! gzip, snappy and lz4, and two more uncompressed.

use bytes::BufMut;

use super::*;
use crate::error::ErrorKind;
use crate::record::legacy::{checksums, split};

const FORMAT_0: &[u8] = include_bytes!("vectors/format-0.segment");
const FORMAT_1: &[u8] = include_bytes!("vectors/format-1.segment");

/// Opens all of `log`, as the consumer does.
fn open_all(log: &[u8], check_crc: bool) -> Vec<Result<Records>> {
    let (mut batches, mut decompressor) = (batches(log.to_vec().into()), Decompressor::default());
    std::iter::from_fn(|| batches.next_joined(check_crc, LIMIT))
        .map(|batch| batch?.open(&mut decompressor, check_crc, LIMIT))
        .collect()
}

fn offsets_by_part(log: &[u8], check_crc: bool) -> Vec<Option<Vec<i64>>> {
    open_all(log, check_crc).iter().map(|part| part.as_ref().ok().map(offsets)).collect()
}

/// A format 1 message without a key.
fn message(offset: i64, codec: Compression, value: &[u8]) -> Vec<u8> {
    let mut bytes = offset.to_be_bytes().to_vec();
    bytes.put_u32(22 + value.len() as u32);
    bytes.put_slice(&[0, 0, 0, 0, 1, codec::id(codec) as u8]);
    bytes.put_i64(TIME);
    bytes.put_i32(-1);
    bytes.put_u32(value.len() as u32);
    bytes.put_slice(value);
    with_new_crc(bytes)
}

fn with_new_crc(mut message: Vec<u8>) -> Vec<u8> {
    let (_, crc) = checksums(&message);
    layout::set(&mut message, crate::record::legacy::CRC, crc.to_be_bytes());
    message
}

fn inner(offsets: &[i64]) -> Vec<u8> {
    offsets.iter().flat_map(|&offset| message(offset, Compression::None, &[7; 200])).collect()
}

fn wrapper(offset: i64, codec: Compression, content: &[u8]) -> Vec<u8> {
    let mut compressor = Compressor::new(codec, None).unwrap();
    message(offset, codec, &compressor.compress_after(&[], content).unwrap())
}

#[test]
fn reads_what_a_broker_wrote_with_every_codec_before_and_after_compaction() {
    let survives = |offset: &i64| matches!(offset % 5, 1 | 3) || *offset >= 20;
    for (log, format, is_compacted) in [
        (FORMAT_0, 0, false),
        (FORMAT_1, 1, false),
        (include_bytes!("vectors/format-0-compacted.segment"), 0, true),
        (include_bytes!("vectors/format-1-compacted.segment"), 1, true),
    ] {
        let headers = split(log).map(|message| (message[16], message[17]));
        let mut headers: Vec<_> = headers.collect();
        headers.dedup();
        assert_eq!(headers, [0, 1, 2, 3, 0].map(|codec| (format, codec)));

        let expected = (0..22).filter(|offset| !is_compacted || survives(offset)).map(|offset| {
            let timestamp = if format == 0 { -1 } else { TIME + 10 * offset };
            let key = if survives(&offset) { offset } else { 20 }.to_string();
            (offset, Plain::new(timestamp, Some(&key), Some(&format!("value {offset}"))))
        });
        let parts: Vec<_> = open_all(log, true).into_iter().map(Result::unwrap).collect();
        let read = parts.iter().flat_map(Records::iter).map(|it| (it.offset, Plain::from(it)));
        assert_eq!(Vec::from_iter(read), Vec::from_iter(expected));
        assert_eq!(parts.len(), 5, "uncompressed neighbours are converted together");
    }
}

#[test]
fn the_brokers_time_on_a_wrapper_replaces_the_times_inside() {
    let log = include_bytes!("vectors/format-1-log-append-time.segment");
    let mut expected = Vec::new();
    for message in split(log) {
        let offset = i64::from_be_bytes(layout::get(message, 0));
        let time = i64::from_be_bytes(layout::get(message, 18));
        expected.resize(offset as usize + 1, (time, TimestampType::LogAppendTime));
    }
    let parts: Vec<_> = open_all(log, true).into_iter().map(Result::unwrap).collect();
    let read = parts.iter().flat_map(Records::iter).map(|it| (it.timestamp, it.timestamp_type));
    assert_eq!((Vec::from_iter(read), 22), (expected.clone(), expected.len()));
}

#[test]
fn the_wrong_lz4_header_checksum_passes_in_format_0_alone() {
    let lz4 = split(FORMAT_0).find(|message| message[17] == 3).unwrap();
    assert_eq!(offsets(&open(lz4).unwrap()), [15, 16, 17, 18, 19]);
    let error = open(&message(19, Compression::Lz4, &lz4[26..])).unwrap_err();
    assert!(error.to_string().contains("frame header fails the checksum"), "{error}");
}

#[test]
fn a_log_cut_at_any_byte_yields_its_whole_messages() {
    for log in [FORMAT_0, FORMAT_1] {
        for size in 0..log.len() {
            let last = split(&log[..size]).last();
            let last = last.map_or(-1, |message| i64::from_be_bytes(layout::get(message, 0)));
            let read = offsets_by_part(&log[..size], true).into_iter().flat_map(Option::unwrap);
            assert!(read.eq(0..=last), "cut at {size}");
        }
    }
}

#[test]
fn the_offsets_in_a_wrapper_are_counted_back_from_its_own() {
    for (stated, expected) in [
        ([0, 1, 2], [48, 49, 50]),
        ([48, 49, 50], [48, 49, 50]),
        ([1, 4, 9], [42, 45, 50]),
        ([0, 0, 0], [48, 49, 50]),
        ([2, 1, 0], [48, 49, 50]),
        ([0, 1, 99], [48, 49, 50]),
        ([i64::MIN, 0, i64::MAX], [48, 49, 50]),
    ] {
        let records = open(&wrapper(50, Compression::Gzip, &inner(&stated))).unwrap();
        assert_eq!(offsets(&records), expected, "{stated:?}");
    }
}

#[test]
fn a_cut_off_message_at_the_end_of_a_wrapper_is_ignored() {
    let content = inner(&[0, 1, 2]);
    let records = open(&wrapper(50, Compression::Gzip, &content[..content.len() - 1])).unwrap();
    assert_eq!(offsets(&records), [49, 50]);
}

#[test]
fn each_fault_of_a_message_is_named_with_its_offset() {
    let gzip = |content: &[u8]| wrapper(1, Compression::Gzip, content);
    let altered = |mut bytes: Vec<u8>, at: usize, byte| {
        bytes[at] = byte;
        bytes
    };
    for (bytes, text) in [
        (altered(inner(&[1]), 40, 0), "fails its checksum"),
        (altered(gzip(&inner(&[0])), 20, 9), "ends at offset 1 fails its checksum"),
        (altered(inner(&[1]), 11, 13), "impossible length 13"),
        (with_new_crc(altered(inner(&[1]), 30, 1)), "is malformed"),
        (gzip(&altered(inner(&[0, 1]), 300, 0)), "fails its checksum, after 1 others"),
        (gzip(&altered(inner(&[0, 1]), 16, 2)), "is malformed, after 0 others"),
        (gzip(&gzip(&inner(&[0])).repeat(9)), "is compressed again"),
        (gzip(&inner(&[0, 1, 2])), "3 messages, more than it has offsets"),
        (message(1, Compression::Gzip, &[]), "holds no messages"),
        (message(1, Compression::Snappy, b"junk"), "is not valid snappy"),
    ] {
        let error = open(&bytes).unwrap_err();
        assert!(error.to_string().contains(text), "expected {text:?} in: {error}");
        assert_eq!((error.kind(), error.offset()), (ErrorKind::CorruptData, Some(1)), "{error}");
    }
}

#[test]
fn a_damaged_message_is_not_joined_to_its_neighbours_unless_checksums_are_off() {
    let mut log = inner(&[0, 1, 2, 3, 4]);
    let middle = log.len() / 2;
    log[middle] ^= 1;
    assert_eq!(offsets_by_part(&log, true), [Some(vec![0, 1]), None, Some(vec![3, 4])]);
    assert_eq!(offsets_by_part(&log, false), [Some(vec![0, 1, 2, 3, 4])]);
}

#[test]
fn joining_ends_once_there_is_enough() {
    let mut batches = batches(inner(&[0, 1, 2, 3, 4]).into());
    let joined = std::iter::from_fn(|| batches.next_joined(true, 300));
    assert!(joined.map(|batch| batch.unwrap().next_offset()).eq([2, 4, 5]));
}

#[test]
fn a_wrapper_that_decompresses_too_far_names_the_limit() {
    for codec in [Compression::Gzip, Compression::Snappy, Compression::Lz4] {
        let content = message(0, Compression::None, &vec![0; LIMIT]);
        let error = open(&wrapper(0, codec, &content)).unwrap_err();
        assert!(error.to_string().contains("limit of 1048576 bytes"), "{error}");
    }
}
