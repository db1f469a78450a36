//! One partition's batches from their first send to their outcome: numbering, order and retries.
//!
//! There is no I/O here. A broker answers a connection in order, and a partition uses one
//! connection at a time, so answers arrive in the order of the sends.

use std::collections::VecDeque;

use crate::error::{Error, ErrorCode, ErrorKind};

/// How many of a producer's batches a broker remembers for each partition.
pub(super) const REMEMBERED_BATCHES: usize = 5;

/// A producer id and its epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProducerIdAndEpoch {
    pub(super) id: i64,
    pub(super) epoch: i16,
}

/// A batch's producer id and epoch, and its base sequence.
type BatchSequence = (ProducerIdAndEpoch, i32);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// No sequence numbers, so only one batch at a time keeps the order.
    Ordered,
    Unordered,
    /// Brokers keep a producer's state by partition, so each partition bumps its own epoch after a
    /// gap, and the others are not affected.
    Idempotent,
    /// Only the coordinator bumps the epoch, between transactions.
    Transactional,
}

pub(super) trait RecordCount {
    fn count(&self) -> usize;
}

/// One send of one batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Attempt(u64);

/// What a failed attempt means for its batch.
pub(super) enum FailureAction<B> {
    /// It stays queued, and should back off.
    Retry(Error),
    /// Nothing to do: an earlier batch's failure explains this one, or the batch has been given up
    /// already.
    Ignore,
    GiveUp(B, Error),
    /// The broker may accept parts of the batch. The caller must split it and pass the parts to
    /// [`Sequencer::replace`].
    Split(B, ParentBatch, Error),
}

/// The position and state of a batch that is being split, which its parts inherit.
pub(super) struct ParentBatch {
    index: usize,
    sequence: Option<i32>,
    count: usize,
    uncertain: bool,
    overtaken: bool,
    before_gap: bool,
}

/// Whether sequence numbers were used for records that were then given up. A broker rejects the
/// batches after such a gap with OUT_OF_ORDER_SEQUENCE_NUMBER until the epoch is bumped. Later
/// variants override earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    None,
    /// The broker rejected those records, but an earlier attempt had no response and may have
    /// written them. If it did not, this is the same as `Certain`.
    Refused,
    /// Those records are not in the log. They come before every queued batch, except the remaining
    /// parts of their own.
    Certain,
    /// Those records may be in the log, or were not at the front, or the broker has lost our state.
    /// A sequence error then proves nothing about the other batches.
    Possible,
}

struct Entry<B> {
    /// Boxed, because each partition's deque keeps its largest capacity.
    batch: Box<B>,
    sequence: Option<i32>,
    in_flight: Option<Attempt>,
    /// An attempt may have been written. No later error undoes that.
    uncertain: bool,
    /// It was split from a batch that may have been written. A broker recognises a duplicate by its
    /// first and last sequence number, so it would call this part out of order even if it has the
    /// records.
    parent_uncertain: bool,
    /// A later batch has been written. Unless this one is in the log already, writing it now would
    /// break the order.
    overtaken: bool,
    /// It is the remainder of a batch from which records were removed, so the gap comes after it.
    before_gap: bool,
    failures: u32,
}

/// Decides which of a partition's batches is sent next, under which sequence number, and what each
/// response means.
///
/// To send, call [`has_room`](Self::has_room), [`prepare`](Self::prepare) and [`send`](Self::send),
/// in that order. End each [`Attempt`] exactly once, with [`succeeded`](Self::succeeded) or
/// [`failed`](Self::failed), even if its batch has been given up meanwhile.
///
/// Invariants:
///
/// - Batches stay in the order in which they were pushed, and the oldest that is not in flight goes
///   next.
/// - Within an epoch a batch keeps its sequence number, so that the broker can drop duplicates.
/// - With sequence numbers, at most [`REMEMBERED_BATCHES`] attempts are in flight. While there is
///   a gap, and from a failure or leader change to the next success, they go one at a time.
/// - An idempotent partition bumps its epoch and renumbers only when nothing is in flight, and no
///   queued batch may be in the log or has been overtaken. Only a change of cluster renumbers
///   regardless.
/// - A batch fails as "not written" only if none of its attempts can be in the log.
pub(super) struct Sequencer<B> {
    mode: Mode,
    retries: u32,
    /// As in librdkafka, an attempt that did not reach the leader uses up no retry.
    seeks_leader_freely: bool,
    entries: VecDeque<Entry<B>>,
    id_and_epoch: Option<ProducerIdAndEpoch>,
    next_sequence: i32,
    gap: Gap,
    /// Also counts attempts whose batches have been given up since.
    in_flight: usize,
    /// A broker with no state for us takes any first sequence, so a second batch could overtake a
    /// failed first. Pipelining waits until this leader has accepted one.
    leader_has_acked: bool,
    attempts: u64,
}

