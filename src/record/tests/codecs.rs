//! The `digits` vectors come from `gzip` (with a file name), `lz4 -B4 -BD -BX --content-size`, and
//! `zstd -19` reading a pipe, so that its frame states no size.

use super::codec::Failure;
use super::*;
use crate::error::ErrorKind;

fn digits() -> Vec<u8> {
    b"0123456789".repeat(14_000)
}

fn compress(compression: Compression, level: Option<i32>, input: &[u8]) -> Vec<u8> {
    Compressor::new(compression, level).unwrap().compress_after(&[], input).expect("it shrinks")
}

fn decompress(compression: Compression, input: &[u8], limit: usize) -> Result<Bytes, Failure> {
    Decompressor::default().decompress(compression, Bytes::copy_from_slice(input), limit)
}

/// Streams from other programs, and ours, that all decompress to [`digits`].
fn streams() -> Vec<(Compression, Vec<u8>)> {
    let mut streams = vec![
        (Compression::Gzip, include_bytes!("vectors/digits.gz").to_vec()),
        (Compression::Lz4, include_bytes!("vectors/digits.lz4").to_vec()),
        (Compression::Zstd, include_bytes!("vectors/digits.zst").to_vec()),
    ];
    streams.extend(CODECS.map(|codec| (codec, compress(codec, None, &digits()))));
    streams
}

#[test]
fn reads_a_bare_snappy_block() {
    let block = snap::raw::Encoder::new().compress_vec(&digits()).unwrap();
    assert_eq!(decompress(Compression::Snappy, &block, LIMIT).unwrap(), digits());
    assert_eq!(decompress(Compression::Snappy, &block, digits().len() - 1), Err(Failure::TooLarge));
}

#[test]
fn reads_every_frame_of_a_stream_and_limits_their_sum() {
    for (codec, stream) in streams() {
        let (stream, expected) = (stream.repeat(3), digits().repeat(3));
        assert_eq!(decompress(codec, &stream, expected.len()).unwrap(), expected, "{codec:?}");
        assert_eq!(
            decompress(codec, &stream, expected.len() - 1),
            Err(Failure::TooLarge),
            "{codec:?}"
        );
    }
}

#[test]
fn a_stream_that_is_cut_short_is_malformed() {
    for (codec, stream) in streams() {
        let outcome =
            decompress(codec, &stream[..stream.len() - 1], LIMIT).map(|bytes| bytes.len());
        assert!(matches!(outcome, Err(Failure::Malformed(_))), "{codec:?}: {outcome:?}");
    }
}

#[test]
fn only_gzip_may_run_on() {
    for (codec, stream) in streams() {
        for junk in [&b"junk!"[..], &[7; 100]] {
            let outcome = decompress(codec, &[&stream, junk].concat(), LIMIT);
            assert_eq!(outcome.ok(), (codec == Compression::Gzip).then(|| digits().into()));
        }
    }
}

/// A broker stores this on Java 17.0.15 and refuses it on 17.0.19, so no test on real Kafka can rely
/// on either.
#[test]
fn gzip_may_end_with_the_bare_header_of_another_member() {
    let stream = compress(Compression::Gzip, None, &digits());
    let with_header = [&stream[..], &stream[..10]].concat();
    assert_eq!(decompress(Compression::Gzip, &with_header, LIMIT), Ok(digits().into()));
}

#[test]
fn a_stream_that_fails_its_own_checksum_is_malformed() {
    for (codec, mut stream) in streams().into_iter().take(3) {
        *stream.last_mut().unwrap() ^= 1;
        let outcome = decompress(codec, &stream, LIMIT).map(|bytes| bytes.len());
        assert!(matches!(outcome, Err(Failure::Malformed(_))), "{codec:?}: {outcome:?}");
    }
}

#[test]
fn a_bomb_stops_at_the_limit() {
    // Each would decompress to 8 GiB.
    for codec in [Compression::Gzip, Compression::Lz4, Compression::Zstd] {
        let frame = compress(codec, None, &vec![0; LIMIT - 1]);
        assert_eq!(
            decompress(codec, &frame.repeat(8192), LIMIT),
            Err(Failure::TooLarge),
            "{codec:?}"
        );
    }
}

