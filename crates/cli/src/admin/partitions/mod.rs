//! `milena partitions`.

mod assignment_file;
mod elect;
mod producers;
mod reassign;
mod reassignments;

use std::process::ExitCode;

use anyhow::Result;

use super::Common;
use super::selection::Selection;
use crate::signals::Signals;

/// Move partitions, elect their leaders, and show their producers
#[derive(clap::Subcommand)]
pub(crate) enum Args {
    Reassign(reassign::Args),
    /// List the reassignments that are under way
    Reassignments {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        common: Common,
    },
    /// Stop reassignments. It shows the plan, and changes nothing without --execute
    CancelReassignments {
        #[command(flatten)]
        selection: Selection,
        /// Carry the plan out
        #[arg(long)]
        execute: bool,
        #[command(flatten)]
        common: Common,
    },
    ElectLeaders(elect::Args),
    Producers(producers::Args),
}

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    match args {
        Args::Reassign(it) => it.common.run(signals, async |s| reassign::run(s, &it).await).await,
        Args::Reassignments { selection, common } => {
            common.run(signals, async |s| reassignments::list(s, &selection).await).await
        }
        Args::CancelReassignments { selection, execute, common } => {
            common.run(signals, async |s| reassignments::cancel(s, &selection, execute).await).await
        }
        Args::ElectLeaders(it) => it.common.run(signals, async |s| elect::run(s, &it).await).await,
        Args::Producers(it) => it.common.run(signals, async |s| producers::run(s, &it).await).await,
    }
}
