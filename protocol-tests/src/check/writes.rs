//! What the producers were told, against what the logs hold.

use std::collections::{BTreeMap, BTreeSet};

use super::{Findings, Invariant};
use crate::history::{
    Content, Entry, Event, Fate, History, Id, Logs, Origin, Outcome, Partition, Replacement,
};
use crate::payload::{DEAD, FORMER, INPUT, RETRY};

struct Send<'a> {
    /// Its place in the history.
    turn: usize,
    content: Content,
    writer: Id,
    origin: Origin,
    outcome: Option<Outcome>,
    found: Vec<(Partition, &'a Entry)>,
}

impl Send<'_> {
    fn is_visible(&self) -> bool {
        self.found.iter().any(|(_, entry)| entry.visible)
    }

    fn is_idempotent(&self) -> bool {
        !matches!(self.origin, Origin::Plain | Origin::Unacknowledged)
    }

    /// A topic knows nothing of what the one before it held, so each may have the record once.
    fn is_repeated(&self) -> bool {
        let former = self.found.iter().filter(|(at, _)| at.0 == FORMER).count();
        self.is_idempotent() && (former > 1 || self.found.len() - former > 1)
    }

    /// Whether its topic was deleted before the record could show.
    fn went_with_its_topic(&self) -> bool {
        !self.found.is_empty() && self.found.iter().all(|(at, it)| at.0 == FORMER && !it.visible)
    }
}

type Sends<'a> = BTreeMap<Id, Send<'a>>;

pub(super) fn check(history: &History, logs: &Logs, findings: &mut Findings) {
    let mut sends = Sends::new();
    let (mut fates, mut commits) = (BTreeMap::new(), BTreeMap::new());
    let (mut closed, mut flushed, mut is_recreated) = (BTreeSet::new(), Vec::<Id>::new(), false);
    for (turn, (_, event)) in history.iter().enumerate() {
        if let Event::Sent { content, writer, origin } = *event {
            let send = Send { turn, content, writer, origin, outcome: None, found: Vec::new() };
            sends.insert(content.id, send);
        }
    }
    for (_, event) in history {
        match *event {
            Event::Settled { record, outcome } => {
                let earlier = sends.get_mut(&record).map(|send| send.outcome.replace(outcome));
                if earlier != Some(None) {
                    findings.add(Invariant::Bounds, format!("record {record} ends once too often"));
                }
            }
            Event::Flushed { ref records } => flushed.extend(records),
            Event::Replaced(Replacement::Topic) => is_recreated = true,
            Event::Closed { writer } => _ = closed.insert(writer),
            Event::Decided { transaction, fate } => _ = fates.insert(transaction, fate),
            Event::Committed { group, partition, offset } => {
                commits.insert((group, partition), offset);
            }
            _ => {}
        }
    }
    for (id, _) in
        sends.iter().filter(|(_, it)| it.outcome.is_none() && closed.contains(&it.writer))
    {
        findings.add(Invariant::Bounds, format!("record {id} never ends"));
    }
    locate(&mut sends, logs, findings);
    sends.values().for_each(|send| check_outcome(send, findings));
    for id in flushed.iter().filter(|id| sends.get(id).is_none_or(|it| it.found.is_empty())) {
        findings.add(Invariant::Acknowledged, format!("a flush succeeded over lost record {id}"));
    }
    sends.retain(|_, send| !(is_recreated && send.went_with_its_topic()));
    check_transactions(&sends, &fates, findings);
    check_copies(&sends, &commits, logs, findings);
}

