//! Reads a small text file, however an editor has saved it.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

const SAVE_AS_UTF_8: &str = "it is not UTF-8 text; save it as UTF-8";

/// The path that stands for standard input.
pub(crate) const STDIN: &str = "-";

pub(crate) fn name(path: &Path) -> String {
    if path == Path::new(STDIN) { "standard input".to_owned() } else { path.display().to_string() }
}

/// The text of a file of at most `limit` bytes. A thread reads it, since a pipe can block for ever.
pub(crate) async fn read(path: &Path, limit: usize) -> Result<String> {
    let owned = path.to_owned();
    let text = tokio::task::spawn_blocking(move || read_blocking(&owned, limit)).await?;
    text.with_context(|| format!("cannot read {}", name(path)))
}

pub(crate) fn read_blocking(path: &Path, limit: usize) -> Result<String> {
    let source: Box<dyn Read> =
        if path == Path::new(STDIN) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut text = String::new();
    match decoder.take(limit as u64 + 1).read_to_string(&mut text) {
        Err(error) if error.kind() == ErrorKind::InvalidData => bail!(SAVE_AS_UTF_8),
        outcome => outcome?,
    };
    ensure!(text.len() <= limit, "it is longer than {limit} bytes");
    ensure!(!text.contains('\0'), SAVE_AS_UTF_8);
    Ok(text)
}
