//! Snappy. The Java client writes chunks in the xerial library's framing, and others write one bare
//! block. Neither is snappy's own stream format.

use super::{Encoder, Failure, malformed, take, take_array};

/// The magic, the format's version, and the oldest version that can read it.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC: &[u8] = XERIAL_HEADER.split_at(8).0;
/// Snappy finds no matches across more than this anyway.
const CHUNK_SIZE: usize = 64 * 1024;
/// The densest element copies 64 bytes, and takes three.
const MAX_RATIO: usize = 22;

pub(super) struct XerialEncoder(snap::raw::Encoder);

impl XerialEncoder {
    pub(super) fn new() -> Self {
        Self(snap::raw::Encoder::new())
    }
}

impl Encoder for XerialEncoder {
    fn bound(&self, input_size: usize) -> usize {
        let chunk_bound = 4 + snap::raw::max_compress_len(input_size.min(CHUNK_SIZE));
        XERIAL_HEADER.len() + input_size.div_ceil(CHUNK_SIZE) * chunk_bound
    }

    fn encode(&mut self, input: &[u8], output: &mut [u8]) -> Result<usize, Failure> {
        let mut end = XERIAL_HEADER.len();
        output[..end].copy_from_slice(XERIAL_HEADER);
        for chunk in input.chunks(CHUNK_SIZE) {
            let (prefix, block) = output[end..].split_at_mut(4);
            let size = self.0.compress(chunk, block).map_err(malformed)?;
            prefix.copy_from_slice(&(size as u32).to_be_bytes());
            end += 4 + size;
        }
        Ok(end)
    }
}

pub(super) fn decode(mut input: &[u8], output: &mut Vec<u8>, limit: usize) -> Result<(), Failure> {
    if !input.starts_with(XERIAL_MAGIC) {
        return decode_block(input, output, limit);
    }
    while !input.is_empty() {
        // The header comes again where streams were joined.
        if input.starts_with(XERIAL_MAGIC) {
            take(&mut input, XERIAL_HEADER.len())?;
        } else {
            let size = u32::from_be_bytes(take_array(&mut input)?);
            decode_block(take(&mut input, size as usize)?, output, limit)?;
        }
    }
    Ok(())
}

fn decode_block(block: &[u8], output: &mut Vec<u8>, limit: usize) -> Result<(), Failure> {
    let start = output.len();
    let size = snap::raw::decompress_len(block).map_err(malformed)?;
    if size > limit - start {
        return Err(Failure::TooLarge);
    }
    if size / MAX_RATIO > block.len() {
        return Err(malformed("a block states more than it can hold"));
    }
    output.resize(start + size, 0);
    snap::raw::Decoder::new().decompress(block, &mut output[start..]).map_err(malformed)?;
    Ok(())
}
