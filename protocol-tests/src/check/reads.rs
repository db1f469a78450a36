//! Replays what the consumers saw, and leads each event to its group's track.

use std::collections::BTreeMap;
use std::time::Duration;

use super::track::{Moment, Track, Verdict};
use super::{Findings, Invariant, Terms};
use crate::history::{Content, Event, History, Id, Logs, Partition, Promise, Role};
use crate::payload::INPUT;

/// Those who share partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Party {
    Group(&'static str),
    Alone(Id),
}

impl Party {
    fn of(member: Id, role: Role) -> Self {
        match role.promise {
            Promise::Alone { .. } => Self::Alone(member),
            _ => Self::Group(role.group),
        }
    }
}

struct Replay<'a> {
    logs: &'a Logs,
    roles: BTreeMap<Id, Role>,
    tracks: BTreeMap<(Party, Partition), Track<'a>>,
    now: Moment,
    healed: Option<Duration>,
}

pub(super) fn check(history: &History, logs: &Logs, terms: Terms, findings: &mut Findings) {
    let replay = replay(history, logs, terms, findings);
    let deadline = replay.healed.unwrap_or(replay.now.time) + terms.recovery;
    for ((party, partition), track) in &replay.tracks {
        if let Err((invariant, why)) = track.ended(deadline, replay.now.calm) {
            findings.add(invariant, format!("{party:?} in {partition:?}: {why}"));
        }
    }
}

/// For logs that went before the consumers could reach their ends.
pub(super) fn check_so_far(history: &History, logs: &Logs, terms: Terms, findings: &mut Findings) {
    replay(history, logs, terms, findings);
}

fn replay<'a>(
    history: &History,
    logs: &'a Logs,
    terms: Terms,
    findings: &mut Findings,
) -> Replay<'a> {
    let now = Moment { time: Duration::ZERO, calm: true, terms };
    let mut replay =
        Replay { logs, roles: BTreeMap::new(), tracks: BTreeMap::new(), now, healed: None };
    for (time, event) in history {
        replay.now.time = *time;
        if let Some(Err((invariant, why))) = replay.apply(event) {
            findings.add(invariant, format!("at {time:?}, {event:?}: {why}"));
        }
    }
    replay
}

impl<'a> Replay<'a> {
    fn apply(&mut self, event: &Event) -> Option<Verdict> {
        let now = self.now;
        match *event {
            Event::Upset(_) | Event::Outage(_) => self.now.calm = false,
            Event::Healed => self.healed = Some(now.time),
            // Retries overtake one another, so such a group has no track and a check of its own.
            Event::Joined { member, role } if matches!(role.promise, Promise::Retried { .. }) => {
                self.roles.insert(member, role);
            }
            Event::Joined { member, role } => {
                self.roles.insert(member, role);
                for (&partition, log) in self.logs.iter().filter(|(it, _)| it.0 == INPUT) {
                    let track = self.tracks.entry((Party::of(member, role), partition));
                    track.or_insert_with(|| Track::new(role.promise, log)).joined(member);
                }
            }
            Event::Assigned { member, partition } => {
                return Some(self.track(member, partition)?.assigned(member, now));
            }
            Event::Revoked { member, partition } => self.track(member, partition)?.revoked(member),
            Event::Released { member, partition } => {
                self.track(member, partition)?.released(member)
            }
            Event::Paused { member, partition, paused } => {
                self.track(member, partition)?.paused(member, paused);
            }
            Event::Sought { member, partition, offset } => {
                self.track(member, partition)?.sought(member, offset);
            }
            Event::Reached { member, partition, offset } => {
                return Some(self.track(member, partition)?.reached(member, offset));
            }
            Event::Delivered { member, partition, offset, content, nth } => {
                let role = *self.roles.get(&member)?;
                if let Err(problem) = self.look_up(role, partition, offset, content) {
                    return Some(Err(problem));
                }
                return Some(
                    self.track(member, partition)?.delivered(member, role.sight, offset, nth, now),
                );
            }
            Event::Handled { member, partition, offset, finished, .. } => {
                self.track(member, partition)?.handled(member, offset, finished, now);
            }
            Event::Confirmed { member, partition, offset } => {
                return Some(self.track(member, partition)?.confirmed(offset, now));
            }
            Event::Committed { group, partition, offset } => {
                return Some(
                    self.tracks.get_mut(&(Party::Group(group), partition))?.committed(offset),
                );
            }
            Event::Mirrored { group, partition, offset } => {
                self.tracks.get_mut(&(Party::Group(group), partition))?.inherit(offset, now);
            }
            _ => {}
        }
        None
    }

    fn track(&mut self, member: Id, partition: Partition) -> Option<&mut Track<'a>> {
        self.tracks.get_mut(&(Party::of(member, *self.roles.get(&member)?), partition))
    }

    /// Whether the log has this record, and the member may see it.
    fn look_up(&self, role: Role, partition: Partition, offset: i64, content: Content) -> Verdict {
        let log = self.logs.get(&partition).map_or(&[][..], Vec::as_slice);
        let entry = log.binary_search_by_key(&offset, |entry| entry.offset).map(|at| log[at]);
        match entry {
            Err(_) => {
                Err((Invariant::Transactions, "it is a marker, or not in the log".to_owned()))
            }
            Ok(entry) if entry.content != content => {
                Err((Invariant::WriteOrder, format!("the log has {:?} there", entry.content)))
            }
            Ok(entry) if !entry.visible && role.promise != Promise::Alone { uncommitted: true } => {
                Err((Invariant::Transactions, "its transaction did not commit".to_owned()))
            }
            Ok(_) => Ok(()),
        }
    }
}
