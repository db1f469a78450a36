//! `milena mock`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use milena_mock::{MockCluster, MockRegistry};

use crate::signals::Signals;
use crate::stdout::Stdout;

/// Serve an in-memory cluster on loopback, and print its address
///
/// It runs until it is interrupted, keeps nothing afterwards, and makes topics as they are first
/// written to.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many brokers to run
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    brokers: u8,

    /// The first broker's port, with the others after it [default: any free ports]
    #[arg(long)]
    port: Option<u16>,

    /// Make this topic at the start; may be repeated
    #[arg(short, long = "topic", value_name = "NAME")]
    topics: Vec<String>,

    /// How many partitions a topic gets
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(i32).range(1..=10_000))]
    partitions: i32,

    /// Delete a partition's oldest records when it passes this size [default: keep everything]
    #[arg(long, value_name = "BYTES")]
    retention_bytes: Option<usize>,

    /// Also serve a schema registry, and print its URL on a second line [default: any free port]
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "0")]
    registry: Option<u16>,
}

pub(crate) async fn run(args: Args, mut signals: Signals) -> Result<ExitCode> {
    let mut builder = MockCluster::builder()
        .brokers(args.brokers.into())
        .port(args.port.unwrap_or(0))
        .auto_create_topics(args.partitions);
    if let Some(bytes) = args.retention_bytes {
        builder = builder.retention_bytes(bytes);
    }
    let cluster = builder.start().context("cannot start the mock cluster")?;
    for topic in &args.topics {
        cluster.create_topic(topic, args.partitions).context("cannot make a topic")?;
    }
    let registry = args.registry.map(MockRegistry::start_on).transpose();
    let registry = registry.context("cannot start the mock registry")?;
    let url = registry.as_ref().map(|registry| registry.url() + "\n").unwrap_or_default();
    Stdout::open()?.write(format!("{}\n{url}", cluster.bootstrap()).as_bytes())?;
    signals.next().await;
    Ok(ExitCode::SUCCESS)
}
