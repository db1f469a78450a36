//! What a decoder takes before it gives up, which its error does not show.

use super::*;

const LIMIT: usize = 1 << 20;

#[test]
fn a_bomb_takes_at_most_twice_the_limit() {
    use Compression::{Gzip, Lz4, Snappy, Zstd};
    let zeros = vec![0; 16 * LIMIT];
    for codec in [Gzip, Snappy, Lz4, Zstd] {
        let bomb = Compressor::new(codec, None).unwrap().compress_after(&[], &zeros).unwrap();
        let (mut output, mut scratch) = (Vec::new(), Scratch::default());
        let outcome = match codec {
            Gzip => gzip::Inflater::new().decode(&bomb, &mut output, LIMIT),
            Snappy => snappy::decode(&bomb, &mut output, LIMIT),
            Lz4 => lz4::decode(&bomb, &mut output, LIMIT, &mut scratch),
            _ => zstd::FrameDecoder::default().decode(&bomb, &mut output, LIMIT),
        };
        assert_eq!(outcome, Err(Failure::TooLarge), "{codec:?}");
        let taken = output.capacity() + scratch.0.capacity();
        assert!(taken <= 2 * LIMIT, "{codec:?} took {taken} bytes");
    }
}
