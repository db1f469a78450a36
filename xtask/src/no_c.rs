//! `cargo xtask no-c`: proves that what users build compiles no C.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::workspace::{self, cargo, execute};

pub(crate) fn run() -> Result<()> {
    // With `--tests` the features are those of `cargo test`, whose build is then reused.
    execute(&mut cargo_without_c(&["build", "--bins", "--tests"]))?;
    execute(cargo_without_c(&["run", "--example", "quickstart"]).env_remove("KAFKA_BROKERS"))?;

    let libraries = workspace::published_libraries()?;
    ensure!(!libraries.is_empty(), "found no published library to check");
    for library in libraries {
        let dir = tempfile::tempdir()?;
        write_user_of(&library, dir.path())?;
        eprintln!("building an outside crate that uses {}", library["name"]);
        execute(
            cargo_without_c(&["build"])
                .current_dir(&dir)
                .env("CARGO_TARGET_DIR", workspace::target_dir()),
        )?;
    }
    Ok(())
}

fn cargo_without_c(args: &[&str]) -> Command {
    let mut cargo = cargo(args);
    workspace::without_c(&mut cargo);
    cargo
}

/// A crate with this one dependency, so that no feature is borrowed from the workspace.
fn write_user_of(library: &Value, dir: &Path) -> Result<()> {
    let package = library["name"].as_str().context("a package has no name")?;
    let (crate_name, path) = (package.replace('-', "_"), workspace::dir_of(library)?);
    let manifest = format!(
        "[package]\nname = \"outside\"\nedition = \"2024\"\n\n\
         [dependencies]\n{package} = {{ path = {path:?} }}\n\n\
         [profile.dev]\ndebug = false\n\n[workspace]\n"
    );
    fs::write(dir.join("Cargo.toml"), manifest)?;
    fs::copy(workspace::root().join("Cargo.lock"), dir.join("Cargo.lock"))?;
    fs::create_dir(dir.join("src"))?;
    Ok(fs::write(dir.join("src/main.rs"), format!("use {crate_name} as _;\n\nfn main() {{}}\n"))?)
}
