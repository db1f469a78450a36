//! Applications on three real brokers that are killed, frozen, restarted and cut off.
//!
//! `cargo xtask chaos` runs it. The history goes to the same checker as the simulation's.

mod dropin;
mod faults;
mod load;
mod stage;
mod truth;
mod usage;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use proof::check::{Terms, check};
use proof::history::{Event, Recorder};
use tokio::time::Instant;

use crate::load::Size;
use crate::stage::{RECOVERY, Stage, TIMING};

/// Runs applications on three real brokers under faults, and checks the client's guarantees.
#[derive(Parser)]
#[command(bin_name = "cargo xtask chaos")]
struct Args {
    /// How long the faults go on. Each kind strikes once, even if that takes longer.
    #[arg(long, default_value_t = 2)]
    minutes: u32,
    /// Raise the load to 100,000 records a second over 500 partitions, in an optimised build.
    #[arg(long)]
    full_load: bool,
}

fn main() -> std::io::Result<ExitCode> {
    let args = Args::parse();
    let time = Duration::from_secs(u64::from(args.minutes) * 60);
    let load = if args.full_load { Size::FULL } else { Size::LIGHT };
    let history = Recorder::start();
    history.witness_all_panics();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let passed = runtime.block_on(run(history, time, load));
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn run(history: Recorder, time: Duration, load: Size) -> bool {
    let mut stage = Stage::set(history.clone(), load).await;
    let usage = usage::Watch::start(history.clone(), time, load);
    stage.make_trouble(Instant::now() + time).await;
    usage.finish().await;
    let of_the_load = stage.load.finish(&stage.cluster, &stage.client).await;
    let logs = stage.catch_up().await;

    let history = history.take();
    for (at, event) in history.iter() {
        if let Event::Failed(why) = event {
            println!("at {at:.0?}, {why}");
        }
    }
    let session = TIMING.session + TIMING.slack;
    let terms = Terms { session, recovery: RECOVERY, sees_every_commit: false };
    let of_the_history = check(&history, &logs, terms);
    let violations: Vec<_> =
        of_the_history.iter().map(ToString::to_string).chain(of_the_load).collect();
    violations.iter().take(20).for_each(|violation| println!("{violation}"));
    if !violations.is_empty() {
        let path = std::env::current_exe().unwrap_or_default().with_file_name("chaos-history.txt");
        let lines: String =
            history.iter().map(|(at, event)| format!("{at:.3?} {event:?}\n")).collect();
        println!("writing the history to {}: {:?}", path.display(), std::fs::write(&path, lines));
    }

    let count = |chosen: fn(&Event) -> bool| history.iter().filter(|(_, it)| chosen(it)).count();
    println!(
        "{} violations: {} records sent, {} in the logs, {} delivered, {} applications restarted \
         after an error",
        violations.len(),
        count(|event| matches!(event, Event::Sent { .. })),
        logs.values().map(Vec::len).sum::<usize>(),
        count(|event| matches!(event, Event::Delivered { .. })),
        count(|event| matches!(event, Event::Failed(_))),
    );
    violations.is_empty()
}
