//! The checks that cargo-deny and cargo-semver-checks make.

use std::process::Command;

use anyhow::Result;
use kafka_launcher::cache_dir;

use crate::workspace::{self, cargo, execute};

/// Programs that were written against this commit must keep working.
const RELEASED: &str = "7260612";

/// The released libraries, each with the features that added to its API. `cargo xtask api` holds the
/// drop-in to rdkafka instead: cargo-semver-checks cannot see what one crate re-exports from another.
const RELEASED_APIS: [(&str, &str); 2] =
    [("milena", "aws-msk-iam,metrics,oidc,tls"), ("milena-mock", "")];

/// `deny.toml` has the rules.
pub(super) fn deny() -> Result<()> {
    let deny = |args: &[&str]| {
        let mut deny = tool("cargo-deny", "0.22.3")?;
        execute(deny.args(["--locked", "--workspace", "--exclude-unpublished"]).args(args))
    };
    // Some features exist to choose C, so the ban is for the default ones.
    deny(&["check", "bans"])?;
    deny(&["--all-features", "check", "licenses", "sources"])?;
    if deny(&["fetch", "db"]).is_err() {
        println!("warning: advisories were NOT checked, since their database cannot be fetched");
        return Ok(());
    }
    deny(&["--all-features", "check", "advisories"])
}

pub(super) fn semver() -> Result<()> {
    for (package, features) in RELEASED_APIS {
        let mut check = tool("cargo-semver-checks", "0.51.0")?;
        check.args(["semver-checks", "--package", package, "--baseline-rev", RELEASED]);
        // Left alone, it would let the step from 0.1 to 0.2 break anything.
        check.args(["--release-type=minor", "--only-explicit-features"]);
        execute(check.args(features.split_terminator(',').map(|it| format!("--features={it}"))))?;
    }
    Ok(())
}

/// A program from crates.io, which is built into the cache on first use.
fn tool(name: &str, version: &str) -> Result<Command> {
    let root = cache_dir()?.join(format!("tools/{name}-{version}"));
    let program = root.join("bin").join(name);
    if !program.exists() {
        // Optimising it would take longer than all its runs.
        let mut install = cargo(&["install", "--locked", "--debug", &format!("{name}@{version}")]);
        execute(install.arg("--root").arg(&root).env("CARGO_PROFILE_DEV_DEBUG", "0"))?;
    }
    let mut command = Command::new(program);
    command.current_dir(workspace::root());
    Ok(command)
}
