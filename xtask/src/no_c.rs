//! `cargo xtask no-c`: proves that what users build compiles no C.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::workspace::{self, cargo, execute};

/// A library that goes to crates.io.
struct Library {
    package: String,
    crate_name: String,
    dir: String,
}

pub(crate) fn run() -> Result<()> {
    // With `--tests` the features are those of `cargo test`, whose build is then reused.
    execute(&mut cargo_without_c(&["build", "--bins", "--tests"]))?;
    execute(cargo_without_c(&["run", "--example", "quickstart"]).env_remove("KAFKA_BROKERS"))?;

    let libraries = published_libraries()?;
    ensure!(!libraries.is_empty(), "found no published library to check");
    for library in libraries {
        let dir = tempfile::tempdir()?;
        write_user_of(&library, dir.path())?;
        eprintln!("building an outside crate that uses {}", library.package);
        execute(
            cargo_without_c(&["build"])
                .current_dir(&dir)
                .env("CARGO_TARGET_DIR", workspace::target_dir()),
        )?;
    }
    Ok(())
}

/// Build scripts that compile C rerun when these variables change, so no cache can hide one.
fn cargo_without_c(args: &[&str]) -> Command {
    let mut cargo = cargo(args);
    cargo.envs(["CC", "CXX", "HOST_CC", "HOST_CXX"].map(|name| (name, "false")));
    cargo
}

fn published_libraries() -> Result<Vec<Library>> {
    let json = kafka_launcher::run(&mut cargo(&["metadata", "--no-deps", "--format-version=1"]))?;
    let metadata: Value = serde_json::from_str(&json)?;
    let packages = metadata["packages"].as_array().context("cargo listed no packages")?;
    let published = packages.iter().filter(|package| package["publish"].is_null());
    Ok(published.filter_map(library_of).collect())
}

fn library_of(package: &Value) -> Option<Library> {
    let target = package["targets"].as_array()?.iter().find(|target| target["kind"][0] == "lib")?;
    Some(Library {
        package: package["name"].as_str()?.to_owned(),
        crate_name: target["name"].as_str()?.to_owned(),
        dir: Path::new(package["manifest_path"].as_str()?).parent()?.to_str()?.to_owned(),
    })
}

/// A crate with this one dependency, so that no feature is borrowed from the workspace.
fn write_user_of(library: &Library, dir: &Path) -> Result<()> {
    let Library { package, crate_name, dir: path } = library;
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
