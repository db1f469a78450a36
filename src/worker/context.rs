//! What passes between the engine and a running call, besides its records and its result.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Mutex};

use super::assignment::{self, PartitionState, Phase, RecordSlice};
use super::letter::earlier_attempts;
use super::{Failure, Handle};
use crate::consumer::RecordRef;
use crate::sync::{Flag, lock};
use crate::topic::TopicPartition;

/// The context of one handler call. Clone it for tasks that the handler starts.
#[derive(Clone)]
pub struct Context(Arc<CallState>);

// Handlers may take a batch or its context into `catch_unwind`. The compiler cannot see that this is
// safe through the `Handle`, but no handler runs under one of its locks, so a panic leaves nothing
// half changed.
impl UnwindSafe for Context {}
impl RefUnwindSafe for Context {}

struct CallState {
    worker_id: usize,
    attempt: u32,
    partitions: Vec<Arc<PartitionState>>,
    retry_topic: Option<Arc<str>>,
    handle: Handle,
    cancelled: Flag,
    record_results: Mutex<RecordResults>,
}

/// What the handler reported through [`Batch::fail`](super::Batch::fail) and
/// [`Batch::truncate`](super::Batch::truncate).
#[derive(Default, Clone)]
pub(super) struct RecordResults {
    pub(super) failed: BTreeMap<(TopicPartition, i64), Failure>,
    pub(super) kept: Option<usize>,
}

impl RecordResults {
    fn is_empty(&self) -> bool {
        self.failed.is_empty() && self.kept.is_none()
    }
}

impl Context {
    /// Tells apart the calls that run at once: the member's number in a batch consumer, and in the
    /// others that of the handler's clone. They are counted from 0.
    pub fn worker_id(&self) -> usize {
        self.0.worker_id
    }

    /// Whether a shutdown has begun, or a revocation or seek of one of the call's partitions. The
    /// call should then finish soon, or [`truncate`](super::Batch::truncate) its batch. Its result
    /// still counts until it is [cancelled](Self::is_cancelled).
    pub fn is_draining(&self) -> bool {
        self.0.handle.control().is_stopping() || self.0.partitions.iter().any(|it| !it.is_active())
    }

    /// Waits until [`is_draining`](Self::is_draining). Cancel-safe.
    pub async fn draining(&self) {
        tokio::select! {
            biased;
            () = self.0.handle.control().stopping() => {}
            () = assignment::any_partition_reaches(self.0.partitions.iter(), Phase::Draining) => {}
        }
    }

    /// Whether the call has run out of time: at a revocation, at a shutdown, or by the
    /// [`call_timeout`](super::Builder::call_timeout). Whatever it returns from then on is ignored.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.is_raised()
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled). Cancel-safe.
    pub async fn cancelled(&self) {
        self.0.cancelled.wait().await;
    }

    /// Begins a clean shutdown. Running calls, this one included, finish and are committed.
    pub fn stop(&self) {
        self.0.handle.stop();
    }

    /// The handle of the consumer that makes this call.
    pub fn handle(&self) -> &Handle {
        &self.0.handle
    }

    pub(super) fn new(handle: Handle, retry_topic: Option<Arc<str>>) -> Self {
        Self(Arc::new(CallState {
            worker_id: 0,
            attempt: 1,
            partitions: Vec::new(),
            retry_topic,
            handle,
            cancelled: Flag::default(),
            record_results: Mutex::default(),
        }))
    }

    /// Makes this the context of the next call. No clone of it may exist.
    pub(super) fn begin(&mut self, worker_id: usize, attempt: u32, slices: &[RecordSlice]) {
        let state = Arc::get_mut(&mut self.0).expect("a context that is shared is not used again");
        (state.worker_id, state.attempt) = (worker_id, attempt);
        let partitions = || slices.iter().map(RecordSlice::partition);
        if !partitions().map(Arc::as_ptr).eq(state.partitions.iter().map(Arc::as_ptr)) {
            state.partitions.clear();
            state.partitions.extend(partitions().cloned());
        }
    }

    /// Takes what the handler said about single records. The context comes back if another call can
    /// use it: it was not cancelled, and the handler has kept no clone.
    pub(super) fn end(mut self) -> (Option<RecordResults>, Option<Self>) {
        if let Some(state) = Arc::get_mut(&mut self.0).filter(|state| !state.cancelled.is_raised())
            && let Ok(results) = state.record_results.get_mut()
        {
            return ((!results.is_empty()).then(|| std::mem::take(results)), Some(self));
        }
        (Some(self.record_results()).filter(|results| !results.is_empty()), None)
    }

    pub(super) fn record_results(&self) -> RecordResults {
        lock(&self.0.record_results).clone()
    }

    pub(super) fn cancel(&self) {
        self.0.cancelled.raise();
    }

    pub(super) fn note_failed(&self, record: &RecordRef<'_>, failure: Failure) {
        let key = (record.topic_partition().clone(), record.offset());
        lock(&self.0.record_results).failed.insert(key, failure);
    }

    pub(super) fn note_kept(&self, count: usize) {
        lock(&self.0.record_results).kept = Some(count);
    }

    pub(super) fn attempt(&self, record: &RecordRef<'_>) -> u32 {
        self.0.attempt.saturating_add(earlier_attempts(record, self.0.retry_topic.as_deref()))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("worker_id", &self.worker_id())
            .field("cancelled", &self.is_cancelled())
            .finish()
    }
}
