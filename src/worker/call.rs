//! One call of the handler.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::OnceLock;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tracing::Instrument;

use super::assignment::{self, Phase, RecordSlice};
use super::caller::Caller;
use super::context::RecordResults;
use super::engine::{Engine, Mode};
use super::handler::HandlerInstance;
use super::{Context, Failure, HandlerResult};
use crate::error::{Error, ErrorKind};

/// The records of a call that returned, sorted by what became of them. Each list is in order.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) finished: Vec<RecordSlice>,
    /// Their count of failures includes this one.
    pub(super) failed: Vec<(RecordSlice, Failure)>,
    /// Cut off by [`Batch::truncate`](super::Batch::truncate).
    pub(super) truncated: Vec<RecordSlice>,
    /// Whether the call as a whole failed, rather than records that it named.
    pub(super) failed_whole: bool,
}

impl Outcome {
    /// Whether the handler kept none of the records.
    pub(super) fn kept_nothing(&self) -> bool {
        self.finished.is_empty() && self.failed.is_empty()
    }
}

/// Cancels the call's [`Context`] if its future is dropped, so that tasks the handler spawned find
/// out.
struct CancelOnDrop<'a>(Option<&'a Context>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|context| context.cancel());
    }
}

impl Engine {
    /// Calls the handler once, with records that have all failed equally often, and moves them from
    /// `slices` into the outcome. A cancelled call returns `None`, and leaves in `slices` the records
    /// that may still be handled.
    pub(super) async fn call(
        &self,
        caller: &mut Caller<'_>,
        slices: &mut Vec<RecordSlice>,
    ) -> Option<Outcome> {
        let started = caller.call_starts_at();
        let (instance, context, unreported) = caller.begin_call(slices, started);
        let count = assignment::count(slices);
        let span = self.span(slices, count);

        let mut has_waited = false;
        let before_waiting = || {
            has_waited = true;
            unreported.report(self);
        };
        let (result, last_poll) = {
            // The future is large, and `instrument` would copy it for each call if it were not pinned.
            let run = pin!(self.run_handler(instance, slices, context, started, before_waiting));
            run.instrument(span.clone()).await
        };
        let record_results = caller.end_call(count, started, last_poll, has_waited);
        let Some(result) = result else {
            slices.retain(|slice| slice.phase() != Phase::Ended && self.control.error().is_none());
            return None;
        };
        if result.is_ok() && record_results.is_none() {
            return Some(Outcome { finished: std::mem::take(slices), ..Outcome::default() });
        }
        let record_results = record_results.unwrap_or_default();
        if result.is_err() || !record_results.failed.is_empty() {
            span.record("otel.status_code", "ERROR");
            let mut failures =
                result.as_ref().err().into_iter().chain(record_results.failed.values());
            if let Some(failure) = failures.find(|it| it.registry_fault().is_some()) {
                return self.after_registry_fault(failure, slices);
            }
        }
        Some(split_by_outcome(std::mem::take(slices), result, record_results))
    }

    /// Also gives the time at which the handler's last poll began, if that poll ended the call.
    async fn run_handler(
        &self,
        instance: &mut HandlerInstance,
        slices: &[RecordSlice],
        context: &Context,
        started: Instant,
        before_waiting: impl FnOnce(),
    ) -> (Option<HandlerResult>, Option<Instant>) {
        let ready_at = OnceLock::new();
        // This needs no waker, since it is polled after each poll of the call.
        let ready = || poll_fn(|_| ready_at.get().copied().map_or(Poll::Pending, Poll::Ready));
        let poll_interval = matches!(self.options.mode, Mode::Batched | Mode::Transactional)
            .then_some(self.consumer_config.max_poll_interval);
        let interval_starts_when_ready =
            poll_interval.is_some() && self.prototype.gives_way_to_rebalances();
        // A handler that is interrupted may be in any state, so only one that returns is kept.
        let mut call = pin!(
            AssertUnwindSafe(async {
                let mut handler =
                    instance.handler.take().unwrap_or_else(|| self.prototype.duplicate());
                let mut polls = 0;
                poll_fn(|cx| {
                    polls += 1;
                    handler.poll_ready(cx, slices, context)
                })
                .await?;
                if self.options.call_timeout.is_some() || interval_starts_when_ready {
                    ready_at.get_or_init(|| if polls == 1 { started } else { Instant::now() });
                }
                let result = handler.call(slices, context).await;
                instance.handler = Some(handler).filter(|_| !context.is_cancelled());
                result
            })
            .catch_unwind()
        );
        let mut guard = CancelOnDrop(Some(context));

        let mut result = None;
        tokio::select! {
            biased;
            (result, last_poll) = self.turns.run(call.as_mut(), started) => {
                guard.0 = None;
                let result = result.unwrap_or_else(|panic| Err(Failure::from_panic(&*panic)));
                return (Some(result), Some(last_poll));
            }
            () = async {
                before_waiting();
                assignment::any_reaches(slices, Phase::Ended).await;
            } => {}
            limit = async { time_out(ready().await, self.options.call_timeout).await } => {
                result = Some(Err(timed_out(limit).into()));
            }
            limit = async {
                time_out(if interval_starts_when_ready { ready().await } else { started }, poll_interval).await
            } => self.fail(too_slow(limit)),
        }
        drop(guard);
        if !self.prototype.is_interruptible() {
            let _late = call.await;
        }
        (result, None)
    }
}

async fn time_out(started: Instant, limit: Option<Duration>) -> Duration {
    match limit {
        Some(limit) => tokio::time::sleep_until(started + limit).map(|()| limit).await,
        None => std::future::pending().await,
    }
}

fn timed_out(limit: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("the call took longer than its timeout of {limit:?}"))
}

fn too_slow(limit: Duration) -> Error {
    let problem = format!(
        "the handler took longer than max.poll.interval.ms ({limit:?}), so the member gave up its \
         partitions"
    );
    Error::new(ErrorKind::Stalled, problem)
        .advise("lower the batch size, or use the throttled consumer, which has no such limit")
}

fn split_by_outcome(
    slices: Vec<RecordSlice>,
    result: HandlerResult,
    mut record_results: RecordResults,
) -> Outcome {
    let mut outcome = Outcome { failed_whole: result.is_err(), ..Outcome::default() };
    let mut room = record_results.kept.unwrap_or(usize::MAX);
    for mut rest in slices {
        let mut slice = rest.take_front(room);
        room -= slice.records.len();
        (rest.failures, slice.failures) = (0, slice.failures.saturating_add(1));
        outcome.truncated.extend(Some(rest).filter(|rest| !rest.records.is_empty()));

        while !slice.records.is_empty() {
            let named = slice.records.iter().enumerate().find_map(|(index, record)| {
                let key = (record.topic_partition().clone(), record.offset());
                Some((index, record_results.failed.remove(&key)?))
            });
            let unnamed = slice.take_front(named.as_ref().map_or(usize::MAX, |(index, _)| *index));
            match &result {
                _ if unnamed.records.is_empty() => {}
                Ok(()) => outcome.finished.push(unnamed),
                Err(failure) => outcome.failed.push((unnamed, failure.clone())),
            }
            outcome.failed.extend(named.map(|(_, failure)| (slice.take_front(1), failure)));
        }
    }
    outcome
}
