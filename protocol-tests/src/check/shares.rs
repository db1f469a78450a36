//! Holds what a share group's members did with each record against what its leader made of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Findings, Invariant};
use crate::history::{Content, Entry, Event, History, Id, Logs, Partition};
use crate::payload::{DEAD, FORMER, INPUT};
use crate::share_history::{RecordState, ShareEvent, ShareGroup, Verdict};

/// For so long after a member has begun to close, its last fetch may still acquire records.
const LAST_FETCH: Duration = Duration::from_secs(3);

type Place = (Partition, i64);
type Checked = Result<(), (Invariant, String)>;

#[derive(Default)]
struct Record {
    state: RecordState,
    since: Duration,
    /// The delivery count of each acquisition that no application has seen yet. A new leader counts
    /// again from the last acknowledgement, so a count may be here twice.
    undelivered: Vec<u32>,
    deliveries: Vec<Id>,
    /// The present acquisition has not been delivered.
    is_waiting: bool,
    is_confirmed: bool,
}

struct Delivery {
    member: Id,
    place: Place,
    verdict: Option<Verdict>,
    is_neglected: bool,
}

struct Replay<'a> {
    logs: &'a Logs,
    group: ShareGroup,
    /// Nothing but a member's own neglect can cost it a lock.
    keeps_locks: bool,
    max_poll: Duration,
    now: Duration,
    last_closing: Option<Duration>,
    records: BTreeMap<Place, Record>,
    deliveries: BTreeMap<Id, Delivery>,
    lanes: BTreeMap<Id, usize>,
    paused: BTreeSet<(Id, Partition)>,
}

pub(super) fn check(history: &History, logs: &Logs, findings: &mut Findings) {
    let configured = history.iter().find_map(|(_, event)| match *event {
        Event::Share(ShareEvent::Configured { group, has_faults, max_poll }) => {
            Some((group, has_faults, max_poll))
        }
        _ => None,
    });
    let Some((group, has_faults, max_poll)) = configured else { return };
    let (now, last_closing, records, deliveries, lanes, paused) = Default::default();
    let keeps_locks = group.can_renew && !has_faults;
    let mut replay = Replay {
        logs,
        group,
        keeps_locks,
        max_poll,
        now,
        last_closing,
        records,
        deliveries,
        lanes,
        paused,
    };
    let turn = history.iter().position(|(_, event)| matches!(event, Event::Replaced(_)));
    for (index, (time, event)) in history.iter().enumerate() {
        replay.now = *time;
        if let Event::Share(event) = *event
            && let Err((invariant, why)) =
                replay.apply(event, turn.is_some_and(|turn| index < turn))
        {
            findings.add(invariant, format!("at {time:?}, {event:?}: {why}"));
        }
    }
    for (place, entry) in replay.entries(INPUT) {
        if let Err((invariant, why)) = replay.ended(place, entry) {
            findings.add(invariant, format!("{place:?} {why}"));
        }
    }
    for (_, letter) in replay.entries(DEAD) {
        let inputs = replay.entries(INPUT).chain(replay.entries(FORMER));
        let mut sources = inputs.filter(|(_, it)| it.content == letter.content);
        if !sources.any(|(place, _)| replay.was_given(place, Verdict::DeadLetter)) {
            let evidence = format!("{letter:?} is no copy of a record that has had its last try");
            findings.add(Invariant::Acknowledgements, evidence);
        }
    }
}

