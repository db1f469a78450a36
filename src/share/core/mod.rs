//! All of a share consumer's decisions. Inputs and the time go in, and calls and actions come out.

mod acks;
mod acquired;
mod context;
mod demand;
mod grants;
mod locks;
mod refusal;
mod routes;
mod session;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub(super) use self::acks::{AckRanges, AckType};
pub(super) use self::context::{Actions, Settings};
use self::context::{Context, lock_lost};
use self::demand::Demand;
use self::grants::Grants;
pub(super) use self::locks::{Acquisition, Offsets, PartitionId};
use self::locks::{Held, Locks, Stage, count};
pub(super) use self::routes::Pauses;
use self::routes::Routes;
use self::session::Session;
pub(super) use self::session::{Call, Fetch};
use self::window::Window;
use super::outcome::Outcome;
use crate::cluster::{Backoff, LogId, Metadata};
use crate::consumer::{AcquiredData, Content, MemberEvent, Piece};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// A record that takes this many times too long shows that the work has changed.
const MUCH_SLOWER: u32 = 4;

/// A broker's answer to a fetch or an acknowledgement.
#[derive(Default)]
pub(super) struct Answer {
    pub(super) lock_duration: Option<Duration>,
    pub(super) ack_results: BTreeMap<PartitionId, Result<()>>,
    pub(super) fetched: Vec<(PartitionId, TopicPartition, Result<Option<AcquiredData>>)>,
}

/// Acquired records that the application has not been given.
pub(super) struct Buffered {
    pub(super) acquisition: Arc<Acquisition>,
    pub(super) data: AcquiredData,
}

/// Invariants:
///
/// - A record is accepted only by [`acknowledge`](Self::acknowledge), and only under the
///   acquisition that delivered it.
/// - A record is delivered only while its lock is believed to be held.
/// - A revocation stops the fetching of a partition. Its records stay ours to acknowledge.
pub(super) struct Core {
    cx: Context,
    routes: Routes,
    sessions: BTreeMap<i32, Session>,
    /// Empty between calls. It is kept for its memory.
    turns: Vec<(Option<Instant>, i32)>,
    buffer: VecDeque<Buffered>,
    window: Window,
    demand: Demand,
    acquisitions: u64,
    /// Nothing more is acquired, and what still arrives is released unless it is a last delivery.
    is_draining: bool,
    /// Why the consumer takes no more calls, and by when it must have closed.
    closing: Option<(Error, Instant)>,
}

/// The driver's side.
impl Core {
    pub(super) fn new(settings: Settings, backoff: Backoff, now: Instant) -> Self {
        let (actions, errors) = Default::default();
        Self {
            cx: Context { settings, now, actions, errors, failed_ack: None, backoff },
            routes: Routes::default(),
            sessions: BTreeMap::new(),
            turns: Vec::new(),
            buffer: VecDeque::new(),
            window: Window::default(),
            demand: Demand::Readers { waiting: 0, last_asked_at: now },
            acquisitions: 0,
            is_draining: false,
            closing: None,
        }
    }

    pub(super) fn set_time(&mut self, now: Instant) {
        self.cx.now = self.cx.now.max(now);
    }

    pub(super) fn take_actions(&mut self) -> Actions {
        std::mem::take(&mut self.cx.actions)
    }

    pub(super) fn set_metadata(&mut self, metadata: Arc<Metadata>) {
        self.routes.set_metadata(metadata);
        let why = lock_lost("the partition has another leader");
        for (&broker, session) in &mut self.sessions {
            session.acquired.lose(|id| self.routes.has_left(id, broker), &why, &mut self.cx);
        }
    }

    pub(super) fn on_member_event(&mut self, event: MemberEvent) {
        match event {
            MemberEvent::Assigned { .. } if self.is_draining => {}
            MemberEvent::Assigned { partitions, .. } => self.routes.assign(partitions),
            MemberEvent::Revoking { partitions, .. } | MemberEvent::Lost(partitions) => {
                self.routes.revoke(&partitions);
            }
            MemberEvent::Failed(error) if error.is_fatal() => {
                self.close(error, self.cx.settings.api_timeout);
            }
            MemberEvent::Failed(error) => self.cx.report(error),
        }
    }

    pub(super) fn on_connected(&mut self, broker: i32, can_renew: Result<bool>) {
        if let Some(session) = self.sessions.get_mut(&broker) {
            session.on_connected(can_renew, &mut self.cx);
        }
    }

    pub(super) fn name(&self, id: PartitionId) -> Option<(TopicPartition, LogId)> {
        self.routes.name(id)
    }

