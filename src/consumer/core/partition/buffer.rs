//! One partition's data between the fetch and the application, and how far delivery has come.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{Buf, Bytes};

use crate::consumer::batch::{Batch, Decompressed};
use crate::consumer::core::budget::Charge;
use crate::consumer::offset::OffsetAndEpoch;

/// Whole record batches for the application, as the broker sent them.
pub(crate) struct Segment {
    pub(crate) data: Bytes,
    /// Where reading goes on afterwards, which is past any hidden batches that follow.
    pub(crate) next: OffsetAndEpoch,
    /// Pays for the whole response, which `data` keeps alive.
    pub(crate) charge: Arc<Charge>,
}

/// The front of the first segment, decompressed.
struct OpenRun {
    /// The records that are not handed over yet.
    rest: Batch,
    /// How much of the segment this is, and the offset after that.
    size: usize,
    next: OffsetAndEpoch,
    stream: Option<Arc<StreamCounter>>,
    /// Pays for the memory that decompression took, if it took any.
    charge: Option<Charge>,
}

/// Counts the records that a stream takes from a batch, one at a time and without the lock.
///
/// They stay the consumer's until they are counted, and the core can close the counter at any
/// moment. So a pause, a seek or a dropped stream neither loses nor repeats any.
#[derive(Default)]
pub(crate) struct StreamCounter {
    taken: AtomicUsize,
}

impl StreamCounter {
    const CLOSED: usize = usize::MAX / 2;

    /// Whether one more record may be handed over.
    #[inline]
    pub(crate) fn take_one(&self) -> bool {
        self.taken.fetch_add(1, Relaxed) < Self::CLOSED
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.taken.load(Relaxed) >= Self::CLOSED
    }

    fn close(&self) -> usize {
        self.taken.swap(Self::CLOSED, Relaxed)
    }
}

/// The segments lie in offset order, from the position to the fetch position without a gap.
///
/// A segment stays until its last record is handed over, so the open run can be dropped and made
/// again.
#[derive(Default)]
pub(crate) struct Buffer {
    segments: VecDeque<Segment>,
    bytes: usize,
    open: Option<OpenRun>,
    position: Option<OffsetAndEpoch>,
    /// Where the position last jumped to.
    start: i64,
}

impl Buffer {
    pub(crate) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The next offset to deliver, or `None` while that is looked up. A stream may have taken more
    /// records since the last [`update_position`](Self::update_position).
    pub(crate) fn position(&self) -> Option<OffsetAndEpoch> {
        self.position
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter()
    }

    pub(crate) fn has_open_run(&self) -> bool {
        self.open.is_some()
    }

    /// Whether the open run takes memory of its own, rather than pointing into the response.
    pub(crate) fn has_charged_run(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.charge.is_some())
    }

    /// The offset after the next `count` records of the open run.
    pub(crate) fn offset_after(&self, count: usize) -> Option<OffsetAndEpoch> {
        let open = self.open.as_ref()?;
        let mut rest = open.rest.clone();
        rest.skip(count);
        Some(rest.start().unwrap_or(open.next))
    }

    /// Takes the next `count` records out of the open run.
    pub(crate) fn take(&mut self, count: usize) -> Option<Batch> {
        let batch = self.open.as_mut()?.rest.take_front(count);
        self.update_position();
        Some(batch)
    }

    /// Lets a stream take up to `count` records of the open run by itself.
    pub(crate) fn share_with_stream(
        &mut self,
        count: usize,
    ) -> Option<(Batch, Arc<StreamCounter>)> {
        let open = self.open.as_mut()?;
        Some((open.rest.clone().take_front(count), open.stream.insert(Arc::default()).clone()))
    }

    /// Closes any stream's counter, moves the position past what was handed over, and frees that.
    /// Says whether the stream had taken records.
    pub(crate) fn update_position(&mut self) -> bool {
        let Some(open) = &mut self.open else { return false };
        let taken = open.stream.take().map_or(0, |counter| counter.close());
        open.rest.skip(taken);
        self.position = open.rest.start().or_else(|| self.finish_run()).or(self.position);
        taken > 0
    }

    fn finish_run(&mut self) -> Option<OffsetAndEpoch> {
        let OpenRun { size, next, .. } = self.open.take()?;
        let front = self.segments.front_mut()?;
        front.data.advance(size);
        self.bytes -= size;
        if front.data.is_empty() {
            self.segments.pop_front().map(|done| done.next)
        } else {
            Some(next)
        }
    }

    /// The offset that fetching has reached.
    pub(super) fn end(&self) -> Option<OffsetAndEpoch> {
        self.segments.back().map(|segment| segment.next).or(self.position)
    }

    pub(super) fn start(&self) -> Option<i64> {
        self.position.map(|_| self.start)
    }

    /// Returns the position before. The buffer must be empty.
    pub(super) fn jump_to(&mut self, at: OffsetAndEpoch) -> Option<OffsetAndEpoch> {
        self.start = at.offset;
        self.position.replace(at)
    }

    pub(super) fn forget_position(&mut self) {
        self.position = None;
    }

    /// A segment without data stands for hidden batches, and only moves an offset past them.
    pub(super) fn push(&mut self, segment: Segment) {
        match self.segments.back_mut() {
            None if segment.data.is_empty() => self.position = Some(segment.next),
            Some(last) if segment.data.is_empty() => last.next = segment.next,
            _ => {
                self.bytes += segment.data.len();
                self.segments.push_back(segment);
            }
        }
    }

    pub(super) fn open_run(&mut self, run: Decompressed, charge: Option<Charge>) {
        let Decompressed { batch, size, next, .. } = run;
        self.open = Some(OpenRun { rest: batch, size, next, stream: None, charge });
        self.update_position();
    }

    /// Says whether there were records left in the open run.
    pub(super) fn drop_run(&mut self) -> bool {
        self.update_position();
        self.open.take().is_some()
    }

    /// Drops the segments, after [`drop_run`](Self::drop_run).
    pub(super) fn clear(&mut self) {
        (self.segments, self.bytes) = (VecDeque::new(), 0);
    }

    /// Moves what is left of the segment that held `original` into `copy`, if any is left.
    pub(super) fn move_to_copy(&mut self, original: &Bytes, copy: &Bytes, charge: Charge) {
        // Reading shortens a segment from the front, so its last byte identifies it.
        let end = original.as_ptr_range().end;
        if let Some(segment) = self.segments.iter_mut().find(|it| it.data.as_ptr_range().end == end)
        {
            segment.data = copy.slice(copy.len() - segment.data.len()..);
            segment.charge = Arc::new(charge);
        }
    }
}
