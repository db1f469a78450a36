//! What a producer with `acks=0` may lose.
//!
//! It learns that a leader has moved only when the old one hangs up on it, which may be long after
//! the move. So once the faults have stopped it may lose records one more time, and only briefly.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Findings, Invariant};
use crate::history::{Event, History, Logs, Origin, Outcome};

/// The longest backoff before a refresh of the metadata, and as much again for the round trips.
const REFRESH: Duration = Duration::from_secs(2);

pub(super) fn check(history: &History, logs: &Logs, findings: &mut Findings) {
    let mut writers = BTreeMap::new();
    for (_, event) in history {
        if let Event::Sent { content, writer, origin: Origin::Unacknowledged } = *event {
            writers.insert(content.id, writer);
        }
    }
    let ids = logs.values().flatten().map(|entry| entry.content.id);
    let arrived: BTreeSet<_> = ids.filter(|id| writers.contains_key(id)).collect();

    let mut first_losses = BTreeMap::new();
    for (time, event) in history.iter().skip_while(|(_, event)| *event != Event::Healed) {
        if let Event::Settled { record, outcome: Outcome::Written(..) } = event
            && let Some(writer) = writers.get(record).filter(|_| !arrived.contains(record))
        {
            let first = *first_losses.entry(writer).or_insert(*time);
            if *time > first + REFRESH {
                let evidence =
                    format!("at {time:?}, record {record} is lost like one at {first:?}");
                findings.add(Invariant::Recovery, evidence);
            }
        }
    }
}
