//! Decides what each broker is asked for, under one byte budget.
//!
//! A fetch holds every partition that has caught up, and as many of those with a backlog as will
//! fill it. These take turns, and the ones that a reader waits for go first. So each gets a useful
//! amount however many there are, and planning a fetch costs only the partitions that have changed.
//!
//! A broker has one fetch at a time, so over a long link a backlog comes at one fetch for each round
//! trip. There the fetches are as large as the budget allows.
//!
//! A queue is *starving* once a reader has found it empty, and its partitions with a backlog are then
//! *awaited*.

mod backlog;
mod broker;
mod candidates;
mod end_offsets;
mod eviction;
mod memory;
mod request;
mod response;
mod sizes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use self::backlog::Backlogs;
use self::broker::BrokerState;
use self::candidates::Status;
pub(super) use self::end_offsets::{END_OFFSETS_INTERVAL, on_end_offsets};
use self::eviction::Evictor;
use self::memory::Memory;
pub(crate) use self::request::{
    Answer, EndOffset, EndOffsetQuery, Fetch, Fetched, Link, PartitionFetch, Plan, SessionEntry,
};
use self::response::{Effect, Response};
use self::sizes::Sizes;
pub(crate) use self::sizes::has_raised_sizes;
use super::actions::Actions;
use super::budget::Budget;
use super::context::Context;
use super::partition::QueueId;
use super::partitions::PartitionId;
use super::retries::Retries;
use crate::error::Error;

/// How long a broker that a reader depends on waits for budget before unread data is copied out of
/// its responses.
const COPY_AFTER: Duration = Duration::from_millis(10);
/// How often a broker that waits for budget looks whether a reader has come to depend on it.
const READER_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The fetch scheduler.
///
/// - Each broker in `brokers` has one fetcher task, or is in `unstarted`.
/// - Each partition with a broker is among that broker's candidates, under its present status.
/// - A fetcher that waits is woken whenever another plan could come of asking again.
pub(super) struct Scheduler {
    brokers: BTreeMap<i32, BrokerState>,
    unstarted: Vec<i32>,
    backlogs: Backlogs,
    memory: Memory,
    /// The queues where a reader has found nothing, and no records have come since.
    starving: BTreeSet<QueueId>,
    /// When an awaited partition last got records.
    awaited_at: Option<Instant>,
    evictor: Evictor,
    responses: u64,
}

/// The partitions with a backlog that one fetch serves.
#[derive(Default)]
struct Turns {
    chosen: BTreeMap<PartitionId, PartitionFetch>,
    asked: usize,
    expected: usize,
}

impl Scheduler {
    pub(super) fn new(cx: &mut Context, budget: Budget) -> Self {
        cx.actions.logs.extend(sizes::warnings(&cx.settings));
        Self {
            brokers: BTreeMap::new(),
            unstarted: Vec::new(),
            backlogs: Backlogs::new(Sizes::new(budget.limit(), &cx.settings)),
            memory: Memory::new(budget),
            starving: BTreeSet::new(),
            awaited_at: None,
            evictor: Evictor::new(cx.now),
            responses: 0,
        }
    }

    pub(super) fn on_partition_changed(&mut self, cx: &mut Context, id: PartitionId) {
        let (before, after) = self.backlogs.update(cx, &mut self.memory, id);
        if let Some((broker, status)) = before.filter(|_| before != after)
            && let Some(state) = self.brokers.get_mut(&broker)
        {
            state.candidates.remove(id, status);
            state.mark_outdated(id);
        }
        let Some(partition) = cx.partitions.get(id) else { return };
        let (queue, leader_only_until) =
            (partition.delivery.queue(), partition.route.leader_only_until());
        let feeds_queue = !partition.buffer.is_empty() && partition.assignment.may_deliver();
        if feeds_queue {
            self.starving.remove(&queue);
        }

        let Some((broker, status)) = after else { return };
        let (is_starving, waits_for_budget) =
            (self.starving.contains(&queue), self.memory.is_waiting(broker));
        let state = self.broker(cx, broker);
        state.keep_with_leader(leader_only_until);
        if before != after {
            state.candidates.insert(id, status);
            if is_starving {
                state.candidates.note_starving(queue);
            }
            if !waits_for_budget
                && matches!(
                    status,
                    Status::CaughtUp | Status::Behind { .. } | Status::BackingOff(_)
                )
            {
                state.wake(&mut cx.actions);
            }
        }
        if feeds_queue {
            state.candidates.note_fed(queue);
        }
        state.mark_outdated(id);
    }

