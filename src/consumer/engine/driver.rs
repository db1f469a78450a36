//! The consumer's own task. It follows the group and the metadata, keeps the timers, and
//! supervises the tasks that fetch and look up.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::delivery::Notice;
use super::{Partition, Shared, State};
use crate::consumer::fetch::Source;
use crate::consumer::group::MemberEvent;
use crate::error::Error;

/// Each tick wakes an idle process, so this is the default interval of commits, which wake it anyway.
const MAX_TICK: Duration = Duration::from_secs(5);
const MIN_TICK: Duration = Duration::from_millis(1);

pub(super) struct Driver {
    shared: Arc<Shared>,
    events: Option<UnboundedReceiver<MemberEvent>>,
    tasks: JoinSet<()>,
    tick_at: Instant,
    commit_at: Option<Instant>,
}

impl Driver {
    pub(super) fn new(shared: Arc<Shared>, events: Option<UnboundedReceiver<MemberEvent>>) -> Self {
        let now = Instant::now();
        let settings = shared.lock().settings.clone();
        let commits = settings.auto_commit && events.is_some();
        let commit_at = commits.then(|| now + settings.auto_commit_interval);
        Self { shared, events, tasks: JoinSet::new(), tick_at: now, commit_at }
    }

    pub(super) async fn run(mut self) {
        let called = self.shared.lock().driver.clone();
        let mut metadata = self.shared.cluster.watch();
        // It may have changed between the first assignment and this subscription.
        metadata.mark_changed();
        while let Some(wake_at) = self.do_what_is_due() {
            let event = OptionFuture::from(self.events.as_mut().map(UnboundedReceiver::recv));
            tokio::select! {
                biased;
                Some(event) = event => self.on_member_event(event),
                Some(task) = self.tasks.join_next() => {
                    if let Err(end) = task {
                        self.shared.lock().end(Error::from_join(end).fatal());
                    }
                }
                () = metadata.changed() => self.shared.lock().reroute(Instant::now()),
                () = called.notified() => {}
                () = sleep_until(wake_at) => {}
            }
        }
    }

    /// Returns when to come back, or nothing once the consumer has ended.
    fn do_what_is_due(&mut self) -> Option<Instant> {
        let now = Instant::now();
        let mut state = self.shared.lock();
        state.check_open().ok()?;
        if now >= self.tick_at {
            state.tick(now);
            self.tick_at =
                now + (state.membership.max_poll_interval / 10).clamp(MIN_TICK, MAX_TICK);
        }
        if let Some(commit_at) = self.commit_at.as_mut().filter(|at| now >= **at) {
            state.auto_commit();
            *commit_at = now + state.settings.auto_commit_interval;
        }
        for (broker, called) in state.sources.take_unstarted() {
            let source = Source::new(self.shared.clone(), state.settings.clone(), broker, called);
            self.tasks.spawn(source.run());
        }
        let retry_at = state.start_lookups(&self.shared, &mut self.tasks, now);
        [Some(self.tick_at), self.commit_at, retry_at].into_iter().flatten().min()
    }

    fn on_member_event(&mut self, event: Option<MemberEvent>) {
        let mut state = self.shared.lock();
        match event {
            _ if state.ended.is_some() => {}
            Some(MemberEvent::Assigned { partitions, ownership }) => {
                state.on_assigned(partitions, ownership);
            }
            Some(MemberEvent::Revoking { partitions, release, deadline }) => {
                if let Some(handover) = state.on_revoking(partitions, deadline) {
                    self.tasks.spawn(handover.run(self.shared.clone(), release));
                }
            }
            Some(MemberEvent::Lost(partitions)) => state.on_lost(partitions),
            Some(MemberEvent::Failed(error)) if error.is_fatal() => state.end(error),
            Some(MemberEvent::Failed(error)) => state.announce(Notice::Failed(error)),
            None => state.end(Error::task_ended(false).fatal()),
        }
    }
}

/// However the task ends, by a panic or with its runtime, readers must not wait for ever.
impl Drop for Driver {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.end(Error::task_ended(std::thread::panicking()).fatal());
        // Nobody answers rebalances any more, so the member must go too.
        state.member = None;
    }
}

impl State {
    fn reroute(&mut self, now: Instant) {
        let metadata = self.cluster.metadata();
        self.update_all(|partition| partition.reroute(&metadata));
        // Refreshes that follow one another move on to other brokers, which may know more.
        let is_ahead = |it: &Partition| it.locator.wants_newer_metadata(it.route.leader_epoch, now);
        if self.partitions.values().any(is_ahead) {
            self.cluster.request_refresh();
        }
        self.report_leaderless(now);
    }

    fn report_leaderless(&mut self, now: Instant) {
        let metadata = self.cluster.metadata();
        let leaderless = self.partitions.values().filter(|it| it.route.leader.is_none());
        let errors: Vec<_> = leaderless
            .filter_map(|it| Some((it.name.clone(), metadata.leader(&it.name).err()?)))
            .collect();
        for (name, error) in errors {
            self.complain(&name, &error, now);
        }
    }

    fn tick(&mut self, now: Instant) {
        let reminder = self.cluster.settings().api_timeout;
        let patience = self.membership.max_poll_interval;
        let auto_commit = self.settings.auto_commit;
        let (mut progressed, mut leaderless) = (false, false);
        self.update_all(|partition| {
            progressed |= partition.settle();
            leaderless |= partition.route.leader.is_none();
            if auto_commit {
                partition.watch_commit_point(patience, now);
            }
            // An error that was logged and forgotten must not leave a partition stuck in silence.
            if let Some(stop) =
                partition.stop.as_mut().filter(|it| now >= it.reported_at + reminder)
            {
                stop.reported_at = now;
                partition.error = Some(stop.error.clone());
            }
        });
        if progressed {
            self.note_progress(now);
        }
        if leaderless {
            self.cluster.request_refresh();
            self.report_leaderless(now);
        }
        self.queues.wake_position_waiters();
        self.watch_progress(now);
    }
}
