//! Where the fields of a batch's header are. All are big-endian.

/// The size of a batch that holds no records.
pub(super) const BATCH_OVERHEAD: usize = 61;

pub(super) const BASE_OFFSET: usize = 0;
/// Counts the bytes from [`LEADER_EPOCH`] on.
pub(super) const LENGTH: usize = 8;
pub(super) const LEADER_EPOCH: usize = 12;
/// The format's version, which the older formats keep in the same place.
pub(super) const MAGIC: usize = 16;
/// Covers the bytes from [`ATTRIBUTES`] on.
pub(super) const CRC: usize = 17;
pub(super) const ATTRIBUTES: usize = 21;
pub(super) const LAST_OFFSET_DELTA: usize = 23;
pub(super) const BASE_TIMESTAMP: usize = 27;
pub(super) const MAX_TIMESTAMP: usize = 35;
pub(super) const PRODUCER_ID: usize = 43;
pub(super) const PRODUCER_EPOCH: usize = 51;
pub(super) const BASE_SEQUENCE: usize = 53;
pub(super) const COUNT: usize = 57;

pub(super) const CURRENT_MAGIC: u8 = 2;

/// The bits of [`ATTRIBUTES`].
pub(super) mod attribute {
    pub(in crate::record) const CODEC: u16 = 0b111;
    pub(in crate::record) const LOG_APPEND_TIME: u16 = 1 << 3;
    pub(in crate::record) const TRANSACTIONAL: u16 = 1 << 4;
    pub(in crate::record) const CONTROL: u16 = 1 << 5;
}

/// The caller has checked that `batch` reaches past the field.
#[inline]
pub(super) fn get<const N: usize>(batch: &[u8], field: usize) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.copy_from_slice(&batch[field..field + N]);
    bytes
}

#[inline]
pub(super) fn set<const N: usize>(batch: &mut [u8], field: usize, bytes: [u8; N]) {
    batch[field..field + N].copy_from_slice(&bytes);
}

pub(super) fn checksum(batch: &[u8]) -> u32 {
    crc32c::crc32c(&batch[ATTRIBUTES..])
}

/// The size in all of a batch that we wrote, from its header.
pub(super) fn size(header: &[u8]) -> usize {
    LEADER_EPOCH + i32::from_be_bytes(get(header, LENGTH)) as usize
}

/// Writes the length that goes with a batch of `size` bytes in all.
pub(super) fn set_size(header: &mut [u8], size: usize) {
    set(header, LENGTH, ((size - LEADER_EPOCH) as i32).to_be_bytes());
}
