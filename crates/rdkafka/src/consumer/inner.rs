//! The part of a consumer that does not depend on its context.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use milena::TopicPartition;
use milena::admin::Admin;
use milena::consumer::{Consumer, Position};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::queue::Queues;
use super::state::AssignmentState;
use crate::client::{ClientInner, Events, creation};
use crate::error::{KafkaResult, RDKafkaErrorCode as Code};
use crate::statistics::{ConsumerGroup, Statistics, Traffic};
use crate::topic_partition_list::INVALID;
use crate::wait::lock;

/// The time for the last commits and for leaving the group.
pub(super) const CLOSE_LIMIT: Duration = Duration::from_secs(10);

/// The state of a consumer, shared by its queues and its background tasks.
///
/// Invariants:
///
/// - milena's auto-commit is off. Every commit is made here, from the stored offsets or from those
///   that the application passes.
/// - Commits are queued with `state` locked, so they reach the coordinator in order.
/// - The context's callbacks never run with `state` locked, so they may call the consumer.
///   Background tasks do not run them, but queue an event for the next poll.
/// - A queue's lock may be taken before `state`, but never after it.
pub(crate) struct ConsumerInner {
    pub(super) native: Consumer,
    pub(super) kafka: milena::Client,
    pub(super) admin: Admin,
    pub(super) queues: OnceLock<Weak<Queues>>,
    pub(super) events: Arc<Events>,
    pub(super) runtime: Handle,
    pub(super) has_group: bool,
    pub(super) auto_commit: bool,
    pub(super) auto_store: bool,
    pub(super) fetch_error_backoff: Duration,
    /// Where `auto.offset.reset` leads, unless it is `error`.
    pub(super) reset_to: Option<Position>,
    /// Kept only for statistics.
    pub(super) received: Option<Traffic>,
    /// Whether the application has stored an offset although that is automatic.
    pub(super) has_overrides: AtomicBool,
    /// How many commits are under way that no caller waits for.
    pub(super) commits: watch::Sender<usize>,
    pub(super) is_closed: AtomicBool,
    state: Mutex<AssignmentState>,
}

impl ConsumerInner {
    pub(super) fn start(client: &ClientInner) -> KafkaResult<Arc<Self>> {
        let config = &client.config;
        let builder = client.kafka.consumer().librdkafka_rules(true);
        let native = builder.build().map_err(creation)?;
        let has_group = !config.text("group.id").is_empty();
        let inner = Arc::new(Self {
            native,
            kafka: client.kafka.clone(),
            admin: client.admin.clone(),
            queues: OnceLock::new(),
            events: client.events.clone(),
            runtime: client.runtime().clone(),
            has_group,
            auto_commit: has_group && config.flag("enable.auto.commit"),
            auto_store: config.flag("enable.auto.offset.store"),
            fetch_error_backoff: config.interval("fetch.error.backoff.ms").unwrap_or_default(),
            reset_to: match config.text("auto.offset.reset") {
                "error" => None,
                "smallest" | "earliest" | "beginning" => Some(Position::Beginning),
                _ => Some(Position::End),
            },
            received: Traffic::if_wanted(config),
            has_overrides: AtomicBool::new(false),
            commits: watch::Sender::new(0),
            is_closed: AtomicBool::new(false),
            state: Mutex::default(),
        });
        client.consumer.get_or_init(|| Arc::downgrade(&inner));
        if let Some(interval) = config.interval("auto.commit.interval.ms")
            && inner.auto_commit
        {
            client.runtime().spawn(inner.clone().commit_every(interval));
        }
        let watched = inner.clone();
        client.start_monitoring(move |statistics| watched.describe(statistics));
        Ok(inner)
    }

    pub(crate) fn member_id(&self) -> String {
        self.native.group_metadata().map(|it| it.member_id().to_owned()).unwrap_or_default()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, AssignmentState> {
        lock(&self.state)
    }

    /// The state, for the calls that librdkafka refuses without a `group.id`.
    pub(super) fn group_state(&self) -> Result<MutexGuard<'_, AssignmentState>, Code> {
        if self.has_group { Ok(self.state()) } else { Err(Code::UnknownGroup) }
    }

