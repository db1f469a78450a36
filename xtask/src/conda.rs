//! conda-forge, which has Rust's compilers and sources where rustup cannot be reached.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::workspace::execute;

/// Puts exactly these packages under `prefix`.
pub(crate) fn install(prefix: &Path, packages: &[String]) -> Result<()> {
    let mut micromamba = Command::new("micromamba");
    micromamba.args([
        "create",
        "--yes",
        "--quiet",
        "--no-deps",
        "--channel=conda-forge",
        "--prefix",
    ]);
    execute(micromamba.arg(prefix).args(packages))
}
