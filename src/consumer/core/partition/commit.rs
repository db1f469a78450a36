//! What the group has stored for one partition, and what there is to commit.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::commit_point::CommitPoint;
use crate::consumer::batch::DoneBits;
use crate::consumer::offset::{Offset, OffsetAndEpoch, Origin};

/// How soon a dropped record gets its warning. Dropping some just before a close is normal.
const DROPPED_WARNING: Duration = Duration::from_secs(10);
/// How often a member commits an offset that has not changed. The coordinator keeps it while the
/// member is there, but under KIP-848 an old one expires as soon as the group is empty.
const MEMBER_RENEWAL: Duration = Duration::from_secs(600);

/// Numbers the commits of one consumer, in the order in which they are sent.
pub(crate) type CommitId = u64;

#[derive(Default)]
pub(crate) struct CommitState {
    point: CommitPoint,
    /// The application's last explicit commit. Only a seek takes the others back below it.
    floor: Option<Offset>,
    committed: Option<Offset>,
    /// When `committed` was written. One that was only found may be about to expire.
    committed_at: Option<Instant>,
    /// The log's beginning, where reading started for want of a commit. `None` once one is sent.
    default_start: Option<i64>,
    last: LastCommit,
    stuck: Option<Stuck>,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum LastCommit {
    #[default]
    Succeeded,
    InFlight(CommitId),
    /// The last offset is being sent again, so the broker holds it whatever the outcome.
    Renewing(CommitId),
    Failed,
}

/// An unfinished record at which the commit point was last seen.
struct Stuck {
    offset: i64,
    since: Instant,
    has_warned: bool,
}

impl CommitState {
    /// What the broker is known to hold.
    pub(crate) fn confirmed(&self) -> Option<i64> {
        self.committed()
            .filter(|_| matches!(self.last, LastCommit::Succeeded | LastCommit::Renewing(_)))
    }

    pub(crate) fn is_confirmed(&self, offset: &Offset) -> bool {
        self.confirmed().is_some() && self.committed.as_ref() == Some(offset)
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        matches!(self.last, LastCommit::InFlight(_) | LastCommit::Renewing(_))
    }

    /// Whether an automatic commit should leave this offset out. The next reader finds the beginning
    /// anyway, and committing it could undo a commit that a transaction or a tool has made since.
    pub(super) fn is_default_start(&self, offset: i64) -> bool {
        self.default_start == Some(offset)
    }

    /// Whether the application still holds a record that is not done.
    pub(crate) fn has_work_in_progress(&mut self) -> bool {
        self.point.is_working()
    }

    pub(crate) fn on_sent(&mut self, id: CommitId, offset: &Offset) {
        self.last = match self.is_confirmed(offset) {
            true => LastCommit::Renewing(id),
            false => LastCommit::InFlight(id),
        };
        self.default_start = None;
    }

    /// Only the outcome of the last commit that was sent counts.
    pub(crate) fn on_success(&mut self, id: CommitId, offset: &Offset, now: Instant) {
        if [LastCommit::InFlight(id), LastCommit::Renewing(id)].contains(&self.last) {
            self.last = LastCommit::Succeeded;
            (self.committed, self.committed_at) = (Some(offset.clone()), Some(now));
        }
    }

    /// Says whether the failure leaves it unknown what the broker holds.
    pub(crate) fn on_failure(&mut self, id: CommitId) -> bool {
        let was_new = self.last == LastCommit::InFlight(id);
        if was_new {
            self.last = LastCommit::Failed;
        } else if self.last == LastCommit::Renewing(id) {
            self.last = LastCommit::Succeeded;
        }
        was_new
    }

    pub(super) fn committed(&self) -> Option<i64> {
        self.committed.as_ref().map(Offset::offset)
    }

    pub(super) fn on_found(&mut self, offset: Offset) {
        self.point.finish_before(offset.offset());
        (self.committed, self.committed_at) = (Some(offset), None);
    }

    /// The application commits `offset` itself, so the records before it count as done.
    pub(super) fn on_explicit(&mut self, offset: &Offset, delivered: i64) {
        self.floor = Some(offset.clone());
        self.point.finish_before(offset.offset().min(delivered));
    }

    pub(super) fn start_by_default(&mut self, offset: i64) {
        self.default_start = Some(offset);
    }

    pub(super) fn restart_at(&mut self, offset: i64) {
        self.point.forget_from(offset);
        self.floor = None;
    }

    pub(super) fn track(&mut self, bits: Arc<DoneBits>, offsets: Range<i64>, epoch: Option<i32>) {
        self.point.track(bits, offsets, epoch);
    }

    pub(super) fn forget_from(&mut self, offset: i64) {
        self.point.forget_from(offset);
    }

    /// The offset up to which all work is done, unless the application has committed a later one.
    pub(super) fn done(&mut self, position: OffsetAndEpoch) -> Option<OffsetAndEpoch> {
        let floor = self.floor.as_ref().map_or(0, Offset::offset);
        Some(self.point.at(position)).filter(|done| done.offset >= floor)
    }

    /// What to send so that the group holds what is done, if anything.
    pub(super) fn due(
        &mut self,
        position: OffsetAndEpoch,
        origin: Origin,
        now: Instant,
    ) -> Option<Offset> {
        let done = self.done(position)?;
        if Some(done.offset) != self.confirmed() {
            // Repeating the application's commit must not wipe its metadata.
            let explicit = self.floor.clone().filter(|floor| floor.offset() == done.offset);
            return Some(explicit.unwrap_or_else(|| Offset::at(done, origin)));
        }
        // The coordinator expires each commit of a group without members by its own age, so under
        // manual assignment it is always time to repeat it.
        let is_due = !origin.assignment.is_from_group()
            || self.committed_at.is_none_or(|at| now >= at + MEMBER_RENEWAL);
        // An application that marks nothing done may commit in some other way, which this would undo.
        let marks_nothing = position.offset > done.offset
            && (self.committed_at.is_none() || self.point.is_abandoned());
        let offset = self.committed.clone().filter(|_| is_due && !marks_nothing)?;
        Some(offset.with_origin(origin))
    }

    /// Takes the offset of the first unfinished record, if there is one. Once it has held up the
    /// commits for `patience`, this returns whether the application has dropped it, once.
    pub(super) fn check_stuck(
        &mut self,
        unfinished: Option<i64>,
        patience: Duration,
        now: Instant,
    ) -> Option<bool> {
        self.stuck.take_if(|stuck| Some(stuck.offset) != unfinished);
        let stuck = Stuck { offset: unfinished?, since: now, has_warned: false };
        let stuck = self.stuck.get_or_insert(stuck);
        let is_dropped = self.point.is_abandoned();
        let patience = if is_dropped { patience.min(DROPPED_WARNING) } else { patience };
        let warns =
            now >= stuck.since + patience && !std::mem::replace(&mut stuck.has_warned, true);
        warns.then_some(is_dropped)
    }
}
