//! The codec against other implementations' bytes, against itself, and against damage.

mod codecs;
mod damage;
mod java;
mod legacy;
mod round_trip;

use bytes::Bytes;

use super::layout::BATCH_OVERHEAD;
use super::*;
use crate::config::Compression;
use crate::error::Result;

const CODECS: [Compression; 4] =
    [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
const LIMIT: usize = 1 << 20;
const TIME: i64 = 1_700_000_000_000;

/// A record as plain data.
#[derive(Debug, Clone, PartialEq, Default)]
struct Plain {
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Plain {
    fn new(timestamp: i64, key: Option<&str>, value: Option<&str>) -> Self {
        Self { timestamp, key: key.map(Vec::from), value: value.map(Vec::from), headers: vec![] }
    }

    fn to_new(&self) -> NewRecord<'_, impl Iterator<Item = Header<'_>> + Clone> {
        let headers = self.headers.iter().map(|(key, value)| Header::new(key, value.as_deref()));
        NewRecord::new(self.timestamp, self.key.as_deref(), self.value.as_deref(), headers)
    }
}

impl From<RecordView<'_>> for Plain {
    fn from(record: RecordView<'_>) -> Self {
        let headers = record.headers.map(|h| (h.key_bytes().to_vec(), h.value().map(Vec::from)));
        Self {
            timestamp: record.timestamp,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: headers.collect(),
        }
    }
}

/// Repeated and null headers, null and empty keys and values, a timestamp that goes back and one
/// that is further on than 32 bits reach, and a value of `repeats` times ten digits.
fn sample(repeats: usize) -> Vec<Plain> {
    let headers =
        vec![("a".into(), Some("1".into())), ("a".into(), None), ("é".into(), Some(vec![]))];
    vec![
        Plain { headers, ..Plain::new(TIME, Some("k"), Some("v")) },
        Plain::new(TIME - 5, None, None),
        Plain::new(TIME + 40 * 86_400_000, Some(""), Some("")),
        Plain::new(TIME, Some("long"), Some(&"0123456789".repeat(repeats))),
    ]
}

fn seal(records: &[Plain], compression: Compression) -> SealedBatch {
    let mut writer = BatchWriter::new(Vec::new());
    records.iter().for_each(|record| writer.append(&record.to_new()));
    seal_in(writer, compression)
}

fn seal_in(writer: BatchWriter, compression: Compression) -> SealedBatch {
    let mut batch = writer.seal();
    batch.compress(&mut Compressor::new(compression, None).unwrap());
    batch
}

fn encode(records: &[Plain], compression: Compression) -> Vec<u8> {
    seal(records, compression).stamp(ProducerStamp::NONE).to_vec()
}

fn first_batch(bytes: &[u8]) -> Result<RawBatch> {
    batches(Bytes::copy_from_slice(bytes)).next().expect("a whole batch")
}

fn open(bytes: &[u8]) -> Result<Records> {
    first_batch(bytes)?.open(&mut Decompressor::default(), true, LIMIT)
}

fn plain(records: &Records) -> Vec<Plain> {
    records.iter().map(Plain::from).collect()
}

fn offsets(records: &Records) -> Vec<i64> {
    records.iter().map(|record| record.offset).collect()
}
