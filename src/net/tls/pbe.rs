//! The password-based encryption that OpenSSL and keytool use for keys and stores.

use aes::{Aes128, Aes192, Aes256};
use cbc::cipher::block_padding::{Padding, Pkcs7};
use cbc::cipher::{Block, BlockCipherDecrypt, BlockModeDecrypt, InnerIvInit, KeyInit};
use des::TdesEde3;
use hmac::{EagerHash, Hmac, Mac};
use md5::{Digest, Md5};
use rc2::Rc2;
use sha1::Sha1;
use sha2::{Sha256, Sha384, Sha512};
use yasna::{ASN1Error, ASN1Result, BERReader};

use crate::error::{Error, Result};

/// Far above what tools choose, and a bound on the time that a damaged file can take.
const MAX_ITERATIONS: u32 = 10_000_000;

/// How many more iterations a file may ask for. Each key and each part of a store has a count of
/// its own, and a file may hold any number of them.
pub(super) struct Budget(pub(super) u32);

impl Budget {
    /// Enough for a store's MAC, its certificates, and two tries at its key, all at the limit.
    pub(super) fn for_file() -> Self {
        Self(4 * MAX_ITERATIONS)
    }

    fn spend_on(&mut self, kdf: KdfParams) -> Result<KdfParams> {
        if !(1..=MAX_ITERATIONS).contains(&kdf.iterations) {
            return Err(Error::config(format!("it asks for {} iterations", kdf.iterations)));
        }
        self.0 = (self.0.checked_sub(kdf.iterations))
            .ok_or_else(|| Error::config("the file's keys together ask for too many iterations"))?;
        Ok(kdf)
    }
}

/// An `AlgorithmIdentifier`.
pub(super) struct Algorithm {
    oid: String,
    parameters: Vec<u8>,
}

impl Algorithm {
    pub(super) fn read(reader: BERReader<'_, '_>) -> ASN1Result<Self> {
        reader.read_sequence(|fields| {
            let oid = fields.next().read_oid()?.to_string();
            let parameters = fields.read_optional(|field| field.read_der())?.unwrap_or_default();
            Ok(Self { oid, parameters })
        })
    }

    fn unsupported(&self) -> Error {
        unsupported(&self.oid)
    }

    /// Decrypts data that is one ASN.1 value, as every key and every list of certificates is.
    pub(super) fn decrypt(
        &self,
        data: &[u8],
        password: &str,
        budget: &mut Budget,
    ) -> Result<Vec<u8>> {
        let cipher = match &*self.oid {
            "1.2.840.113549.1.5.13" => return self.decrypt_pbes2(data, password, budget),
            "1.2.840.113549.1.5.3" => return self.decrypt_md5_des(data, password, budget),
            "1.3.6.1.4.1.42.2.17.1.1" => return decrypt_jks(data, password),
            "1.3.6.1.4.1.42.2.19.1" => return self.decrypt_jceks(data, password, budget),
            "1.2.840.113549.1.12.1.3" => Cipher::TripleDes,
            "1.2.840.113549.1.12.1.5" => Cipher::Rc2With128Bits,
            "1.2.840.113549.1.12.1.6" => Cipher::Rc2With40Bits,
            _ => return Err(self.unsupported()),
        };
        let kdf = self.kdf_params(budget)?;
        let attempt = |password: &Vec<u8>| {
            let key = kdf.pkcs12::<Sha1>(password, Purpose::Key, cipher.key_size());
            cipher.decrypt(&key, &kdf.pkcs12::<Sha1>(password, Purpose::Iv, 8), data)
        };
        pkcs12_passwords(password).iter().find_map(attempt).ok_or_else(wrong_password)
    }

    fn kdf_params(&self, budget: &mut Budget) -> Result<KdfParams> {
        let kdf = yasna::parse_ber(&self.parameters, |reader| {
            reader.read_sequence(|fields| {
                let salt = fields.next().read_bytes()?;
                Ok(KdfParams { salt, iterations: fields.next().read_u32()? })
            })
        });
        budget.spend_on(kdf.map_err(damaged)?)
    }

