//! Holds a history against the guarantees of `docs/guarantees.md`.
//!
//! It knows nothing of the client's insides. Offset gaps and interleaved transactions are allowed,
//! as is a repeat of work that was dropped or that finished beyond an unfinished record.

mod blind;
mod joins;
mod progress;
mod reads;
mod replacement;
mod retries;
mod shares;
mod takeover;
#[cfg(test)]
mod tests;
mod track;
mod writes;

use std::fmt;
use std::time::Duration;

use crate::history::{History, Logs};

/// The guarantees, numbered from 1 in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    /// An acknowledged record is at its reported offset, unchanged.
    Acknowledged = 1,
    /// A record reported as not written never appears, and an unknown one at most once.
    Unwritten,
    /// One offset has one value. Under idempotence one value has one offset, in send order.
    WriteOrder,
    /// Within one ownership, delivery rises strictly and skips nothing.
    ReadOrder,
    /// A partition has one owner, and delivers nothing after a revocation or a pause.
    Ownership,
    /// Commits never pass unfinished work or go back, and a new owner starts at the commit.
    Commits,
    /// Clean hand-overs repeat nothing, and crashes leave no gaps.
    HandOver,
    /// A transaction shows whole or not at all, together with its offsets.
    Transactions,
    /// Work goes on soon after a takeover, all is read once the faults stop, and restarts alone
    /// cause no rebalance.
    Recovery,
    /// Calls end in time, resources stay bounded, and nothing panics.
    Bounds,
    /// A share group accepts only finished work, rejects only what its application has rejected,
    /// and takes no record for a gap.
    Acknowledgements,
    /// A record whose acceptance or rejection is confirmed is never acquired again.
    Confirmations,
    /// Each delivery is of one acquisition, and has its record and its delivery count.
    Deliveries,
    /// Without faults no lock is lost, so a record comes again only if it was released.
    Locks,
}

/// A guarantee that did not hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// Which one.
    pub invariant: Invariant,
    /// What shows it.
    pub evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "guarantee {} ({:?}): {}", self.invariant as u8, self.invariant, self.evidence)
    }
}

/// What the checker must know of a run.
#[derive(Debug, Clone, Copy)]
pub struct Terms {
    /// How long a member that is cut off may take to notice.
    pub session: Duration,
    /// How long after the faults everything must have been read.
    pub recovery: Duration,
    /// Whether the history has every commit as it happened, rather than samples.
    pub sees_every_commit: bool,
}

/// Every violation in a run.
pub fn check(history: &History, logs: &Logs, terms: Terms) -> Vec<Violation> {
    let mut findings = Findings(Vec::new());
    writes::check(history, logs, &mut findings);
    blind::check(history, logs, &mut findings);
    match replacement::split(history, logs) {
        Some([before, after]) => {
            reads::check_so_far(&before.history, &before.logs, terms, &mut findings);
            reads::check(&after.history, &after.logs, terms, &mut findings);
        }
        None => reads::check(history, logs, terms, &mut findings),
    }
    joins::check(history, logs, &mut findings);
    retries::check(history, logs, &mut findings);
    shares::check(history, logs, &mut findings);
    takeover::check(history, logs, &mut findings);
    progress::check(history, &mut findings);
    findings.0
}

struct Findings(Vec<Violation>);

impl Findings {
    fn add(&mut self, invariant: Invariant, evidence: String) {
        self.0.push(Violation { invariant, evidence });
    }
}
