//! Ways around the C library's copying, which on musl is slow.

use bytes::Bytes;

/// Like `copy_from_slice`, without its call to `memcpy` for short runs. musl's takes longer to
/// start than a whole small record takes to encode.
#[inline(always)]
pub(super) fn copy(from: &[u8], to: &mut [u8]) {
    match from.len() {
        8..=16 => copy_ends::<8>(from, to),
        17..=32 => copy_ends::<16>(from, to),
        33..=64 => copy_ends::<32>(from, to),
        65..=128 => copy_ends::<64>(from, to),
        129..=256 => copy_ends::<128>(from, to),
        _ => to.copy_from_slice(from),
    }
}

/// The two blocks may overlap. They are assigned as arrays, because the compiler would merge the
/// `copy_from_slice` of every size into one call to `memcpy`.
#[inline(always)]
fn copy_ends<const N: usize>(from: &[u8], to: &mut [u8]) {
    if let (Some(from), Some(to)) = (from.first_chunk::<N>(), to.first_chunk_mut()) {
        *to = *from;
    }
    if let (Some(from), Some(to)) = (from.last_chunk::<N>(), to.last_chunk_mut()) {
        *to = *from;
    }
}

/// The memory of `bytes` as an empty buffer, unless something else still borrows from it.
pub(super) fn into_empty_buffer(bytes: Bytes) -> Option<Vec<u8>> {
    let mut buffer = bytes.try_into_mut().ok()?;
    // The conversion moves the contents onto themselves, which musl does one byte at a time.
    buffer.clear();
    Some(buffer.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_comes_back_empty_and_whole_once_nothing_borrows_from_it() {
        let bytes = Bytes::from(vec![7; 1000]).slice(10..20);
        let start = bytes.as_ptr().wrapping_sub(10);
        assert_eq!(into_empty_buffer(bytes.clone()), None);
        let buffer = into_empty_buffer(bytes).unwrap();
        assert_eq!((buffer.as_ptr(), buffer.len(), buffer.capacity()), (start, 0, 1000));
    }

    #[test]
    fn every_length_is_copied_whole() {
        let bytes: Vec<u8> = (1..=255).cycle().take(300).collect();
        for length in 0..bytes.len() {
            let mut output = vec![0; length];
            copy(&bytes[..length], &mut output);
            assert_eq!(output, bytes[..length]);
        }
    }
}
