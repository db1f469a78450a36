//! `milena topics`.

mod add_partitions;
mod create;
mod delete;
mod delete_records;
mod describe;

use std::process::ExitCode;

use anyhow::Result;
use milena::admin::Outcomes;
use serde_json::json;

use super::{Common, Session};
use crate::signals::Signals;
use crate::table::line;

/// List, describe, create, grow, trim and delete topics
#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the topics
    List {
        /// Include Kafka's own, such as __consumer_offsets
        #[arg(long)]
        internal: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Show each partition's leader, replicas and offsets, and the configs set on the topic
    Describe {
        /// The topics
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        common: Common,
    },
    Create(create::Args),
    AddPartitions(add_partitions::Args),
    Delete(delete::Args),
    DeleteRecords(delete_records::Args),
}

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    match args {
        Args::List { internal, common } => {
            common.run(signals, async |s| describe::list(s, internal).await).await
        }
        Args::Describe { names, common } => {
            common.run(signals, async |s| describe::describe(s, names).await).await
        }
        Args::Create(it) => it.common.run(signals, async |s| create::run(s, &it).await).await,
        Args::AddPartitions(it) => {
            it.common.run(signals, async |s| add_partitions::run(s, &it).await).await
        }
        Args::Delete(it) => it.common.run(signals, async |s| delete::run(s, &it).await).await,
        Args::DeleteRecords(it) => {
            it.common.run(signals, async |s| delete_records::run(s, &it).await).await
        }
    }
}

/// Says what was `done` to each topic. For an error that is no failure, `excuse` gives the words
/// that say why there was nothing to do.
fn confirm(
    session: &mut Session,
    done: &str,
    outcomes: Outcomes<String>,
    excuse: impl Fn(&milena::Error) -> Option<&'static str>,
) -> Result<()> {
    for (name, outcome) in outcomes {
        let text = match outcome.as_ref().map_err(|error| (excuse(error), error)) {
            Ok(()) => format!("{done} topic {name}"),
            Err((Some(reason), _)) => format!("topic {name} {reason}"),
            Err((None, error)) => {
                session.fail(error);
                continue;
            }
        };
        session.print_either(&[json!({"topic": name, done: outcome.is_ok()})], || line(&text))?;
    }
    Ok(())
}
