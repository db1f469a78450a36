//! `milena acls create`.

use anyhow::{Result, ensure};
use milena::admin::{Acl, AclOperation, AclPermission, AclResource, PatternType};

use super::resources::Resources;
use super::words::{self, OPERATIONS, PATTERNS, PERMISSIONS, RESOURCES, parser, word};
use crate::admin::{Common, Session, plan};

/// Create an ACL for each principal, operation, host and resource
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Whom it is for, such as User:alice; may be repeated
    #[arg(long, required = true, value_parser = words::principal)]
    principal: Vec<String>,

    /// What it allows or denies, comma-separated
    #[arg(long, required = true, value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = parser(OPERATIONS))]
    operation: Vec<AclOperation>,

    /// Whether it allows or denies
    #[arg(long, default_value = "allow", ignore_case = true, value_parser = parser(PERMISSIONS))]
    permission: AclPermission,

    /// The IP address that it is for; may be repeated
    #[arg(long, default_value = "*", value_parser = words::new_host)]
    host: Vec<String>,

    /// Whether a resource's name is whole, or the start of names
    #[arg(long, default_value = "literal", ignore_case = true, value_parser = parser(PATTERNS))]
    pattern: PatternType,

    /// Show the ACLs, and create none
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    resources: Resources,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let mut acls = acls(args)?;
    if !args.dry_run {
        let outcomes = session.admin.create_acls(acls).await;
        acls = super::successes(session, outcomes.into_iter());
    }
    let mut rows = Vec::from_iter(acls.iter().map(words::row));
    rows.iter_mut().for_each(|row| row["executed"] = (!args.dry_run).into());
    if !rows.is_empty() {
        session.print(words::COLUMNS, &rows)?;
    }
    if args.dry_run {
        crate::report(plan::DRY_RUN);
    }
    Ok(())
}

fn acls(args: &Args) -> Result<Vec<Acl>> {
    let resources = args.resources.named();
    ensure!(!resources.is_empty(), "name a resource, with an option such as --topic or --cluster");
    let is_miscased = |kind: &str| kind != "User" && kind.eq_ignore_ascii_case("User");
    ensure!(
        !args.principal.iter().filter_map(|it| it.split(':').next()).any(is_miscased),
        "a principal's type is compared exactly, so write it as User"
    );
    let is_prefixed = args.pattern == PatternType::Prefixed;
    let new = if args.permission == AclPermission::Deny { Acl::deny } else { Acl::allow };
    let mut acls = Vec::new();
    for (resource, name) in resources {
        // Such an ACL would be stored, and would match nothing.
        ensure!(
            !name.contains('*') || resource != AclResource::Topic || name == "*" && !is_prefixed,
            "* stands for all topics only as a whole literal name; for those that start alike, \
             give the start alone, with --pattern prefixed"
        );
        for &operation in &args.operation {
            ensure!(
                applies(operation, resource),
                "a {} has no operation {}; create its ACLs in a command of their own",
                word(RESOURCES, resource),
                word(OPERATIONS, operation),
            );
            for principal in &args.principal {
                let acl = new(principal, operation, resource, name);
                let acl = if is_prefixed { acl.prefixed() } else { acl };
                acls.extend(args.host.iter().map(|host| acl.clone().at_host(host)));
            }
        }
    }
    Ok(acls)
}

/// A broker would store any pair, but never asks about the others.
fn applies(operation: AclOperation, resource: AclResource) -> bool {
    use AclResource::{Cluster, Group, Topic, TransactionalId, User};
    match operation {
        AclOperation::Read | AclOperation::Delete => matches!(resource, Topic | Group),
        AclOperation::Write => matches!(resource, Topic | TransactionalId),
        AclOperation::Create | AclOperation::Alter => matches!(resource, Topic | Cluster),
        AclOperation::Describe => resource != User,
        AclOperation::DescribeConfigs | AclOperation::AlterConfigs => {
            matches!(resource, Topic | Group | Cluster)
        }
        AclOperation::ClusterAction | AclOperation::IdempotentWrite => resource == Cluster,
        AclOperation::CreateTokens | AclOperation::DescribeTokens => resource == User,
        _ => true,
    }
}
