//! `milena groups reset`.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use milena::TopicPartition;
use milena::admin::OffsetAt;
use milena::consumer::Position;
use serde_json::json;

use super::{Common, Session};
use crate::consume::start;

/// Move a group's offsets. It shows the plan, and changes nothing without --execute
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The group, which must have no members
    group: String,

    /// Where to: beginning, end, an offset N, -N from the end, or @TIME
    #[arg(
        short = 'o',
        long,
        visible_alias = "offset",
        value_name = "WHERE",
        allow_hyphen_values = true
    )]
    #[arg(value_parser = start::parse)]
    to: Position,

    /// Only this topic; may be repeated [default: all that the group has committed]
    #[arg(short, long = "topic", value_name = "NAME")]
    topics: Vec<String>,

    /// Only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "N")]
    partitions: Vec<i32>,

    /// Carry the plan out
    #[arg(long)]
    execute: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let commits = session.admin.list_group_offsets(&args.group).await?;
    let mut partitions: Vec<TopicPartition> = match args.topics.as_slice() {
        [] => commits.keys().cloned().collect(),
        names => (session.admin.describe_topics(names).await.all()?.iter())
            .flat_map(|t| {
                t.partitions().iter().map(|p| TopicPartition::new(t.name(), p.partition()))
            })
            .collect(),
    };
    ensure!(!partitions.is_empty(), "{:?} has no offsets; name a topic with --topic", args.group);
    if let Some(absent) =
        args.partitions.iter().find(|&&n| partitions.iter().all(|p| p.partition() != n))
    {
        bail!("there is no partition {absent} to reset");
    }
    partitions.retain(|p| args.partitions.is_empty() || args.partitions.contains(&p.partition()));

    let mut plan = plan(session, &partitions, args.to).await?;
    ensure!(!session.failed, "the plan is incomplete, so nothing was changed");
    if args.execute {
        let outcomes = session.admin.alter_group_offsets(&args.group, plan.clone()).await;
        let changed: BTreeMap<_, _> = session.successes(outcomes).into_iter().collect();
        plan.retain(|partition, _| changed.contains_key(partition));
    }

    let rows = plan.iter().map(|(partition, offset)| {
        json!({
            "topic": partition.topic(),
            "partition": partition.partition(),
            "from": commits.get(partition).map(|commit| commit.offset()),
            "to": offset,
            "executed": args.execute,
        })
    });
    if !plan.is_empty() {
        session.print(&["topic", "partition", "from", "to"], &Vec::from_iter(rows))?;
    }
    if !args.execute {
        crate::report("nothing was changed; add --execute to carry this out");
    }
    Ok(())
}

/// An offset outside the log goes to its nearer end, or the group would reset by its own policy.
async fn plan(
    session: &mut Session,
    partitions: &[TopicPartition],
    to: Position,
) -> Result<BTreeMap<TopicPartition, i64>> {
    let mut plan = match to {
        Position::Beginning => return Ok(session.offsets(partitions, OffsetAt::Beginning).await),
        Position::Time(millis) => {
            return Ok(session.offsets(partitions, OffsetAt::Time(millis)).await);
        }
        Position::End | Position::Offset(_) | Position::BeforeEnd(_) => {
            session.offsets(partitions, OffsetAt::End).await
        }
        _ => bail!("the offsets are where they are stored already; say where they should go"),
    };
    for (partition, beginning) in session.offsets(partitions, OffsetAt::Beginning).await {
        plan.entry(partition).and_modify(|end| {
            let wanted = match to {
                Position::Offset(offset) => offset,
                Position::BeforeEnd(count) => end.saturating_sub_unsigned(count),
                _ => *end,
            };
            *end = wanted.min(*end).max(beginning);
        });
    }
    Ok(plan)
}
