//! A credential cache, where `kinit` leaves tickets, in MIT's file format. It is never written.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Buf;

use super::key::Key;
use super::messages::Ticket;
use super::principal::{Principal, counted};
use crate::error::{Error, ErrorKind, Result};
use crate::file;

const MAX_FILE_BYTES: u64 = 16 << 20;

pub(super) enum CredentialCache {
    File(PathBuf),
    /// A collection, whose file `primary` names the cache in use.
    Folder(PathBuf),
}

impl CredentialCache {
    pub(super) fn named(name: &str) -> Result<Self> {
        match name.split_once(':') {
            Some(("FILE", path)) => Ok(Self::File(path.into())),
            Some(("DIR", path)) => Ok(path
                .strip_prefix(':')
                .map_or(Self::Folder(path.into()), |file| Self::File(file.into()))),
            Some((kind @ ("KEYRING" | "KCM" | "API" | "MSLSA" | "MEMORY"), _)) => Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "the credential cache is of the type {kind}, and only FILE and DIR are read"
                ),
            )
            .advise("set KRB5CCNAME to FILE:/some/path and run kinit, or use a keytab")),
            _ => Ok(Self::File(name.into())),
        }
    }

    /// The ticket-granting ticket of the cache's principal that lasts longest. It may have expired.
    pub(super) fn ticket(&self) -> Result<Ticket> {
        let path = match self {
            Self::File(path) => path.clone(),
            Self::Folder(folder) => {
                let primary = file::read(&folder.join("primary"), MAX_FILE_BYTES);
                folder.join(primary.as_deref().map_or("tkt".into(), String::from_utf8_lossy).trim())
            }
        };
        let bytes = file::read(&path, MAX_FILE_BYTES);
        let bytes = bytes.map_err(|cause| problem(&path, &format!("cannot be read ({cause})")))?;
        // `kinit` rewrites the file in place, so it may be seen half written.
        let tickets = parse(&bytes).ok_or_else(|| problem(&path, "is damaged").retriable(true))?;
        let latest = tickets.into_iter().max_by_key(|ticket| ticket.as_ref().ok().map(|it| it.end));
        latest.ok_or_else(|| problem(&path, "holds no ticket").retriable(true))?
    }
}

fn problem(path: &Path, what: &str) -> Error {
    Error::new(ErrorKind::Authentication, format!("the credential cache {} {what}", path.display()))
        .advise("run kinit, or name a keytab (sasl.kerberos.kinit.cmd is never run)")
}

/// The ticket-granting tickets for the principal's own realm.
pub(super) fn parse(bytes: &[u8]) -> Option<Vec<Result<Ticket>>> {
    let [5, version @ (3 | 4), rest @ ..] = bytes else { return None };
    let (rest, mut tickets) = (&mut &*rest, Vec::new());
    if *version == 4 {
        let _header = counted(rest, 2)?;
    }
    let owner = principal(rest)?;
    while !rest.is_empty() {
        let (client, server) = (principal(rest)?, principal(rest)?);
        // Version 3 has the key's type twice.
        let key_type = rest.split_off(..if *version == 3 { 4 } else { 2 })?.get_i16();
        let key = Key::new(key_type.into(), counted(rest, 4)?);
        let mut times = rest.split_off(..16)?;
        let [_login, _start, end, renewable_until] =
            [(); 4].map(|()| SystemTime::UNIX_EPOCH + Duration::from_secs(times.get_u32().into()));
        let _flags = rest.split_off(..5)?;
        for _addresses_and_authorization_data in 0..2 {
            for _ in 0..rest.try_get_u32().ok()? {
                let _type_and_data = (rest.split_off(..2)?, counted(rest, 4)?);
            }
        }
        let (der, _second_ticket) = (counted(rest, 4)?.to_vec(), counted(rest, 4)?);
        if client == owner && server == Principal::ticket_granting(&owner.realm, &owner.realm) {
            tickets.push(key.map(|key| Ticket { client, server, der, key, end, renewable_until }));
        }
    }
    Some(tickets)
}

fn principal(bytes: &mut &[u8]) -> Option<Principal> {
    let (_name_type, parts) = (bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?);
    Principal::read(bytes, parts, 4)
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn any_bytes_parse_or_fail(rest in proptest::collection::vec(proptest::sample::select(&[0_u8, 0, 0, 0, 0, 0, 0, 1, 255][..]), 0..300)) {
        assert!(parse(&[&[5, 4], &rest[..]].concat()).is_none_or(|tickets| tickets.is_empty()));
    }
}
