//! `milena groups delete-offsets`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use milena::TopicPartition;
use serde_json::json;

use super::group::Group;
use super::{current_offsets, obstacle};
use crate::admin::plan::{INCOMPLETE, NOT_EXECUTED, keep_successes};
use crate::admin::{Common, Session};

/// Delete a group's offsets in some topics. It changes nothing without --execute
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The group, none of whose members may read the topics
    group: String,

    /// The topic; may be repeated
    #[arg(short, long = "topic", value_name = "NAME", required = true)]
    topics: Vec<String>,

    /// Only this partition, unless it is a share group; may be repeated
    #[arg(short, long = "partition", value_name = "N")]
    partitions: Vec<i32>,

    /// Carry the plan out
    #[arg(long)]
    execute: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

type Plan = BTreeMap<TopicPartition, Option<i64>>;

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let id = &args.group;
    let group = Group::find(&session.admin, id).await?;
    let share = group.as_ref().is_some_and(Group::is_share);
    ensure!(
        !share || args.partitions.is_empty(),
        "a share group's offsets are deleted for whole topics; leave out --partition"
    );
    let mut plan = current_offsets(session, id, share).await?;
    ensure!(!session.has_failed(), INCOMPLETE);
    ensure!(group.is_some() || !plan.is_empty(), "there is no group {id:?}");
    narrow(&mut plan, args)?;
    if let Some(problem) = group.and_then(|group| in_use(&group, args)) {
        obstacle(problem, args.execute)?;
    }

    if args.execute && share {
        let outcomes = session.admin.delete_share_group_offsets(id, &args.topics).await;
        let deleted: BTreeMap<_, _> = session.successes(outcomes).into_iter().collect();
        plan.retain(|partition, _| deleted.contains_key(partition.topic()));
    } else if args.execute {
        let outcomes = session.admin.delete_group_offsets(id, plan.keys()).await;
        keep_successes(session, &mut plan, outcomes);
    }

    let rows = plan.iter().map(|(it, offset)| {
        let (topic, partition) = (it.topic(), it.partition());
        json!({"topic": topic, "partition": partition, "offset": offset, "executed": args.execute})
    });
    if !plan.is_empty() {
        session.print(&["topic", "partition", "offset"], &Vec::from_iter(rows))?;
    }
    if !args.execute {
        crate::report(NOT_EXECUTED);
    }
    Ok(())
}

/// A topic or partition that matches nothing is likely mistyped, so it stops the whole.
fn narrow(plan: &mut Plan, Args { group, topics, partitions, .. }: &Args) -> Result<()> {
    let known = BTreeSet::from_iter(plan.keys().map(TopicPartition::topic));
    if let Some(absent) = topics.iter().find(|topic| !known.contains(topic.as_str())) {
        let known = Vec::from_iter(known).join(", ");
        let others = if known.is_empty() { "or in any other" } else { "only in: " };
        bail!("{group:?} has no offsets in topic {absent}, {others}{known}");
    }
    plan.retain(|it, _| topics.iter().any(|topic| topic == it.topic()));
    if let Some(absent) = partitions.iter().find(|&&n| plan.keys().all(|it| it.partition() != n)) {
        bail!("{group:?} has no offset in partition {absent}");
    }
    plan.retain(|it, _| partitions.is_empty() || partitions.contains(&it.partition()));
    Ok(())
}

fn in_use(group: &Group, Args { group: id, topics, .. }: &Args) -> Option<String> {
    if group.is_share() {
        return group.in_use(id, "for its offsets to be deleted");
    }
    let read = group.topics();
    let topic = topics.iter().find(|topic| read.contains(topic.as_str()))?;
    Some(format!("members of {id:?} read topic {topic}, and must not; stop them first"))
}
