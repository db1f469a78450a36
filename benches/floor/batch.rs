//! Record batches.

use std::io::Read;
use std::iter::Peekable;

use anyhow::{Result, bail, ensure};
use bench_harness::Tally;
use bytes::{Buf, BufMut};

use crate::socket::{put_sized, take};

pub(crate) const GZIP: usize = 1;
const SNAPPY: usize = 2;
pub(crate) const LZ4: usize = 3;
pub(crate) const ZSTD: usize = 4;

/// The attribute of a batch that ends a transaction.
const CONTROL: u16 = 0x20;

/// The base offset and the length of the rest.
const PREFIX_BYTES: usize = 12;
const CRC_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;
const LAST_DELTA_AT: usize = 23;
const COUNT_AT: usize = 57;
const HEADER_BYTES: usize = 61;
/// More than a record adds to its key and value.
const RECORD_OVERHEAD: usize = 16;

/// A whole batch, which is at least a header long.
pub(crate) struct Batch<'a>(&'a [u8]);

impl<'a> Batch<'a> {
    /// Takes the first batch, unless the fetch limit has cut it off.
    pub(crate) fn split_off(bytes: &mut &'a [u8]) -> Option<Self> {
        let size = PREFIX_BYTES + bytes.get(8..)?.try_get_u32().ok()? as usize;
        bytes.split_off(..size.max(HEADER_BYTES)).map(Self)
    }

    pub(crate) fn size(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn next_offset(&self) -> i64 {
        self.at(0).get_i64() + i64::from(self.at(LAST_DELTA_AT).get_i32()) + 1
    }

    pub(crate) fn count(&self) -> u64 {
        self.at(COUNT_AT).get_u32().into()
    }

    pub(crate) fn codec(&self) -> usize {
        usize::from(self.at(ATTRIBUTES_AT).get_u16() & 7)
    }

    pub(crate) fn is_marker(&self) -> bool {
        self.at(ATTRIBUTES_AT).get_u16() & CONTROL != 0
    }

    /// Checks the CRC, and adds every record.
    pub(crate) fn walk(&self, tally: &mut Tally) -> Result<()> {
        let crc = crc32c::crc32c(self.at(ATTRIBUTES_AT));
        ensure!(crc == self.at(CRC_AT).get_u32(), "a batch has the wrong CRC");
        let (stored, mut expanded) = (self.at(HEADER_BYTES), Vec::new());
        match self.codec() {
            0 => return walk(stored, tally),
            GZIP => flate2::read::GzDecoder::new(stored).read_to_end(&mut expanded)?,
            // One bare block, as franz-go writes by default.
            SNAPPY => return walk(&snap::raw::Decoder::new().decompress_vec(stored)?, tally),
            LZ4 => lz4_flex::frame::FrameDecoder::new(stored).read_to_end(&mut expanded)?,
            ZSTD => zrip::decompress_into(stored, &mut expanded)?,
            codec => bail!("codec {codec} is not in the benchmark"),
        };
        walk(&expanded, tally)
    }

    fn at(&self, position: usize) -> &'a [u8] {
        &self.0[position..]
    }
}

fn walk(mut records: &[u8], tally: &mut Tally) -> Result<()> {
    let mut local = *tally;
    while !records.is_empty() {
        let record = &mut field(&mut records)?;
        take(record, 1)?; // Attributes.
        varint(record)?; // Timestamp.
        varint(record)?; // Offset.
        local.add(field(record)?, field(record)?);
    }
    *tally = local;
    Ok(())
}

#[inline(always)]
fn field<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = varint(bytes)?;
    take(bytes, length)
}

/// The magnitude of a zigzag number, which makes the length of a null 0.
#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Result<usize> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.try_get_u8()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((number >> 1) as usize);
        }
    }
    bail!("a number is too long")
}

/// Writes one batch of as many records as fit in `limit` bytes, and returns their count.
pub(crate) fn put<'a>(
    out: &mut Vec<u8>,
    records: &mut Peekable<impl Iterator<Item = ([u8; 8], &'a [u8])>>,
    limit: usize,
    timestamp: i64,
) -> usize {
    let (start, mut count) = (out.len(), 0);
    out.put_i64(0); // Base offset.
    put_sized(out, |out| {
        out.put_i32(-1); // Leader epoch.
        out.put_u8(2); // Magic.
        out.put_bytes(0, 4 + 2 + 4); // CRC, attributes, last offset delta.
        out.put_i64(timestamp);
        out.put_i64(timestamp);
        out.put_bytes(0xff, 8 + 2 + 4); // No producer id, epoch or sequence.
        out.put_i32(0); // Count.
        while let Some((key, value)) = records.next_if(|(key, value)| {
            count == 0 || out.len() - start + key.len() + value.len() + RECORD_OVERHEAD <= limit
        }) {
            put_record(out, count, &key, value);
            count += 1;
        }
    });
    let batch = &mut out[start..];
    (&mut batch[LAST_DELTA_AT..]).put_i32(count as i32 - 1);
    (&mut batch[COUNT_AT..]).put_i32(count as i32);
    let crc = crc32c::crc32c(&batch[ATTRIBUTES_AT..]);
    (&mut batch[CRC_AT..]).put_u32(crc);
    count
}

#[inline(always)]
fn put_record(out: &mut Vec<u8>, index: usize, key: &[u8], value: &[u8]) {
    let width = |number: usize| (number << 1 | 1).ilog2() as usize / 7 + 1;
    let field = |bytes: &[u8]| width(bytes.len()) + bytes.len();
    put_varint(out, 2 + width(index) + field(key) + field(value) + 1);
    out.extend_from_slice(&[0, 0]); // Attributes and timestamp.
    put_varint(out, index);
    for bytes in [key, value] {
        put_varint(out, bytes.len());
        out.extend_from_slice(bytes);
    }
    out.push(0); // Headers.
}

#[inline(always)]
fn put_varint(out: &mut Vec<u8>, number: usize) {
    let mut rest = number << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[cfg(test)]
mod tests {
    use bench_harness::Corpus;

    use super::*;

    #[test]
    fn batches_keep_to_their_limit_and_read_back_unless_damaged() {
        let (corpus, mut bytes) = (Corpus::generate(100), Vec::new());
        let mut records = corpus.records(1000).peekable();
        while records.peek().is_some() {
            put(&mut bytes, &mut records, 16_000, 1);
        }

        let (mut rest, mut tally) = (&bytes[..], Tally::default());
        while let Some(batch) = Batch::split_off(&mut rest) {
            assert!(batch.size() <= 16_000);
            batch.walk(&mut tally).unwrap();
        }
        assert_eq!(tally, corpus.tally(1000));

        assert!(Batch::split_off(&mut &bytes[..100]).is_none());
        bytes[100] ^= 1;
        assert!(Batch::split_off(&mut &bytes[..]).unwrap().walk(&mut tally).is_err());
    }
}
