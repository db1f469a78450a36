//! The checkout that the tasks work on, and running cargo in it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The top of the checkout.
pub(crate) fn root() -> PathBuf {
    // `cargo run` sets this afresh, so it stays right when a built checkout is moved or copied.
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let mut root = PathBuf::from(xtask);
    root.pop();
    root
}

/// Where cargo puts what it builds.
pub(crate) fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Where this checkout's clusters keep their files, even if it shares a target folder.
pub(crate) fn kafka_home() -> PathBuf {
    root().join("target/kafka")
}

/// A cargo command at the top of the checkout.
pub(crate) fn cargo(args: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(root()).args(args);
    // Build scripts that watch these would rerun whenever xtask and plain cargo take turns.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// What `cargo metadata` says of the workspace's own packages.
pub(crate) fn members() -> Result<Vec<Value>> {
    let json = kafka_launcher::run(&mut cargo(&["metadata", "--no-deps", "--format-version=1"]))?;
    Ok(serde_json::from_value(serde_json::from_str::<Value>(&json)?["packages"].take())?)
}

/// Those of them that go to crates.io as libraries.
pub(crate) fn published_libraries() -> Result<Vec<Value>> {
    let mut packages = members()?;
    packages.retain(|package| {
        let mut targets = package["targets"].as_array().into_iter().flatten();
        package["publish"].is_null() && targets.any(|target| target["kind"][0] == "lib")
    });
    Ok(packages)
}

/// The folder of a package that `cargo metadata` has described.
pub(crate) fn dir_of(package: &Value) -> Result<&Path> {
    let manifest = package["manifest_path"].as_str().context("a package has no manifest")?;
    Path::new(manifest).parent().context("a package has no folder")
}

/// Build scripts that compile C rerun when these variables change, so no cache can hide one.
pub(crate) fn without_c(cargo: &mut Command) -> &mut Command {
    cargo.envs(["CC", "CXX", "HOST_CC", "HOST_CXX"].map(|name| (name, "false")))
}

/// Runs a command with its output shown, and fails if it does.
pub(crate) fn execute(command: &mut Command) -> Result<()> {
    let program = PathBuf::from(command.get_program());
    let words = program.file_name().into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    eprintln!("$ {line}");
    let status = command.status().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}