impl<'a> Replay<'a> {
    /// `is_former` says that another topic is going to take the input's name.
    fn apply(&mut self, event: ShareEvent, is_former: bool) -> Checked {
        let former = |(_, number): Partition, offset| ((FORMER, number), offset);
        match event {
            ShareEvent::Configured { .. } => {}
            ShareEvent::Lanes { member, lanes } => _ = self.lanes.insert(member, lanes),
            ShareEvent::Paused { member, partition, paused: true } => {
                _ = self.paused.insert((member, partition))
            }
            ShareEvent::Paused { member, partition, .. } => {
                _ = self.paused.remove(&(member, partition))
            }
            ShareEvent::Closing => self.last_closing = Some(self.now),
            ShareEvent::Became { partition, offset, state, count } => {
                let place = if is_former { former(partition, offset) } else { (partition, offset) };
                self.became(place, state, count)?;
            }
            ShareEvent::Delivered { delivery, member, partition, offset, content, count } => {
                // A member still delivers what it had acquired from a topic that has been deleted.
                let (old, new) = (former(partition, offset), (partition, offset));
                let is_at = |place| self.entry(place).is_some_and(|it| it.content == content);
                let place = if is_former || (is_at(old) && !is_at(new)) { old } else { new };
                let checked = (self.look_up(place, content))
                    .and(self.take_acquisition(place, count))
                    .and(self.may_come_again(place))
                    .and(self.is_not_paused(member, partition))
                    .and(self.has_a_free_lane(member));
                self.records.entry(place).or_default().deliveries.push(delivery);
                self.deliveries.insert(
                    delivery,
                    Delivery { member, place, verdict: None, is_neglected: false },
                );
                checked?;
            }
            ShareEvent::Neglected { delivery } => self.delivery(delivery).is_neglected = true,
            ShareEvent::Ended { delivery, verdict } => {
                let (keeps_locks, delivery) = (self.keeps_locks, self.delivery(delivery));
                delivery.verdict = Some(verdict);
                if keeps_locks && verdict == Verdict::Cancelled && !delivery.is_neglected {
                    return Err((Invariant::Locks, "there has been no fault".to_owned()));
                }
            }
            ShareEvent::Confirmed { delivery } => self.confirmed(delivery)?,
        }
        Ok(())
    }

    fn became(&mut self, place: Place, state: RecordState, count: u32) -> Checked {
        let was_of_use = self.was_of_use(place);
        let record = self.records.entry(place).or_default();
        (record.state, record.since) = (state, self.now);
        record.is_waiting = state == RecordState::Acquired;
        record.undelivered.extend(record.is_waiting.then_some(count));
        let why = match state {
            RecordState::Accepted
                if !self.was_given(place, Verdict::Accept) && !self.is_dead_letter(place) =>
            {
                "it is neither finished nor a dead letter"
            }
            RecordState::Rejected if !self.was_given(place, Verdict::Reject) => {
                "no application has rejected it"
            }
            RecordState::Gap if self.entry(place).is_some_and(|it| self.is_readable(it)) => {
                "the log has a record there"
            }
            _ => return was_of_use,
        };
        Err((Invariant::Acknowledgements, why.to_owned()))
    }

    /// An acquisition that ends before its delivery brings the record nearer to the delivery limit.
    fn was_of_use(&self, place: Place) -> Checked {
        let Some(record) = self.records.get(&place).filter(|_| self.keeps_locks) else {
            return Ok(());
        };
        // A member whose jobs have turned slow passes on its surplus, which costs a record its first
        // delivery and no other.
        let is_surplus =
            record.undelivered.last() == Some(&1) && self.now >= record.since + self.group.lock / 3;
        let is_wasted = record.is_waiting
            && !is_surplus
            && self.entry(place).is_some()
            && self.now < record.since + self.max_poll
            && self.last_closing.is_none_or(|closing| closing + LAST_FETCH < record.since);
        match is_wasted {
            true => Err((Invariant::Locks, "it was acquired, and not delivered".to_owned())),
            false => Ok(()),
        }
    }

    /// A broker passes over the acknowledgement of an offset before the share-partition's start. So
    /// a late one is confirmed whatever has become of its record, as long as that is final.
    fn confirmed(&mut self, delivery: Id) -> Checked {
        let place = self.delivery(delivery).place;
        let record = self.records.entry(place).or_default();
        record.is_confirmed = true;
        match record.state {
            state if state.is_final() => Ok(()),
            state => Err((Invariant::Confirmations, format!("{place:?} is {state:?}"))),
        }
    }

    fn look_up(&self, place: Place, content: Content) -> Checked {
        let why = match self.entry(place) {
            None => "it is a marker, or not in the log".to_owned(),
            Some(entry) if entry.content != content => format!("the log has {entry:?} there"),
            Some(entry) if !self.is_readable(entry) => "its transaction did not commit".to_owned(),
            Some(_) => return Ok(()),
        };
        Err((Invariant::Deliveries, why))
    }

