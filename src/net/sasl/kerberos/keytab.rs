//! A keytab: the long-term keys of some principals, in MIT's file format.

use std::cmp::Reverse;
use std::path::Path;

use bytes::Buf;

use super::key::Key;
use super::principal::{Principal, counted};
use crate::error::{Error, Result};
use crate::file;

const MAX_FILE_BYTES: u64 = 16 << 20;

pub(super) struct Keytab(Vec<Entry>);

struct Entry {
    principal: Principal,
    version: u32,
    /// The error says which type of key it is that cannot be used.
    key: Result<Key>,
}

impl Keytab {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let problem = |what| Error::config(format!("the keytab {} {what}", path.display()));
        let bytes = file::read(path, MAX_FILE_BYTES)
            .map_err(|cause| problem("cannot be read").caused_by(cause))?;
        Self::parse(&bytes).ok_or_else(|| problem("is damaged, or is no keytab"))
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let (mut rest, mut entries) = (bytes.strip_prefix(&[5, 2])?, Vec::new());
        // A negative size marks the hole that a removed entry left, and zero marks the end.
        while let Some(size) = rest.try_get_i32().ok().filter(|&size| size != 0) {
            let record = rest.split_off(..size.unsigned_abs() as usize)?;
            if size > 0 {
                entries.push(Entry::parse(record)?);
            }
        }
        Some(Self(entries))
    }

    pub(super) fn principals(&self) -> impl Iterator<Item = &Principal> {
        self.0.iter().map(|entry| &entry.principal)
    }

    /// The newest first. There is at least one.
    pub(super) fn keys_of(&self, principal: &Principal) -> Result<Vec<Key>> {
        let mut entries =
            Vec::from_iter(self.0.iter().filter(|entry| entry.principal == *principal));
        entries.sort_by_key(|entry| Reverse(entry.version));
        let keys = Vec::from_iter(entries.iter().flat_map(|entry| entry.key.clone()));
        match entries.first() {
            _ if !keys.is_empty() => Ok(keys),
            Some(entry) => entry.key.clone().map(|key| vec![key]),
            None => {
                let mut others = Vec::from_iter(self.principals().map(ToString::to_string));
                others.dedup();
                others.truncate(5);
                Err(Error::config(format!("the keytab has no key for the principal {principal}"))
                    .advise(format_args!("it has [{}]", others.join(", "))))
            }
        }
    }
}

impl Entry {
    fn parse(mut record: &[u8]) -> Option<Self> {
        let parts = record.try_get_u16().ok()?;
        let principal = Principal::read(&mut record, parts.into(), 2)?;
        let _name_type_and_time = record.split_off(..8)?;
        let (short_version, key_type) = (record.try_get_u8().ok()?, record.try_get_i16().ok()?);
        let key = Key::new(key_type.into(), counted(&mut record, 2)?);
        let version = record.try_get_u32().ok().filter(|&version| version != 0);
        Some(Self { principal, version: version.unwrap_or(short_version.into()), key })
    }
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn any_bytes_parse_or_fail(rest in proptest::collection::vec(0_u8..24, 0..200)) {
        let entries = Keytab::parse(&[&[5, 2, 0, 0, 0], &rest[..]].concat()).map_or(0, |it| it.0.len());
        assert!(entries <= rest.len());
    }
}
