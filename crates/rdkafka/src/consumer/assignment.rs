//! Choosing partitions, and steering them.

use std::collections::BTreeSet;
use std::sync::Arc;

use milena::consumer::Position;
use milena::{ErrorKind, TopicPartition};

use super::book::Book;
use super::session::Session;
use crate::client::{Event, NativeClient};
use crate::error::{RDKafkaErrorCode as Code, code_of};
use crate::{Offset, TopicPartitionList};

impl Session {
    pub(super) fn subscribe(
        self: &Arc<Self>,
        client: &NativeClient,
        topics: &[&str],
    ) -> Result<(), Code> {
        let mut book = self.group_book()?;
        let (patterns, names): (Vec<&str>, Vec<&str>) =
            topics.iter().partition(|topic| topic.starts_with('^'));
        if topics.is_empty() {
            return Err(Code::InvalidArgument);
        }
        // milena takes no subscription beside partitions that the application chose.
        let by_hand = Vec::from_iter(book.by_hand.iter().cloned());
        self.remove(&mut book, &by_hand);
        // librdkafka looks for a match anywhere in a name, and brokers match the whole of it.
        let pattern = Vec::from_iter(patterns.iter().map(|it| format!("(?:{it})"))).join("|");
        let outcome = match client.config.text("group.protocol") {
            _ if patterns.is_empty() => self.native.subscribe(&names),
            "classic" => self.native.subscribe_with_pattern(&names, &format!(".*(?:{pattern}).*")),
            _ => self.native.subscribe_with_pattern(&names, &pattern),
        };
        outcome.map_err(|error| code_of(&error))?;
        book.subscription = topics.iter().map(|&topic| topic.to_owned()).collect();
        if !client.config.flag("allow.auto.create.topics") {
            self.report_missing(client, names.into_iter().map(str::to_owned).collect());
        }
        Ok(())
    }

    /// librdkafka does so at once, where milena first gives a new topic time to appear.
    fn report_missing(self: &Arc<Self>, client: &NativeClient, names: Vec<String>) {
        let (session, admin) = (self.clone(), client.admin.clone());
        self.runtime.spawn(async move {
            for (name, outcome) in admin.describe_topics(names).await {
                let mut book = session.book();
                if outcome.is_err_and(|error| error.kind() == ErrorKind::UnknownTopic)
                    && book.subscription.contains(&name)
                {
                    let code = Code::UnknownTopicOrPartition;
                    let reason = format!("Subscribed topic not available: {name}: {}", code.text());
                    session.events.push(Event::Error(code, reason));
                    book.missing.insert(name);
                }
            }
        });
    }

    pub(super) fn unsubscribe(&self) {
        let mut book = self.book();
        book.subscription.clear();
        book.missing.clear();
        self.native.unsubscribe();
    }

    pub(super) fn replace(&self, list: &TopicPartitionList) -> Result<(), Code> {
        let mut book = self.group_book()?;
        let names = book.names();
        self.remove(&mut book, &names);
        self.add(&mut book, list)
    }

    pub(super) fn extend(&self, list: &TopicPartitionList) -> Result<(), Code> {
        let mut book = self.group_book()?;
        if list.names().iter().any(|it| book.get(it).is_some() && !book.offered.contains(it)) {
            return Err(Code::Conflict);
        }
        self.add(&mut book, list)
    }

    pub(super) fn reduce(&self, list: &TopicPartitionList) -> Result<(), Code> {
        let (mut book, names) = (self.group_book()?, list.names());
        if names.iter().any(|name| book.get(name).is_none()) {
            return Err(Code::InvalidArgument);
        }
        self.remove(&mut book, &names);
        Ok(())
    }

    /// Stops reading whichever of these are being read.
    pub(super) fn release(&self, names: &[TopicPartition]) {
        let mut book = self.book();
        self.remove(&mut book, names);
        names.iter().for_each(|name| _ = book.offered.remove(name));
    }

