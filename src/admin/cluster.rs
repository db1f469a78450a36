//! The cluster's brokers.

use kafka_protocol::messages::MetadataRequest;

use super::Admin;
use super::dispatch::Route;
use crate::error::{Error, Result};

description! {
    /// A cluster and its live brokers.
    pub struct ClusterDescription {
        /// The id that the cluster was given when its storage was formatted.
        id: Option<String> => Option<&str>,
        /// The broker that takes changes. Under KRaft this is any broker, which passes them on.
        controller: Option<i32>,
        /// The live brokers, by id.
        brokers: Vec<BrokerDescription> => &[BrokerDescription],
    }
}

description! {
    /// One broker.
    pub struct BrokerDescription {
        /// Its id.
        id: i32,
        /// The host that it announces.
        host: String => &str,
        /// The port that it announces.
        port: u16,
        /// Its rack.
        rack: Option<String> => Option<&str>,
    }
}

impl Admin {
    /// The cluster's id, controller and live brokers.
    pub async fn describe_cluster(&self) -> Result<ClusterDescription> {
        self.dispatch_one(Route::Controller, |call| async move {
            let request = MetadataRequest::default().with_topics(Some(Vec::new()));
            let response = call.read(&request).await?;
            Error::check(response.error_code)?;
            let brokers = response.brokers.iter().map(|broker| BrokerDescription {
                id: broker.node_id.0,
                host: broker.host.to_string(),
                port: broker.port.try_into().unwrap_or(0),
                rack: broker.rack.as_deref().map(str::to_owned),
            });
            let mut brokers: Vec<_> = brokers.collect();
            brokers.sort_by_key(BrokerDescription::id);
            Ok(ClusterDescription {
                id: response.cluster_id.as_deref().map(str::to_owned),
                controller: Some(response.controller_id.0).filter(|&id| id >= 0),
                brokers,
            })
        })
        .await
    }
}