    /// What `openssl pkcs8` wrote before version 1.1.
    fn decrypt_md5_des(&self, data: &[u8], password: &str, budget: &mut Budget) -> Result<Vec<u8>> {
        let KdfParams { salt, iterations } = self.kdf_params(budget)?;
        let first = Md5::digest([password.as_bytes(), &salt].concat());
        let derived = (1..iterations).fold(first, |hash, _| Md5::digest(hash));
        let (key, iv) = derived.split_at(8);
        // With one key three times over, 3DES is DES.
        Cipher::TripleDes.decrypt(&key.repeat(3), iv, data).ok_or_else(wrong_password)
    }

    /// Each half of the salt is hashed with the password into half of the key and the IV.
    fn decrypt_jceks(&self, data: &[u8], password: &str, budget: &mut Budget) -> Result<Vec<u8>> {
        let KdfParams { salt, iterations } = self.kdf_params(budget)?;
        let derive = |half: &[u8]| {
            let step =
                |hash: Vec<u8>, _| Md5::digest([&hash, password.as_bytes()].concat()).to_vec();
            (0..iterations).fold(half.to_vec(), step)
        };
        let (first, second) = salt.split_at(salt.len() / 2);
        let derived = [derive(first), derive(second)].concat();
        let (key, iv) = derived.split_at(Cipher::TripleDes.key_size());
        Cipher::TripleDes.decrypt(key, iv, data).ok_or_else(wrong_password)
    }

    fn decrypt_pbes2(&self, data: &[u8], password: &str, budget: &mut Budget) -> Result<Vec<u8>> {
        let (derivation, scheme) = yasna::parse_ber(&self.parameters, |reader| {
            reader.read_sequence(|f| Ok((Self::read(f.next())?, Self::read(f.next())?)))
        })
        .map_err(damaged)?;
        let cipher = match &*scheme.oid {
            "2.16.840.1.101.3.4.1.2" => Cipher::Aes128,
            "2.16.840.1.101.3.4.1.22" => Cipher::Aes192,
            "2.16.840.1.101.3.4.1.42" => Cipher::Aes256,
            "1.2.840.113549.3.7" => Cipher::TripleDes,
            _ => return Err(scheme.unsupported()),
        };
        let iv = yasna::parse_ber(&scheme.parameters, |r| r.read_bytes()).map_err(damaged)?;
        let key = derivation.pbkdf2(password, cipher.key_size(), budget)?;
        cipher.decrypt(&key, &iv, data).ok_or_else(wrong_password)
    }

    fn pbkdf2(&self, password: &str, size: usize, budget: &mut Budget) -> Result<Vec<u8>> {
        if self.oid != "1.2.840.113549.1.5.12" {
            return Err(self.unsupported());
        }
        let (kdf, hash) = yasna::parse_ber(&self.parameters, |reader| {
            reader.read_sequence(|fields| {
                let salt = fields.next().read_bytes()?;
                let kdf = KdfParams { salt, iterations: fields.next().read_u32()? };
                let _key_size = fields.read_optional(|field| field.read_u32())?;
                Ok((kdf, fields.read_optional(Self::read)?))
            })
        })
        .map_err(damaged)?;
        let derive = match hash.as_ref().map(|hash| &*hash.oid) {
            None | Some("1.2.840.113549.2.7") => pbkdf2::pbkdf2_hmac::<Sha1>,
            Some("1.2.840.113549.2.9") => pbkdf2::pbkdf2_hmac::<Sha256>,
            Some("1.2.840.113549.2.10") => pbkdf2::pbkdf2_hmac::<Sha384>,
            Some("1.2.840.113549.2.11") => pbkdf2::pbkdf2_hmac::<Sha512>,
            Some(other) => return Err(unsupported(other)),
        };
        let KdfParams { salt, iterations } = budget.spend_on(kdf)?;
        let mut key = vec![0; size];
        derive(password.as_bytes(), &salt, iterations, &mut key);
        Ok(key)
    }

