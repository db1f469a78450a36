//! Parts a history in which the input topic was replaced into one for each of the two topics.
//!
//! Consumers still deliver and finish what they had fetched from the old topic. None of that counts
//! as work on the new one, so an old offset that is committed there passes unfinished records.

use std::collections::BTreeSet;

use crate::history::{Event, History, Logs};
use crate::payload::{FORMER, INPUT};

/// What the consumers did with one of the two topics.
pub(super) struct Era {
    pub(super) history: History,
    pub(super) logs: Logs,
}

/// The old topic's era and the new one's, if there was a replacement.
pub(super) fn split(history: &History, logs: &Logs) -> Option<[Era; 2]> {
    let turn = history.iter().position(|(_, event)| matches!(event, Event::Replaced(_)))?;
    let logs_of = |topic| -> Logs {
        let chosen = logs.iter().filter(|(partition, _)| partition.0 == topic);
        chosen.map(|(partition, log)| ((INPUT, partition.1), log.clone())).collect()
    };
    let (old, new) = (logs_of(FORMER), logs_of(INPUT));
    let places = |logs: &Logs| -> BTreeSet<_> {
        let entries = logs.iter().flat_map(|(at, log)| log.iter().map(move |entry| (*at, entry)));
        entries.map(|(at, entry)| (at, entry.offset, entry.content.id)).collect()
    };
    let only_old = &places(&old) - &places(&new);

    let concerns_the_new = |is_later: bool, event: &Event| match *event {
        Event::Delivered { partition, offset, content, .. } => {
            is_later && !only_old.contains(&(partition, offset, content.id))
        }
        Event::Handled { partition, offset, record, .. } => {
            is_later && !only_old.contains(&(partition, offset, record))
        }
        Event::Committed { .. } => is_later,
        // It does not say which of the topics it means.
        Event::Confirmed { .. } => false,
        _ => true,
    };
    let later = history.iter().enumerate().filter(|(at, it)| concerns_the_new(*at > turn, &it.1));
    Some([
        Era { history: history[..turn].to_vec(), logs: old },
        Era { history: later.map(|(_, it)| it.clone()).collect(), logs: new },
    ])
}
