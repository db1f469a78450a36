//! The application's side of a rebalance, and the deadline for its progress.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use super::delivery::Notice;
use super::partition::Stage;
use super::state::mixed_assignment;
use super::{Partition, Shared, State, Tenure};
use crate::consumer::group::{Ownership, Subscription};
use crate::consumer::{Event, Position, Revocation};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// The most that is taken off a revocation's deadline for the last commit.
const COMMIT_MARGIN: Duration = Duration::from_secs(5);
/// Marking a record done wakes nobody, so a revocation looks this often.
const GRACE_POLL: Duration = Duration::from_millis(5);

/// Dropping a [`Revocation`] is the other answer: let go now.
pub(crate) enum Answer {
    WhenDone,
}

pub(crate) struct Membership {
    pub(crate) subscription: Option<Subscription>,
    pub(super) max_poll_interval: Duration,
    overdue: bool,
    stalled: bool,
    /// Present from subscribing until the first partitions arrive.
    early_seeks: Option<EarlySeeks>,
}

#[derive(Default)]
struct EarlySeeks {
    all: Position,
    each: BTreeMap<TopicPartition, Position>,
}

impl Membership {
    pub(super) fn new(max_poll_interval: Duration) -> Self {
        Self {
            subscription: None,
            max_poll_interval,
            overdue: false,
            stalled: false,
            early_seeks: None,
        }
    }
}

/// A revocation that waits for the application.
pub(super) struct Handover {
    partitions: Vec<(TopicPartition, Tenure)>,
    answer: oneshot::Receiver<Answer>,
    deadline: Instant,
}

impl Handover {
    pub(super) async fn run(self, shared: Arc<Shared>, release: oneshot::Sender<()>) {
        let Self { partitions, answer, deadline } = self;
        if let Ok(Ok(Answer::WhenDone)) = timeout_at(deadline, answer).await {
            let deadline = deadline.min(Instant::now() + shared.lock().settings.grace());
            while Instant::now() < deadline && shared.lock().is_working_on(&partitions) {
                sleep(GRACE_POLL).await;
            }
        }
        shared.lock().finish_revocation(&partitions, deadline);
        // The member finishes the commit just queued before it lets go.
        drop(release);
    }
}

impl State {
    pub(crate) fn subscribe(&mut self, subscription: Subscription) -> Result<()> {
        let member = self.member()?;
        if self.partitions.values().any(|partition| partition.ownership.is_none()) {
            return Err(mixed_assignment());
        }
        let subscription = subscription.auto_create(self.settings.auto_create_topics);
        member.subscribe(subscription.clone());
        if self.membership.subscription.replace(subscription).is_none() {
            self.membership.early_seeks = Some(EarlySeeks::default());
        }
        self.note_progress(Instant::now());
        Ok(())
    }

    pub(crate) fn unsubscribe(&mut self) {
        self.membership.early_seeks = None;
        if let (Some(_), Some(member)) = (self.membership.subscription.take(), &self.member) {
            member.unsubscribe();
        }
    }

    pub(crate) fn seek(&mut self, name: TopicPartition, position: Position) -> Result<()> {
        match (self.check_assigned(&name), &mut self.membership.early_seeks) {
            (Ok(()), _) => _ = self.update(&name, |partition| partition.seek(position)),
            (Err(_), Some(early)) if self.ended.is_none() => _ = early.each.insert(name, position),
            (Err(error), _) => return Err(error),
        }
        Ok(())
    }

    pub(crate) fn seek_all(&mut self, position: Position) -> Result<()> {
        self.check_open()?;
        if let Some(early) = &mut self.membership.early_seeks {
            *early = EarlySeeks { all: position, each: BTreeMap::new() };
        }
        self.update_all(|partition| partition.seek(position));
        Ok(())
    }

    pub(super) fn on_assigned(&mut self, mut names: Vec<TopicPartition>, ownership: Ownership) {
        // A manual assignment made just after unsubscribing keeps what it has.
        names.retain(|name| !self.partitions.contains_key(name));
        names.sort();
        let early = self.membership.early_seeks.take_if(|_| !names.is_empty()).unwrap_or_default();
        let start =
            |name: &TopicPartition| (name.clone(), *early.each.get(name).unwrap_or(&early.all));
        let tenure = self.add(names.iter().map(start).collect(), |partition| {
            partition.ownership = Some(ownership);
            partition.stage = Stage::Offered;
        });
        // Unread rebalances that changed nothing need not pile up.
        self.notices
            .retain(|notice| !matches!(notice, Notice::Assigned(names, _) if names.is_empty()));
        self.announce(Notice::Assigned(names, tenure));
    }

