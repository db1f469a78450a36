//! Shows that the simulation can fail: each bug is planted in a copy of the checkout, and must be caught.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::SIMULATION;
use super::bugs::{BUGS, Bug};
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many seeds a bug may survive.
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// Plant only the bugs whose names contain one of these.
    filters: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let is_chosen = |bug: &&Bug| {
        args.filters.is_empty() || args.filters.iter().any(|filter| bug.name.contains(filter))
    };
    let bugs: Vec<_> = BUGS.iter().filter(is_chosen).collect();
    ensure!(!bugs.is_empty(), "no bug has such a name");
    let copy = workspace::target_dir().join("planted");
    // A file that has since been moved would stay there, and could clash with its successor.
    if copy.exists() {
        fs::remove_dir_all(&copy)?;
    }

    let (mut missed, mut catches) = (Vec::new(), Vec::new());
    for bug in &bugs {
        mirror(&copy, Some(bug))?;
        match hunt(&copy, 0, args.seeds)? {
            Some((seed, verdict)) => {
                println!("{}\n    seed {seed}: {verdict}", bug.name);
                catches.push(seed);
            }
            None => missed.push(bug.name),
        }
    }
    mirror(&copy, None)?;
    for seed in catches {
        ensure!(hunt(&copy, seed, 1)?.is_none(), "seed {seed} fails without any planted bug");
    }
    ensure!(missed.is_empty(), "not caught in {} seeds: {}", args.seeds, missed.join("; "));
    println!("all {} bugs were caught, by seeds that pass without them", bugs.len());
    Ok(())
}

/// Makes `copy` like the checkout, but for the bug. Files that are right stay, or cargo would
/// build them again.
fn mirror(copy: &Path, bug: Option<&Bug>) -> Result<()> {
    let root = workspace::root();
    let mut git = Command::new("git");
    git.current_dir(&root).args(["ls-files", "--cached", "--others", "--exclude-standard"]);
    for name in kafka_launcher::run(&mut git)?.lines().filter(|name| root.join(name).is_file()) {
        let content = match bug.filter(|bug| bug.file == name) {
            Some(bug) => bug.planted()?.into_bytes(),
            None => fs::read(root.join(name))?,
        };
        let path = copy.join(name);
        if !fs::read(&path).is_ok_and(|old| old == content) {
            fs::create_dir_all(path.parent().context("a file needs a folder")?)?;
            fs::write(&path, content)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}

/// The first seed that fails, and why.
fn hunt(copy: &Path, from: u64, seeds: u64) -> Result<Option<(u64, String)>> {
    // Unoptimised, since building takes longer than most hunts. The copy shares the checkout's built
    // dependencies, and a setting of its own keeps what is built from its source apart.
    let mut run = workspace::cargo(&SIMULATION);
    run.current_dir(copy).env("CARGO_TARGET_DIR", workspace::target_dir());
    run.env("CARGO_INCREMENTAL", "1").arg("--config=profile.dev.package.milena.codegen-units=255");
    run.args(["--", "--fail-fast", &format!("--from={from}"), &format!("--seeds={seeds}")]);
    let output = run.output().context("cannot run cargo")?;
    let failure = String::from_utf8_lossy(&output.stdout).lines().find_map(|line| {
        let (seed, verdict) = line.strip_prefix("seed ")?.split_once(": ")?;
        Some((seed.parse().ok()?, verdict.to_owned()))
    });
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() || failure.is_some(), "the simulation did not run:\n{log}");
    Ok(failure)
}

impl Bug {
    /// Its file, with the bug in it.
    fn planted(&self) -> Result<String> {
        let source = fs::read_to_string(workspace::root().join(self.file))?;
        let count = source.matches(self.right).count();
        ensure!(count == 1, "{}: `{}` is {count} times in {}", self.name, self.right, self.file);
        Ok(source.replace(self.right, self.wrong))
    }
}

#[test]
fn every_bug_still_fits_the_source() {
    BUGS.iter().for_each(|bug| drop(bug.planted().unwrap()));
}
