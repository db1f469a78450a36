//! Access rules.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use super::dispatch::{Call, Item, ItemResults, Route, without_input};
use super::{Admin, Outcomes};
use crate::error::{Error, Result};
use crate::wire::str_bytes;

/// In a filter, the code that matches every value of an enum.
const ANY: i8 = 1;

coded! {
    /// The kind of thing that a rule guards.
    pub enum AclResource {
        /// Topics.
        Topic = 2,
        /// Groups.
        Group = 3,
        /// The cluster, whose name is always `kafka-cluster`.
        Cluster = 4,
        /// Transactional ids.
        TransactionalId = 5,
        /// Delegation tokens.
        DelegationToken = 6,
        /// Users, for whom tokens are made.
        User = 7,
    }
}

coded! {
    /// How a rule's name is compared with a resource's.
    pub enum PatternType {
        /// The same name, or any name if the rule's is `*`.
        Literal = 3,
        /// Every name that starts with the rule's.
        Prefixed = 4,
    }
}

coded! {
    /// What a rule allows or denies.
    pub enum AclOperation {
        /// Everything.
        All = 2,
        /// Consuming, and being in a group.
        Read = 3,
        /// Producing.
        Write = 4,
        /// Creating topics.
        Create = 5,
        /// Deleting topics, records and groups.
        Delete = 6,
        /// Adding partitions, and changing the cluster's rules and replicas.
        Alter = 7,
        /// Reading metadata and offsets.
        Describe = 8,
        /// Acting as a broker.
        ClusterAction = 9,
        /// Reading configs.
        DescribeConfigs = 10,
        /// Changing configs.
        AlterConfigs = 11,
        /// Producing with idempotence, on brokers before 2.8.
        IdempotentWrite = 12,
        /// Making delegation tokens for a user.
        CreateTokens = 13,
        /// Describing a user's delegation tokens.
        DescribeTokens = 14,
    }
}

coded! {
    /// Whether a rule allows or denies. A denial wins.
    pub enum AclPermission {
        /// It denies.
        Deny = 2,
        /// It allows.
        Allow = 3,
    }
}

description! {
    /// One ACL: a rule that allows or denies an operation on a resource.
    ///
    /// ```
    /// use milena::admin::{Acl, AclOperation, AclResource};
    ///
    /// let rule = Acl::allow("User:billing", AclOperation::Read, AclResource::Topic, "orders.").prefixed();
    /// ```
    #[derive(PartialOrd, Ord, Hash)]
    pub struct Acl {
        /// The kind of resource.
        resource: AclResource,
        /// The resource's name, or the start of it.
        name: String => &str,
        /// How the name is compared.
        pattern: PatternType,
        /// Whom the rule is for, such as `User:alice`.
        principal: String => &str,
        /// The IP address that the rule is for, or `*`.
        host: String => &str,
        /// What is allowed or denied.
        operation: AclOperation,
        /// Whether it is allowed or denied.
        permission: AclPermission,
    }
}

impl Acl {
    /// Lets `principal` do `operation` on the named resource, from any host.
    pub fn allow(
        principal: impl Into<String>,
        operation: AclOperation,
        resource: AclResource,
        name: impl Into<String>,
    ) -> Self {
        Self {
            resource,
            name: name.into(),
            pattern: PatternType::Literal,
            principal: principal.into(),
            host: "*".to_owned(),
            operation,
            permission: AclPermission::Allow,
        }
    }

    /// Forbids what [`allow`](Self::allow) would let.
    pub fn deny(
        principal: impl Into<String>,
        operation: AclOperation,
        resource: AclResource,
        name: impl Into<String>,
    ) -> Self {
        Self {
            permission: AclPermission::Deny,
            ..Self::allow(principal, operation, resource, name)
        }
    }

    /// Makes the rule cover every name that starts with its own.
    #[must_use]
    pub fn prefixed(self) -> Self {
        Self { pattern: PatternType::Prefixed, ..self }
    }

    /// Limits the rule to one IP address.
    #[must_use]
    pub fn at_host(self, host: impl Into<String>) -> Self {
        Self { host: host.into(), ..self }
    }
}

impl Item for Acl {}

/// Chooses rules by the fields that are set. A rule converts to the filter for just itself.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[must_use]
pub struct AclFilter {
    resource: i8,
    name: Option<String>,
    pattern: i8,
    principal: Option<String>,
    host: Option<String>,
    operation: i8,
    permission: i8,
}

impl AclFilter {
    /// Every rule.
    pub fn any() -> Self {
        let (name, principal, host) = (None, None, None);
        Self { resource: ANY, name, pattern: ANY, principal, host, operation: ANY, permission: ANY }
    }

    /// Only rules on this kind of resource.
    pub fn resource(self, resource: AclResource) -> Self {
        Self { resource: resource as i8, ..self }
    }

    /// Only rules with this very name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Only rules that compare names this way.
    pub fn pattern(self, pattern: PatternType) -> Self {
        Self { pattern: pattern as i8, ..self }
    }

