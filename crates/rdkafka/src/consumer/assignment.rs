//! Assigning, seeking and pausing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, MutexGuard};

use milena::TopicPartition;
use milena::consumer::Position;

use super::inner::ConsumerInner;
use super::state::AssignmentState;
use super::{Rebalance, RebalanceProtocol};
use crate::client::Event;
use crate::error::{CodeExt, RDKafkaErrorCode as Code, code_of};
use crate::{Offset, TopicPartitionList};

impl ConsumerInner {
    pub(super) fn replace(self: &Arc<Self>, list: &TopicPartitionList) -> Result<(), Code> {
        self.discard_events(|_| true);
        self.change_assignment(|state| {
            self.remove(state, &state.names());
            self.add(state, list)
        })
    }

    pub(super) fn extend(self: &Arc<Self>, list: &TopicPartitionList) -> Result<(), Code> {
        self.change_assignment(|state| {
            match list.names().iter().any(|it| state.get(it).is_some()) {
                true => Err(Code::Conflict),
                false => self.add(state, list),
            }
        })
    }

    pub(super) fn reduce(&self, list: &TopicPartitionList) -> Result<(), Code> {
        let names = list.names();
        self.discard_events(|name| names.contains(name));
        self.change_assignment(|state| {
            if names.iter().any(|name| state.get(name).is_none()) {
                return Err(Code::InvalidArgument);
            }
            self.remove(state, &names);
            Ok(())
        })
    }

    /// Answers a rebalance as the default callback does.
    pub(super) fn follow(self: &Arc<Self>, change: &Rebalance<'_>) -> Result<(), Code> {
        let outcome = match (change, self.protocol()) {
            (Rebalance::Assign(list), RebalanceProtocol::Cooperative) => self.extend(list),
            (Rebalance::Revoke(list), RebalanceProtocol::Cooperative) => self.reduce(list),
            (Rebalance::Assign(list), _) => self.replace(list),
            _ => self.replace(&TopicPartitionList::new()),
        };
        // librdkafka would wait for ever, since nobody is going to try again.
        outcome.inspect_err(|_| self.let_go())
    }

    /// Answers a rebalance in the application's place: what is revoked goes, and nothing is added.
    pub(super) fn let_go(&self) {
        let _only_without_a_group = self.change_assignment(|state| {
            let revoked = state.unanswered.as_ref().map(|it| it.revoked.clone());
            self.remove(state, &revoked.unwrap_or_default());
            Ok(())
        });
    }

    pub(super) fn protocol(&self) -> RebalanceProtocol {
        let has_joined = self.state().rebalances > 0;
        match (has_joined, self.native.is_cooperative()) {
            (false, _) => RebalanceProtocol::None,
            (true, false) => RebalanceProtocol::Eager,
            (true, true) => RebalanceProtocol::Cooperative,
        }
    }

    pub(super) fn seek(&self, topic: &str, partition: i32, offset: Offset) -> Result<(), Code> {
        let mut state = self.state_with_counts();
        let is_known = state.is_known(&TopicPartition::new(topic, partition));
        let Some(assigned) = state.find(topic, partition) else {
            return Err(if is_known { Code::State } else { Code::UnknownPartition });
        };
        let to = match offset {
            Offset::Stored => return Err(Code::InvalidArgument),
            Offset::Invalid => self.reset_to.ok_or(Code::InvalidArgument)?,
            offset => position(offset),
        };
        assigned.forget_position(self.native.status_of(&assigned.name).as_ref());
        self.native.seek(&assigned.name, to).map_err(|_| Code::State)
    }

    /// As in librdkafka, a partition that is not known gets an error in the list, and that is all.
    pub(super) fn set_paused(&self, list: &TopicPartitionList, is_paused: bool) {
        let mut state = self.state_with_counts();
        for entry in list.iter() {
            let name = entry.name();
            let is_known = state.is_known(name);
            entry.put_error((!is_known).then_some(Code::UnknownPartition));
            if !is_paused {
                state.paused.remove(name);
            } else if is_known {
                state.paused.insert(name.clone());
            }
        }
        self.apply_pauses(&state, list.names());
    }

