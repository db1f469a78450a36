//! `milena partitions reassign`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use milena::TopicPartition;
use serde_json::json;

use super::{assignment_file, reassignments};
use crate::admin::selection::{self, Replicas};
use crate::admin::{Common, Session, plan};

/// Move partitions to other brokers. It shows the plan, and changes nothing without --execute
#[derive(clap::Args)]
#[command(override_usage = "\
milena partitions reassign [OPTIONS] <TOPIC> --partition <N> --replicas <IDS>
       milena partitions reassign [OPTIONS] --file <FILE>")]
pub(crate) struct Args {
    /// The topic
    #[arg(required_unless_present = "assignments", requires_all = ["partitions", "replicas"])]
    topic: Option<String>,

    /// The partition; may be repeated
    #[arg(short, long = "partition", value_name = "N")]
    partitions: Vec<i32>,

    /// The brokers to hold it, the preferred leader first, such as 3,1,2
    #[arg(long, value_name = "IDS")]
    replicas: Option<Replicas>,

    /// Take the moves from a JSON file of kafka-reassign-partitions.sh; - is standard input
    #[arg(long = "file", value_name = "FILE")]
    #[arg(conflicts_with_all = ["topic", "partitions", "replicas"])]
    assignments: Option<PathBuf>,

    /// Carry the plan out
    #[arg(long)]
    execute: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

struct Move {
    from: Vec<i32>,
    to: Vec<i32>,
    /// It takes the place of a reassignment that is under way.
    replaces: bool,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let mut moves = moves(session, targets(args).await?).await?;
    warn(session, &moves).await?;
    if args.execute {
        let needed = moves.iter().filter(|(_, it)| it.replaces || it.from != it.to);
        let targets = needed.map(|(partition, it)| (partition, it.to.clone()));
        let outcomes = session.admin.reassign_partitions(targets).await;
        plan::keep_successes(session, &mut moves, outcomes);
    }
    let rows = (moves.iter())
        .map(|(partition, it)| selection::row(partition, json!({"from": it.from, "to": it.to})));
    plan::show(session, &["topic", "partition", "from", "to"], rows, args.execute)?;
    if args.execute && moves.values().any(|it| it.to.iter().any(|id| !it.from.contains(id))) {
        crate::report("the moves have begun; `milena partitions reassignments` shows what is left");
    }
    Ok(())
}

async fn targets(args: &Args) -> Result<BTreeMap<TopicPartition, Vec<i32>>> {
    if let Some(path) = &args.assignments {
        return assignment_file::read(path).await;
    }
    let (topic, replicas) = (args.topic.as_deref().zip(args.replicas.as_ref()))
        .context("give a topic with --partition and --replicas, or --file")?;
    let target = |&number| (TopicPartition::new(topic, number), replicas.into());
    Ok(args.partitions.iter().map(target).collect())
}

async fn moves(
    session: &Session,
    targets: BTreeMap<TopicPartition, Vec<i32>>,
) -> Result<BTreeMap<TopicPartition, Move>> {
    let topics = BTreeSet::from_iter(targets.keys().map(|it| it.topic().to_owned()));
    let present = selection::find(session, &Vec::from_iter(topics), &[]).await?;
    let under_way = session.admin.list_reassignments().await?;
    let moves = targets.into_iter().map(|(partition, to)| {
        let now =
            present.get(&partition).with_context(|| selection::no_such_partition(&partition))?;
        let earlier = under_way.get(&partition);
        let from = earlier.map_or_else(|| now.replicas().to_vec(), reassignments::origin);
        Ok((partition, Move { from, to, replaces: earlier.is_some() }))
    });
    moves.collect()
}

/// Points out what is easy to miss in a long plan.
async fn warn(session: &Session, moves: &BTreeMap<TopicPartition, Move>) -> Result<()> {
    let cluster = session.admin.describe_cluster().await?;
    for id in BTreeSet::from_iter(moves.values().flat_map(|it| &it.to)) {
        if cluster.brokers().iter().all(|broker| broker.id() != *id) {
            crate::report(format!(
                "broker {id} is not running, so a move to it waits or is refused"
            ));
        }
    }
    let point_out = |what: &str, applies: fn(&Move) -> bool| {
        let mut partitions = moves.iter().filter(|(_, it)| applies(it)).map(|(name, _)| name);
        match (partitions.next(), partitions.count()) {
            (Some(only), 0) => crate::report(format!("{what} {only}")),
            (Some(first), more) => crate::report(format!("{what} {first} and {more} more")),
            (None, _) => {}
        }
    };
    point_out("this lowers the replication factor of", |it| it.to.len() < it.from.len());
    point_out("this replaces the reassignment under way in", |it| it.replaces);
    Ok(())
}
