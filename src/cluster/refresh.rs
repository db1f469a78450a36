//! The task that reads metadata. It belongs to the client, so no caller's cancellation stops it.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use tokio::time::Instant;

use super::demand::{Tracked, Urgency};
use super::merge::MetadataUpdate;
use super::{Backoff, Context, Metadata, pool};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::{Connection, first_success, wrong_cluster};
use crate::wire;

/// After this many refreshes in a row have not helped, another broker is asked.
const TRIES_PER_BROKER: u32 = 3;

/// Runs one refresh at a time, which serves every request made before it began. Each refresh
/// publishes a snapshot, even if it fails, so that its waiters always wake.
pub(super) struct Refresher {
    context: Arc<Context>,
    backoff: Backoff,
    last: Instant,
    /// The earliest time for a refresh that a failure asks for.
    next_retry: Instant,
    consecutive_refreshes: u32,
}

impl Refresher {
    pub(super) fn new(context: Arc<Context>) -> Self {
        let now = Instant::now();
        Self {
            backoff: context.backoff(),
            context,
            last: now,
            next_retry: now,
            consecutive_refreshes: 0,
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            self.wait_until_due().await;
            self.count_consecutive_refreshes();
            let (number, tracked) = self.context.demand.begin_refresh();
            let update = self.ask(&tracked).await;
            self.publish(number, update);
            self.last = Instant::now();
            self.next_retry = self.last + self.backoff.next_delay();
        }
    }

    async fn wait_until_due(&self) {
        let demand = &self.context.demand;
        loop {
            let due = match demand.urgency() {
                Urgency::Now => return,
                Urgency::AfterBackoff => Some(self.next_retry),
                Urgency::None => demand.has_interests().then(|| {
                    self.next_retry.max(self.last + self.context.settings().metadata_max_age)
                }),
            };
            match due {
                Some(due) if due <= Instant::now() => return,
                Some(due) => drop(tokio::time::timeout_at(due, demand.changed.notified()).await),
                None => demand.changed.notified().await,
            }
        }
    }

    /// Retries in quick succession suggest that this broker's metadata is stale, so after a few the
    /// next broker is asked.
    fn count_consecutive_refreshes(&mut self) {
        let quiet_period = self.context.settings().retry_backoff_max.max(Duration::from_secs(1));
        let urgency = self.context.demand.urgency();
        if urgency != Urgency::AfterBackoff || Instant::now() > self.next_retry + quiet_period {
            self.backoff.reset();
            self.consecutive_refreshes = 0;
        }
        self.consecutive_refreshes += 1;
        if self.consecutive_refreshes > TRIES_PER_BROKER {
            self.consecutive_refreshes = 1;
            self.context.pool.switch_broker();
        }
    }

    async fn ask(&self, tracked: &[Tracked]) -> Result<MetadataUpdate> {
        let (context, known) = (&self.context, &self.context.metadata());
        let send_request = |connection: Connection| async move {
            let update = self.fetch(&connection, tracked).await?;
            match update.other_cluster_than(known) {
                Some((found, ours)) => {
                    Err(wrong_cluster(found, ours).at_broker(connection.endpoint()))
                }
                None => Ok(update),
            }
        };
        let outcome = context.pool.ask(context, send_request).await;
        match &outcome {
            Ok(_) if !known.has_brokers() => context.pool.close_unchecked(),
            Err(error) if error.has_code(ErrorCode::REBOOTSTRAP_REQUIRED) => {
                context.pool.rebootstrap()
            }
            Err(error) if error.is_wrong_cluster() => {
                context.pool.rebootstrap();
                return self.ask_any_cluster(tracked).await.or(outcome);
            }
            _ => {}
        }
        outcome
    }

    /// No broker of the client's cluster has answered, so the cluster to use from now on is the one
    /// that the bootstrap list leads to. Nothing else may use the connection, which is unchecked.
    async fn ask_any_cluster(&self, tracked: &[Tracked]) -> Result<MetadataUpdate> {
        let context = &self.context;
        let dials = pool::bootstrap_endpoints(context).map(|to| context.dialer.dial(to, None));
        let connection = first_success(dials.collect()).await.map_err(pool::unreachable)?;
        let update = self.fetch(&connection, tracked).await?;
        if let Some((new, old)) = update.other_cluster_than(&context.metadata()) {
            tracing::warn!(old, new, "the bootstrap address now leads to another cluster");
        }
        Ok(update)
    }

