//! `milena groups delete`.

use anyhow::Result;
use serde_json::json;

use super::group::{Group, is_not_found};
use crate::admin::plan::DRY_RUN;
use crate::admin::{Common, Session};
use crate::table::line;

/// Delete groups that have no members at once, with their offsets
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The groups
    #[arg(required = true, value_name = "GROUP")]
    groups: Vec<String>,

    /// Do not fail on a group that does not exist
    #[arg(long)]
    if_exists: bool,

    /// Show what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let outcomes = match args.dry_run {
        true => check(session, &args.groups).await,
        false => session.admin.delete_groups(&args.groups).await.into_iter().collect(),
    };
    let done = if args.dry_run { "would delete" } else { "deleted" };
    let (mut objects, mut text) = (Vec::new(), Vec::new());
    for (id, outcome) in outcomes {
        let said = match &outcome {
            Ok(()) => format!("{done} group {id}"),
            Err(error) if args.if_exists && is_not_found(error) => {
                format!("group {id} does not exist")
            }
            Err(error) => {
                session.fail(error);
                continue;
            }
        };
        // A dry run's objects are only those of the groups that would go.
        if outcome.is_ok() || !args.dry_run {
            objects.push(json!({"group": id, "deleted": outcome.is_ok() && !args.dry_run}));
        }
        text.extend(line(&said));
    }
    session.print_either(&objects, || text)?;
    if args.dry_run {
        crate::report(DRY_RUN);
    }
    Ok(())
}

/// What deleting would give, as far as can be seen. A group with members is reported and left out.
async fn check(session: &mut Session, ids: &[String]) -> Vec<(String, milena::Result<()>)> {
    let mut groups = Group::describe_all(&session.admin, ids).await;
    // Only the list has groups of other kinds, such as those of Kafka Streams.
    let listed = match groups.iter().any(|(_, group)| group.as_ref().is_err_and(is_not_found)) {
        true => session.admin.list_groups().await.inspect_err(|it| session.fail(it)).ok(),
        false => None,
    };
    groups.retain(|(id, group)| {
        let problem = group.as_ref().ok().and_then(|group| group.in_use(id, "to be deleted"));
        problem.inspect(|problem| session.fail(problem)).is_none()
    });
    let outcomes = groups.into_iter().map(|(id, group)| {
        let is_listed = || listed.iter().flatten().any(|group| group.id() == id);
        let outcome = match group {
            Err(error) if is_not_found(&error) && is_listed() => Ok(()),
            group => group.map(drop),
        };
        (id, outcome)
    });
    outcomes.collect()
}
