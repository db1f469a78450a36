//! gzip (RFC 1952). We read the framing ourselves, because flate2 builds its state anew for each
//! gzip stream, but can reset it for a bare deflate stream.

use flate2::{Compress, Crc, Decompress, FlushCompress, FlushDecompress, Status};

use super::{Encoder, Failure, cut_short, malformed, take, take_array};

const WINDOW_BITS: u8 = 15;
/// A header, an empty deflate stream and a trailer.
const MIN_MEMBER_SIZE: usize = 10 + 2 + 8;

const HAS_HEADER_CRC: u8 = 1 << 1;
const HAS_EXTRA: u8 = 1 << 2;
const HAS_NAME: u8 = 1 << 3;
const HAS_COMMENT: u8 = 1 << 4;

pub(super) struct Deflater(Compress);

impl Deflater {
    pub(super) fn new(level: Option<i32>) -> Self {
        let level = level.and_then(|level| u32::try_from(level).ok()).map(flate2::Compression::new);
        Self(Compress::new_gzip(level.unwrap_or_default(), WINDOW_BITS))
    }
}

impl Encoder for Deflater {
    fn bound(&self, input_size: usize) -> usize {
        // At worst a byte takes nine bits.
        input_size + input_size / 7 + 64
    }

    fn encode(&mut self, input: &[u8], output: &mut [u8]) -> Result<usize, Failure> {
        self.0.reset();
        match self.0.compress(input, output, FlushCompress::Finish).map_err(malformed)? {
            Status::StreamEnd => Ok(self.0.total_out() as usize),
            Status::Ok | Status::BufError => Err(Failure::TooLarge),
        }
    }
}

pub(super) struct Inflater(Decompress);

impl Inflater {
    pub(super) fn new() -> Self {
        Self(Decompress::new(false))
    }

    /// Reads every member of the stream. Whatever follows one and is no member itself is ignored,
    /// as it is by the broker, Java and librdkafka.
    pub(super) fn decode(
        &mut self,
        mut input: &[u8],
        output: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), Failure> {
        skip_header(&mut input)?;
        loop {
            let start = output.len();
            self.inflate(&mut input, output, limit)?;

            let mut crc = Crc::new();
            crc.update(&output[start..]);
            let sum = u32::from_le_bytes(take_array(&mut input)?);
            let size = u32::from_le_bytes(take_array(&mut input)?);
            if (sum, size) != (crc.sum(), crc.amount()) {
                return Err(malformed("its content fails the checksum"));
            }
            if input.len() < MIN_MEMBER_SIZE || skip_header(&mut input).is_err() {
                return Ok(());
            }
        }
    }

    fn inflate(
        &mut self,
        input: &mut &[u8],
        output: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), Failure> {
        self.0.reset(false);
        loop {
            if output.len() == output.capacity() {
                let wanted = output.len().max(input.len().saturating_mul(4)).max(256);
                // One byte over the limit tells a stream that passes it from one that meets it.
                output.reserve_exact(wanted.min(limit - output.len() + 1));
            }
            let (read, written) = (self.0.total_in(), output.len());
            let status =
                self.0.decompress_vec(input, output, FlushDecompress::None).map_err(malformed)?;
            let consumed = take(input, (self.0.total_in() - read) as usize)?;
            if output.len() > limit {
                return Err(Failure::TooLarge);
            }
            if status == Status::StreamEnd {
                return Ok(());
            }
            if consumed.is_empty() && output.len() == written {
                return Err(cut_short());
            }
        }
    }
}

fn skip_header(input: &mut &[u8]) -> Result<(), Failure> {
    let [0x1f, 0x8b, 8, flags, ..] = take_array::<10>(input)? else {
        return Err(malformed("it lacks the magic number"));
    };
    if flags & HAS_EXTRA != 0 {
        let size = u16::from_le_bytes(take_array(input)?);
        take(input, size.into())?;
    }
    for text in [HAS_NAME, HAS_COMMENT] {
        if flags & text != 0 {
            let end = input.iter().position(|&byte| byte == 0).ok_or_else(cut_short)?;
            take(input, end + 1)?;
        }
    }
    if flags & HAS_HEADER_CRC != 0 {
        take(input, 2)?;
    }
    Ok(())
}
