//! Asking whether the cluster can be used.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::Client;
use crate::cluster::{BrokerLink, Cluster};
use crate::error::Result;
use crate::topic::TopicPartition;

impl Client {
    /// Makes one attempt to read the metadata and to reach a broker at the address that it
    /// announces, which fails where `advertised.listeners` is wrong. Cancel-safe.
    pub async fn ping(&self) -> Result<()> {
        let cluster = self.cluster.clone();
        self.run_in_time(async move { cluster.reach_advertised_broker().await }).await
    }

    /// A readiness check: [`ping`](Self::ping), and then whether every topic that this client's
    /// producers and consumers use exists and has a reachable leader for each partition. The error
    /// names the first thing that is wrong. Cancel-safe.
    pub async fn ready(&self) -> Result<()> {
        let cluster = self.cluster.clone();
        let check = async move {
            cluster.reach_advertised_broker().await?;
            reach_leaders(&cluster).await
        };
        self.run_in_time(check).await
    }
}

async fn reach_leaders(cluster: &Cluster) -> Result<()> {
    let metadata = cluster.metadata();
    let mut leaders = BTreeSet::new();
    for name in cluster.tracked_topics() {
        if let Some(error) = metadata.topic_error(&name) {
            return Err(error.clone());
        }
        for partition in (0..).take(metadata.topic(&name).map_or(0, |t| t.partitions.len())) {
            leaders.insert(metadata.leader(&TopicPartition::new(name.clone(), partition))?);
        }
    }
    let links: Vec<_> = leaders.into_iter().map(|leader| cluster.shared_link(leader)).collect();
    join_all(links.iter().map(BrokerLink::connection))
        .await
        .into_iter()
        .try_for_each(|dial| dial.map(drop))
}