impl<B: RecordCount> Sequencer<B> {
    pub(super) fn new(mode: Mode, retries: u32) -> Self {
        Self {
            mode,
            retries,
            seeks_leader_freely: false,
            entries: VecDeque::new(),
            id_and_epoch: None,
            next_sequence: 0,
            gap: Gap::None,
            in_flight: 0,
            leader_has_acked: false,
            attempts: 0,
        }
    }

    pub(super) fn seeking_leader_freely(self, seeks_leader_freely: bool) -> Self {
        Self { seeks_leader_freely, ..self }
    }

    pub(super) fn push(&mut self, batch: B) {
        self.entries.push_back(Entry::new(batch));
    }

    pub(super) fn is_idle(&self) -> bool {
        self.entries.is_empty() && self.in_flight == 0
    }

    pub(super) fn has_in_flight(&self) -> bool {
        self.in_flight > 0
    }

    pub(super) fn has_gap(&self) -> bool {
        self.gap != Gap::None
    }

    /// Oldest first.
    pub(super) fn batches(&self) -> impl Iterator<Item = &B> {
        self.entries.iter().map(|entry| &*entry.batch)
    }

    /// The batch that [`send`](Self::send) would send.
    pub(super) fn next(&self) -> Option<&B> {
        self.entries.iter().find(|entry| entry.in_flight.is_none()).map(|entry| &*entry.batch)
    }

    /// Stops pipelining, since a new leader or a recreated topic may have no state for this
    /// producer.
    pub(super) fn leader_changed(&mut self) {
        self.leader_has_acked = false;
    }

    /// The new cluster may have given our producer id to someone else, and would take our batches
    /// for duplicates of theirs. So they are numbered afresh, under an id from there.
    pub(super) fn cluster_changed(&mut self) {
        self.id_and_epoch.take_if(|_| self.mode == Mode::Idempotent);
    }

    /// Whether one more batch may go to the broker that has the ones in flight.
    pub(super) fn has_room(&self) -> bool {
        match self.mode {
            Mode::Unordered => true,
            Mode::Ordered => self.in_flight == 0,
            Mode::Idempotent | Mode::Transactional => {
                let can_pipeline =
                    self.leader_has_acked && !self.has_gap() && self.id_and_epoch.is_some();
                self.in_flight == 0 || (can_pipeline && self.in_flight < REMEMBERED_BATCHES)
            }
        }
    }

    /// Chooses the producer id and epoch for the next send, given the producer's current ones.
    /// Returns `false` if the partition must wait for a new id or epoch.
    pub(super) fn prepare(&mut self, producer: Option<ProducerIdAndEpoch>) -> bool {
        match (self.mode, self.id_and_epoch) {
            (Mode::Ordered | Mode::Unordered, _) => true,
            (Mode::Transactional, own) if own == producer => own.is_some() && !self.has_gap(),
            (Mode::Transactional, _) | (Mode::Idempotent, None) => self.reset_sequences(producer),
            (Mode::Idempotent, Some(own)) => {
                let has_unresolved = self.in_flight > 0 || !self.can_renumber();
                if !self.has_gap() || has_unresolved {
                    return true;
                }
                self.reset_sequences(match own.epoch.checked_add(1) {
                    Some(epoch) => Some(ProducerIdAndEpoch { epoch, ..own }),
                    None => producer.filter(|fresh| fresh.id != own.id),
                })
            }
        }
    }

    /// Whether the queued batches can safely be sent under a new epoch. The broker would then
    /// accept a duplicate, or a batch that a later one has overtaken.
    fn can_renumber(&self) -> bool {
        !self.entries.iter().any(|entry| entry.may_be_in_log() || entry.overtaken)
    }

    fn reset_sequences(&mut self, id_and_epoch: Option<ProducerIdAndEpoch>) -> bool {
        if id_and_epoch.is_none() {
            return false;
        }
        self.id_and_epoch = id_and_epoch;
        self.next_sequence = 0;
        self.gap = Gap::None;
        self.leader_has_acked = false;
        self.entries
            .iter_mut()
            .for_each(|entry| (entry.sequence, entry.before_gap) = (None, false));
        true
    }

