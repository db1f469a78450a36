//! The task that reads metadata. It belongs to the client, so no caller's cancellation stops it.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use tokio::time::Instant;

use super::demand::{Subject, Urgency};
use super::merge::Report;
use super::{Backoff, Context, Metadata, pool};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::{Connection, first_success, wrong_cluster};
use crate::wire;

/// After this many refreshes in a row have not helped, another broker is asked.
const TRIES_PER_BROKER: u32 = 3;

pub(super) struct Refresher {
    context: Arc<Context>,
    backoff: Backoff,
    last: Instant,
    /// The earliest time for a refresh that a failure asks for.
    next_retry: Instant,
    streak: u32,
}

impl Refresher {
    pub(super) fn new(context: Arc<Context>) -> Self {
        let now = Instant::now();
        Self { backoff: context.backoff(), context, last: now, next_retry: now, streak: 0 }
    }

    pub(super) async fn run(mut self) {
        loop {
            self.wait_until_due().await;
            self.note_streak();
            let (number, subjects) = self.context.demand.begin_refresh();
            let report = self.ask(&subjects).await;
            self.publish(number, report);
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

    /// Refreshes that follow one another closely mean that the answers are not helping.
    fn note_streak(&mut self) {
        let calm = self.context.settings().retry_backoff_max.max(Duration::from_secs(1));
        let urgency = self.context.demand.urgency();
        if urgency != Urgency::AfterBackoff || Instant::now() > self.next_retry + calm {
            self.backoff.reset();
            self.streak = 0;
        }
        self.streak += 1;
        if self.streak > TRIES_PER_BROKER {
            self.streak = 1;
            self.context.pool.move_on();
        }
    }

    async fn ask(&self, subjects: &[Subject]) -> Result<Report> {
        let (context, known) = (&self.context, &self.context.metadata());
        let question = |connection: Connection| async move {
            let report = self.report(&connection, subjects).await?;
            match report.other_cluster_than(known) {
                Some((found, ours)) => {
                    Err(wrong_cluster(found, ours).at_broker(connection.endpoint()))
                }
                None => Ok(report),
            }
        };
        let outcome = context.pool.ask(context, question).await;
        match &outcome {
            Ok(_) if !known.has_brokers() => context.pool.close_unchecked(),
            Err(error) if error.has_code(ErrorCode::REBOOTSTRAP_REQUIRED) => {
                context.pool.rebootstrap()
            }
            Err(error) if error.is_wrong_cluster() => {
                context.pool.rebootstrap();
                return self.ask_any_cluster(subjects).await.or(outcome);
            }
            _ => {}
        }
        outcome
    }

    /// No broker of the client's cluster has answered, so the cluster to use from now on is the one
    /// that the bootstrap list leads to. Nothing else may use the connection, which is unchecked.
    async fn ask_any_cluster(&self, subjects: &[Subject]) -> Result<Report> {
        let context = &self.context;
        let dials = pool::bootstrap_endpoints(context).map(|to| context.dialer.dial(to, None));
        let connection = first_success(dials.collect()).await.map_err(pool::unreachable)?;
        let report = self.report(&connection, subjects).await?;
        if let Some((new, old)) = report.other_cluster_than(&context.metadata()) {
            tracing::warn!(old, new, "the bootstrap address now leads to another cluster");
        }
        Ok(report)
    }

    /// A request allows the creation of all its topics or of none, so one asks about everything,
    /// and a second names those that are still unknown and may be created.
    async fn report(&self, connection: &Connection, subjects: &[Subject]) -> Result<Report> {
        let named = |wanted: &dyn Fn(&Arc<str>, bool) -> bool| {
            let mut names: Vec<Arc<str>> = Vec::new();
            for subject in subjects {
                if let Subject::Topic { name, auto_create } = subject
                    && wanted(name, *auto_create)
                    && names.last() != Some(name)
                {
                    names.push(name.clone());
                }
            }
            names
        };

        let mut report = Report::default();
        if subjects.contains(&Subject::AllTopics) {
            request(connection, &mut report, None, false).await?;
            report.lists_all_topics = true;
            let known = self.context.metadata();
            // The list leaves out forbidden topics, which only a question by name tells apart.
            let unlisted = named(&|name, _| !report.topics.contains_key(name));
            if !unlisted.is_empty() {
                request(connection, &mut report, Some(&unlisted), false).await?;
            }
            known.topics().for_each(|topic| report.expect(&topic.name));
        } else {
            request(connection, &mut report, Some(&named(&|_, _| true)), false).await?;
        }

        let to_create = named(&|name, auto_create| {
            let answer = report.topics.get(name);
            auto_create && matches!(answer, Some(Err(e)) if e.kind() == ErrorKind::UnknownTopic)
        });
        if !to_create.is_empty() {
            request(connection, &mut report, Some(&to_create), true).await?;
        }
        Ok(report)
    }

    fn publish(&self, number: u64, report: Result<Report>) {
        let Context { metadata, demand, pool, .. } = &*self.context;
        let grace = self.context.settings().missing_topic_grace;
        if let Err(error) = &report {
            // Once per outage, since the refresh is retried every second or so.
            if self.context.metadata().last_error.is_none() {
                tracing::warn!(%error, "cannot read the cluster's metadata; retrying");
            }
        } else {
            self.context.dialer.meters().metadata_read(Instant::now());
        }
        metadata.send_modify(|known| {
            let next = match report {
                Ok(report) => known.merged(report, Instant::now(), grace),
                Err(error) => Metadata { last_error: Some(error), ..Metadata::clone(known) },
            };
            *known = Arc::new(Metadata { refresh: number, ..next });
        });

        let metadata = self.context.metadata();
        pool.prune(&metadata);
        self.context.dialer.meters().retain_brokers(|id| metadata.broker(id).is_some());
        let unsettled = |subject: &Subject| match subject {
            _ if metadata.last_error.is_some() => true,
            Subject::AllTopics => !metadata.lists_all_topics,
            Subject::Topic { name, .. } => !metadata.is_settled(name),
        };
        if demand.subjects().iter().any(unsettled) {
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
    report: &mut Report,
    topics: Option<&[Arc<str>]>,
    auto_create: bool,
) -> Result<()> {
    let topic =
        |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(wire::topic_name(name)));
    let request = MetadataRequest::default()
        .with_topics(topics.map(|topics| topics.iter().map(topic).collect()))
        .with_allow_auto_topic_creation(auto_create);
    let response = connection.call(&request).await?;
    report
        .add(response, connection.version::<MetadataRequest>()?)
        .map_err(|error| error.at_broker(connection.endpoint()))?;
    topics.into_iter().flatten().for_each(|name| report.expect(name));
    Ok(())
}