    pub(crate) fn start_delivery(&mut self, names: &[TopicPartition], tenure: Tenure) {
        for name in names {
            self.update(name, |partition| {
                if partition.tenure == tenure && partition.stage == Stage::Offered {
                    partition.stage = Stage::Active;
                }
            });
        }
    }

    /// Returns nothing if the partitions can go at once.
    pub(super) fn on_revoking(
        &mut self,
        names: Vec<TopicPartition>,
        deadline: Instant,
    ) -> Option<Handover> {
        let names = self.withdraw_unseen(names);
        let stop = |name: &TopicPartition| {
            self.update(name, |partition| {
                partition.discard();
                if partition.stage == Stage::Offered {
                    // The application never agreed to this position, so it is not committed.
                    partition.position = None;
                }
                partition.stage = Stage::Revoking;
                (name.clone(), partition.tenure)
            })
        };
        let partitions: Vec<_> = names.iter().filter_map(stop).collect();
        if partitions.is_empty() {
            return None;
        }
        let time_left = deadline.saturating_duration_since(Instant::now());
        let deadline = deadline - COMMIT_MARGIN.min(time_left / 10);
        let (sender, answer) = oneshot::channel();
        let revocation = Revocation { partitions: names, deadline, answer: sender };
        self.announce(Notice::Event(Event::Revoked(revocation)));
        Some(Handover { partitions, answer, deadline })
    }

    pub(super) fn on_lost(&mut self, names: Vec<TopicPartition>) {
        let names = self.withdraw_unseen(names);
        self.remove(&names);
        self.notices.retain(|notice| !matches!(notice, Notice::Event(Event::Revoked(_))));
        if !names.is_empty() {
            self.announce(Notice::Event(Event::Lost(names)));
        }
    }

    /// Drops the partitions whose assignment the application has not seen, since it has nothing to
    /// finish for them, and returns the group's others in order.
    fn withdraw_unseen(&mut self, mut names: Vec<TopicPartition>) -> Vec<TopicPartition> {
        names.sort();
        let mut unseen = Vec::new();
        self.notices.retain_mut(|notice| {
            let Notice::Assigned(offered, _) = notice else { return true };
            unseen.extend(offered.extract_if(.., |name| names.binary_search(name).is_ok()));
            !offered.is_empty()
        });
        self.remove(&unseen);
        names.retain(|name| self.partitions.get(name).is_some_and(|it| it.ownership.is_some()));
        names
    }

    fn in_tenure(&mut self, name: &TopicPartition, tenure: Tenure) -> Option<&mut Partition> {
        self.partitions.get_mut(name).filter(|partition| partition.tenure == tenure)
    }

    fn is_working_on(&mut self, partitions: &[(TopicPartition, Tenure)]) -> bool {
        partitions.iter().any(|(name, tenure)| {
            self.in_tenure(name, *tenure).is_some_and(|it| it.ledger.point.is_working())
        })
    }

    fn finish_revocation(&mut self, partitions: &[(TopicPartition, Tenure)], deadline: Instant) {
        let mut names = Vec::new();
        for (name, tenure) in partitions {
            names.extend(self.in_tenure(name, *tenure).map(|_| name.clone()));
        }
        self.part_with(&names);
        // An application that comes back too late to answer has lost them.
        for notice in &mut self.notices {
            if matches!(notice, Notice::Event(Event::Revoked(it)) if it.deadline == deadline) {
                *notice = Notice::Event(Event::Lost(names.clone()));
            }
        }
    }

    pub(super) fn note_progress(&mut self, now: Instant) {
        self.queues.progress_at = now;
        self.membership.overdue = false;
        if std::mem::take(&mut self.membership.stalled)
            && let Some(member) = &self.member
        {
            member.resume();
        }
    }

    /// Leaves the group if no reader has come or waited for `max.poll.interval.ms`.
    pub(super) fn watch_progress(&mut self, now: Instant) {
        let limit = self.membership.max_poll_interval;
        if self.membership.subscription.is_none()
            || self.membership.stalled
            || now < self.queues.progress_at + limit
            || self.queues.has_waiters()
        {
            return;
        }
        // Leaving voids the commits under way, so what is done gets until the next look.
        if self.settings.auto_commit && !std::mem::replace(&mut self.membership.overdue, true) {
            return self.auto_commit();
        }
        let text = format!(
            "the application did not come back for records within {limit:?}, so the consumer \
             left its group"
        );
        let error = Error::new(ErrorKind::Stalled, text).retriable(true).advise(
            "raise max.poll.interval.ms, lower max.poll.records, or use the throttled consumer",
        );
        tracing::warn!(%error);
        self.membership.stalled = true;
        self.member.iter().for_each(|member| member.stalled());
        self.announce(Notice::Failed(error));
    }
}
