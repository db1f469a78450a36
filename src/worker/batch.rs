//! What a handler of batches is given.

use std::fmt;
use std::iter::FusedIterator;

use super::{Context, Failure};
use crate::consumer::{self, RecordRef};

/// The records of one call. Those of one partition are in order. A batch is never empty at first.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use milena::worker::{Batch, HandlerResult};
///
/// async fn print(batch: Batch) -> HandlerResult {
///     for record in &batch {
///         match str::from_utf8(record.value().unwrap_or_default()) {
///             Ok(text) => println!("{}: {text}", record.offset()),
///             Err(error) => batch.fail(&record, error), // Fails only this record.
///         }
///     }
///     Ok(()) // The others are committed.
/// }
///
/// kafka.batch_consumer("printer").topics(["logs"]).run(print).await?;
/// # Ok(()) }
/// ```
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
        let mut later = self.slices.iter();
        Iter { current: later.next().map(consumer::Batch::iter), later, left: self.len() }
    }

    /// The worker's id, the signals to finish or give up, and the consumer's handle.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Names one record as failed. If the handler then returns `Ok`, only the named records follow
    /// the [failure policy](super::OnFailure), and the others are finished.
    pub fn fail(&self, record: &RecordRef<'_>, error: impl Into<Failure>) {
        self.context.note_failed(record, error.into());
    }

    /// Keeps the first `len` records, and leaves the rest unfinished for the next call. If none
    /// are kept, that call comes after 100 ms.
    pub fn truncate(&mut self, len: usize) {
        let mut room = len;
        for slice in &mut self.slices {
            *slice = slice.take_front(room);
            room -= slice.len();
        }
        self.context.note_kept(len - room);
    }

    /// Which try this is for the record, counted from 1, in place or through the retry topic.
    pub fn attempt(&self, record: &RecordRef<'_>) -> u32 {
        self.context.attempt(record)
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
    // `Flatten` would do, but the compiler leaves its step out of the handler's loop.
    current: Option<consumer::Iter<'a>>,
    later: std::slice::Iter<'a, consumer::Batch>,
    left: usize,
}

impl<'a> Iterator for Iter<'a> {
    type Item = RecordRef<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<RecordRef<'a>> {
        self.left = self.left.checked_sub(1)?;
        let current = self.current.as_mut()?;
        while current.len() == 0 {
            *current = self.later.next()?.iter();
        }
        current.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl FusedIterator for Iter<'_> {}
