//! The configs that a share group keeps on the brokers.

use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use tokio::time::{Instant, sleep};

use crate::Client;
use crate::admin::{ConfigChange, ConfigResource};
use crate::config::SHARE_RESET;
use crate::error::{Error, ErrorKind, Result};
use crate::net::Connection;
use crate::warning_limit::WarningLimit;
use crate::wire::{ShareFetch, str_bytes};

const DELIVERY_LIMIT: &str = "share.delivery.count.limit";
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Writes nothing if the group has this value already, so that only its first member needs the right
/// to alter it.
pub(super) async fn set_reset(client: &Client, group: &str, value: &str) -> Result<()> {
    let cluster = client.cluster();
    let is_supported = |connection: Connection| async move { connection.version::<ShareFetch>() };
    cluster.look_up(is_supported).await.map_err(Error::or_needs_share_groups)?;
    let set = async {
        let has_value = async |connection| {
            let found = describe(connection, group, SHARE_RESET).await?;
            Ok(found.is_some_and(|found| found.eq_ignore_ascii_case(value)))
        };
        if !cluster.look_up(&has_value).await? {
            let change = [ConfigChange::set(SHARE_RESET, value)];
            let group = ConfigResource::Group(group.to_owned());
            client.admin().alter_configs([(group, change)]).await.all()?;
        }
        // A leader that has yet to hear of the change would start its partitions at the end. One
        // that cannot be reached catches up on the cluster's metadata before it leads again.
        let (mut backoff, give_up) =
            (cluster.backoff(), Instant::now() + cluster.settings().api_timeout);
        loop {
            let links =
                Vec::from_iter(cluster.metadata().brokers().map(|it| cluster.shared_link(it.id)));
            let answers =
                links.iter().map(|link| async { has_value(link.connection().await?).await });
            if !join_all(answers).await.iter().any(|answer| matches!(answer, Ok(false))) {
                return Ok(());
            }
            if Instant::now() >= give_up {
                return Err(Error::new(
                    ErrorKind::Timeout,
                    "some brokers still have another value",
                ));
            }
            sleep(backoff.next_delay()).await;
        }
    };
    set.await.map_err(|error: Error| {
        let error = error.context(format_args!("setting {SHARE_RESET}={value} for group {group}"));
        match error.kind() {
            ErrorKind::Authorization => error.advise(
                "allow DescribeConfigs and AlterConfigs on the group, or have its config set for \
                 you and leave the setting out here",
            ),
            _ => error,
        }
    })
}

/// How often the broker delivers a record before it drops it, if it will tell. This waits out an
/// outage.
pub(crate) async fn delivery_limit(client: &Client, group: &str) -> Option<u32> {
    let (cluster, group) = (client.cluster().clone(), group.to_owned());
    let ask = async move {
        let (mut backoff, mut warnings) =
            (cluster.backoff(), WarningLimit::new(1, WARNING_INTERVAL));
        loop {
            match cluster.look_up(|it| describe(it, &group, DELIVERY_LIMIT)).await {
                Err(error) if error.is_retriable() => {
                    if warnings.admit(Instant::now()).is_some() {
                        tracing::warn!(%error, "cannot read the group's {DELIVERY_LIMIT} yet");
                    }
                    sleep(backoff.next_delay()).await;
                }
                found => return found,
            }
        }
    };
    client.cluster().run(ask).await.ok()??.parse().ok()
}

/// What one broker believes. The admin client would ask the controller.
async fn describe(connection: Connection, group: &str, name: &str) -> Result<Option<String>> {
    let (kind, group) = ConfigResource::Group(group.to_owned()).to_wire();
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(group)
        .with_configuration_keys(Some(vec![str_bytes(name)]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let Some(result) = connection.call(&request).await?.results.pop() else { return Ok(None) };
    Error::check_with(result.error_code, result.error_message.as_deref())?;
    let entry = result.configs.into_iter().find(|entry| entry.name.as_str() == name);
    Ok(entry.and_then(|entry| entry.value).map(|value| value.to_string()))
}
