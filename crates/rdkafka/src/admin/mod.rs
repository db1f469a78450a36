//! Managing topics, groups and configs.

mod configs;
mod options;
mod topics;

use std::fmt;

pub use configs::{
    AlterConfig, AlterConfigsResult, ConfigEntry, ConfigResource, ConfigResourceResult,
    ConfigSource, OwnedResourceSpecifier, ResourceSpecifier,
};
use milena::ErrorKind;
use milena::admin::{Admin, Outcomes};
pub use options::AdminOptions;
pub use topics::{NewPartitions, NewTopic, PartitionAssignment, TopicReplication};

use crate::client::{Client, ClientContext, DefaultClientContext, Event};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode, code_of};
use crate::types::RDKafkaType;

/// A topic's name, with the reason if the call failed for it.
pub type TopicResult = Result<String, (String, RDKafkaErrorCode)>;

/// A group's name, with the reason if the call failed for it.
pub type GroupResult = Result<String, (String, RDKafkaErrorCode)>;

/// Calls that manage a cluster.
///
/// Each starts at once and goes on if its future is dropped, so all are cancel-safe. The futures
/// work on any executor, and fail with [`KafkaError::Canceled`] if the client is dropped first.
pub struct AdminClient<C: ClientContext> {
    client: Client<C>,
}

impl<C: ClientContext> AdminClient<C> {
    /// Deletes groups that have no members.
    pub fn delete_groups(
        &self,
        group_names: &[&str],
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<GroupResult>>> + use<C> {
        self.start(opts, owned(group_names), |admin, names| async move {
            by_name(admin.delete_groups(names).await)
        })
    }

    /// The client underneath, for metadata and the like.
    pub fn inner(&self) -> &Client<C> {
        &self.client
    }

    fn start<I, T, F, Call>(
        &self,
        options: &AdminOptions,
        items: KafkaResult<Vec<I>>,
        call: Call,
    ) -> impl Future<Output = KafkaResult<T>> + use<C, I, T, F, Call>
    where
        I: Send + 'static,
        T: Send + 'static,
        F: Future<Output = KafkaResult<T>> + Send,
        Call: FnOnce(Admin, Vec<I>) -> F + Send + 'static,
    {
        let native = &self.client.inner;
        // The application never polls an admin client, so each call refreshes the OAUTHBEARER token
        // if that is due.
        if native.events.take(|event| matches!(event, Event::TokenDue)).is_some() {
            self.client.refresh_token();
        }
        let admin = options.apply(native);
        let task = native.runtime().spawn(async move {
            let items = items?;
            if items.is_empty() {
                // librdkafka contacts a broker even for an empty list, and fails if it cannot.
                admin.describe_cluster().await.map_err(|error| call_error(&error))?;
            }
            call(admin, items).await
        });
        let outcome = async { task.await.unwrap_or(Err(KafkaError::Canceled)) };
        // Another executor's `block_on` may run this inside a tokio task that is out of budget.
        tokio::task::unconstrained(outcome)
    }
}

impl FromClientConfig for AdminClient<DefaultClientContext> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Self::from_config_and_context(config, DefaultClientContext)
    }
}

impl<C: ClientContext> FromClientConfigAndContext<C> for AdminClient<C> {
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let role = RDKafkaType::RD_KAFKA_PRODUCER;
        let client = Client::new(config, config.create_native_config()?, role, context)?;
        // Nothing will poll this client, so log the configuration warnings and get the first token
        // now.
        while let Some(event) = client.inner.events.pop() {
            client.serve(event);
        }
        Ok(Self { client })
    }
}

impl<C: ClientContext> fmt::Debug for AdminClient<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdminClient").field("name", &self.client.inner.name).finish()
    }
}

fn owned(names: &[&str]) -> KafkaResult<Vec<String>> {
    names.iter().map(|name| checked(name)).collect()
}

fn checked(name: &str) -> KafkaResult<String> {
    std::ffi::CString::new(name)?;
    Ok(name.to_owned())
}

fn call_error(error: &milena::Error) -> KafkaError {
    KafkaError::AdminOp(match error.kind() {
        ErrorKind::Timeout => RDKafkaErrorCode::OperationTimedOut,
        _ => code_of(error),
    })
}

type ItemResults<K, V> = Vec<(K, Result<V, RDKafkaErrorCode>)>;

/// As in librdkafka, a broker's error is reported for its item, while a call that got no response
/// at all fails as a whole.
fn item_results<K, V>(outcomes: Outcomes<K, V>) -> KafkaResult<ItemResults<K, V>> {
    let is_unanswered = |error: &milena::Error| {
        matches!(error.kind(), ErrorKind::Authentication | ErrorKind::Tls)
            || (error.code().is_none()
                && !matches!(error.kind(), ErrorKind::UnknownTopic | ErrorKind::UnknownPartition))
    };
    if outcomes.iter().all(|(_, outcome)| outcome.as_ref().is_err_and(is_unanswered))
        && let Some((_, Err(error))) = outcomes.iter().next()
    {
        return Err(call_error(error));
    }
    Ok(outcomes.into_iter().map(|(key, it)| (key, it.map_err(|error| code_of(&error)))).collect())
}

fn by_name(outcomes: Outcomes<String>) -> KafkaResult<Vec<TopicResult>> {
    Ok(item_results(outcomes)?.into_iter().map(named).collect())
}

fn named<K>((name, result): (K, Result<(), RDKafkaErrorCode>)) -> Result<K, (K, RDKafkaErrorCode)> {
    match result {
        Ok(()) => Ok(name),
        Err(code) => Err((name, code)),
    }
}
