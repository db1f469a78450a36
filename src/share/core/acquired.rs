//! The records that a member holds from one broker, from their acquisition until the outcome of
//! their acknowledgement.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::acks::{AckType, Acks, Admission, PendingAcks};
use super::context::{Context, lock_lost};
use super::locks::{Acquisition, Held, Locks, Offsets, PartitionId, Stage, Term, count, total};
use super::refusal::Refusal;
use crate::error::{Error, ErrorKind, Result};
use crate::share::outcome::Outcome;

/// Invariants:
///
/// - An offset of a partition is held under at most one acquisition, or else is in at most one
///   pending acknowledgement.
/// - The buffered offsets of an acquisition are renewed, released and lost together.
/// - Every outcome that is handed out is set in the end.
#[derive(Default)]
pub(super) struct Acquired {
    locks: BTreeMap<u64, Locks>,
    pending: PendingAcks,
    /// Why locks cannot be renewed here.
    cannot_renew: Option<Error>,
}

impl Acquired {
    pub(super) fn is_empty(&self) -> bool {
        self.locks.is_empty() && self.pending.all().is_empty()
    }

    pub(super) fn pending(&self) -> &PendingAcks {
        &self.pending
    }

    pub(super) fn pending_mut(&mut self) -> &mut PendingAcks {
        &mut self.pending
    }

    pub(super) fn set_cannot_renew(&mut self, why: Option<Error>) {
        self.cannot_renew = why;
    }

    pub(super) fn can_renew(&self) -> bool {
        self.cannot_renew.is_none()
    }

    pub(super) fn last_acquired_at(&self) -> Option<Instant> {
        self.locks.values().next_back().map(|locks| locks.acquisition.at)
    }

    /// The records that are being worked on, or are next in line for that.
    pub(super) fn count_work(&self, is_paused: impl Fn(&Acquisition) -> bool) -> usize {
        let of_one = |locks: &Locks| {
            let is_work = |held: &&Held| match held.stage {
                Stage::Buffered => !is_paused(&locks.acquisition),
                Stage::Delivered => true,
                Stage::ReleaseAt(_) => false,
            };
            total(locks.held().iter().filter(is_work))
        };
        self.locks.values().map(of_one).fold(0, usize::saturating_add)
    }

    /// If the broker hands out an offset again, its earlier lock has run out, whatever our clock says.
    pub(super) fn add(&mut self, new: Locks, cx: &mut Context) {
        let id = new.acquisition.id;
        let is_in_new = |offsets: &Offsets| !new.overlapping(offsets).is_empty();
        for old in self.locks.values_mut().filter(|old| old.acquisition.id == id) {
            if old.held().iter().any(|held| is_in_new(&held.offsets)) {
                let is_lost = |it: &Held| is_in_new(&it.offsets) || it.stage == Stage::Buffered;
                old.lose_if(is_lost, || ran_out(self.cannot_renew.as_ref()), cx);
            }
        }
        let is_late = |acks: &Acks| {
            acks.acquisition.id == id && acks.ranges.iter().any(|(offsets, _)| is_in_new(offsets))
        };
        for acks in self.pending.take_if(is_late) {
            fail(acks, ran_out(self.cannot_renew.as_ref()), cx);
        }
        self.locks.insert(new.acquisition.number, new);
    }

    /// When the first of these locks runs out, if the acquisition holds `records` among `offsets`.
    pub(super) fn locked_until(
        &self,
        acquisition: &Acquisition,
        offsets: &Offsets,
        records: usize,
        now: Instant,
    ) -> Option<Instant> {
        let held = self.locks.get(&acquisition.number)?.overlapping(offsets);
        let shared = |held: &Held| {
            let (own, asked) = (&held.offsets, offsets);
            count(&(*own.start().max(asked.start())..=*own.end().min(asked.end())))
        };
        let is_whole = held.iter().map(shared).fold(0, usize::saturating_add) == records;
        held.iter().map(|held| held.term.expires_at).min().filter(|&at| is_whole && at > now)
    }

    pub(super) fn set_stage(&mut self, acquisition: &Acquisition, offsets: &Offsets, stage: Stage) {
        if let Some(locks) = self.locks.get_mut(&acquisition.number) {
            locks.within(offsets).iter_mut().for_each(|held| held.stage = stage);
        }
    }

    /// Acknowledges those of the offsets that are held. It is `None` if there are none.
    pub(super) fn acknowledge(
        &mut self,
        acquisition: &Arc<Acquisition>,
        offsets: &Offsets,
        ack: AckType,
        now: Instant,
    ) -> Option<Arc<Outcome>> {
        let held = self.locks.get_mut(&acquisition.number)?.remove(offsets);
        held.map(|held| self.pending.add(acquisition, &held, ack, now).clone()).last()
    }

