//! The way of failed records through the retry topic to the dead-letter topic. A run has at most one
//! group that uses them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Findings, Invariant};
use crate::history::{Entry, Event, History, Id, Logs, Promise};
use crate::payload::{DEAD, INPUT, RETRY};

/// The time at which a retry is due is stored in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(1);

pub(super) fn check(history: &History, logs: &Logs, findings: &mut Findings) {
    let retrying = history.iter().find_map(|(_, event)| match event {
        Event::Joined { role, .. } => match role.promise {
            Promise::Retried { retries, backoff } => Some((role.group, retries, backoff)),
            _ => None,
        },
        _ => None,
    });
    let Some((name, retries, backoff)) = retrying else { return };
    let ids = |topic| -> BTreeSet<_> { entries(logs, topic).map(|it| it.content.id).collect() };
    let (retried, dead) = (ids(RETRY), ids(DEAD));

    let (mut members, mut finished) = (BTreeSet::new(), BTreeSet::new());
    let mut failures: BTreeMap<Id, Vec<Duration>> = BTreeMap::new();
    for (time, event) in history {
        match *event {
            Event::Joined { member, role } if role.group == name => _ = members.insert(member),
            Event::Handled { member, .. } if !members.contains(&member) => {}
            Event::Handled { record, finished: true, .. } => _ = finished.insert(record),
            Event::Handled { record, .. } => failures.entry(record).or_default().push(*time),
            Event::Delivered { partition: (RETRY, _), content, .. } => {
                let failed = failures.get(&content.id).map(|times| times[0]);
                if failed.is_none_or(|failed| *time + ROUNDING < failed + backoff) {
                    let evidence = format!("at {time:?}, {event:?}: it first failed at {failed:?}");
                    findings.add(Invariant::ReadOrder, evidence);
                }
            }
            Event::Committed { group, partition, offset } if group == name => {
                let is_passed_on =
                    |id| failures.contains_key(id) && (retried.contains(id) || dead.contains(id));
                let log = logs.get(&partition).into_iter().flatten();
                let mut passed = log.filter(|it| it.visible && it.offset < offset);
                let is_open = |id| !finished.contains(id) && !is_passed_on(id);
                if let Some(open) = passed.find(|it| is_open(&it.content.id)) {
                    let evidence = format!("at {time:?}, {event:?}: {open:?} is unfinished");
                    findings.add(Invariant::Commits, evidence);
                }
            }
            _ => {}
        }
    }

    let sources: BTreeMap<_, _> =
        entries(logs, INPUT).map(|it| (it.content.id, it.content)).collect();
    for copy in entries(logs, RETRY).chain(entries(logs, DEAD)) {
        if sources.get(&copy.content.id) != Some(&copy.content) {
            findings.add(Invariant::Acknowledged, format!("{copy:?} is no copy of any input"));
        }
    }
    for id in sources.keys() {
        let failed = failures.get(id).map_or(0, Vec::len);
        let problem = match dead.contains(id) {
            true if failed <= retries => "is a dead letter",
            false if !finished.contains(id) => "is neither finished nor a dead letter",
            _ => continue,
        };
        findings
            .add(Invariant::HandOver, format!("record {id} {problem}, after {failed} failures"));
    }
}

fn entries<'a>(logs: &'a Logs, topic: &'a str) -> impl Iterator<Item = &'a Entry> {
    let logs = logs.iter().filter(move |(partition, _)| partition.0 == topic);
    logs.flat_map(|(_, log)| log).filter(|entry| entry.visible)
}
