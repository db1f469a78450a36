//! `milena acls`.

mod create;
mod filter;
mod resources;
mod words;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use milena::admin::Acl;

use self::filter::{Filter, Reach};
use super::{Common, Session, plan};
use crate::signals::Signals;

/// List, create and delete access rules
#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the ACLs; for a resource, also those for a prefix of it or for *
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        common: Common,
    },
    Create(create::Args),
    Delete(DeleteArgs),
}

/// Delete ACLs. It shows the plan, and changes nothing without --execute
#[derive(clap::Args)]
pub(crate) struct DeleteArgs {
    /// Do not fail if no ACL matches
    #[arg(long)]
    if_exists: bool,

    /// Carry the plan out
    #[arg(long)]
    execute: bool,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    common: Common,
}

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    match args {
        Args::List { filter, common } => {
            common.run(signals, async |s| list(s, &filter).await).await
        }
        Args::Create(it) => it.common.run(signals, async |s| create::run(s, &it).await).await,
        Args::Delete(it) => it.common.run(signals, async |s| delete(s, &it).await).await,
    }
}

async fn list(session: &mut Session, filter: &Filter) -> Result<()> {
    let acls = filter.find(session, Reach::Applying).await?;
    session.print(words::COLUMNS, &Vec::from_iter(acls.iter().map(words::row))).map(drop)
}

async fn delete(session: &mut Session, args: &DeleteArgs) -> Result<()> {
    ensure!(
        args.filter.is_aimed(),
        "say which ACLs, with --principal or a resource such as --topic"
    );
    let mut acls = args.filter.find(session, Reach::Own).await?;
    // Those of kinds that are unknown here can look alike, and would share one outcome.
    acls.dedup();
    if acls.is_empty() {
        let problem = "no ACL matches; one for a prefix needs --pattern prefixed";
        ensure!(args.if_exists, problem);
        crate::report(problem);
    } else if args.execute {
        // Each is named in full, so that none goes that the plan does not show.
        let outcomes = session.admin.delete_acls(acls.clone()).await;
        acls = successes(session, acls.into_iter().zip(outcomes.into_iter().map(|(_, it)| it)));
    }
    plan::show(session, words::COLUMNS, acls.iter().map(words::row), args.execute)
}

/// Reports the ACLs that failed, whose errors do not name them, and gives the others.
fn successes<V>(
    session: &mut Session,
    outcomes: impl Iterator<Item = (Acl, milena::Result<V>)>,
) -> Vec<Acl> {
    let check = |(acl, outcome): (Acl, milena::Result<V>)| {
        let report = |error| session.fail(&format!("{}: {error}", words::summary(&acl)));
        outcome.map_err(report).is_ok().then_some(acl)
    };
    outcomes.filter_map(check).collect()
}