    /// Checks a PKCS#12 store's MAC, of which this is the hash.
    pub(super) fn check_mac(
        &self,
        kdf: KdfParams,
        data: &[u8],
        mac: &[u8],
        password: &str,
        budget: &mut Budget,
    ) -> Result<()> {
        let matches = match &*self.oid {
            "1.3.14.3.2.26" => KdfParams::mac_matches::<Sha1>,
            "2.16.840.1.101.3.4.2.1" => KdfParams::mac_matches::<Sha256>,
            "2.16.840.1.101.3.4.2.2" => KdfParams::mac_matches::<Sha384>,
            "2.16.840.1.101.3.4.2.3" => KdfParams::mac_matches::<Sha512>,
            _ => return Err(self.unsupported()),
        };
        let kdf = budget.spend_on(kdf)?;
        let is_right = pkcs12_passwords(password).iter().any(|p| matches(&kdf, p, data, mac));
        if is_right { Ok(()) } else { Err(wrong_password()) }
    }
}

/// Decrypts an `EncryptedPrivateKeyInfo`.
pub(super) fn decrypt_pkcs8(der: &[u8], password: &str, budget: &mut Budget) -> Result<Vec<u8>> {
    let (algorithm, data) = yasna::parse_ber(der, |reader| {
        reader.read_sequence(|f| Ok((Algorithm::read(f.next())?, f.next().read_bytes()?)))
    })
    .map_err(damaged)?;
    algorithm.decrypt(&data, password, budget).map_err(|error| error.context("the private key"))
}

/// With the key's own password, or else the store's: keytool ignores the first for PKCS#12.
pub(super) fn decrypt_stored_key(
    der: &[u8],
    own: Option<&str>,
    stores: &str,
    budget: &mut Budget,
) -> Result<Vec<u8>> {
    match own.map(|own| decrypt_pkcs8(der, own, budget)) {
        Some(Ok(key)) => Ok(key),
        _ => decrypt_pkcs8(der, stores, budget),
    }
}

/// JKS keeps a salt, the key under a stream of SHA-1 hashes, and a checksum.
fn decrypt_jks(data: &[u8], password: &str) -> Result<Vec<u8>> {
    let (salt, rest) = data.split_first_chunk::<20>().ok_or_else(wrong_password)?;
    let (encrypted, checksum) = rest.split_last_chunk::<20>().ok_or_else(wrong_password)?;
    let password = utf16(password);
    let hash = |bytes: &[u8]| Sha1::new().chain_update(&password).chain_update(bytes).finalize();
    let stream = std::iter::successors(Some(hash(salt)), |last| Some(hash(last))).flatten();
    let key = Vec::from_iter(encrypted.iter().zip(stream).map(|(byte, mask)| byte ^ mask));
    if hash(&key)[..] == checksum[..] { Ok(key) } else { Err(wrong_password()) }
}

/// Decrypts a key in OpenSSL's older form, whose `DEK-Info` header gives `CIPHER,IV`.
pub(super) fn decrypt_openssl(scheme: &str, data: &[u8], password: &str) -> Result<Vec<u8>> {
    let (name, iv) = scheme.split_once(',').unwrap_or((scheme, ""));
    let cipher = match name {
        "AES-128-CBC" => Cipher::Aes128,
        "AES-192-CBC" => Cipher::Aes192,
        "AES-256-CBC" => Cipher::Aes256,
        "DES-EDE3-CBC" => Cipher::TripleDes,
        _ => return Err(unsupported(name)),
    };
    let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let iv: Vec<u8> = iv.as_bytes().chunks(2).map_while(byte).collect();
    let seed = [password.as_bytes(), &iv[..iv.len().min(8)]].concat();
    let first = Md5::digest(&seed);
    let key = [first, Md5::new().chain_update(first).chain_update(&seed).finalize()].concat();
    (cipher.decrypt(&key[..cipher.key_size()], &iv, data))
        .ok_or_else(|| wrong_password().context("the private key"))
}

#[derive(Clone, Copy)]
enum Cipher {
    Aes128,
    Aes192,
    Aes256,
    TripleDes,
    Rc2With40Bits,
    Rc2With128Bits,
}

impl Cipher {
    fn key_size(self) -> usize {
        match self {
            Self::Aes128 | Self::Rc2With128Bits => 16,
            Self::Aes192 | Self::TripleDes => 24,
            Self::Aes256 => 32,
            Self::Rc2With40Bits => 5,
        }
    }

