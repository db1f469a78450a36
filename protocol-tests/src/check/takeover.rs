//! Once other brokers have taken over from a silent one, nothing may wait for it for long.
//!
//! Each wait is counted from the takeover, or from its own start if that is later, since a client
//! notices silence only when it asks for something. What never ends is left to the other checks.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::{Findings, Invariant};
use crate::history::{Event, Fate, History, Id, Logs, Origin, Partition, Promise};

struct Judge<'a> {
    since: Duration,
    within: Duration,
    findings: &'a mut Findings,
}

impl Judge<'_> {
    fn wait(&mut self, from: Duration, until: Duration, what: fmt::Arguments<'_>) {
        let (waited, within) = (until.saturating_sub(from.max(self.since)), self.within);
        if waited > within {
            let evidence =
                format!("at {until:?}, {what} has taken {waited:?} of {within:?} after a takeover");
            self.findings.add(Invariant::Recovery, evidence);
        }
    }
}

/// When a group came to each offset of a partition.
#[derive(Default)]
struct Progress {
    first_delivered: BTreeMap<i64, Duration>,
    last_handled: BTreeMap<i64, Duration>,
    commits: Vec<(i64, Duration)>,
}

pub(super) fn check(history: &History, logs: &Logs, findings: &mut Findings) {
    let takeover = history.iter().find_map(|(time, event)| match event {
        Event::TakenOver { within } => Some((*time, *within)),
        _ => None,
    });
    let Some((since, within)) = takeover else { return };
    let mut judge = Judge { since, within, findings };
    let readable = check_writers(history, &mut judge);

    for ((group, partition), progress) in progress(history) {
        // A backlog is no stall, so each wait starts anew when the record before has had its turn.
        let [mut delivered, mut handled, mut committed] = [Duration::ZERO; 3];
        for entry in logs.get(&partition).into_iter().flatten().filter(|entry| entry.visible) {
            let offset = entry.offset;
            let Some(&at) = progress.first_delivered.get(&offset) else { continue };
            if let Some(&readable) = readable.get(&entry.content.id) {
                let what = format_args!("{group}'s read of {partition:?}@{offset}");
                judge.wait(delivered.max(readable), at, what);
            }
            delivered = delivered.max(at);
            handled = handled.max(progress.last_handled.get(&offset).copied().unwrap_or(at));
            if let Some(&(_, at)) = progress.commits.iter().find(|(commit, _)| *commit > offset) {
                let what = format_args!("{group}'s commit of {partition:?}@{offset}");
                judge.wait(committed.max(handled), at, what);
                committed = at;
            }
        }
    }
}

/// Times calls and sends, and gives the time from which each record is known to be readable.
fn check_writers(history: &History, judge: &mut Judge<'_>) -> BTreeMap<Id, Duration> {
    let (mut sends, mut readable) = (BTreeMap::new(), BTreeMap::new());
    let mut transactions: BTreeMap<Id, Vec<Id>> = BTreeMap::new();
    for &(time, ref event) in history {
        match *event {
            Event::Called { what, took, .. } => {
                judge.wait(time.saturating_sub(took), time, format_args!("{what}"));
            }
            Event::Sent { content, origin, .. } => {
                sends.insert(content.id, (time, origin));
                if let Origin::Transaction(transaction) = origin {
                    transactions.entry(transaction).or_default().push(content.id);
                }
            }
            Event::Settled { record, .. } => {
                let Some(&(sent, origin)) = sends.get(&record) else { continue };
                judge.wait(sent, time, format_args!("the send of record {record}"));
                if !matches!(origin, Origin::Transaction(_)) {
                    readable.insert(record, time);
                }
            }
            Event::Flushed { ref records } => readable.extend(records.iter().map(|&id| (id, time))),
            Event::Decided { transaction, fate: Fate::Committed } => {
                let records = transactions.remove(&transaction).unwrap_or_default();
                readable.extend(records.into_iter().map(|id| (id, time)));
            }
            _ => {}
        }
    }
    readable
}

fn progress(history: &History) -> BTreeMap<(&'static str, Partition), Progress> {
    let (mut groups, mut all) = (BTreeMap::new(), BTreeMap::<_, Progress>::new());
    for &(time, ref event) in history {
        match *event {
            Event::Joined { member, role } if !matches!(role.promise, Promise::Alone { .. }) => {
                groups.insert(member, role.group);
            }
            Event::Delivered { member, partition, offset, .. } if groups.contains_key(&member) => {
                let progress = all.entry((groups[&member], partition)).or_default();
                progress.first_delivered.entry(offset).or_insert(time);
            }
            Event::Handled { member, partition, offset, .. } if groups.contains_key(&member) => {
                let progress = all.entry((groups[&member], partition)).or_default();
                progress.last_handled.insert(offset, time);
            }
            Event::Committed { group, partition, offset } => {
                all.entry((group, partition)).or_default().commits.push((offset, time));
            }
            _ => {}
        }
    }
    all
}
