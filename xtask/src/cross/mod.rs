//! `cargo xtask cross`: the `milena` command as static binaries, with no C compiled.

mod debian;
mod minimal;
mod target;
mod toolchain;
mod trial;

use std::fs;
use std::path::Path;

use anyhow::Result;
pub(crate) use minimal::measure as measure_minimal;
use target::Target;
use toolchain::Toolchain;
use trial::Trial;

use crate::workspace::{self, execute};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The targets to build. The default is all three.
    targets: Vec<Target>,
    /// Then run each binary against real Kafka, with TLS, zstd and Kerberos. It needs x86_64 Linux.
    #[arg(long)]
    test: bool,
}

/// `cargo build --release` for musl on this machine's CPU, and the name of that target.
pub(crate) fn static_build() -> Result<(std::process::Command, &'static str)> {
    let target = if cfg!(target_arch = "aarch64") { Target::Aarch64 } else { Target::X86_64 };
    Ok((Toolchain::for_target(target)?.build(), target.triple()))
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let targets = if args.targets.is_empty() { &Target::ALL[..] } else { &args.targets };
    for &target in targets {
        let toolchain = Toolchain::for_target(target)?;
        execute(toolchain.build().args(["--package", "milena-cli"]))?;
        let binary = workspace::target_dir().join(target.triple()).join("release/milena");
        report_size(&binary)?;

        if args.test {
            let trial = Trial::start()?;
            trial.round_trip(target, &binary)?;
            if target == Target::X86_64 {
                minimal::try_on_an_old_cpu(&toolchain, &trial)?;
            }
        }
    }
    Ok(())
}

fn report_size(binary: &Path) -> Result<()> {
    println!("{:.2} MB  {}", fs::metadata(binary)?.len() as f64 / 1e6, binary.display());
    Ok(())
}
