//! The application's hooks for partitions that come and go.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture, join_all};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::assignment::{AssignedPartition, Phase, not_assigned};
use super::engine::Engine;
use super::{Failure, HandlerResult};
use crate::consumer::{Consumer, Position};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Flag, lock};
use crate::topic::TopicPartition;

/// What [`on_assigned`](super::Builder::on_assigned) is given.
pub struct Assigned {
    partitions: Vec<TopicPartition>,
    assignments: Vec<AssignedPartition>,
    consumer: Consumer,
    has_returned: Arc<Flag>,
}

impl Assigned {
    /// The partitions that are new to this member, in order. There is at least one.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// Starts one of those partitions at `position`, and not at the group's commit. It fails once
    /// the hook has returned.
    pub fn seek(&self, partition: impl Into<TopicPartition>, position: Position) -> Result<()> {
        let partition = partition.into();
        if self.has_returned.is_raised() {
            let error = Error::new(ErrorKind::InvalidInput, "the on_assigned hook has returned");
            return Err(error.advise("use Handle::seek").in_partition(&partition));
        }
        let index = self.partitions.binary_search(&partition).map_err(|_| not_assigned(&partition));
        self.assignments[index?].start_at(&self.consumer, position)
    }
}

impl fmt::Debug for Assigned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Assigned").field(&self.partitions).finish()
    }
}

/// What [`on_revoked`](super::Builder::on_revoked) is given.
#[derive(Debug, Clone)]
pub struct Revoked {
    partitions: Vec<TopicPartition>,
    is_lost: bool,
}

impl Revoked {
    /// The partitions that this member gives up, in order. There is at least one.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// Whether they were lost, so that another member may be at work on them already.
    pub fn is_lost(&self) -> bool {
        self.is_lost
    }
}

type Hook<T> = Arc<dyn Fn(T) -> BoxFuture<'static, HandlerResult> + Send + Sync>;

#[derive(Default, Clone)]
pub(super) struct Hooks {
    on_assigned: Vec<Hook<Assigned>>,
    on_revoked: Vec<Hook<Revoked>>,
}

impl Hooks {
    pub(super) fn is_empty(&self) -> bool {
        self.on_assigned.is_empty() && self.on_revoked.is_empty()
    }

    pub(super) fn on_assigned<Fut: Future<Output = HandlerResult> + Send + 'static>(
        &mut self,
        hook: impl FnOnce(Assigned) -> Fut + Clone + Send + Sync + 'static,
    ) {
        self.on_assigned.push(Arc::new(move |assigned| hook.clone()(assigned).boxed()));
    }

    pub(super) fn on_revoked<Fut: Future<Output = HandlerResult> + Send + 'static>(
        &mut self,
        hook: impl FnOnce(Revoked) -> Fut + Clone + Send + Sync + 'static,
    ) {
        self.on_revoked.push(Arc::new(move |revoked| hook.clone()(revoked).boxed()));
    }
}

/// Makes the futures that call one member's hooks. They do so one at a time, in the order in which
/// they were made, on whatever tasks they run.
pub(super) struct MemberHooks {
    shared: Arc<Shared>,
    /// Closes when the last future that was made has ended.
    last: Option<oneshot::Receiver<()>>,
    /// Raised when the member loses its partitions, and replaced at the next assignment.
    loss: Arc<Flag>,
}

struct Shared {
    engine: Arc<Engine>,
    hooks: Hooks,
    /// The partitions that were assigned, and that `on_revoked` has not been given since. A loss or
    /// a shutdown can name a partition whose revocation is under way.
    owned: Mutex<BTreeSet<TopicPartition>>,
}

impl MemberHooks {
    pub(super) fn new(engine: Arc<Engine>, hooks: Hooks) -> Self {
        let shared = Arc::new(Shared { engine, hooks, owned: Mutex::default() });
        Self { shared, last: None, loss: Arc::default() }
    }

    pub(super) fn note_loss(&self) {
        self.loss.raise();
    }

