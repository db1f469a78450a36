//! One group's way through one partition. Records are counted by their place among those that the
//! group can see, so that gaps between offsets play no part.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Invariant;
use crate::history::{Entry, Id, Promise, Sight};

/// A guarantee that an event breaks, and how.
pub(super) type Verdict = Result<(), (Invariant, String)>;

/// When an event happened, and in what circumstances.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) time: Duration,
    /// Whether every hand-over so far had to be clean.
    pub(super) calm: bool,
    pub(super) terms: super::Terms,
}

pub(super) struct Track<'a> {
    promise: Promise,
    records: Vec<&'a Entry>,
    /// For each record, the last one before it with the same key.
    same_key: Vec<Option<usize>>,
    /// When each record was first finished or, where that is the application's last word, delivered.
    done: Vec<Option<Duration>>,
    /// All before this are done.
    frontier: usize,
    /// Which records the latest pass has finished. A commit can cover those before `covered`.
    passed: Vec<bool>,
    covered: usize,
    /// Who has had each record, and who had the last.
    seen: Vec<bool>,
    reader: Option<Id>,
    /// Every offset that the coordinator was seen to hold, from the 0 that no commit stands for.
    commits: Vec<i64>,
    seats: BTreeMap<Id, Seat>,
}

/// One member's part in a track.
#[derive(Default)]
struct Seat {
    owns: bool,
    revoked: bool,
    paused: bool,
    /// When another member was given the partition while this one still had it.
    superseded: Option<Duration>,
    /// What follows the last delivery or seek of this ownership.
    next: Option<usize>,
    /// What was next each time that delivery went back. A handler goes on there after a retry.
    resumes: BTreeSet<usize>,
    in_hand: BTreeSet<usize>,
    dropped: BTreeSet<usize>,
    /// The latest commit that was known at the last delivery. A later ownership cannot read an older.
    known_commit: usize,
}

fn require(holds: bool, invariant: Invariant, evidence: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err((invariant, evidence())) }
}

impl<'a> Track<'a> {
    pub(super) fn new(promise: Promise, log: &'a [Entry]) -> Self {
        let sees_all = promise == Promise::Alone { uncommitted: true };
        let records: Vec<_> = log.iter().filter(|entry| entry.visible || sees_all).collect();
        let mut latest = BTreeMap::new();
        let same_key = records.iter().enumerate().map(|(at, it)| latest.insert(it.key?, at));
        Self {
            promise,
            same_key: same_key.collect(),
            done: vec![None; records.len()],
            passed: vec![false; records.len()],
            covered: 0,
            seen: vec![false; records.len()],
            reader: None,
            records,
            frontier: 0,
            commits: vec![0],
            seats: BTreeMap::new(),
        }
    }

    /// The place of the first record at or after `offset`.
    fn place(&self, offset: i64) -> usize {
        self.records.partition_point(|entry| entry.offset < offset)
    }

    fn seat(&mut self, member: Id) -> &mut Seat {
        self.seats.entry(member).or_default()
    }

    fn commit(&self) -> i64 {
        self.commits.last().copied().unwrap_or(0)
    }

    pub(super) fn joined(&mut self, member: Id) {
        self.seat(member).known_commit = self.commits.len() - 1;
    }

    pub(super) fn assigned(&mut self, member: Id, now: Moment) -> Verdict {
        let mut owner = None;
        for (&other, seat) in self.seats.iter_mut().filter(|(_, seat)| seat.owns) {
            seat.superseded.get_or_insert(now.time);
            owner = owner.or(Some(other).filter(|_| now.calm || other == member));
        }
        let seat = self.seat(member);
        *seat = Seat { owns: true, known_commit: seat.known_commit, ..Seat::default() };
        require(owner.is_none(), Invariant::Ownership, || format!("member {owner:?} still has it"))
    }

    pub(super) fn revoked(&mut self, member: Id) {
        self.seat(member).revoked = true;
    }

    pub(super) fn released(&mut self, member: Id) {
        self.seat(member).owns = false;
    }

    pub(super) fn paused(&mut self, member: Id, paused: bool) {
        self.seat(member).paused = paused;
    }

    pub(super) fn sought(&mut self, member: Id, offset: i64) {
        self.seat(member).next = Some(self.place(offset));
    }

    pub(super) fn reached(&mut self, member: Id, offset: i64) -> Verdict {
        let next = self.seat(member).next.unwrap_or(0);
        require(self.place(offset) == next, Invariant::ReadOrder, || {
            format!("offset {:?} was next", self.records.get(next).map(|it| it.offset))
        })
    }

    /// The record must be one that the group can see.
    pub(super) fn delivered(
        &mut self,
        member: Id,
        sight: Sight,
        offset: i64,
        nth: usize,
        now: Moment,
    ) -> Verdict {
        let at = self.place(offset);
        self.seat(member);
        let verdict = (self.check_owner(member, sight, now))
            .and_then(|()| self.check_order(member, sight, at, nth, now))
            .and_then(|()| self.check_repeat(at, now));

        // What was finished beyond an unfinished record comes again in the next pass.
        let is_repeat = std::mem::replace(&mut self.seen[at], true);
        if self.reader.replace(member) != Some(member) || is_repeat {
            self.passed[self.covered..].fill(false);
        }
        let known_commit = self.commits.len() - 1;
        let seat = self.seat(member);
        seat.resumes.extend(seat.next.replace(at + 1).filter(|&next| at < next));
        seat.known_commit = known_commit;
        seat.in_hand.insert(at);
        if self.promise != Promise::AtLeastOnce {
            self.mark_done(at, now);
        }
        verdict
    }

