//! The member of a queue consumer: it gives each record of a share group a task of its own.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tokio::task::{self, JoinError, JoinSet};
use tokio::time::{Instant, timeout_at};

use super::Summary;
use super::engine::Engine;
use super::job::Jobs;
use super::member::closing_time;
use crate::Client;
use crate::consumer::PartitionStatus;
use crate::error::{Error, ErrorKind};
use crate::share::{self, ShareBatch, ShareConsumer};
use crate::topic::TopicPartition;

/// Invariants:
///
/// - It takes a record only when a lane is free, and the consumer acquires few more than that.
/// - Once it is stopping, it starts only the records that are on their last delivery.
/// - It leaves only once every job has ended or been cancelled. Whatever is not acknowledged by then
///   is released.
pub(super) async fn run(
    engine: Arc<Engine>,
    consumer: ShareConsumer,
    client: Client,
    group: String,
) {
    let (control, timeout) = (&engine.control, engine.options.shutdown_timeout);
    control.add_share_member(consumer.clone());
    let limit = tokio::select! {
        biased;
        () = control.stopping() => None,
        limit = share::delivery_limit(&client, &group) => limit,
    };
    let mut member = QueueMember {
        engine: &engine,
        consumer: &consumer,
        jobs: Arc::new(Jobs::new(engine.clone(), limit)),
        tasks: JoinSet::new(),
        partitions: HashMap::new(),
        lanes: 1,
    };
    member.serve().await;

    let deadline = Instant::now() + timeout;
    consumer.drain();
    if timeout_at(deadline - closing_time(timeout), member.drain()).await.is_err() {
        member.note_abandoned();
    }
    drop(member);
    match consumer.close_within(deadline.saturating_duration_since(Instant::now())).await {
        // The record comes again, as after any lost lock, and the log has said so.
        Err(error) if error.kind() == ErrorKind::LockLost => {}
        closed => closed.unwrap_or_else(|error| engine.fail(error)),
    }
}

struct QueueMember<'a> {
    engine: &'a Engine,
    consumer: &'a ShareConsumer,
    jobs: Arc<Jobs>,
    tasks: JoinSet<()>,
    /// That of each task's record.
    partitions: HashMap<task::Id, TopicPartition>,
    lanes: usize,
}

impl QueueMember<'_> {
    async fn serve(&mut self) {
        let (control, mut told) = (&self.engine.control, None);
        while !control.is_stopping() {
            let changed = control.changed();
            // More than a second's worth would only wait for the rate, while other members idle.
            let limiter = &control.limiter;
            self.lanes = limiter.limits().calls.unwrap_or(1).min(limiter.one_second().0);
            if told.replace(self.lanes) != Some(self.lanes) {
                self.consumer.set_lanes(self.lanes, self.jobs.delivery_limit());
            }
            tokio::select! {
                biased;
                () = control.stopping() => {}
                Some(ended) = self.tasks.join_next_with_id() => self.on_end(ended),
                next = self.consumer.recv(), if self.tasks.len() < self.lanes => match next {
                    Ok(record) => self.start(record),
                    // Another thread has just begun the shutdown.
                    Err(_) if control.is_stopping() => {}
                    Err(error) => self.engine.on_consumer_error(error),
                },
                () = changed => {}
            }
        }
    }

    async fn drain(&mut self) {
        let mut may_get_more = true;
        while may_get_more || !self.tasks.is_empty() {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next_with_id() => self.on_end(ended),
                next = self.consumer.recv(), if may_get_more && self.tasks.len() < self.lanes => {
                    match next {
                        Ok(record) => self.start(record),
                        Err(error) => may_get_more = !error.is_fatal(),
                    }
                }
            }
        }
    }

    fn start(&mut self, record: ShareBatch) {
        let partition = record.records().topic_partition().clone();
        self.partitions.insert(self.tasks.spawn(self.jobs.clone().run(record)).id(), partition);
    }

    fn on_end(&mut self, ended: Result<(task::Id, ()), JoinError>) {
        self.partitions.remove(&ended.as_ref().map_or_else(JoinError::id, |(id, ())| *id));
        ended.map(drop).unwrap_or_else(|end| self.engine.fail(Error::from_join(end)));
    }

    fn note_abandoned(&self) {
        let partitions = BTreeSet::from_iter(self.partitions.values().cloned());
        if !partitions.is_empty() {
            tracing::warn!(?partitions, "cancelling handlers that outlasted the shutdown timeout");
        }
        let abandoned =
            partitions.into_iter().map(|it| PartitionStatus::without_offsets(it, false));
        self.engine.count(Summary { abandoned: abandoned.collect(), ..Summary::default() });
    }
}
