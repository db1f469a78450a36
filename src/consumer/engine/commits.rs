//! Decides what to commit, and keeps track of what was.
//!
//! Offsets are read and queued with the member in one hold of the lock, so commits cannot overtake
//! one another.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use super::commit_point::CommitPoint;
use super::delivery::Notice;
use super::partition::Stage;
use super::state::not_assigned;
use super::{Partition, Place, State};
use crate::config::Guarantee;
use crate::consumer::group::Commit;
use crate::consumer::{CommitReport, Event, Offset, PartitionStatus, close_timed_out};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// How soon a dropped record gets its warning. Dropping some just before a close is normal.
const ABANDONED_WARNING: Duration = Duration::from_secs(10);
/// How often a member commits an offset that has not changed. The coordinator keeps it while the
/// member is there, but under KIP-848 an old one expires as soon as the group is empty.
const MEMBER_RENEWAL: Duration = Duration::from_secs(600);

type Offsets = Vec<(TopicPartition, Offset)>;
pub(super) type Closing = future::Shared<BoxFuture<'static, Result<()>>>;

/// One partition's commits.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) point: CommitPoint,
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
    InFlight(u64),
    /// The last offset is being sent again, so the broker holds it whatever the outcome.
    Renewing(u64),
    Failed,
}

struct Stuck {
    offset: i64,
    since: Instant,
    warned: bool,
}

impl Ledger {
    pub(super) fn committed(&self) -> Option<i64> {
        self.committed.as_ref().map(Offset::offset)
    }

    /// What the broker is known to hold.
    fn confirmed(&self) -> Option<i64> {
        self.committed()
            .filter(|_| matches!(self.last, LastCommit::Succeeded | LastCommit::Renewing(_)))
    }

    fn is_in_flight(&self) -> bool {
        matches!(self.last, LastCommit::InFlight(_) | LastCommit::Renewing(_))
    }

    fn holds(&self, offset: &Offset) -> bool {
        self.confirmed().is_some() && self.committed.as_ref() == Some(offset)
    }

    pub(super) fn found_committed(&mut self, offset: Offset) {
        self.point.finish_before(offset.offset());
        (self.committed, self.committed_at) = (Some(offset), None);
    }

    pub(super) fn start_by_default(&mut self, offset: i64) {
        self.default_start = Some(offset);
    }

    pub(super) fn restart_at(&mut self, offset: i64) {
        self.point.forget_from(offset);
        self.floor = None;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// The caller gets the outcome.
    Asked,
    Automatic,
    Closing,
    /// At-most-once delivery waits for it.
    Ahead,
}

impl Partition {
    /// The offset up to which all work is done.
    fn done(&mut self) -> Option<Place> {
        self.settle();
        let position = self.position.filter(|_| self.stage != Stage::Offered)?;
        let floor = self.ledger.floor.as_ref().map_or(0, Offset::offset);
        Some(self.ledger.point.at(position)).filter(|done| done.offset >= floor)
    }

    fn uncommitted(&mut self) -> Option<(TopicPartition, Offset)> {
        let done = self.done()?;
        if Some(done.offset) == self.ledger.confirmed() {
            return self.renewal(done).map(|offset| (self.name.clone(), offset));
        }
        // Repeating the application's commit must not wipe its metadata.
        let explicit = self.ledger.floor.clone().filter(|floor| floor.offset() == done.offset);
        Some((self.name.clone(), explicit.unwrap_or_else(|| Offset::at(done, self.origin()))))
    }

    /// The last commit, if it is time to repeat it. The coordinator expires each commit of a group
    /// without members by its own age, so under manual assignment it is always time.
    fn renewal(&self, done: Place) -> Option<Offset> {
        let Ledger { committed, committed_at, point, .. } = &self.ledger;
        let is_due = self.ownership.is_none()
            || committed_at.is_none_or(|at| at.elapsed() >= MEMBER_RENEWAL);
        // An application that marks nothing done may commit in some other way, which this would undo.
        let is_working = self.position.is_some_and(|position| position.offset > done.offset);
        let marks_nothing = is_working && (committed_at.is_none() || point.is_abandoned());
        let offset = committed.clone().filter(|_| is_due && !marks_nothing)?;
        Some(offset.with_origin(self.origin()))
    }

    /// A start at the beginning is left out while nothing is done. The next reader finds it anyway,
    /// and it could undo a commit that a transaction or a tool has made since.
    fn due_automatically(&mut self) -> Option<(TopicPartition, Offset)> {
        self.uncommitted().filter(|(_, done)| Some(done.offset()) != self.ledger.default_start)
    }