/// Finds each record's places, and checks their order on the way.
fn locate<'a>(sends: &mut Sends<'a>, logs: &'a Logs, findings: &mut Findings) {
    for (&partition, log) in logs.iter().filter(|(it, _)| ![RETRY, DEAD].contains(&it.0)) {
        let mut latest = BTreeMap::new();
        for entry in log {
            let Entry { offset, content, .. } = *entry;
            let Some(send) = sends.get_mut(&content.id) else {
                findings.add(Invariant::Unwritten, format!("nobody sent {partition:?}@{offset}"));
                continue;
            };
            send.found.push((partition, entry));
            if send.content != content {
                let evidence =
                    format!("record {} is changed at {partition:?}@{offset}", content.id);
                findings.add(Invariant::Acknowledged, evidence);
            }
            let before = latest.insert(send.writer, send.turn);
            if send.is_idempotent() && before > Some(send.turn) {
                let evidence = format!("record {} is late at {partition:?}@{offset}", content.id);
                findings.add(Invariant::WriteOrder, evidence);
            }
        }
    }
}

fn check_outcome(send: &Send<'_>, findings: &mut Findings) {
    let mut report = |invariant| {
        let places: Vec<_> = send.found.iter().map(|(at, it)| (at, it.offset, it.stamp)).collect();
        let (id, outcome) = (send.content.id, send.outcome);
        findings.add(invariant, format!("record {id} ended as {outcome:?}, and is at {places:?}"));
    };
    let repeated = send.is_repeated();
    match send.outcome {
        Some(Outcome::Written(..)) if send.origin == Origin::Unacknowledged => {}
        Some(Outcome::Written(partition, offset, stamp)) => {
            let is_there = send.found.iter().any(|(at, entry)| {
                (*at == partition || (*at, partition.0) == ((FORMER, partition.1), INPUT))
                    && offset.is_none_or(|offset| offset == entry.offset)
                    && stamp == entry.stamp
            });
            if !is_there {
                report(Invariant::Acknowledged);
            } else if repeated {
                report(Invariant::WriteOrder);
            }
        }
        Some(Outcome::NotWritten) if !send.found.is_empty() => report(Invariant::Unwritten),
        _ if repeated => report(Invariant::Unwritten),
        _ => {}
    }
}

fn check_transactions(sends: &Sends<'_>, fates: &BTreeMap<Id, Fate>, findings: &mut Findings) {
    let mut tallies: BTreeMap<Id, (usize, usize)> = BTreeMap::new();
    for send in sends.values() {
        if let Origin::Transaction(transaction) = send.origin {
            let (shown, all) = tallies.entry(transaction).or_default();
            (*shown, *all) = (*shown + usize::from(send.is_visible()), *all + 1);
        }
    }
    for (transaction, (shown, all)) in tallies {
        let fate = fates.get(&transaction).copied().unwrap_or(Fate::Aborted);
        if !((shown == all && fate != Fate::Aborted) || (shown == 0 && fate != Fate::Committed)) {
            let evidence = format!("transaction {transaction} is {fate:?}: {shown} of {all} show");
            findings.add(Invariant::Transactions, evidence);
        }
    }
}

/// An exactly-once group shows one copy of each record before its commit, and of no other.
fn check_copies(
    sends: &Sends<'_>,
    commits: &BTreeMap<(&'static str, Partition), i64>,
    logs: &Logs,
    findings: &mut Findings,
) {
    let mut copies: BTreeMap<&str, BTreeMap<(Partition, i64), usize>> = BTreeMap::new();
    for send in sends.values() {
        if let Origin::Copy(group, partition, offset) = send.origin {
            let count = copies.entry(group).or_default().entry((partition, offset)).or_default();
            *count += usize::from(send.is_visible());
        }
    }
    for (group, copies) in copies {
        for (&partition, log) in logs {
            let commit = commits.get(&(group, partition)).copied().unwrap_or(0);
            for &Entry { offset, visible, .. } in log {
                let count = copies.get(&(partition, offset)).copied().unwrap_or(0);
                if count != usize::from(visible && offset < commit) {
                    let evidence = format!(
                        "{group} has committed {commit}, with {count} copies of {partition:?}@{offset}"
                    );
                    findings.add(Invariant::Transactions, evidence);
                }
            }
        }
    }
}