    pub(super) fn on_answer(&mut self, broker: i32, answer: Result<Answer>) {
        let (cx, Some(session)) = (&mut self.cx, self.sessions.get_mut(&broker)) else { return };
        let Answer { lock_duration, ack_results, fetched } = match answer {
            Ok(answer) => answer,
            Err(error) => return session.on_failed(error, cx),
        };
        let data = fetched.iter().filter_map(|(.., data)| data.as_ref().ok()?.as_ref());
        let records = data.flat_map(AcquiredData::offsets).map(|offsets| count(&offsets));
        let records = records.fold(0, usize::saturating_add);
        let Some((term, grant)) = session.on_answer(lock_duration, ack_results, records, cx) else {
            return;
        };
        let size = if records >= grant.records { grant.of.max(records) } else { records };
        let size = match self.demand {
            Demand::Readers { .. } => size,
            // Lanes are topped up before they run dry, so these join the records at work.
            Demand::Lanes { .. } => size.saturating_add(session.acquired.count_work(|_| false)),
        };
        for (id, partition, data) in fetched {
            self.routes.note_fetched(&partition, data.as_ref().err().cloned(), cx);
            let Ok(Some(data)) = data else { continue };
            self.acquisitions += 1;
            let acquisition = Arc::new(Acquisition {
                number: self.acquisitions,
                broker,
                id,
                partition,
                loss: Arc::default(),
                at: cx.now,
                delivery_count: data.highest_delivery_count(),
                size,
            });
            session.acquired.add(Locks::new(acquisition.clone(), data.offsets(), term), cx);
            self.buffer.push_back(Buffered { acquisition, data });
            cx.actions.wake_readers = true;
        }
        if self.is_draining {
            self.drain();
        }
    }

    /// Adds the calls to make now, and returns when to be called again if nothing else happens.
    pub(super) fn poll(&mut self, calls: &mut Vec<(i32, Call)>) -> Option<Instant> {
        let now = self.cx.now;
        if let Some(mut by_broker) = self.routes.update(now) {
            by_broker
                .keys()
                .for_each(|&id| _ = self.sessions.entry(id).or_insert_with(Session::new));
            self.sessions.iter_mut().for_each(|(id, it)| it.set_wanted(by_broker.remove(id)));
        }
        let mut deadline = earlier(self.routes.next_retry(), self.closing_deadline());
        for session in self.sessions.values_mut() {
            // The version that can renew is the one that can limit a fetch.
            let (lock, is_recent) = (session.lock_duration(), session.acquired.can_renew());
            let (demand, settings) = (self.demand, self.cx.settings);
            let give_back_at =
                |it: &Acquisition| demand.give_back_at(it, lock, is_recent, &settings);
            let (was_in_vain, next) = session.acquired.check_timers(give_back_at, &mut self.cx);
            if was_in_vain {
                self.window.start_over();
            }
            deadline = earlier(deadline, next);
        }
        self.buffer.retain(|Buffered { acquisition, data }| {
            let first = data.offsets().next().map(|offsets| *offsets.start());
            let session = self.sessions.get(&acquisition.broker);
            let until =
                |(it, at): (&Session, _)| it.acquired.locked_until(acquisition, &(at..=at), 1, now);
            session.zip(first).and_then(until).is_some()
        });

        let mut grants = Grants::new(self.wanted(), self.sessions.values(), now);
        // Whoever has waited longest gets the first offer.
        self.turns.extend(self.sessions.iter().map(|(&broker, it)| (it.last_fetched_at(), broker)));
        self.turns.sort_unstable();
        for (_, broker) in self.turns.drain(..) {
            let Some(session) = self.sessions.get_mut(&broker) else { continue };
            let call = session.poll(grants.offer(session, &self.cx), &self.cx);
            if let Some(Call::Fetch(fetch)) = &call {
                grants.note_used(fetch.records);
            }
            // The next connection need not wait for another turn.
            let next = matches!(call, Some(Call::Disconnect)).then(|| session.poll(None, &self.cx));
            calls.extend(call.into_iter().chain(next.flatten()).map(|call| (broker, call)));
            deadline = earlier(deadline, session.deadline(&self.cx));
        }
        self.sessions.retain(|&broker, session| {
            calls.extend(session.is_over().then_some((broker, Call::Disconnect)));
            !session.is_over()
        });
        // The last fetch may have ended, or the last buffered record been lost.
        self.cx.actions.wake_readers |= self.is_draining;
        earlier(deadline, grants.next_probe)
    }

