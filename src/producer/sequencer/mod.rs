//! One partition's batches from their first send to their outcome: numbering, order and retries.
//!
//! There is no I/O here. A broker answers a connection in order, and a partition uses one
//! connection at a time, so answers arrive in the order of the sends.

use std::collections::VecDeque;

use crate::error::{Error, ErrorCode, ErrorKind};

/// How many of a producer's batches a broker remembers for each partition.
const REMEMBERED_BATCHES: usize = 5;

/// A producer id and its epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(super) id: i64,
    pub(super) epoch: i16,
}

/// Who sends a batch, and its first sequence number.
type Numbers = (Identity, i32);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// No sequence numbers, so only one batch at a time keeps the order.
    Ordered,
    Unordered,
    /// Brokers keep a producer's state by partition, so each partition raises its own epoch after
    /// a gap and the others carry on undisturbed.
    Idempotent,
    /// Only the coordinator raises the epoch, between transactions.
    Transactional,
}

pub(super) trait Counted {
    fn count(&self) -> usize;
}

/// One send of one batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Attempt(u64);

/// What a failed attempt means for its batch.
pub(super) enum Verdict<B> {
    /// It stays queued, and should back off.
    Retry(Error),
    /// The answer says nothing new: the batch in front explains it, or this one is given up.
    Ignore,
    GiveUp(B, Error),
    /// Parts of it may do better. The caller must hand them to [`Sequencer::replace`].
    Divide(B, Hole, Error),
}

/// The place of a batch that is being divided.
pub(super) struct Hole {
    index: usize,
    sequence: Option<i32>,
    count: usize,
    uncertain: bool,
    overtaken: bool,
    before_gap: bool,
}

/// Sequence numbers that were spent on records which were then given up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    None,
    /// As `Certain`, unless the broker took those records before it came to refuse them.
    Refused,
    /// Those records are not in the log, and come before every batch but what was kept of theirs.
    Certain,
    Possible,
}

struct Entry<B> {
    /// Boxed, because every partition keeps the places of the most batches that it ever had.
    batch: Box<B>,
    sequence: Option<i32>,
    in_flight: Option<Attempt>,
    /// An attempt may have been written. No later error undoes that.
    uncertain: bool,
    /// It is part of a batch that may have been written whole. The broker knows a repeat by its
    /// first and last number, so it would find the part out of order, and not say that it has it.
    whole_uncertain: bool,
    /// A later batch is in the log, so this one is either before it already or must stay out.
    overtaken: bool,
    /// It is what was kept of a batch, so the gap that the rest left lies behind it.
    before_gap: bool,
    failures: u32,
}

pub(super) struct Sequencer<B> {
    mode: Mode,
    retries: u32,
    entries: VecDeque<Entry<B>>,
    identity: Option<Identity>,
    next_sequence: i32,
    gap: Gap,
    /// Also counts attempts whose batches have been given up since.
    in_flight: usize,
    /// A broker with no state for us takes any first sequence, so a second batch could overtake a
    /// failed first. Pipelining waits until this leader has accepted one.
    proven: bool,
    attempts: u64,
}