    /// A reader has found nothing, so its queue's partitions go first, and even when the budget is
    /// too full to fetch ahead.
    pub(super) fn on_queue_empty(&mut self, queue: QueueId, actions: &mut Actions) {
        if self.starving.insert(queue) {
            for (&broker, state) in &mut self.brokers {
                if state.candidates.note_starving(queue) && !self.memory.is_waiting(broker) {
                    state.wake(actions);
                }
            }
        }
    }

    pub(super) fn on_records_delivered(&mut self, now: Instant) {
        self.evictor.note_delivery(now);
    }

    pub(super) fn on_queue_gone(&mut self, queue: QueueId) {
        self.starving.remove(&queue);
    }

    /// Memory is freed wherever a segment is dropped, so this is checked before every unlock.
    pub(super) fn wake_those_with_room(&mut self, actions: &mut Actions) {
        for broker in self.memory.served() {
            if let Some(state) = self.brokers.get_mut(&broker) {
                state.wake(actions);
            }
        }
    }

    /// The brokers that need a fetcher task.
    pub(super) fn take_unstarted(&mut self) -> Vec<i32> {
        std::mem::take(&mut self.unstarted)
    }

    /// Has each leader asked for the end offsets that are old, and retires the unused fetchers.
    pub(super) fn refresh_end_offsets(&mut self, cx: &mut Context) {
        let is_fetched = |id, since| match self.backlogs.placement(id) {
            Some((broker, Status::CaughtUp)) => self.brokers[&broker].is_fetching(since),
            _ => false,
        };
        for (leader, partitions) in end_offsets::stale(cx, is_fetched) {
            let state = self.broker(cx, leader);
            state.ask_for_end_offsets(partitions, cx.now);
            state.wake(&mut cx.actions);
        }
        for state in self.brokers.values_mut().filter(|state| state.is_unused(cx.now)) {
            state.wake(&mut cx.actions);
        }
    }

    pub(super) fn plan(
        &mut self,
        cx: &mut Context,
        broker: i32,
        link: Link,
        waker: &Waker,
    ) -> Plan {
        self.brokers.get_mut(&broker).into_iter().for_each(|state| state.set_waker(None));
        while let Some((at, id)) =
            self.brokers.get(&broker).and_then(|it| it.candidates.next_retry())
            && at <= cx.now
        {
            self.on_partition_changed(cx, id);
        }
        let plan = self.choose(cx, broker, link).unwrap_or(Plan::Stop);
        if let (Plan::Wait(_), Some(state)) = (&plan, self.brokers.get_mut(&broker)) {
            state.set_waker(Some(waker.clone()));
        }
        plan
    }

    /// Returns whether any partition moved on. If none did, an early answer may mean that the
    /// broker ignores the wait.
    pub(super) fn on_fetched(
        &mut self,
        cx: &mut Context,
        retries: &mut Retries,
        broker: i32,
        fetched: Fetched,
    ) -> bool {
        let room = self.end_fetch(broker);
        let Some(state) = self.brokers.get_mut(&broker) else { return true };
        if fetched.is_throttled {
            fetched.answers.iter().for_each(|(asked, _)| state.mark_outdated(asked.version.id));
            return false;
        }
        let charge = Arc::new(self.memory.charge(fetched.size).of(cx.kept_alive.track()));
        self.responses += 1;
        let (mut has_moved, mut had_backlog) = (false, false);
        let mut response = Response { cx, retries, broker };
        for (asked, answer) in fetched.answers {
            match response.take_answer(&asked, answer, &charge, &fetched.brokers) {
                Effect::Records(record_sizes) => {
                    self.backlogs.on_records(asked.version.id, record_sizes, self.responses);
                    self.awaited_at =
                        self.awaited_at.max(asked.is_awaited.then_some(response.cx.now));
                    (has_moved, had_backlog) = (true, had_backlog || asked.expects_records);
                }
                Effect::NoRecords { is_first } => {
                    has_moved |= is_first;
                    let sent = fetched.record_bytes;
                    if asked.expects_records && (sent == 0 || sent + asked.entry.max_bytes <= room)
                    {
                        self.backlogs.on_passed_over(&asked, sent > 0);
                        response.cx.partitions.mark_changed(asked.version.id);
                    }
                }
                Effect::Stale => has_moved = true,
                Effect::Failed => {}
            }
        }
        state.on_answer(had_backlog, cx.now);
        has_moved
    }

