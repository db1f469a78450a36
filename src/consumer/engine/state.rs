//! The consumer's state, and the changes to its set of partitions.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use tokio::sync::Notify;
use tokio::time::Instant;

use super::commits::Closing;
use super::delivery::Notice;
use super::log_watch::{LastRead, LogWatch};
use super::partition::Trouble;
use super::queues::Queues;
use super::{Budget, Membership, Need, Partition, QueueId, Shared, Tenure};
use crate::cluster::{Backoff, Cluster, Interest, LogId};
use crate::config::{Config, ConsumerSettings};
use crate::consumer::Position;
use crate::consumer::fetch::Sources;
use crate::consumer::group::Member;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

pub(crate) struct State {
    pub(super) shared: Weak<Shared>,
    pub(crate) cluster: Cluster,
    pub(crate) settings: ConsumerSettings,
    pub(super) member: Option<Member>,
    pub(crate) membership: Membership,
    pub(crate) partitions: BTreeMap<TopicPartition, Partition>,
    pub(crate) queues: Queues,
    pub(crate) sources: Sources,
    /// For records that are expanded and not yet handed over.
    pub(super) expansions: Budget,
    /// What the main queue hands over before any records.
    pub(super) notices: VecDeque<Notice>,
    pub(super) driver: Arc<Notify>,
    /// What every call returns once the consumer is closed or has failed for good.
    pub(super) ended: Option<Error>,
    pub(super) closing: Option<Closing>,
    /// The last commit under way for each partition, assigned or not. A look-up must wait for it.
    pub(super) committing: BTreeMap<TopicPartition, u64>,
    /// The partitions that the group has taken away. One may come back as another log.
    given_up: BTreeMap<TopicPartition, LastRead>,
    interests: BTreeMap<Arc<str>, Interest>,
    /// When each topic last had a failure reported, retriable or not.
    complaints: BTreeMap<(Arc<str>, bool), Instant>,
    /// Copied with its jitter, so that partitions which fail together retry in one request.
    backoff: Backoff,
    last_serial: u64,
}

