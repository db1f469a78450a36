//! Thread models of an assigned partition, with its lane on one thread and its member on another.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use milena_mock::MockCluster;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::assignment::{AssignedPartition, Phase, PollLock};
use super::caller::Caller;
use super::engine::{ConsumerConfig, Engine, Mode};
use super::handler::HandlerPool;
use super::member::{drain, drain_and_end};
use super::reader::{LaneAssignment, LaneReader};
use super::{Batch, Builder, Handler, HandlerResult, lane};
use crate::consumer::{self, Consumer, Event, Guarantee, Position};
use crate::sync::lock;
use crate::sync::model::{self, block_on, run_tasks, spawn};
use crate::{Client, TopicPartition};

const RECORDS: usize = 3;
const ALL_OFFSETS: [i64; RECORDS] = [0, 1, 2];
const SECOND: Duration = Duration::from_secs(1);

/// A handler that notes the offsets that it is called with.
#[derive(Clone, Default)]
struct Handled(Arc<Mutex<Vec<i64>>>);

impl Handler for Handled {
    async fn handle(&mut self, batch: Batch) -> HandlerResult {
        lock(&self.0).extend(batch.iter().map(|record| record.offset()));
        Ok(())
    }
}

/// A cluster whose topic `t` has one partition with a few records, and a client of it.
fn filled() -> (MockCluster, Client) {
    let cluster = MockCluster::in_memory(1).unwrap();
    cluster.create_topic("t", 1).unwrap();
    cluster.append("t", 0, ["value"; RECORDS]).unwrap();
    let mock = cluster.clone();
    let connector = move |host: String, port| std::future::ready(mock.connect(&host, port));
    let builder = Client::builder().brokers(cluster.bootstrap()).seed(1).connector(connector);
    (cluster, builder.build().unwrap())
}

fn engine(client: &Client, mode: Mode, guarantee: Guarantee, handler: impl Handler) -> Arc<Engine> {
    let settings = Builder::<()>::new(client, "g", mode).batch_records(RECORDS).settings;
    let at_most_once = guarantee == Guarantee::AtMostOnce;
    let consumer_config = ConsumerConfig {
        at_most_once,
        grace: SECOND,
        max_poll_interval: SECOND,
        co_partitioned: Vec::new(),
    };
    Arc::new(Engine::new(
        settings.options,
        consumer_config,
        Box::new(handler),
        None,
        settings.control,
    ))
}

/// A group member whose lane would get all the records with its next read.
struct Owner {
    cluster: MockCluster,
    client: Client,
    guarantee: Guarantee,
    consumer: Consumer,
    assigned: AssignedPartition,
    lane_assignment: Arc<LaneAssignment>,
}

impl Owner {
    async fn new(guarantee: Guarantee) -> Arc<Self> {
        let (cluster, client) = filled();
        let consumer = client.consumer().group("g").topics(["t"]).guarantee(guarantee);
        let consumer = consumer.build().unwrap();
        let (partition, poll_lock) = (TopicPartition::new("t", 0), PollLock::default());
        let queue = consumer.queue([&partition]);
        assert!(matches!(consumer.next_event().await, Ok(Event::Assigned(_))));
        assert!(matches!(queue.next_event().await, Ok(Event::Reset(_))));
        sleep(SECOND).await;
        if guarantee == Guarantee::AtMostOnce {
            // A first read only starts the commit that goes ahead of the records.
            assert!(matches!(queue.try_next_event(), Ok(None)));
            sleep(SECOND).await;
            assert_eq!(cluster.committed("g", "t", 0).unwrap().offset(), RECORDS as i64);
        }
        let is_at_most_once = guarantee == Guarantee::AtMostOnce;
        let assigned =
            AssignedPartition::new(partition.clone(), poll_lock.clone(), is_at_most_once);
        let lane_assignment = LaneAssignment {
            queue,
            assignments: [(partition, assigned.clone())].into(),
            poll_lock,
        };
        Arc::new(Self {
            cluster,
            client,
            guarantee,
            consumer,
            assigned,
            lane_assignment: Arc::new(lane_assignment),
        })
    }

    /// Runs the lane on one thread and `member` on another.
    fn race(self: &Arc<Self>, handler: impl Handler, member: fn(&Self)) {
        let engine = engine(&self.client, Mode::Throttled, self.guarantee, handler);
        let (sender, assignment_updates) = watch::channel(self.lane_assignment.clone());
        let reader = LaneReader::new(engine.clone(), self.consumer.clone(), assignment_updates);
        let lane = lane::run(engine, self.consumer.clone(), reader, HandlerPool::numbered_from(0));
        let (lane, owner) = (spawn(move || block_on(lane)), self.clone());
        spawn(move || member(&owner)).join().unwrap();
        drop(sender);
        lane.join().unwrap();
    }

