//! The `milena` command beside kcat, on the same lines.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bench_harness::Corpus;
use milena::Client;

use crate::topic::{median, with_topic};

const LINES: u64 = 2_000_000;
const RUNS: usize = 5;
/// milena's guarantees, and the settings under which kcat is fastest.
const KCAT_PRODUCE: &str = "-P -X enable.idempotence=true -X queue.buffering.max.messages=1000000";
const KCAT_CONSUME: &str = "-C -e -q -X check.crcs=true -X fetch.wait.max.ms=10 -X queued.min.messages=10000000 -X queued.max.messages.kbytes=2000000";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The bootstrap addresses.
    #[arg(long, env = "KAFKA_BROKERS")]
    brokers: String,
    /// The command.
    #[arg(long, default_value = "target/release/milena")]
    milena: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> Result<()> {
    let (client, folder) = (Client::connect(&args.brokers).await?, tempfile::tempdir()?);
    let (input, output) = (folder.path().join("input"), folder.path().join("output"));
    let mut lines = BufWriter::new(File::create(&input)?);
    for (_, value) in Corpus::generate(100).records(LINES) {
        lines.write_all(&[value, b"\n"].concat())?;
    }
    lines.flush()?;

    let contenders = [
        (args.milena.as_path(), "produce", "consume -e"),
        (Path::new("kcat"), KCAT_PRODUCE, KCAT_CONSUME),
    ];
    let mut seconds = [[const { Vec::new() }; 2], [const { Vec::new() }; 2]];
    for _ in 0..RUNS {
        for ((program, produce, consume), seconds) in contenders.iter().zip(&mut seconds) {
            with_topic(&client, 1, async |topic| {
                let command = |words: &str| {
                    let mut command = Command::new(program);
                    command.args(words.split(' ')).args(["-b", &args.brokers]);
                    command.args(words.starts_with('-').then_some("-t")).arg(topic);
                    command
                };
                seconds[0].push(time(command(produce).stdin(File::open(&input)?))?);
                seconds[1].push(time(
                    command(consume).stdin(Stdio::null()).stdout(File::create(&output)?),
                )?);
                ensure!(fs::read(&input)? == fs::read(&output)?, "{program:?} changed the lines");
                Ok(())
            })
            .await?;
        }
    }

    println!(
        "{LINES} lines of 100 bytes, the median of {RUNS}:\n\n| | produce | consume |\n|---|--:|--:|"
    );
    for (name, [produce, consume]) in ["milena", "kcat"].iter().zip(seconds) {
        println!("| {name} | {:.2} s | {:.2} s |", median(produce), median(consume));
    }
    Ok(())
}

fn time(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(start.elapsed().as_secs_f64())
}
