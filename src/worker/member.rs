//! One group member: it answers rebalances, and starts and ends the lanes. It runs no handler, so
//! it always comes back for the next event, however long the lanes take.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::engine::{Engine, Mode};
use super::handler::Crew;
use super::intake::{Intake, Seat};
use super::lease::{IntakeLock, Lease, Phase};
use super::{keyed, lane};
use crate::consumer::{Consumer, Event, Revocation};
use crate::error::{Error, ErrorCode};
use crate::sync::lock;
use crate::topic::TopicPartition;

/// The most of the shutdown timeout that is kept for committing and leaving.
const CLOSING_TIME: Duration = Duration::from_secs(5);
/// How often a member that is to stop at the end looks whether it is there.
const END_CHECK: Duration = Duration::from_millis(20);
/// The time for a partition that one member has let go to reach the next: a heartbeat or two.
const PASSING_TIME: Duration = Duration::from_secs(10);

pub(super) type Leases = Arc<Mutex<BTreeMap<TopicPartition, Lease>>>;

pub(super) struct Member {
    engine: Arc<Engine>,
    consumer: Consumer,
    leases: Leases,
    lanes: BTreeMap<LaneKey, Lane>,
    /// The lanes, and the revocations that are waiting for them.
    tasks: JoinSet<()>,
    next_worker_id: usize,
    /// Key-ordered lanes share their workers, and the window to read ahead in.
    shared_crew: Arc<Crew>,
    lane_count: Arc<()>,
    /// From when the assignment can be taken as final. `None` until the group's last word is one.
    settled_at: Option<Instant>,
    /// Whether partitions were taken away since the last assignment.
    has_given_up: bool,
    is_leaving: bool,
}

/// The partitions with one key share a lane.
type LaneKey = Option<TopicPartition>;

#[derive(Default)]
struct Lane {
    /// Dropping it ends the lane's task.
    seat: Option<watch::Sender<Arc<Seat>>>,
    /// Held by the task. A blocking call that outlives its partition keeps the next task waiting.
    turn: Arc<tokio::sync::Mutex<()>>,
    intake_lock: IntakeLock,
}

impl Member {
    pub(super) fn new(engine: Arc<Engine>, consumer: Consumer, number: usize) -> Self {
        Self {
            engine,
            consumer,
            leases: Leases::default(),
            lanes: BTreeMap::new(),
            tasks: JoinSet::new(),
            next_worker_id: number,
            shared_crew: Crew::numbered_from(0),
            lane_count: Arc::default(),
            settled_at: None,
            has_given_up: false,
            is_leaving: false,
        }
    }

    pub(super) fn view(&self) -> (Consumer, Leases) {
        (self.consumer.clone(), self.leases.clone())
    }

    pub(super) async fn run(mut self) {
        let engine = self.engine.clone();
        self.serve_until(engine.stopping.wait()).await;

        let timeout = engine.options.shutdown_timeout;
        let deadline = Instant::now() + timeout;
        self.is_leaving = true;
        let leases = lock(&self.leases).clone();
        // Without a lane, their records would come here and be dropped.
        let _gone = self.consumer.pause(leases.keys());
        let draining = drain(leases.values().cloned().collect());
        self.serve_until(timeout_at(deadline - CLOSING_TIME.min(timeout / 5), draining)).await;

        let mut abandoned = self.consumer.status();
        abandoned.retain(|status| leases.get(status.partition()).is_some_and(Lease::is_held));
        engine.count(|summary| summary.abandoned.append(&mut abandoned));
        leases.values().for_each(|lease| lease.enter(Phase::Over));
        let time_left = deadline.saturating_duration_since(Instant::now());
        if let Err(error) = self.consumer.close_within(time_left).await {
            engine.fail(error);
        }
    }

    /// Answers the group until `end`, or until there is nothing left to read.
    async fn serve_until(&mut self, end: impl Future) {
        let mut end = pin!(end);
        let mut events = self.consumer.events();
        let stops_at_end = self.engine.options.stop_at_end && !self.is_leaving;
        loop {
            tokio::select! {
                biased;
                _ = &mut end => return,
                Some(event) = events.next() => match event {
                    Ok(event) => self.on_event(event),
                    Err(error) => self.on_error(error),
                },
                Some(ended) = self.tasks.join_next() => {
                    if let Err(end) = ended {
                        self.engine.fail(Error::from_join(end));
                    }
                    self.lanes.retain(|_, lane| lane.seat.is_some() || Arc::strong_count(&lane.turn) > 1);
                }
                () = tokio::time::sleep(END_CHECK), if stops_at_end && self.settled_at.is_some() => {
                    if self.settled_at <= Some(Instant::now()) && self.is_at_end() {
                        return;
                    }
                }
            }
        }
    }

    fn is_at_end(&self) -> bool {
        let retry_topic = self.engine.options.on_failure.retry_topic.as_deref();
        // Held throughout, so that a record whose retry is not listed yet is still in its lane.
        let last_retries = lock(&self.engine.last_retries);
        lock(&self.leases).iter().filter(|(_, lease)| lease.is_active()).all(|(name, lease)| {
            let last_retry = last_retries.get(&name.partition()).copied();
            lease.is_exhausted(last_retry.filter(|_| Some(name.topic()) == retry_topic))
        })
    }

