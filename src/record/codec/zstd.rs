//! Zstandard.

use zrip::{CompressContext, DecompressContext, DecompressError};

use super::{Encoder, Failure, malformed};
use crate::error::{Error, Result};

/// zstd's own default, which is also what its level 0 means.
const DEFAULT_LEVEL: i32 = 3;

pub(super) struct FrameEncoder(CompressContext);

impl FrameEncoder {
    pub(super) fn new(level: Option<i32>) -> Result<Self> {
        let level = level.filter(|&level| level != 0).unwrap_or(DEFAULT_LEVEL);
        let mut context = CompressContext::new(level.clamp(zrip::MIN_LEVEL, zrip::MAX_LEVEL))
            .map_err(|cause| Error::config("cannot set up zstd").caused_by(cause))?;
        // The batch's CRC covers these bytes already.
        context.set_content_checksum(false);
        Ok(Self(context))
    }
}

impl Encoder for FrameEncoder {
    fn bound(&self, input_size: usize) -> usize {
        zrip::compress_bound(input_size)
    }

    fn encode(&mut self, input: &[u8], output: &mut [u8]) -> Result<usize, Failure> {
        self.0.compress_into(input, output).map_err(malformed)
    }
}

#[derive(Default)]
pub(super) struct FrameDecoder(DecompressContext);

impl FrameDecoder {
    /// Reads every frame, whether or not it states its size.
    pub(super) fn decode(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), Failure> {
        match self.0.decompress_into_with_limit(input, output, limit) {
            Ok(_) => Ok(()),
            Err(DecompressError::OutputTooSmall) => Err(Failure::TooLarge),
            Err(cause) => Err(malformed(cause)),
        }
    }
}
