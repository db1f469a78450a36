//! Zigzag varints, and the nullable byte strings that they prefix.
//!
//! Readers and writers take a slice by value and return the rest of it, which keeps the cursor in
//! registers. A writer must be given room enough.

use super::copy::copy;

#[inline(always)]
pub(super) fn read(input: &[u8]) -> Option<(i64, &[u8])> {
    let (zigzag, rest) = read_zigzag(input, read_long)?;
    Some(((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64), rest))
}

/// Reads a number that is `None` if it is negative, which is cheaper than restoring its sign.
#[inline(always)]
pub(super) fn read_length(input: &[u8]) -> Option<(Option<u64>, &[u8])> {
    let (zigzag, rest) = read_zigzag(input, read_long_length)?;
    Some(((zigzag & 1 == 0).then_some(zigzag >> 1), rest))
}

#[inline(always)]
fn read_zigzag(
    input: &[u8],
    read_long: impl Fn(&[u8]) -> Option<(u64, usize)>,
) -> Option<(u64, &[u8])> {
    match *input {
        [a, ref rest @ ..] if a < 0x80 => Some((u64::from(a), rest)),
        [a, b, ref rest @ ..] if b < 0x80 => Some((u64::from(a & 0x7f) | u64::from(b) << 7, rest)),
        _ => {
            let (zigzag, size) = read_long(input)?;
            Some((zigzag, input.get(size..)?))
        }
    }
}

/// Drops any bits beyond the 64th, as the broker does.
#[cold]
fn read_long(input: &[u8]) -> Option<(u64, usize)> {
    let mut zigzag = 0;
    for (index, &byte) in input.iter().take(10).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((zigzag, index + 1));
        }
    }
    None
}

/// To the broker a length has 32 bits, and it drops any more that the fifth byte holds.
#[cold]
fn read_long_length(input: &[u8]) -> Option<(u64, usize)> {
    let (zigzag, size) = read_long(input)?;
    Some((if size == 5 { zigzag & u64::from(u32::MAX) } else { zigzag }, size))
}

/// Reads a length and that many bytes.
#[inline(always)]
pub(super) fn read_bytes(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = read_length(input)?;
    rest.split_at_checked(usize::try_from(length?).ok()?)
}

/// Like [`read_bytes`], but a negative length means null.
#[inline(always)]
pub(super) fn read_nullable(input: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    let (length, rest) = read_length(input)?;
    let Some(length) = length else { return Some((None, rest)) };
    let (bytes, rest) = rest.split_at_checked(usize::try_from(length).ok()?)?;
    Some((Some(bytes), rest))
}

#[inline(always)]
pub(super) fn write(output: &mut [u8], value: i64) -> &mut [u8] {
    match zigzag(value) {
        zigzag @ ..0x80 => {
            output[0] = zigzag as u8;
            &mut output[1..]
        }
        zigzag @ ..0x4000 => {
            let (place, rest) = output.split_at_mut(2);
            (place[0], place[1]) = (zigzag as u8 | 0x80, (zigzag >> 7) as u8);
            rest
        }
        zigzag => write_long(output, zigzag),
    }
}

#[cold]
fn write_long(mut output: &mut [u8], mut zigzag: u64) -> &mut [u8] {
    while zigzag >= 0x80 {
        output[0] = zigzag as u8 | 0x80;
        (output, zigzag) = (&mut output[1..], zigzag >> 7);
    }
    output[0] = zigzag as u8;
    &mut output[1..]
}

#[inline(always)]
pub(super) fn write_nullable<'a>(output: &'a mut [u8], bytes: Option<&[u8]>) -> &'a mut [u8] {
    let Some(bytes) = bytes else { return write(output, -1) };
    let (place, rest) = write(output, bytes.len() as i64).split_at_mut(bytes.len());
    copy(bytes, place);
    rest
}

#[inline(always)]
pub(super) fn size(value: i64) -> usize {
    // Equal to `ilog2 / 7 + 1` for every 64-bit value, without the division.
    ((zigzag(value) | 1).ilog2() as usize * 9 + 73) / 64
}

#[inline(always)]
pub(super) fn nullable_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