    fn check_owner(&self, member: Id, sight: Sight, now: Moment) -> Verdict {
        let seat = &self.seats[&member];
        let noticed = seat.superseded.is_some_and(|since| now.time > since + now.terms.session);
        let mut others = self.seats.iter().filter(|(other, _)| **other != member);
        let problem = if sight == Sight::Events && (!seat.owns || seat.revoked) {
            "the partition is not, or no longer, the member's"
        } else if seat.paused {
            "the partition is paused"
        } else if noticed {
            "another member has had the partition for a whole session"
        } else if now.calm && others.any(|(_, other)| !other.in_hand.is_empty()) {
            "another member is still at work on the partition"
        } else {
            return Ok(());
        };
        Err((Invariant::Ownership, problem.to_owned()))
    }

    fn check_order(&self, member: Id, sight: Sight, at: usize, nth: usize, now: Moment) -> Verdict {
        let seat = &self.seats[&member];
        let may_lose = self.promise == Promise::AtMostOnce;
        match (sight, seat.next) {
            (Sight::Keys, _) => {
                let is_ready = self.same_key[at].is_none_or(|before| {
                    self.done[before].is_some() || (nth > 0 && seat.in_hand.contains(&before))
                });
                require(is_ready || may_lose, Invariant::ReadOrder, || {
                    "an earlier record of its key is unfinished".to_owned()
                })
            }
            (Sight::Events, Some(next)) => require(at == next, Invariant::ReadOrder, || {
                format!("offset {:?} was next", self.records.get(next).map(|it| it.offset))
            }),
            (Sight::Records, Some(next))
                if at == next || seat.resumes.contains(&at) || seat.dropped.contains(&at) =>
            {
                Ok(())
            }
            _ if may_lose => Ok(()),
            // Anything else can only be the start of an ownership.
            _ => {
                require(at <= self.frontier, Invariant::HandOver, || {
                    format!("it leaves a gap at offset {}", self.records[self.frontier].offset)
                })?;
                let commits = &self.commits[seat.known_commit..];
                let starts_there = match now.terms.sees_every_commit {
                    true => commits.iter().any(|&commit| self.place(commit) == at),
                    false => self.place(commits[0]) <= at,
                };
                require(starts_there, Invariant::Commits, || {
                    format!("it neither follows the last delivery nor starts at one of {commits:?}")
                })
            }
        }
    }

    fn check_repeat(&self, at: usize, now: Moment) -> Verdict {
        let is_needless = match self.promise {
            Promise::AtLeastOnce => now.calm && at < self.covered,
            Promise::AtMostOnce => self.done[at].is_some(),
            Promise::ExactlyOnce | Promise::Retried { .. } | Promise::Alone { .. } => false,
        };
        require(!is_needless, Invariant::HandOver, || format!("it was done at {:?}", self.done[at]))
    }

    pub(super) fn handled(&mut self, member: Id, offset: i64, finished: bool, now: Moment) {
        let at = self.place(offset);
        let seat = self.seat(member);
        if seat.in_hand.remove(&at) && !finished {
            seat.dropped.insert(at);
        } else if finished && self.records.get(at).is_some_and(|entry| entry.offset == offset) {
            self.seat(member).dropped.remove(&at);
            self.mark_done(at, now);
        }
    }

    fn mark_done(&mut self, at: usize, now: Moment) {
        self.done[at].get_or_insert(now.time);
        while self.done.get(self.frontier).is_some_and(Option::is_some) {
            self.frontier += 1;
        }
        self.passed[at] = true;
        self.covered = self.covered.max(self.place(self.commit()));
        while self.passed.get(self.covered) == Some(&true) {
            self.covered += 1;
        }
    }

    /// Starts from a commit that was made elsewhere, for work that was done there.
    pub(super) fn inherit(&mut self, offset: i64, now: Moment) {
        self.commits = vec![offset];
        (0..self.place(offset)).for_each(|at| self.mark_done(at, now));
    }

    pub(super) fn committed(&mut self, offset: i64) -> Verdict {
        let before = self.commit();
        self.commits.push(offset);
        // At-most-once commits ahead, and takes back what it did not hand over.
        if self.promise == Promise::AtMostOnce {
            return Ok(());
        }
        require(offset >= before, Invariant::Commits, || format!("it goes back from {before}"))?;
        require(self.place(offset) <= self.frontier, Invariant::Commits, || {
            format!("offset {} is unfinished", self.records[self.frontier].offset)
        })
    }

    pub(super) fn confirmed(&self, offset: i64, now: Moment) -> Verdict {
        require(!now.terms.sees_every_commit || self.commit() >= offset, Invariant::Commits, || {
            format!("the coordinator holds {}", self.commit())
        })
    }

    /// Whether all was read by `deadline`, and committed in the end.
    pub(super) fn ended(&self, deadline: Duration, calm: bool) -> Verdict {
        if matches!(self.promise, Promise::Alone { .. }) {
            return Ok(());
        }
        let may_lose = self.promise == Promise::AtMostOnce && !calm;
        let late = self.done.iter().position(|done| done.map_or(!may_lose, |at| at > deadline));
        require(late.is_none(), Invariant::Recovery, || {
            format!("offset {:?} is not read in time", late.map(|at| self.records[at].offset))
        })?;
        require(self.place(self.commit()) == self.records.len(), Invariant::Recovery, || {
            format!("the commit stays at {}", self.commit())
        })
    }
}