    /// Warns once for each record that holds up the commits for longer than `patience`.
    pub(super) fn watch_commit_point(&mut self, patience: Duration, now: Instant) {
        let done = self.done().map(|done| done.offset);
        let Some(offset) = done.filter(|_| done != self.position.map(|place| place.offset)) else {
            self.ledger.stuck = None;
            return;
        };
        let dropped = self.ledger.point.is_abandoned();
        let patience = if dropped { patience.min(ABANDONED_WARNING) } else { patience };
        self.ledger.stuck.take_if(|stuck| stuck.offset != offset);
        let stuck = self.ledger.stuck.get_or_insert(Stuck { offset, since: now, warned: false });
        if now >= stuck.since + patience && !std::mem::replace(&mut stuck.warned, true) {
            tracing::warn!(
                partition = %self.name, offset, dropped,
                "commits are held up by a record that is not marked done"
            );
        }
    }
}

impl State {
    pub(crate) fn done_offsets(&mut self) -> Offsets {
        let mut offsets = Vec::new();
        if self.member.is_some() {
            self.update_all(|partition| {
                let done = partition.done().map(|done| Offset::at(done, partition.origin()));
                offsets.extend(done.map(|done| (partition.name.clone(), done)));
            });
        }
        offsets
    }

    pub(crate) fn status(&mut self) -> Vec<PartitionStatus> {
        let has_group = self.member.is_some();
        let mut all = Vec::with_capacity(self.partitions.len());
        self.update_all(|partition| {
            let done = partition.done().filter(|_| has_group);
            all.push(partition.status(done.map(|done| done.offset)));
        });
        all
    }

    pub(crate) fn commit_done(&mut self) -> Result<JoinHandle<Result<()>>> {
        let offsets = self.uncommitted(Partition::uncommitted);
        self.send(offsets, Purpose::Asked)
    }

    /// A partition whose last commit is still under way waits for the next round.
    pub(super) fn auto_commit(&mut self) {
        let offsets = self.uncommitted(|partition| {
            partition.due_automatically().filter(|_| !partition.ledger.is_in_flight())
        });
        if !offsets.is_empty() {
            drop(self.send(offsets, Purpose::Automatic));
        }
    }

    fn uncommitted(
        &mut self,
        due: impl Fn(&mut Partition) -> Option<(TopicPartition, Offset)>,
    ) -> Offsets {
        let at_most_once = self.settings.guarantee == Guarantee::AtMostOnce;
        let mut offsets = Vec::new();
        self.update_all(|partition| {
            partition.settle();
            // This commit would undo the one made ahead of the expanded records.
            let is_ahead = at_most_once && partition.buffer.open.is_some();
            if !is_ahead {
                offsets.extend(due(partition));
            }
        });
        offsets
    }

    pub(crate) fn commit_offsets(&mut self, offsets: Offsets) -> Result<JoinHandle<Result<()>>> {
        self.member()?;
        for (name, offset) in &offsets {
            let allowed = match (self.partitions.get(name), offset.origin) {
                (Some(partition), Some(origin)) => partition.tenure == origin.tenure,
                (Some(_), None) => true,
                (None, Some(_)) => false,
                (None, None) => self.membership.subscription.is_none(),
            };
            if !allowed {
                return Err(not_assigned(name));
            }
        }
        for (name, offset) in &offsets {
            // It will be refused, and says nothing of the work on the new log.
            if self.is_of_old_log(name, offset) {
                continue;
            }
            self.update(name, |partition| {
                partition.settle();
                partition.ledger.floor = Some(offset.clone());
                let delivered = partition.position.map_or(i64::MAX, |place| place.offset);
                partition.ledger.point.finish_before(offset.offset().min(delivered));
            });
        }
        self.send(offsets, Purpose::Asked)
    }

    /// Says whether the records before `end` are committed, and sets about it if not.
    pub(super) fn commit_ahead(&mut self, name: &TopicPartition, end: Place) -> bool {
        let Some(partition) = self.partitions.get(name) else { return false };
        if partition.ledger.confirmed() >= Some(end.offset) {
            return true;
        }
        if !partition.ledger.is_in_flight() {
            let offsets = vec![(name.clone(), Offset::at(end, partition.origin()))];
            drop(self.send(offsets, Purpose::Ahead));
        }
        false
    }

    /// Gives partitions up, with a last commit if commits are automatic.
    pub(super) fn part_with(&mut self, names: &[TopicPartition]) {
        let offsets = self.last_offsets(names);
        if !offsets.is_empty() {
            drop(self.send(offsets, Purpose::Automatic));
        }
        self.remove(names);
    }

    /// Under at-most-once this also takes back a commit of records that were never handed over.
    fn last_offsets(&mut self, names: &[TopicPartition]) -> Offsets {
        if !self.settings.auto_commit {
            return Vec::new();
        }
        names.iter().filter_map(|name| self.partitions.get_mut(name)?.due_automatically()).collect()
    }