    /// How many more records the application can take on.
    fn wanted(&self) -> usize {
        let is_paused = |acquisition: &Acquisition| self.routes.is_paused(&acquisition.partition);
        match self.demand {
            Demand::Readers { waiting: 0, .. } => 0,
            Demand::Readers { .. } if self.buffer.iter().any(|it| !is_paused(&it.acquisition)) => 0,
            Demand::Readers { waiting, .. } => self.window.size().max(waiting),
            Demand::Lanes { count: lanes, .. } => {
                let work = self.sessions.values().map(|it| it.acquired.count_work(is_paused));
                let room = (lanes.saturating_add(self.window.size()))
                    .saturating_sub(work.fold(0, usize::saturating_add));
                // While the lanes have enough to go on with, a larger fetch later is cheaper.
                if room >= self.window.size() / 2 { room } else { 0 }
            }
        }
    }

    pub(super) fn closing_deadline(&self) -> Option<Instant> {
        self.closing.as_ref().map(|(_, deadline)| *deadline)
    }

    pub(super) fn has_sessions(&self) -> bool {
        !self.sessions.is_empty()
    }

    /// Fails all that is left when the driver ends. Returns the first failure of an acknowledgement
    /// since the closing began.
    pub(super) fn end(&mut self, why: Error) -> Result<()> {
        self.close(why.clone(), Duration::ZERO);
        for mut session in std::mem::take(&mut self.sessions).into_values() {
            session.on_failed(why.clone(), &mut self.cx);
        }
        self.take_failed_ack()
    }
}

/// The application's side.
impl Core {
    pub(super) fn assignment(&self) -> Vec<TopicPartition> {
        self.routes.assignment()
    }

    pub(super) fn set_pauses(&mut self, pauses: Pauses) {
        self.routes.set_pauses(pauses);
        (self.cx.actions.wake_driver, self.cx.actions.wake_readers) = (true, true);
    }

    pub(super) fn set_lanes(&mut self, count: usize, delivery_limit: u32) {
        (self.demand, self.cx.actions.wake_driver) =
            (Demand::Lanes { count, delivery_limit }, true);
    }

    pub(super) fn note_reader(&mut self, is_waiting: bool) {
        if let Demand::Readers { waiting: readers, .. } = &mut self.demand {
            *readers = if is_waiting { *readers + 1 } else { readers.saturating_sub(1) };
            self.cx.actions.wake_driver |= is_waiting;
        }
    }

    /// Lends out data to cut a piece from, which must come back through [`deliver`](Self::deliver).
    /// The number is the most records to cut.
    pub(super) fn next_buffered(&mut self) -> Result<Option<(Buffered, usize)>> {
        self.closing.iter().try_for_each(|(why, _)| Err(why.clone()))?;
        self.cx.errors.pop_front().map_or(Ok(()), Err)?;
        let is_ready = |it: &Buffered| !self.routes.is_paused(&it.acquisition.partition);
        let next = self.buffer.iter().position(is_ready).and_then(|at| self.buffer.remove(at));
        if next.is_none() && self.is_draining && self.sessions.values().all(|it| it.asked() == 0) {
            return Err(Error::new(ErrorKind::Closed, "the consumer is drained").fatal());
        }
        let most = match &mut self.demand {
            Demand::Readers { last_asked_at, .. } => {
                *last_asked_at = self.cx.now;
                self.window.size().max(1)
            }
            Demand::Lanes { .. } => 1,
        };
        Ok(next.zip(Some(most)))
    }

    /// Returns whether the piece has records for the application, whose locks are still held.
    pub(super) fn deliver(&mut self, rest: Buffered, piece: &Piece) -> bool {
        let (acquisition, now) = (rest.acquisition.clone(), self.cx.now);
        let Some(Session { acquired, .. }) = self.sessions.get_mut(&acquisition.broker) else {
            return false;
        };
        if acquired.locked_until(&acquisition, &piece.offsets, count(&piece.offsets), now).is_none()
        {
            return false;
        }
        let mut acknowledge = |offsets, ack| {
            acquired.acknowledge(&acquisition, offsets, ack, now);
            self.cx.actions.wake_driver = true;
        };
        match &piece.content {
            Content::Records { gaps, .. } => {
                gaps.iter().for_each(|it| acknowledge(it, AckType::Gap))
            }
            Content::Gap => acknowledge(&piece.offsets, AckType::Gap),
            // Rejecting them would lose records that a client with other limits could read.
            Content::Unreadable(error) => {
                acknowledge(&piece.offsets, AckType::Release);
                self.cx.report(error.clone());
            }
        }
        acquired.set_stage(&acquisition, &piece.offsets, Stage::Delivered);
        if rest.data.offsets().next().is_some() {
            self.buffer.push_front(rest);
            self.cx.actions.wake_readers = true;
        } else if matches!(self.demand, Demand::Readers { waiting: 1.., .. }) {
            self.cx.actions.wake_driver = true;
        }
        matches!(piece.content, Content::Records { .. })
    }

