//! `milena topics delete`.

use anyhow::Result;
use milena::ErrorKind;
use serde_json::{Value, json};

use super::describe;
use crate::admin::{Common, Session, plan};

/// Delete topics at once, with all their records
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topics
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,

    /// Do not fail on a topic that does not exist
    #[arg(long)]
    if_exists: bool,

    /// Show how many partitions and records would go, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

impl Args {
    fn excuse(&self, error: &milena::Error) -> Option<&'static str> {
        (self.if_exists && error.kind() == ErrorKind::UnknownTopic).then_some("does not exist")
    }
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    if args.dry_run {
        return rehearse(session, args).await;
    }
    let outcomes = session.admin.delete_topics(&args.names).await;
    super::confirm(session, "deleted", outcomes, |error| args.excuse(error))
}

async fn rehearse(session: &mut Session, args: &Args) -> Result<()> {
    let mut rows = Vec::new();
    for (name, outcome) in session.admin.describe_topics(&args.names).await {
        match outcome {
            Ok(topic) => {
                if topic.is_internal() {
                    crate::report(format!(
                        "warning: topic {name} is Kafka's own, and holds the state of every group \
                         or transaction"
                    ));
                }
                let partitions = describe::partitions(session, &topic).await;
                rows.push(json!({
                    "topic": name,
                    "partitions": partitions.len(),
                    "records": records(&partitions),
                    "deleted": false,
                }));
            }
            Err(error) => match args.excuse(&error) {
                Some(reason) => crate::report(format!("topic {name} {reason}")),
                None => session.fail(&error),
            },
        }
    }
    if !rows.is_empty() {
        session.print(&["topic", "partitions", "records"], &rows)?;
    }
    crate::report(plan::DRY_RUN);
    Ok(())
}

/// Unknown if any partition's offsets are, since a part of the count would mislead.
fn records(partitions: &[Value]) -> Option<i64> {
    partitions.iter().try_fold(0, |sum: i64, partition| {
        sum.checked_add(partition["end"].as_i64()?.checked_sub(partition["beginning"].as_i64()?)?)
    })
}