    /// Fails only without a group, or after the end.
    fn send(&mut self, offsets: Offsets, purpose: Purpose) -> Result<JoinHandle<Result<()>>> {
        let member = self.member()?.clone();
        let serial = self.serial();
        // No work is at stake, so a failure is only logged. A group that has members refuses these
        // from a reader that is merely looking at its partitions.
        let is_optional = matches!(purpose, Purpose::Automatic | Purpose::Closing)
            && offsets.iter().all(|(name, offset)| {
                self.partitions.get(name).is_some_and(|partition| partition.ledger.holds(offset))
            });
        let commits = offsets.iter().map(|(name, offset)| {
            self.committing.insert(name.clone(), serial);
            let (log, is_old) = (self.log_of(name, offset), self.is_of_old_log(name, offset));
            let ownership = self.partitions.get_mut(name).and_then(|partition| {
                if !is_old {
                    partition.ledger.last = match partition.ledger.holds(offset) {
                        true => LastCommit::Renewing(serial),
                        false => LastCommit::InFlight(serial),
                    };
                    partition.ledger.default_start = None;
                }
                partition.ownership
            });
            Commit { partition: name.clone(), committed: offset.to_committed(), log, ownership }
        });
        let commit = (!offsets.is_empty()).then(|| member.commit(commits.collect()));
        let (shared, mut backoff) = (self.shared.clone(), self.cluster.backoff());
        Ok(self.cluster.spawn(async move {
            let Some(commit) = commit else { return Ok(()) };
            let outcome = commit.await;
            if outcome.is_err() && purpose == Purpose::Ahead {
                // The next read tries again, and would do so at once.
                sleep(backoff.next_delay()).await;
            }
            if let Some(shared) = shared.upgrade() {
                let (mut state, error) = (shared.lock(), outcome.as_ref().err());
                state.record(serial, &offsets, purpose, error);
                if purpose == Purpose::Automatic && !(is_optional && error.is_some()) {
                    state.report_commit(offsets, error);
                }
            }
            match outcome {
                Err(error) if is_optional => {
                    tracing::warn!(%error, "an unchanged offset could not be committed again");
                    Ok(())
                }
                outcome => outcome,
            }
        }))
    }

    fn record(&mut self, serial: u64, offsets: &Offsets, purpose: Purpose, error: Option<&Error>) {
        for (name, offset) in offsets {
            if self.committing.get(name) == Some(&serial) {
                self.committing.remove(name);
            }
            self.update(name, |partition| {
                let ledger = &mut partition.ledger;
                let is_renewal = ledger.last == LastCommit::Renewing(serial);
                match error {
                    _ if !is_renewal && ledger.last != LastCommit::InFlight(serial) => {}
                    Some(_) if is_renewal => ledger.last = LastCommit::Succeeded,
                    None => {
                        ledger.last = LastCommit::Succeeded;
                        ledger.committed = Some(offset.clone());
                        ledger.committed_at = Some(Instant::now());
                    }
                    Some(error) => {
                        ledger.last = LastCommit::Failed;
                        // A partition that was taken away is reported as lost.
                        if purpose == Purpose::Ahead && error.kind() != ErrorKind::NotAssigned {
                            partition.error = Some(error.clone());
                        }
                    }
                }
            });
        }
    }

    fn report_commit(&mut self, offsets: Offsets, error: Option<&Error>) {
        if self.ended.is_some() {
            return;
        }
        if let Some(error) = error {
            tracing::warn!(%error, "an automatic commit failed");
        }
        if error.is_some() || self.settings.commit_events {
            let report = CommitReport { offsets, error: error.cloned() };
            self.announce(Notice::Event(Event::Committed(report)));
        }
    }

    /// Stops delivery now, then commits and leaves in the background. Later calls get the outcome
    /// of the first.
    pub(crate) fn close(&mut self, timeout: Duration) -> Closing {
        if let Some(closing) = &self.closing {
            return closing.clone();
        }
        let cluster = self.cluster.clone();
        let _clock = cluster.runtime().enter();
        let deadline = Instant::now() + timeout;
        let offsets = self.last_offsets(&self.assignment());
        let commit = self.send(offsets, Purpose::Closing).ok();
        let leave = self.member().ok().map(|member| member.leave(deadline));
        self.notices.clear();
        self.end(Error::new(ErrorKind::Closed, "the consumer is closed"));

        let work = async move {
            let committed = match commit {
                Some(commit) => joined(commit).await,
                None => Ok(()),
            };
            let left = future::OptionFuture::from(leave).await.unwrap_or(Ok(()));
            committed.and(left)
        };
        let task = cluster.spawn(async move {
            timeout_at(deadline, work).await.unwrap_or_else(|_| Err(close_timed_out()))
        });
        self.closing.insert(joined(task).boxed().shared()).clone()
    }
}

pub(crate) async fn joined(task: JoinHandle<Result<()>>) -> Result<()> {
    task.await.unwrap_or_else(|end| Err(Error::from_join(end)))
}