    /// When the first lock of these delivered records runs out, unless one is lost already.
    pub(super) fn locked_until(&self, records: &Delivered) -> Result<Instant> {
        let Delivered { acquisition, offsets, count } = records;
        let session = self.sessions.get(&acquisition.broker);
        let until =
            |it: &Session| it.acquired.locked_until(acquisition, offsets, *count, self.cx.now);
        session.and_then(until).ok_or_else(|| {
            let closed = self.closing.as_ref().map(|(why, _)| why.clone());
            let known = acquisition.loss.get().cloned().and_then(Result::err).or(closed);
            let error = known.unwrap_or_else(|| lock_lost("the lock has run out"));
            error.in_partition(&acquisition.partition).at_offset(*offsets.start())
        })
    }

    pub(super) fn acknowledge(
        &mut self,
        records: &Delivered,
        ack: AckType,
    ) -> Result<Arc<Outcome>> {
        let Delivered { acquisition, offsets, count } = records;
        let (is_held, now) = (self.locked_until(records), self.cx.now);
        if let (Err(error), AckType::Accept | AckType::Reject) = (&is_held, ack) {
            self.cx.failed_ack.get_or_insert_with(|| error.clone());
        }
        is_held?;
        let session = self.sessions.get_mut(&acquisition.broker).ok_or_else(no_records)?;
        // A further acknowledgement joins those that wait, but a free lane needs a fetch.
        self.cx.actions.wake_driver |= session.acquired.pending().due().is_none()
            || matches!(self.demand, Demand::Lanes { .. });
        if ack == AckType::Renew {
            self.cx.actions.wake_driver = true;
            return session.acquired.ask_to_renew(acquisition, offsets);
        }
        let (took, in_time) = (now - acquisition.at, self.demand.in_time(session.lock_duration()));
        if took > in_time * MUCH_SLOWER {
            self.window.start_over();
        } else if took > in_time {
            self.window.note_late(*count);
        } else if ack != AckType::Release {
            self.window.note_in_time(*count, acquisition.size, self.cx.settings.max_records);
        }
        session.acquired.acknowledge(acquisition, offsets, ack, now).ok_or_else(no_records)
    }

    /// Keeps the records locked for `delay` and then releases them. They no longer count as work.
    pub(super) fn release_after(&mut self, records: &Delivered, delay: Duration) {
        if let Some(session) = self.sessions.get_mut(&records.acquisition.broker) {
            let stage = Stage::ReleaseAt(self.cx.now + delay);
            session.acquired.set_stage(&records.acquisition, &records.offsets, stage);
            self.window.note_late(records.count);
            self.cx.actions.wake_driver = true;
        }
    }

    /// Sends the pending acknowledgements without waiting for a fetch.
    pub(super) fn hurry(&mut self) {
        self.sessions.values_mut().for_each(|session| session.acquired.pending_mut().hurry());
        self.cx.actions.wake_driver = true;
    }

    pub(super) fn unconfirmed(&self) -> Vec<Arc<Outcome>> {
        self.sessions.values().flat_map(Session::unconfirmed).map(|it| it.outcome.clone()).collect()
    }

    pub(super) fn take_failed_ack(&mut self) -> Result<()> {
        self.cx.failed_ack.take().map_or(Ok(()), Err)
    }

    /// Stops acquiring, and releases what has not been delivered, unless that would be its end.
    pub(super) fn drain(&mut self) {
        (self.is_draining, self.cx.actions.wake_driver) = (true, true);
        self.routes.revoke_all();
        let (demand, is_closing) = (self.demand, self.closing.is_some());
        self.buffer.retain(|it| !is_closing && demand.is_last_delivery(&it.acquisition));
        let is_released = |it: &Acquisition, held: &Held| {
            held.stage == Stage::Buffered && !demand.is_last_delivery(it)
        };
        for Session { acquired, .. } in self.sessions.values_mut() {
            match &self.closing {
                Some((why, _)) => acquired.release_all(why, &mut self.cx),
                None => acquired.release_if(is_released, self.cx.now),
            }
        }
    }

    /// Releases everything that is not acknowledged. Calls fail with `why` from now on.
    pub(super) fn close(&mut self, why: Error, timeout: Duration) {
        let deadline = self.cx.now + timeout;
        if self.closing.is_none() {
            self.cx.failed_ack = None;
        }
        let (_, earliest) = self.closing.get_or_insert((why.fatal(), deadline));
        *earliest = deadline.min(*earliest);
        self.cx.actions.wake_readers = true;
        self.drain();
    }
}

/// Records that the application has been given: `count` of them, among these offsets.
pub(super) struct Delivered {
    pub(super) acquisition: Arc<Acquisition>,
    pub(super) offsets: Offsets,
    pub(super) count: usize,
}

fn no_records() -> Error {
    Error::new(ErrorKind::InvalidInput, "there are no records to acknowledge")
}

fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}