    /// Closes the consumer, and gives the offsets that the group's commit leaves to the next owner.
    fn close(&self) -> std::ops::Range<i64> {
        run_tasks(self.consumer.close()).unwrap();
        self.cluster.committed("g", "t", 0).map_or(0, |commit| commit.offset())..RECORDS as i64
    }
}

/// Checks that each record is either handled or left to the next owner, however `let_go`
/// interleaves with the lane.
fn check_clean_ending(guarantee: Guarantee, let_go: fn(&Owner)) {
    model::check_preemptions(1, move || {
        let (owner, handled) = (run_tasks(Owner::new(guarantee)), Handled::default());
        owner.race(handled.clone(), let_go);
        let mut offsets = lock(&handled.0).clone();
        offsets.extend(owner.close());
        assert_eq!(offsets, ALL_OFFSETS);
    });
}

fn revoke(owner: &Owner) {
    let event = run_tasks(async {
        owner.consumer.unsubscribe();
        timeout(SECOND, owner.consumer.next_event()).await
    });
    let Ok(Ok(Event::Revoked(revocation))) = event else { panic!("no revocation: {event:?}") };
    let assignments = std::slice::from_ref(&owner.assigned);
    block_on(drain_and_end(&owner.consumer, assignments, Instant::now() + SECOND));
    drop(revocation);
    run_tasks(sleep(SECOND));
}

fn shut_down(owner: &Owner) {
    owner.consumer.pause([("t", 0)]).unwrap();
    block_on(drain(vec![owner.assigned.clone()]));
    owner.assigned.advance_to(Phase::Ended);
    owner.close();
}

#[test]
fn at_most_once_loses_nothing_to_a_revocation_on_another_thread() {
    check_clean_ending(Guarantee::AtMostOnce, revoke);
}

#[test]
fn at_most_once_loses_nothing_to_a_shutdown_on_another_thread() {
    check_clean_ending(Guarantee::AtMostOnce, shut_down);
}

#[test]
fn at_most_once_gives_back_exactly_what_no_call_has_had_when_its_time_is_up() {
    check_clean_ending(Guarantee::AtMostOnce, |owner| {
        owner.consumer.pause([("t", 0)]).unwrap();
        owner.assigned.advance_to(Phase::Draining);
        owner.assigned.give_back(&owner.consumer);
        owner.assigned.advance_to(Phase::Ended);
    });
}

#[test]
fn at_least_once_repeats_nothing_after_a_revocation_on_another_thread() {
    check_clean_ending(Guarantee::AtLeastOnce, revoke);
}

#[test]
fn a_call_that_outlasts_its_assignment_is_cancelled_and_never_commits() {
    model::check_preemptions(1, || {
        let owner = run_tasks(Owner::new(Guarantee::AtLeastOnce));
        let assigned = owner.assigned.clone();
        // One that begins after the end returns at once, and its result must not count either.
        let handler = move |_: Batch| {
            let is_too_late = !assigned.is_active();
            async move { if is_too_late { Ok(()) } else { std::future::pending().await } }
        };
        owner.race(handler, |owner| owner.assigned.advance_to(Phase::Ended));
        assert!(!owner.assigned.has_records_in_flight());
        assert_eq!(Vec::from_iter(owner.close()), ALL_OFFSETS);
    });
}

/// Reads the records once, since a model that needs no group can use them again and again.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn fetched() -> (Client, consumer::Batch) {
    let (_cluster, client) = filled();
    let consumer = client.consumer().build().unwrap();
    consumer.assign([(("t", 0), Position::Beginning)]).unwrap();
    let records = consumer.recv().await.unwrap();
    assert_eq!(records.len(), RECORDS);
    (client, records)
}

/// A record handled beyond one that is left would be repeated by the next owner. Within one key,
/// it would be out of order too.
#[test]
fn keys_that_start_while_their_partition_drains_leave_no_gap() {
    let (client, records) = fetched();
    model::check(2000, move || {
        let handled = Handled::default();
        let engine = engine(&client, Mode::KeyOrdered, Guarantee::AtLeastOnce, handled.clone());
        let assigned = AssignedPartition::new(("t", 0).into(), PollLock::default(), false);
        let pool = HandlerPool::numbered_from(0);
        let mut other_key = assigned.track(records.clone());
        let one_key = vec![other_key.take_front(1), other_key.take_front(1)];
        let calls = [one_key, vec![other_key]].map(|mut slices| {
            let (engine, pool) = (engine.clone(), pool.clone());
            spawn(move || {
                block_on(engine.process(&mut Caller::new(&engine, &pool), &mut slices, |_| {}))
            })
        });
        block_on(drain(vec![assigned]));

        let mut offsets = lock(&handled.0).clone();
        offsets.sort_unstable();
        assert!(ALL_OFFSETS.starts_with(&offsets), "{offsets:?} were handled");
        calls.into_iter().for_each(|call| _ = call.join().unwrap());
        assert_eq!(lock(&handled.0).len(), offsets.len(), "a call began after the drain");
    });
}
