use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::error::ErrorKind;

/// The sample at offset 50, with `bytes` written at `at` and a checksum to match.
fn altered(at: usize, bytes: &[u8]) -> Vec<u8> {
    let mut batch = encode(&sample(20), Compression::None);
    layout::set(&mut batch, layout::BASE_OFFSET, 50i64.to_be_bytes());
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    let checksum = layout::checksum(&batch);
    layout::set(&mut batch, layout::CRC, checksum.to_be_bytes());
    batch
}

#[test]
fn each_fault_is_named_with_its_offset() {
    let first_header_count = BATCH_OVERHEAD + 8;
    for (at, bytes, text) in [
        (layout::COUNT, &i32::MAX.to_be_bytes()[..], "states 2147483647 records but holds 4"),
        (layout::COUNT, &(-1i32).to_be_bytes(), "states -1 records"),
        (layout::COUNT, &3i32.to_be_bytes(), "bytes after the 3 records"),
        (layout::COUNT, &0i32.to_be_bytes(), "bytes after the 0 records"),
        (layout::LENGTH, &(-1i32).to_be_bytes(), "impossible length -1"),
        (layout::LENGTH, &48i32.to_be_bytes(), "impossible length 48"),
        (layout::MAGIC, &[3], "unknown format version 3"),
        (layout::LAST_OFFSET_DELTA, &(-1i32).to_be_bytes(), "impossible offsets"),
        (layout::LAST_OFFSET_DELTA, &2i32.to_be_bytes(), "4 records, more than it has offsets"),
        (layout::ATTRIBUTES, &[0, 1], "is not valid gzip"),
        (BATCH_OVERHEAD, &[1], "malformed record"),
        (first_header_count, &[8], "malformed headers at offset 50"),
        (first_header_count, &[4], "malformed headers at offset 50"),
    ] {
        let error = open(&altered(at, bytes)).unwrap_err();
        assert!(error.to_string().contains(text), "expected {text:?} in: {error}");
        assert_eq!((error.kind(), error.offset()), (ErrorKind::CorruptData, Some(50)), "{error}");
    }
}

const FIRST_OFFSET_DELTA: usize = BATCH_OVERHEAD + 3;

#[test]
fn records_with_wrong_offsets_are_counted_back_from_the_end_and_otherwise_unchanged() {
    // In zigzag, these are -1, 1 and 63.
    for delta in [1, 2, 126] {
        let mut bytes = altered(FIRST_OFFSET_DELTA, &[delta]);
        let batch = first_batch(&bytes).unwrap();
        let records = batch.open(&mut Decompressor::default(), true, LIMIT).unwrap();
        assert_eq!((offsets(&records), plain(&records)), (vec![50, 51, 52, 53], sample(20)));
        assert_eq!(batch.allocated_for(&records), records.size());

        layout::set(&mut bytes, layout::LAST_OFFSET_DELTA, 9i32.to_be_bytes());
        let compacted = first_batch(&bytes).unwrap();
        let records = compacted.open(&mut Decompressor::default(), false, LIMIT).unwrap();
        assert_eq!(offsets(&records), [56, 57, 58, 59]);
    }
}

#[test]
fn wrong_offsets_hide_no_other_fault() {
    for (count, text) in [(3i32, "bytes after the 3 records"), (5, "5 records but holds 4")] {
        let mut bytes = altered(FIRST_OFFSET_DELTA, &[2]);
        layout::set(&mut bytes, layout::COUNT, count.to_be_bytes());
        layout::set(&mut bytes, layout::LAST_OFFSET_DELTA, (count - 1).to_be_bytes());
        let opened = first_batch(&bytes).unwrap().open(&mut Decompressor::default(), false, LIMIT);
        let error = opened.unwrap_err();
        assert!(error.to_string().contains(text), "expected {text:?} in: {error}");
    }
}

#[test]
fn offsets_that_would_overflow_are_refused() {
    for base_offset in [-1, i64::MIN, i64::MAX - 3] {
        let error = open(&altered(layout::BASE_OFFSET, &base_offset.to_be_bytes())).unwrap_err();
        assert!(error.to_string().contains("impossible offsets"), "{error}");
    }
}

#[test]
fn an_unknown_codec_is_named() {
    let error = open(&altered(layout::ATTRIBUTES, &[0, 5])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("codec 5"), "{error}");
}

#[test]
fn the_checksum_catches_a_change_to_any_byte_that_it_covers() {
    let batch = encode(&sample(20), Compression::None);
    for at in layout::CRC..batch.len() {
        let mut damaged = batch.clone();
        damaged[at] ^= 1;
        let error = open(&damaged).unwrap_err();
        assert!(error.to_string().contains("fails its checksum"), "byte {at}: {error}");
    }
}

#[test]
fn the_checksum_can_be_left_unchecked() {
    let mut batch = encode(&sample(20), Compression::None);
    batch[layout::CRC] ^= 1;
    let records = first_batch(&batch).unwrap().open(&mut Decompressor::default(), false, LIMIT);
    assert_eq!(plain(&records.unwrap()), sample(20));
}

#[test]
fn a_batch_that_decompresses_too_far_names_the_limit() {
    for codec in CODECS {
        let error = open(&encode(&sample(LIMIT / 10), codec)).unwrap_err();
        assert_eq!((error.kind(), error.offset()), (ErrorKind::CorruptData, Some(0)));
        assert!(error.to_string().contains("limit of 1048576 bytes"), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn whatever_opens_after_damage_can_be_read_to_the_end(
        codec in 0..5u16, changes in vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = encode(&sample(20), codec::from_id(codec).unwrap());
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        for batch in batches(bytes.into()).flatten() {
            let Ok(records) = batch.open(&mut Decompressor::default(), false, LIMIT) else {
                continue;
            };
            let offsets = offsets(&records);
            prop_assert_eq!(offsets.len(), records.len());
            prop_assert!(offsets.is_sorted_by(|a, b| a < b));
            let range = batch.base_offset().unwrap_or(0)..batch.next_offset();
            prop_assert!(offsets.iter().all(|offset| range.contains(offset)));
            prop_assert!(records.iter().all(|r| r.headers.len() == r.headers.clone().count()));
        }
    }
}
