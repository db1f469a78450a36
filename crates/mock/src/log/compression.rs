//! Expands the records of a compressed batch, accepting what a Java broker accepts.

use std::io::Read;

use bytes::Bytes;

pub(super) const ZSTD: u8 = 4;

const MAX_EXPANDED: usize = 256 << 20;
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const LZ4_INDEPENDENT_BLOCKS: u8 = 0x20;

pub(super) fn expand(codec: u8, data: Bytes) -> Option<Bytes> {
    let expanded = match codec {
        0 => return Some(data),
        1 => read_all(flate2::read::MultiGzDecoder::new(&data[..])),
        2 => snappy(&data),
        3 if data.get(4)? & LZ4_INDEPENDENT_BLOCKS != 0 => {
            read_all(lz4_flex::frame::FrameDecoder::new(&data[..]))
        }
        ZSTD => zrip::decompress_with_limit(&data, MAX_EXPANDED).ok(),
        _ => None,
    };
    expanded.map(Bytes::from)
}

fn read_all(reader: impl Read) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    reader.take(MAX_EXPANDED as u64 + 1).read_to_end(&mut out).ok()?;
    (out.len() <= MAX_EXPANDED).then_some(out)
}

fn snappy(data: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    let mut append = |block: &[u8]| {
        let fits = snap::raw::decompress_len(block).ok()? <= MAX_EXPANDED - out.len();
        fits.then_some(())?;
        out.extend(snap::raw::Decoder::new().decompress_vec(block).ok()?);
        Some(())
    };
    if data.starts_with(XERIAL_MAGIC) {
        // Two version numbers follow the magic.
        let mut chunks = data.get(XERIAL_MAGIC.len() + 8..)?;
        while !chunks.is_empty() {
            let length = u32::from_be_bytes(chunks.split_off(..4)?.try_into().ok()?);
            append(chunks.split_off(..length as usize)?)?;
        }
    } else {
        append(data)?;
    }
    Some(out)
}
