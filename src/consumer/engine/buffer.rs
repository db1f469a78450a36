//! One partition's data between the fetch and the application.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{Buf, Bytes};

use super::{Lease, Place};
use crate::consumer::Batch;

/// Whole record batches for the application, as the broker sent them.
pub(crate) struct Segment {
    pub(crate) data: Bytes,
    /// Where reading goes on afterwards, which is past any hidden batches that follow.
    pub(crate) next: Place,
    /// Pays for the whole response, which `data` keeps alive.
    pub(crate) lease: Arc<Lease>,
}

/// The front of the first segment, expanded.
pub(super) struct Open {
    /// The records that are not handed over yet.
    pub(super) rest: Batch,
    /// How much of the segment this is, and the place after that.
    pub(super) size: usize,
    pub(super) next: Place,
    pub(super) loan: Option<Arc<Loan>>,
    pub(super) lease: Option<Lease>,
}

/// Lets a stream hand over records one at a time without the lock. They stay the consumer's until
/// claimed, so a pause, a seek or a dropped stream neither loses nor repeats any.
#[derive(Default)]
pub(crate) struct Loan {
    claimed: AtomicUsize,
}

impl Loan {
    const RECALLED: usize = usize::MAX / 2;

    /// Whether one more record may be handed over.
    #[inline]
    pub(crate) fn claim(&self) -> bool {
        self.claimed.fetch_add(1, Relaxed) < Self::RECALLED
    }

    #[inline]
    pub(crate) fn is_recalled(&self) -> bool {
        self.claimed.load(Relaxed) >= Self::RECALLED
    }

    fn recall(&self) -> usize {
        self.claimed.swap(Self::RECALLED, Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct Buffer {
    /// A segment stays until its last record is handed over, so an expansion can be dropped.
    segments: VecDeque<Segment>,
    bytes: usize,
    pub(super) open: Option<Open>,
}

impl Buffer {
    pub(crate) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The place after all that is buffered.
    pub(super) fn end(&self) -> Option<Place> {
        self.segments.back().map(|segment| segment.next)
    }

    pub(super) fn front(&self) -> Option<&Bytes> {
        self.segments.front().map(|segment| &segment.data)
    }

    /// For moving data to other memory. Its length must stay.
    pub(crate) fn segments_mut(&mut self) -> impl Iterator<Item = &mut Segment> {
        self.segments.iter_mut()
    }

    /// Returns the new position if the segment has nothing to read and nothing lies before it.
    pub(super) fn push(&mut self, segment: Segment) -> Option<Place> {
        match self.segments.back_mut() {
            None if segment.data.is_empty() => return Some(segment.next),
            Some(last) if segment.data.is_empty() => last.next = segment.next,
            _ => {
                self.bytes += segment.data.len();
                self.segments.push_back(segment);
            }
        }
        None
    }

    /// Ends any loan, and returns how many records were claimed from it.
    pub(super) fn recall(&mut self) -> usize {
        let Some(open) = &mut self.open else { return 0 };
        let claimed = open.loan.take().map_or(0, |loan| loan.recall());
        open.rest.skip(claimed);
        claimed
    }

    /// Returns how far delivery has come in the expanded data, and frees it if that is the end.
    pub(super) fn catch_up(&mut self) -> Option<Place> {
        if let Some(place) = self.open.as_ref()?.rest.start() {
            return Some(place);
        }
        let Open { size, next, .. } = self.open.take()?;
        let front = self.segments.front_mut()?;
        front.data.advance(size);
        self.bytes -= size;
        if front.data.is_empty() {
            self.segments.pop_front().map(|done| done.next)
        } else {
            Some(next)
        }
    }
}
