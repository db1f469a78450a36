//! The options that name what an ACL guards.

use milena::admin::AclResource;

/// The one name that the cluster has as a resource.
const CLUSTER: &str = "kafka-cluster";

/// Each option names it, since a heading for the whole struct would take in those that follow.
const HEADING: &str = "Resources (each may be repeated)";

#[derive(clap::Args)]
pub(crate) struct Resources {
    /// A topic
    #[arg(short, long, value_name = "NAME", help_heading = HEADING)]
    topic: Vec<String>,

    /// A group
    #[arg(short, long, value_name = "NAME", help_heading = HEADING)]
    group: Vec<String>,

    /// A transactional id
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    transactional_id: Vec<String>,

    /// The cluster itself
    #[arg(long, help_heading = HEADING)]
    cluster: bool,

    /// A delegation token, by its id
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    delegation_token: Vec<String>,

    /// A user for whom delegation tokens are made
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    token_owner: Vec<String>,
}

impl Resources {
    pub(super) fn named(&self) -> Vec<(AclResource, &str)> {
        let kinds = [
            (AclResource::Topic, &self.topic),
            (AclResource::Group, &self.group),
            (AclResource::TransactionalId, &self.transactional_id),
            (AclResource::DelegationToken, &self.delegation_token),
            (AclResource::User, &self.token_owner),
        ];
        (kinds.into_iter())
            .flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.as_str())))
            .chain(self.cluster.then_some((AclResource::Cluster, CLUSTER)))
            .collect()
    }
}
