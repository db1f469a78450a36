//! The share session with one broker: which request goes next, and what its answer means.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::acks::{AckRanges, Acks, ranges_of};
use super::acquired::{Acquired, fail};
use super::context::{Context, Failures, lock_lost};
use super::locks::{PartitionId, Term};
use crate::error::{Error, ErrorKind, Result};

const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

/// Kafka's default, which stands in until a broker has told its own.
const USUAL_LOCK_DURATION: Duration = Duration::from_secs(30);
/// No broker allows less. It keeps a faulty one from making us renew in a busy loop.
const SHORTEST_LOCK_DURATION: Duration = Duration::from_millis(100);

/// The least that a fetch waits while acknowledgements may come up behind it.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);
/// A fetch that is this late has its records offered to other brokers.
const OVERDUE_AFTER: Duration = Duration::from_secs(1);
/// A broker may answer early with nothing, but not many times in a row.
const MAX_EARLY_ANSWERS: u32 = 8;

/// Some I/O with one broker.
pub(crate) enum Call {
    Connect,
    Fetch(Fetch),
    Acknowledge { epoch: i32, acks: AckRanges, renews: bool },
    Disconnect,
}

pub(crate) struct Fetch {
    pub(crate) epoch: i32,
    pub(crate) records: usize,
    pub(crate) max_wait: Duration,
    /// Among how many brokers the byte budget is divided.
    pub(crate) brokers: usize,
    pub(crate) added: Vec<PartitionId>,
    pub(crate) forgotten: Vec<PartitionId>,
    pub(crate) acks: AckRanges,
}

/// What a session may ask for in its next fetch.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub(super) records: usize,
    /// The records that the consumer wants from all its brokers together.
    pub(super) of: usize,
    pub(super) max_wait: Duration,
    pub(super) brokers: usize,
}

enum Link {
    Down,
    Connecting,
    Up,
    /// The session is over, and its connection is to be closed.
    Spent,
}

struct InFlight {
    sent_at: Instant,
    acks: Vec<Acks>,
    grant: Option<Grant>,
}

/// Invariants:
///
/// - One request is in flight at a time, because each carries the next epoch.
/// - A session lives and dies with its connection, upon whose end the broker releases its records.
///   So any failure of a whole request closes the connection, and loses every lock.
/// - Acknowledgements ride on a fetch only for partitions that it reads, since naming a partition
///   adds it to the session.
pub(super) struct Session {
    pub(super) acquired: Acquired,
    link: Link,
    epoch: i32,
    /// The partitions to fetch, and those that the broker has in the session.
    wanted: BTreeSet<PartitionId>,
    in_session: BTreeSet<PartitionId>,
    is_wanted_changed: bool,
    /// Whether the broker leads an assigned partition, be it paused or failing.
    is_needed: bool,
    in_flight: Option<InFlight>,
    failures: Option<Failures>,
    lock_duration: Duration,
    has_just_renewed: bool,
    has_backlog: bool,
    last_fetched_at: Option<Instant>,
    early_answers: u32,
}

impl Session {
    pub(super) fn new() -> Self {
        Self {
            acquired: Acquired::default(),
            link: Link::Down,
            epoch: OPENING_EPOCH,
            wanted: BTreeSet::new(),
            in_session: BTreeSet::new(),
            is_wanted_changed: false,
            is_needed: false,
            in_flight: None,
            failures: None,
            lock_duration: USUAL_LOCK_DURATION,
            has_just_renewed: false,
            has_backlog: false,
            last_fetched_at: None,
            early_answers: 0,
        }
    }

    /// `None` if the broker leads no assigned partition.
    pub(super) fn set_wanted(&mut self, wanted: Option<BTreeSet<PartitionId>>) {
        (self.is_needed, self.is_wanted_changed) = (wanted.is_some(), true);
        self.wanted = wanted.unwrap_or_default();
    }