#[test]
fn a_stated_size_is_not_taken_on_trust() {
    let snappy_of_a_gigabyte = [0x80, 0x80, 0x80, 0x80, 0x04, 0];
    assert_eq!(
        decompress(Compression::Snappy, &snappy_of_a_gigabyte, LIMIT),
        Err(Failure::TooLarge)
    );
    let outcome = decompress(Compression::Snappy, &snappy_of_a_gigabyte, usize::MAX);
    assert_eq!(outcome, Err(Failure::Malformed("a block states more than it can hold".into())));

    let zstd = [&[0x28, 0xb5, 0x2f, 0xfd, 0xc0, 0][..], &(1u64 << 50).to_le_bytes(), &[1, 0, 0]];
    assert_eq!(decompress(Compression::Zstd, &zstd.concat(), LIMIT), Err(Failure::TooLarge));
}

#[test]
fn lz4_blocks_that_do_not_shrink_are_stored_and_another_reader_agrees() {
    let mut input = vec![0; 200_000];
    fastrand::Rng::with_seed(1).fill(&mut input[..70_000]);
    let frame = compress(Compression::Lz4, None, &input);
    assert_eq!(frame[7..11], (1u32 << 31 | 65_536).to_le_bytes());
    let mut read = Vec::new();
    std::io::copy(&mut lz4_flex::frame::FrameDecoder::new(&frame[..]), &mut read).unwrap();
    assert_eq!(read, input);
    assert_eq!(decompress(Compression::Lz4, &frame, LIMIT).unwrap(), input);
}

#[test]
fn a_batch_that_would_grow_is_left_uncompressed() {
    let mut value = vec![0; 100_000];
    fastrand::Rng::with_seed(1).fill(&mut value);
    let records = [Plain { value: Some(value), ..Plain::default() }];
    for codec in CODECS {
        assert_eq!(encode(&records, codec), encode(&records, Compression::None), "{codec:?}");
    }
}

#[test]
fn levels_change_the_size_and_unknown_ones_are_refused() {
    let text: String = (0..5000).map(|n| format!("{{\"id\":{},\"ok\":true}}", n * n)).collect();
    for (codec, fast, small, unknown) in
        [(Compression::Gzip, 1, 9, 10), (Compression::Zstd, -100, 22, 23)]
    {
        let size = |level| compress(codec, Some(level), text.as_bytes()).len();
        assert!(size(small) < size(fast), "{codec:?}");
        assert_eq!(Compressor::new(codec, Some(unknown)).unwrap_err().kind(), ErrorKind::Config);
    }
}

#[test]
fn state_is_clean_after_use_and_after_a_failure() {
    let mut decompressor = Decompressor::default();
    for codec in CODECS {
        let mut compressor = Compressor::new(codec, None).unwrap();
        for input in [digits(), vec![7; 500], digits()] {
            let stream = Bytes::from(compressor.compress_after(&[], &input).unwrap());
            assert!(
                decompressor.decompress(codec, stream.slice(..stream.len() - 5), LIMIT).is_err()
            );
            assert_eq!(decompressor.decompress(codec, stream, LIMIT).unwrap(), input);
        }
    }
}

#[test]
fn a_buffer_is_used_again_only_once_its_readers_are_gone() {
    let mut decompressor = Decompressor::default();
    let mut decompress = |byte| {
        let stream = compress(Compression::Lz4, None, &[byte; 1000]);
        decompressor.decompress(Compression::Lz4, stream.into(), LIMIT).unwrap()
    };
    let (held, released) = (decompress(1), decompress(2).as_ptr());
    // This would take the released buffer's place, had it gone back to the allocator.
    let _other = std::hint::black_box(vec![0u8; 1000]);
    assert_eq!(decompress(3).as_ptr(), released);
    assert_eq!(held, [1; 1000][..]);
}
