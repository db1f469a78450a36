//! `cargo xtask lint-python`.

use std::process::Command;

use anyhow::Result;

use crate::workspace::{self, execute};

/// The tools run in the tests' own environment, where the type checker finds the packages.
pub(crate) fn lint() -> Result<()> {
    let dir = workspace::root().join("integration/python");
    let python = kafka_launcher::python_with(&dir.join("requirements.txt"))?;
    for tool in [
        "ruff check --no-cache --line-length=100",
        "ruff format --no-cache --line-length=100 --check",
        "mypy --strict --implicit-reexport --cache-dir=/dev/null",
    ] {
        execute(Command::new(&python).arg("-m").args(tool.split(' ')).arg(&dir))?;
    }
    Ok(())
}
