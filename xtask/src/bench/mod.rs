//! `cargo xtask bench`: milena beside other clients, on one real broker.

mod catalog;
mod chart;
pub(crate) mod drain;
pub(crate) mod instructions;
pub(crate) mod memory;
mod programs;
mod results;
mod servers;
mod tables;
mod targets;
mod trial;

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValuesParser;

use self::catalog::{WORKLOADS, Workload};
use self::programs::{Program, Runner};
use self::results::Results;
use self::servers::Servers;
use self::trial::Trial;
use crate::workspace;

/// The lines of `docs/performance.md` between which the tables go.
const START: &str = "<!-- `cargo xtask bench --publish` writes from here -->\n";
const END: &str = "<!-- to here -->\n";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these workloads.
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|each| each.name)))]
    workloads: Vec<String>,
    /// Run only these clients, set apart by commas. The others keep their saved results.
    #[arg(long = "client", value_name = "CLIENT", value_delimiter = ',')]
    clients: Vec<Program>,
    /// How many measured runs each client gets. With 0, it only builds and shows saved results.
    #[arg(long, default_value_t = 5)]
    runs: usize,
    /// Use the programs that were built last time.
    #[arg(long)]
    no_build: bool,
    /// Then write all saved results to docs/performance.md and its chart.
    #[arg(long)]
    publish: bool,
    /// Try a client property. The results are shown and not saved.
    #[arg(short = 'X', value_name = "KEY=VALUE", conflicts_with = "publish")]
    properties: Vec<String>,
}

impl Args {
    fn has_workload(&self, name: &str) -> bool {
        self.workloads.is_empty() || self.workloads.iter().any(|each| each == name)
    }

    /// The chosen workloads, each with its chosen programs.
    fn plan(&self) -> Vec<(&'static Workload, Vec<Program>)> {
        let is_chosen = |program: &_| self.clients.is_empty() || self.clients.contains(program);
        let workloads = WORKLOADS.iter().filter(|each| self.has_workload(each.name));
        let plan = workloads.map(|each| (each, Vec::from_iter(each.programs().filter(is_chosen))));
        plan.filter(|(_, programs)| !programs.is_empty()).collect()
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    fs::create_dir_all(home())?;
    let (mut plan, mut failures) = (args.plan(), Vec::new());
    if !args.no_build {
        build(&mut plan, &mut failures)?;
    }
    let mut results = Results::load()?;
    if args.runs > 0 {
        measure(args, &plan, &mut results, &mut failures)?;
    }
    println!("{}", tables::render(&results, |name| args.has_workload(name)));
    println!("{}", targets::render(&results, |name| args.has_workload(name)));
    if args.publish {
        publish(&results)?;
    }
    ensure!(failures.is_empty(), "not everything was measured\n{}", failures.join("\n"));
    Ok(())
}

/// Builds what the plan needs, and takes out of it whatever does not build.
fn build(plan: &mut [(&Workload, Vec<Program>)], failures: &mut Vec<String>) -> Result<()> {
    Program::Floor.build()?;
    for &program in Program::value_variants().iter().filter(|&&each| each != Program::Floor) {
        let is_needed = plan.iter().any(|(workload, programs)| {
            programs.contains(&program) || trial::writer(workload) == Some(program)
        });
        if is_needed && let Err(error) = program.build() {
            failures.push(format!("{}: {error:#}", program.name()));
            plan.iter_mut().for_each(|(_, programs)| programs.retain(|&each| each != program));
        }
    }
    Ok(())
}

fn measure(
    args: &Args,
    plan: &[(&'static Workload, Vec<Program>)],
    results: &mut Results,
    failures: &mut Vec<String>,
) -> Result<()> {
    let (started, servers, runner) = (Instant::now(), Servers::start()?, Runner::default());
    let mut fail = |what: String, error: anyhow::Error| {
        eprintln!("{what} failed: {error:#}");
        failures.push(format!("{what} failed"));
    };
    for (workload, programs) in plan.iter().filter(|(_, programs)| !programs.is_empty()) {
        eprintln!("[{:4} s] {}", started.elapsed().as_secs(), workload.name);
        let outcomes = match Trial::new(&servers, &runner, workload, &args.properties) {
            Ok(trial) => trial.run(programs, args.runs),
            Err(error) => {
                fail(format!("preparing {}", workload.name), error);
                continue;
            }
        };
        for (&program, outcome) in programs.iter().zip(outcomes) {
            let what = format!("{} on {}", program.name(), workload.name);
            let figures = outcome.map_err(|error| fail(what, error)).unwrap_or_default();
            results.insert(workload.name, program, figures);
        }
        if args.properties.is_empty() {
            results.save(workload.name)?;
        }
    }
    eprintln!("[{:4} s] done", started.elapsed().as_secs());
    Ok(())
}

fn publish(results: &Results) -> Result<()> {
    let docs = workspace::root().join("docs");
    let page = fs::read_to_string(docs.join("performance.md"))?;
    let (before, rest) = page.split_once(START).context("the page has no place for the tables")?;
    let (_, after) = rest.split_once(END).context("the page's tables have no end")?;
    let (targets, tables) = (targets::render(results, |_| true), tables::render(results, |_| true));
    fs::write(
        docs.join("performance.md"),
        format!("{before}{START}\n{targets}\n{tables}\n{END}{after}"),
    )?;
    Ok(fs::write(docs.join("performance.svg"), chart::render(results))?)
}

/// Where this checkout keeps its results and the files of its runs.
fn home() -> PathBuf {
    workspace::root().join("target/bench")
}
