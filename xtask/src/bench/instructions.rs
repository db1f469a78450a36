//! `cargo xtask instructions`: what milena's hot paths execute, as callgrind counts it.
//!
//! Unlike a time, the count hardly moves with whatever else the machine is doing.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bench_harness::{Corpus, Report};
use kafka_launcher::run as output;

use super::programs::{self, Program, Resident};
use super::servers::Topic;
use crate::workspace;

/// Two sizes, so that the difference leaves out starting up.
const RECORDS: [u64; 2] = [50_000, 250_000];
/// How far a count may rise. Batches are cut by the clock, which moves it a little.
const TOLERANCE: f64 = 1.1;
const BASELINE: &str = "benches/instructions.json";

/// A codec, and the scenarios to run with it. The first fills the topic that the others read.
const CASES: &[(&str, &[&str])] = &[
    ("none", &["produce", "consume", "stream"]),
    ("lz4", &["produce", "consume"]),
    ("zstd", &["produce", "consume"]),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Make these counts the baseline.
    #[arg(long)]
    save: bool,
    /// Use the programs that `bench` or this built last time.
    #[arg(long)]
    no_build: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if !args.no_build {
        [Program::Floor, Program::Milena].into_iter().try_for_each(Program::build)?;
    }
    fs::create_dir_all(super::home())?;
    let counts = count()?;
    let path = workspace::root().join(BASELINE);
    if args.save {
        fs::write(&path, serde_json::to_string_pretty(&counts)? + "\n")?;
    }
    let baseline: BTreeMap<String, u64> = serde_json::from_slice(&fs::read(path)?)?;

    println!("| path | instructions per record | baseline |\n|---|--:|--:|");
    let mut risen = Vec::new();
    for (name, count) in &counts {
        let before = baseline.get(name).with_context(|| format!("{BASELINE} has no {name}"))?;
        println!("| {name} | {count} | {before} |");
        risen.extend((*count as f64 > *before as f64 * TOLERANCE).then_some(name.as_str()));
    }
    ensure!(risen.is_empty(), "{} rose: see the profiles in target/bench", risen.join(", "));
    Ok(())
}

fn count() -> Result<BTreeMap<String, u64>> {
    let corpus = super::home().join("corpus-100");
    Corpus::generate(100).save(&corpus)?;
    let mut mock = Resident::start(&mut Command::new(programs::mock()))?;
    let (broker, mut totals) = (mock.read_line()?, BTreeMap::<_, Vec<u64>>::new());
    for (codec, scenarios) in CASES {
        for records in RECORDS {
            let topic = Topic::create(broker.clone(), 8)?;
            for scenario in *scenarios {
                let name = format!("{scenario}-{codec}");
                let profile = super::home().join(format!("callgrind.{name}"));
                let mut valgrind = Command::new("valgrind");
                valgrind.args(["--tool=callgrind", "--quiet"]);
                valgrind.arg(format!("--callgrind-out-file={}", profile.display()));
                valgrind.arg(Program::Milena.path()).args(["job", scenario, "--one-thread=true"]);
                valgrind.args(["--brokers", &broker, "--topic", &topic.name]);
                // A long linger fills the batches, however slowly valgrind runs.
                valgrind.args(["--compression", codec, "--linger-ms=5000"]);
                valgrind.args(["--records", &records.to_string(), "--corpus"]).arg(&corpus);
                let done = Report::parse(&output(&mut valgrind)?)?.tally.records;
                ensure!(done == records, "{name} handled {done} records of {records}");

                let profile = fs::read_to_string(profile)?;
                let total = profile.lines().find_map(|line| line.strip_prefix("summary: "));
                let total = total.context("callgrind wrote no summary")?.parse()?;
                totals.entry(name).or_default().push(total);
            }
        }
    }
    let per_record =
        |totals: Vec<u64>| totals[1].saturating_sub(totals[0]) / (RECORDS[1] - RECORDS[0]);
    Ok(totals.into_iter().map(|(name, totals)| (name, per_record(totals))).collect())
}
