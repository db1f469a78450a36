//! `milena partitions elect-leaders`.

use anyhow::Result;
use milena::admin::{Election, PartitionDescription};
use serde_json::json;

use crate::admin::selection::{self, Selection};
use crate::admin::{Common, Session, plan};

/// Give partitions back to their preferred leaders. It shows the plan, and changes nothing without
/// --execute
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,

    /// Instead, let any running replica lead where none does. The records that it lacks are lost
    #[arg(long)]
    unclean: bool,

    /// Carry the plan out
    #[arg(long)]
    execute: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let mut partitions = args.selection.find(session).await?;
    let election = if args.unclean { Election::Unclean } else { Election::Preferred };
    // The controller chooses the winner of an unclean election.
    let winner =
        |it: &PartitionDescription| it.replicas().first().copied().filter(|_| !args.unclean);
    partitions.retain(|_, it| it.leader().is_none() || !args.unclean && it.leader() != winner(it));
    if partitions.is_empty() {
        let leader = if args.unclean { "a leader" } else { "its preferred leader" };
        crate::report(format!("no election is needed: each partition has {leader}"));
        return Ok(());
    }
    partitions.retain(|partition, it| {
        let behind = winner(it).filter(|id| !it.in_sync_replicas().contains(id));
        if let Some(id) = behind {
            session
                .fail(&format!("{partition}: its preferred leader, broker {id}, is not in sync"));
        }
        behind.is_none()
    });
    if args.unclean {
        crate::report("an unclean election loses the records that the new leader has not copied");
    }
    if args.execute {
        let outcomes = session.admin.elect_leaders(election, partitions.keys()).await;
        plan::keep_successes(session, &mut partitions, outcomes);
    }
    let rows = partitions.iter().map(|(partition, it)| {
        let fields = json!({
            "replicas": it.replicas(),
            "in_sync": it.in_sync_replicas(),
            "from": it.leader(),
            "to": winner(it),
        });
        selection::row(partition, fields)
    });
    let columns = ["topic", "partition", "replicas", "in_sync", "from", "to"];
    plan::show(session, &columns, rows, args.execute)
}