impl<B: Counted> Sequencer<B> {
    pub(super) fn new(mode: Mode, retries: u32) -> Self {
        Self {
            mode,
            retries,
            entries: VecDeque::new(),
            identity: None,
            next_sequence: 0,
            gap: Gap::None,
            in_flight: 0,
            proven: false,
            attempts: 0,
        }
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

    /// Another leader, or another log, may know nothing of us.
    pub(super) fn leader_changed(&mut self) {
        self.proven = false;
    }

    /// The new cluster may have given our producer id to someone else, and would take our batches
    /// for repeats of theirs. So they are numbered afresh, under an id from there.
    pub(super) fn cluster_changed(&mut self) {
        self.identity.take_if(|_| self.mode == Mode::Idempotent);
    }

    /// Whether one more batch may go to the broker that has the ones in flight.
    pub(super) fn has_room(&self) -> bool {
        match self.mode {
            Mode::Unordered => true,
            Mode::Ordered => self.in_flight == 0,
            Mode::Idempotent | Mode::Transactional => {
                let flowing = self.proven && !self.has_gap() && self.identity.is_some();
                self.in_flight == 0 || (flowing && self.in_flight < REMEMBERED_BATCHES)
            }
        }
    }

    /// Settles which identity the next send uses, given the producer's. `false` means that the
    /// partition cannot go on until the producer has another.
    pub(super) fn prepare(&mut self, producer: Option<Identity>) -> bool {
        match (self.mode, self.identity) {
            (Mode::Ordered | Mode::Unordered, _) => true,
            (Mode::Transactional, own) if own == producer => own.is_some() && !self.has_gap(),
            (Mode::Transactional, _) | (Mode::Idempotent, None) => self.restart(producer),
            (Mode::Idempotent, Some(own)) => {
                let unsettled = self.in_flight > 0 || !self.can_renumber();
                if !self.has_gap() || unsettled {
                    return true;
                }
                self.restart(match own.epoch.checked_add(1) {
                    Some(epoch) => Some(Identity { epoch, ..own }),
                    None => producer.filter(|fresh| fresh.id != own.id),
                })
            }
        }
    }

    /// Under a new epoch the broker would take a batch that it already has, or one that is late.
    fn can_renumber(&self) -> bool {
        !self.entries.iter().any(|entry| entry.may_be_in_log() || entry.overtaken)
    }

    fn restart(&mut self, identity: Option<Identity>) -> bool {
        if identity.is_none() {
            return false;
        }
        self.identity = identity;
        self.next_sequence = 0;
        self.gap = Gap::None;
        self.proven = false;
        self.entries
            .iter_mut()
            .for_each(|entry| (entry.sequence, entry.before_gap) = (None, false));
        true
    }

    /// Starts an attempt. A batch gets its sequence number at its first, and keeps it.
    pub(super) fn send(&mut self) -> Option<(Attempt, &mut B, Option<Numbers>)> {
        let entry = self.entries.iter_mut().find(|entry| entry.in_flight.is_none())?;
        if self.identity.is_some() && entry.sequence.is_none() {
            entry.sequence = Some(self.next_sequence);
            self.next_sequence = advance(self.next_sequence, entry.batch.count());
        }
        self.attempts += 1;
        self.in_flight += 1;
        entry.in_flight = Some(Attempt(self.attempts));
        Some((Attempt(self.attempts), &mut entry.batch, self.identity.zip(entry.sequence)))
    }

    /// The batch of this attempt, if an earlier one may have written it.
    pub(super) fn resent(&self, attempt: Attempt) -> Option<&B> {
        let entry = self.entries.iter().find(|entry| entry.in_flight == Some(attempt))?;
        entry.uncertain.then_some(&*entry.batch)
    }

    /// Gives the batch back, unless it was given up while in flight.
    pub(super) fn succeeded(&mut self, attempt: Attempt) -> Option<B> {
        let index = self.land(attempt)?;
        self.proven = index == 0;
        self.entries.range_mut(..index).for_each(|entry| entry.overtaken = true);
        let entry = self.entries.remove(index)?;
        if entry.whole_uncertain && entry.sequence.is_some() {
            // The broker would not have taken a part if it had the whole.
            self.entries.iter_mut().for_each(|entry| entry.whole_uncertain = false);
            if entry.before_gap {
                self.note_gap(index, Gap::Certain);
            }
        }
        Some(*entry.batch)
    }

    /// `error` says whether this attempt may have been written.
    pub(super) fn failed(&mut self, attempt: Attempt, error: Error) -> Verdict<B> {
        self.proven = false;
        let Some(index) = self.land(attempt) else { return Verdict::Ignore };
        let entry = &mut self.entries[index];
        entry.uncertain |= error.may_have_been_written();

        if entry.sequence.is_some() && self.mode.is_sequence_error(&error) {
            return self.out_of_sequence(index, error);
        }
        if is_divisible(&error) {
            return self.refused(index, error);
        }
        entry.failures = entry.failures.saturating_add(1);
        if error.is_retriable() && entry.failures <= self.retries {
            return Verdict::Retry(error);
        }
        self.verdict_to_give_up(index, error)
    }

    /// The broker objects to the batch's records, and would to a late copy of them too.
    fn refused(&mut self, index: usize, error: Error) -> Verdict<B> {
        if index > 0 && self.identity.is_some() {
            // Only a gap at the front lets unanswered batches be settled, so this one waits its turn.
            return Verdict::Ignore;
        }
        let Some(entry) = self.entries.remove(index) else { return Verdict::Ignore };
        let uncertain = entry.may_be_in_log();
        let Entry { batch, sequence, overtaken, before_gap, .. } = entry;
        let hole = Hole { index, sequence, count: batch.count(), uncertain, overtaken, before_gap };
        let error = error.maybe_written(uncertain);
        if hole.count > 1 {
            return Verdict::Divide(*batch, hole, error);
        }
        self.replace(hole, Vec::new());
        Verdict::GiveUp(*batch, error)
    }

    fn out_of_sequence(&mut self, index: usize, error: Error) -> Verdict<B> {
        if index > 0 {
            return Verdict::Ignore;
        }
        let is_out_of_order = error.has_code(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
        let Entry { whole_uncertain, before_gap, .. } = self.entries[index];
        let is_in_doubt = self.gap == Gap::Refused || (self.gap == Gap::Certain && before_gap);
        if is_out_of_order && whole_uncertain && is_in_doubt {
            // Nothing can tell whether it is in the log. It cannot get there later, so the gap stays.
            let Some(part) = self.entries.pop_front() else { return Verdict::Ignore };
            return Verdict::GiveUp(*part.batch, error.maybe_written(true));
        }
        if is_out_of_order && matches!(self.gap, Gap::Refused | Gap::Certain) {
            // The broker is still waiting for the missing records, so it took nothing after them.
            for entry in &mut self.entries {
                (entry.uncertain, entry.whole_uncertain) = (false, false);
            }
        } else {
            self.gap = Gap::Possible;
        }
        // Otherwise it may have lost track of us, and cannot say whether it has these batches.
        if self.mode == Mode::Transactional || !self.can_renumber() {
            return self.verdict_to_give_up(index, error);
        }
        Verdict::Retry(error)
    }

    fn verdict_to_give_up(&mut self, index: usize, error: Error) -> Verdict<B> {
        match self.remove(index) {
            Some((batch, uncertain)) => Verdict::GiveUp(batch, error.maybe_written(uncertain)),
            None => Verdict::Ignore,
        }
    }

    /// Puts the parts of a divided batch in its place. They take over its sequence numbers, so
    /// there is a gap only if records were left out.
    pub(super) fn replace(&mut self, hole: Hole, parts: Vec<B>) {
        let has_gap =
            hole.sequence.is_some() && parts.iter().map(B::count).sum::<usize>() < hole.count;
        let before_gap = hole.before_gap || (has_gap && self.gap < Gap::Certain);
        let mut kept = 0;
        for (offset, part) in parts.into_iter().enumerate() {
            let sequence = hole.sequence.map(|first| advance(first, kept));
            kept += part.count();
            let Hole { uncertain: whole_uncertain, overtaken, .. } = hole;
            let entry =
                Entry { sequence, whole_uncertain, overtaken, before_gap, ..Entry::new(part) };
            self.entries.insert(hole.index + offset, entry);
        }
        if has_gap {
            self.note_gap(hole.index, if hole.uncertain { Gap::Refused } else { Gap::Certain });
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

    fn remove(&mut self, index: usize) -> Option<(B, bool)> {
        let entry = self.entries.remove(index)?;
        let uncertain = entry.may_be_in_log() || entry.in_flight.is_some();
        if entry.sequence.is_some() {
            self.note_gap(index, if uncertain { Gap::Possible } else { Gap::Certain });
        }
        Some((*entry.batch, uncertain))
    }

    fn land(&mut self, attempt: Attempt) -> Option<usize> {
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
            whole_uncertain: false,
            overtaken: false,
            before_gap: false,
            failures: 0,
        }
    }

    fn may_be_in_log(&self) -> bool {
        self.uncertain || self.whole_uncertain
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

fn is_divisible(error: &Error) -> bool {
    error.kind() == ErrorKind::RecordTooLarge
        || error.has_code(ErrorCode::INVALID_RECORD)
        || error.has_code(ErrorCode::INVALID_TIMESTAMP)
}

/// Sequence numbers count records, and wrap from 2^31 - 1 to 0.
fn advance(sequence: i32, count: usize) -> i32 {
    sequence.wrapping_add(count as i32) & i32::MAX
}

#[cfg(test)]
mod tests;
