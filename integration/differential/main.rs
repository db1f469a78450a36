//! Seeded sequences of calls under the mock's faults, run on rdkafka and on the drop-in.
//!
//! `cargo xtask differential` runs it. Each run leaves a trace of results, callbacks, log contents
//! and commits. The drop-in's trace must be one that the real crate gives too.

mod script;
mod stage;

#[path = "drive"]
mod real {
    use ::rdkafka as kafka;

    mod admin;
    mod consuming;
    mod producing;
    pub(crate) mod run;
}

#[path = "drive"]
#[allow(clippy::duplicate_mod, reason = "the same source drives both crates")]
mod dropin {
    use ::milena_rdkafka as kafka;

    mod admin;
    mod consuming;
    mod producing;
    pub(crate) mod run;
}

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use clap::Parser;

use crate::script::Script;
use crate::stage::Trace;

/// librdkafka has races of its own, so it gets this many runs to give the drop-in's trace. The
/// drop-in gets one, so that a rare fault in it is not excused.
const REAL_RUNS: usize = 4;

/// Runs seeded sequences of calls on rdkafka and on the drop-in, and compares what happens.
#[derive(Parser)]
#[command(bin_name = "cargo xtask differential")]
struct Args {
    /// How many seeds to run.
    #[arg(long, default_value_t = 60)]
    seeds: u64,
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds run at once. They mostly wait.
    #[arg(long, default_value_t = 20)]
    at_once: usize,
    /// Print both traces whole, whether or not they differ.
    #[arg(long)]
    verbose: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let next = AtomicU64::new(args.from);
    let (lines, rerun, differing) = (AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0));
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in seeds.take_while(|seed| seed - args.from < args.seeds) {
            let script = Script::of(seed);
            let (dropin, reals) = run_both(&script);
            let is_same = reals.contains(&dropin);
            if args.verbose || !is_same {
                println!("{}", describe(seed, &script, &dropin, &reals, args.verbose));
            }
            lines.fetch_add(dropin.len() as u64, Ordering::Relaxed);
            rerun.fetch_add(u64::from(is_same && reals.len() > 1), Ordering::Relaxed);
            differing.fetch_add(u64::from(!is_same), Ordering::Relaxed);
        }
    };
    thread::scope(|scope| (0..args.at_once).for_each(|_| _ = scope.spawn(work)));

    let (lines, rerun, differing) =
        (lines.into_inner(), rerun.into_inner(), differing.into_inner());
    println!(
        "{} seeds, {lines} observations: {differing} differ, {rerun} matched a later run of rdkafka",
        args.seeds
    );
    if differing == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The drop-in's trace, and the real crate's until one is the same.
fn run_both(script: &Script) -> (Trace, Vec<Trace>) {
    let (dropin, first) = thread::scope(|scope| {
        let real = scope.spawn(|| real::run::run(script));
        (dropin::run::run(script), real.join().expect("the run on rdkafka panicked"))
    });
    let mut reals = vec![first];
    while reals.len() < REAL_RUNS && !reals.contains(&dropin) {
        reals.push(real::run::run(script));
    }
    (dropin, reals)
}

/// Shows where the drop-in parts from the run of rdkafka that it follows the longest.
fn describe(seed: u64, script: &Script, dropin: &Trace, reals: &[Trace], whole: bool) -> String {
    let shared = |real: &&Trace| real.iter().zip(dropin).take_while(|(a, b)| a == b).count();
    let real = reals.iter().max_by_key(shared).expect("there is a first run");
    let at = shared(&real);
    let (from, shown) = if whole { (0, usize::MAX) } else { (at.saturating_sub(4), 1) };
    let mut lines = vec![format!("seed {seed}: {:?}", script.properties)];
    lines.extend(real[from..at].iter().map(|line| format!("  both:    {line}")));
    lines.extend(real[at..].iter().take(shown).map(|line| format!("  rdkafka: {line}")));
    lines.extend(dropin[at..].iter().take(shown).map(|line| format!("  drop-in: {line}")));
    lines.join("\n")
}
