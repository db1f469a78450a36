//! Where the config file is, and how it is read and replaced.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;

use crate::text_file;

/// Keeps a path that leads to a device, or to the wrong file, from using up the memory.
const MAX_BYTES: usize = 4 << 20;

pub(super) fn path() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("MILENA_CONFIG").filter(|path| !path.is_empty()) {
        return Ok(std::path::absolute(path)?);
    }
    let folders = etcetera::choose_base_strategy()
        .context("there is no home folder; set MILENA_CONFIG to the config file's path")?;
    Ok(folders.config_dir().join("milena").join("config.toml"))
}

/// A file that does not exist is empty.
pub(super) fn read(path: &Path) -> Result<String> {
    let is_missing = |error: &io::Error| error.kind() == ErrorKind::NotFound;
    match text_file::read_blocking(path, MAX_BYTES) {
        Err(error) if error.downcast_ref().is_some_and(is_missing) => Ok(String::new()),
        text => text.with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Puts the text that `compose` gives in the file's place, whole or not at all. Only the user can
/// read it, since it may hold passwords.
pub(super) fn replace(path: &Path, compose: impl FnOnce() -> Result<String>) -> Result<()> {
    let failure = || format!("cannot write {}", path.display());
    // People link their config files to a repository, and the link must stay.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    ensure!(target.is_file() || !target.exists(), "{}: it is no regular file", failure());
    let folder = target.parent().with_context(failure)?;
    fs::create_dir_all(folder).with_context(failure)?;
    // Two commands at once would each write the file without the other's change. Not every system
    // can lock a folder.
    let _lock = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));

    let text = compose()?;
    let draft = target.with_extension(format!("{}.new", std::process::id()));
    let written = write_private(&draft, &text).and_then(|()| fs::rename(&draft, &target));
    written.inspect_err(|_| _ = fs::remove_file(&draft)).with_context(failure)
}

fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
