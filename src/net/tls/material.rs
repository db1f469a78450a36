//! Certificates and keys, in whichever form they are kept.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};

use super::{pem, pkcs12};
use crate::config::Secret;
use crate::error::{Error, Result};

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub(super) enum Material {
    /// The password is a PKCS#12 store's.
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
    pub(super) revocations: Vec<CertificateRevocationListDer<'static>>,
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
            Self::Text(text) => pem::read(text.expose(), wanted),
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
    let bytes = read_bytes(path).map_err(|cause| {
        let is_called_jks = path.extension().is_some_and(|e| e.eq_ignore_ascii_case("jks"));
        let error = Error::config(format!("cannot read it: {cause}"));
        if is_called_jks { error.advise(convert_jks(path)) } else { error }
    })?;
    let text = String::from_utf8_lossy(&bytes);
    match (&bytes[..], wanted) {
        ([0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..], _) => {
            Err(Error::config(convert_jks(path)))
        }
        _ if pkcs12::is_store(&bytes) => pkcs12::read(&bytes, password.unwrap_or_default(), wanted),
        _ if text.contains("-----BEGIN ") => match wanted {
            // With a PEM key store, Java's files often give the key's password as the store's.
            Wanted::Keys { password: None } => pem::read(&text, Wanted::Keys { password }),
            _ => pem::read(&text, wanted),
        },
        ([0x30, 0x82..=0x84, ..], Wanted::Certificates) => {
            Ok(Contents { certificates: vec![bytes.into()], ..Contents::default() })
        }
        ([0x30, ..], Wanted::Revocations) => {
            Ok(Contents { revocations: vec![bytes.into()], ..Contents::default() })
        }
        _ => Err(Error::config("it is neither PEM nor PKCS#12")),
    }
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == MAX_FILE_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}

fn convert_jks(path: &Path) -> String {
    format!(
        "JKS stores are not supported, so convert it with: keytool -importkeystore \
         -srckeystore {:?} -destkeystore {:?} -deststoretype PKCS12",
        path,
        path.with_extension(if path.extension().is_some_and(|e| e == "p12") {
            "pfx"
        } else {
            "p12"
        })
    )
}

/// A folder of CAs holds other things too, so what is not a PEM certificate is passed over.
fn read_folder(folder: &Path) -> Result<Contents> {
    let files =
        files_in(folder).map_err(|cause| Error::config("cannot read it").caused_by(cause))?;
    let read = |path: &PathBuf| {
        pem::read(&String::from_utf8_lossy(&read_bytes(path).ok()?), Wanted::Certificates).ok()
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
