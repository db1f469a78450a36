//! `cargo xtask release`: the long checks, and then the packages, up to their upload.

mod audit;
mod docs;
pub(crate) mod install;
pub(crate) mod minimum;
pub(crate) mod platforms;

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::workspace::{self, cargo, execute};

/// The crates that go to crates.io. Each comes after those that it depends on.
const PUBLISHED: [&str; 6] = [
    "milena-mock",
    "milena",
    "milena-registry",
    "milena-rdkafka-sys",
    "milena-rdkafka",
    "milena-cli",
];

/// `.ci/run` tests the newest.
const OLDER_BROKERS: [&str; 4] = ["4.0.2", "3.9.2", "2.8.2", "2.1.1"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these steps.
    steps: Vec<Step>,
    /// Go on from this step, as after a failure.
    #[arg(long, conflicts_with = "steps")]
    from: Option<Step>,
}

/// In the order in which they run.
#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum Step {
    /// `.ci/run`, which also installs the system's packages.
    Ci,
    /// Licences, advisories and the ban on C.
    Deny,
    /// The API against that of the released commit.
    Semver,
    /// The oldest Rust, Windows and macOS.
    Platforms,
    /// The documentation as docs.rs builds it.
    Docs,
    /// The oldest versions of the dependencies.
    Minimum,
    /// The drop-in, patched in from a git URL.
    Facade,
    /// The quick start and the command, from outside the checkout.
    Install,
    /// The tests on each older release of Kafka.
    Brokers,
    /// 100,000 seeds of the simulation.
    Simulate,
    /// 30 minutes of faults on three real brokers.
    Chaos,
    /// Three minutes of each fuzz target.
    Fuzz,
    /// The three static binaries, each run against real Kafka.
    Cross,
    /// Package each crate, and build it from its package.
    Package,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let is_chosen = |step: &&Step| {
        (args.steps.is_empty() || args.steps.contains(step)) && Some(**step) >= args.from
    };
    for step in Step::value_variants().iter().filter(is_chosen) {
        let value = step.to_possible_value().context("a step has no name")?;
        let (name, start) = (value.get_name(), Instant::now());
        step.run().with_context(|| format!("go on with `cargo xtask release --from {name}`"))?;
        println!("release: {name} passed in {} s", start.elapsed().as_secs());
    }
    Ok(())
}

impl Step {
    fn run(self) -> Result<()> {
        let xtask = |args: &[&str]| execute(cargo(&["xtask"]).args(args));
        match self {
            Self::Ci => execute(&mut Command::new(workspace::root().join(".ci/run"))),
            Self::Deny => audit::deny(),
            Self::Semver => audit::semver(),
            Self::Platforms => platforms::run(),
            Self::Docs => docs::run(),
            Self::Minimum => minimum::run(),
            Self::Facade => xtask(&["facade"]),
            Self::Install => install::run(),
            Self::Brokers => (OLDER_BROKERS.into_iter())
                .try_for_each(|version| xtask(&["test", "--kafka-only", "--version", version])),
            Self::Simulate => xtask(&["simulate", "--seeds", "100000"]),
            Self::Chaos => xtask(&["chaos", "--minutes", "30"]),
            Self::Fuzz => xtask(&["fuzz", "--seconds", "180"]),
            Self::Cross => xtask(&["cross", "--test"]),
            Self::Package => package(),
        }
    }
}

/// Cargo refuses a checkout with uncommitted changes, as it would for the upload.
fn package() -> Result<()> {
    let packages = PUBLISHED.map(|name| format!("--package={name}"));
    execute(workspace::without_c(cargo(&["package", "--locked"]).args(&packages)))?;
    println!("The packages are in {}.", workspace::target_dir().join("package").display());
    if env!("CARGO_PKG_REPOSITORY").is_empty() {
        println!("Before the upload, set `repository` in Cargo.toml.");
    }
    println!("To upload them: cargo publish --locked {}", packages.join(" "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_crate_that_may_be_published_is_listed_after_its_dependencies() {
        let place = |name: &serde_json::Value| PUBLISHED.iter().position(|it| name == it);
        let mut packages = workspace::members().unwrap();
        packages.retain(|package| package["publish"].is_null());
        assert_eq!(packages.len(), PUBLISHED.len());
        for package in packages {
            let own = place(&package["name"]).expect("it is listed");
            // Cargo leaves a development dependency out of the package if it has no version.
            for dependency in package["dependencies"].as_array().unwrap() {
                let is_earlier = place(&dependency["name"]).is_none_or(|it| it < own);
                assert!(is_earlier || dependency["req"] == "*", "{dependency}");
            }
        }
    }
}
