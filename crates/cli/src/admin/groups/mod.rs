//! `milena groups`.

mod delete;
mod delete_offsets;
mod describe;
mod group;
mod lag;
mod logs;
mod overview;
mod reset;
mod retry_topics;
mod survey;
mod watch;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use milena::{GroupProtocol, TopicPartition};
use serde_json::json;

use super::{Common, Session};
use crate::signals::Signals;

/// What stands in the place of a share group's protocol.
const SHARE: &str = "share";

/// List, describe, reset and delete consumer groups and share groups
#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the groups
    List(Common),
    Lag(overview::Args),
    Describe(describe::Args),
    Reset(reset::Args),
    Delete(delete::Args),
    DeleteOffsets(delete_offsets::Args),
}

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    match args {
        Args::List(common) => common.run(signals, list).await,
        Args::Lag(it) => it.common.run(signals, async |s| overview::run(s, &it).await).await,
        Args::Describe(it) => it.common.run(signals, async |s| describe::run(s, &it).await).await,
        Args::Reset(it) => it.common.run(signals, async |s| reset::run(s, &it).await).await,
        Args::Delete(it) => it.common.run(signals, async |s| delete::run(s, &it).await).await,
        Args::DeleteOffsets(it) => {
            it.common.run(signals, async |s| delete_offsets::run(s, &it).await).await
        }
    }
}

async fn list(session: &mut Session) -> Result<()> {
    let groups = session.admin.list_groups().await?.into_iter().map(|group| {
        let protocol = group.protocol().map(protocol_name);
        let protocol = if group.is_share_group() { Some(SHARE.to_owned()) } else { protocol };
        json!({"group": group.id(), "state": group.state(), "protocol": protocol})
    });
    session.print(&["group", "state", "protocol"], &Vec::from_iter(groups)).map(drop)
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

/// An obstacle ends a run with `--execute`. Without, it is told and the plan is still shown.
fn obstacle(problem: String, execute: bool) -> Result<()> {
    anyhow::ensure!(!execute, problem);
    crate::report(problem);
    Ok(())
}

/// As `group.protocol` has it.
fn protocol_name(protocol: GroupProtocol) -> String {
    format!("{protocol:?}").to_lowercase()
}
