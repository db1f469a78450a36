//! `milena groups reset`.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use milena::TopicPartition;
use milena::admin::OffsetAt;
use milena::consumer::Position;
use serde_json::json;

use super::find_share_group;
use crate::admin::{Common, Session};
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

    /// Only this topic; may be repeated [default: all in which the group has offsets]
    #[arg(short, long = "topic", value_name = "NAME")]
    topics: Vec<String>,

    /// Only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "N")]
    partitions: Vec<i32>,

    /// Make it a share group, if it does not exist yet
    #[arg(long)]
    share: bool,

    /// Carry the plan out
    #[arg(long)]
    execute: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let share = is_share_group(session, args).await?;
    let current = current_offsets(session, &args.group, share).await?;
    let mut partitions: Vec<TopicPartition> = match args.topics.as_slice() {
        [] => current.keys().cloned().collect(),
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
        let outcomes = match share {
            true => session.admin.alter_share_group_offsets(&args.group, plan.clone()).await,
            false => session.admin.alter_group_offsets(&args.group, plan.clone()).await,
        };
        let changed: BTreeMap<_, _> = session.successes(outcomes).into_iter().collect();
        plan.retain(|partition, _| changed.contains_key(partition));
    }

    let rows = plan.iter().map(|(partition, offset)| {
        json!({
            "topic": partition.topic(),
            "partition": partition.partition(),
            "from": current.get(partition).copied().flatten(),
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

/// Whether the group is one, or is to become one.
async fn is_share_group(session: &Session, args: &Args) -> Result<bool> {
    let id = &args.group;
    if let Some(group) = find_share_group(session, id).await? {
        let members = group.members().len();
        if members > 0 {
            let problem = format!(
                "share group {id:?} has members ({members}), and must have none to be reset; \
                 stop them first"
            );
            ensure!(!args.execute, problem);
            crate::report(problem);
        }
        return Ok(true);
    }
    if args.share && session.admin.describe_groups([id]).await.all().is_ok() {
        bail!("{id:?} exists and is not a share group; leave out --share, or delete it first");
    }
    Ok(args.share)
}

/// A share group can know a partition and have no start offset in it yet.
async fn current_offsets(
    session: &mut Session,
    group: &str,
    share: bool,
) -> Result<BTreeMap<TopicPartition, Option<i64>>> {
    if share {
        let offsets = session.admin.list_share_group_offsets(group).await?;
        let offsets = session.successes(offsets).into_iter();
        Ok(offsets.map(|(partition, offset)| (partition, offset.start_offset())).collect())
    } else {
        let commits = session.admin.list_group_offsets(group).await?.into_iter();
        Ok(commits.map(|(partition, commit)| (partition, Some(commit.offset()))).collect())
    }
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
