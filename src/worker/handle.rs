//! Steering and watching a handler consumer while it runs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::assignment::not_assigned;
use super::control::Control;
use super::limiter::Limits;
use super::{Health, Stats};
use crate::config::bounded;
use crate::consumer::Position;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// Controls and monitors one handler consumer, from any thread. No method waits or does I/O.
///
/// Get it from [`Builder::handle`](super::Builder::handle) or, inside a call, from
/// [`Context::handle`](super::Context::handle). It can be used before the run starts and after it
/// has ended.
///
/// ```no_run
/// # use std::time::Duration;
/// # use milena::worker::OnFailure;
/// # async fn charge(_: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// let billing = kafka.throttled_consumer("billing").topics(["orders"]);
/// (billing.on_failure(OnFailure::retry(100)))
///     .run_each(|order| async move {
///         // A circuit breaker: after a failure, leave the bank alone for half a minute.
///         let handle = order.context().handle();
///         charge(order.value()).await.inspect_err(|_| handle.pause_for(Duration::from_secs(30)))?;
///         Ok(())
///     })
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Handle(Arc<Control>);

impl Handle {
    pub(super) fn new(control: Arc<Control>) -> Self {
        Self(control)
    }

    pub(super) fn control(&self) -> &Arc<Control> {
        &self.0
    }

    /// Starts no more calls for these partitions, not even retries. Running calls go on, and the
    /// member stays in its group. A pause lasts over rebalances, and may name partitions that are
    /// not assigned yet.
    pub fn pause(&self, partitions: impl IntoIterator<Item: Into<TopicPartition>>) {
        self.set_paused(partitions.into_iter().map(Into::into).collect(), true);
    }

    /// Ends what [`pause`](Self::pause) or [`pause_all`](Self::pause_all) did to these partitions.
    pub fn resume(&self, partitions: impl IntoIterator<Item: Into<TopicPartition>>) {
        self.set_paused(partitions.into_iter().map(Into::into).collect(), false);
    }

    /// [Pauses](Self::pause) every partition, present or future.
    pub fn pause_all(&self) {
        self.0.change_pauses(|pauses| pauses.set_all(true));
    }

    /// Pauses every partition for this long, or until an earlier call's time if that is later.
    /// Afterwards those that were paused in other ways still are.
    pub fn pause_for(&self, time: Duration) {
        self.0.change_pauses(|pauses| pauses.extend_to(Instant::now() + bounded(time)));
    }

    /// Ends every pause.
    pub fn resume_all(&self) {
        self.0.change_pauses(|pauses| pauses.set_all(false));
    }

    /// Whether any of the three ways to pause covers this partition now.
    pub fn is_paused(&self, partition: impl Into<TopicPartition>) -> bool {
        self.0.is_paused(&partition.into())
    }

    /// Changes the most calls that run at once. Those that are running go on. It fails for zero.
    pub fn set_concurrency(&self, calls: usize) -> Result<()> {
        self.set_limit(|limits| limits.calls = Some(calls))
    }

    /// Another name for [`set_concurrency`](Self::set_concurrency).
    pub fn set_lanes(&self, count: usize) -> Result<()> {
        self.set_concurrency(count)
    }

    /// Changes the limit on records a second, or with `None` removes it. It fails for zero.
    pub fn set_records_per_second(&self, rate: impl Into<Option<usize>>) -> Result<()> {
        let rate = rate.into();
        self.set_limit(|limits| limits.records_per_second = rate)
    }

    /// Changes the limit on bytes a second, or with `None` removes it. It fails for zero.
    pub fn set_bytes_per_second(&self, rate: impl Into<Option<usize>>) -> Result<()> {
        let rate = rate.into();
        self.set_limit(|limits| limits.bytes_per_second = rate)
    }

    /// Goes on from `position`, backwards or forwards, and commits follow. The partition must be
    /// assigned to this consumer.
    ///
    /// Records that were read and have not started are given up. Running calls first get the
    /// [`revocation_grace`](super::Builder::revocation_grace) to finish.
    pub fn seek(&self, partition: impl Into<TopicPartition>, position: Position) -> Result<()> {
        if self.0.share_member().is_some() {
            let error = Error::new(ErrorKind::Unsupported, "a member of a share group cannot seek");
            return Err(error.advise("stop all members, and alter the group's offsets"));
        }
        let (partition, members) = (partition.into(), self.0.members());
        let sought = members.iter().find_map(|member| member.seek(&partition, position));
        sought.unwrap_or_else(|| Err(not_assigned(&partition)))
    }

    /// Begins a clean shutdown: running calls finish, their offsets are committed, and the group is
    /// left. Await `run` for the end.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// The metrics so far.
    pub fn stats(&self) -> Stats {
        Stats::of(&self.0)
    }

    /// What liveness and readiness probes need.
    pub fn health(&self) -> Health {
        Health::of(&self.0)
    }

    fn set_paused(&self, partitions: Vec<TopicPartition>, is_paused: bool) {
        self.0.change_pauses(|all| partitions.into_iter().for_each(|it| all.set(it, is_paused)));
    }

    fn set_limit(&self, change: impl Fn(&mut Limits)) -> Result<()> {
        let mut alone = Limits::default();
        change(&mut alone);
        alone.check().map(|()| self.0.change_limits(change))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