    pub(super) fn ask_to_renew(
        &mut self,
        acquisition: &Acquisition,
        offsets: &Offsets,
    ) -> Result<Arc<Outcome>> {
        self.cannot_renew.clone().map_or(Ok(()), Err)?;
        let locks = self.locks.get_mut(&acquisition.number).ok_or_else(|| ran_out(None))?;
        locks.within(offsets).iter_mut().for_each(|held| held.wants_renewal = true);
        Ok(locks.renewal.get_or_insert_default().clone())
    }

    pub(super) fn release_if(
        &mut self,
        is_released: impl Fn(&Acquisition, &Held) -> bool,
        now: Instant,
    ) {
        for locks in self.locks.values_mut() {
            let acquisition = locks.acquisition.clone();
            for held in locks.remove_if(|held| is_released(&acquisition, held)) {
                self.pending.add(&acquisition, &held, AckType::Release, now);
            }
        }
    }

    /// Releases every record, and tells those who hold them.
    pub(super) fn release_all(&mut self, why: &Error, cx: &mut Context) {
        self.release_if(|_, _| true, cx.now);
        let losses = self.locks.values().map(|locks| locks.acquisition.loss.clone());
        cx.actions.outcomes.extend(losses.map(|loss| (loss, Err(why.clone()))));
    }

    /// Gives up the locks and the pending acknowledgements in some partitions.
    pub(super) fn lose(
        &mut self,
        is_in: impl Fn(PartitionId) -> bool,
        why: &Error,
        cx: &mut Context,
    ) {
        for locks in self.locks.values_mut().filter(|locks| is_in(locks.acquisition.id)) {
            cx.actions.outcomes.extend(locks.renewal.take().zip(Some(Err(why.clone()))));
            locks.lose_if(|_| true, || why.clone(), cx);
        }
        for acks in self.pending.take_if(|acks| is_in(acks.acquisition.id)) {
            fail(acks, why.clone(), cx);
        }
    }

    /// Forgets the locks that have run out, and releases the records that have waited long enough.
    /// `give_back_at` tells when that is for those that are still buffered.
    ///
    /// Returns whether any record has waited in vain, and when to call again.
    pub(super) fn check_timers(
        &mut self,
        give_back_at: impl Fn(&Acquisition) -> Option<Instant>,
        cx: &mut Context,
    ) -> (bool, Option<Instant>) {
        let (now, cannot_renew) = (cx.now, self.cannot_renew.as_ref());
        let mut was_in_vain = false;
        for locks in self.locks.values_mut() {
            was_in_vain |=
                locks.lose_if(|it| it.term.expires_at <= now, || ran_out(cannot_renew), cx);
            was_in_vain |= give_back_at(&locks.acquisition).is_some_and(|at| at <= now)
                && locks.held().iter().any(|held| held.stage == Stage::Buffered);
        }
        for acks in self.pending.take_if(|acks| acks.expires_at <= now) {
            fail(acks, ran_out(None), cx);
        }
        let can_renew = cannot_renew.is_none();
        let release_at = |acquisition: &Acquisition, held: &Held| match held.stage {
            Stage::Buffered => give_back_at(acquisition),
            Stage::Delivered => None,
            Stage::ReleaseAt(at) if can_renew => Some(at),
            Stage::ReleaseAt(at) => Some(at.min(held.term.renew_at)),
        };
        self.release_if(|it, held| release_at(it, held).is_some_and(|at| at <= now), now);

        self.locks.retain(|_, locks| {
            // Records that were acknowledged before their renewal could be sent have no need of it.
            let is_wanted = locks.held().iter().any(|held| held.wants_renewal);
            if let Some(outcome) = locks.renewal.take_if(|_| !is_wanted || !can_renew) {
                let result = self.cannot_renew.clone().map_or(Ok(()), Err);
                cx.actions.outcomes.push((outcome, result));
            }
            !locks.held().is_empty()
        });
        let timers = self.locks.values().flat_map(|locks| {
            let timers = |it: &Held| [Some(it.term.expires_at), release_at(&locks.acquisition, it)];
            locks.held().iter().flat_map(timers).flatten()
        });
        (was_in_vain, timers.chain(self.pending.all().iter().map(|acks| acks.expires_at)).min())
    }

    /// When the next renewal is due.
    pub(super) fn renew_at(&self, cx: &Context) -> Option<Instant> {
        let held = self.locks.values().flat_map(Locks::held);
        held.filter_map(|held| renew_at(held, cx)).min().filter(|_| self.cannot_renew.is_none())
    }

