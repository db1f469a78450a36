//! `milena groups`.

mod lag;
mod reset;
mod share_lag;

use std::process::ExitCode;

use anyhow::Result;
use milena::admin::ShareGroupDescription;
use milena::{ErrorCode, ErrorKind, GroupProtocol};
use serde_json::json;

use super::{Common, Session};
use crate::signals::Signals;

/// What stands in the place of a share group's protocol.
pub(super) const SHARE: &str = "share";

/// List, describe, reset and delete consumer groups and share groups
#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the groups
    List(Common),
    Describe(lag::Args),
    Reset(reset::Args),
    /// Delete groups that have no members, with their offsets
    Delete {
        /// The groups
        #[arg(required = true, value_name = "GROUP")]
        groups: Vec<String>,
        #[command(flatten)]
        common: Common,
    },
}

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    match args {
        Args::List(common) => common.run(signals, list).await,
        Args::Describe(args) => args.common.run(signals, async |s| lag::run(s, &args).await).await,
        Args::Reset(args) => args.common.run(signals, async |s| reset::run(s, &args).await).await,
        Args::Delete { groups, common } => {
            let delete = async |session: &mut Session| {
                let outcomes = session.admin.delete_groups(groups).await;
                session.confirm("deleted", "group", outcomes)
            };
            common.run(signals, delete).await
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

/// The share group with this id. A cluster that is too old for share groups has none.
pub(super) async fn find_share_group(
    session: &Session,
    id: &str,
) -> milena::Result<Option<ShareGroupDescription>> {
    match session.admin.describe_share_groups([id]).await.all() {
        Ok(mut groups) => Ok(groups.pop()),
        Err(error) if is_not_found(&error) || error.kind() == ErrorKind::Unsupported => Ok(None),
        // Only a classic group may have an empty id.
        Err(error) if error.code() == Some(ErrorCode::INVALID_GROUP_ID) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Brokers also say this of a group that is of another kind than was asked for.
pub(super) fn is_not_found(error: &milena::Error) -> bool {
    error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND)
}

/// As `group.protocol` has it.
pub(super) fn protocol_name(protocol: GroupProtocol) -> String {
    format!("{protocol:?}").to_lowercase()
}
