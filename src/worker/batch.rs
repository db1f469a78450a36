//! What a handler is given.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::{Flatten, FusedIterator};
use std::sync::{Arc, Mutex};

use super::Failure;
use super::forward::earlier_attempts;
use crate::consumer::{self, RecordRef};
use crate::sync::{Flag, lock};
use crate::topic::TopicPartition;

/// The records of one call. Those of one partition are in order. A batch is never empty at first.
pub struct Batch {
    slices: Vec<consumer::Batch>,
    context: Context,
}

impl Batch {
    pub(super) fn new(slices: Vec<consumer::Batch>, context: Context) -> Self {
        Self { slices, context }
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.slices.iter().map(consumer::Batch::len).sum()
    }

    /// Whether there are no records, as after `truncate(0)`.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The records.
    pub fn iter(&self) -> Iter<'_> {
        Iter { records: self.slices.iter().flatten(), left: self.len() }
    }

    /// The worker's id, the cancellation signal, and the way to stop the consumer.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Names one record as failed. If the handler then returns `Ok`, only the named records follow
    /// the [failure policy](super::OnFailure), and the others are finished.
    pub fn fail(&self, record: &RecordRef<'_>, error: impl Into<Failure>) {
        let (key, error) = ((record.topic_partition().clone(), record.offset()), error.into());
        lock(&self.context.0.record_results).failed.insert(key, error);
    }

    /// Keeps the first `len` records, and leaves the rest unfinished for the next call. If none
    /// are kept, that call comes after 100 ms.
    pub fn truncate(&mut self, len: usize) {
        let mut room = len;
        for slice in &mut self.slices {
            *slice = slice.take_front(room);
            room -= slice.len();
        }
        lock(&self.context.0.record_results).kept = Some(len - room);
    }

    /// Which try this is for the record, counted from 1, in place or through the retry topic.
    pub fn attempt(&self, record: &RecordRef<'_>) -> u32 {
        let call = &self.context.0;
        call.attempt.saturating_add(earlier_attempts(record, call.retry_topic.as_deref()))
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = RecordRef<'a>;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.slices).finish()
    }
}

/// The records of a [`Batch`].
#[derive(Debug, Clone)]
pub struct Iter<'a> {
    records: Flatten<std::slice::Iter<'a, consumer::Batch>>,
    left: usize,
}

impl<'a> Iterator for Iter<'a> {
    type Item = RecordRef<'a>;

    #[inline]
    fn next(&mut self) -> Option<RecordRef<'a>> {
        self.left = self.left.saturating_sub(1);
        self.records.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl FusedIterator for Iter<'_> {}

/// The context of one handler call. Clone it for tasks that the handler starts.
#[derive(Clone)]
pub struct Context(pub(super) Arc<CallState>);

pub(super) struct CallState {
    pub(super) worker_id: usize,
    pub(super) attempt: u32,
    pub(super) retry_topic: Option<Arc<str>>,
    pub(super) cancelled: Flag,
    pub(super) stopping: Arc<Flag>,
    pub(super) record_results: Mutex<RecordResults>,
}

/// What the handler reported through [`Batch::fail`] and [`Batch::truncate`].
#[derive(Default)]
pub(super) struct RecordResults {
    pub(super) failed: BTreeMap<(TopicPartition, i64), Failure>,
    pub(super) kept: Option<usize>,
}

impl Context {
    /// Tells apart the calls that run at once: the member's number in a batch consumer, and the
    /// lane's in the others. They are counted from 0.
    pub fn worker_id(&self) -> usize {
        self.0.worker_id
    }

    /// Whether the call has run out of time, at a revocation or a shutdown. Whatever it returns
    /// from then on is ignored, and its records will be handled again.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.is_raised()
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled). Cancel-safe.
    pub async fn cancelled(&self) {
        self.0.cancelled.wait().await;
    }

    /// Begins a clean shutdown. Running calls, this one included, finish and are committed.
    pub fn stop(&self) {
        self.0.stopping.raise();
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
