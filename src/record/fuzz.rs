//! Fuzz targets for record batches and the codecs.

use bytes::Bytes;

use super::layout::{self, BATCH_OVERHEAD};
use super::{
    BatchWriter, Compressor, Decompressor, Header, NewRecord, ProducerStamp, RawBatch, RecordView,
    Records, batches, codec, legacy,
};
use crate::config::Compression;
use crate::fuzz::Target;

const LIMIT: usize = 1 << 20;
const TEXT: &[u8] = b"a line that repeats, and repeats, and repeats, and repeats, and then ends. ";

/// Fetched data of any format, whose first batch is also read with its length and checksum put right.
pub(crate) const BATCHES: Target = Target { name: "batches", seeds: valid_batches, run: read };

/// A codec's number, and bytes that are both decompressed and compressed with it.
pub(crate) const DECOMPRESSION: Target =
    Target { name: "decompression", seeds: compressed_texts, run: decompress };

fn codecs() -> impl Iterator<Item = Compression> {
    (0..).map_while(codec::from_id)
}

fn compressor(compression: Compression) -> Compressor {
    Compressor::new(compression, None).expect("the default level is valid")
}

fn valid_batches() -> Vec<Vec<u8>> {
    let batch = |compression| {
        let headers = [Header::new("a", Some(b"1")), Header::new("a", None)];
        let mut writer = BatchWriter::new(Vec::new());
        writer.append(&NewRecord::new(1 << 40, Some(b"k"), Some(TEXT), headers.into_iter()));
        writer.append(&NewRecord::new(5, None, Some(TEXT), [].into_iter()));
        writer.append(&NewRecord::new(-1, Some(b"\0\0\0\x01"), None, [].into_iter()));
        let mut batch = writer.seal();
        batch.compress(&mut compressor(compression));
        batch.stamp(ProducerStamp::NONE).to_vec()
    };
    // Each old log is a seed, and so is each message in it.
    let old_logs = [
        &include_bytes!("tests/vectors/format-0-compacted.segment")[..],
        include_bytes!("tests/vectors/format-1.segment"),
        include_bytes!("tests/vectors/format-1-log-append-time.segment"),
    ];
    let messages = old_logs.into_iter().flat_map(legacy::split).chain(old_logs);
    codecs().map(batch).chain(messages.map(Vec::from)).collect()
}

fn read(input: &[u8]) -> bool {
    // Without checksums, damage inside a compressed message reaches the parser.
    let mut fetched = batches(Bytes::copy_from_slice(input));
    while let Some(Ok(batch)) = fetched.next_joined(false, 200) {
        read_batch(&batch, false);
    }
    let Some(bytes) = with_length_and_checksum(input) else { return false };
    batches(bytes.into()).next().is_some_and(|batch| batch.is_ok_and(|it| read_batch(&it, true)))
}

fn with_length_and_checksum(input: &[u8]) -> Option<Vec<u8>> {
    let (field, checksum) = match *input.get(layout::MAGIC)? {
        0 | 1 => (legacy::CRC, legacy::checksums(input).1),
        _ if input.len() < BATCH_OVERHEAD => return None,
        _ => (layout::CRC, layout::checksum(input)),
    };
    let mut bytes = input.to_vec();
    let length = input.len() - layout::LEADER_EPOCH;
    layout::set(&mut bytes, layout::LENGTH, (length as u32).to_be_bytes());
    layout::set(&mut bytes, field, checksum.to_be_bytes());
    Some(bytes)
}

fn read_batch(batch: &RawBatch, check_crc: bool) -> bool {
    let _ = (batch.marker(check_crc), batch.producer_id(), batch.leader_epoch());
    let Ok(mut records) = batch.open(&mut Decompressor::default(), check_crc, LIMIT) else {
        return false;
    };
    let offsets: Vec<_> = records.iter().map(|record| record.offset).collect();
    assert_eq!((offsets.len(), offsets.last().copied()), (records.len(), records.last_offset()));
    assert!(offsets.is_sorted_by(|a, b| a < b));
    let covered = batch.base_offset().unwrap_or(0)..batch.next_offset();
    assert!(offsets.iter().all(|offset| covered.contains(offset)));
    assert!(records.iter().map(contents).eq(rewritten(&records).iter().map(contents)));

    if let Some(&middle) = offsets.get(offsets.len() / 2) {
        records.skip_to(middle);
        assert_eq!(records.first_offset(), Some(middle));
    }
    true
}

fn rewritten(records: &Records) -> Records {
    let mut writer = BatchWriter::new(Vec::new());
    records.iter().for_each(|record| writer.append(&record.into()));
    writer.into_records()
}

fn contents(record: RecordView<'_>) -> impl PartialEq {
    (record.timestamp, record.key, record.value, Vec::from_iter(record.headers))
}

fn compressed_texts() -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let words: Vec<_> = TEXT.split_inclusive(|&byte| byte == b' ').collect();
    let varied =
        (0..600).flat_map(|_| [words[rng.usize(..words.len())], &[rng.u8(48..58)]].concat());
    let texts = [TEXT.repeat(3), varied.collect()];
    let seeds = codecs().flat_map(|compression| {
        let id = [codec::id(compression) as u8];
        texts.iter().filter_map(move |text| compressor(compression).compress_after(&id, text))
    });
    seeds.collect()
}

fn decompress(input: &[u8]) -> bool {
    let [id @ 1..=4, bytes @ ..] = input else { return false };
    let compression = codec::from_id((*id).into()).expect("there are four codecs");
    let mut decompressor = Decompressor::default();
    let decompressed = decompressor.decompress(compression, Bytes::copy_from_slice(bytes), LIMIT);
    assert!(decompressed.iter().all(|decompressed| decompressed.len() <= LIMIT));

    // Whatever that did to the decompressor, the next batch must come out whole.
    let text = decompressed.as_deref().ok().filter(|text| text.len() < LIMIT / 8).unwrap_or(bytes);
    if let Some(compressed) = compressor(compression).compress_after(&[], text) {
        let again = decompressor.decompress(compression, compressed.into(), LIMIT);
        assert_eq!(again.as_deref(), Ok(text));
    }
    decompressed.is_ok()
}
