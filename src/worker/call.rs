//! One call of the handler.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tracing::Instrument;

use super::batch::{CallState, Remarks};
use super::engine::Engine;
use super::handler::{Crew, Worker};
use super::lease::{self, Part, Phase};
use super::{Batch, Context, Failure, HandlerResult};
use crate::error::{Error, ErrorKind};
use crate::sync::{Flag, lock};

/// The records of a call that returned, sorted by what became of them. Each list is in order.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) finished: Vec<Part>,
    pub(super) failed: Vec<(Part, Failure)>,
    /// Cut off by [`Batch::truncate`].
    pub(super) untouched: Vec<Part>,
    /// Whether the call as a whole failed, rather than records that it named.
    pub(super) failed_whole: bool,
}

impl Outcome {
    /// Whether the handler kept none of the records.
    pub(super) fn is_declined(&self) -> bool {
        self.finished.is_empty() && self.failed.is_empty()
    }
}

/// Tells tasks that the handler started when the call's future is dropped.
struct CancelOnDrop<'a>(Option<&'a Flag>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|cancelled| cancelled.raise());
    }
}

impl Engine {
    /// Takes the records out of `parts`, unless the call is cancelled. Then those that are still
    /// this member's stay in it.
    pub(super) async fn call(
        &self,
        crew: &Crew,
        parts: &mut Vec<Part>,
        attempt: u32,
    ) -> Option<Outcome> {
        let mut worker = crew.take();
        let context = Context(Arc::new(CallState {
            worker_id: worker.id,
            attempt,
            retry_topic: self.options.on_failure.retry_topic.clone(),
            cancelled: Flag::default(),
            stopping: self.stopping.clone(),
            remarks: Mutex::default(),
        }));
        let count = lease::count(parts);
        let span = tracing::debug_span!(
            "process",
            otel.kind = "consumer",
            messaging.system = "kafka",
            messaging.operation.r#type = "process",
            messaging.destination.name = parts.first().map(|part| part.records.topic()),
            messaging.batch.message_count = count,
        );

        let started = Instant::now();
        let result = self.run_handler(&mut worker, parts, &context).instrument(span).await;
        crew.put_back(worker);
        {
            let mut tally = lock(&self.tally);
            tally.records_per_call.record(count as u64);
            tally.handler_micros.record(started.elapsed().as_micros() as u64);
        }

        let remarks = std::mem::take(&mut *lock(&context.0.remarks));
        result.map(|result| sort_out(std::mem::take(parts), result, remarks))
    }

    async fn run_handler(
        &self,
        worker: &mut Worker,
        parts: &mut Vec<Part>,
        context: &Context,
    ) -> Option<HandlerResult> {
        let records = parts.iter().map(|part| part.records.clone()).collect();
        let batch = Batch::new(records, context.clone());
        // A handler that is interrupted may be in any state, so only one that returns is kept.
        let mut call = pin!(
            AssertUnwindSafe(async {
                let mut handler =
                    worker.handler.take().unwrap_or_else(|| self.prototype.duplicate());
                let result = handler.call(batch).await;
                worker.handler = Some(handler).filter(|_| !context.is_cancelled());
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
            () = lease::any_reaches(parts.iter(), Phase::Over) => {}
            limit = overtime(self.terms.call_limit) => self.fail(too_slow(limit)),
        }
        drop(guard);
        parts.retain(|part| part.phase() != Phase::Over && self.error().is_none());
        if !self.prototype.is_interruptible() {
            let _late = call.await;
        }
        None
    }
}

async fn overtime(limit: Option<Duration>) -> Duration {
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

fn sort_out(parts: Vec<Part>, result: HandlerResult, mut remarks: Remarks) -> Outcome {
    let mut outcome = Outcome { failed_whole: result.is_err(), ..Outcome::default() };
    if result.is_ok() && remarks.failed.is_empty() && remarks.kept.is_none() {
        return Outcome { finished: parts, ..outcome };
    }

    let mut room = remarks.kept.unwrap_or(usize::MAX);
    for mut rest in parts {
        let mut part = rest.take_front(room);
        room -= part.records.len();
        outcome.untouched.extend(Some(rest).filter(|rest| !rest.records.is_empty()));

        while !part.records.is_empty() {
            let named = part.records.iter().enumerate().find_map(|(index, record)| {
                let place = (record.topic_partition().clone(), record.offset());
                Some((index, remarks.failed.remove(&place)?))
            });
            let unnamed = part.take_front(named.as_ref().map_or(usize::MAX, |(index, _)| *index));
            match &result {
                _ if unnamed.records.is_empty() => {}
                Ok(()) => outcome.finished.push(unnamed),
                Err(failure) => outcome.failed.push((unnamed, failure.clone())),
            }
            outcome.failed.extend(named.map(|(_, failure)| (part.take_front(1), failure)));
        }
    }
    outcome
}