    /// Nothing is acquired once it is final. So this also rules out a delivery after a confirmation,
    /// except by a member that had the record waiting and has not heard that its lock is lost.
    fn take_acquisition(&mut self, place: Place, count: u32) -> Checked {
        let Record { undelivered, is_waiting, is_confirmed, .. } =
            self.records.entry(place).or_default();
        *is_waiting = false;
        let Some(index) = undelivered.iter().position(|&it| it == count) else {
            let broken =
                if *is_confirmed { Invariant::Confirmations } else { Invariant::Deliveries };
            return Err((broken, format!("the acquisitions left have the counts {undelivered:?}")));
        };
        undelivered.remove(index);
        Ok(())
    }

    fn may_come_again(&self, place: Place) -> Checked {
        let is_in_the_way = |(_, it): &(Id, &Delivery)| {
            !it.is_neglected && it.verdict != Some(Verdict::Release) && self.keeps_locks
        };
        match self.deliveries_of(place).find(is_in_the_way) {
            Some((id, _)) => Err((Invariant::Locks, format!("delivery {id} was not released"))),
            None => Ok(()),
        }
    }

    fn is_not_paused(&self, member: Id, partition: Partition) -> Checked {
        match self.paused.contains(&(member, partition)) {
            true => Err((Invariant::Ownership, "the partition is paused".to_owned())),
            false => Ok(()),
        }
    }

    fn has_a_free_lane(&self, member: Id) -> Checked {
        let Some(&lanes) = self.lanes.get(&member) else { return Ok(()) };
        let calls =
            self.deliveries.values().filter(|it| it.member == member && it.verdict.is_none());
        match calls.count() {
            calls if calls < lanes => Ok(()),
            calls => Err((Invariant::Bounds, format!("{calls} calls are in {lanes} lanes"))),
        }
    }

    fn ended(&self, place: Place, entry: &Entry) -> Checked {
        let state = self.records.get(&place).map(|record| record.state).unwrap_or_default();
        if self.is_readable(entry) && !state.is_final() {
            return Err((Invariant::Recovery, format!("is still {state:?}")));
        }
        // At the delivery limit a lost acknowledgement shows in no further delivery.
        for (id, delivery) in self.deliveries_of(place).filter(|(_, it)| !it.is_neglected) {
            let wanted = match delivery.verdict {
                Some(Verdict::Accept | Verdict::DeadLetter) => RecordState::Accepted,
                Some(Verdict::Reject) => RecordState::Rejected,
                _ => continue,
            };
            if self.keeps_locks && state != wanted {
                return Err((Invariant::Locks, format!("is {state:?}, against delivery {id}")));
            }
        }
        Ok(())
    }

    fn was_given(&self, place: Place, verdict: Verdict) -> bool {
        self.deliveries_of(place).any(|(_, delivery)| delivery.verdict == Some(verdict))
    }

    fn is_dead_letter(&self, place: Place) -> bool {
        let content = self.entry(place).map(|entry| entry.content);
        self.was_given(place, Verdict::DeadLetter)
            && self.entries(DEAD).any(|(_, letter)| Some(letter.content) == content)
    }

    fn is_readable(&self, entry: &Entry) -> bool {
        entry.visible || !self.group.read_committed
    }

    fn delivery(&mut self, id: Id) -> &mut Delivery {
        self.deliveries.get_mut(&id).expect("a delivery is reported before all else of it")
    }

    fn deliveries_of(&self, place: Place) -> impl Iterator<Item = (Id, &Delivery)> {
        let ids = self.records.get(&place).into_iter().flat_map(|record| &record.deliveries);
        ids.map(|id| (*id, &self.deliveries[id]))
    }

    fn entry(&self, (partition, offset): Place) -> Option<&'a Entry> {
        let log = self.logs.get(&partition)?;
        log.binary_search_by_key(&offset, |entry| entry.offset).ok().map(|index| &log[index])
    }

    fn entries(&self, topic: &'static str) -> impl Iterator<Item = (Place, &'a Entry)> {
        let logs = self.logs.iter().filter(move |(partition, _)| partition.0 == topic);
        logs.flat_map(|(&partition, log)| log.iter().map(move |it| ((partition, it.offset), it)))
    }
}
