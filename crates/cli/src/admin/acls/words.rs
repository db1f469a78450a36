//! The words for the parts of an ACL, which are the same in arguments and in output.

use std::net::{IpAddr, Ipv6Addr};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use milena::admin::{Acl, AclOperation, AclPermission, AclResource, PatternType};
use serde_json::{Value, json};

type Words<T> = &'static [(&'static str, T)];

pub(super) const COLUMNS: &[&str] =
    &["principal", "permission", "operation", "resource", "pattern", "name", "host"];

pub(super) const RESOURCES: Words<AclResource> = &[
    ("topic", AclResource::Topic),
    ("group", AclResource::Group),
    ("cluster", AclResource::Cluster),
    ("transactional-id", AclResource::TransactionalId),
    ("delegation-token", AclResource::DelegationToken),
    ("user", AclResource::User),
];

pub(super) const OPERATIONS: Words<AclOperation> = &[
    ("all", AclOperation::All),
    ("read", AclOperation::Read),
    ("write", AclOperation::Write),
    ("create", AclOperation::Create),
    ("delete", AclOperation::Delete),
    ("alter", AclOperation::Alter),
    ("describe", AclOperation::Describe),
    ("cluster-action", AclOperation::ClusterAction),
    ("describe-configs", AclOperation::DescribeConfigs),
    ("alter-configs", AclOperation::AlterConfigs),
    ("idempotent-write", AclOperation::IdempotentWrite),
    ("create-tokens", AclOperation::CreateTokens),
    ("describe-tokens", AclOperation::DescribeTokens),
];

pub(super) const PERMISSIONS: Words<AclPermission> =
    &[("allow", AclPermission::Allow), ("deny", AclPermission::Deny)];

pub(super) const PATTERNS: Words<PatternType> =
    &[("literal", PatternType::Literal), ("prefixed", PatternType::Prefixed)];

pub(super) fn parser<T: Copy + Send + Sync>(words: Words<T>) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(words.iter().map(|(word, _)| word)).try_map(move |given| {
        let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(&given));
        found.map(|&(_, value)| value).ok_or("no such word")
    })
}

pub(super) fn word<T: PartialEq>(words: Words<T>, value: T) -> &'static str {
    words.iter().find(|(_, it)| *it == value).map_or("unknown", |(word, _)| word)
}

pub(super) fn principal(text: &str) -> Result<String, &'static str> {
    match text.split_once(':') {
        Some((kind, name)) if !kind.is_empty() && !name.is_empty() => Ok(text.to_owned()),
        _ => Err("expected a type and a name, such as User:alice or User:*"),
    }
}

/// A broker stores any text as a host, but compares it only with a client's address.
pub(super) fn new_host(text: &str) -> Result<String, &'static str> {
    let address = text.split_once('/').map_or(text, |(network, _)| network);
    if text != "*" && address.parse::<IpAddr>().is_err() {
        return Err("expected an IP address or *, since Kafka does not look names up");
    }
    Ok(as_java_writes(text))
}

/// An IPv6 address matches only in this form, which leaves out no zeros between colons.
pub(super) fn as_java_writes(host: &str) -> String {
    let in_full = |address: Ipv6Addr| address.segments().map(|it| format!("{it:x}")).join(":");
    host.parse().map_or_else(|_| host.to_owned(), in_full)
}

pub(super) fn row(acl: &Acl) -> Value {
    json!({
        "principal": acl.principal(),
        "permission": word(PERMISSIONS, acl.permission()),
        "operation": word(OPERATIONS, acl.operation()),
        "resource": word(RESOURCES, acl.resource()),
        "pattern": word(PATTERNS, acl.pattern()),
        "name": acl.name(),
        "host": acl.host(),
    })
}

/// Names an ACL in an error.
pub(super) fn summary(acl: &Acl) -> String {
    let row = row(acl);
    Vec::from_iter(COLUMNS.iter().filter_map(|column| row[column].as_str())).join(" ")
}
