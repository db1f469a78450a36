//! The key hashes of other clients, bit for bit.

use crate::config::KeyHash;

/// The partition of `key` among `count`, or `None` where keys play no part.
#[inline]
pub(super) fn partition(hash: KeyHash, key: &[u8], count: u32) -> Option<u32> {
    let hash = match hash {
        KeyHash::Murmur2 => murmur2(key) & 0x7fff_ffff,
        KeyHash::Crc32 => crc32(key),
        KeyHash::Fnv1a => (fnv1a(key) as i32).unsigned_abs(),
        KeyHash::EventHubs => u32::from(event_hubs(key).unsigned_abs()),
        KeyHash::Ignore => return None,
    };
    hash.checked_rem(count)
}

fn little_endian(bytes: &[u8]) -> u32 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte))
}

fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = SEED ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (word ^ word >> 24).wrapping_mul(M);
    }
    if !tail.is_empty() {
        hash = (hash ^ little_endian(tail)).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    hash ^ hash >> 15
}

fn crc32(key: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(key);
    crc.sum()
}

fn fnv1a(key: &[u8]) -> u32 {
    key.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

fn event_hubs(key: &[u8]) -> i16 {
    let (primary, secondary) = lookup3(key);
    (primary ^ secondary) as i16
}

/// Bob Jenkins's `hashlittle2` with both seeds zero.
fn lookup3(key: &[u8]) -> (u32, u32) {
    let mut state = [0xdead_beef_u32.wrapping_add(key.len() as u32); 3];
    let mut blocks = key.chunks(12).peekable();
    while let Some(block) = blocks.next() {
        for (word, bytes) in state.iter_mut().zip(block.chunks(4)) {
            *word = word.wrapping_add(little_endian(bytes));
        }
        if blocks.peek().is_some() {
            for (step, bits) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
                let (this, next, last) = (step % 3, (step + 1) % 3, (step + 2) % 3);
                state[this] = state[this].wrapping_sub(state[last]) ^ state[last].rotate_left(bits);
                state[last] = state[last].wrapping_add(state[next]);
            }
        } else {
            for (step, bits) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
                let (this, last) = ((step + 2) % 3, state[(step + 1) % 3]);
                state[this] = (state[this] ^ last).wrapping_sub(last.rotate_left(bits));
            }
        }
    }
    (state[2], state[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn murmur2_matches_the_java_client() {
        assert_eq!(murmur2(b"21") as i32, -973_932_308);
        assert_eq!(murmur2(b"foobar") as i32, -790_332_482);
        assert_eq!(murmur2(b"a-little-bit-long-string") as i32, -985_981_536);
        assert_eq!(murmur2(b"abc") as i32, 479_470_107);
    }

    #[test]
    fn crc32_and_fnv1a_match_their_check_values() {
        assert_eq!(crc32(b"123456789"), 0xcbf4_3926);
        assert_eq!(fnv1a(b"foobar"), 0xbf9c_f968);
    }

    #[test]
    fn lookup3_matches_its_published_values() {
        assert_eq!(lookup3(b""), (0xdead_beef, 0xdead_beef));
        assert_eq!(lookup3(b"Four score and seven years ago"), (0x1777_0551, 0xce72_26e6));
    }

    #[test]
    fn event_hubs_takes_the_absolute_remainder_of_a_short_hash() {
        assert_eq!(event_hubs(b"7"), -15263);
        assert_eq!(partition(KeyHash::EventHubs, b"7", 100), Some(63));
    }
}