    pub(super) fn lock_duration(&self) -> Duration {
        self.lock_duration
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    pub(super) fn last_fetched_at(&self) -> Option<Instant> {
        self.last_fetched_at
    }

    pub(super) fn is_over(&self) -> bool {
        !self.is_needed && matches!(self.link, Link::Down | Link::Connecting)
    }

    /// Whether it takes part in fetching, now or once its request is answered.
    pub(super) fn is_fetching(&self, now: Instant) -> bool {
        matches!(self.link, Link::Up)
            && !self.wanted.is_empty()
            && self.overdue_at().is_none_or(|at| at > now)
    }

    /// How many records the fetch in flight may bring.
    pub(super) fn asked(&self) -> usize {
        self.in_flight.as_ref().and_then(|it| it.grant).map_or(0, |grant| grant.records)
    }

    fn overdue_at(&self) -> Option<Instant> {
        let InFlight { sent_at, grant, .. } = self.in_flight.as_ref()?;
        Some(*sent_at + grant.map_or(Duration::ZERO, |grant| grant.max_wait) + OVERDUE_AFTER)
    }

    /// Every acknowledgement that has no outcome yet.
    pub(super) fn unconfirmed(&self) -> impl Iterator<Item = &Acks> {
        self.acquired.pending().all().iter().chain(self.in_flight.iter().flat_map(|it| &it.acks))
    }

    /// The next call to make, if any. `grant` is used only if that is a fetch.
    pub(super) fn poll(&mut self, grant: Option<Grant>, cx: &Context) -> Option<Call> {
        let is_backing_off = self.failures.as_ref().is_some_and(|it| it.retry_at() > cx.now);
        match self.link {
            Link::Spent => {
                self.link = Link::Down;
                Some(Call::Disconnect)
            }
            _ if is_backing_off || self.in_flight.is_some() => None,
            Link::Down if self.is_needed => {
                self.link = Link::Connecting;
                Some(Call::Connect)
            }
            Link::Down | Link::Connecting => None,
            Link::Up => self.next_request(grant, cx),
        }
    }

    fn next_request(&mut self, grant: Option<Grant>, cx: &Context) -> Option<Call> {
        let pending = self.acquired.pending();
        let (due, is_awaited) = (pending.due(), pending.is_awaited());
        let can_ride = |acks: &Acks| self.wanted.contains(&acks.acquisition.id);
        let grant = grant.filter(|_| !is_awaited && pending.all().iter().all(can_ride));
        // With short locks on a slow link, renewals would otherwise leave no turn for the rest.
        let may_renew = !(self.has_just_renewed && due.is_some());

        if may_renew && self.acquired.renew_at(cx).is_some_and(|at| at <= cx.now) {
            let renewals = self.acquired.take_renewals(self.lock_duration, cx);
            Some(self.acknowledge(renewals, true, cx))
        } else if let Some(grant) = grant {
            Some(Call::Fetch(self.fetch(grant, cx)))
        } else if due.is_some_and(|at| at <= cx.now || is_awaited || !self.is_needed) {
            let acks = self.acquired.pending_mut().take();
            Some(self.acknowledge(acks, false, cx))
        } else if self.is_needed || !self.acquired.is_empty() {
            None
        } else if self.epoch == OPENING_EPOCH {
            self.link = Link::Down;
            Some(Call::Disconnect)
        } else {
            self.epoch = CLOSING_EPOCH;
            Some(self.acknowledge(Vec::new(), false, cx))
        }
    }

    fn acknowledge(&mut self, acks: Vec<Acks>, renews: bool, cx: &Context) -> Call {
        let call = Call::Acknowledge { epoch: self.epoch, acks: ranges_of(&acks), renews };
        self.in_flight = Some(InFlight { sent_at: cx.now, acks, grant: None });
        self.has_just_renewed = renews;
        call
    }

    fn fetch(&mut self, mut grant: Grant, cx: &Context) -> Fetch {
        // Acknowledgements and renewals cannot overtake a fetch that waits for records. Work that
        // has taken a while will probably take as long again, so the wait grows with its age.
        if let Some(acquired_at) = self.acquired.last_acquired_at() {
            let wait = (cx.now - acquired_at).max(SHORTEST_WAIT).min(self.lock_duration / 6);
            grant.max_wait = grant.max_wait.min(wait);
        }
        let (mut added, mut forgotten) = (Vec::new(), Vec::new());
        if std::mem::take(&mut self.is_wanted_changed) {
            added.extend(self.wanted.difference(&self.in_session));
            forgotten.extend(self.in_session.difference(&self.wanted));
            self.in_session.clone_from(&self.wanted);
        }
        let acks = self.acquired.pending_mut().take();
        let Grant { records, max_wait, brokers, .. } = grant;
        let (epoch, ranges) = (self.epoch, ranges_of(&acks));
        self.in_flight = Some(InFlight { sent_at: cx.now, acks, grant: Some(grant) });
        self.has_just_renewed = false;
        Fetch { epoch, records, max_wait, brokers, added, forgotten, acks: ranges }
    }

    /// When `poll` may next have something to do, if nothing else happens.
    pub(super) fn deadline(&self, cx: &Context) -> Option<Instant> {
        let retry_at = self.failures.as_ref().map(Failures::retry_at);
        let times = [
            self.overdue_at(),
            retry_at,
            self.acquired.pending().due(),
            self.acquired.renew_at(cx),
        ];
        times.into_iter().flatten().filter(|&at| at > cx.now).min()
    }

    pub(super) fn on_connected(&mut self, can_renew: Result<bool>, cx: &mut Context) {
        match can_renew {
            Ok(can_renew) => {
                self.link = Link::Up;
                let why = (!can_renew).then(|| {
                    Error::new(ErrorKind::Unsupported, "locks cannot be renewed")
                        .advise("that needs Kafka 4.2")
                });
                cx.actions.warnings.extend(why.clone().filter(|_| cx.settings.auto_renew));
                self.acquired.set_cannot_renew(why);
            }
            Err(error) => {
                self.link = Link::Down;
                self.failures.get_or_insert_with(|| Failures::new(cx)).note(error, cx);
            }
        }
    }

    /// Ends the session after a failure of a whole request, or when the consumer ends.
    pub(super) fn on_failed(&mut self, error: Error, cx: &mut Context) {
        let why = lock_lost("the share session has ended").caused_by(error.clone());
        for acks in self.in_flight.take().into_iter().flat_map(|in_flight| in_flight.acks) {
            fail(acks, why.clone(), cx);
        }
        self.acquired.lose(|_| true, &why, cx);
        if self.epoch != CLOSING_EPOCH {
            self.failures.get_or_insert_with(|| Failures::new(cx)).note(error, cx);
        }
        self.end();
    }

    fn end(&mut self) {
        (self.link, self.epoch, self.has_backlog) = (Link::Spent, OPENING_EPOCH, false);
        self.in_session.clear();
        self.is_wanted_changed = true;
    }

    /// Takes the answer to the request in flight, which has acquired this many `records`. For a
    /// fetch it returns the term of their locks, and what the fetch was granted.
    pub(super) fn on_answer(
        &mut self,
        lock_duration: Option<Duration>,
        mut ack_results: BTreeMap<PartitionId, Result<()>>,
        records: usize,
        cx: &mut Context,
    ) -> Option<(Term, Grant)> {
        let InFlight { sent_at, acks, grant } = self.in_flight.take()?;
        match self.epoch {
            CLOSING_EPOCH => self.end(),
            epoch => self.epoch = epoch.checked_add(1).unwrap_or(1),
        }
        if let Some(duration) = lock_duration {
            self.lock_duration = duration.max(SHORTEST_LOCK_DURATION);
        }
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        acks.into_iter().for_each(|it| by_partition.entry(it.acquisition.id).or_default().push(it));
        let renewed = Term::new(sent_at, cx.now, self.lock_duration);
        let mut must_back_off = false;
        for (partition, acks) in by_partition {
            let left_out = || Err(Error::protocol("the broker did not answer for the partition"));
            let result = ack_results.remove(&partition).unwrap_or_else(left_out);
            must_back_off |= self.acquired.on_answer(acks, result, renewed, cx);
        }
        if let Some(grant) = grant {
            (self.has_backlog, self.last_fetched_at) = (records >= grant.records, Some(cx.now));
            let is_early = records == 0 && cx.now - sent_at <= grant.max_wait / 2;
            self.early_answers = if is_early { self.early_answers.saturating_add(1) } else { 0 };
            must_back_off |= self.early_answers > MAX_EARLY_ANSWERS;
        }
        match must_back_off {
            true => self.failures.get_or_insert_with(|| Failures::new(cx)).back_off(cx),
            false => self.failures = None,
        }
        // An answer that took longer than its wait was held up after the records were acquired.
        let acquired_by = cx.now.min(sent_at + grant?.max_wait);
        Some((Term::new(acquired_by, cx.now, self.lock_duration), grant?))
    }
}
