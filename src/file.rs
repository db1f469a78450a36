//! Reading the files that settings name.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The limit keeps a path that leads to a device, or to the wrong file, from using up the memory.
pub(crate) fn read(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        let message = format!("it is over {} MiB, which is too large", max_bytes >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}
