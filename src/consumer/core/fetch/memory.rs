//! How the brokers share the budget for responses, which is two thirds of `consumer.buffer.bytes`.
//!
//! | unread data, as part of the budget | what is fetched |
//! |---|---|
//! | under 5/8 | any partition with room, ahead of its readers |
//! | under 6/8 | of those with a backlog, only the ones that a reader waits for |
//! | more | the same, one batch each |
//!
//! So data that nobody reads cannot fill the budget by being fetched ahead. Partitions that have
//! caught up are fetched at every level. The budget itself counts whole responses, read or not, and
//! the room that is set aside for those on their way.

use std::collections::VecDeque;

use tokio::time::Instant;

use crate::consumer::core::budget::{Budget, Charge};

/// How much of the budget may be unread before readers that wait get only one batch each.
pub(super) const EIGHTHS_FOR_WAITING_READERS: usize = 6;

/// Both kinds of waiting are first come, first served, so that no broker can shut out another.
pub(super) struct Memory {
    budget: Budget,
    /// What the partitions' buffers hold, and what the fetches under way are likely to add.
    unread: usize,
    expected: usize,
    brokers: usize,
    /// The brokers that can fetch nothing for lack of budget, and since when.
    waiting: VecDeque<(i32, Instant)>,
    /// The brokers with a backlog that they may not fetch ahead.
    waiting_to_prefetch: VecDeque<i32>,
}

/// The room for one response.
pub(super) struct Reservation {
    room: Charge,
    expected: usize,
}

impl Reservation {
    pub(super) fn bytes(&self) -> usize {
        self.room.bytes()
    }
}

impl Memory {
    pub(super) fn new(budget: Budget) -> Self {
        let (waiting, waiting_to_prefetch) = (VecDeque::new(), VecDeque::new());
        Self { budget, unread: 0, expected: 0, brokers: 0, waiting, waiting_to_prefetch }
    }

    pub(super) fn set_brokers(&mut self, brokers: usize) {
        self.brokers = brokers;
    }

    pub(super) fn on_buffer_resized(&mut self, before: usize, after: usize) {
        self.unread = self.unread - before + after;
    }

    /// Whether a partition that has caught up may hold more than its share.
    pub(super) fn has_plenty(&self) -> bool {
        self.unread < self.eighths(4)
    }

    /// How much unread data must go for the readers that have none to be served.
    pub(super) fn excess(&self) -> usize {
        self.unread.saturating_sub(self.eighths(EIGHTHS_FOR_WAITING_READERS))
    }

    /// Less than this is not worth a request, so a broker waits for more.
    pub(super) fn smallest_fetch(&self) -> usize {
        (self.eighths(1) / self.brokers.max(1)).max(1)
    }

    /// How much the broker may fetch ahead. If nothing, it waits in line for that.
    pub(super) fn room_to_prefetch(&mut self, broker: i32, has_backlog: bool) -> Option<usize> {
        if !has_backlog {
            self.stop_waiting_to_prefetch(broker);
            return None;
        }
        let ahead =
            self.waiting_to_prefetch.iter().position(|&it| it == broker).unwrap_or_else(|| {
                self.waiting_to_prefetch.push_back(broker);
                self.waiting_to_prefetch.len() - 1
            });
        self.prefetch_room_behind(ahead)
    }

    /// What the readers that wait may be given between them, beyond one batch each.
    pub(super) fn room_for_waiting_readers(&self) -> usize {
        self.eighths(EIGHTHS_FOR_WAITING_READERS).saturating_sub(self.unread + self.expected)
    }

    /// How much of the budget the broker may set aside, or since when it has waited for some.
    pub(super) fn room(&mut self, broker: i32, now: Instant) -> Result<usize, Instant> {
        let is_first = self.waiting.front().is_none_or(|(first, _)| *first == broker);
        if is_first && self.budget.free() >= self.smallest_fetch() {
            return Ok(self.budget.free());
        }
        let since = self.waiting.iter().find(|(it, _)| *it == broker).map(|(_, since)| *since);
        Err(since.unwrap_or_else(|| {
            self.waiting.push_back((broker, now));
            now
        }))
    }

    pub(super) fn is_waiting(&self, broker: i32) -> bool {
        self.waiting.iter().any(|(it, _)| *it == broker)
    }

    pub(super) fn stop_waiting(&mut self, broker: i32) {
        self.waiting.retain(|(it, _)| *it != broker);
    }

    pub(super) fn stop_waiting_to_prefetch(&mut self, broker: i32) {
        self.waiting_to_prefetch.retain(|&it| it != broker);
    }

    /// A broker that fetches ahead goes to the back of that line.
    pub(super) fn reserve(
        &mut self,
        broker: i32,
        bytes: usize,
        expected: usize,
        is_prefetch: bool,
    ) -> Reservation {
        self.stop_waiting(broker);
        self.waiting_to_prefetch.retain(|&it| it != broker || !is_prefetch);
        let expected = expected.min(bytes);
        self.expected += expected;
        Reservation { room: self.budget.charge(bytes), expected }
    }

    pub(super) fn release(&mut self, reservation: Reservation) {
        self.expected -= reservation.expected;
    }

    pub(super) fn charge(&self, bytes: usize) -> Charge {
        self.budget.charge(bytes)
    }

    /// The brokers whose wait is over.
    pub(super) fn served(&self) -> impl Iterator<Item = i32> {
        let first = self.waiting.front().filter(|_| self.budget.free() >= self.smallest_fetch());
        let prefetchers = (self.waiting_to_prefetch.iter().enumerate())
            .map_while(|(ahead, &broker)| self.prefetch_room_behind(ahead).map(|_| broker))
            .filter(|&broker| !self.is_waiting(broker));
        first.map(|(broker, _)| *broker).into_iter().chain(prefetchers)
    }

    /// A broker ahead in the line may be in a long poll, or down. So it does not block the others,
    /// and only has its part of the room kept for it.
    fn prefetch_room_behind(&self, ahead: usize) -> Option<usize> {
        let taken = self.unread + self.expected + ahead * (self.eighths(5) / (self.brokers + 1));
        Some(self.eighths(5).saturating_sub(taken)).filter(|&room| room >= self.smallest_fetch())
    }

    fn eighths(&self, count: usize) -> usize {
        self.budget.limit() / 8 * count
    }
}