    /// Starts an attempt. A batch gets its sequence number at its first, and keeps it.
    pub(super) fn send(&mut self) -> Option<(Attempt, &mut B, Option<BatchSequence>)> {
        let entry = self.entries.iter_mut().find(|entry| entry.in_flight.is_none())?;
        if self.id_and_epoch.is_some() && entry.sequence.is_none() {
            entry.sequence = Some(self.next_sequence);
            self.next_sequence = advance(self.next_sequence, entry.batch.count());
        }
        self.attempts += 1;
        self.in_flight += 1;
        entry.in_flight = Some(Attempt(self.attempts));
        Some((Attempt(self.attempts), &mut entry.batch, self.id_and_epoch.zip(entry.sequence)))
    }

    /// The batch of this attempt, if an earlier one may have written it.
    pub(super) fn resent(&self, attempt: Attempt) -> Option<&B> {
        let entry = self.entries.iter().find(|entry| entry.in_flight == Some(attempt))?;
        entry.uncertain.then_some(&*entry.batch)
    }

    /// Gives the batch back, unless it was given up while in flight.
    pub(super) fn succeeded(&mut self, attempt: Attempt) -> Option<B> {
        let index = self.finish_attempt(attempt)?;
        self.leader_has_acked = index == 0;
        self.entries.range_mut(..index).for_each(|entry| entry.overtaken = true);
        let entry = self.entries.remove(index)?;
        if entry.parent_uncertain && entry.sequence.is_some() {
            // The broker would not have taken a part if it had the whole.
            self.entries.iter_mut().for_each(|entry| entry.parent_uncertain = false);
            if entry.before_gap {
                self.note_gap(index, Gap::Certain);
            }
        }
        Some(*entry.batch)
    }

    /// `error` says whether this attempt may have been written.
    pub(super) fn failed(&mut self, attempt: Attempt, error: Error) -> FailureAction<B> {
        self.leader_has_acked = false;
        let Some(index) = self.finish_attempt(attempt) else { return FailureAction::Ignore };
        let entry = &mut self.entries[index];
        entry.uncertain |= error.may_have_been_written();

        if entry.sequence.is_some() && self.mode.is_sequence_error(&error) {
            return self.out_of_sequence(index, error);
        }
        if is_splittable(&error) {
            return self.refused(index, error);
        }
        if !(self.seeks_leader_freely && missed_the_leader(&error)) {
            entry.failures = entry.failures.saturating_add(1);
        }
        if error.is_retriable() && entry.failures <= self.retries {
            return FailureAction::Retry(error);
        }
        self.give_up_after(index, error)
    }

    /// Handles a rejection of the records themselves, as too large or invalid. The broker would
    /// reject a delayed copy of the batch too.
    fn refused(&mut self, index: usize, error: Error) -> FailureAction<B> {
        if index > 0 && self.id_and_epoch.is_some() {
            // Act on it only once it is the oldest batch. A gap further back would leave no way to
            // tell whether batches without a response were written. It will be sent and rejected
            // again.
            return FailureAction::Ignore;
        }
        let Some(entry) = self.entries.remove(index) else { return FailureAction::Ignore };
        let uncertain = entry.may_be_in_log();
        let Entry { batch, sequence, overtaken, before_gap, .. } = entry;
        let parent =
            ParentBatch { index, sequence, count: batch.count(), uncertain, overtaken, before_gap };
        let error = error.maybe_written(uncertain);
        if parent.count > 1 {
            return FailureAction::Split(*batch, parent, error);
        }
        self.replace(parent, Vec::new());
        FailureAction::GiveUp(*batch, error)
    }

