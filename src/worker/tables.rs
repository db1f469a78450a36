//! The table partitions that a member needs for the partitions that it has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::engine::Engine;
use crate::error::{ErrorKind, Result};
use crate::table::{PartitionClaim, Table};
use crate::topic::TopicPartition;

/// How soon a table that cannot catch up is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct MemberTables {
    engine: Arc<Engine>,
    tables: Vec<Table>,
    claims: BTreeMap<TopicPartition, Vec<PartitionClaim>>,
}

impl MemberTables {
    pub(super) fn new(engine: Arc<Engine>, tables: &[Table]) -> Self {
        Self { engine, tables: tables.to_vec(), claims: BTreeMap::new() }
    }

    /// Starts to read what these partitions need. The future ends when that has caught up, or the
    /// run has failed. `None` if there is nothing to wait for.
    pub(super) fn load(
        &mut self,
        partitions: &[TopicPartition],
    ) -> Option<impl Future<Output = ()> + use<>> {
        if self.tables.is_empty() || partitions.is_empty() {
            return None;
        }
        for name in partitions {
            let claims = self.tables.iter().filter_map(|table| table.claim(name.partition()));
            self.claims.insert(name.clone(), claims.collect());
        }
        let (engine, tables, partitions) =
            (self.engine.clone(), self.tables.clone(), partitions.to_vec());
        Some(async move {
            for table in tables {
                while engine.control.error().is_none() {
                    match catch_up(&engine, &table, &partitions).await {
                        Ok(true) => break,
                        Ok(false) => {}
                        Err(error) if error.kind() == ErrorKind::UnknownTopic => {
                            engine.fail(error.advise("create it, since it is a table"));
                        }
                        Err(error) => engine.on_consumer_error(error),
                    }
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        })
    }

    /// The rows stay until the result is dropped.
    pub(super) fn release(&mut self, partitions: &[TopicPartition]) -> Vec<PartitionClaim> {
        partitions.iter().filter_map(|name| self.claims.remove(name)).flatten().collect()
    }
}

/// Gives `false` if the table lacks one of the partitions. The check of the co-partitioning warns
/// of that, and bounds the wait.
async fn catch_up(engine: &Engine, table: &Table, partitions: &[TopicPartition]) -> Result<bool> {
    if !table.is_co_partitioned() {
        return table.caught_up().await.map(|()| true);
    }
    let count = table.partition_count().await?;
    let retry_topic = engine.options.on_failure.retry_topic.as_deref();
    // A retry topic may have more partitions than its sources, and those stay empty.
    let is_needed =
        |it: &&TopicPartition| it.partition() < count || Some(it.topic()) != retry_topic;
    let needed = partitions.iter().filter(is_needed).map(TopicPartition::partition);
    let needed: BTreeSet<i32> = needed.filter(|&number| table.is_claimed(number)).collect();
    if needed.last().is_some_and(|&last| last >= count) {
        return Ok(false);
    }
    table.catch_up(Some(needed)).await.map(|()| true)
}
