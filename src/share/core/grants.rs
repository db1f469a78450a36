//! Divides the records that the consumer has room for among its brokers.
//!
//! A record that is acquired and then waits is kept from members that idle, and giving it back uses
//! up one of its deliveries. So the fetches in flight never ask for more than the room together,
//! even though a broker with nothing to give keeps its part for as long as its fetch waits.

use std::time::Duration;

use tokio::time::Instant;

use super::context::Context;
use super::session::{Grant, Session};

/// The wait of a fetch that others are in line behind.
const SHORT_WAIT: Duration = Duration::from_millis(10);
/// Each broker's turn, if all are idle and there is not room for a record from each.
const TURN: Duration = Duration::from_millis(50);
/// How often a broker that had nothing is asked, while others have a backlog.
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Grants {
    wanted: usize,
    room: usize,
    brokers: usize,
    with_backlog: usize,
    /// When a broker that was passed over is next asked.
    pub(super) next_probe: Option<Instant>,
}

impl Grants {
    pub(super) fn new<'a>(
        wanted: usize,
        sessions: impl Iterator<Item = &'a Session>,
        now: Instant,
    ) -> Self {
        let mut grants =
            Self { wanted, room: wanted, brokers: 0, with_backlog: 0, next_probe: None };
        for session in sessions.filter(|session| session.is_fetching(now)) {
            grants.room = grants.room.saturating_sub(session.asked());
            grants.brokers += 1;
            grants.with_backlog += usize::from(session.has_backlog());
        }
        grants
    }

    pub(super) fn offer(&mut self, session: &Session, cx: &Context) -> Option<Grant> {
        if self.room == 0 || !session.is_fetching(cx.now) {
            return None;
        }
        let Self { wanted, brokers, .. } = *self;
        let (records, wait) = if brokers == 1 {
            (wanted, Duration::MAX)
        } else if session.has_backlog() {
            (wanted.div_ceil(self.with_backlog), SHORT_WAIT)
        } else if self.with_backlog > 0 {
            let due = session.last_fetched_at().map(|at| at + PROBE_INTERVAL);
            if let Some(due) = due.filter(|&due| due > cx.now) {
                self.next_probe = Some(self.next_probe.map_or(due, |other| other.min(due)));
                return None;
            }
            (1, SHORT_WAIT)
        } else if wanted >= brokers {
            (wanted / brokers, Duration::MAX)
        } else {
            (1, TURN)
        };
        let records = records.min(self.room).min(cx.settings.max_records);
        Some(Grant { records, of: wanted, max_wait: wait.min(cx.settings.max_wait), brokers })
    }

    pub(super) fn note_used(&mut self, records: usize) {
        self.room -= records;
    }
}
