//! `milena topics add-partitions`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;

use crate::admin::selection::Replicas;
use crate::admin::{Common, Session, plan};

const KEYS_MOVE: &str = "with more partitions, most keys get another one: a key's new records \
    may be read before its old ones, which stay where they are";

/// Grow topics. Most keys move to other partitions, and it cannot be undone
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topics
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,

    /// How many partitions each has afterwards, the present ones included
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    total: i32,

    /// The brokers of one added partition, such as 1,2,3; give it once for each
    #[arg(long, value_name = "IDS")]
    replicas: Vec<Replicas>,

    /// Have the cluster check it, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let total = args.total as usize;
    let topics = session.admin.describe_topics(&args.names).await;
    let mut counts = BTreeMap::new();
    for (name, topic) in session.successes(topics) {
        match topic.partitions().len() {
            _ if topic.is_internal() => session.fail(&format!(
                "topic {name} is Kafka's own, and brokers would look for what it holds in the \
                 wrong partitions if it grew"
            )),
            count if count > total => session.fail(&format!(
                "topic {name} has {count} partitions, and Kafka cannot remove any; \
                 --total counts the present ones too"
            )),
            count => _ = counts.insert(name, count),
        }
    }

    let replicas = Vec::from_iter(args.replicas.iter().map(Vec::from));
    let growing = counts.iter().filter(|(_, count)| **count < total);
    let growing = growing.map(|(name, _)| (name, args.total, replicas.clone()));
    let admin = if args.dry_run { session.admin.validate_only() } else { session.admin.clone() };
    let outcomes = admin.add_partitions_on(growing).await;
    plan::keep_successes(session, &mut counts, outcomes);

    let rows = counts.iter().map(|(name, count)| {
        json!({"topic": name, "from": count, "to": total, "executed": !args.dry_run})
    });
    if !counts.is_empty() {
        session.print(&["topic", "from", "to"], &Vec::from_iter(rows))?;
    }
    if counts.values().any(|&count| count < total) {
        crate::report(KEYS_MOVE);
    }
    if args.dry_run {
        crate::report(plan::DRY_RUN);
    }
    Ok(())
}
