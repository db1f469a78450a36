//! Limits on what clients may use.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};
use kafka_protocol::protocol::StrBytes;

use super::dispatch::{Call, Item, ItemResults, Route};
use super::{Admin, Outcomes};
use crate::error::{Error, Result};
use crate::wire::str_bytes;

/// Whom a quota is for: a user, a client id, both together, or an IP address. A name of `None`
/// stands for the default, which covers all who have no quota of their own.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QuotaEntity(BTreeMap<String, Option<String>>);

impl QuotaEntity {
    /// A user.
    pub fn user(name: Option<&str>) -> Self {
        Self::of([("user", name)])
    }

    /// A client id, whoever uses it.
    pub fn client_id(id: Option<&str>) -> Self {
        Self::of([("client-id", id)])
    }

    /// A client id in the hands of one user.
    pub fn user_and_client_id(name: Option<&str>, id: Option<&str>) -> Self {
        Self::of([("user", name), ("client-id", id)])
    }

    /// An IP address.
    pub fn ip(address: Option<&str>) -> Self {
        Self::of([("ip", address)])
    }

    /// Its parts, each a kind (`user`, `client-id` or `ip`) and a name.
    pub fn parts(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|(kind, name)| (kind.as_str(), name.as_deref()))
    }

    fn of<'a>(parts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Self {
        Self(parts.into_iter().map(|(kind, name)| (kind.into(), name.map(Into::into))).collect())
    }

    fn from_wire<'a>(parts: impl Iterator<Item = (&'a StrBytes, &'a Option<StrBytes>)>) -> Self {
        Self::of(parts.map(|(kind, name)| (kind.as_str(), name.as_deref())))
    }
}

impl Item for QuotaEntity {
    fn label(&self, error: Error) -> Error {
        let parts = self.parts().map(|(kind, name)| match name {
            Some(name) => format!("{kind} {name:?}"),
            None => format!("the default {kind}"),
        });
        error.context(format_args!("the quotas of {}", Vec::from_iter(parts).join(" with ")))
    }
}

/// A change to one quota, such as `producer_byte_rate`.
#[derive(Debug, Clone, PartialEq)]
pub struct QuotaChange {
    name: String,
    limit: Option<f64>,
}

impl QuotaChange {
    /// Sets the limit.
    pub fn set(name: impl Into<String>, limit: f64) -> Self {
        Self { name: name.into(), limit: Some(limit) }
    }

    /// Lifts the limit.
    pub fn delete(name: impl Into<String>) -> Self {
        Self { name: name.into(), limit: None }
    }
}

impl Admin {
    /// Every quota that is set, by entity and name. It needs Kafka 2.6.
    pub async fn describe_quotas(&self) -> Result<BTreeMap<QuotaEntity, BTreeMap<String, f64>>> {
        self.dispatch_one(Route::Controller, |call| async move {
            let response = call.read(&DescribeClientQuotasRequest::default()).await?;
            Error::check_with(response.error_code, response.error_message.as_deref())?;
            let quotas = response.entries.iter().flatten().map(|entry| {
                let parts = entry.entity.iter().map(|part| (&part.entity_type, &part.entity_name));
                let limits = entry.values.iter().map(|limit| (limit.key.to_string(), limit.value));
                (QuotaEntity::from_wire(parts), limits.collect())
            });
            Ok(quotas.collect())
        })
        .await
    }

    /// Sets and lifts quotas. It needs Kafka 2.6.
    pub async fn alter_quotas(
        &self,
        changes: impl IntoIterator<Item = (QuotaEntity, impl IntoIterator<Item = QuotaChange>)>,
    ) -> Outcomes<QuotaEntity> {
        let changes: Vec<_> = changes
            .into_iter()
            .map(|(entity, changes)| (entity, Vec::from_iter(changes)))
            .collect();
        self.dispatch(changes, |_| Route::Controller, alter).await
    }
}

async fn alter(
    call: Call,
    changes: Vec<(QuotaEntity, Vec<QuotaChange>)>,
) -> ItemResults<QuotaEntity, ()> {
    let entries = changes.iter().map(|(entity, changes)| {
        let parts = entity.parts().map(|(kind, name)| {
            EntityData::default()
                .with_entity_type(str_bytes(kind))
                .with_entity_name(name.map(str_bytes))
        });
        let operations = changes.iter().map(|change| {
            OpData::default()
                .with_key(str_bytes(&change.name))
                .with_value(change.limit.unwrap_or_default())
                .with_remove(change.limit.is_none())
        });
        EntryData::default().with_entity(parts.collect()).with_ops(operations.collect())
    });
    let request = AlterClientQuotasRequest::default()
        .with_entries(entries.collect())
        .with_validate_only(call.validate_only());
    let results = call.submit(&request).await?.entries.into_iter().map(|result| {
        let parts = result.entity.iter().map(|part| (&part.entity_type, &part.entity_name));
        let outcome = Error::check_with(result.error_code, result.error_message.as_deref());
        (QuotaEntity::from_wire(parts), outcome)
    });
    Ok(results.collect())
}
