//! The leases, with a lane on one thread and its member on another.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use milena_mock::MockCluster;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::engine::{Engine, Mode, Terms};
use super::handler::Crew;
use super::intake::{Intake, Seat};
use super::lease::{IntakeLock, Lease, Phase};
use super::member::{drain, hand_over};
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
    let options = Builder::<()>::new(client, "g", mode).batch_size(RECORDS).plan.options;
    let at_most_once = guarantee == Guarantee::AtMostOnce;
    let terms = Terms { at_most_once, grace: SECOND, call_limit: None, co_partitioned: Vec::new() };
    Arc::new(Engine::new(options, terms, Box::new(handler), None))
}

/// A group member whose lane would get all the records with its next read.
struct Owner {
    cluster: MockCluster,
    client: Client,
    guarantee: Guarantee,
    consumer: Consumer,
    lease: Lease,
    seat: Arc<Seat>,
}

impl Owner {
    async fn new(guarantee: Guarantee) -> Arc<Self> {
        let (cluster, client) = filled();
        let consumer = client.consumer().group("g").topics(["t"]).guarantee(guarantee);
        let consumer = consumer.build().unwrap();
        let (partition, intake_lock) = (TopicPartition::new("t", 0), IntakeLock::default());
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
        let lease = Lease::new(intake_lock.clone());
        let seat = Seat { queue, leases: [(partition, lease.clone())].into(), intake_lock };
        Arc::new(Self { cluster, client, guarantee, consumer, lease, seat: Arc::new(seat) })
    }

    /// Runs the lane on one thread and `member` on another.
    fn race(self: &Arc<Self>, handler: impl Handler, member: fn(&Self)) {
        let engine = engine(&self.client, Mode::Throttled, self.guarantee, handler);
        let (seat, seats) = watch::channel(self.seat.clone());
        let intake = Intake::new(engine.clone(), self.consumer.clone(), seats);
        let lane = lane::run(engine, self.consumer.clone(), intake, Crew::numbered_from(0));
        let (lane, owner) = (spawn(move || block_on(lane)), self.clone());
        spawn(move || member(&owner)).join().unwrap();
        drop(seat);
        lane.join().unwrap();
    }

    /// Closes the consumer, and gives the offsets that the group's commit leaves to the next owner.
    fn close(&self) -> std::ops::Range<i64> {
        run_tasks(self.consumer.close()).unwrap();
        self.cluster.committed("g", "t", 0).map_or(0, |commit| commit.offset())..RECORDS as i64
    }
}

/// Checks that each record is either handled or left to the next owner, however `let_go` falls.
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
    block_on(hand_over(revocation, vec![owner.lease.clone()], SECOND));
    run_tasks(sleep(SECOND));
}

fn shut_down(owner: &Owner) {
    owner.consumer.pause([("t", 0)]).unwrap();
    block_on(drain(vec![owner.lease.clone()]));
    owner.lease.enter(Phase::Over);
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
fn at_least_once_repeats_nothing_after_a_revocation_on_another_thread() {
    check_clean_ending(Guarantee::AtLeastOnce, revoke);
}

#[test]
fn a_call_that_outlasts_its_lease_is_cancelled_and_never_commits() {
    model::check_preemptions(1, || {
        let owner = run_tasks(Owner::new(Guarantee::AtLeastOnce));
        let lease = owner.lease.clone();
        // One that begins after the end returns at once, and its result must not count either.
        let handler = move |_: Batch| {
            let is_too_late = !lease.is_active();
            async move { if is_too_late { Ok(()) } else { std::future::pending().await } }
        };
        owner.race(handler, |owner| owner.lease.enter(Phase::Over));
        assert!(!owner.lease.is_held());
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
        let (lease, crew) = (Lease::new(IntakeLock::default()), Crew::numbered_from(0));
        let mut other_key = lease.cover(records.clone());
        let one_key = vec![other_key.take_front(1), other_key.take_front(1)];
        let calls = [one_key, vec![other_key]].map(|parts| {
            let (engine, crew) = (engine.clone(), crew.clone());
            spawn(move || block_on(engine.settle(&crew, parts)))
        });
        block_on(drain(vec![lease]));

        let mut offsets = lock(&handled.0).clone();
        offsets.sort_unstable();
        assert!(ALL_OFFSETS.starts_with(&offsets), "{offsets:?} were handled");
        calls.into_iter().for_each(|call| _ = call.join().unwrap());
        assert_eq!(lock(&handled.0).len(), offsets.len(), "a call began after the drain");
    });
}