    fn state_with_counts(&self) -> MutexGuard<'_, AssignmentState> {
        let mut state = self.state();
        state.note_partition_counts(|topic| self.kafka.known_partition_count(topic));
        state
    }

    fn apply_pauses(&self, state: &AssignmentState, names: Vec<TopicPartition>) {
        let (paused, resumed): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| state.paused.contains(name));
        // Errors are ignored: a partition that milena does not have must not fail the call.
        let _ = (self.native.pause(paused), self.native.resume(resumed));
    }

    /// A change that succeeds is also the answer to a rebalance that waits for one.
    fn change_assignment(
        &self,
        change: impl FnOnce(&mut AssignmentState) -> Result<(), Code>,
    ) -> Result<(), Code> {
        let mut state = self.group_state()?;
        change(&mut state)?;
        state.is_lost = false;
        let answered = state.unanswered.take();
        if let Some(answered) = &answered {
            self.keep_reading(&mut state, &answered.revoked);
        }
        // The end of a rebalance takes the main queue's lock, which comes before this one.
        drop(state);
        Ok(())
    }

    /// milena stops reading what its group takes back. Where the application has kept such a
    /// partition, it is assigned again as a manual one.
    fn keep_reading(&self, state: &mut AssignmentState, revoked: &[TopicPartition]) {
        let kept = Vec::from_iter(revoked.iter().filter(|it| state.get(it).is_some()).cloned());
        if kept.is_empty() {
            return;
        }
        let mut starts = BTreeMap::from_iter(kept.iter().map(|it| (it, Position::Committed)));
        for status in self.native.status() {
            let name = status.partition();
            if let Some(start) = starts.get_mut(name)
                && let Some(assigned) = state.find(name.topic(), name.partition())
            {
                assigned.read_before = assigned.position(&status);
                let first = assigned.read_before.map_or(assigned.start, Offset::Offset);
                *start = status.position().map_or(position(first), Position::Offset);
            }
        }
        // They fail only once the consumer has ended.
        let _ = (self.native.unassign(&kept), self.native.assign(starts));
        self.apply_pauses(state, kept);
    }

    fn add(
        self: &Arc<Self>,
        state: &mut AssignmentState,
        list: &TopicPartitionList,
    ) -> Result<(), Code> {
        if list.count() == 0 {
            return Ok(());
        }
        let starts = list.iter().map(|it| (it.name().clone(), position(it.offset())));
        self.native.assign(starts).map_err(|error| code_of(&error))?;
        for entry in list.iter() {
            let offset = Some(entry.offset()).filter(|&offset| offset != Offset::Invalid);
            state.insert(entry.name().clone(), offset.unwrap_or(Offset::Stored));
        }
        let mut names = list.names();
        self.apply_pauses(state, names.clone());
        names.retain(|name| !state.offered.contains(name));
        self.report_missing_partitions(names);
        Ok(())
    }

    /// Reports partitions that their topics lack. librdkafka does so at once, while milena first
    /// gives a topic time to grow.
    fn report_missing_partitions(self: &Arc<Self>, mut names: Vec<TopicPartition>) {
        names.retain(|name| self.kafka.leader(name).is_none());
        if names.is_empty() {
            return;
        }
        let inner = self.clone();
        self.runtime.spawn(async move {
            let topics = BTreeSet::from_iter(names.iter().map(TopicPartition::topic));
            let described = inner.admin.describe_topics(topics).await.into_iter();
            let counts =
                described.filter_map(|(name, it)| Some((name, it.ok()?.partitions().len())));
            let counts = BTreeMap::from_iter(counts);
            let mut state = inner.state();
            for name in &names {
                if counts.get(name.topic()).is_some_and(|&count| name.partition() as usize >= count)
                    && let Some(assigned) = state.find(name.topic(), name.partition())
                    && !std::mem::replace(&mut assigned.is_missing, true)
                {
                    let (topic, partition) = (name.topic(), name.partition());
                    let code = Code::UnknownPartition;
                    let reason = format!(
                        "{topic} [{partition}]: desired partition is not available ({})",
                        code.text()
                    );
                    inner.events.push(Event::Error(code, reason));
                }
            }
        });
    }

    pub(super) fn remove(&self, state: &mut AssignmentState, names: &[TopicPartition]) {
        let mut committing = BTreeMap::new();
        if self.auto_commit && !state.is_lost {
            // The pause keeps other threads from reading on past the commit.
            let _ = self.native.pause(names);
            let leaving = BTreeSet::from_iter(names);
            // Here librdkafka commits even an offset that is behind the group's, as after a seek.
            let offsets = self.stored_offsets(state, |name, _| leaving.contains(name));
            committing.extend(offsets.iter().map(|(name, it)| (name.clone(), it.offset())));
            self.commit_async(state, offsets, Some(names));
        }
        // milena forgets a topic once it reads none of its partitions.
        state.note_partition_counts(|topic| self.kafka.known_partition_count(topic));
        for name in names {
            let known = || state.get(name)?.committed(&self.native.status_of(name)?);
            let committed = committing.remove(name).or_else(known);
            state.remove(name, committed);
        }
        // It fails only once the consumer has ended.
        let _ = self.native.unassign(names);
    }
}

fn position(offset: Offset) -> Position {
    match offset {
        Offset::Beginning => Position::Beginning,
        Offset::End => Position::End,
        Offset::Stored | Offset::Invalid => Position::Committed,
        Offset::Offset(offset) => Position::Offset(offset),
        Offset::OffsetTail(count) => Position::BeforeEnd(count.unsigned_abs()),
    }
}
