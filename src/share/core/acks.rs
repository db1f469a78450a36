//! Acknowledgements on their way to one broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::locks::{Acquisition, Held, Offsets, PartitionId};
use crate::share::outcome::Outcome;

/// How long an acknowledgement waits for a fetch to ride on, if nobody waits for its outcome.
const LINGER: Duration = Duration::from_millis(5);

/// The numbers are the protocol's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AckType {
    Gap = 0,
    Accept = 1,
    Release = 2,
    Reject = 3,
    Renew = 4,
}

/// For each partition, ranges in order that do not overlap. A broker refuses any others.
pub(crate) type AckRanges = BTreeMap<PartitionId, Vec<(Offsets, AckType)>>;

/// Acknowledgements of one acquisition that go in one request. A broker applies all of a
/// partition's or none, so they share an outcome.
pub(super) struct Acks {
    pub(super) acquisition: Arc<Acquisition>,
    pub(super) ranges: Vec<(Offsets, AckType)>,
    pub(super) outcome: Arc<Outcome>,
    /// When the first of their locks runs out, after which a retry is pointless.
    pub(super) expires_at: Instant,
    /// They were refused together with those of another acquisition, which may have been the ones
    /// to blame.
    pub(super) must_go_alone: bool,
}

impl Acks {
    pub(super) fn new(acquisition: &Arc<Acquisition>, expires_at: Instant) -> Self {
        let (acquisition, ranges, outcome) = (acquisition.clone(), Vec::new(), Arc::default());
        Self { acquisition, ranges, outcome, expires_at, must_go_alone: false }
    }

    pub(super) fn push(&mut self, held: &Held, ack: AckType) {
        self.expires_at = self.expires_at.min(held.term.expires_at);
        self.ranges.push((held.offsets.clone(), ack));
        // Records are mostly acknowledged in order, and then this list stays short.
        if let [.., earlier, later] = &mut self.ranges[..]
            && join(later, earlier)
        {
            self.ranges.pop();
        }
    }
}

fn join(later: &mut (Offsets, AckType), earlier: &mut (Offsets, AckType)) -> bool {
    let follows = later.1 == earlier.1 && *later.0.start() == earlier.0.end() + 1;
    if follows {
        earlier.0 = *earlier.0.start()..=*later.0.end();
    }
    follows
}

pub(super) fn ranges_of(all: &[Acks]) -> AckRanges {
    let mut by_partition = AckRanges::new();
    for acks in all {
        by_partition.entry(acks.acquisition.id).or_default().extend_from_slice(&acks.ranges);
    }
    for ranges in by_partition.values_mut() {
        ranges.sort_unstable_by_key(|(offsets, _)| *offsets.start());
        ranges.dedup_by(join);
    }
    by_partition
}

/// Decides which acquisitions have a place in one request.
#[derive(Default)]
pub(super) struct Admission {
    has_one_alone: BTreeMap<PartitionId, bool>,
}

impl Admission {
    pub(super) fn admits(&mut self, partition: PartitionId, must_go_alone: bool) -> bool {
        match self.has_one_alone.get(&partition) {
            Some(&has_one_alone) => !(has_one_alone || must_go_alone),
            None => self.has_one_alone.insert(partition, must_go_alone).is_none(),
        }
    }
}

/// Those that have not been sent, or are to be sent again.
#[derive(Default)]
pub(super) struct PendingAcks {
    all: Vec<Acks>,
    due: Option<Instant>,
    is_awaited: bool,
}

impl PendingAcks {
    pub(super) fn all(&self) -> &[Acks] {
        &self.all
    }

    /// When they stop waiting for a fetch. It is `None` if there are none.
    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// The answer to a fetch may wait for records, so those whose outcome is awaited go by
    /// themselves.
    pub(super) fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    pub(super) fn hurry(&mut self) {
        self.is_awaited = !self.all.is_empty();
    }

    pub(super) fn add(
        &mut self,
        acquisition: &Arc<Acquisition>,
        held: &Held,
        ack: AckType,
        now: Instant,
    ) -> &Arc<Outcome> {
        self.due.get_or_insert(now + LINGER);
        let is_open = |it: &Acks| Arc::ptr_eq(&it.acquisition, acquisition) && !it.must_go_alone;
        let index = self.all.iter().rposition(is_open).unwrap_or_else(|| {
            self.all.push(Acks::new(acquisition, held.term.expires_at));
            self.all.len() - 1
        });
        self.all[index].push(held, ack);
        &self.all[index].outcome
    }

    pub(super) fn put_back(&mut self, acks: Acks, now: Instant) {
        (self.due, self.is_awaited) = (Some(now), true);
        self.all.push(acks);
    }

    /// Takes those for one request.
    pub(super) fn take(&mut self) -> Vec<Acks> {
        let mut admission = Admission::default();
        self.take_if(|acks| admission.admits(acks.acquisition.id, acks.must_go_alone))
    }

    pub(super) fn take_if(&mut self, mut is_taken: impl FnMut(&Acks) -> bool) -> Vec<Acks> {
        let taken = self.all.extract_if(.., |acks| is_taken(acks)).collect();
        if self.all.is_empty() {
            (self.due, self.is_awaited) = (None, false);
        }
        taken
    }
}