    fn out_of_sequence(&mut self, index: usize, error: Error) -> FailureAction<B> {
        if index > 0 {
            return FailureAction::Ignore;
        }
        let is_out_of_order = error.has_code(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
        let Entry { parent_uncertain, before_gap, .. } = self.entries[index];
        let is_in_doubt = self.gap == Gap::Refused || (self.gap == Gap::Certain && before_gap);
        if is_out_of_order && parent_uncertain && is_in_doubt {
            // There is no way to tell whether this part is in the log, so it fails with an unknown
            // outcome. It cannot be written later, so the kind of gap does not change.
            let Some(part) = self.entries.pop_front() else { return FailureAction::Ignore };
            return FailureAction::GiveUp(*part.batch, error.maybe_written(true));
        }
        if is_out_of_order && matches!(self.gap, Gap::Refused | Gap::Certain) {
            // The broker is still waiting for the missing records, so it took nothing after them.
            for entry in &mut self.entries {
                (entry.uncertain, entry.parent_uncertain) = (false, false);
            }
        } else {
            self.gap = Gap::Possible;
        }
        // If a batch may still be in the log, renumbering could duplicate it. A transactional
        // producer cannot bump its own epoch at all.
        if self.mode == Mode::Transactional || !self.can_renumber() {
            return self.give_up_after(index, error);
        }
        FailureAction::Retry(error)
    }

    fn give_up_after(&mut self, index: usize, error: Error) -> FailureAction<B> {
        match self.remove(index) {
            Some((batch, uncertain)) => {
                FailureAction::GiveUp(batch, error.maybe_written(uncertain))
            }
            None => FailureAction::Ignore,
        }
    }

    /// Puts the parts of a split batch in its place. They take over its sequence numbers, so there
    /// is a gap only if records were left out.
    pub(super) fn replace(&mut self, parent: ParentBatch, parts: Vec<B>) {
        let has_gap =
            parent.sequence.is_some() && parts.iter().map(B::count).sum::<usize>() < parent.count;
        let before_gap = parent.before_gap || (has_gap && self.gap < Gap::Certain);
        let mut kept = 0;
        for (offset, part) in parts.into_iter().enumerate() {
            let sequence = parent.sequence.map(|first| advance(first, kept));
            kept += part.count();
            let ParentBatch { uncertain: parent_uncertain, overtaken, .. } = parent;
            let entry =
                Entry { sequence, parent_uncertain, overtaken, before_gap, ..Entry::new(part) };
            self.entries.insert(parent.index + offset, entry);
        }
        if has_gap {
            self.note_gap(parent.index, if parent.uncertain { Gap::Refused } else { Gap::Certain });
        }
    }

    fn note_gap(&mut self, index: usize, gap: Gap) {
        self.gap = self.gap.max(if index > 0 { Gap::Possible } else { gap });
    }

    /// Gives up the oldest batch, even in flight, and says whether it may have been written.
    pub(super) fn give_up_oldest(&mut self) -> Option<(B, bool)> {
        self.remove(0)
    }

    /// Like [`give_up_oldest`](Self::give_up_oldest), for the oldest that is not in flight.
    pub(super) fn give_up_next(&mut self) -> Option<(B, bool)> {
        self.remove(self.entries.iter().position(|entry| entry.in_flight.is_none())?)
    }

    /// Like [`give_up_oldest`](Self::give_up_oldest), for the oldest that is in flight.
    pub(super) fn give_up_in_flight(&mut self) -> Option<(B, bool)> {
        self.remove(self.entries.iter().position(|entry| entry.in_flight.is_some())?)
    }

    fn remove(&mut self, index: usize) -> Option<(B, bool)> {
        let entry = self.entries.remove(index)?;
        let uncertain = entry.may_be_in_log() || entry.in_flight.is_some();
        if entry.sequence.is_some() {
            self.note_gap(index, if uncertain { Gap::Possible } else { Gap::Certain });
        }
        Some((*entry.batch, uncertain))
    }

    fn finish_attempt(&mut self, attempt: Attempt) -> Option<usize> {
        self.in_flight -= 1;
        let index = self.entries.iter().position(|entry| entry.in_flight == Some(attempt))?;
        self.entries[index].in_flight = None;
        Some(index)
    }
}

impl<B> Entry<B> {
    fn new(batch: B) -> Self {
        Self {
            batch: Box::new(batch),
            sequence: None,
            in_flight: None,
            uncertain: false,
            parent_uncertain: false,
            overtaken: false,
            before_gap: false,
            failures: 0,
        }
    }

    fn may_be_in_log(&self) -> bool {
        self.uncertain || self.parent_uncertain
    }
}

impl Mode {
    fn is_sequence_error(self, error: &Error) -> bool {
        match error.code() {
            Some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER | ErrorCode::UNKNOWN_PRODUCER_ID) => true,
            Some(ErrorCode::INVALID_PRODUCER_EPOCH) => self == Self::Idempotent,
            _ => false,
        }
    }
}

fn is_splittable(error: &Error) -> bool {
    error.kind() == ErrorKind::RecordTooLarge
        || error.has_code(ErrorCode::INVALID_RECORD)
        || error.has_code(ErrorCode::INVALID_TIMESTAMP)
}

fn missed_the_leader(error: &Error) -> bool {
    let is_unsent = error.code().is_none() && !error.may_have_been_written();
    is_unsent
        || error.kind() == ErrorKind::UnknownTopic
        || error.has_code(ErrorCode::LEADER_NOT_AVAILABLE)
        || error.has_code(ErrorCode::NOT_LEADER_OR_FOLLOWER)
}

/// Sequence numbers count records, and wrap from 2^31 - 1 to 0.
fn advance(sequence: i32, count: usize) -> i32 {
    sequence.wrapping_add(count as i32) & i32::MAX
}

#[cfg(test)]
mod tests;