    /// Keeps offered partitions quiet until the application takes them.
    pub(super) fn withhold_offered(&self) {
        let book = self.book();
        // One that is gone already needs no pause.
        let _ = self.native.pause(&book.offered);
    }

    pub(super) fn seek(&self, topic: &str, partition: i32, offset: Offset) -> Result<(), Code> {
        let mut book = self.book();
        let Some(assigned) = book.find(topic, partition) else {
            let is_known = book.subscription.iter().any(|name| name == topic)
                || book.offered.contains(&TopicPartition::new(topic, partition));
            return Err(if is_known { Code::State } else { Code::UnknownPartition });
        };
        assigned.stored = None;
        self.native.seek(&assigned.name, position(offset)).map_err(|_| Code::State)
    }

    /// As in librdkafka, a partition that is not known gets an error in the list, and that is all.
    pub(super) fn set_paused(&self, list: &TopicPartitionList, is_paused: bool) {
        let mut book = self.book();
        let owned = BTreeSet::from_iter(self.native.assignment());
        for entry in list.iter() {
            let name = entry.name();
            let is_known = owned.contains(name) || book.get(name).is_some();
            entry.put_error((!is_known).then_some(Code::UnknownPartition));
            if !is_paused {
                book.paused.remove(name);
            } else if is_known {
                book.paused.insert(name.clone());
            }
        }
        self.apply_pauses(&book, list.names());
    }

    fn apply_pauses(&self, book: &Book, names: Vec<TopicPartition>) {
        let is_read =
            |name: &TopicPartition| book.get(name).is_some() && !book.paused.contains(name);
        let (read, unread): (Vec<_>, Vec<_>) = names.into_iter().partition(is_read);
        // Those that milena does not have are no reason to fail the others.
        let _ = (self.native.pause(unread), self.native.resume(read));
    }

    fn add(&self, book: &mut Book, list: &TopicPartitionList) -> Result<(), Code> {
        let owned = BTreeSet::from_iter(self.native.assignment());
        let is_subscribed = book.is_subscribed();
        let is_by_hand = |name: &TopicPartition| !is_subscribed && !owned.contains(name);
        let by_hand = list.iter().filter(|entry| is_by_hand(entry.name()));
        let by_hand = Vec::from_iter(by_hand.map(|it| (it.name().clone(), position(it.offset()))));
        if !by_hand.is_empty() {
            self.native.assign(by_hand).map_err(|error| code_of(&error))?;
        }
        let mut outcome = Ok(());
        for entry in list.iter() {
            let (name, start) = (entry.name(), position(entry.offset()));
            let is_new = is_by_hand(name);
            let is_placed = book.offered.remove(name) && start == Position::Committed;
            // Before its first partitions arrive, milena keeps a member's seeks for them.
            if is_new || is_placed || self.native.seek(name, start).is_ok() {
                let offset = Some(entry.offset()).filter(|&offset| offset != Offset::Invalid);
                book.insert(name.clone(), offset.unwrap_or(Offset::Stored));
            } else {
                outcome = Err(Code::Conflict);
            }
            if is_new {
                book.by_hand.insert(name.clone());
            }
        }
        book.is_lost = false;
        self.apply_pauses(book, list.names());
        outcome
    }

    fn remove(&self, book: &mut Book, names: &[TopicPartition]) {
        if self.auto_commit && !book.is_lost {
            let leaving = BTreeSet::from_iter(names);
            let offsets = self.uncommitted(book, |status| leaving.contains(status.partition()));
            self.commit_unawaited(book, offsets);
        }
        names.iter().for_each(|name| book.remove(name));
        let (by_hand, by_group): (Vec<_>, Vec<_>) =
            names.iter().partition(|name| book.by_hand.remove(*name));
        // They fail only for partitions that are gone, or once the consumer has ended.
        let _ = (self.native.unassign(by_hand), self.native.pause(by_group));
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
