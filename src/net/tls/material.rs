//! Certificates and keys, in whichever form they are kept.

use std::fmt;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};

use super::pbe::{self, Budget};
use super::{jks, pem, pkcs7, pkcs12};
use crate::config::{Secret, decode_text};
use crate::error::{Error, Result};
use crate::file;

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub(super) enum Material {
    /// The password is a store's.
    File {
        path: PathBuf,
        password: Option<Secret>,
    },
    Text(Secret),
}

#[derive(Default)]
pub(super) struct Contents {
    /// A key's own certificate comes first.
    pub(super) certificates: Vec<CertificateDer<'static>>,
    /// Those in a key store that are no part of its key's chain.
    pub(super) other_certificates: Vec<CertificateDer<'static>>,
    pub(super) keys: Vec<PrivateKeyDer<'static>>,
    /// In place of `keys`, where a store says which certificates go with each.
    pub(super) entries: Vec<KeyEntry>,
    pub(super) revocations: Vec<CertificateRevocationListDer<'static>>,
}

pub(super) struct KeyEntry {
    pub(super) key: PrivateKeyDer<'static>,
    pub(super) chain: Vec<CertificateDer<'static>>,
}

#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    Certificates,
    Revocations,
    /// With certificates, if there are any.
    Keys {
        password: Option<&'a str>,
    },
}

impl Material {
    pub(super) fn file(path: impl Into<PathBuf>) -> Self {
        Self::File { path: path.into(), password: None }
    }

    pub(super) fn path(&self) -> Option<&Path> {
        match self {
            Self::File { path, .. } => Some(path),
            Self::Text(_) => None,
        }
    }

    pub(super) fn open(&self, wanted: Wanted<'_>) -> Result<Contents> {
        let contents = match self {
            Self::Text(text) => pem::read(text.expose(), wanted, &mut Budget::for_file()),
            Self::File { path, .. } if path.is_dir() => read_folder(path),
            Self::File { path, password } => {
                read_file(path, password.as_ref().map(Secret::expose), wanted)
            }
        };
        contents.map_err(|error| error.context(self))
    }
}

impl fmt::Display for Material {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path() {
            Some(path) if path.to_string_lossy().contains("-----BEGIN") => {
                f.write_str("PEM text that is given as a file's name")
            }
            // So long a name is more likely a store in base64.
            Some(path) if path.as_os_str().len() > 1000 => {
                f.write_str("a long text that is given as a file's name")
            }
            Some(path) => path.display().fmt(f),
            None => f.write_str("the PEM text"),
        }
    }
}

/// As it is displayed, since a key may have been given in place of a path.
impl fmt::Debug for Material {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn read_file(path: &Path, password: Option<&str>, wanted: Wanted<'_>) -> Result<Contents> {
    let bytes = file::read(path, MAX_FILE_BYTES)
        .map_err(|cause| Error::config(format!("cannot read it: {cause}")))?;
    read_bytes(bytes, password, wanted, &mut Budget::for_file())
}

pub(super) fn read_bytes(
    bytes: Vec<u8>,
    password: Option<&str>,
    wanted: Wanted<'_>,
    budget: &mut Budget,
) -> Result<Contents> {
    if jks::is_store(&bytes) {
        return jks::read(&bytes, password, wanted, budget);
    }
    if pkcs12::is_store(&bytes) {
        return pkcs12::read(&bytes, password.unwrap_or_default(), wanted, budget);
    }
    // With a PEM key store, Java's files often give the key's password as the store's.
    let wanted = match wanted {
        Wanted::Keys { password: own } => Wanted::Keys { password: own.or(password) },
        other => other,
    };
    let text = decode_text(&bytes);
    if text.contains("-----BEGIN ") {
        pem::read(&text, wanted, budget)
    } else {
        read_der(bytes, wanted, budget)
    }
}

fn read_der(bytes: Vec<u8>, wanted: Wanted<'_>, budget: &mut Budget) -> Result<Contents> {
    let unknown = || Error::config("it is neither PEM nor PKCS#12, JKS or DER");
    let mut contents = Contents::default();
    match (&bytes[..], wanted) {
        ([0x30, 0x80..=0x84, ..], Wanted::Certificates) => {
            contents.certificates = pkcs7::certificates(&bytes).unwrap_or(vec![bytes.into()]);
        }
        ([0x30, ..], Wanted::Revocations) => contents.revocations.push(bytes.into()),
        ([0x30, ..], Wanted::Keys { password }) => {
            let key = match (PrivateKeyDer::try_from(&bytes[..]), password) {
                (Err(_), Some(password)) => pbe::decrypt_pkcs8(&bytes, password, budget)?,
                _ => bytes,
            };
            contents.keys.push(key.try_into().map_err(|_| unknown())?);
        }
        _ => return Err(unknown()),
    }
    Ok(contents)
}

/// A folder of CAs holds other things too, so what is not a PEM certificate is passed over.
fn read_folder(folder: &Path) -> Result<Contents> {
    let files =
        files_in(folder).map_err(|cause| Error::config("cannot read it").caused_by(cause))?;
    let read = |path: &PathBuf| {
        let text = decode_text(&file::read(path, MAX_FILE_BYTES).ok()?);
        pem::read(&text, Wanted::Certificates, &mut Budget::for_file()).ok()
    };
    let certificates = files.iter().filter_map(read).flat_map(|pem| pem.certificates).collect();
    Ok(Contents { certificates, ..Contents::default() })
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let mut files: Vec<PathBuf> = paths.filter(|path| path.is_file()).collect();
    files.sort();
    Ok(files)
}

/// What changes when a file is rewritten, or a link to it is swapped as Kubernetes does.
pub(super) type FileVersion = Option<(PathBuf, u64, Option<SystemTime>)>;

pub(super) fn file_versions<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<FileVersion> {
    let file_version = |path: PathBuf| {
        let metadata = fs::metadata(&path).ok()?;
        Some((fs::canonicalize(&path).unwrap_or(path), metadata.len(), metadata.modified().ok()))
    };
    paths
        .flat_map(|path| files_in(path).unwrap_or_else(|_| vec![path.into()]))
        .map(file_version)
        .collect()
}
