//! Subscribing, assigning, seeking and pausing.

use std::collections::BTreeSet;
use std::sync::Arc;

use milena::consumer::Position;
use milena::{ErrorKind, TopicPartition};

use super::inner::ConsumerInner;
use super::state::AssignmentState;
use crate::client::{Event, ClientInner};
use crate::error::{CodeExt, RDKafkaErrorCode as Code, code_of};
use crate::{Offset, TopicPartitionList};

impl ConsumerInner {
    pub(super) fn subscribe(
        self: &Arc<Self>,
        client: &ClientInner,
        topics: &[&str],
    ) -> Result<(), Code> {
        let mut state = self.group_state()?;
        let (patterns, names): (Vec<&str>, Vec<&str>) =
            topics.iter().partition(|topic| topic.starts_with('^'));
        if topics.is_empty() {
            return Err(Code::InvalidArgument);
        }
        // milena does not allow a subscription together with a manual assignment.
        let manual = Vec::from_iter(state.manual.iter().cloned());
        self.remove(&mut state, &manual);
        // librdkafka looks for a match anywhere in a name, and brokers match the whole of it.
        let pattern = Vec::from_iter(patterns.iter().map(|it| format!("(?:{it})"))).join("|");
        let outcome = match client.config.text("group.protocol") {
            _ if patterns.is_empty() => self.native.subscribe(&names),
            "classic" => self.native.subscribe_with_pattern(&names, &format!(".*(?:{pattern}).*")),
            _ => self.native.subscribe_with_pattern(&names, &pattern),
        };
        outcome.map_err(|error| code_of(&error))?;
        state.subscription = topics.iter().map(|&topic| topic.to_owned()).collect();
        if !client.config.flag("allow.auto.create.topics") {
            self.report_missing(client, names.into_iter().map(str::to_owned).collect());
        }
        Ok(())
    }

    /// Reports subscribed topics that do not exist. librdkafka does so at once, while milena first
    /// gives a new topic time to appear.
    fn report_missing(self: &Arc<Self>, client: &ClientInner, names: Vec<String>) {
        let (inner, admin) = (self.clone(), client.admin.clone());
        self.runtime.spawn(async move {
            for (name, outcome) in admin.describe_topics(names).await {
                let mut state = inner.state();
                if outcome.is_err_and(|error| error.kind() == ErrorKind::UnknownTopic)
                    && state.subscription.contains(&name)
                {
                    let code = Code::UnknownTopicOrPartition;
                    let reason = format!("Subscribed topic not available: {name}: {}", code.text());
                    inner.events.push(Event::Error(code, reason));
                    state.missing.insert(name);
                }
            }
        });
    }

    pub(super) fn unsubscribe(&self) {
        let mut state = self.state();
        state.subscription.clear();
        state.missing.clear();
        self.native.unsubscribe();
    }

    pub(super) fn replace(&self, list: &TopicPartitionList) -> Result<(), Code> {
        let mut state = self.group_state()?;
        let names = state.names();
        self.remove(&mut state, &names);
        self.add(&mut state, list)
    }

    pub(super) fn extend(&self, list: &TopicPartitionList) -> Result<(), Code> {
        let mut state = self.group_state()?;
        if list.names().iter().any(|it| state.get(it).is_some() && !state.offered.contains(it)) {
            return Err(Code::Conflict);
        }
        self.add(&mut state, list)
    }

    pub(super) fn reduce(&self, list: &TopicPartitionList) -> Result<(), Code> {
        let (mut state, names) = (self.group_state()?, list.names());
        if names.iter().any(|name| state.get(name).is_none()) {
            return Err(Code::InvalidArgument);
        }
        self.remove(&mut state, &names);
        Ok(())
    }

    /// Stops reading whichever of these are being read.
    pub(super) fn release(&self, names: &[TopicPartition]) {
        let mut state = self.state();
        self.remove(&mut state, names);
        names.iter().for_each(|name| _ = state.offered.remove(name));
    }

