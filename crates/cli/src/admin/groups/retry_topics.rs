//! Recognising the retry topic of a handler consumer, which may have any name, by its last records.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, stream};
use milena::consumer::{Consumer, Event, Position};
use milena::{Client, TopicPartition};

use super::logs::Partitions;
use crate::header::{NOT_BEFORE, ORIGIN_TOPIC};

/// Enough to get past the markers of transactions.
const LAST_OFFSETS: u64 = 20;
const PARTITIONS_OF_A_TOPIC: usize = 4;
const TOPICS_AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(5);

/// Whether each topic is a retry topic, or why that cannot be told. An empty one counts as none,
/// since moving in it repeats and skips nothing.
pub(super) async fn recognise(
    client: &Client,
    topics: &BTreeMap<String, Partitions>,
) -> BTreeMap<String, Result<bool>> {
    let origins = stream::iter(topics)
        .map(|(topic, logs)| async move { (topic.clone(), origins_of_retries(client, logs).await) })
        .buffered(TOPICS_AT_ONCE);
    let origins: Vec<_> = origins.collect().await;
    // Retries that were copied back to their source, headers and all, do not make it a retry topic.
    let sources: BTreeSet<String> =
        origins.iter().flat_map(|(_, origins)| origins.iter().flatten()).cloned().collect();
    let verdicts = origins.into_iter().map(|(topic, origins)| {
        let verdict =
            if sources.contains(&topic) { Ok(false) } else { origins.map(|it| !it.is_empty()) };
        (topic, verdict)
    });
    verdicts.collect()
}

/// The topics from which the retries among the last records came.
async fn origins_of_retries(client: &Client, logs: &Partitions) -> Result<BTreeSet<String>> {
    let filled = logs.iter().filter(|(_, log)| log.beginning != log.end);
    let chosen: BTreeSet<_> =
        filled.take(PARTITIONS_OF_A_TOPIC).map(|(it, _)| it.clone()).collect();
    let mut origins = BTreeSet::new();
    if chosen.is_empty() {
        return Ok(origins);
    }
    // A file's settings must not make this join, commit, create a topic or wait for a transaction.
    let consumer = (client.consumer().set("group.id", ""))
        .set("allow.auto.create.topics", "false")
        .set("isolation.level", "read_uncommitted")
        .fetch_min_bytes(1)
        .end_of_partition_events(true)
        .assign(chosen.iter().map(|it| (it.clone(), Position::BeforeEnd(LAST_OFFSETS))))
        .build()?;
    let read = tokio::time::timeout(PATIENCE, read(&consumer, chosen, &mut origins)).await;
    match read.unwrap_or_else(|_| Err(anyhow!("its records did not come in {PATIENCE:?}"))) {
        Err(error) if origins.is_empty() => Err(error),
        _ => Ok(origins),
    }
}

async fn read(
    consumer: &Consumer,
    mut unread: BTreeSet<TopicPartition>,
    origins: &mut BTreeSet<String>,
) -> Result<()> {
    while !unread.is_empty() {
        match consumer.next_event().await? {
            Event::Records(batch) => {
                // Dead letters and their copies have an origin too, but only retries have this header.
                let retries = batch.iter().filter(|it| it.header_text(NOT_BEFORE).is_some());
                let named = retries.filter_map(|it| it.header_text(ORIGIN_TOPIC));
                origins.extend(named.take(LAST_OFFSETS as usize).map(str::to_owned));
                // One batch is enough, and a busy partition might never be read to its end.
                if unread.remove(batch.topic_partition()) {
                    consumer.pause([batch.topic_partition()])?;
                }
            }
            Event::EndOfPartition { partition, .. } => _ = unread.remove(&partition),
            _ => {}
        }
    }
    Ok(())
}
