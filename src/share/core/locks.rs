//! The locks that one fetch has acquired in one partition.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::context::Context;
use crate::error::Error;
use crate::share::outcome::Outcome;
use crate::topic::TopicPartition;

/// A partition as the broker names it: by its topic's id.
pub(crate) type PartitionId = (Uuid, i32);

pub(crate) type Offsets = RangeInclusive<i64>;

/// Saturates, since a broker may name any range.
pub(crate) fn count(offsets: &Offsets) -> usize {
    usize::try_from(offsets.end() - offsets.start()).map_or(usize::MAX, |n| n.saturating_add(1))
}

pub(super) fn total<'a>(held: impl IntoIterator<Item = &'a Held>) -> usize {
    held.into_iter().map(|held| count(&held.offsets)).fold(0, usize::saturating_add)
}

/// What one fetch has acquired in one partition. A record that comes again is of another
/// acquisition, so a late acknowledgement of its earlier delivery cannot touch the new lock.
pub(crate) struct Acquisition {
    pub(super) number: u64,
    pub(super) broker: i32,
    pub(crate) id: PartitionId,
    pub(crate) partition: TopicPartition,
    /// Set to an error once any of its locks is lost.
    pub(crate) loss: Arc<Outcome>,
    pub(super) at: Instant,
    /// The highest of its records.
    pub(super) delivery_count: u32,
    /// Among how many records these came, from all brokers and with those still at work.
    pub(super) size: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The application has not been given the record yet.
    Buffered,
    Delivered,
    /// The application has finished with it, and wants its next delivery no sooner than this.
    ReleaseAt(Instant),
}

/// The broker does not say when it started a lock's timer, so each time here errs to its safe side.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub(super) renew_at: Instant,
    pub(super) expires_at: Instant,
}

impl Term {
    /// For a lock whose timer started between these two times. Renewing after a third of it leaves
    /// room for a fetch that is in the way, and for a retry.
    pub(super) fn new(earliest: Instant, latest: Instant, duration: Duration) -> Self {
        Self { renew_at: earliest + duration / 3, expires_at: latest + duration }
    }
}

#[derive(Clone)]
pub(super) struct Held {
    pub(super) offsets: Offsets,
    pub(super) stage: Stage,
    pub(super) term: Term,
    /// The application has asked for a renewal, which has not been sent yet.
    pub(super) wants_renewal: bool,
}

/// The offsets of an acquisition that are neither acknowledged nor lost. They are kept as ranges,
/// in order, so that a batch costs no more than a record.
pub(super) struct Locks {
    pub(super) acquisition: Arc<Acquisition>,
    held: Vec<Held>,
    /// The outcome of the renewals that the application has asked for, until they are sent.
    pub(super) renewal: Option<Arc<Outcome>>,
    /// A renewal was refused together with that of another acquisition.
    pub(super) must_renew_alone: bool,
}

impl Locks {
    pub(super) fn new(
        acquisition: Arc<Acquisition>,
        ranges: impl Iterator<Item = Offsets>,
        term: Term,
    ) -> Self {
        let held = |offsets| Held { offsets, stage: Stage::Buffered, term, wants_renewal: false };
        Self {
            acquisition,
            held: ranges.map(held).collect(),
            renewal: None,
            must_renew_alone: false,
        }
    }

    pub(super) fn held(&self) -> &[Held] {
        &self.held
    }

    pub(super) fn held_mut(&mut self) -> &mut [Held] {
        &mut self.held
    }

    /// The ranges that have any of these offsets.
    pub(super) fn overlapping(&self, offsets: &Offsets) -> &[Held] {
        &self.held[self.indexes(offsets)]
    }

    /// The ranges within these offsets, cut to end where they do.
    pub(super) fn within(&mut self, offsets: &Offsets) -> &mut [Held] {
        let indexes = self.isolate(offsets);
        &mut self.held[indexes]
    }

    pub(super) fn remove(&mut self, offsets: &Offsets) -> impl Iterator<Item = Held> {
        let indexes = self.isolate(offsets);
        self.held.drain(indexes)
    }

    pub(super) fn remove_if(&mut self, is_removed: impl Fn(&Held) -> bool) -> Vec<Held> {
        self.held.extract_if(.., |held| is_removed(held)).collect()
    }

    /// Forgets these locks, tells those who hold or wait for them, and returns whether there were any.
    pub(super) fn lose_if(
        &mut self,
        is_lost: impl Fn(&Held) -> bool,
        why: impl FnOnce() -> Error,
        cx: &mut Context,
    ) -> bool {
        let lost = self.remove_if(is_lost);
        let Some(first) = lost.first() else { return false };
        let error =
            why().in_partition(&self.acquisition.partition).at_offset(*first.offsets.start());
        let renewal = self.renewal.take_if(|_| lost.iter().any(|held| held.wants_renewal));
        for outcome in renewal.into_iter().chain([self.acquisition.loss.clone()]) {
            cx.actions.outcomes.push((outcome, Err(error.clone())));
        }
        cx.actions.warnings.push(error);
        true
    }

    fn isolate(&mut self, offsets: &Offsets) -> std::ops::Range<usize> {
        self.split_before(*offsets.start());
        self.split_before(offsets.end() + 1);
        self.indexes(offsets)
    }

    fn indexes(&self, offsets: &Offsets) -> std::ops::Range<usize> {
        let start = self.held.partition_point(|held| held.offsets.end() < offsets.start());
        start..self.held.partition_point(|held| held.offsets.start() <= offsets.end())
    }

    fn split_before(&mut self, offset: i64) {
        let index = self.held.partition_point(|held| *held.offsets.end() < offset);
        if let Some(held) = self.held.get_mut(index).filter(|it| *it.offsets.start() < offset) {
            let rest = Held { offsets: offset..=*held.offsets.end(), ..*held };
            held.offsets = *held.offsets.start()..=offset - 1;
            self.held.insert(index + 1, rest);
        }
    }
}
