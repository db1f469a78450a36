//! Consumers that are steered through their hooks and handles, and the tables that they read.

use std::collections::BTreeMap;

use super::track::Verdict;
use super::{Findings, Invariant};
use crate::history::{Entry, Event, History, Id, JoinerStep, Logs, Partition};
use crate::payload::INPUT;

/// One member's way through one partition.
#[derive(Default)]
struct Course {
    is_paused: bool,
    sought: Option<i64>,
    /// The last call since the last seek.
    last: Option<i64>,
}

pub(super) fn check(history: &History, logs: &Logs, findings: &mut Findings) {
    let mut courses: BTreeMap<(Id, Partition), Course> = BTreeMap::new();
    for (time, event) in history {
        let Event::Joiner { member, partition, step } = *event else { continue };
        let course = courses.entry((member, partition)).or_default();
        let verdict = match step {
            JoinerStep::Sought(offset) => {
                (course.sought, course.last) = (Some(offset), None);
                continue;
            }
            JoinerStep::Paused(is_paused) => {
                course.is_paused = is_paused;
                continue;
            }
            JoinerStep::Called { offset, is_ordered } => {
                course.called(visible(logs, partition), offset, is_ordered)
            }
            JoinerStep::Found { offset, record, has_caught_up } => {
                found(logs, (partition, offset), record, has_caught_up)
            }
        };
        if let Err((invariant, why)) = verdict {
            findings.add(invariant, format!("at {time:?}, {event:?}: {why}"));
        }
    }
}

fn visible(logs: &Logs, partition: Partition) -> impl Iterator<Item = &Entry> {
    logs.get(&partition).into_iter().flatten().filter(|entry| entry.visible)
}

impl Course {
    fn called<'a>(
        &mut self,
        mut log: impl Iterator<Item = &'a Entry>,
        offset: i64,
        is_ordered: bool,
    ) -> Verdict {
        let last = self.last.replace(offset);
        let Some(sought) = self.sought else {
            return Err((Invariant::Ownership, "the hook has not chosen the start".to_owned()));
        };
        let from = last.map_or(sought, |last| last + 1);
        let next = log.find(|entry| entry.offset >= from).map(|entry| entry.offset);
        if self.is_paused {
            Err((Invariant::Ownership, "the partition is paused".to_owned()))
        } else if offset < sought || (is_ordered && ![last, next].contains(&Some(offset))) {
            Err((Invariant::ReadOrder, format!("offset {next:?} was next")))
        } else {
            Ok(())
        }
    }
}

fn found(
    logs: &Logs,
    (partition, offset): (Partition, i64),
    record: Option<Id>,
    has_caught_up: bool,
) -> Verdict {
    let key = visible(logs, partition).find(|it| it.offset == offset).and_then(|it| it.key);
    let partitions = logs.keys().filter(|it| it.0 == INPUT);
    let all = partitions.flat_map(|&place| visible(logs, place).map(move |entry| (place, entry)));
    // Without idempotence one record can be in the log twice.
    let mut rows = all.filter(|(_, it)| Some(it.content.id) == record && it.key == key).peekable();
    if rows.peek().is_none() {
        Err((Invariant::ReadOrder, "the table has no committed record of that key".to_owned()))
    } else if has_caught_up && rows.all(|(place, row)| place == partition && row.offset < offset) {
        Err((Invariant::ReadOrder, "the table has not caught up".to_owned()))
    } else {
        Ok(())
    }
}
