//! The LZ4 frame format, over lz4_flex's blocks. Its own frame types cannot take their buffers from
//! one batch to the next, and size them by what the frame claims.

use lz4_flex::block::{self, CompressTable};
use twox_hash::XxHash32;

use super::{Encoder, Failure, Scratch, malformed, take, take_array};

const MAGIC: u32 = 0x184d_2204;
const SKIPPABLE_MAGIC: std::ops::RangeInclusive<u32> = 0x184d_2a50..=0x184d_2a5f;

const VERSION_MASK: u8 = 0b11 << 6;
const VERSION_1: u8 = 1 << 6;
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const HAS_BLOCK_CHECKSUMS: u8 = 1 << 4;
const HAS_CONTENT_SIZE: u8 = 1 << 3;
const HAS_CONTENT_CHECKSUM: u8 = 1 << 2;
const HAS_DICTIONARY: u8 = 1;

/// Set in a block's size when the block is not compressed.
const STORED: u32 = 1 << 31;
const END_MARK: u32 = 0;
/// How far back a match can reach, and the size of the blocks that we write.
const WINDOW: usize = 64 * 1024;
/// Each further byte of a match's length adds at most this much.
const MAX_RATIO: usize = 255;

/// Independent blocks of 64 KiB and no checksums, as the Java client writes. It refuses linked ones.
const HEADER: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, VERSION_1 | INDEPENDENT_BLOCKS, 0x40, 0x82];

pub(super) struct FrameEncoder(CompressTable);

impl FrameEncoder {
    pub(super) fn new() -> Self {
        Self(CompressTable::small())
    }
}

impl Encoder for FrameEncoder {
    fn bound(&self, input_size: usize) -> usize {
        let block_bound = 4 + block::get_maximum_output_size(input_size.min(WINDOW));
        HEADER.len() + input_size.div_ceil(WINDOW) * block_bound + 4
    }

    fn encode(&mut self, input: &[u8], output: &mut [u8]) -> Result<usize, Failure> {
        let mut end = HEADER.len();
        output[..end].copy_from_slice(&HEADER);
        for chunk in input.chunks(WINDOW) {
            let (prefix, body) = output[end..].split_at_mut(4);
            let mut size =
                block::compress_into_with_table(chunk, body, &mut self.0).map_err(malformed)?;
            let mut stored = 0;
            if size >= chunk.len() {
                (size, stored) = (chunk.len(), STORED);
                body[..size].copy_from_slice(chunk);
            }
            prefix.copy_from_slice(&(size as u32 | stored).to_le_bytes());
            end += 4 + size;
        }
        output[end..end + 4].copy_from_slice(&END_MARK.to_le_bytes());
        Ok(end + 4)
    }
}

/// Reads every frame, with or without checksums, a content size or linked blocks.
pub(super) fn decode(
    mut input: &[u8],
    output: &mut Vec<u8>,
    limit: usize,
    scratch: &mut Scratch,
) -> Result<(), Failure> {
    while !input.is_empty() {
        match take_u32(&mut input)? {
            MAGIC => Frame::read(&mut input)?.decode(&mut input, output, limit, scratch)?,
            magic if SKIPPABLE_MAGIC.contains(&magic) => {
                let size = take_u32(&mut input)?;
                take(&mut input, size as usize)?;
            }
            _ => return Err(malformed("it lacks the magic number")),
        }
    }
    Ok(())
}

/// Before 0.10, Kafka took the header's checksum over the wrong bytes. So Java and librdkafka ignore
/// it in message format 0, and this returns a copy of the frame in which it is right.
pub(in crate::record) fn fix_header_checksum(frame: &[u8]) -> Vec<u8> {
    let mut frame = frame.to_vec();
    if let [_, _, _, _, header @ ..] = &mut frame[..] {
        let has_size = header.first().is_some_and(|flags| flags & HAS_CONTENT_SIZE != 0);
        if let Some((descriptor, [stated, ..])) =
            header.split_at_mut_checked(if has_size { 10 } else { 2 })
        {
            *stated = header_checksum(descriptor);
        }
    }
    frame
}

struct Frame {
    flags: u8,
    max_block_size: usize,
    content_size: Option<u64>,
}

impl Frame {
    fn read(input: &mut &[u8]) -> Result<Self, Failure> {
        let descriptor = *input;
        let [flags, block_size] = take_array(input)?;
        let size_class = block_size >> 4;
        if flags & (VERSION_MASK | HAS_DICTIONARY) != VERSION_1 || !(4..=7).contains(&size_class) {
            return Err(malformed("its frame has an unknown version, block size or dictionary"));
        }
        let content_size = match flags & HAS_CONTENT_SIZE {
            0 => None,
            // The reference decoder takes zero for a size that is not known.
            _ => Some(u64::from_le_bytes(take_array(input)?)).filter(|&size| size != 0),
        };
        let descriptor = &descriptor[..descriptor.len() - input.len()];
        if take_array(input)? != [header_checksum(descriptor)] {
            return Err(malformed("its frame header fails the checksum"));
        }
        Ok(Self { flags, max_block_size: 1 << (8 + 2 * size_class), content_size })
    }

    fn decode(
        &self,
        input: &mut &[u8],
        output: &mut Vec<u8>,
        limit: usize,
        scratch: &mut Scratch,
    ) -> Result<(), Failure> {
        let start = output.len();
        loop {
            let size = take_u32(input)?;
            // The broker takes an empty stored block for the end mark too.
            if size == END_MARK || (size == STORED && input.is_empty()) {
                break;
            }
            let block = take(input, (size & !STORED) as usize)?;
            if self.has(HAS_BLOCK_CHECKSUMS) && take_u32(input)? != checksum(block) {
                return Err(malformed("a block fails its checksum"));
            }
            let content = match size & STORED {
                0 => self.decompress(block, &output[start..], scratch)?,
                _ => block,
            };
            if content.len() > limit - output.len() {
                return Err(Failure::TooLarge);
            }
            output.extend_from_slice(content);
        }

        let content = &output[start..];
        if self.content_size.is_some_and(|size| size != content.len() as u64) {
            return Err(malformed("its content is not of the stated size"));
        }
        if self.has(HAS_CONTENT_CHECKSUM) && take_u32(input)? != checksum(content) {
            return Err(malformed("its content fails the checksum"));
        }
        Ok(())
    }

    /// A block does not state its decompressed size, so it goes through `scratch`.
    fn decompress<'a>(
        &self,
        block: &[u8],
        earlier: &[u8],
        scratch: &'a mut Scratch,
    ) -> Result<&'a [u8], Failure> {
        let room = scratch.get(self.max_block_size.min(block.len().saturating_mul(MAX_RATIO)));
        let size = if self.has(INDEPENDENT_BLOCKS) {
            block::decompress_into(block, room)
        } else {
            let window = &earlier[earlier.len().saturating_sub(WINDOW)..];
            block::decompress_into_with_dict(block, room, window)
        };
        Ok(&room[..size.map_err(malformed)?])
    }

    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

fn take_u32(input: &mut &[u8]) -> Result<u32, Failure> {
    take_array(input).map(u32::from_le_bytes)
}

fn header_checksum(descriptor: &[u8]) -> u8 {
    (checksum(descriptor) >> 8) as u8
}

fn checksum(bytes: &[u8]) -> u32 {
    XxHash32::oneshot(0, bytes)
}
