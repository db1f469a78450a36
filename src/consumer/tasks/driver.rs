//! The consumer's own task. It follows the group and the metadata, keeps the timers, and
//! supervises the tasks that fetch and look up.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::fetcher::Fetcher;
use super::lookups;
use super::shared::Shared;
use crate::cluster::Metadata;
use crate::consumer::core::DueWork;
use crate::consumer::group::{Member, MemberEvent};
use crate::error::Error;
use crate::watch;

pub(super) struct Driver {
    shared: Arc<Shared>,
    events: Option<UnboundedReceiver<MemberEvent>>,
    metadata: watch::Receiver<Arc<Metadata>>,
    /// Dropping these ends them.
    tasks: JoinSet<()>,
}

impl Driver {
    pub(super) fn new(
        shared: Arc<Shared>,
        events: Option<UnboundedReceiver<MemberEvent>>,
        metadata: watch::Receiver<Arc<Metadata>>,
    ) -> Self {
        Self { shared, events, metadata, tasks: JoinSet::new() }
    }

    pub(super) async fn run(mut self) {
        loop {
            let work = self.shared.lock().run_due();
            let Some(work) = work else { break };
            let wake_at = self.start(work);
            let event = OptionFuture::from(self.events.as_mut().map(UnboundedReceiver::recv));
            tokio::select! {
                biased;
                Some(event) = event => self.on_member_event(event),
                Some(task) = self.tasks.join_next() => {
                    if let Err(end) = task {
                        self.shared.lock().end(Error::from_join(end).fatal());
                    }
                }
                () = self.metadata.changed() => self.pass_on_metadata(),
                () = self.shared.driver_woken() => {}
                Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => {}
            }
            if let Some(due) = wake_at {
                self.shared.cluster().timer_watch().note(due);
            }
        }
        // Dropping an unread revocation releases its partitions, which must not happen before the
        // member has been given the last commit. So the events are kept until the close has ended.
        self.tasks = JoinSet::new();
        let _outcome = self.shared.closed().await;
    }

    /// Returns when to come back.
    fn start(&mut self, work: DueWork) -> Option<Instant> {
        for broker in work.fetchers {
            self.tasks.spawn(Fetcher::new(self.shared.clone(), broker).run().boxed());
        }
        for lookup in work.lookups {
            self.tasks.spawn(lookups::run(self.shared.clone(), lookup).boxed());
        }
        let offsets_connection = self.shared.member().and_then(Member::offsets_connection);
        let close_at = self.shared.cluster().close_spare_connections(offsets_connection);
        work.next_at.into_iter().chain(close_at).min()
    }

    fn on_member_event(&mut self, event: Option<MemberEvent>) {
        // The member may have assigned partitions of metadata that the core has not seen yet.
        if self.metadata.has_changed().unwrap_or(false) {
            self.pass_on_metadata();
        }
        match event {
            Some(event) => self.shared.lock().on_member_event(event),
            None => self.shared.lock().end(Error::task_ended(false).fatal()),
        }
    }

    fn pass_on_metadata(&mut self) {
        let metadata = self.metadata.borrow_and_update().clone();
        self.shared.lock().on_metadata(metadata);
    }
}

/// However the task ends, by a panic or with its runtime, readers must not wait for ever.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.lock().end(Error::task_ended(std::thread::panicking()).fatal());
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use milena_mock::MockCluster;
    use tokio::sync::oneshot::error::TryRecvError;
    use tokio::sync::{mpsc, oneshot};
    use tokio::time::sleep;

    use super::*;
    use crate::Client;

    const SECOND: Duration = Duration::from_secs(1);

    /// On several threads, the member can announce a revocation after the driver's last look at its
    /// events, and before the committer has handed it the last commit.
    #[tokio::test(start_paused = true)]
    async fn a_revocation_that_crosses_a_close_is_not_released_before_the_close_has_ended() {
        let mock = MockCluster::in_memory(1).unwrap();
        let builder = Client::builder().brokers(mock.bootstrap());
        let connector = move |host: String, port| std::future::ready(mock.connect(&host, port));
        let client = builder.connector(connector).build().unwrap();
        let (cluster, config) = (client.cluster(), client.consumer().config);
        let shared = Arc::new(Shared::new(cluster, &config, None, cluster.metadata()));
        let (member, events) = mpsc::unbounded_channel();
        let driver = tokio::spawn(Driver::new(shared.clone(), Some(events), cluster.watch()).run());

        shared.lock().close(SECOND);
        sleep(SECOND).await;
        let (release, mut released) = oneshot::channel();
        let (partitions, deadline) = (vec![("t", 0).into()], Instant::now() + SECOND);
        drop(member.send(MemberEvent::Revoking { partitions, release, deadline }));
        sleep(SECOND).await;
        assert_eq!(released.try_recv(), Err(TryRecvError::Empty));

        shared.finish_close(Ok(()));
        driver.await.unwrap();
        assert_eq!(released.try_recv(), Err(TryRecvError::Closed));
    }
}