    /// Only rules for this principal.
    pub fn principal(self, principal: impl Into<String>) -> Self {
        Self { principal: Some(principal.into()), ..self }
    }

    /// Only rules for this host.
    pub fn host(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// Only rules about this operation.
    pub fn operation(self, operation: AclOperation) -> Self {
        Self { operation: operation as i8, ..self }
    }

    /// Only rules that allow, or only those that deny.
    pub fn permission(self, permission: AclPermission) -> Self {
        Self { permission: permission as i8, ..self }
    }
}

impl From<Acl> for AclFilter {
    fn from(acl: Acl) -> Self {
        (Self::any().resource(acl.resource).name(acl.name).pattern(acl.pattern))
            .principal(acl.principal)
            .host(acl.host)
            .operation(acl.operation)
            .permission(acl.permission)
    }
}

impl Item for AclFilter {}

impl Admin {
    /// Adds rules.
    pub async fn create_acls(&self, acls: impl IntoIterator<Item = Acl>) -> Outcomes<Acl> {
        self.dispatch(without_input(acls), |_| Route::Controller, create).await
    }

    /// The rules that match a filter, in order.
    pub async fn describe_acls(&self, filter: AclFilter) -> Result<Vec<Acl>> {
        self.dispatch_one(Route::Controller, move |call| describe(call, filter.clone())).await
    }

    /// Deletes the rules that match each filter, and gives them.
    pub async fn delete_acls(
        &self,
        filters: impl IntoIterator<Item = impl Into<AclFilter>>,
    ) -> Outcomes<AclFilter, Vec<Acl>> {
        self.dispatch(without_input(filters), |_| Route::Controller, delete).await
    }
}

async fn create(call: Call, acls: Vec<(Acl, ())>) -> ItemResults<Acl, ()> {
    let creations = acls.iter().map(|(acl, ())| {
        AclCreation::default()
            .with_resource_type(acl.resource as i8)
            .with_resource_name(str_bytes(&acl.name))
            .with_resource_pattern_type(acl.pattern as i8)
            .with_principal(str_bytes(&acl.principal))
            .with_host(str_bytes(&acl.host))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    });
    let request = CreateAclsRequest::default().with_creations(creations.collect());
    let results = call.change(&request).await?.results.into_iter();
    let outcomes = results.map(|r| Error::check_with(r.error_code, r.error_message.as_deref()));
    Ok(acls.into_iter().map(|(acl, ())| acl).zip(outcomes).collect())
}

async fn describe(call: Call, filter: AclFilter) -> Result<Vec<Acl>> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(filter.resource)
        .with_resource_name_filter(filter.name.as_deref().map(str_bytes))
        .with_pattern_type_filter(filter.pattern)
        .with_principal_filter(filter.principal.as_deref().map(str_bytes))
        .with_host_filter(filter.host.as_deref().map(str_bytes))
        .with_operation(filter.operation)
        .with_permission_type(filter.permission);
    let response = call.read(&request).await?;
    Error::check_with(response.error_code, response.error_message.as_deref())?;

    let mut acls = Vec::new();
    for resource in &response.resources {
        acls.extend(resource.acls.iter().map(|acl| Acl {
            resource: AclResource::from_code(resource.resource_type),
            name: resource.resource_name.to_string(),
            pattern: PatternType::from_code(resource.pattern_type),
            principal: acl.principal.to_string(),
            host: acl.host.to_string(),
            operation: AclOperation::from_code(acl.operation),
            permission: AclPermission::from_code(acl.permission_type),
        }));
    }
    acls.sort();
    Ok(acls)
}

async fn delete(call: Call, filters: Vec<(AclFilter, ())>) -> ItemResults<AclFilter, Vec<Acl>> {
    let entries = filters.iter().map(|(filter, ())| {
        DeleteAclsFilter::default()
            .with_resource_type_filter(filter.resource)
            .with_resource_name_filter(filter.name.as_deref().map(str_bytes))
            .with_pattern_type_filter(filter.pattern)
            .with_principal_filter(filter.principal.as_deref().map(str_bytes))
            .with_host_filter(filter.host.as_deref().map(str_bytes))
            .with_operation(filter.operation)
            .with_permission_type(filter.permission)
    });
    let request = DeleteAclsRequest::default().with_filters(entries.collect());
    let outcomes = call.change(&request).await?.filter_results.into_iter().map(|result| {
        Error::check_with(result.error_code, result.error_message.as_deref())?;
        let deleted = result.matching_acls.iter().map(|acl| {
            Error::check_with(acl.error_code, acl.error_message.as_deref()).map(|()| Acl {
                resource: AclResource::from_code(acl.resource_type),
                name: acl.resource_name.to_string(),
                pattern: PatternType::from_code(acl.pattern_type),
                principal: acl.principal.to_string(),
                host: acl.host.to_string(),
                operation: AclOperation::from_code(acl.operation),
                permission: AclPermission::from_code(acl.permission_type),
            })
        });
        deleted.collect()
    });
    Ok(filters.into_iter().map(|(filter, ())| filter).zip(outcomes).collect())
}