    /// `asked` is every partition of the fetch.
    pub(super) fn on_fetch_failed(
        &mut self,
        cx: &mut Context,
        retries: &mut Retries,
        broker: i32,
        asked: &[PartitionFetch],
        error: &Error,
    ) {
        self.end_fetch(broker);
        Response { cx, retries, broker }.take_failure(asked, error);
    }

    /// Takes each piece of data from [`Plan::Copy`], with its copy.
    pub(super) fn on_copied(&mut self, cx: &mut Context, copies: &[(PartitionId, Bytes, Bytes)]) {
        for (id, original, copy) in copies {
            if let Some(partition) = cx.partitions.change(*id) {
                partition.move_to_copy(
                    original,
                    copy,
                    self.memory.charge(copy.len()).of(cx.kept_alive.track()),
                );
            }
        }
    }

    fn broker(&mut self, cx: &mut Context, broker: i32) -> &mut BrokerState {
        let count = self.brokers.len();
        self.brokers.entry(broker).or_insert_with(|| {
            self.unstarted.push(broker);
            self.memory.set_brokers(count + 1);
            cx.actions.wake_driver = true;
            BrokerState::new(cx.now)
        })
    }

    /// Gives back the room that was set aside for the response, and returns how much that was.
    fn end_fetch(&mut self, broker: i32) -> usize {
        let reservation = self.brokers.get_mut(&broker).and_then(BrokerState::take_in_flight);
        let room = reservation.as_ref().map_or(0, |it| it.bytes());
        reservation.into_iter().for_each(|it| self.memory.release(it));
        room
    }

    /// Returns nothing for a fetcher that is to stop.
    fn choose(&mut self, cx: &mut Context, broker: i32, link: Link) -> Option<Plan> {
        let state = self.brokers.get_mut(&broker)?;
        let queries = end_offsets::queries(cx, broker, state.take_end_offsets_due());
        let until = state.wait_for_readers(link.round_trip).filter(|&at| at > cx.now);
        if until.is_some() && queries.is_empty() {
            // A broker that stood in line for room would be woken again at once, for having some.
            self.memory.stop_waiting(broker);
            self.memory.stop_waiting_to_prefetch(broker);
            return Some(Plan::Wait(until));
        }
        let candidates = &state.candidates;
        let prefetch = self.memory.room_to_prefetch(broker, candidates.behind().len() > 0);
        let wants_fetch = prefetch.is_some()
            || candidates.starving_queues() > 0
            || !candidates.caught_up().is_empty();
        if queries.is_empty() && wants_fetch {
            return Some(match self.memory.room(broker, cx.now) {
                Ok(room) => Plan::Fetch(self.fetch(cx, broker, room, link, prefetch)?),
                Err(since) => self.make_room(cx, broker, since),
            });
        }
        self.memory.stop_waiting(broker);
        if !queries.is_empty() {
            return Some(Plan::ListEndOffsets(queries));
        }
        if !state.is_unused(cx.now) {
            return Some(Plan::Wait(candidates.next_retry().map(|(at, _)| at)));
        }
        self.brokers.remove(&broker);
        self.memory.set_brokers(self.brokers.len());
        None
    }

