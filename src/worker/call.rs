//! One call of the handler.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use tracing::Instrument;

use super::assignment::{self, Phase, RecordSlice};
use super::batch::RecordResults;
use super::caller::Caller;
use super::engine::Engine;
use super::handler::HandlerInstance;
use super::{Batch, Context, Failure, HandlerResult};
use crate::error::{Error, ErrorKind};
use crate::sync::Flag;

/// The records of a call that returned, sorted by what became of them. Each list is in order.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) finished: Vec<RecordSlice>,
    pub(super) failed: Vec<(RecordSlice, Failure)>,
    /// Cut off by [`Batch::truncate`].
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
struct CancelOnDrop<'a>(Option<&'a Flag>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|cancelled| cancelled.raise());
    }
}

impl Engine {
    /// Calls the handler once, and moves the records from `slices` into the outcome. A cancelled
    /// call returns `None`, and leaves in `slices` the records that may still be handled.
    pub(super) async fn call(
        &self,
        caller: &mut Caller<'_>,
        slices: &mut Vec<RecordSlice>,
        attempt: u32,
    ) -> Option<Outcome> {
        let started = caller.call_starts_at();
        let (instance, context, unreported) = caller.begin_call(attempt);
        let count = assignment::count(slices);
        let span = tracing::debug_span!(
            "process",
            otel.kind = "consumer",
            messaging.system = "kafka",
            messaging.operation.r#type = "process",
            messaging.destination.name = slices.first().map(|slice| slice.records.topic()),
            messaging.batch.message_count = count,
        );

        let mut has_waited = false;
        let before_waiting = || {
            has_waited = true;
            unreported.report(self);
        };
        let result =
            self.run_handler(instance, slices, context, before_waiting).instrument(span).await;
        let record_results = caller.end_call(count, started, has_waited);
        result.map(|result| split_by_outcome(std::mem::take(slices), result, record_results))
    }

    async fn run_handler(
        &self,
        instance: &mut HandlerInstance,
        slices: &mut Vec<RecordSlice>,
        context: &Context,
        before_waiting: impl FnOnce(),
    ) -> Option<HandlerResult> {
        let records = slices.iter().map(|slice| slice.records.clone()).collect();
        let batch = Batch::new(records, context.clone());
        // A handler that is interrupted may be in any state, so only one that returns is kept.
        let mut call = pin!(
            AssertUnwindSafe(async {
                let mut handler =
                    instance.handler.take().unwrap_or_else(|| self.prototype.duplicate());
                let result = handler.call(batch).await;
                instance.handler = Some(handler).filter(|_| !context.is_cancelled());
                result
            })
            .catch_unwind()
        );
        let mut guard = CancelOnDrop(Some(&context.0.cancelled));

        tokio::select! {
            biased;
            result = &mut call => {
                guard.0 = None;
                return Some(result.unwrap_or_else(|panic| Err(Failure::from_panic(&*panic))));
            }
            () = async {
                before_waiting();
                assignment::any_reaches(slices.iter(), Phase::Ended).await;
            } => {}
            limit = time_out(self.consumer_config.call_timeout) => self.fail(too_slow(limit)),
        }
        drop(guard);
        slices.retain(|slice| slice.phase() != Phase::Ended && self.error().is_none());
        if !self.prototype.is_interruptible() {
            let _late = call.await;
        }
        None
    }
}

async fn time_out(limit: Option<Duration>) -> Duration {
    match limit {
        Some(limit) => tokio::time::sleep(limit).map(|()| limit).await,
        None => std::future::pending().await,
    }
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
    if result.is_ok() && record_results.failed.is_empty() && record_results.kept.is_none() {
        return Outcome { finished: slices, ..outcome };
    }

    let mut room = record_results.kept.unwrap_or(usize::MAX);
    for mut rest in slices {
        let mut slice = rest.take_front(room);
        room -= slice.records.len();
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
