//! The floor of `cargo xtask bench`: one blocking socket to one broker, and no client.
//!
//! It shares no code with any contender, so it also looks after the topics and checks what the
//! producers wrote.

mod batch;
mod consume;
mod group;
mod produce;
mod share;
mod socket;
mod topic;

use std::path::PathBuf;

use anyhow::{Result, bail};
use bench_harness::{Corpus, Job, Meter, Scenario};
use clap::{Parser, Subcommand};
use serde_json::json;

use crate::socket::Socket;

/// The floor of the benchmark, and its referee.
#[derive(Parser)]
enum Command {
    /// Do one job with the least work, and print what it cost.
    Job(Job),
    /// Print the checksum that a reader of so many records must end with.
    Checksum { corpus: PathBuf, records: u64 },
    /// Set one of the properties that the broker keeps for a group.
    Configure { broker: String, group: String, key: String, value: String },
    /// Print how many records a share group has not acknowledged.
    Lag { broker: String, group: String },
    /// Look after a topic on a cluster of one broker.
    Topic {
        broker: String,
        name: String,
        #[command(subcommand)]
        action: Action,
    },
}

#[derive(Subcommand)]
enum Action {
    /// Create it, and wait until every partition answers.
    Create { partitions: i32 },
    /// Print the offset at which each partition ends.
    Ends,
    /// Read each partition from an offset to its end, and print what is there.
    Read { offsets: Vec<i64> },
    /// Delete it.
    Delete,
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Job(job) => run(&job),
        Command::Checksum { corpus, records } => {
            println!("{}", Corpus::load(&corpus)?.tally(records).checksum);
            Ok(())
        }
        Command::Configure { broker, group, key, value } => {
            group::configure(&mut Socket::open(&broker)?, &group, &key, &value)
        }
        Command::Lag { broker, group } => {
            println!("{}", share::lag(&mut Socket::open(&broker)?, &group)?);
            Ok(())
        }
        Command::Topic { broker, name, action } => {
            look_after(&mut Socket::open(&broker)?, &name, action)
        }
    }
}

fn run(job: &Job) -> Result<()> {
    let corpus = Corpus::load(&job.corpus)?;
    let meter = Meter::start();
    let mut socket = Socket::open(&job.brokers)?;
    let ends = topic::ends(&mut socket, &job.topic)?;
    let tally = match job.scenario {
        Scenario::Produce => produce::write(&mut socket, job, ends.len(), &corpus)?,
        Scenario::Consume => {
            consume::read(&mut socket, &job.topic, ends.into_iter().map(|end| 0..end))?.tally
        }
        other => bail!("{other:?} has no floor"),
    };
    println!("{}", meter.stop(tally)?);
    Ok(())
}

fn look_after(socket: &mut Socket, name: &str, action: Action) -> Result<()> {
    match action {
        Action::Create { partitions } => topic::create(socket, name, partitions)?,
        Action::Ends => topic::ends(socket, name)?.iter().for_each(|end| println!("{end}")),
        Action::Read { offsets } => {
            let ranges = offsets.into_iter().zip(topic::ends(socket, name)?);
            let found = consume::read(socket, name, ranges.map(|(start, end)| start..end))?;
            let found = json!({
                "records": found.tally.records,
                "checksum": found.tally.checksum,
                "batches": found.batches,
                "bytes": found.bytes,
                "markers": found.markers,
                "none": found.records_by_codec[0],
                "gzip": found.records_by_codec[batch::GZIP],
                "lz4": found.records_by_codec[batch::LZ4],
                "zstd": found.records_by_codec[batch::ZSTD],
            });
            println!("{found}");
        }
        Action::Delete => topic::delete(socket, name)?,
    }
    Ok(())
}