    fn fetch(
        &mut self,
        cx: &Context,
        broker: i32,
        room: usize,
        link: Link,
        prefetch: Option<usize>,
    ) -> Option<Fetch> {
        let (brokers, sizes) = (self.brokers.len(), self.backlogs.sizes());
        let to_fill = link.to_fill.min(sizes.largest_fetch(brokers));
        let room = room.min(link.limit);
        let for_backlog = room.min(sizes.fetch(brokers, true).max(to_fill));
        let turns = self.take_turns(cx, broker, for_backlog, to_fill, prefetch)?;
        let state = self.brokers.get_mut(&broker)?;
        let (caught_up, behind) =
            (state.candidates.caught_up().len(), state.candidates.behind().len());
        let caught_up_bytes =
            caught_up.saturating_mul(sizes.when_caught_up(cx.partitions.len(), None));
        let room = match turns.chosen.is_empty() {
            true => room.min(sizes.fetch(brokers, false)),
            false => for_backlog,
        };
        let max_bytes = room.min(turns.asked.saturating_add(caught_up_bytes));

        let settings = &cx.settings.consumer;
        let (mut min_bytes, mut max_wait) = (settings.fetch_min_bytes, settings.fetch_max_wait);
        if (1..behind).contains(&turns.chosen.len()) {
            // More records wait for their turn, so there is no point in waiting for any.
            min_bytes = min_bytes.min(1);
        } else if caught_up + turns.chosen.len() < state.candidates.len() {
            max_wait = max_wait.min(state.longest_wait(
                turns.chosen.len() < behind,
                self.awaited_at,
                cx.now,
            ));
        }
        let (removed, updated) =
            state.update_session(turns.chosen, |id| self.backlogs.poll(cx, id));
        let is_unanswered = |fetch: &PartitionFetch| {
            let partition = cx.partitions.get(fetch.version.id);
            !fetch.expects_records && partition.is_some_and(|it| !it.fetch.is_answered())
        };
        if updated.iter().any(is_unanswered) {
            // Its watermarks, and any end-of-partition event, should not wait.
            max_wait = Duration::ZERO;
        }

        let reservation =
            self.memory.reserve(broker, max_bytes, turns.expected, prefetch.is_some());
        state.on_fetch_sent(reservation, cx.now);
        let (min_bytes, accepts_follower) =
            (min_bytes.min(max_bytes), state.accepts_follower(cx.now));
        Some(Fetch { removed, updated, min_bytes, max_bytes, max_wait, accepts_follower })
    }

    /// Chooses partitions with a backlog until they are likely to fill `room`. They get more than
    /// their usual sizes if those would not add up to `to_fill`.
    fn take_turns(
        &self,
        cx: &Context,
        broker: i32,
        room: usize,
        to_fill: usize,
        prefetch: Option<usize>,
    ) -> Option<Turns> {
        let candidates = &self.brokers.get(&broker)?.candidates;
        let behind = candidates.behind().len();
        let mut allowed = prefetch.unwrap_or(self.memory.smallest_fetch());
        if to_fill > allowed && prefetch.is_some() && candidates.awaited().count() == behind {
            allowed = allowed.max(self.memory.room_for_waiting_readers());
        }
        let room = room.min(allowed);
        let limit = match prefetch {
            Some(_) => room,
            None => room
                .min(self.memory.room_for_waiting_readers() / candidates.starving_queues().max(1)),
        };
        let sizes = to_fill.min(limit) / behind.max(1)..=limit;
        let ahead_of_readers = candidates.behind().take_while(|_| prefetch.is_some());
        let mut turns = Turns::default();
        let awaited = candidates.awaited().map(|id| (id, true));
        for (id, is_awaited) in awaited.chain(ahead_of_readers.map(|id| (id, false))) {
            if turns.expected >= room {
                break;
            }
            if !turns.chosen.contains_key(&id)
                && let Some((fetch, expected)) = self.backlogs.take_turn(cx, id, &sizes, is_awaited)
            {
                turns.asked = turns.asked.saturating_add(fetch.entry.max_bytes);
                turns.expected += expected;
                turns.chosen.insert(id, fetch);
            }
        }
        Some(turns)
    }

    /// The budget is full. If that leaves a reader with nothing, the data of others gives way.
    fn make_room(&mut self, cx: &mut Context, broker: i32, since: Instant) -> Plan {
        if cx.now < since + COPY_AFTER {
            return Plan::Wait(Some(since + COPY_AFTER));
        }
        if !self.has_waiting_reader(cx, broker) {
            return Plan::Wait(Some(cx.now + READER_CHECK_INTERVAL));
        }
        if cx.now >= self.evictor.due_at(since) {
            self.evictor.evict(cx, self.memory.excess());
        }
        let evict_at = self.evictor.due_at(since);
        let enough = self.memory.smallest_fetch() * self.brokers.len();
        match eviction::worth_copying(&cx.partitions, enough) {
            data if data.is_empty() => Plan::Wait(Some(evict_at)),
            data => Plan::Copy(data),
        }
    }

    fn has_waiting_reader(&self, cx: &Context, broker: i32) -> bool {
        let Some(BrokerState { candidates, .. }) = self.brokers.get(&broker) else { return false };
        let mut caught_up = candidates.caught_up().iter().filter_map(|&id| cx.partitions.get(id));
        candidates.starving_queues() > 0
            || caught_up.any(|it| self.starving.contains(&it.delivery.queue()))
    }
}