    /// Pauses the offered partitions that the rebalance callback did not assign.
    pub(super) fn pause_offered(&self) {
        let state = self.state();
        // This fails only for a partition that is no longer assigned, which needs no pause.
        let _ = self.native.pause(&state.offered);
    }

    pub(super) fn seek(&self, topic: &str, partition: i32, offset: Offset) -> Result<(), Code> {
        let mut state = self.state();
        let Some(assigned) = state.find(topic, partition) else {
            let is_known = state.subscription.iter().any(|name| name == topic)
                || state.offered.contains(&TopicPartition::new(topic, partition));
            return Err(if is_known { Code::State } else { Code::UnknownPartition });
        };
        assigned.stored = None;
        self.native.seek(&assigned.name, position(offset)).map_err(|_| Code::State)
    }

    /// As in librdkafka, a partition that is not known gets an error in the list, and that is all.
    pub(super) fn set_paused(&self, list: &TopicPartitionList, is_paused: bool) {
        let mut state = self.state();
        let owned = BTreeSet::from_iter(self.native.assignment());
        for entry in list.iter() {
            let name = entry.name();
            let is_known = owned.contains(name) || state.get(name).is_some();
            entry.put_error((!is_known).then_some(Code::UnknownPartition));
            if !is_paused {
                state.paused.remove(name);
            } else if is_known {
                state.paused.insert(name.clone());
            }
        }
        self.apply_pauses(&state, list.names());
    }

    fn apply_pauses(&self, state: &AssignmentState, names: Vec<TopicPartition>) {
        let is_read =
            |name: &TopicPartition| state.get(name).is_some() && !state.paused.contains(name);
        let (read, unread): (Vec<_>, Vec<_>) = names.into_iter().partition(is_read);
        // Errors are ignored: a partition that milena does not have must not fail the call.
        let _ = (self.native.pause(unread), self.native.resume(read));
    }

    fn add(&self, state: &mut AssignmentState, list: &TopicPartitionList) -> Result<(), Code> {
        let owned = BTreeSet::from_iter(self.native.assignment());
        let is_subscribed = state.is_subscribed();
        let is_manual = |name: &TopicPartition| !is_subscribed && !owned.contains(name);
        let manual = list.iter().filter(|entry| is_manual(entry.name()));
        let manual = Vec::from_iter(manual.map(|it| (it.name().clone(), position(it.offset()))));
        if !manual.is_empty() {
            self.native.assign(manual).map_err(|error| code_of(&error))?;
        }
        let mut outcome = Ok(());
        for entry in list.iter() {
            let (name, start) = (entry.name(), position(entry.offset()));
            let is_new = is_manual(name);
            let needs_no_seek = state.offered.remove(name) && start == Position::Committed;
            // Before the group's first assignment, milena accepts a seek and applies it when the
            // partition arrives.
            if is_new || needs_no_seek || self.native.seek(name, start).is_ok() {
                let offset = Some(entry.offset()).filter(|&offset| offset != Offset::Invalid);
                state.insert(name.clone(), offset.unwrap_or(Offset::Stored));
            } else {
                outcome = Err(Code::Conflict);
            }
            if is_new {
                state.manual.insert(name.clone());
            }
        }
        state.is_lost = false;
        self.apply_pauses(state, list.names());
        outcome
    }

    fn remove(&self, state: &mut AssignmentState, names: &[TopicPartition]) {
        if self.auto_commit && !state.is_lost {
            let leaving = BTreeSet::from_iter(names);
            let offsets = self.uncommitted(state, |status| leaving.contains(status.partition()));
            self.commit_async(state, offsets);
        }
        names.iter().for_each(|name| state.remove(name));
        let (manual, by_group): (Vec<_>, Vec<_>) =
            names.iter().partition(|name| state.manual.remove(*name));
        // They fail only for partitions that are gone, or once the consumer has ended.
        let _ = (self.native.unassign(manual), self.native.pause(by_group));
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
