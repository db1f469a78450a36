//! `cargo xtask fuzz`: libFuzzer on everything that the client parses.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::scratch::host_triple;
use crate::workspace::{self, cargo, execute};

const TARGETS: [&str; 12] = [
    "frames",
    "batches",
    "decompression",
    "groups",
    "scram",
    "properties",
    "certificates",
    "key-stores",
    "kerberos",
    "oauth",
    "payloads",
    "schemas",
];

/// These work on stable Rust, so no other toolchain is needed.
const RUSTFLAGS: &str = "--cfg=fuzzing -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

/// A cap on address space, unlike one on resident memory, catches a reservation that is never used.
const UNDER_A_MEMORY_CAP: &str = r#"ulimit -v 1048576 && exec "$@""#;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these targets.
    #[arg(value_parser = PossibleValuesParser::new(TARGETS))]
    targets: Vec<String>,
    /// How long each target runs.
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let home = workspace::target_dir().join("fuzz");
    let fuzzer = build(&home)?;
    let is_chosen =
        |name: &&str| args.targets.is_empty() || args.targets.iter().any(|it| it == name);
    let mut failed = Vec::new();
    for name in TARGETS.into_iter().filter(is_chosen) {
        if !fuzz(&fuzzer, name, args.seconds, &home)? {
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "found a fault in {}: see {}", failed.join(", "), home.display());
    Ok(())
}

fn build(home: &Path) -> Result<PathBuf> {
    // Naming the target keeps the flags away from build scripts.
    let triple = host_triple()?;
    let mut build = cargo(&["build", "--release", "--locked", "--target", &triple]);
    build.current_dir(workspace::root().join("protocol-tests/fuzz"));
    execute(build.env("RUSTFLAGS", RUSTFLAGS).env("CARGO_TARGET_DIR", home))?;
    Ok(home.join(triple).join("release/fuzzer"))
}

/// Goes on from the inputs of earlier runs, and says whether all was well.
fn fuzz(fuzzer: &Path, name: &str, seconds: u32, home: &Path) -> Result<bool> {
    let (corpus, log) = (home.join(name), home.join(format!("{name}.log")));
    fs::create_dir_all(&corpus)?;
    let mut command = Command::new("sh");
    command.args(["-c", UNDER_A_MEMORY_CAP, "sh"]).arg(fuzzer).arg(&corpus).current_dir(home);
    command.args(["-max_len=16384", "-timeout=20", "-print_funcs=0"]);
    command.args([format!("-max_total_time={seconds}"), format!("-artifact_prefix={name}-")]);
    command.env("FUZZ_TARGET", name).env("FUZZ_SEEDS", &corpus).stderr(File::create(&log)?);
    let is_clean = command.status().context("cannot run the fuzzer")?.success();

    let log = fs::read_to_string(log)?;
    let is_progress = |line: &&str| line.starts_with('#') && !line.starts_with("##");
    let ending: Vec<_> = log.lines().rev().take_while(|line| !is_progress(line)).collect();
    println!("{name}: {}", log.lines().rfind(is_progress).unwrap_or_default());
    ending.iter().rev().filter(|_| !is_clean).for_each(|line| println!("  {line}"));
    Ok(is_clean)
}
