//! The four codecs, in the framings that Kafka's clients use. State and buffers last from batch to
//! batch, because fresh ones can cost more than the work itself.

mod gzip;
mod lz4;
mod snappy;
#[cfg(test)]
mod tests;
#[cfg_attr(feature = "c-zstd", path = "c_zstd.rs")]
mod zstd;

use std::collections::VecDeque;
use std::fmt;

use bytes::Bytes;

pub(super) use self::lz4::fix_header_checksum as fix_lz4_header_checksum;
use super::copy::into_empty_buffer;
use crate::config::Compression;
use crate::error::{Error, Result};

/// The most buffer space that a compressor or decompressor holds on to between batches.
const MAX_KEPT_BYTES: usize = 2 * 1024 * 1024;
const MAX_KEPT_BUFFERS: usize = 8;

/// The codec's number in a batch's attributes.
pub(super) fn id(compression: Compression) -> u16 {
    match compression {
        Compression::None => 0,
        Compression::Gzip => 1,
        Compression::Snappy => 2,
        Compression::Lz4 => 3,
        Compression::Zstd => 4,
    }
}

pub(super) fn from_id(id: u16) -> Option<Compression> {
    use Compression::*;
    [None, Gzip, Snappy, Lz4, Zstd].get(usize::from(id)).copied()
}

pub(super) fn name(compression: Compression) -> &'static str {
    ["none", "gzip", "snappy", "lz4", "zstd"][usize::from(id(compression))]
}

/// Why a codec gave up.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Failure {
    TooLarge,
    Malformed(String),
}

fn malformed(cause: impl fmt::Display) -> Failure {
    Failure::Malformed(cause.to_string())
}

fn take<'a>(input: &mut &'a [u8], size: usize) -> Result<&'a [u8], Failure> {
    input.split_off(..size).ok_or_else(cut_short)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Failure> {
    let (bytes, rest) = input.split_first_chunk().ok_or_else(cut_short)?;
    *input = rest;
    Ok(*bytes)
}

fn cut_short() -> Failure {
    malformed("it ends too soon")
}

/// Room for a codec that writes to a slice. It is zeroed when it grows, not for every batch.
#[derive(Default)]
struct Scratch(Vec<u8>);

impl Scratch {
    fn get(&mut self, size: usize) -> &mut [u8] {
        if self.0.len() < size {
            self.0 = vec![0; size];
        }
        &mut self.0[..size]
    }

    fn trim(&mut self) {
        if self.0.len() > MAX_KEPT_BYTES {
            self.0 = Vec::new();
        }
    }
}

/// Compresses batches with one codec. The default leaves them as they are.
#[derive(Default)]
pub(crate) struct Compressor {
    compression: Compression,
    encoder: Option<Box<dyn Encoder>>,
    scratch: Scratch,
}

trait Encoder: Send + Sync {
    /// Enough room for any input of this size.
    fn bound(&self, input_size: usize) -> usize;

    /// Returns the size written.
    fn encode(&mut self, input: &[u8], output: &mut [u8]) -> Result<usize, Failure>;
}

impl Compressor {
    /// Takes the levels that the Java client and librdkafka take, and runs the nearest that the
    /// codec has: zstd's go from -7 to 4 without `c-zstd`, and lz4 and snappy have only one.
    pub(crate) fn new(compression: Compression, level: Option<i32>) -> Result<Self> {
        let levels = match compression {
            Compression::None | Compression::Snappy => i32::MIN..=i32::MAX,
            Compression::Gzip => -1..=9,
            Compression::Lz4 => -1..=17,
            Compression::Zstd => -131_072..=22,
        };
        if let Some(level) = level.filter(|level| !levels.contains(level)) {
            let (name, (min, max)) = (name(compression), levels.into_inner());
            return Err(Error::config(format!(
                "{name} has no compression level {level}; its levels go from {min} to {max}"
            )));
        }
        let encoder: Option<Box<dyn Encoder>> = match compression {
            Compression::None => None,
            Compression::Gzip => Some(Box::new(gzip::Deflater::new(level))),
            Compression::Snappy => Some(Box::new(snappy::XerialEncoder::new())),
            Compression::Lz4 => Some(Box::new(lz4::FrameEncoder::new())),
            Compression::Zstd => Some(Box::new(zstd::FrameEncoder::new(level)?)),
        };
        Ok(Self { compression, encoder, scratch: Scratch::default() })
    }

    pub(crate) fn compression(&self) -> Compression {
        self.compression
    }

    /// `prefix` and then the compressed `input`, if that is smaller than `input`.
    pub(super) fn compress_after(&mut self, prefix: &[u8], input: &[u8]) -> Option<Vec<u8>> {
        let encoder = self.encoder.as_mut()?;
        let output = self.scratch.get(encoder.bound(input.len()));
        let compressed = match encoder.encode(input, output) {
            Ok(size) => (size < input.len()).then(|| [prefix, &output[..size]].concat()),
            Err(failure) => {
                let codec = name(self.compression);
                tracing::warn!(codec, ?failure, "compression failed; sending the batch as it is");
                None
            }
        };
        self.scratch.trim();
        compressed
    }
}

impl fmt::Debug for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Compressor").field(&self.compression).finish()
    }
}

/// Decompresses batches of any codec. It allocates nothing until it meets one.
#[derive(Default)]
pub(crate) struct Decompressor {
    gzip: Option<gzip::Inflater>,
    zstd: Option<zstd::FrameDecoder>,
    scratch: Scratch,
    /// Recent results, oldest first. Each is used again once its readers have let go of it.
    recent_buffers: VecDeque<Bytes>,
}

impl Decompressor {
    /// Memory in use stays within a small multiple of `max_size`, whatever `input` claims.
    pub(super) fn decompress(
        &mut self,
        compression: Compression,
        input: Bytes,
        max_size: usize,
    ) -> Result<Bytes, Failure> {
        if compression == Compression::None {
            return Ok(input);
        }
        let limit = max_size.min(i32::MAX as usize);
        let mut output = self.reclaim();
        let outcome = match compression {
            Compression::None => Ok(()),
            Compression::Gzip => {
                self.gzip.get_or_insert_with(gzip::Inflater::new).decode(&input, &mut output, limit)
            }
            Compression::Snappy => snappy::decode(&input, &mut output, limit),
            Compression::Lz4 => lz4::decode(&input, &mut output, limit, &mut self.scratch),
            Compression::Zstd => {
                self.zstd.get_or_insert_default().decode(&input, &mut output, limit)
            }
        };
        self.scratch.trim();
        outcome.map(|()| self.share_and_keep(output))
    }

    fn reclaim(&mut self) -> Vec<u8> {
        let free = self
            .recent_buffers
            .iter()
            .position(Bytes::is_unique)
            .and_then(|at| self.recent_buffers.remove(at));
        free.and_then(into_empty_buffer).unwrap_or_default()
    }

    fn share_and_keep(&mut self, mut buffer: Vec<u8>) -> Bytes {
        // A small batch must not pin a large buffer: its reader budgets by the records' size.
        if buffer.capacity() / 2 > buffer.len() {
            buffer.shrink_to_fit();
        }
        let bytes = Bytes::from(buffer);
        self.recent_buffers.push_back(bytes.clone());
        while self.recent_buffers.len() > MAX_KEPT_BUFFERS
            || self.recent_buffers.iter().map(Bytes::len).sum::<usize>() > MAX_KEPT_BYTES
        {
            self.recent_buffers.pop_front();
        }
        bytes
    }
}

impl fmt::Debug for Decompressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decompressor").finish_non_exhaustive()
    }
}
