//! A Python environment with Confluent's serializers, kept outside the checkout.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache_dir;
use crate::process::run;

/// The interpreter of an environment that has these requirements. It is made again if they change.
pub fn python_with(requirements: &Path) -> Result<PathBuf> {
    let (cache, wanted) = (cache_dir()?, fs::read_to_string(requirements)?);
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join("python.lock"))?;
    lock.lock()?;
    let dir = cache.join("python");
    let (python, installed) = (dir.join("bin/python"), dir.join("requirements.txt"));
    if !fs::read_to_string(&installed).is_ok_and(|it| it == wanted) {
        eprintln!("installing Python packages into {}", dir.display());
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&dir))
            .context("the tests need Python 3.11 or later, with venv (Debian: python3-venv)")?;
        run(Command::new(&python)
            .args(["-m", "pip", "install", "--no-compile", "-qr"])
            .arg(requirements))?;
        fs::write(installed, wanted)?;
    }
    Ok(python)
}
