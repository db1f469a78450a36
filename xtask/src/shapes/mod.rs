//! `cargo xtask shapes`: generates the tables that guard `kafka-protocol`'s decoders.

mod render;
mod schema;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace;

/// The release that `kafka-protocol` was generated from. The tables must describe what its
/// decoders read, so this changes when that crate does, and not with the brokers.
const SCHEMA_RELEASE: &str = "4.1.0";

const CLIENT_TABLE: &str = "src/wire/shape/table.rs";
const MOCK_TABLE: &str = "crates/mock/src/shape/table.rs";

/// The client decodes the responses of these APIs, and the mock their requests.
const APIS: &str = "
    AddOffsetsToTxn AddPartitionsToTxn AlterClientQuotas AlterConfigs AlterPartitionReassignments
    AlterShareGroupOffsets AlterUserScramCredentials ApiVersions ConsumerGroupDescribe
    ConsumerGroupHeartbeat CreateAcls CreatePartitions CreateTopics DeleteAcls DeleteGroups
    DeleteRecords DeleteShareGroupOffsets DeleteTopics DescribeAcls DescribeClientQuotas
    DescribeCluster DescribeConfigs DescribeGroups DescribeProducers DescribeShareGroupOffsets
    DescribeTransactions DescribeUserScramCredentials ElectLeaders EndTxn Fetch FindCoordinator
    Heartbeat IncrementalAlterConfigs InitProducerId JoinGroup LeaveGroup ListGroups ListOffsets
    ListPartitionReassignments ListTransactions Metadata OffsetCommit OffsetDelete OffsetFetch
    OffsetForLeaderEpoch Produce SaslAuthenticate SaslHandshake ShareAcknowledge ShareFetch
    ShareGroupDescribe ShareGroupHeartbeat SyncGroup TxnOffsetCommit";

const EMBEDDED: [&str; 2] = ["ConsumerProtocolAssignment", "ConsumerProtocolSubscription"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write nothing, and fail if a table is out of date.
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let schemas = fetch_schemas(&workspace::target_dir().join("schemas").join(SCHEMA_RELEASE))?;
    let load_all = |suffix: &str| -> Result<Vec<_>> {
        APIS.split_whitespace()
            .map(|api| schema::load(&schemas, &format!("{api}{suffix}")))
            .collect()
    };
    let requests = load_all("Request")?;
    let mut responses = load_all("Response")?;
    for name in EMBEDDED {
        responses.push(schema::load(&schemas, name)?);
    }

    let tables = [
        (CLIENT_TABLE, render::client_table(&responses)),
        (MOCK_TABLE, render::mock_table(&requests)),
    ];
    for (name, table) in tables {
        let path = workspace::root().join(name);
        if fs::read_to_string(&path).is_ok_and(|old| old == table) {
            continue;
        }
        ensure!(!args.check, "{name} is out of date: run `cargo xtask shapes`");
        fs::write(&path, table).with_context(|| format!("writing {name}"))?;
        println!("wrote {name}");
    }
    Ok(())
}

/// Unpacks the schemas under `cache`, and returns the directory that holds them.
fn fetch_schemas(cache: &Path) -> Result<PathBuf> {
    let done = cache.join("complete");
    if !done.exists() {
        fs::create_dir_all(cache)?;
        let artifact = format!("-Dartifact=org.apache.kafka:kafka-clients:{SCHEMA_RELEASE}");
        let jar = format!("kafka-clients-{SCHEMA_RELEASE}.jar");
        run_in(cache, "mvn", &["-q", "-B", "dependency:copy", &artifact, "-DoutputDirectory=."])?;
        run_in(cache, "jar", &["xf", &jar, "common/message"])?;
        fs::write(done, "")?;
    }
    Ok(cache.join("common/message"))
}

fn run_in(directory: &Path, program: &str, args: &[&str]) -> Result<()> {
    workspace::execute(Command::new(program).args(args).current_dir(directory))
        .context("fetching Kafka's schemas, which takes Maven and a JDK")
}
