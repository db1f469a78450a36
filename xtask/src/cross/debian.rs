//! Debian's packages, unpacked into the cache. Nothing is installed, and root is not needed.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use kafka_launcher::{cache_dir, run};

use super::Target;

/// The folder that holds the package's files, as they would lie under `/`.
pub(super) fn unpack(package: &str, architecture: &str) -> Result<PathBuf> {
    let home = cache_dir()?.join("cross/debian").join(architecture);
    let unpacked = home.join(package);
    if unpacked.exists() {
        return Ok(unpacked);
    }

    // With lists of its own, apt needs no `dpkg --add-architecture`.
    fs::create_dir_all(home.join("lists/partial"))?;
    fs::write(home.join("status"), "")?;
    let options = [
        format!("Dir::State::Lists={}/lists", home.display()),
        format!("Dir::State::status={}/status", home.display()),
        format!("Dir::Cache={}", home.display()),
        format!("APT::Architecture={architecture}"),
        format!("APT::Architectures={architecture}"),
        format!("APT::Sandbox::User={}", run(Command::new("id").arg("-un"))?.trim()),
    ];
    let scratch = tempfile::tempdir_in(&home)?;
    for action in [&["update"][..], &["download", package]] {
        let mut apt = Command::new("apt-get");
        apt.args(options.iter().flat_map(|option| ["-o", option])).args(action);
        run(apt.current_dir(&scratch))?;
    }
    let archive = fs::read_dir(&scratch)?.next().context("apt downloaded nothing")??.path();
    let files = scratch.path().join("files");
    run(Command::new("dpkg-deb").arg("--extract").args([&archive, &files]))?;
    fs::rename(files, &unpacked)?;
    Ok(unpacked)
}

/// The emulator of the target's CPU: the system's if it has one, or else Debian's.
pub(super) fn qemu(target: Target) -> Result<Command> {
    let names = ["-static", ""].map(|suffix| format!("qemu-{}{suffix}", target.cpu()));
    match names.iter().find(|name| run(Command::new(name).arg("--version")).is_ok()) {
        Some(name) => Ok(Command::new(name)),
        None => {
            Ok(Command::new(unpack("qemu-user-static", "amd64")?.join("usr/bin").join(&names[0])))
        }
    }
}
