//! The seeded simulation: the real client and the mock cluster, on a virtual clock and network.
//!
//! `cargo xtask simulate` runs it. A seed decides everything, so it replays its failure exactly.

mod course;
mod faults;
mod network;
mod replacement;
mod scenario;
mod share_scenario;
#[cfg(test)]
mod tests;
mod truth;
mod world;

use std::process::ExitCode;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use clap::Parser;
use proof::history::{Event, Recorder};
use proof::share_history::ShareEvent;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use crate::scenario::Scenario;
use crate::world::{Run, simulate};

/// A task that never yields stops the virtual clock, so only the real one can tell.
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs the client against the mock cluster under faults, and checks its guarantees.
#[derive(Parser)]
#[command(bin_name = "cargo xtask simulate")]
struct Args {
    /// How many seeds to run.
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first of them.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run only those whose scenario, as a replay prints it, contains all of these texts.
    #[arg(long)]
    only: Vec<String>,
    /// Stop at the first seed that fails.
    #[arg(long)]
    fail_fast: bool,
    /// Run this seed alone, and print its history and the client's log.
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    replay: Option<u64>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let passed = args.replay.map_or_else(|| explore(&args), replay);
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn explore(args: &Args) -> bool {
    let only = args.only.clone();
    let seeds = (args.from..args.from.saturating_add(args.seeds)).filter(move |&seed| {
        only.iter().all(|text| format!("{:?}", Scenario::of(seed).0).contains(text))
    });
    let (sender, runs) = channel();
    let mut work = seeds.clone();
    thread::spawn(move || work.try_for_each(|seed| sender.send(simulate(seed, |_| ())).ok()));

    let (started, mut totals) = (Instant::now(), Totals::default());
    for seed in seeds {
        let run = match runs.recv_timeout(PATIENCE) {
            Ok(run) => run,
            Err(end) => {
                let how = if end == RecvTimeoutError::Timeout { "spins" } else { "panics" };
                println!("seed {seed}: guarantee 10 (Bounds): the run {how}");
                return false;
            }
        };
        totals.add(&run);
        if let Some(first) = run.violations.first() {
            println!("seed {seed}: {first}");
            if args.fail_fast {
                break;
            }
        }
    }
    println!("{totals}, in {:.0?}", started.elapsed());
    if totals.failed > 0 {
        println!("`cargo xtask simulate --replay SEED` shows a seed's whole history");
    }
    totals.failed == 0
}

/// The lines of the log and of the history start with the virtual time, so `sort` merges them.
fn replay(seed: u64) -> bool {
    let run = simulate(seed, |history| {
        let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        tracing::subscriber::set_default(log.with_timer(VirtualTime(history.clone())).finish())
    });
    for (time, event) in &run.history {
        let is_routine = match event {
            Event::Called { took, limit, .. } => took <= limit,
            Event::Measured { value, limit, .. } => value <= limit,
            _ => false,
        };
        if !is_routine {
            println!("{:08.3} {event:?}", time.as_secs_f64());
        }
    }
    for (partition, log) in &run.logs {
        let entry = |it: &proof::history::Entry| {
            format!("{}:{}{}", it.offset, it.content.id, if it.visible { "" } else { "(aborted)" })
        };
        println!("log of {partition:?}: {}", log.iter().map(entry).collect::<Vec<_>>().join(" "));
    }
    println!("{:?}", run.scenario);
    run.violations.iter().for_each(|violation| println!("{violation}"));
    run.violations.is_empty()
}

struct VirtualTime(Recorder);

impl FormatTime for VirtualTime {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        write!(out, "{:08.3}", self.0.elapsed().as_secs_f64())
    }
}

#[derive(Default)]
struct Totals {
    seeds: u64,
    failed: u64,
    requests: usize,
    sent: u64,
    delivered: u64,
    commits: u64,
}

impl Totals {
    fn add(&mut self, run: &Run) {
        self.seeds += 1;
        self.failed += u64::from(!run.violations.is_empty());
        self.requests += run.requests;
        for (_, event) in &run.history {
            match event {
                Event::Sent { .. } => self.sent += 1,
                Event::Delivered { .. } | Event::Share(ShareEvent::Delivered { .. }) => {
                    self.delivered += 1
                }
                Event::Committed { .. } => self.commits += 1,
                _ => {}
            }
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seeds, failed, requests, sent, delivered, commits } = self;
        write!(f, "{failed} of {seeds} seeds failed: {requests} requests, {sent} records sent, ")?;
        write!(f, "{delivered} delivered, {commits} commits")
    }
}
