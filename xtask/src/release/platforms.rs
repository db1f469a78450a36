//! `cargo xtask platforms`: checks every published crate with the oldest Rust, and the library and the
//! registry for Windows and macOS.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use kafka_launcher::{cache_dir, run as output_of};

use crate::conda;
use crate::workspace::{self, cargo, execute};

const LINUX: &str = "x86_64-unknown-linux-gnu";
const OTHER_SYSTEMS: [&str; 2] = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin"];
/// A release for which conda-forge has the standard libraries of both.
const RECENT: &str = "1.96.0";
const PURE_RUST: &str = "--features=aws-credentials,json,kerberos,metrics,oidc,opentelemetry,rustcrypto,test-util,tower";
const REGISTRY: &str = "--package=milena-registry --features=avro,json-schema,protobuf";
const OTHER_CRATES: &str = "--package=milena-cli --package=milena-rdkafka";

pub(crate) fn run() -> Result<()> {
    let oldest = format!("{}.0", env!("CARGO_PKG_RUST_VERSION"));
    check(&oldest, &[LINUX], &["--no-default-features", PURE_RUST, REGISTRY, OTHER_CRATES])?;
    check(RECENT, &OTHER_SYSTEMS, &["--features=aws-credentials,kerberos,oidc", REGISTRY])
}

fn check(version: &str, targets: &[&str], feature_sets: &[&str]) -> Result<()> {
    let rustc = install(version, targets)?;
    for target in targets {
        for features in feature_sets {
            let mut check = cargo(&["check", "--locked", "--package=milena", "--target", target]);
            check.args(features.split(' '));
            check.arg("--target-dir").arg(workspace::target_dir().join("platforms").join(version));
            execute(check.env("RUSTC", &rustc).env("CC", "false"))?;
        }
    }
    Ok(())
}

/// The path of that release's `rustc`, from rustup or else from conda-forge.
fn install(version: &str, targets: &[&str]) -> Result<PathBuf> {
    let prefix = cache_dir()?.join("rust").join(version);
    let finished = prefix.join(".finished");
    if !finished.exists() {
        let rustup = |args: &[&str]| output_of(Command::new("rustup").args(args));
        let targets_argument = format!("--target={}", targets.join(","));
        let minimal = ["--profile=minimal", "--no-self-update", &targets_argument];
        if rustup(&[&["toolchain", "install", version], &minimal[..]].concat()).is_ok() {
            return Ok(rustup(&["which", "--toolchain", version, "rustc"])?.trim().into());
        }
        let libraries = targets.iter().chain([&LINUX]).map(|t| format!("rust-std-{t}={version}"));
        conda::install(&prefix, &libraries.chain([format!("rust={version}")]).collect::<Vec<_>>())?;
        fs::write(finished, "")?;
    }
    Ok(prefix.join("bin/rustc"))
}