    /// A cooperative hand-over takes two steps, and no member is told that the second is to come.
    /// If both sides stopped between them, nobody would read the partitions that move.
    fn time_to_settle(&self) -> Duration {
        if !self.consumer.is_cooperative() {
            Duration::ZERO
        } else if !lock(&self.leases).values().any(Lease::is_active) {
            self.engine.terms.grace + PASSING_TIME
        } else if self.has_given_up {
            PASSING_TIME
        } else {
            Duration::ZERO
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Assigned(assignment) if self.is_leaving => {
                let _gone = self.consumer.pause(assignment.partitions());
            }
            Event::Assigned(assignment) => {
                for partition in assignment.partitions() {
                    let lane = self.lanes.entry(self.lane_of(partition)).or_default();
                    let lease = Lease::new(lane.intake_lock.clone());
                    lock(&self.leases).insert(partition.clone(), lease);
                }
                self.reseat(assignment.partitions());
                self.settled_at = Some(Instant::now() + self.time_to_settle());
                self.has_given_up = false;
            }
            Event::Revoked(revocation) => {
                let leases = self.give_up(revocation.partitions(), Phase::Draining);
                self.tasks.spawn(hand_over(revocation, leases, self.engine.terms.grace));
            }
            Event::Lost(partitions) => drop(self.give_up(&partitions, Phase::Over)),
            Event::Committed(report) => {
                report.error().inspect(|&error| self.engine.on_consumer_error(error.clone()));
            }
            Event::Records(_) | Event::EndOfPartition { .. } | Event::Reset(_) => {}
        }
    }

    fn on_error(&mut self, mut error: Error) {
        if error.is_fatal() {
            lock(&self.leases).values().for_each(|lease| lease.enter(Phase::Over));
        }
        if error.has_code(ErrorCode::INCONSISTENT_GROUP_PROTOCOL) {
            error = error.advise("set partition.assignment.strategy to what the others use");
        }
        self.engine.on_consumer_error(error);
    }

    /// The leases stay listed until they are replaced or released, so that a loss or a shutdown in
    /// the middle of a revocation still reaches their calls.
    fn give_up(&mut self, partitions: &[TopicPartition], phase: Phase) -> Vec<Lease> {
        (self.settled_at, self.has_given_up) = (None, true);
        let given_up: Vec<Lease> = {
            let leases = lock(&self.leases);
            partitions.iter().filter_map(|partition| leases.get(partition).cloned()).collect()
        };
        given_up.iter().for_each(|lease| lease.enter(phase));
        self.reseat(partitions);
        given_up
    }

    fn lane_of(&self, partition: &TopicPartition) -> LaneKey {
        let sets = &self.engine.terms.co_partitioned;
        match self.engine.options.mode {
            Mode::Batched | Mode::Transactional => None,
            Mode::KeyOrdered => Some(partition.clone()),
            Mode::Throttled => {
                let set = sets.iter().find(|set| set.contains(partition.topic()));
                let topic =
                    set.and_then(|set| set.first()).map_or(partition.topic(), String::as_str);
                Some(TopicPartition::new(topic, partition.partition()))
            }
        }
    }

    /// Gives the lanes of these partitions what they now own.
    fn reseat(&mut self, changed: &[TopicPartition]) {
        let mut seats: BTreeMap<LaneKey, BTreeMap<TopicPartition, Lease>> =
            changed.iter().map(|partition| (self.lane_of(partition), BTreeMap::new())).collect();
        lock(&self.leases).retain(|partition, lease| {
            let is_active = lease.is_active();
            if is_active && let Some(seat) = seats.get_mut(&self.lane_of(partition)) {
                seat.insert(partition.clone(), lease.clone());
            }
            is_active || lease.is_held()
        });

        for (key, leases) in seats {
            let lane = self.lanes.entry(key).or_default();
            if leases.is_empty() {
                lane.seat = None;
                continue;
            }
            let queue = self.consumer.queue(leases.keys());
            let seat = Arc::new(Seat { queue, leases, intake_lock: lane.intake_lock.clone() });
            match &lane.seat {
                Some(seats) => drop(seats.send_replace(seat)),
                None => {
                    let seats = lane.seat.insert(watch::Sender::new(seat)).subscribe();
                    let turn = lane.turn.clone();
                    self.start_lane(seats, turn);
                }
            }
        }
    }

    fn start_lane(&mut self, seats: watch::Receiver<Arc<Seat>>, turn: Arc<tokio::sync::Mutex<()>>) {
        let (engine, consumer) = (self.engine.clone(), self.consumer.clone());
        let intake = Intake::new(engine.clone(), consumer.clone(), seats);
        let lane_count = self.lane_count.clone();
        let crew = match engine.options.mode {
            Mode::KeyOrdered => self.shared_crew.clone(),
            _ => Crew::numbered_from(self.next_worker_id),
        };
        self.next_worker_id += usize::from(engine.options.mode == Mode::Throttled);
        self.tasks.spawn(async move {
            let _turn = turn.lock_owned().await;
            match engine.options.mode {
                Mode::KeyOrdered => keyed::run(engine, intake, crew, lane_count).await,
                _ => lane::run(engine, consumer, intake, crew).await,
            }
        });
    }
}

/// Lets running calls finish, and waits until they have.
pub(super) async fn drain(leases: Vec<Lease>) {
    leases.iter().for_each(|lease| lease.enter(Phase::Draining));
    join_all(leases.iter().map(Lease::released)).await;
}

/// Dropping the revocation commits what is done by then, and lets the partitions go.
pub(super) async fn hand_over(revocation: Revocation, leases: Vec<Lease>, grace: Duration) {
    let deadline = Instant::from_std(revocation.deadline()).min(Instant::now() + grace);
    if timeout_at(deadline, drain(leases.clone())).await.is_err() {
        let partitions = revocation.partitions();
        tracing::warn!(
            ?partitions,
            "cancelling handlers that outlasted a revocation's grace period"
        );
    }
    leases.iter().for_each(|lease| lease.enter(Phase::Over));
}