    /// The renewals for one request. Those that are nearly due go along, which saves requests.
    pub(super) fn take_renewals(&mut self, lock_duration: Duration, cx: &Context) -> Vec<Acks> {
        let soon = cx.now + lock_duration / 6;
        let is_due = |held: &Held| renew_at(held, cx).is_some_and(|at| at <= soon);
        let (mut renewals, mut admission) = (Vec::new(), Admission::default());
        for locks in self.locks.values_mut().filter(|locks| locks.held().iter().any(is_due)) {
            if !admission.admits(locks.acquisition.id, locks.must_renew_alone) {
                continue;
            }
            let mut acks = Acks::new(&locks.acquisition, soon + lock_duration);
            acks.outcome = locks.renewal.take().unwrap_or_default();
            for held in locks.held_mut().iter_mut().filter(|held| is_due(held)) {
                held.wants_renewal = false;
                acks.push(held, AckType::Renew);
            }
            renewals.push(acks);
        }
        renewals
    }

    /// Takes a broker's answer to what one request said of one partition. `term` is that of the
    /// locks that it has renewed. Returns whether to back off before the next request.
    pub(super) fn on_answer(
        &mut self,
        sent: Vec<Acks>,
        result: Result<()>,
        term: Term,
        cx: &mut Context,
    ) -> bool {
        let verdict = result.map_err(|error| (Refusal::of(&error, sent.len()), error));
        for mut acks in sent {
            let is_renewal = matches!(acks.ranges[..], [(_, AckType::Renew), ..]);
            match &verdict {
                _ if is_renewal => self.on_renewal_answer(acks, &verdict, term, cx),
                Ok(()) => cx.actions.outcomes.push((acks.outcome, Ok(()))),
                Err((refusal @ (Refusal::Passing | Refusal::OfSome), _)) => {
                    acks.must_go_alone |= *refusal == Refusal::OfSome;
                    self.pending.put_back(acks, cx.now);
                }
                Err((_, error)) => fail(acks, refused(error), cx),
            }
        }
        matches!(verdict, Err((Refusal::Passing, _)))
    }

    fn on_renewal_answer(
        &mut self,
        acks: Acks,
        verdict: &Result<(), (Refusal, Error)>,
        term: Term,
        cx: &mut Context,
    ) {
        if let Err((Refusal::OfRenewing, error)) = verdict {
            let why = Error::new(ErrorKind::Unsupported, "locks cannot be renewed")
                .advise("set the group's share.renew.acknowledge.enable=true")
                .caused_by(error.clone());
            cx.actions.warnings.push(why.clone());
            cx.actions.outcomes.push((acks.outcome, Err(why.clone())));
            return self.cannot_renew = Some(why);
        }
        let result = verdict.clone().map_err(|(_, error)| refused(&error));
        let Some(locks) = self.locks.get_mut(&acks.acquisition.number) else {
            return cx.actions.outcomes.push((acks.outcome, result));
        };
        for (offsets, _) in &acks.ranges {
            for held in locks.within(offsets) {
                match verdict {
                    Ok(()) => held.term = term,
                    Err(_) => held.wants_renewal = true,
                }
            }
        }
        match verdict {
            Ok(()) => locks.must_renew_alone = false,
            Err((Refusal::Passing, _)) => {}
            Err((Refusal::OfSome, _)) => locks.must_renew_alone = true,
            Err((_, error)) => _ = locks.lose_if(|held| held.wants_renewal, || refused(error), cx),
        }
        match verdict {
            Err((Refusal::Passing | Refusal::OfSome, _)) if locks.renewal.is_none() => {
                locks.renewal = Some(acks.outcome);
            }
            _ => cx.actions.outcomes.push((acks.outcome, result)),
        }
    }
}

fn refused(error: &Error) -> Error {
    lock_lost("the broker refused the acknowledgement").caused_by(error.clone())
}

fn ran_out(cannot_renew: Option<&Error>) -> Error {
    cannot_renew.cloned().into_iter().fold(lock_lost("the lock has run out"), Error::caused_by)
}

/// Waiting in the consumer must not cost a record one of its deliveries, so those locks are always
/// renewed.
fn renew_at(held: &Held, cx: &Context) -> Option<Instant> {
    match held.stage {
        _ if held.wants_renewal => Some(cx.now),
        Stage::Delivered if !cx.settings.auto_renew => None,
        _ => Some(held.term.renew_at),
    }
}

pub(super) fn fail(acks: Acks, error: Error, cx: &mut Context) {
    let first = acks.ranges.first().map_or(0, |(offsets, _)| *offsets.start());
    let error = error.in_partition(&acks.acquisition.partition).at_offset(first);
    // A release that fails has the effect that it was meant to have.
    if acks.ranges.iter().any(|(_, ack)| matches!(ack, AckType::Accept | AckType::Reject)) {
        cx.failed_ack.get_or_insert_with(|| error.clone());
        cx.actions.warnings.push(error.clone());
    }
    cx.actions.outcomes.push((acks.outcome, Err(error)));
}
