//! AES with HMAC-SHA2 (RFC 8009), which newer systems prefer and picky-krb lacks.
//!
//! A key of 16 bytes goes with SHA-256, and one of 32 with SHA-384.

use aes::{Aes128, Aes256};
use cts::{CbcCs3, Decrypt, Encrypt, KeyIvInit};
use hmac::digest::CtOutput;
use sha2::{Sha256, Sha384};

use crate::net::sasl::scram::sign;

const IV: [u8; 16] = [0; 16];
/// The random block in front of each message.
const CONFOUNDER_SIZE: usize = 16;

#[derive(Clone, Copy)]
enum Purpose {
    Checksum = 0x99,
    Encryption = 0xaa,
    Integrity = 0x55,
}

pub(super) fn encrypt(key: &[u8], usage: u32, plain: &[u8]) -> Option<Vec<u8>> {
    let mut data = [&[0; CONFOUNDER_SIZE], plain].concat();
    getrandom::fill(&mut data[..CONFOUNDER_SIZE]).ok()?;
    let derived = derive(key, usage, Purpose::Encryption);
    match key.len() {
        16 => CbcCs3::<Aes128>::new_from_slices(&derived, &IV).ok()?.encrypt(&mut data).ok()?,
        _ => CbcCs3::<Aes256>::new_from_slices(&derived, &IV).ok()?.encrypt(&mut data).ok()?,
    }
    data.extend(tag(key, usage, Purpose::Integrity, &[&IV, &data[..]].concat()));
    Some(data)
}

pub(super) fn decrypt(key: &[u8], usage: u32, encrypted: &[u8]) -> Option<Vec<u8>> {
    let (data, given) = encrypted.split_at(encrypted.len().checked_sub(tag_size(key))?);
    is_same(&tag(key, usage, Purpose::Integrity, &[&IV, data].concat()), given).then_some(())?;
    let (mut data, derived) = (data.to_vec(), derive(key, usage, Purpose::Encryption));
    match key.len() {
        16 => CbcCs3::<Aes128>::new_from_slices(&derived, &IV).ok()?.decrypt(&mut data).ok()?,
        _ => CbcCs3::<Aes256>::new_from_slices(&derived, &IV).ok()?.decrypt(&mut data).ok()?,
    }
    data.get(CONFOUNDER_SIZE..).map(<[u8]>::to_vec)
}

pub(super) fn checksum(key: &[u8], usage: u32, data: &[u8]) -> Vec<u8> {
    tag(key, usage, Purpose::Checksum, data)
}

/// Compares hashes, so that the time taken says nothing about where two tags differ.
pub(super) fn is_same(one: &[u8], other: &[u8]) -> bool {
    let hash = |tag| CtOutput::<Sha256>::new(<Sha256 as sha2::Digest>::digest(tag));
    hash(one) == hash(other)
}

fn tag_size(key: &[u8]) -> usize {
    if key.len() == 16 { 16 } else { 24 }
}

fn tag(key: &[u8], usage: u32, purpose: Purpose, data: &[u8]) -> Vec<u8> {
    hmac(&derive(key, usage, purpose), data, tag_size(key))
}

fn derive(key: &[u8], usage: u32, purpose: Purpose) -> Vec<u8> {
    let size = if matches!(purpose, Purpose::Encryption) { key.len() } else { tag_size(key) };
    let (counter, bits) = (1_u32.to_be_bytes(), (size as u32 * 8).to_be_bytes());
    hmac(key, &[&counter[..], &usage.to_be_bytes(), &[purpose as u8, 0], &bits].concat(), size)
}

fn hmac(key: &[u8], data: &[u8], size: usize) -> Vec<u8> {
    let whole = if key.len() == 16 { sign::<Sha256>(key, data) } else { sign::<Sha384>(key, data) };
    whole[..size].to_vec()
}
