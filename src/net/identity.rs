//! Checking that a new connection leads to the cluster and the broker that it is meant for.
//!
//! An advertised address can lead anywhere: through a port-forward it often leads to a local
//! cluster, and in a pool of hosts to whichever broker took the address next.

use kafka_protocol::messages::{ApiVersionsResponse, MetadataRequest, MetadataResponse};

use super::channel::Channel;
use crate::config::Address;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::wire::{IdentityRequest, Request, Versions};

/// The cluster id and broker id that a new connection should lead to.
#[derive(Clone, Copy)]
pub(crate) struct ExpectedIds<'a> {
    pub(crate) cluster_id: &'a str,
    /// `None` where any broker of the cluster will do.
    pub(crate) broker: Option<i32>,
}

impl ExpectedIds<'_> {
    /// The request with which a broker of Kafka 4.4 or later does the check itself.
    pub(super) fn request(&self) -> Option<IdentityRequest<'_>> {
        Some(IdentityRequest { cluster_id: self.cluster_id, broker: self.broker? })
    }

    /// Checks the ids after SASL authentication. Before it, Kafka accepts any ids without checking
    /// them.
    pub(super) async fn check(
        &self,
        channel: &mut Channel,
        versions: &Versions,
        address: &Address,
    ) -> Result<()> {
        if let (Some(request), Ok(version)) = (self.request(), versions.pick::<IdentityRequest>()) {
            let response = channel.call(&request, version).await?;
            self.check_rejection(&response, channel, address).await?;
            return Error::check(response.error_code);
        }
        let metadata = describe(channel, versions.pick::<MetadataRequest>()?).await?;
        self.compare(&metadata, address)
    }

    /// Fails if the broker has refused the ids. Its refusal does not say what its own are.
    pub(super) async fn check_rejection(
        &self,
        response: &ApiVersionsResponse,
        channel: &mut Channel,
        address: &Address,
    ) -> Result<()> {
        if ErrorCode::new(response.error_code) != ErrorCode::REBOOTSTRAP_REQUIRED {
            return Ok(());
        }
        self.compare(&describe(channel, *MetadataRequest::VERSIONS.start()).await?, address)?;
        Err(wrong_broker("another broker of the cluster"))
    }

    /// Metadata does not say which broker wrote it, only who advertises the address now.
    fn compare(&self, metadata: &MetadataResponse, address: &Address) -> Result<()> {
        if let Some(found) = metadata.cluster_id.as_deref().filter(|&id| id != self.cluster_id) {
            return Err(wrong_cluster(found, self.cluster_id));
        }
        let there = metadata.brokers.iter().filter(|broker| {
            broker.host.as_str() == address.host && broker.port == i32::from(address.port)
        });
        let ids: Vec<i32> = there.map(|broker| broker.node_id.0).collect();
        match (self.broker, ids.first()) {
            (Some(wanted), Some(found)) if !ids.contains(&wanted) => {
                Err(wrong_broker(&format!("broker {found}")))
            }
            _ => Ok(()),
        }
    }
}

/// Metadata without topics, which needs no permission.
async fn describe(channel: &mut Channel, version: i16) -> Result<MetadataResponse> {
    let request = MetadataRequest::default().with_topics(Some(Vec::new()));
    let response = channel.call(&request, version).await?;
    Error::check(response.error_code).map(|()| response)
}

/// It starts out retriable, since the metadata that gave the address may be out of date.
pub(crate) fn wrong_cluster(found: &str, expected: &str) -> Error {
    let (found, expected) = (found.escape_debug(), expected.escape_debug());
    let text = format!("the address leads to cluster {found}, not to cluster {expected}");
    misrouted(ErrorCode::INCONSISTENT_CLUSTER_ID, &text)
}

fn wrong_broker(found: &str) -> Error {
    misrouted(ErrorCode::REBOOTSTRAP_REQUIRED, &format!("the address leads to {found}"))
}

fn misrouted(code: ErrorCode, text: &str) -> Error {
    Error::from_code(code, Some(text)).of_kind(ErrorKind::Connection).retriable(true)
}
