//! `cargo xtask bench`: milena beside other clients, on one real broker.

mod catalog;
mod chart;
mod contender;
pub(crate) mod drain;
pub(crate) mod instructions;
mod job;
pub(crate) mod memory;
mod page;
mod programs;
mod ratio;
mod results;
mod servers;
mod summary;
mod tables;
mod targets;
mod trial;
mod verdict;

use std::fs;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::catalog::{WORKLOADS, Workload};
use self::contender::Contender;
use self::programs::{Program, Runner};
use self::results::Results;
use self::servers::Servers;
use self::trial::Trial;
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only the workloads whose names start so, such as `steady` or `rtt-*-consume`.
    #[arg(value_parser = parse_pattern)]
    workloads: Vec<String>,
    /// Run only these clients, set apart by commas. The others keep their saved results, and ratios
    /// against those are marked as unpaired.
    #[arg(long = "client", value_name = "CLIENT", value_delimiter = ',')]
    clients: Vec<Program>,
    /// How many rounds, in place of each workload's own number. With 0, it only builds and shows
    /// saved results.
    #[arg(long)]
    runs: Option<usize>,
    /// Use the programs that were built last time.
    #[arg(long)]
    no_build: bool,
    /// Then write all saved results to docs/benchmark-results.md, and the summary and the chart to
    /// docs/performance.md.
    #[arg(long)]
    publish: bool,
    /// Try a client property. The results are shown and not saved.
    #[arg(short = 'X', value_name = "KEY=VALUE", conflicts_with = "publish")]
    properties: Vec<String>,
    /// Divide the records by this, to see that everything runs. The results are shown and not saved.
    #[arg(long, value_name = "FACTOR", conflicts_with = "publish")]
    scale_down: Option<NonZeroU64>,
}

/// The chosen workloads, each with its chosen contenders.
type Plan = Vec<(Workload, Vec<Contender>)>;

impl Args {
    fn has_workload(&self, name: &str) -> bool {
        self.workloads.is_empty() || self.workloads.iter().any(|each| starts_like(name, each))
    }

    fn plan(&self) -> Plan {
        let is_chosen =
            |it: &Contender| self.clients.is_empty() || self.clients.contains(&it.program);
        let plan = WORKLOADS.iter().filter(|each| self.has_workload(each.name)).map(|&each| {
            let each = self.scale_down.map_or(each, |factor| each.scaled_down(factor.get()));
            let contenders = Vec::from_iter(each.contenders().filter(is_chosen));
            (Workload { rounds: self.runs.unwrap_or(each.rounds), ..each }, contenders)
        });
        plan.filter(|(_, contenders)| !contenders.is_empty()).collect()
    }
}

fn parse_pattern(pattern: &str) -> Result<String> {
    let names = Vec::from_iter(WORKLOADS.iter().map(|each| each.name));
    let is_known = names.iter().any(|name| starts_like(name, pattern));
    ensure!(is_known, "the workloads are {}", names.join(", "));
    Ok(pattern.to_owned())
}

/// A `*` in the pattern stands for anything.
fn starts_like(name: &str, pattern: &str) -> bool {
    let mut parts = pattern.split('*');
    let rest = parts.next().and_then(|start| name.strip_prefix(start));
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

pub(crate) fn run(args: &Args) -> Result<()> {
    fs::create_dir_all(home())?;
    let (mut plan, mut failures) = (args.plan(), Vec::new());
    if !args.no_build {
        build(&mut plan, &mut failures)?;
    }
    let mut results = Results::load()?;
    if args.runs != Some(0) {
        measure(args, &plan, &mut results, &mut failures)?;
    }
    println!("{}", tables::render(&results, |name| args.has_workload(name)));
    println!("{}", targets::render(&results, |name| args.has_workload(name)));
    if args.publish {
        page::publish(&results)?;
    }
    ensure!(failures.is_empty(), "not everything was measured\n{}", failures.join("\n"));
    Ok(())
}

/// Builds what the plan needs, and takes out of it whatever does not build.
fn build(plan: &mut Plan, failures: &mut Vec<String>) -> Result<()> {
    Program::Floor.build()?;
    for &program in Program::value_variants().iter().filter(|&&each| each != Program::Floor) {
        let is_needed = plan.iter().any(|(workload, contenders)| {
            contenders.iter().any(|each| each.program == program)
                || trial::writer(workload) == Some(program)
        });
        if is_needed && let Err(error) = program.build() {
            failures.push(format!("{}: {error:#}", program.name()));
            plan.iter_mut().for_each(|(_, all)| all.retain(|each| each.program != program));
        }
    }
    Ok(())
}

fn measure(
    args: &Args,
    plan: &Plan,
    results: &mut Results,
    failures: &mut Vec<String>,
) -> Result<()> {
    let (started, servers, runner) = (Instant::now(), Servers::start()?, Runner::default());
    let mut fail = |what: String, error: anyhow::Error| {
        eprintln!("{what} failed: {error:#}");
        failures.push(format!("{what} failed"));
    };
    for (workload, contenders) in plan.iter().filter(|(_, contenders)| !contenders.is_empty()) {
        eprintln!("[{:4} s] {}", started.elapsed().as_secs(), workload.name);
        let outcomes = match Trial::new(&servers, &runner, *workload, &args.properties) {
            Ok(trial) => trial.run(contenders),
            Err(error) => {
                fail(format!("preparing {}", workload.name), error);
                continue;
            }
        };
        let trial = fastrand::u64(..);
        for (&contender, outcome) in contenders.iter().zip(outcomes) {
            let what = format!("{} on {}", contender.name(), workload.name);
            let figures = outcome.map_err(|error| fail(what, error)).unwrap_or_default();
            results.insert(workload.name, contender, trial, figures);
        }
        if args.properties.is_empty() && args.scale_down.is_none() {
            results.save(workload.name)?;
        }
    }
    eprintln!("[{:4} s] done", started.elapsed().as_secs());
    Ok(())
}

/// Where this checkout keeps its results and the files of its runs.
fn home() -> PathBuf {
    workspace::root().join("target/bench")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_a_prefix_with_gaps() {
        let chooses = |pattern| starts_like("rtt-20ms-consume-1p", pattern);
        assert_eq!(["rtt", "rtt-*-consume", "*20ms*1p"].map(chooses), [true; 3]);
        assert_eq!(["consume", "rtt-2ms", "*consume*20ms"].map(chooses), [false; 3]);
        assert!(parse_pattern("nothing").is_err());
    }
}
