//! DescribeConfigs and IncrementalAlterConfigs, for groups only.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{
    DescribeConfigsRequest, DescribeConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse,
};

use super::{Context, Handler, code_of, nullable, text};
use crate::Code;
use crate::state::State;

/// The resource type.
const GROUP: i8 = 32;

// Operations.
const SET: i8 = 0;
const DELETE: i8 = 1;

// Sources.
const DEFAULT_CONFIG: i8 = 5;
const DYNAMIC_GROUP_CONFIG: i8 = 8;

// Types.
const BOOLEAN: i8 = 1;
const STRING: i8 = 2;
const INT: i8 = 3;

impl Handler for DescribeConfigsRequest {
    type Response = DescribeConfigsResponse;

    async fn handle(&self, cx: &Context<'_>) -> DescribeConfigsResponse {
        let mut seen = BTreeSet::new();
        let resources = self.resources.iter();
        let distinct = resources.filter(|it| seen.insert((it.resource_type, &it.resource_name)));
        let results = distinct.map(|resource| {
            let result = cx.attempt(|| describe(&cx.state(), resource, cx.version));
            DescribeConfigsResult::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
                .with_error_code(code_of(&result))
                .with_error_message(nullable(unserved(resource.resource_type)))
                .with_configs(result.unwrap_or_default())
        });
        DescribeConfigsResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_results(results.collect())
    }
}

fn describe(
    state: &State,
    resource: &DescribeConfigsResource,
    version: i16,
) -> Result<Vec<DescribeConfigsResourceResult>, Code> {
    check(resource.resource_type, &resource.resource_name)?;
    let keys = resource.configuration_keys.as_deref().unwrap_or_default();
    let entries = state.group_config(&resource.resource_name).entries();
    let wanted = entries.filter(|it| keys.is_empty() || keys.iter().any(|key| **key == *it.0));
    let configs = wanted.map(|(name, value, is_set)| {
        let kind = match value {
            _ if version < 3 => 0,
            _ if value.parse::<i32>().is_ok() => INT,
            _ if name.ends_with(".enable") => BOOLEAN,
            _ => STRING,
        };
        DescribeConfigsResourceResult::default()
            .with_name(text(name))
            .with_value(Some(text(value)))
            .with_config_source(if is_set { DYNAMIC_GROUP_CONFIG } else { DEFAULT_CONFIG })
            .with_config_type(kind)
    });
    Ok(configs.collect())
}

impl Handler for IncrementalAlterConfigsRequest {
    type Response = IncrementalAlterConfigsResponse;

    async fn handle(&self, cx: &Context<'_>) -> IncrementalAlterConfigsResponse {
        let responses = self.resources.iter().map(|resource| {
            let result = cx.attempt(|| alter(&mut cx.state(), resource, self.validate_only));
            AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
                .with_error_code(code_of(&result))
                .with_error_message(nullable(unserved(resource.resource_type)))
        });
        IncrementalAlterConfigsResponse::default()
            .with_throttle_time_ms(cx.throttle_ms())
            .with_responses(responses.collect())
    }
}

/// Makes all of a resource's changes, or none.
fn alter(
    state: &mut State,
    resource: &AlterConfigsResource,
    validate_only: bool,
) -> Result<(), Code> {
    check(resource.resource_type, &resource.resource_name)?;
    let mut config = state.group_config(&resource.resource_name).clone();
    let mut seen = BTreeSet::new();
    for change in &resource.configs {
        match (change.config_operation, change.value.as_deref()) {
            _ if !seen.insert(&change.name) => return Err(Code::InvalidRequest),
            (DELETE, _) => config.set(&change.name, None)?,
            (_, None) => return Err(Code::InvalidRequest),
            (SET, value) => config.set(&change.name, value)?,
            // The other operations are for lists.
            _ => return Err(Code::InvalidConfig),
        }
    }
    if !validate_only {
        state.group_configs.insert(resource.resource_name.to_string(), config);
    }
    Ok(())
}

fn check(resource_type: i8, name: &str) -> Result<(), Code> {
    (resource_type == GROUP && !name.is_empty()).then_some(()).ok_or(Code::InvalidRequest)
}

fn unserved(resource_type: i8) -> Option<&'static str> {
    (resource_type != GROUP).then_some("The mock cluster has configs only for groups.")
}
