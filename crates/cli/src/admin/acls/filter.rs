//! The options that choose among the ACLs that exist.

use anyhow::Result;
use milena::admin::{Acl, AclFilter, AclOperation, AclPermission, PatternType};

use super::resources::Resources;
use super::words::{self, OPERATIONS, PATTERNS, PERMISSIONS, as_java_writes, parser};
use crate::admin::Session;

#[derive(clap::Args)]
pub(crate) struct Filter {
    /// Only those for this principal, such as User:alice; may be repeated
    #[arg(long, value_parser = words::principal)]
    principal: Vec<String>,

    /// Only those about these operations, comma-separated
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = parser(OPERATIONS))]
    operation: Vec<AclOperation>,

    /// Only those that allow, or that deny
    #[arg(long, ignore_case = true, value_parser = parser(PERMISSIONS))]
    permission: Option<AclPermission>,

    /// Only those for this IP address, or for *; may be repeated
    #[arg(long)]
    host: Vec<String>,

    /// Only those with this pattern, and exactly the given names
    #[arg(long, ignore_case = true, value_parser = parser(PATTERNS))]
    pattern: Option<PatternType>,

    #[command(flatten)]
    resources: Resources,
}

/// Which ACLs a resource's name chooses, unless `--pattern` says.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    /// The literal ones of that name, which guard nothing else.
    Own,
    /// Also those that guard it by a prefix or by `*`.
    Applying,
}

impl Filter {
    /// Whether it names a resource or a principal, and so is not about the whole cluster's ACLs.
    pub(super) fn is_aimed(&self) -> bool {
        !self.principal.is_empty() || !self.resources.named().is_empty()
    }

    /// The choice is made here, since a broker's filter takes only one value for each field.
    pub(super) async fn find(&self, session: &Session, reach: Reach) -> Result<Vec<Acl>> {
        let mut acls = session.admin.describe_acls(AclFilter::any()).await?;
        let resources = self.resources.named();
        acls.retain(|acl| {
            is_among(&resources, |&(kind, name)| {
                kind == acl.resource() && self.matches_name(acl, name, reach)
            }) && is_among(&self.principal, |it| it == acl.principal())
                && is_among(&self.operation, |&it| it == acl.operation())
                && is_among(&self.host, |it| as_java_writes(it) == as_java_writes(acl.host()))
                && self.permission.is_none_or(|it| it == acl.permission())
                && self.pattern.is_none_or(|it| it == acl.pattern())
        });
        Ok(acls)
    }

    fn matches_name(&self, acl: &Acl, name: &str, reach: Reach) -> bool {
        match (self.pattern, reach, acl.pattern()) {
            (Some(_), _, _) | (None, Reach::Own, PatternType::Literal) => acl.name() == name,
            (None, Reach::Own, _) => false,
            (None, Reach::Applying, PatternType::Prefixed) => name.starts_with(acl.name()),
            (None, Reach::Applying, _) => [name, "*"].contains(&acl.name()),
        }
    }
}

/// An option that is not given lets everything through.
fn is_among<T>(given: &[T], matches: impl Fn(&T) -> bool) -> bool {
    given.is_empty() || given.iter().any(matches)
}