    fn decrypt(self, key: &[u8], iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
        fn cbc<C>(key: &[u8], iv: &[u8], data: &[u8]) -> Option<Vec<u8>>
        where
            C: BlockCipherDecrypt + KeyInit,
        {
            let mut mode =
                cbc::Decryptor::inner_iv_slice_init(C::new_from_slice(key).ok()?, iv).ok()?;
            let (blocks, []) = Block::<C>::slice_as_chunks(data) else { return None };
            let mut blocks = blocks.to_vec();
            // One at a time, since the code that takes many at once is large, and a key is short.
            blocks.iter_mut().for_each(|block| mode.decrypt_block(block));
            Pkcs7::unpad_blocks(&blocks).ok().map(<[u8]>::to_vec)
        }
        let plain = match self {
            Self::Aes128 => cbc::<Aes128>(key, iv, data),
            Self::Aes192 => cbc::<Aes192>(key, iv, data),
            Self::Aes256 => cbc::<Aes256>(key, iv, data),
            Self::TripleDes => cbc::<TdesEde3>(key, iv, data),
            Self::Rc2With40Bits | Self::Rc2With128Bits => cbc::<Rc2>(key, iv, data),
        };
        // One wrong password in 256 gives good padding.
        plain.filter(|plain| yasna::parse_ber(plain, |reader| reader.read_der()).is_ok())
    }
}

/// How a password is made into a key.
pub(super) struct KdfParams {
    pub(super) salt: Vec<u8>,
    pub(super) iterations: u32,
}

#[derive(Clone, Copy)]
enum Purpose {
    Key = 1,
    Iv = 2,
    Mac = 3,
}

impl KdfParams {
    fn mac_matches<H: EagerHash>(&self, password: &[u8], data: &[u8], mac: &[u8]) -> bool {
        let key = self.pkcs12::<H>(password, Purpose::Mac, <H as Digest>::output_size());
        Hmac::<H>::new_from_slice(&key)
            .is_ok_and(|m| m.chain_update(data).verify_slice(mac).is_ok())
    }

    /// The derivation of RFC 7292, appendix B.
    fn pkcs12<H: EagerHash>(&self, password: &[u8], purpose: Purpose, size: usize) -> Vec<u8> {
        let block = <H as hmac::digest::common::BlockSizeUser>::block_size();
        let fill = |bytes: &[u8]| -> Vec<u8> {
            bytes.iter().copied().cycle().take(bytes.len().next_multiple_of(block)).collect()
        };
        let mut input = [fill(&self.salt), fill(password)].concat();
        let mut output = Vec::new();
        while output.len() < size {
            let first = H::digest([&vec![purpose as u8; block], &input[..]].concat());
            let hash = (1..self.iterations).fold(first, |hash, _| H::digest(hash));
            output.extend_from_slice(&hash);
            // Each block of the input, as a big-endian number, grows by the hash and one.
            let addend = fill(&hash);
            for number in input.chunks_mut(block) {
                let mut carry = 1;
                for (digit, add) in number.iter_mut().zip(&addend[..block]).rev() {
                    [carry, *digit] =
                        (u16::from(*digit) + u16::from(*add) + u16::from(carry)).to_be_bytes();
                }
            }
        }
        output.truncate(size);
        output
    }
}

/// UTF-16 with a terminator, which some tools leave out of an empty password.
fn pkcs12_passwords(password: &str) -> Vec<Vec<u8>> {
    let encoded = [utf16(password), vec![0, 0]].concat();
    if password.is_empty() { vec![encoded, Vec::new()] } else { vec![encoded] }
}

pub(super) fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

pub(super) fn damaged(_: ASN1Error) -> Error {
    Error::config("it is damaged")
}

fn wrong_password() -> Error {
    Error::config("the password is wrong or missing")
}

fn unsupported(algorithm: &str) -> Error {
    Error::config(format!("its algorithm ({algorithm:.40}) is not supported"))
        .advise("encrypt it again with AES-CBC and PBKDF2, as OpenSSL 3 and keytool do by default")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_of_a_file_share_one_budget_of_iterations() {
        let (key_of_two_iterations, budget) = (include_bytes!("seeds/md5.p8"), &mut Budget(5));
        let mut open = |password| decrypt_pkcs8(key_of_two_iterations, password, budget);
        open("secret").unwrap();
        open("wrong").unwrap_err();
        let error = open("secret").unwrap_err().to_string();
        assert!(error.contains("too many iterations"), "{error}");
    }
}
