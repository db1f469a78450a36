//! `milena groups`.

use std::process::ExitCode;

use anyhow::Result;
use milena::GroupProtocol;
use serde_json::json;

use super::{Common, Session, lag, reset};
use crate::signals::Signals;

/// List, describe, reset and delete consumer groups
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
        json!({"group": group.id(), "state": group.state(), "protocol": protocol})
    });
    session.print(&["group", "state", "protocol"], &Vec::from_iter(groups)).map(drop)
}

/// As `group.protocol` has it.
pub(super) fn protocol_name(protocol: GroupProtocol) -> String {
    format!("{protocol:?}").to_lowercase()
}
