//! What the scheduler knows of one broker and its fetcher task.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::candidates::Candidates;
use super::memory::Reservation;
use super::request::PartitionFetch;
use crate::consumer::core::actions::Actions;
use crate::consumer::core::partitions::PartitionId;
use crate::topic::TopicPartition;

/// How long a fetcher outlives its last partition. It is longer than most rebalances, so that one
/// does not cost a connection.
const RETIREMENT: Duration = Duration::from_secs(60);
const SHORTEST_WAIT: Duration = Duration::from_millis(1);
/// The longest poll while some partition is left out, whose end offset is asked for on the same
/// connection.
const LONGEST_PARTIAL_WAIT: Duration = Duration::from_secs(2);

/// A shorter wait for readers would be lost in the timer's millisecond.
const SHORTEST_WAIT_FOR_READERS: Duration = Duration::from_millis(2);

/// The fetcher has at most one request under way. A partition that is not in `outdated` is in the
/// fetcher's session exactly as the scheduler would put it there now.
pub(super) struct BrokerState {
    pub(super) candidates: Candidates,
    /// The partitions of the last fetch.
    session: BTreeMap<PartitionId, TopicPartition>,
    outdated: BTreeSet<PartitionId>,
    in_flight: Option<Reservation>,
    /// Set while the fetcher waits.
    waker: Option<Waker>,
    end_offsets_due: Vec<PartitionId>,
    /// When it was last asked for anything, last answered a fetch, and last sent part of a backlog.
    used_at: Instant,
    answered_at: Option<Instant>,
    backlog_sent_at: Instant,
    leader_only_until: Option<Instant>,
}

impl BrokerState {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            candidates: Candidates::default(),
            session: BTreeMap::new(),
            outdated: BTreeSet::new(),
            in_flight: None,
            waker: None,
            end_offsets_due: Vec::new(),
            used_at: now,
            answered_at: None,
            backlog_sent_at: now,
            leader_only_until: None,
        }
    }

    pub(super) fn set_waker(&mut self, waker: Option<Waker>) {
        self.waker = waker;
    }

    pub(super) fn wake(&mut self, actions: &mut Actions) {
        actions.wake.extend(self.waker.take());
    }

    /// The partition has changed, so the next fetch looks at it again if it is or should be in it.
    pub(super) fn mark_outdated(&mut self, id: PartitionId) {
        if self.session.contains_key(&id) || self.candidates.caught_up().contains(&id) {
            self.outdated.insert(id);
        } else {
            self.outdated.remove(&id);
        }
    }

    /// Makes the session hold `chosen` and the partitions that have caught up, which `describe`
    /// gives. Returns what is removed from it, and what is updated.
    pub(super) fn update_session(
        &mut self,
        chosen: BTreeMap<PartitionId, PartitionFetch>,
        describe: impl Fn(PartitionId) -> Option<PartitionFetch>,
    ) -> (Vec<TopicPartition>, Vec<PartitionFetch>) {
        let (mut removed, mut updated) = (Vec::new(), Vec::new());
        // A turn lasts for one fetch, so the next looks at the chosen ones again.
        let outdated = std::mem::replace(&mut self.outdated, chosen.keys().copied().collect());
        for id in outdated.into_iter().filter(|id| !chosen.contains_key(id)) {
            match self.candidates.caught_up().contains(&id).then(|| describe(id)).flatten() {
                Some(fetch) => updated.push(fetch),
                None => removed.extend(self.session.remove(&id)),
            }
        }
        updated.extend(chosen.into_values());
        for fetch in &updated {
            self.session.entry(fetch.version.id).or_insert_with(|| fetch.name.clone());
        }
        (removed, updated)
    }

    /// How long the broker may hold a fetch that leaves some of its partitions out.
    ///
    /// Those cannot join until the broker answers. The more recently one was active, the sooner it
    /// is likely to want to, so the wait starts short and doubles while nothing happens.
    ///
    /// A reader that visits many queues in turn needs one broker after another. So while readers
    /// are being served anywhere, last at `awaited_at`, a broker with records for them stays ready.
    pub(super) fn longest_wait(
        &self,
        leaves_backlog_out: bool,
        awaited_at: Option<Instant>,
        now: Instant,
    ) -> Duration {
        let may_be_awaited = leaves_backlog_out || self.candidates.waits_for_readers();
        let backlog = may_be_awaited
            .then_some(self.backlog_sent_at)
            .max(awaited_at.filter(|_| may_be_awaited));
        let active = self.candidates.held_active_at().max(backlog).map(|at| now - at);
        let retry = self.candidates.next_retry().map(|(at, _)| at - now);
        active.into_iter().chain(retry).fold(LONGEST_PARTIAL_WAIT, Duration::min).max(SHORTEST_WAIT)
    }

    /// Until when the next fetch of a backlog should wait, unless a reader runs out of records first.
    ///
    /// The last response still takes up most of the budget when it arrives, so a fetch that left at
    /// once would spend a whole round trip on little. A quick reader frees the room in much less.
    pub(super) fn wait_for_readers(&self, round_trip: Duration) -> Option<Instant> {
        let (candidates, wait) = (&self.candidates, round_trip / 3);
        let has_backlog = candidates.behind().len() > 0 || candidates.waits_for_readers();
        let has_just_answered = self.answered_at == Some(self.backlog_sent_at);
        (wait >= SHORTEST_WAIT_FOR_READERS
            && has_backlog
            && has_just_answered
            && candidates.starving_queues() == 0)
            .then(|| self.backlog_sent_at + wait)
    }

    pub(super) fn on_fetch_sent(&mut self, reservation: Reservation, now: Instant) {
        (self.in_flight, self.used_at) = (Some(reservation), now);
    }

    pub(super) fn take_in_flight(&mut self) -> Option<Reservation> {
        self.in_flight.take()
    }

    pub(super) fn on_answer(&mut self, had_backlog: bool, now: Instant) {
        self.answered_at = Some(now);
        if had_backlog {
            self.backlog_sent_at = now;
        }
    }

    /// Whether the partitions in the session are hearing of new records.
    pub(super) fn is_fetching(&self, since: Instant) -> bool {
        self.in_flight.is_some() || self.answered_at.is_some_and(|at| at >= since)
    }

    /// A fetch names the rack for all its partitions or for none.
    pub(super) fn keep_with_leader(&mut self, until: Option<Instant>) {
        self.leader_only_until = self.leader_only_until.max(until);
    }

    pub(super) fn accepts_follower(&self, now: Instant) -> bool {
        self.leader_only_until.is_none_or(|until| now >= until)
    }

    pub(super) fn ask_for_end_offsets(&mut self, partitions: Vec<PartitionId>, now: Instant) {
        (self.end_offsets_due, self.used_at) = (partitions, now);
    }

    pub(super) fn take_end_offsets_due(&mut self) -> Vec<PartitionId> {
        std::mem::take(&mut self.end_offsets_due)
    }

    pub(super) fn is_unused(&self, now: Instant) -> bool {
        self.candidates.len() == 0 && now >= self.used_at + RETIREMENT
    }
}
