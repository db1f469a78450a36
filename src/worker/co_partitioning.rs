//! Holds co-partitioned topics back while one key could go to two members.
//!
//! Topics can only be grown one after the other, so for a while their partition counts differ.
//! After that, the assignment is split until the next rebalance.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::assignment::Hold;
use super::engine::Engine;
use super::member_state::{MemberState, Waiting};
use crate::Client;
use crate::cluster::{Cluster, Metadata};
use crate::consumer::{split_assignment, unequal_counts};
use crate::error::Error;
use crate::table::Table;
use crate::warning_limit::WarningLimit;
use crate::watch;

/// While it waits, it asks this often whether the topics have changed.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

pub(super) struct CoPartitioning {
    engine: Arc<Engine>,
    member: Arc<MemberState>,
    cluster: Cluster,
    metadata: watch::Receiver<Arc<Metadata>>,
    /// The topics of the co-partitioned tables.
    tables: Vec<String>,
    wait: Option<Wait>,
}

struct Wait {
    give_up_at: Instant,
    warnings: WarningLimit,
    refresh_at: Instant,
    _waiting: Waiting,
}

impl CoPartitioning {
    pub(super) fn new(
        engine: Arc<Engine>,
        client: &Client,
        member: Arc<MemberState>,
        tables: &[Table],
    ) -> Self {
        let tables = tables.iter().filter(|table| table.is_co_partitioned());
        let (tables, cluster) =
            (tables.map(|it| it.topic().to_owned()).collect(), client.cluster());
        Self {
            engine,
            member,
            cluster: cluster.clone(),
            metadata: cluster.watch(),
            tables,
            wait: None,
        }
    }

    /// Cancel-safe.
    pub(super) async fn check_is_due(&mut self) {
        match &self.wait {
            Some(wait) => sleep_until(wait.refresh_at).await,
            None if self.has_nothing_to_check() => std::future::pending().await,
            None => self.metadata.changed().await,
        }
    }

    /// Pauses the topics that disagree, and resumes the others. New partitions must not be able to
    /// deliver before this.
    pub(super) fn check(&mut self) {
        if self.has_nothing_to_check() {
            return;
        }
        let active = self.member.active();
        let mut assigned: BTreeMap<&str, BTreeSet<i32>> = BTreeMap::new();
        for name in active.iter().map(|it| it.name()) {
            assigned.entry(name.topic()).or_default().insert(name.partition());
        }
        let metadata = self.metadata.borrow_and_update().clone();
        let (held, problem) = self.problems(&metadata, &assigned);
        for partition in &active {
            let is_held = held.contains(partition.name().topic());
            partition.set_hold(&self.member.consumer, Hold::CoPartitioning, is_held);
        }

        let Some(error) = problem else {
            if self.wait.take().is_some() {
                tracing::info!("the co-partitioned topics agree again");
            }
            return;
        };
        let (now, timeout) = (Instant::now(), self.engine.options.co_partitioning_timeout);
        let wait = self.wait.get_or_insert_with(|| Wait {
            give_up_at: now + timeout,
            warnings: WarningLimit::new(1, WARNING_INTERVAL),
            refresh_at: now,
            _waiting: self.member.begin_waiting(),
        });
        if now >= wait.give_up_at {
            self.engine.fail(error.context(format_args!("after waiting for {timeout:?}")));
        } else if wait.warnings.admit(now).is_some() {
            tracing::warn!(%error, "waiting for up to {:.0?} more", wait.give_up_at - now);
        }
        wait.refresh_at = now + REFRESH_INTERVAL;
        self.cluster.request_refresh();
    }

    fn has_nothing_to_check(&self) -> bool {
        self.tables.is_empty() && self.engine.consumer_config.co_partitioned.is_empty()
    }

    /// The topics to hold back, and the first reason. Topics that do not exist are left out.
    fn problems<'a>(
        &'a self,
        metadata: &Metadata,
        assigned: &BTreeMap<&'a str, BTreeSet<i32>>,
    ) -> (BTreeSet<&'a str>, Option<Error>) {
        let count = |name: &'a str| Some((name, metadata.topic(name)?.partitions.len()));
        let (mut held, mut first) = (BTreeSet::new(), None);
        for set in &self.engine.consumer_config.co_partitioned {
            let counts: Vec<_> = set.iter().filter_map(|name| count(name)).collect();
            let shares = counts.iter().map(|(name, _)| (*name, assigned.get(name).cloned()));
            let shares = shares.map(|(name, numbers)| (name, numbers.unwrap_or_default()));
            let problem = unequal_counts(&counts).or_else(|| split_assignment(&shares.collect()));
            held.extend(set.iter().map(String::as_str).filter(|_| problem.is_some()));
            first = first.or(problem);
        }

        let retry_topic = self.engine.options.on_failure.retry_topic.as_deref();
        for &stream in assigned.keys().filter(|&&topic| Some(topic) != retry_topic) {
            for table in &self.tables {
                let counts: Vec<_> = [stream, table].into_iter().filter_map(count).collect();
                if let Some(problem) = unequal_counts(&counts) {
                    held.extend(retry_topic.into_iter().chain([stream]));
                    first = first.or(Some(problem));
                }
            }
        }
        (held, first)
    }
}