    /// See [`Queues::discard_events`]. The state must not be locked.
    pub(super) fn discard_events(&self, is_moved: impl Fn(&TopicPartition) -> bool) {
        if let Some(queues) = self.queues.get().and_then(Weak::upgrade) {
            queues.discard_events(is_moved);
        }
    }

    /// Gives up all partitions now. Committing and leaving go on in the background.
    pub(super) fn close(self: &Arc<Self>) {
        let mut state = self.state();
        let names = state.names();
        self.remove(&mut state, &names);
        drop(state);
        self.let_go();
        let inner = self.clone();
        self.runtime.spawn(async move {
            let mut commits = inner.commits.subscribe();
            let finish = async {
                let _ = commits.wait_for(|&count| count == 0).await;
                // A member that cannot leave is removed when its session times out.
                let _ = inner.native.close().await;
            };
            let _ = tokio::time::timeout(CLOSE_LIMIT, finish).await;
            drop(inner.native.close_within(Duration::ZERO).await);
            inner.is_closed.store(true, SeqCst);
            inner.events.notifier.notify();
        });
    }

    fn describe(&self, statistics: &mut Statistics) {
        for (name, messages, bytes) in self.received.iter().flat_map(Traffic::totals) {
            let it = statistics.partition(&name);
            (it.rxmsgs, it.rxbytes, it.msgs) = (messages, bytes, messages);
        }
        let state = self.state();
        for status in self.native.status() {
            let Some(assigned) = state.get(status.partition()) else { continue };
            let stored = self.stored(assigned, &status).map(|stored| stored.offset());
            let ends = status.watermarks();
            let end = ends.map(|ends| ends.end());
            let lag = |from: Option<i64>| Some(end?.saturating_sub(from?).max(0));

            let it = statistics.partition(status.partition());
            it.desired = true;
            it.broker = status.broker().unwrap_or(-1);
            it.fetchq_size = status.buffered_bytes() as u64;
            it.fetch_state = status.position().map_or("offset-query", |_| "active").to_owned();
            it.query_offset = assigned.start.to_raw().unwrap_or(INVALID);
            it.fetchq_cnt =
                status.fetched().zip(status.position()).map_or(0, |(to, at)| to.saturating_sub(at));
            it.next_offset = status.fetched().unwrap_or(INVALID);
            it.app_offset = assigned.position(&status).unwrap_or(INVALID);
            it.stored_offset = stored.unwrap_or(INVALID);
            it.committed_offset = status.committed().unwrap_or(INVALID);
            it.eof_offset =
                status.position().filter(|_| status.lag() == Some(0)).unwrap_or(INVALID);
            it.lo_offset = ends.map_or(INVALID, |ends| ends.low());
            it.hi_offset = ends.map_or(INVALID, |ends| ends.high());
            it.ls_offset = end.unwrap_or(INVALID);
            it.consumer_lag = lag(status.committed()).unwrap_or(-1);
            it.consumer_lag_stored = lag(stored).unwrap_or(-1);
        }

        let join_state = match state.last_rebalance {
            _ if !state.is_subscribed() => "init",
            Some((super::rebalance::ASSIGN, _)) => "steady",
            _ => "wait-join",
        };
        statistics.cgrp = self.has_group.then(|| ConsumerGroup {
            join_state: join_state.to_owned(),
            rebalance_age: state
                .last_rebalance
                .map_or(0, |(_, at)| at.elapsed().as_millis() as i64),
            rebalance_cnt: state.rebalances,
            rebalance_reason: state.last_rebalance.map_or("", |(reason, _)| reason).to_owned(),
            assignment_size: state.all().count() as i32,
            // The collector knows the brokers, and so fills in the state.
            ..ConsumerGroup::default()
        });
    }
}
