//! Metadata and DescribeCluster.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, MetadataResponse,
};
use uuid::Uuid;

use super::{Context, Handler, code_of, named, nullable, text};
use crate::layout::{Layout, Placement, check_name};
use crate::state::State;
use crate::{Code, TopicPartition, TopicSpec};

impl Handler for MetadataRequest {
    type Response = MetadataResponse;

    fn partitions(&self, state: &State, _: i32) -> Vec<TopicPartition> {
        let names = self.topics.iter().flatten().filter_map(|topic| {
            state.layout.resolve(topic.name.as_ref().map_or("", |name| name), topic.topic_id).ok()
        });
        names.flat_map(|name| named(name, [-1].into_iter())).collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> MetadataResponse {
        let response = MetadataResponse::default().with_throttle_time_ms(cx.throttle_ms());
        if let Some(code @ Code::RebootstrapRequired) = cx.strikes.error() {
            return response.with_error_code(code.code());
        }
        let mut state = cx.state();
        let asked = self.topics.as_ref().filter(|topics| cx.version > 0 || !topics.is_empty());
        let asked: BTreeSet<(Option<&str>, Uuid)> = match asked {
            Some(topics) => {
                let by_name = |name: &&str| !name.is_empty() || cx.version < 12;
                let keys = topics.iter().map(|topic| {
                    match topic.name.as_ref().map(|name| name.as_str()).filter(by_name) {
                        Some(name) => (Some(name), Uuid::nil()),
                        None => (None, topic.topic_id),
                    }
                });
                keys.collect()
            }
            None => view(&state, cx).topics.values().map(|topic| (None, topic.id)).collect(),
        };
        let mut topics = Vec::new();
        for (name, id) in asked {
            let name = name.map_or_else(|| view(&state, cx).name_of(id), Ok).map(str::to_owned);
            let topic = MetadataResponseTopic::default().with_topic_id(id);
            topics.push(match name {
                Ok(name) => {
                    let create = self.allow_auto_topic_creation;
                    cx.attempt_on(&name, -1, || describe(&mut state, cx, &name, create))
                        .unwrap_or_else(|code| topic.with_error_code(code.code()))
                        .with_name(Some(text(&name)))
                }
                Err(code) if cx.version >= 12 => topic.with_name(None).with_error_code(code.code()),
                Err(_) => topic.with_error_code(Code::InvalidRequest.code()),
            });
        }
        let layout = view(&state, cx);
        let brokers = layout.running().map(|(id, broker)| {
            MetadataResponseBroker::default()
                .with_node_id(id.into())
                .with_host(text(&broker.host))
                .with_port(broker.port.into())
                .with_rack(nullable(broker.rack.as_deref()))
        });
        response
            .with_brokers(brokers.collect())
            .with_cluster_id(Some(text(state.settings.cluster_id())))
            .with_controller_id(layout.controller.into())
            .with_topics(topics)
    }
}

impl Handler for DescribeClusterRequest {
    type Response = DescribeClusterResponse;

    async fn handle(&self, cx: &Context<'_>) -> DescribeClusterResponse {
        let response = DescribeClusterResponse::default().with_throttle_time_ms(cx.throttle_ms());
        let endpoint = cx.attempt(|| match self.endpoint_type {
            1 => Ok(()),
            2 => Err(Code::MismatchedEndpointType),
            _ => Err(Code::UnsupportedEndpointType),
        });
        if endpoint.is_err() {
            return response.with_error_code(code_of(&endpoint));
        }
        let state = cx.state();
        let layout = view(&state, cx);
        let listed = layout.brokers.iter().filter(|it| it.1.running || self.include_fenced_brokers);
        let brokers = listed.map(|(&id, broker)| {
            DescribeClusterBroker::default()
                .with_broker_id(id.into())
                .with_host(text(&broker.host))
                .with_port(broker.port.into())
                .with_rack(nullable(broker.rack.as_deref()))
                .with_is_fenced(!broker.running)
        });
        response
            .with_cluster_id(text(state.settings.cluster_id()))
            .with_controller_id(layout.controller.into())
            .with_brokers(brokers.collect())
    }
}

/// The metadata as the broker believes it to be.
fn view<'a>(state: &'a State, cx: &Context<'_>) -> &'a Layout {
    let frozen = state.nodes.get(&cx.broker).and_then(|node| node.frozen_layout.as_ref());
    frozen.unwrap_or(&state.layout)
}

fn describe(
    state: &mut State,
    cx: &Context<'_>,
    name: &str,
    create: bool,
) -> Result<MetadataResponseTopic, Code> {
    check_name(name)?;
    if let Some(partitions) = state.settings.auto_create_partitions
        && create
        && state.layout.topic(name).is_err()
    {
        // Creation is asynchronous on a broker, so the request that starts it sees no topic yet.
        state.create_topic(TopicSpec::new(name, partitions))?;
        return Err(Code::UnknownTopicOrPartition);
    }
    let layout = view(state, cx);
    let topic = layout.topic(name)?;
    let partitions = (0..).zip(&topic.partitions).map(|(index, placement)| {
        let injected = cx.attempt_on(name, index, || Ok(()));
        let leader = injected.and(placement.leader.ok_or(Code::LeaderNotAvailable));
        partition(layout, placement)
            .with_partition_index(index)
            .with_error_code(code_of(&leader))
            .with_leader_id(leader.unwrap_or(-1).into())
    });
    let described = MetadataResponseTopic::default().with_topic_id(topic.id);
    Ok(described.with_partitions(partitions.collect()))
}

fn partition(layout: &Layout, placement: &Placement) -> MetadataResponsePartition {
    let replicas = placement.replicas.iter().copied().map(BrokerId);
    MetadataResponsePartition::default()
        .with_leader_epoch(placement.epoch)
        .with_replica_nodes(replicas.clone().collect())
        .with_isr_nodes(layout.in_sync(placement).map(BrokerId).collect())
        .with_offline_replicas(replicas.filter(|id| !layout.is_running(id.0)).collect())
}
