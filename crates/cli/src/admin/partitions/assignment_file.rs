//! The JSON file that Kafka's `kafka-reassign-partitions.sh` writes and reads.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use milena::TopicPartition;
use serde::Deserialize;

use crate::admin::selection::Replicas;
use crate::text_file;

/// Enough for half a million partitions.
const LONGEST: usize = 64 << 20;

const SHAPE: &str = r#"{"partitions":[{"topic":"t","partition":0,"replicas":[1,2]}]}"#;

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Assignments {
    version: Option<i32>,
    partitions: Vec<Assignment>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Assignment {
    topic: String,
    partition: i32,
    replicas: Replicas,
    log_dirs: Option<Vec<String>>,
}

/// The brokers that each partition is to have.
pub(super) async fn read(path: &Path) -> Result<BTreeMap<TopicPartition, Vec<i32>>> {
    let text = text_file::read(path, LONGEST).await?;
    parse(&text).with_context(|| text_file::name(path))
}

fn parse(text: &str) -> Result<BTreeMap<TopicPartition, Vec<i32>>> {
    let file: Assignments =
        serde_json::from_str(text).with_context(|| format!("expected JSON like {SHAPE}"))?;
    ensure!(file.version.is_none_or(|it| it == 1), "only version 1 of this format is known");
    ensure!(!file.partitions.is_empty(), "it lists no partitions");
    let mut targets = BTreeMap::new();
    for Assignment { topic, partition, replicas, log_dirs } in file.partitions {
        let partition = TopicPartition::new(topic, partition);
        ensure!(
            log_dirs.iter().flatten().all(|it| it == "any"),
            "{partition}: milena cannot choose a broker's log directory; \
             make each of log_dirs \"any\", or leave them out"
        );
        ensure!(!targets.contains_key(&partition), "it lists {partition} twice");
        targets.insert(partition, Vec::from(&replicas));
    }
    Ok(targets)
}
