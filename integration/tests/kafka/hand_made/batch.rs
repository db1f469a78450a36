//! A writer of record batches that checks nothing.

use std::io::Write;

use bytes::BufMut;
use twox_hash::XxHash32;

const TIME: i64 = 1_700_000_000_000;

/// Every field is held as its bytes on the wire.
pub(super) struct Record {
    pub(super) attributes: u8,
    pub(super) timestamp_delta: Vec<u8>,
    pub(super) offset_delta: Vec<u8>,
    pub(super) key: Vec<u8>,
    pub(super) value: Vec<u8>,
    pub(super) headers: Vec<u8>,
}

pub(super) struct Batch {
    pub(super) attributes: u16,
    pub(super) last_offset_delta: i32,
    pub(super) max_timestamp: i64,
    pub(super) count: i32,
    pub(super) records: [Record; 3],
    pub(super) compress: fn(&[u8]) -> Vec<u8>,
}

impl Batch {
    /// The records "1", "2" and "3", under a header that is right for three records.
    pub(super) fn with_deltas(offset_deltas: [i64; 3]) -> Self {
        let record = |index: usize| Record {
            attributes: 0,
            timestamp_delta: varint(index as i64),
            offset_delta: varint(offset_deltas[index]),
            key: varint(-1),
            value: [varint(1), vec![b'1' + index as u8]].concat(),
            headers: varint(0),
        };
        Self {
            attributes: 0,
            last_offset_delta: 2,
            max_timestamp: TIME + 2,
            count: 3,
            records: std::array::from_fn(record),
            compress: <[u8]>::to_vec,
        }
    }

    pub(super) fn compressed(self, codec: u16, compress: fn(&[u8]) -> Vec<u8>) -> Self {
        Self { attributes: codec, compress, ..self }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut records = Vec::new();
        for Record { attributes, timestamp_delta, offset_delta, key, value, headers } in
            &self.records
        {
            let body = [&[*attributes][..], timestamp_delta, offset_delta, key, value, headers];
            let body = body.concat();
            records.extend(varint(body.len() as i64));
            records.extend(body);
        }

        let mut checked = Vec::new();
        checked.put_u16(self.attributes);
        checked.put_i32(self.last_offset_delta);
        checked.put_i64(TIME);
        checked.put_i64(self.max_timestamp);
        // The producer's id, its epoch and the sequence number are all -1.
        checked.put_bytes(0xff, 8 + 2 + 4);
        checked.put_i32(self.count);
        checked.extend((self.compress)(&records));

        let mut batch = Vec::new();
        batch.put_i64(0); // The base offset.
        batch.put_i32(checked.len() as i32 + 9);
        batch.put_i32(-1); // The leader epoch.
        batch.put_u8(2); // The format.
        batch.put_u32(crc32c::crc32c(&checked));
        [batch, checked].concat()
    }
}

fn varint(value: i64) -> Vec<u8> {
    let (mut zigzag, mut bytes) = (((value << 1) ^ (value >> 63)) as u64, Vec::new());
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
    bytes
}

pub(super) fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

/// A frame of one stored block.
pub(super) fn lz4(content: &[u8], stated_size: Option<u64>, end_mark: u32) -> Vec<u8> {
    let mut descriptor = vec![if stated_size.is_some() { 0x68 } else { 0x60 }, 0x40];
    descriptor.extend(stated_size.into_iter().flat_map(u64::to_le_bytes));
    let mut frame = [&[0x04, 0x22, 0x4d, 0x18], &descriptor[..]].concat();
    frame.put_u8((XxHash32::oneshot(0, &descriptor) >> 8) as u8);
    frame.put_u32_le(1 << 31 | content.len() as u32);
    frame.put_slice(content);
    frame.put_u32_le(end_mark);
    frame
}

/// A frame of one raw block, which states a window of two to the power of `window_log`.
pub(super) fn zstd(content: &[u8], window_log: u8) -> Vec<u8> {
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3];
    frame.put_uint_le((content.len() as u64) << 3 | 1, 3);
    frame.put_slice(content);
    frame
}
