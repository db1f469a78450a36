//! Batches that the Java client 4.1.0 wrote, through `MemoryRecords`, from the records of
//! [`sample`].

use super::*;

const PLAIN: &[u8] = include_bytes!("vectors/plain.bin");
const TRANSACTIONAL: &[u8] = include_bytes!("vectors/transactional.bin");
const COMPACTED: &[u8] = include_bytes!("vectors/compacted.bin");

#[test]
fn reads_every_codec_that_java_writes() {
    assert_eq!(plain(&open(PLAIN).unwrap()), sample(20));
    for batch in [
        &include_bytes!("vectors/gzip.bin")[..],
        include_bytes!("vectors/snappy.bin"),
        include_bytes!("vectors/lz4.bin"),
        include_bytes!("vectors/zstd.bin"),
    ] {
        let records = open(batch).unwrap();
        assert_eq!(plain(&records), sample(7000));
        assert_eq!(offsets(&records), [0, 1, 2, 3]);
    }
}

#[test]
fn writes_the_same_bytes_as_java() {
    let stamp = ProducerStamp { producer_id: 7, epoch: 3, base_sequence: 42, transactional: true };
    let batch = seal(&sample(20), Compression::None);
    assert_eq!(batch.stamp(stamp).to_vec(), TRANSACTIONAL);
    assert_eq!(batch.stamp(ProducerStamp::NONE).to_vec(), PLAIN);
}

#[test]
fn frames_lz4_and_snappy_as_java_does() {
    for (codec, java, header_size) in [
        (Compression::Lz4, &include_bytes!("vectors/lz4.bin")[..], 7),
        (Compression::Snappy, include_bytes!("vectors/snappy.bin"), 16),
    ] {
        let up_to_the_first_block = layout::ATTRIBUTES..BATCH_OVERHEAD + header_size;
        let ours = encode(&sample(7000), codec);
        assert_eq!(ours[up_to_the_first_block.clone()], java[up_to_the_first_block]);
    }
}

#[test]
fn headers_keep_their_order_and_the_last_of_a_key_counts() {
    let records = open(PLAIN).unwrap();
    let headers = records.iter().next().unwrap().headers;
    assert_eq!(headers.len(), 3);
    assert_eq!(headers.get("a"), Some(Header::new("a", None)));
    assert_eq!(headers.get("b"), None);
    assert_eq!(headers.map(|header| header.key()).collect::<Vec<_>>(), ["a", "a", "é"]);
}

#[test]
fn log_append_time_replaces_every_timestamp() {
    let records = open(include_bytes!("vectors/log-append-time.bin")).unwrap();
    let times: Vec<_> = records.iter().map(|r| (r.timestamp, r.timestamp_type)).collect();
    assert_eq!(times, [(TIME + 1, TimestampType::LogAppendTime); 4]);
}

#[test]
fn a_compacted_batch_ends_past_its_last_record() {
    let batch = first_batch(COMPACTED).unwrap();
    assert_eq!((batch.base_offset(), batch.next_offset()), (Some(100), 110));
    let records = open(COMPACTED).unwrap();
    assert_eq!(offsets(&records), [102, 105]);
    assert_eq!((records.first_offset(), records.last_offset()), (Some(102), Some(105)));
}

#[test]
fn records_below_a_position_are_dropped() {
    for (position, kept) in [(0, &[102, 105][..]), (102, &[102, 105]), (103, &[105]), (106, &[])] {
        let mut records = open(COMPACTED).unwrap();
        records.skip_to(position);
        assert_eq!(offsets(&records), kept);
        assert_eq!((records.len(), records.last_offset()), (kept.len(), kept.last().copied()));
    }
}

#[test]
fn an_emptied_batch_still_moves_the_position() {
    let bytes = include_bytes!("vectors/emptied.bin");
    let batch = first_batch(bytes).unwrap();
    assert_eq!(batch.next_offset(), 110);
    assert_eq!(batch.marker(true).unwrap(), None);
    assert!(open(bytes).unwrap().is_empty());
}

#[test]
fn reads_transaction_markers() {
    for (bytes, marker) in [
        (include_bytes!("vectors/commit.bin"), Marker::Commit),
        (include_bytes!("vectors/abort.bin"), Marker::Abort),
    ] {
        let batch = first_batch(bytes).unwrap();
        assert!(batch.is_control() && batch.is_transactional());
        assert_eq!((batch.producer_id(), batch.leader_epoch()), (7, Some(5)));
        assert_eq!(batch.marker(true).unwrap(), Some(marker));
    }
    let data = first_batch(TRANSACTIONAL).unwrap();
    assert!(!data.is_control() && data.is_transactional());
    assert_eq!(data.leader_epoch(), None);
}

#[test]
fn old_formats_are_read_between_batches() {
    for old in [&include_bytes!("vectors/format-0.bin")[..], include_bytes!("vectors/format-1.bin")]
    {
        let read = batches([PLAIN, old, COMPACTED].concat().into()).map(|batch| {
            offsets(&batch.unwrap().open(&mut Decompressor::default(), true, LIMIT).unwrap())
        });
        assert_eq!(read.collect::<Vec<_>>(), [&[0, 1, 2, 3][..], &[4], &[102, 105]]);
    }
}

#[test]
fn a_tail_cut_at_any_byte_is_dropped_quietly() {
    for tail in 0..COMPACTED.len() {
        let mut read = batches([PLAIN, &COMPACTED[..tail]].concat().into());
        assert_eq!(read.next().unwrap().unwrap().size(), PLAIN.len());
        assert!(read.next().is_none());
    }
}