impl State {
    pub(super) fn new(
        shared: Weak<Shared>,
        cluster: &Cluster,
        config: &Config,
        member: Option<Member>,
    ) -> Self {
        let settings = config.consumer.clone();
        let driver = Arc::new(Notify::new());
        // Responses get four sixths, and the slack in their reused buffers takes up to one more.
        let sixth = settings.buffer_bytes / 6;
        Self {
            shared,
            cluster: cluster.clone(),
            member,
            membership: Membership::new(config.group.max_poll_interval),
            partitions: BTreeMap::new(),
            queues: Queues::new(),
            sources: Sources::new(Budget::new(4 * sixth), &settings, driver.clone()),
            expansions: Budget::new(sixth),
            notices: VecDeque::new(),
            driver,
            ended: None,
            closing: None,
            committing: BTreeMap::new(),
            given_up: BTreeMap::new(),
            interests: BTreeMap::new(),
            complaints: BTreeMap::new(),
            backoff: cluster.backoff(),
            last_serial: 0,
            settings,
        }
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.ended.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn member(&self) -> Result<&Member> {
        self.check_open()?;
        self.member.as_ref().ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, "the consumer has no group").advise("set group.id")
        })
    }

    pub(crate) fn check_assigned(&self, partition: &TopicPartition) -> Result<()> {
        self.check_open()?;
        if self.partitions.contains_key(partition) { Ok(()) } else { Err(not_assigned(partition)) }
    }

    pub(super) fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// Changes a partition, then tells whoever has work because of it.
    pub(crate) fn update<R>(
        &mut self,
        name: &TopicPartition,
        change: impl FnOnce(&mut Partition) -> R,
    ) -> Option<R> {
        let partition = self.partitions.get_mut(name)?;
        let result = change(partition);
        review(partition, &mut self.queues, &mut self.sources, &self.driver);
        Some(result)
    }

    pub(crate) fn update_all(&mut self, mut change: impl FnMut(&mut Partition)) {
        for partition in self.partitions.values_mut() {
            change(partition);
            review(partition, &mut self.queues, &mut self.sources, &self.driver);
        }
    }

    /// Starts a tenure for partitions that are not assigned yet.
    pub(super) fn add(
        &mut self,
        starts: Vec<(TopicPartition, Position)>,
        prepare: impl Fn(&mut Partition),
    ) -> Tenure {
        let tenure = Tenure(self.serial());
        self.sources.share_among(self.partitions.len() + starts.len());
        let metadata = self.cluster.metadata();
        for (name, position) in starts {
            self.interests.entry(name.shared_topic().clone()).or_insert_with(|| {
                self.cluster.track(name.topic(), self.settings.auto_create_topics)
            });
            if metadata.topic(name.topic()).is_some() && metadata.partition(&name).is_none() {
                self.cluster.request_refresh();
            }
            let queue = self.queues.queue_of(&name);
            let partition = Partition::new(name.clone(), tenure, &self.settings);
            self.partitions.insert(name.clone(), partition);
            let last_read = self.given_up.remove(&name);
            self.update(&name, |partition| {
                partition.queue = queue;
                partition.log = LogWatch::new(LogId::of(&metadata, name.topic()), last_read);
                partition.reroute(&metadata);
                partition.seek(position);
                prepare(partition);
            });
        }
        // A pattern may match ever new topics, so those that nobody asks about are forgotten.
        self.given_up.retain(|name, _| {
            metadata.topic(name.topic()).is_some() || metadata.topic_error(name.topic()).is_some()
        });
        tenure
    }

    pub(super) fn remove(&mut self, names: &[TopicPartition]) {
        for name in names {
            if let Some(mut partition) = self.partitions.remove(name) {
                partition.settle();
                self.queues.unlist(&mut partition);
                let last_read = partition.last_read().filter(|_| partition.ownership.is_some());
                self.given_up.extend(last_read.map(|last_read| (name.clone(), last_read)));
            }
        }
        self.interests.retain(|topic, _| {
            let first = TopicPartition::new(topic.clone(), 0);
            self.partitions.range(first..).next().is_some_and(|(name, _)| name.topic() == &**topic)
        });
        self.sources.share_among(self.partitions.len());
        self.queues.wake_position_waiters();
        self.update_all(|_| {});
    }

    pub(crate) fn assignment(&self) -> Vec<TopicPartition> {
        self.partitions.keys().cloned().collect()
    }

    pub(crate) fn assign(&mut self, starts: BTreeMap<TopicPartition, Position>) -> Result<()> {
        self.check_open()?;
        if self.membership.subscription.is_some() {
            return Err(mixed_assignment());
        }
        if let Some(name) = starts.keys().find(|name| self.partitions.contains_key(name)) {
            let error = Error::new(ErrorKind::InvalidInput, "the partition is assigned already");
            return Err(error.advise("seek to move its position").in_partition(name));
        }
        self.add(starts.into_iter().collect(), |_| {});
        Ok(())
    }

    pub(crate) fn unassign(&mut self, names: &[TopicPartition]) -> Result<()> {
        for name in names {
            self.check_assigned(name)?;
            if self.partitions[name].ownership.is_some() {
                return Err(mixed_assignment());
            }
        }
        self.part_with(names);
        Ok(())
    }

    pub(crate) fn split(&mut self, names: &[TopicPartition]) -> QueueId {
        let queue = self.queues.split(names);
        self.requeue(names);
        queue
    }

    pub(crate) fn merge(&mut self, queue: QueueId, names: &[TopicPartition]) {
        self.queues.merge(queue, names);
        self.requeue(names);
    }

    fn requeue(&mut self, names: &[TopicPartition]) {
        for name in names {
            let Some(partition) = self.partitions.get_mut(name) else { continue };
            self.queues.unlist(partition);
            partition.queue = self.queues.queue_of(name);
            self.update(name, Partition::settle);
        }
    }

    pub(crate) fn skip_corrupt(&mut self, name: &TopicPartition) -> Result<i64> {
        self.check_assigned(name)?;
        let stop = self.partitions[name].stop.as_ref();
        let Some(offset) = stop.and_then(|stop| stop.resume_at) else {
            let text = "the partition is not stopped at an unreadable batch";
            return Err(Error::new(ErrorKind::InvalidInput, text).in_partition(name));
        };
        tracing::warn!(partition = %name, offset, "skipping an unreadable batch on request");
        self.update(name, |partition| partition.seek(Position::Offset(offset)));
        Ok(offset)
    }

    pub(crate) fn poll_position(
        &mut self,
        name: &TopicPartition,
        waker: &Waker,
    ) -> Poll<Result<i64>> {
        self.check_assigned(name)?;
        self.update(name, Partition::settle);
        match &self.partitions[name] {
            Partition { position: Some(place), .. } => Poll::Ready(Ok(place.offset)),
            Partition { stop: Some(stop), .. } => Poll::Ready(Err(stop.error.clone())),
            _ => {
                self.queues.wait_for_position(waker);
                Poll::Pending
            }
        }
    }

    /// Whether the leader's word must not reset the partition yet. If so, it looks for a newer one.
    pub(crate) fn doubt_leader(&mut self, name: &TopicPartition, now: Instant) -> bool {
        let patience = self.cluster.settings().missing_topic_grace;
        let is_doubted = (self.partitions.get_mut(name))
            .is_some_and(|it| it.locator.doubt_leader(it.route.leader_epoch, patience, now));
        if is_doubted {
            self.cluster.request_refresh();
        }
        is_doubted
    }

    /// Notes a failed request, and puts off the next one for the partition.
    pub(crate) fn back_off(&mut self, name: &TopicPartition, error: &Error, now: Instant) {
        tracing::debug!(partition = %name, %error, "retrying");
        if let Some(trouble) = self.complain(name, error, now) {
            trouble.retry_at = now + trouble.backoff.next_delay();
        }
        self.update(name, |_| {});
    }

    /// Tells the application of a failure that will not pass by itself, or has lasted too long.
    /// One partition speaks for its topic, so that an outage is not a thousand errors.
    pub(super) fn complain(
        &mut self,
        name: &TopicPartition,
        error: &Error,
        now: Instant,
    ) -> Option<&mut Trouble> {
        let settings = self.cluster.settings();
        let partition = self.partitions.get_mut(name)?;
        let fresh = || Trouble { since: now, retry_at: now, backoff: self.backoff.clone() };
        let since = partition.trouble.get_or_insert_with(fresh).since;
        let patience = match error.kind() {
            ErrorKind::UnknownTopic | ErrorKind::UnknownPartition => {
                settings.missing_topic_grace.min(settings.api_timeout)
            }
            _ if error.is_retriable() => settings.api_timeout,
            _ => std::time::Duration::ZERO,
        };
        self.complaints.retain(|_, made_at| now < *made_at + settings.api_timeout);
        let subject = (name.shared_topic().clone(), error.is_retriable());
        if now >= since + patience && !partition.paused && !self.complaints.contains_key(&subject) {
            self.complaints.insert(subject, now);
            tracing::warn!(partition = %name, %error, "the partition cannot be read");
            partition.error = Some(error.clone().in_partition(name));
            review(partition, &mut self.queues, &mut self.sources, &self.driver);
        }
        partition.trouble.as_mut()
    }

    /// Stops everything. Readers get what is left of the notices, and then `error`.
    pub(super) fn end(&mut self, error: Error) {
        if self.ended.is_none() {
            self.ended = Some(error);
            self.membership.subscription = None;
            self.remove(&self.assignment());
            self.queues.wake_all();
            self.driver.notify_one();
        }
    }
}

/// Called after every change to a partition, so that no change can forget a wake-up.
fn review(partition: &mut Partition, queues: &mut Queues, sources: &mut Sources, driver: &Notify) {
    if partition.has_output() {
        queues.list(partition);
    }
    if partition.position.is_some() || partition.stop.is_some() {
        queues.wake_position_waiters();
    }
    match partition.need() {
        Need::Records(_) => sources.offer(partition),
        Need::Nothing => {}
        _ if partition.lookup_pending == Some(partition.version()) => {}
        _ => driver.notify_one(),
    }
}

pub(super) fn not_assigned(partition: &TopicPartition) -> Error {
    Error::new(ErrorKind::NotAssigned, "the partition is not assigned to this consumer")
        .in_partition(partition)
}

pub(super) fn mixed_assignment() -> Error {
    let text = "a consumer either subscribes or assigns partitions itself, not both at once";
    Error::new(ErrorKind::InvalidInput, text)
}