    /// `None` if there is nothing to wait for. The hook counts as a running call of its partitions,
    /// and is cancelled when all of them have ended.
    pub(super) fn assign(
        &mut self,
        consumer: &Consumer,
        assignments: Vec<AssignedPartition>,
    ) -> Option<impl Future<Output = ()> + use<>> {
        if assignments.is_empty() || self.shared.hooks.is_empty() {
            return None;
        }
        if self.loss.is_raised() {
            self.loss = Arc::default();
        }
        let (shared, consumer, turn) = (self.shared.clone(), consumer.clone(), self.next_turn());
        let in_flight: Vec<_> = assignments.iter().map(AssignedPartition::in_flight).collect();
        Some(async move {
            let partitions = Vec::from_iter(assignments.iter().map(|it| it.name().clone()));
            let has_returned = Arc::<Flag>::default();
            let calls = async {
                let _turn = turn.await;
                lock(&shared.owned).extend(partitions.iter().cloned());
                for hook in &shared.hooks.on_assigned {
                    let assigned = Assigned {
                        partitions: partitions.clone(),
                        assignments: assignments.clone(),
                        consumer: consumer.clone(),
                        has_returned: has_returned.clone(),
                    };
                    shared.call("on_assigned", hook, assigned).await;
                }
            };
            tokio::select! {
                biased;
                _ = join_all(assignments.iter().map(|it| it.reaches(Phase::Ended))) => {}
                () = calls => {}
            }
            has_returned.raise();
            drop(in_flight);
        })
    }

    pub(super) fn revoke(
        &mut self,
        partitions: &[TopicPartition],
        deadline: Instant,
    ) -> impl Future<Output = ()> + use<> {
        self.revoke_some(Some(partitions.to_vec()), deadline)
    }

    pub(super) fn revoke_all(&mut self, deadline: Instant) -> impl Future<Output = ()> + use<> {
        self.revoke_some(None, deadline)
    }

    fn revoke_some(
        &mut self,
        only: Option<Vec<TopicPartition>>,
        deadline: Instant,
    ) -> impl Future<Output = ()> + use<> {
        let (shared, loss) = (self.shared.clone(), self.loss.clone());
        let engine = shared.engine.clone();
        let turn = (!shared.hooks.on_revoked.is_empty()).then(|| self.next_turn());
        let calls = async move {
            let _turn = OptionFuture::from(turn).await;
            let partitions = {
                let mut owned = lock(&shared.owned);
                let mut partitions = only.unwrap_or_else(|| owned.iter().cloned().collect());
                partitions.retain(|partition| owned.remove(partition));
                partitions
            };
            let revoked = Revoked { partitions, is_lost: loss.is_raised() };
            for hook in shared.hooks.on_revoked.iter().filter(|_| !revoked.partitions.is_empty()) {
                shared.call("on_revoked", hook, revoked.clone()).await;
            }
        };
        async move {
            if timeout_at(deadline, calls).await.is_err() {
                engine.fail(Error::new(
                    ErrorKind::Handler,
                    "the on_revoked hook did not end in time",
                ));
            }
        }
    }

    /// Waits for the earlier futures. The next waits until the result is dropped.
    fn next_turn(&mut self) -> impl Future<Output = oneshot::Sender<()>> + use<> {
        let (turn, ended) = oneshot::channel();
        OptionFuture::from(self.last.replace(ended)).map(|_| turn)
    }
}

impl Shared {
    async fn call<T>(&self, name: &str, hook: &Hook<T>, argument: T) {
        let timer = self.engine.control.running_calls.timer();
        timer.start(Instant::now());
        let result = AssertUnwindSafe(async { hook(argument).await }).catch_unwind().await;
        if let Err(failure) = result.unwrap_or_else(|panic| Err(Failure::from_panic(&*panic))) {
            let error = Error::new(ErrorKind::Handler, format!("the {name} hook failed"));
            self.engine.fail(error.caused_by_shared(failure.into_source()));
        }
    }
}
