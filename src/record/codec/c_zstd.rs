//! Zstandard through the C library, in place of the Rust one.

use zstd_safe::{CCtx, DCtx, ErrorCode, InBuffer, OutBuffer, ResetDirective};

use super::{Encoder, Failure, cut_short, malformed};
use crate::error::Result;

/// The least by which the output grows when a frame does not state its size.
const GROWTH: usize = 64 << 10;

pub(super) struct FrameEncoder {
    context: CCtx<'static>,
    /// 0 is zstd's default.
    level: i32,
}

impl FrameEncoder {
    pub(super) fn new(level: Option<i32>) -> Result<Self> {
        Ok(Self { context: CCtx::create(), level: level.unwrap_or(0) })
    }
}

impl Encoder for FrameEncoder {
    fn bound(&self, input_size: usize) -> usize {
        zstd_safe::compress_bound(input_size)
    }

    fn encode(&mut self, input: &[u8], output: &mut [u8]) -> Result<usize, Failure> {
        self.context.compress(output, input, self.level).map_err(failure)
    }
}

#[derive(Default)]
pub(super) struct FrameDecoder(DCtx<'static>);

impl FrameDecoder {
    /// Reads every frame, whether or not it states its size.
    pub(super) fn decode(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), Failure> {
        if let Ok(Some(stated)) = zstd_safe::get_frame_content_size(input) {
            let size = usize::try_from(stated).ok().filter(|&size| size <= limit);
            output.reserve(size.ok_or(Failure::TooLarge)?);
        }
        self.0.reset(ResetDirective::SessionOnly).map_err(failure)?;
        let mut source = InBuffer::around(input);
        loop {
            let filled = output.len();
            let mut sink = OutBuffer::around_pos(&mut *output, filled);
            let wanted = self.0.decompress_stream(&mut sink, &mut source).map_err(failure)?;
            match (source.pos() == input.len(), output.len() == output.capacity()) {
                _ if output.len() > limit => return Err(Failure::TooLarge),
                (true, _) if wanted == 0 => return Ok(()),
                (_, true) => output.reserve(GROWTH),
                (true, false) => return Err(cut_short()),
                (false, false) => {}
            }
        }
    }
}

fn failure(code: ErrorCode) -> Failure {
    malformed(zstd_safe::get_error_name(code))
}
