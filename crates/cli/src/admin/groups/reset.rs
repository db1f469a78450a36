//! `milena groups reset`.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use milena::TopicPartition;
use milena::admin::OffsetAt;
use milena::consumer::Position;
use serde_json::json;

use super::group::Group;
use super::{current_offsets, logs, obstacle, retry_topics};
use crate::admin::plan::{INCOMPLETE, NOT_EXECUTED, keep_successes};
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

    /// Only this topic; may be repeated [default: all in which the group has offsets, except a retry topic]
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
    if args.topics.is_empty() && !session.has_failed() {
        spare_retry_topics(session, args, &current, &mut plan).await?;
    }
    ensure!(!session.has_failed(), INCOMPLETE);
    if let Position::Offset(offset) = args.to
        && plan.values().any(|&planned| planned != offset)
    {
        crate::report(format!("where offset {offset} is outside the log, the nearer end is taken"));
    }
    if args.execute {
        let outcomes = match share {
            true => session.admin.alter_share_group_offsets(&args.group, plan.clone()).await,
            false => session.admin.alter_group_offsets(&args.group, plan.clone()).await,
        };
        keep_successes(session, &mut plan, outcomes);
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
        crate::report(NOT_EXECUTED);
    }
    Ok(())
}

/// Whether the group is one, or is to become one.
async fn is_share_group(session: &Session, args: &Args) -> Result<bool> {
    let id = &args.group;
    let Some(group) = Group::find(&session.admin, id).await? else {
        if !args.topics.is_empty() {
            crate::report(format!("there is no group {id:?}, so a reset creates it"));
        }
        return Ok(args.share);
    };
    ensure!(
        group.is_share() || !args.share,
        "{id:?} exists and is not a share group; leave out --share, or delete it first"
    );
    if let Some(problem) = group.in_use(id, "to be reset") {
        obstacle(problem, args.execute)?;
    }
    Ok(group.is_share())
}

/// Moving back in a retry topic repeats retries that have ended, and moving on drops those that
/// wait.
async fn spare_retry_topics(
    session: &mut Session,
    args: &Args,
    current: &BTreeMap<TopicPartition, Option<i64>>,
    plan: &mut BTreeMap<TopicPartition, i64>,
) -> Result<()> {
    let from = |partition: &TopicPartition| current.get(partition).copied().flatten();
    let moving = plan.iter().filter(|&(partition, &to)| from(partition) != Some(to));
    let logs = logs::read(session, moving.map(|(partition, _)| partition.topic()).collect()).await;
    let client = &session.client;
    for (topic, verdict) in retry_topics::recognise(client, &logs).await {
        match verdict {
            Ok(false) => {}
            Ok(true) => {
                plan.retain(|partition, _| partition.topic() != topic);
                crate::report(format!(
                    "{topic} is a retry topic, so its offsets stay where they are; \
                     -t {topic} moves them"
                ));
            }
            Err(cause) => {
                let doubt = format!("cannot tell whether {topic} is a retry topic: {cause}");
                // A reset is how a group gets past records that cannot be read, so that must work.
                match plan.iter().any(|(it, &to)| it.topic() == topic && from(it) > Some(to)) {
                    true => obstacle(
                        format!("{doubt}; to rewind it all the same, name the topics with -t"),
                        args.execute,
                    )?,
                    false => crate::report(doubt),
                }
            }
        }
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