    /// `allow_auto_topic_creation` applies to a whole Metadata request. So the first request has it
    /// off, and a second has it on for the topics that are still unknown and may be created.
    async fn fetch(&self, connection: &Connection, tracked: &[Tracked]) -> Result<MetadataUpdate> {
        let named = |wanted: &dyn Fn(&Arc<str>, bool) -> bool| {
            let mut names: Vec<Arc<str>> = Vec::new();
            for item in tracked {
                if let Tracked::Topic { name, auto_create } = item
                    && wanted(name, *auto_create)
                    && names.last() != Some(name)
                {
                    names.push(name.clone());
                }
            }
            names
        };

        let mut update = MetadataUpdate::default();
        if tracked.contains(&Tracked::AllTopics) {
            request(connection, &mut update, None, false).await?;
            update.lists_all_topics = true;
            let known = self.context.metadata();
            // A list of all topics leaves out those that the client may not describe. Only a
            // request by name shows whether a topic is forbidden or missing.
            let unlisted = named(&|name, _| !update.topics.contains_key(name));
            if !unlisted.is_empty() {
                request(connection, &mut update, Some(&unlisted), false).await?;
            }
            known.topics().for_each(|topic| update.mark_unknown_if_absent(&topic.name));
        } else {
            request(connection, &mut update, Some(&named(&|_, _| true)), false).await?;
        }

        let to_create = named(&|name, auto_create| {
            let answer = update.topics.get(name);
            auto_create && matches!(answer, Some(Err(e)) if e.kind() == ErrorKind::UnknownTopic)
        });
        if !to_create.is_empty() {
            request(connection, &mut update, Some(&to_create), true).await?;
        }
        Ok(update)
    }

    fn publish(&self, number: u64, update: Result<MetadataUpdate>) {
        let Context { metadata, demand, pool, .. } = &*self.context;
        let grace = self.context.settings().missing_topic_grace;
        if let Err(error) = &update {
            // Once per outage, since the refresh is retried every second or so.
            if self.context.metadata().last_error.is_none() {
                let next = if error.is_retriable() { "; retrying" } else { "" };
                tracing::warn!(%error, "cannot read the cluster's metadata{next}");
            }
        } else {
            self.context.dialer.meters().metadata_read(Instant::now());
        }
        metadata.send_modify(|known| {
            let next = match update {
                Ok(update) => known.merged(update, Instant::now(), grace),
                Err(error) => Metadata { last_error: Some(error), ..Metadata::clone(known) },
            };
            *known = Arc::new(Metadata { refresh: number, ..next });
        });

        let metadata = self.context.metadata();
        pool.prune(&metadata);
        self.context.dialer.meters().retain_brokers(|id| metadata.broker(id).is_some());
        let needs_refresh = |item: &Tracked| match item {
            _ if metadata.last_error.is_some() => true,
            Tracked::AllTopics => !metadata.lists_all_topics,
            Tracked::Topic { name, .. } => !metadata.is_fully_known(name),
        };
        if demand.tracked().iter().any(needs_refresh) {
            demand.request_refresh();
        }
    }
}

/// Tells every waiter when the task ends, whether by a panic or with its runtime.
impl Drop for Refresher {
    fn drop(&mut self) {
        let error = Error::task_ended(std::thread::panicking());
        self.context.metadata.send_modify(|metadata| {
            let metadata = Arc::make_mut(metadata);
            metadata.refresh = u64::MAX;
            metadata.last_error = Some(error);
        });
    }
}

async fn request(
    connection: &Connection,
    update: &mut MetadataUpdate,
    topics: Option<&[Arc<str>]>,
    auto_create: bool,
) -> Result<()> {
    let topic =
        |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(wire::topic_name(name)));
    let request = MetadataRequest::default()
        .with_topics(topics.map(|topics| topics.iter().map(topic).collect()))
        .with_allow_auto_topic_creation(auto_create);
    let response = connection.call(&request).await?;
    update
        .add(response, connection.version::<MetadataRequest>()?)
        .map_err(|error| error.at_broker(connection.endpoint()))?;
    topics.into_iter().flatten().for_each(|name| update.mark_unknown_if_absent(name));
    Ok(())
}
